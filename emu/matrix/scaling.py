"""Block-scaled formats: narrow elements that share one scale for each block of k."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emu import checks
from emu.arrays import AnyArray, within_memory
from emu.errors import EmuError
from emu.isa.formats import Format, codes_of, number_format
from emu.jit.mode import in_default_mode
from emu.matrix.casts import as_array, place, widened

_ELEMENTS = ("fp8", "bf8", "fp6", "bf6", "fp4")
_SCALES = ("e8m0", "e4m3", "e5m3")
_LOOKED_UP_FRACTION_BITS = 5  # The most that an element has, one to round by, and a sticky one.


@in_default_mode
@within_memory
def quantize(
    matrix: ArrayLike, format: str, block: int = 32, scale_format: str = "e8m0", axis: int = -1
) -> tuple[AnyArray, AnyArray]:
    """Converts a matrix to a block-scaled format, and returns its elements and its scales.

    An e8m0 scale is that of the OCP microscaling specification. The other scale formats map a
    block's largest magnitude to the element format's. Elements round to nearest even, and saturate.

    Args:
        matrix: Finite values, with any batch axes.
        format: Of the elements: "fp8", "bf8", "fp6", "bf6" or "fp4".
        block: How many elements share a scale.
        scale_format: "e8m0", "e4m3" or "e5m3".
        axis: The axis of k, along which blocks run: -1 for A, and -2 for B.

    Raises:
        EmuError: A format is unknown, the axis is no whole number of blocks, a value is not finite,
            or a block needs a scale outside the scale format's range.
    """
    element = number_format(checks.choice("format", format, _ELEMENTS))
    scale = number_format(checks.choice("scale_format", scale_format, _SCALES))
    values = as_array("The matrix", matrix)
    # No quotient of f32 values by so short a scale rounds onto a tie of the element's format.
    values = widened(values, np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)
    blocks = _blocks(values, checks.whole_number("block", block, 1), axis)
    peaks = _peaks(blocks)
    if not np.isfinite(peaks).all():
        wrong = ~np.isfinite(values)
        raise EmuError(f"{place('matrix', wrong)} is not finite, so it has no scale. Replace it.")
    if scale.fraction_bits:
        wanted = peaks / element.largest_value
    else:
        wanted = np.ldexp(np.sign(peaks), np.frexp(peaks)[1] - np.frexp(element.largest_value)[1])
    least = 2.0 ** (scale.least_exponent - scale.fraction_bits)
    scales = _round(np.maximum(wanted, least), scale)
    if (clamped := (wanted > scale.largest_value) | ((wanted < least) & (peaks > 0))).any():
        kept = _round(peaks / scales, element) * scales
        lost = clamped & (np.abs(kept - peaks) > peaks / 2 ** (element.fraction_bits + 1))
        if lost.any():
            wrong = (lost & (np.abs(blocks) == peaks)).reshape(values.shape)
            raise EmuError(
                f"{place('matrix', wrong)} is {values[wrong][0]:.7g}, but its block's scale is outside "
                f"{scale_format}'s range, so its magnitude would become {kept[lost][0]:.7g}. Rescale the "
                "whole matrix first, zero a negligible block, or use a wider scale_format."
            )
    elements = _narrowed(blocks / scales.astype(values.dtype), element)
    shape = list(values.shape)
    shape[axis] = blocks.shape[1]
    return elements.reshape(values.shape), scales.reshape(shape).astype(scale.dtype)


@in_default_mode
@within_memory
def dequantize(elements: ArrayLike, scales: ArrayLike, axis: int = -1) -> NDArray[np.float64]:
    """Each element times its block's scale, exactly. The block size follows from the shapes.

    Args:
        elements: The first result of `quantize`.
        scales: The second.
        axis: The axis along which blocks run: -1 for A, and -2 for B.

    Raises:
        EmuError: The scales do not divide the elements into equal blocks along that axis.
    """
    values, factors = as_array("elements", elements), as_array("scales", scales)
    (before, length, _, after), (_, count, *_) = (
        _blocks(x, 1, axis).shape for x in (values, factors)
    )
    others = [list(x.shape) for x in (values, factors)]
    for shape in others:
        del shape[axis]
    if others[0] != others[1] or not count or length % count:
        raise EmuError(
            f"Scales of shape {factors.shape} do not cut elements of shape {values.shape} into "
            f"blocks along axis {axis}. Blocks run along the last axis of A, and axis=-2 of B."
        )
    blocks = widened(values, np.float64).reshape(before, count, length // count, after)
    result: NDArray[np.float64] = blocks * _blocks(widened(factors, np.float64), 1, axis)
    return result.reshape(values.shape)


def _blocks(values: AnyArray, block: int, axis: int) -> AnyArray:
    """[the axes before, blocks, the elements of a block, the axes after]."""
    if values.ndim == 0:
        raise EmuError("One number has no blocks. Pass an array.")
    at = checks.whole_number("axis", axis, -values.ndim, values.ndim - 1) % values.ndim
    before, length, after = values.shape[:at], values.shape[at], values.shape[at + 1 :]
    if length % block:
        raise EmuError(
            f"Axis {axis} has {length} elements, which is no multiple of the block size "
            f"{block}. Pad it with zeros."
        )
    return values.reshape(math.prod(before), length // block, block, math.prod(after))


def _peaks(blocks: AnyArray) -> NDArray[np.float64]:
    """Magnitudes have the order of their bits, whose maximum numpy finds faster."""
    peaks: AnyArray = codes_of(np.abs(blocks)).max(axis=2, keepdims=True)
    with np.errstate(invalid="ignore"):
        return peaks.view(blocks.dtype).astype(np.float64)


def _narrowed(values: AnyArray, format: Format) -> AnyArray:
    """Rounds by table. Only a value's top bits matter, and whether any other is set."""
    bits, dropped = codes_of(values), np.finfo(values.dtype).nmant - _LOOKED_UP_FRACTION_BITS
    low = (1 << dropped) - 1
    top = bits & low
    top += low
    top |= bits
    top >>= dropped
    return _roundings(format, values.dtype, dropped).take(top.view(f"i{top.itemsize}"))


@cache
def _roundings(format: Format, wide: np.dtype[Any], dropped: int) -> AnyArray:
    bits = np.arange(1 << (8 * wide.itemsize - dropped), dtype=f"u{wide.itemsize}") << dropped
    with np.errstate(invalid="ignore"):
        return _round(np.nan_to_num(bits.view(wide).astype(np.float64)), format).astype(
            format.dtype
        )


def _round(values: NDArray[np.float64], format: Format) -> NDArray[np.float64]:
    """Rounds once. A cast to an ml_dtypes type would round to f32 first."""
    values = np.clip(values, -format.largest_value, format.largest_value)
    grid = np.maximum(np.frexp(values)[1] - 1, format.least_exponent) - format.fraction_bits
    rounded: NDArray[np.float64] = np.ldexp(np.rint(np.ldexp(values, -grid)), grid)
    return rounded
