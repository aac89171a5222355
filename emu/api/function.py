"""Plain functions, called with a value for each lane."""

import hashlib
import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from emu import checks as plain
from emu.amd.calls.call import Addresses, Call, addresses_in
from emu.amd.calls.convention import is_shader
from emu.amd.calls.program import AmdFunction, as_function_text, read_function
from emu.amd.calls.signature import Field, Formal, Signature, ValueType, field_of
from emu.amd.loader.assembly import Assembly
from emu.amd.loader.descriptor import read_or_assemble, settle_target
from emu.api.kernel import Kernel, Size, sides
from emu.api.llvm_function import compile_function, signature_in
from emu.api.loading import with_included_files
from emu.api.sources import folder_of, is_ir, text_of
from emu.arrays import as_numpy
from emu.errors import EmuError, shorten
from emu.isa.targets import Target
from emu.jit.cache import memoised
from emu.simt.arguments import LaunchMemory, require_lds
from emu.simt.executable import without_gc
from emu.simt.names import choose_name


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
    name, target = (
        x if x is None else plain.text(role, x)
        for role, x in (("The name", name), ("The target", target))
    )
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
    result = Formal(() if returns is None else _result_type(returns))
    return Function(text, listing, name, target, lanes, types or result, lds, stack)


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

    def __init__(
        self,
        text: str,
        listing: str,
        name: str | None,
        target: str | None,
        lanes: int | None,
        types: Signature | Formal,
        lds: int,
        stack: int,
    ) -> None:
        self.text, self._listing, self._types, self._lds = text, listing, types, lds
        self._request, self._kernels = (name, target, lanes, stack), dict[Any, _CallingKernel]()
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
            formals = (_formal(f"argument {n}", x) for n, x in enumerate(args))
            signature = Signature(tuple(formals), signature)
            args = [_typed(x) for x in args]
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
            source = f"{key} {self._request} {self.text}{self._listing}"
            digest = hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()
            read = partial(self._read, signature, frame)
            with without_gc():
                function = memoised(
                    digest,
                    partial(read_or_assemble, self.text, self._request[1], read, self._listing),
                )
            function.text, function.digest = self.text, digest
            self._kernels[key] = _CallingKernel(function)
        return self._kernels[key]

    def _read(self, signature: Signature, frame: int, assembly: Assembly) -> AmdFunction:
        name, asked, lanes, stack = self._request
        name = choose_name(self._names(assembly, name), name, "function")
        return read_function(
            assembly, name, _target(assembly, asked, lanes), signature, frame, stack
        )

    def _names(self, assembly: Assembly, wanted: str | None) -> list[str]:
        """Any label may be named. Otherwise those that are declared functions count, or the first."""
        labels = [x for x in assembly.code_labels if x not in assembly.descriptors]
        if wanted in labels:
            return [str(wanted)]
        declared = set(re.findall(r'\.type\s+"?([^\s",]+)"?\s*,\s*[@%]function', self.text))
        labels = [x for x in labels if not x.startswith(".L")]
        if not labels or wanted in assembly.descriptors:
            raise EmuError(
                "This holds no such function. One starts at a label, and a kernel is loaded with "
                "emu.load_kernel."
            )
        if assembly.is_listing or wanted:
            return [x for x in labels if x in declared] or labels
        return [x for x in labels if x in declared] or labels[:1]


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


def _target(assembly: Assembly, asked: str | None, lanes: int | None) -> Target:
    """Only a kernel states its wave size. Otherwise the width of the code's lane masks shows it."""
    if lanes is None:
        code = "\n".join(x.text.lower() for x in assembly.code)
        is_wide = re.search(r"\b(?:vcc|exec)\b|exec_b64", code) and not re.search(
            "(vcc|exec)_lo", code
        )
        lanes = next((x.lanes for x in assembly.kernels.values()), 64 if is_wide else None)
    target = settle_target(assembly.target, asked, lanes)
    if assembly.is_listing and not assembly.kernels and target != settle_target(target.name, None):
        raise EmuError(
            "An object without a kernel is disassembled for wave32, but this is wave64. Pass its "
            "assembly, as a compiler writes it."
        )
    return target


def _typed(value: Any) -> Any:
    """Python's numbers have 32 bits."""
    if isinstance(value, tuple):
        return tuple(map(_typed, value))
    return (
        np.float32(value)
        if isinstance(value, float) and not isinstance(value, np.generic)
        else value
    )


def _formal(name: str, value: Any) -> Formal:
    """Narrow integers are extended as C has it, which suits a function that does not expect that too."""
    type = _type_of(name, value)
    is_integer = isinstance(type, Field) and not type.length and type.kind in ("int", "uint")
    extension = "signext" if isinstance(type, Field) and type.kind == "int" else "zeroext"
    return Formal(type, attributes=(extension,) if is_integer else ())


def _type_of(name: str, value: Any) -> ValueType:
    if isinstance(value, tuple):
        return tuple(_type_of(f"member {n} of {name}", x) for n, x in enumerate(value))
    if value is None or isinstance(value, Addresses):
        return Field("pointer", 64)
    value = as_numpy(name, _typed(value))
    if isinstance(value, int):
        return Field("uint", 1) if isinstance(value, bool) else Field("int", 32)
    if not isinstance(value, np.ndarray | np.generic):
        raise EmuError(
            f"{name} is {type(value).__name__}, which does not show its type. Pass a numpy array."
        )
    return field_of(name, value.dtype, value.shape[1:])


def _result_type(returns: Any) -> ValueType:
    if isinstance(returns, tuple):
        return tuple(map(_result_type, returns))
    try:
        dtype = np.dtype(returns)
    except (TypeError, ValueError):
        raise EmuError(
            f"returns has {shorten(repr(returns))}, which is no dtype. Pass one such as np.float32, "
            'or "4f4" for a vector, or a tuple of them.'
        ) from None
    return field_of("The result", dtype.base, dtype.shape)
