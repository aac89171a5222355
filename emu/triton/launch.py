"""One launch of a Triton kernel: its arguments, typed and specialised by Triton's own launcher."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from emu import checks
from emu.arrays import AnyArray, as_numpy
from emu.errors import EmuError, nearest, one_of, shorten
from emu.extras import require
from emu.simt.placement import ArrayPointer
from emu.triton.launcher import descriptor_scalars, scalar
from emu.triton.pointers import DTYPES, PlacedArray

_OPTIONS = {
    "cuda": ("triton.backends.nvidia.compiler", "CUDAOptions"),
    "hip": ("triton.backends.amd.compiler", "HIPOptions"),
}


class ArgumentLeaf(NamedTuple):
    """An argument, or a member of a tuple. `path` is the parameter's number, then the member's.

    `facts` is what Triton may assume of it, in Triton's letters, or None if it is not specialised.
    """

    path: tuple[int, ...]
    type: str
    facts: str | None
    value: Any


class Launch:
    """What `kernel[grid](*arguments, **keywords)` is in Triton, on numpy arrays or CPU tensors.

    `parameters` is what the compiled kernel takes before its two pointers to scratch space: arrays,
    numpy scalars, and None for a null pointer.

    Args:
        kernel: A `@triton.jit` function.
        grid: One to three sizes, or a function of the arguments by name that gives them.
        *arguments: The kernel's arguments. Arrays must be contiguous.
        **keywords: Further arguments, and Triton's options such as `num_warps`.

    Raises:
        EmuError: Triton is not installed, or the kernel, the grid or an argument is not one that it
            takes.
    """

    def __init__(self, kernel: Any, grid: Any, /, *arguments: Any, **keywords: Any) -> None:
        triton = require("triton", "triton")
        require_jit(kernel)
        self.kernel, self.options = kernel, options_among(keywords, "cuda", "hip")
        if self.options.get("debug", kernel.debug) or triton.knobs.runtime.debug:
            self.options["debug"] = True
        given = bind(kernel, arguments, keywords)
        self.arguments = {name: map_members(partial(_plain, name), x) for name, x in given.items()}
        self.grid = grid_sides(grid, self.arguments)
        types, facts = _specialize(kernel, self.arguments)
        self.types = dict(zip(kernel.arg_names, types, strict=True))
        self.leaves = list(_leaves((), types, facts, tuple(self.arguments.values())))
        self.parameters = [
            _parameter(kernel.arg_names[leaf.path[0]], type, value)
            for leaf in self.leaves
            for type, value in _passed(leaf)
        ]

    @property
    def arrays(self) -> list[AnyArray]:
        """The arrays among its `parameters`."""
        return [value for value in self.parameters if isinstance(value, np.ndarray)]


def require_jit(kernel: Any) -> None:
    if not isinstance(kernel, require("triton", "triton").JITFunction):
        raise EmuError(
            f"The kernel is {type(kernel).__name__}. Pass a @triton.jit function (an autotuned "
            "kernel's is its .fn), and leave TRITON_INTERPRET unset."
        )


def bind(kernel: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Each parameter's value. Both back ends' options are known, so that one call can serve either."""
    known = _option_names("cuda", "hip")
    # A keyword can be an option and a parameter at once, as num_stages often is.
    named = {k: v for k, v in keywords.items() if k in kernel.arg_names or k not in known}
    try:
        bound = kernel.signature.bind(*arguments, **named)
    except TypeError as error:
        unknown = [name for name in named if name not in kernel.arg_names]
        hint = nearest(unknown[0], [*kernel.arg_names, *known]) if unknown else ""
        raise EmuError(f"Cannot call {kernel.__name__}: {error}.{hint}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def grid_sides(grid: Any, arguments: dict[str, Any]) -> tuple[int, ...]:
    sides = grid(arguments) if callable(grid) else grid
    if not isinstance(sides, tuple | list) or not 1 <= len(sides) <= 3:
        raise EmuError(f"The grid is {shorten(repr(sides))}. Pass 1 to 3 sizes, such as (64,).")
    return tuple(checks.whole_number("A side of the grid", side, 0) for side in sides)


def map_members(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to a value, or else to a tuple's members or a descriptor's tensor."""
    if isinstance(value, tuple):
        make = getattr(value, "_make", tuple)  # A kernel may use a named tuple's names.
        return make(map_members(function, member) for member in value)
    if hasattr(value, "block_shape") and hasattr(value, "base"):
        descriptor = copy.copy(value)
        descriptor.base = function(value.base)
        return descriptor
    return function(value)


def require_32_bit_offsets(*elements: int) -> None:
    if max(elements) >= 2**31:
        raise EmuError(
            f"An array would have {max(elements):,} elements, but emu's kernels index under 2^31. "
            "Use smaller sizes."
        )


def options_among(keywords: dict[str, Any], *backends: str) -> dict[str, Any]:
    """Triton warns unless fusion is named."""
    fusion = {"enable_fp_fusion": require("triton").knobs.language.default_fp_fusion}
    return fusion | {name: x for name, x in keywords.items() if name in _option_names(*backends)}


@cache
def _option_names(*backends: str) -> set[str]:
    classes = (getattr(require(_OPTIONS[x][0]), _OPTIONS[x][1]) for x in backends)
    return {field.name for options in classes for field in fields(options)}


def _plain(name: str, value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else as_numpy(name, value, in_place=True)


def _specialize(kernel: Any, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Each parameter's type and facts. Those of a tuple are tuples."""
    bound = kernel.signature.bind_partial()
    bound.arguments.update(arguments)
    for name in (x.name for x in kernel.params if not x.is_constexpr):
        bound.arguments[name] = map_members(partial(_for_triton, name), arguments[name])
    backend = require("triton.backends.compiler").BaseBackend
    make_binder = require("triton.runtime.jit").create_function_from_signature
    _, pairs, _ = make_binder(kernel.signature, kernel.params, backend)(*bound.args, **bound.kwargs)
    return tuple(type for type, _ in pairs), tuple(facts for _, facts in pairs)


def _for_triton(name: str, value: Any) -> Any:
    triton = require("triton")
    if isinstance(value, np.ndarray) and value.dtype.name in DTYPES.values():
        if not (value.flags.forc and value.dtype.isnative):
            raise EmuError(
                f"{name} must be contiguous, with no negative stride, and in the host's byte order. "
                "Pass a copy."
            )
        # On a GPU each array is copied to an aligned buffer of its own.
        return PlacedArray(ArrayPointer(value), value.dtype.name)
    if isinstance(value, int):
        checks.whole_number(name, value, -(2**63), 2**64 - 1)
    elif not isinstance(value, float | triton.language.constexpr | triton.JITFunction | None):
        raise EmuError(
            f"{name} is {getattr(value, 'dtype', type(value).__name__)}. Pass a number, None, a "
            f"tuple, or a numpy array of {one_of(dict.fromkeys(DTYPES.values()))}."
        )
    return value


def _leaves(path: tuple[int, ...], type: Any, facts: Any, value: Any) -> Iterator[ArgumentLeaf]:
    if isinstance(type, tuple):
        for number, member in enumerate(zip(type, facts, value, strict=True)):
            yield from _leaves((*path, number), *member)
    else:
        is_specialised = type != "constexpr" and isinstance(facts, str)
        yield ArgumentLeaf(path, type, facts if is_specialised else None, value)


def _passed(leaf: ArgumentLeaf) -> list[tuple[str, Any]]:
    """The types and values that stand for it at run time."""
    if leaf.type.startswith("tensordesc"):
        return [("*", leaf.value.base), *descriptor_scalars(leaf.value, is_encoded=False)]
    return [] if leaf.type == "constexpr" else [(leaf.type, leaf.value)]


def _parameter(name: str, type: str, value: Any) -> Any:
    if type.startswith("*") and isinstance(value, np.ndarray | None):
        return value
    return scalar(name, type, value)
