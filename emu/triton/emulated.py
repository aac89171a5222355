"""Runs a `@triton.jit` function as an AMD GPU would, with none present."""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.amd.loader.descriptor import settle_target
from emu.api.kernel import Kernel, load_kernel
from emu.arrays import as_numpy
from emu.errors import EmuError, one_of
from emu.extras import require
from emu.simt.placement import place_arrays
from emu.triton.compiler import compile_for
from emu.triton.launch import Launch, map_members

_OPTIONS = [
    name
    for name, x in inspect.signature(Kernel.launch).parameters.items()
    if x.default is not x.empty and name[0] != "_"
]


def emulate(function: Any, target: str, **options: Any) -> "Emulated":
    """`emulate(function, target)[grid](*arguments)` is Triton's `function[grid](*arguments)`, on a CPU.

    It takes numpy arrays or CPU tensors. `options` are those of `Kernel.launch`.
    """
    return Emulated(function, target, options)


class Emulated:
    """`kernel` is what the last call compiled, and `arguments` what it passed to that."""

    def __init__(self, function: Any, target: str, options: dict[str, Any]) -> None:
        for name in sorted(options.keys() - _OPTIONS):
            raise EmuError(
                f"emulate takes {one_of(_OPTIONS)}, not {name}. Triton's options go in the call."
            )
        self._function, self._target, self._options = function, settle_target(None, target), options
        self._loaded: dict[str, Kernel] = {}
        self.kernel: Kernel | None = None
        self.arguments: list[Any] = []

    def __getitem__(self, grid: Any) -> Callable[..., Counter[str]]:
        return partial(self._call, grid)

    def _call(self, grid: Any, /, *arguments: Any, **keywords: Any) -> Counter[str]:
        for name in sorted(
            (keywords.keys() & _OPTIONS) - set(getattr(self._function, "arg_names", ()))
        ):
            raise EmuError(f"{name} is emu's own, so it goes in emulate(..., {name}=...).")
        function = _unwrapped(self._function, arguments, keywords)
        launch = _EmulatedLaunch(
            function,
            # A grid's function sees the caller's tensors, and not their memory.
            (lambda meta: grid(meta | _by_name(function, arguments, keywords)))
            if callable(grid)
            else grid,
            *map_members(_memory_of, arguments),
            **{name: map_members(_memory_of, value) for name, value in keywords.items()},
        )
        compiled = compile_for(launch, "hip", self._target.name, self._target.lanes)
        if compiled.hash not in self._loaded:
            self._loaded[compiled.hash] = load_kernel(compiled)
        kernel, facts = self._loaded[compiled.hash], compiled.metadata
        scratch = np.zeros(facts.global_scratch_size * np.prod(launch.grid), np.uint8)
        passed = [*launch.parameters, scratch if scratch.size else None, None]
        self.kernel, self.arguments = kernel, passed
        return kernel.launch(launch.grid, facts.num_warps * kernel.lanes, passed, **self._options)


class _EmulatedLaunch(Launch):
    """Views of one buffer keep their distance, so Triton may not take each for aligned."""

    def _addresses(self, arrays: list[NDArray[Any]]) -> dict[int, int]:
        return place_arrays({str(n): array for n, array in enumerate(arrays)})[0]


def _unwrapped(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Adds to `keywords` what heuristics give, and an autotuner's first configuration."""
    runtime = require("triton.runtime", "triton")
    while isinstance(function, runtime.Autotuner | runtime.Heuristics):
        if isinstance(function, runtime.Autotuner):
            first = function.configs[0].all_kwargs()
            keywords.update({name: x for name, x in first.items() if name not in keywords})
            if hook := function.configs[0].pre_hook:  # This is where descriptors get their blocks.
                hook(_by_name(function, arguments, keywords))
        else:
            for name, rule in function.values.items():
                keywords[name] = rule(_by_name(function, arguments, keywords))
        function = function.fn
    return function


def _by_name(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(function.arg_names, arguments, strict=False)) | keywords


def _memory_of(value: Any) -> Any:
    """Triton is given strides, so a view stands for all the memory from its first element to its last."""
    array: NDArray[Any] = as_numpy("An argument", value, in_place=True)
    if not isinstance(array, np.ndarray) or array.flags.c_contiguous or min(array.strides) < 0:
        return array
    last = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True))
    raw = array.view(f"u{array.itemsize}")
    span = np.lib.stride_tricks.as_strided(raw, (last // array.itemsize + 1,), (array.itemsize,))
    return span.view(array.dtype)
