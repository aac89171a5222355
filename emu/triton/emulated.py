"""`emu.emulate`: one call of a `@triton.jit` function through emu's driver, on arrays or tensors."""

import copy
from collections import Counter
from collections.abc import Callable
from functools import partial
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from emu.api.kernel import Kernel
from emu.arrays import as_numpy
from emu.errors import EmuError, one_of
from emu.extras import require
from emu.simt.placement import ArrayPointer, place_arrays
from emu.triton.context import OPTIONS, driving, make_driver
from emu.triton.launch import bind, grid_sides, map_members, options_among, require_jit
from emu.triton.launcher import Dispatch
from emu.triton.pointers import DTYPES, PlacedArray

if TYPE_CHECKING:
    from emu.api.profile import Profile

_TRITONS_ERRORS = RuntimeError, ValueError, TypeError, OverflowError, AssertionError
_driver_lock = RLock()  # Triton has one for all threads.


def emulate(function: Any, target: str, **options: Any) -> "Emulated":
    """`emulate(function, target)[grid](*arguments)` is Triton's `function[grid](*arguments)`, on a CPU.

    Args:
        function: A `@triton.jit` function, which may be autotuned. It then takes numpy arrays or
            CPU tensors.
        target: A name such as "gfx1201" or "sm_90", or a product such as "rdna4".
        **options: Those of `emu.device`.

    Raises:
        EmuError: The target or an option is unknown, or Triton is missing or too old. A call raises
            it if the kernel does not compile, or if a check finds a fault.
    """
    return Emulated(function, target, options)


class Emulated:
    """What `emu.emulate` gives. Call it as `emulated[grid](*arguments)`, like a Triton kernel.

    Attributes:
        kernel: The `Kernel` that the last call compiled.
        arguments: What that call passed to it.
        profile: That call's `Profile`, with the option `profile=True`.
    """

    def __init__(self, function: Any, target: str, options: dict[str, Any]) -> None:
        self._function, self._target = function, target
        self._autotune, self._options = options.pop("autotune", "first"), options
        make_driver(target, self._autotune, options)  # A mistake in these shows at once.
        self.kernel: Kernel | None = None
        self.arguments: list[Any] = []
        self.profile: Profile | None = None

    def __getitem__(self, grid: Any) -> Callable[..., Counter[str]]:
        return partial(self._call, grid)

    def _call(self, grid: Any, /, *arguments: Any, **keywords: Any) -> Counter[str]:
        own = set(getattr(self._function, "arg_names", ()))
        for name in sorted((keywords.keys() & {*OPTIONS, "autotune"}) - own):
            raise EmuError(f"{name} is emu's own, so it goes in emulate(..., {name}=...).")
        driver, counts = make_driver(self._target, self._autotune, self._options), Counter[str]()

        def run(dispatch: Dispatch) -> None:
            self.kernel, self.arguments = dispatch.kernel, [*map(_as_passed, dispatch.arguments)]
            counts.update(driver.run(dispatch))
            self.profile = driver.profiles.pop() if driver.profiles else None

        launch = partial(_launch, driver.vendor.backend)
        driver.dispatch, failure = run, require("triton.errors").TritonError
        with _driver_lock, driving(driver, self._autotune):
            try:
                _rebuilt(self._function, keywords, launch)[grid](*arguments, **keywords)
            except (failure, *_TRITONS_ERRORS) as error:
                raise EmuError(
                    f"Triton cannot compile or launch it for {self._target}: {_causes(error)}"
                ) from error
        return counts


def _rebuilt(function: Any, keywords: dict[str, Any], launch: Callable[..., Any]) -> Any:
    """A copy of the wrappers around a function, in which `keywords` override configurations."""
    runtime, copied = require("triton.runtime"), copy.copy(function)
    if not isinstance(function, runtime.Autotuner | runtime.Heuristics):
        require_jit(function)
        copied.run = partial(launch, function)
        return copied
    copied.fn = _rebuilt(function.fn, keywords, launch)
    if isinstance(function, runtime.Autotuner):
        copied.configs = [copy.copy(config) for config in function.configs]
        for config in copied.configs:
            config.kwargs = {name: x for name, x in config.kwargs.items() if name not in keywords}
            vars(config).update(dict.fromkeys(keywords.keys() & config.all_kwargs().keys()))
        # These may need torch or a GPU.
        copied.early_config_prune = copied.perf_model = None
        copied.pre_hook = copied.post_hook = lambda *arguments, **keywords: None
    return copied


def _launch(backend: str, function: Any, /, *arguments: Any, grid: Any, **keywords: Any) -> Any:
    del keywords["warmup"]
    given = bind(function, arguments, keywords)
    options = options_among(keywords, backend)
    arrays: list[PlacedArray] = []
    passed = {
        x.name: map_members(partial(_passed, x.name, x.is_constexpr, arrays), given[x.name])
        for x in function.params
    }
    addresses, _ = place_arrays({str(n): x.pointer.memory for n, x in enumerate(arrays)})
    for array in arrays:
        array.address = addresses[id(array.pointer.memory)] + array.pointer.offset
    return function.run(grid=grid_sides(grid, given), warmup=False, **options | passed)


def _passed(name: str, is_constant: bool, arrays: list[PlacedArray], value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if is_constant or not isinstance(value, np.ndarray):
        return value
    array = as_numpy(name, value)
    if array.dtype.name not in DTYPES.values() or not array.dtype.isnative:
        raise EmuError(
            f"{name} is {array.dtype}. Pass an array of {one_of(dict.fromkeys(DTYPES.values()))}, "
            "in the host's byte order."
        )
    arrays.append(PlacedArray(_span(array), array.dtype.name))
    return arrays[-1]


def _span(array: Any) -> ArrayPointer:
    """Triton is given strides, so a view stands for all the memory between its outermost elements."""
    if array.flags.c_contiguous:
        return ArrayPointer(array)
    low, high = byte_bounds(array)
    rising = np.flip(array, tuple(axis for axis, stride in enumerate(array.strides) if stride < 0))
    size = array.itemsize
    span = as_strided(rising.view(f"u{size}"), ((high - low) // size,), (size,))
    return ArrayPointer(span.view(array.dtype), array.ctypes.data - low)


def _as_passed(argument: Any) -> Any:
    return argument.memory if type(argument) is ArrayPointer and not argument.offset else argument


def _causes(error: BaseException) -> str:
    """An error in a called function is the cause of one at the call."""
    text = str(error).strip() or type(error).__name__
    return f"{text}\n{_causes(error.__cause__)}" if error.__cause__ else text
