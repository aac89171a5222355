"""Plain functions, called with a value for each lane."""

import math
from collections.abc import Sequence
from typing import Any

from emu import checks as plain
from emu.amd.calls.call import Addresses, Call, addresses_in
from emu.amd.calls.convention import is_shader
from emu.amd.calls.inference import formals_of, result_type, typed
from emu.amd.calls.program import AmdFunction, as_function_text
from emu.amd.calls.signature import Formal, Signature
from emu.api.kernel import Kernel, Size, sides
from emu.errors import EmuError
from emu.loading.function import FunctionSource
from emu.loading.kernel import with_included_files
from emu.loading.llvm_function import compile_function, signature_in
from emu.loading.sources import folder_of, is_ir, text_of
from emu.simt.arguments import LaunchMemory, require_lds


def load_function(
    path: Any,
    name: str | None = None,
    target: str | None = None,
    *,
    signature: Any = None,
    returns: Any = None,
    lanes: int | None = None,
    stack: int = 0,
) -> "Function":
    """Loads a function for an AMD GPU, from LLVM IR, assembly or an object file.

    Args:
        path: A file, or the text or bytes themselves.
        name: Which function to load, if the input has several.
        target: The GPU to run it as, such as "gfx942". It is needed only if the input names none.
        signature: For assembly, LLVM IR that defines or declares the function, as a file or as text.
            Without it, the dtypes of a call's arguments are the parameters' types.
        returns: For assembly without a signature, the result's dtype, or a tuple of them.
        lanes: The wave size, by default the one that the function shows, or else the target's.
        stack: Bytes to add to each lane's stack.

    Raises:
        EmuError: The input cannot be read or compiled, the name or the target does not fit it, or
            the function has a convention, a type or an instruction that emu does not model.
    """
    name, target = plain.optional_text("The name", name), plain.optional_text("The target", target)
    text, stack = text_of(path, target), plain.whole_number("stack", stack, 0)
    types, lds = None, 0
    if is_ir(text):
        if signature is not None or returns is not None:
            raise EmuError("LLVM IR has its own types. Leave `signature` and `returns` out.")
        name, types, text, lds, lanes = compile_function(text, name, target, lanes)
    elif signature is not None:
        if returns is not None:
            raise EmuError("The signature has the result's type. Leave `returns` out.")
        name, types = signature_in(signature, name)
    text = as_function_text(text, types is not None and is_shader(types.convention))
    listing = with_included_files(text, target, folder_of(path))
    result = Formal(() if returns is None else result_type(returns))
    return Function(FunctionSource(text, listing, name, target, lanes, stack), types or result, lds)


def address_of(array: Any, index: Any = 0) -> Addresses:
    """Gives a function's pointer argument the address of `array[index[lane]]` in each lane.

    Args:
        array: A C-contiguous numpy array or CPU tensor, which the function may read and write.
        index: An integer for each lane, or one for all.

    Raises:
        EmuError: The array is not C-contiguous, or the index does not hold integers.
    """
    return addresses_in(array, index)


class Function:
    """A loaded function. Get one from `emu.load_function`.

    Attributes:
        name: The function's name.
        target: The GPU that it runs as, such as "gfx942".
        lanes: The wave size.
        text: The assembly that runs. Line numbers in errors refer to this text.
    """

    def __init__(self, source: FunctionSource, types: Signature | Formal, lds: int) -> None:
        self._source, self.text, self._types, self._lds = source, source.text, types, lds
        self._kernels: dict[tuple[Signature, int], _CallingKernel] = {}
        known = types if isinstance(types, Signature) else Signature((), types)
        program = self._kernel(known, Call.result_frame(known)).function
        self.name, self.target, self.lanes = program.name, program.target.name, program.target.lanes

    def __repr__(self) -> str:
        return f"<Function {self.name} for {self.target}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kernels": {}}

    def __call__(
        self,
        *args: Any,
        count: int | None = None,
        block: Size | None = None,
        lds: int = 0,
        **options: Any,
    ) -> Any:
        """Runs one lane for each row of the arguments, and returns an array of their results.

        Args:
            *args: For each parameter, an array with a row for each lane, or one value for all lanes.
                A struct is a tuple, as it is in the result.
            count: The number of lanes, where no argument shows it. By default it is then one wave.
            block: The workgroup's size. By default it holds all lanes, up to 1,024.
            lds: The bytes of LDS after the function's own variables.
            **options: Those of `Kernel.launch`, such as `checks` and `allow`.

        Raises:
            EmuError: An argument does not fit its type, the function faults, or a check finds a fault.
        """
        kernel, grid, block, call = self._prepared(args, count, block, lds)
        kernel.launch(grid, block, [call], **options)
        return call.finish()

    def trace(
        self,
        *args: Any,
        count: int | None = None,
        block: Size | None = None,
        lds: int = 0,
        **options: Any,
    ) -> list[Any]:
        """Makes a call, and returns one wave's visits to chosen lines.

        Args:
            *args: As for a call.
            count: As for a call.
            block: As for a call.
            lds: As for a call.
            **options: Those of `Kernel.trace`, of which `at` is required.

        Raises:
            EmuError: The call fails, or `at` names no line that the function can reach.
        """
        kernel, grid, block, call = self._prepared(args, count, block, lds)
        return kernel.trace(grid, block, [call], **options)

    def _prepared(
        self, args: Sequence[Any], count: int | None, block: Size | None, lds: int
    ) -> tuple[Kernel, int, Size, Call]:
        signature = self._types
        if not isinstance(signature, Signature):
            args = typed(tuple(args))
            signature = Signature(formals_of(args), signature)
        if len(args) != len(signature.parameters):
            raise EmuError(
                f"{self.name} takes {len(signature.parameters)} arguments, not {len(args)}."
            )
        call = Call(signature, args, self._lds + plain.whole_number("lds", lds, 0))
        kernel, count = self._kernel(signature, call.frame), call.lanes(count, self.lanes)
        if block is None:
            whole_waves = max(math.ceil(count / self.lanes), 1) * self.lanes
            block = min(whole_waves, kernel.function.most_work_items)
        block = sides("block", block, 1)
        kernel.function.require_legal_sizes((1, 1, 1), block, (1, 1, 1))
        require_lds(kernel.function, call.lds)
        return kernel, call.prepare(kernel.function, count, block), block, call

    def _kernel(self, signature: Signature, frame: int) -> "_CallingKernel":
        if (key := (signature, frame)) not in self._kernels:
            self._kernels[key] = _CallingKernel(self._source.load(signature, frame))
        return self._kernels[key]


class _CallingKernel(Kernel):
    """Its one argument is a prepared `Call`."""

    def __init__(self, function: AmdFunction) -> None:
        self.function = function
        self._adopt(function)

    def _memory(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        args: Sequence[Any],
        lds: int,
        reachable: Sequence[Any],
    ) -> LaunchMemory:
        (call,) = args
        if reachable:
            raise EmuError("A call reaches only the arrays among its arguments. Pass them there.")
        own, _ = self.function.dispatch(grid, block, [], call.lds)
        return LaunchMemory([*call.regions, *own, call.record()], call.lds, b"")
