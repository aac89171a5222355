"""Codes, values and rounding. Every value, and every product of narrower ones, is exact in a float64."""

import math

import numpy as np

from emu.jit.scalar import compiled
from emu.matrix.scalar.plan import Record


@compiled
def power_of_two(exponent: int) -> float:
    return np.int64((exponent + 1023) << 52).view(np.float64)


@compiled
def ilogb(value: float) -> int:
    """floor(log2 |value|), and less than any exponent for zero."""
    return ((np.float64(value).view(np.int64) >> 52) & 0x7FF) - 1023


@compiled
def is_negative(value: float) -> bool:
    """True for -0 too."""
    return np.float64(value).view(np.int64) < 0


@compiled
def exponent_of(value: float, format: Record) -> int:
    """The exponent as it is stored: subnormals are not normalised."""
    return max(ilogb(value), format.least_exponent)


@compiled
def down(value: float, grid: int) -> float:
    """Rounds towards -infinity, to a multiple of 2**grid."""
    return np.floor(value * power_of_two(-grid)) * power_of_two(grid)


@compiled
def chop(value: float, grid: int) -> float:
    """Rounds towards zero, to a multiple of 2**grid."""
    return np.trunc(value * power_of_two(-grid)) * power_of_two(grid)


@compiled
def nearest(value: float, grid: int) -> float:
    """Rounds to the nearest multiple of 2**grid, ties to even."""
    return np.rint(value * power_of_two(-grid)) * power_of_two(grid)


@compiled
def flush(value: float, least_exponent: int) -> float:
    """Keeps only the sign of a subnormal."""
    return value * 0.0 if ilogb(value) < least_exponent else value


@compiled
def decode(code: int, format: Record) -> float:
    magnitude, negative = code & format.magnitude_mask, code & format.sign_mask
    if format.is_integer:
        return float(magnitude - negative)
    if format.bits == 64:
        return np.int64(code).view(np.float64)
    if negative and not magnitude and not format.has_negative_zero:
        return math.nan
    if magnitude > format.largest_finite:
        value = math.inf if magnitude == format.infinity and format.quiet_bit else math.nan
    else:
        field = magnitude >> format.fraction_bits
        significand = magnitude - (field << format.fraction_bits)
        if field or not format.subnormals:
            significand += 1 << format.fraction_bits
        exponent = max(field - format.bias, format.least_exponent)
        value = significand * power_of_two(exponent - format.fraction_bits)
    return -value if negative else value


@compiled
def encode(value: float, format: Record) -> int:
    """The code of an IEEE format nearest to `value`, ties to even. A NaN is the positive quiet one."""
    if math.isnan(value):
        return format.infinity | format.quiet_bit
    if format.bits == 64:
        return np.float64(value).view(np.int64)
    sign = format.sign_mask if is_negative(value) else 0
    exponent = exponent_of(value, format)
    if exponent > format.bias:
        return sign | format.infinity
    significand = int(np.rint(abs(value) * power_of_two(format.fraction_bits - exponent)))
    # The significand's leading one lands in the exponent field, and so does a carry out of it.
    return sign | (((exponent - format.least_exponent) << format.fraction_bits) + significand)


@compiled
def saturated(code: int, format: Record, from_finite: bool) -> int:
    """A result under FP16_OVFL. An f16 changes only if finite terms overflowed."""
    magnitude = code & format.magnitude_mask
    if magnitude < format.infinity or (format.bits == 16 and not from_finite):
        return code
    return code - 1 if magnitude == format.infinity else 0
