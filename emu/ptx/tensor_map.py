"""Tensor maps, in the layout of NVIDIA's driver. That of the fields for im2col is emu's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from emu import checks
from emu.arrays import as_numpy
from emu.errors import EmuError, one_of, shorten

SIZE, MOST_RANK, PIECE = 128, 5, 16
# In the order of their codes: an element's bits in global memory, and in shared memory.
TYPES = {"u8": (8, 8), "u16": (16, 16), "u32": (32, 32), "s32": (32, 32), "u64": (64, 64)}
TYPES |= {"s64": (64, 64), "f16": (16, 16), "f32": (32, 32), "f32.ftz": (32, 32), "f64": (64, 64)}
TYPES |= {"bf16": (16, 16), "b4x16": (4, 4), "b4x16_p64": (4, 8), "b6x16_p32": (6, 8)}
# The types of `tensormap.replace`, by its numbers, and whether each is rounded to tf32.
REPLACED_TYPES = [(x, False) for x in TYPES]
REPLACED_TYPES[11:11] = [("f32", True), ("f32.ftz", True)]
# The same for the driver's `CUtensorMapDataType`.
DRIVER_TYPES = [REPLACED_TYPES[x] for x in (*range(8), 9, 10, 8, *range(11, 16))]
SWIZZLES = (0, 32, 64, 128)
_ATOMS = {16: 0, 32: 1, 64: 3}
_DTYPES = {"int32": "s32", "int64": "s64", "float16": "f16", "float32": "f32", "float64": "f64"}
_DTYPES["bfloat16"] = "bf16"

# Each field's first bit and its width. Those of further dimensions follow, from the innermost out.
FIELDS = {
    "address": (0, 64),
    "im2col": (64, 1),
    "rank": (68, 3),
    "type": (71, 4),
    "interleave": (75, 2),
    "swizzle": (77, 2),
    "nan_fill": (79, 1),
    "tf32": (80, 1),
    "swizzle_atom": (83, 2),
    "stride": (96, 32),
    "stride_high": (224, 4),
    "extent": (256, 32),
    "element_stride": (416, 3),
    "box": (440, 8),
    "lower": (448, 16),
    "upper": (464, 16),
    "pixels": (480, 10),
}


class MapFields(bytes):
    """What follows the address. By this type a launch on a real GPU knows a map from other bytes."""


def decode(whole: bytes) -> dict[str, list[int]]:
    """Each field of a map, as if all had one for each dimension."""
    bits = int.from_bytes(whole, "little")
    return {
        name: [(bits >> (first + n * width)) % 2**width for n in range(MOST_RANK)]
        for name, (first, width) in FIELDS.items()
    }


def corner_bits(rank: int) -> int:
    """Of one coordinate of a corner, for im2col."""
    return 16 // (rank - 2)


def tensor_map(
    array: Any,
    box: Sequence[int],
    swizzle: int | None = None,
    *,
    swizzle_atom: int = 16,
    element_strides: Sequence[int] | None = None,
    nan_fill: bool = False,
    tf32: bool = False,
    packed: str | None = None,
    im2col: tuple[Sequence[int], Sequence[int]] | None = None,
) -> tuple[Any, bytes]:
    """A TMA descriptor (`CUtensorMap`), to pass as a kernel's argument or inside a struct.

    Args:
        array: The tensor in global memory: an array or a strided view, with 1 to 5 axes.
        box: The shape that one copy moves, in the order of the array's axes.
        swizzle: The swizzle's span in bytes: 32, 64, 128, or None.
        swizzle_atom: The bytes that the swizzle moves together: 16, or in a span of 128 also 32 or
            64.
        element_strides: Along each axis, a copy takes every nth element of the box.
        nan_fill: Whether loads outside the array give NaN instead of zero. Stores there do nothing.
        tf32: Whether loads round float32 to tf32.
        packed: What an array of bytes holds: "b4x16", "b4x16_p64" or "b6x16_p32". `box` then counts
            those elements.
        im2col: The lower and the upper corner, for im2col mode. `box` is then pixels and channels.

    Raises:
        EmuError: TMA cannot describe this array, box or combination of options.
    """
    array = as_numpy("array", array, in_place=True)
    if not (
        isinstance(array, np.ndarray)
        and array.size
        and 1 <= array.ndim <= MOST_RANK
        and array.itemsize in (1, 2, 4, 8)
    ):
        raise EmuError(
            f"A tensor map needs an array that is not empty, with 1 to {MOST_RANK} axes and elements of "
            "1, 2, 4 or 8 bytes."
        )
    type, shape = _DTYPES.get(array.dtype.name, f"u{8 * array.itemsize}"), list(array.shape)
    if packed is not None:
        names = list(TYPES)[-3:]
        if packed not in names or type != "u8" or 8 * shape[-1] % TYPES[packed][0]:
            raise EmuError(
                f"packed is {shorten(repr(packed))}. Pass {one_of(map(repr, names))}, with an array of "
                "bytes whose rows hold whole elements."
            )
        type, shape[-1] = packed, 8 * shape[-1] // TYPES[packed][0]
    nan_fill, tf32 = checks.flag("nan_fill", nan_fill), checks.flag("tf32", tf32)
    if (nan_fill and "f" not in type) or (tf32 and type != "f32"):
        raise EmuError("nan_fill needs floats of at least 16 bits, and tf32 needs float32.")
    sides = _numbers("box", box, array.ndim if im2col is None else 2, 1, 1024)
    swizzle = 0 if swizzle is None else checks.whole_number("swizzle", swizzle, 0)
    if swizzle not in SWIZZLES:
        raise EmuError(f"swizzle is {swizzle}. Pass 32, 64, 128 or None.")
    atom = checks.whole_number("swizzle_atom", swizzle_atom, 0)
    if atom not in (_ATOMS if swizzle == 128 else [16]):
        raise EmuError(f"swizzle_atom is {atom}. Pass 16, or with a swizzle of 128 also 32 or 64.")
    row = sides[-1] * TYPES[type][1] / 8
    if max(sides[im2col is not None :]) > 256 or row % PIECE or row > (swizzle or row):
        raise EmuError(
            f"The box {tuple(sides)} has rows of {row:g} bytes. Its sides must be at most 256, and a row a "
            f"multiple of {PIECE} bytes that is no longer than the swizzle's span."
        )
    steps = []
    if element_strides is not None:
        steps = _numbers("element_strides", element_strides, array.ndim, 1, 8)
    if steps and steps[-1] != 1:
        raise EmuError("The last of element_strides must be 1.")
    if im2col is not None:
        if array.ndim < 3 or not isinstance(im2col, Sequence) or len(im2col) != 2:
            raise EmuError("im2col takes a lower and an upper corner, for an array of 3 to 5 axes.")
        reach = 1 << (corner_bits(array.ndim) - 1)
        lower, upper = (_numbers("A corner", x, array.ndim - 2, -reach, reach - 1) for x in im2col)
        im2col = lower, upper
    memory, strides = _memory_of(array)
    flags = {"swizzle": SWIZZLES.index(swizzle), "swizzle_atom": _ATOMS[atom], "nan_fill": nan_fill}
    return memory, encode(shape, strides, sides, type, steps, im2col, tf32=tf32, **flags)


def _numbers(name: str, given: object, count: int, least: int, most: int) -> list[int]:
    if not isinstance(given, Sequence) or len(given) != count:
        raise EmuError(f"{name} needs a side for each of {count} axes.")
    return [checks.whole_number(f"A side of {name.lower()}", x, least, most) for x in given]


def _memory_of(array: Any) -> tuple[Any, list[int]]:
    """Its bytes from the first to the last, and the strides of all axes but the innermost."""
    *strides, inner = (x if n > 1 else 0 for x, n in zip(array.strides, array.shape, strict=True))
    if inner not in (0, array.itemsize) or min(strides, default=0) < 0:
        raise EmuError(
            "A tensor map needs a contiguous last axis, and no negative stride. Pass a copy."
        )
    for stride in (x for x in strides if x % PIECE):
        raise EmuError(f"The array's rows have {stride} bytes. Pad them to a multiple of {PIECE}.")
    if array.flags.c_contiguous:
        return array, strides
    last = sum(x * (n - 1) for x, n in zip(array.strides, array.shape, strict=True))
    raw = array.view(f"u{array.itemsize}")
    return as_strided(raw, (last // array.itemsize + 1,), (array.itemsize,)), strides


def encode(
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    type: str,
    element_strides: Sequence[int] = (),
    corners: Sequence[Sequence[int]] | None = None,
    **fields: int,
) -> bytes:
    """All that follows the address. Axes go from the outermost in, and the innermost has no stride."""
    if corners:
        width = corner_bits(len(shape))
        for name, corner in zip(("lower", "upper"), corners, strict=True):
            fields[name] = sum(
                (x % 2**width) << (n * width) for n, x in enumerate(reversed(corner))
            )
        fields, box = fields | {"im2col": 1, "pixels": box[0] - 1}, box[1:]
    values = {
        **{name: [value] for name, value in fields.items()},
        "rank": [len(shape) - 1],
        "type": [list(TYPES).index(type)],
        "stride": [x // PIECE % 2**32 for x in strides],
        "stride_high": [(x // PIECE) >> 32 for x in strides],
        "extent": [x - 1 for x in shape],
        "element_stride": [x - 1 for x in element_strides],
        "box": [x - 1 for x in box],
    }
    bits = sum(
        int(value) << (FIELDS[name][0] + number * FIELDS[name][1])
        for name, each in values.items()
        for number, value in enumerate(reversed(each))
    )
    return MapFields(bits.to_bytes(SIZE, "little")[8:])
