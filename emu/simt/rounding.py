"""Rounding other than to nearest even: in a direction that is known at run time, or at random."""

import math
from enum import IntEnum
from typing import NamedTuple

from emu.isa.formats import Format
from emu.jit.flow import when
from emu.jit.memory import Variable
from emu.jit.vector import (
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    Vec,
    fma,
    intrinsic,
    maximum,
    minimum,
    where,
)
from emu.matrix.simd.numbers import power_of_two, two_sum, with_sticky_bit
from emu.simt.numbers import code_type, element, encode, frexp, to_f32_rounding_to_odd

_FAR = 200  # A term that is this many binades below another counts only by its sign.


class Rounding(IntEnum):
    """As MODE numbers them. Functions here take one as a u32 `Vec`."""

    NEAREST = 0
    UP = 1
    DOWN = 2
    ZERO = 3


class Unrounded(NamedTuple):
    """(nearest + rest) * 2^exponent, where `nearest` is the f64 that is nearest to the sum."""

    nearest: Vec
    rest: Vec = F64(0)
    exponent: Vec = I32(0)


def unrounded_fma(a: Vec, b: Vec, c: Vec, rounding: Vec) -> Unrounded:
    """a * b + c. `rounding` gives the sign of a sum that cancels."""
    if a.type == F64:
        # On mantissas, no step can overflow or underflow.
        (a, of_a), (b, of_b), (c, of_c) = frexp(a), frexp(b), frexp(c)
        exponent = where(c == 0, of_a + of_b, maximum(of_a + of_b, of_c - _FAR))
        exponent = where(a * b == 0, of_c, exponent)
        c *= power_of_two(minimum(maximum(of_c - exponent, -_FAR), _FAR))
        nearest, product = fma(a, b, c), a * b
        # The error of a fused multiply-add, by Boldo and Muller's method.
        small, least = two_sum(c, fma(a, b, -product))
        large, lost = two_sum(product, small)
        rest = ((large - nearest) + lost) + least
    else:
        product, c, exponent = a.to(F64) * b.to(F64), c.to(F64), I32(0)
        nearest, rest = two_sum(product, c)
    is_signed_zero = (nearest == 0) & (rounding == Rounding.DOWN)
    zero = ((product.view(I64) | c.view(I64)) & -(2**63)).view(F64)
    return Unrounded(where(is_signed_zero, zero, nearest), rest, exponent)


def fma_for_narrowing(a: Vec, b: Vec, c: Vec, format: Format) -> Vec:
    """Of f32 values, as an f32 that goes to the format's nearest number as the exact result would."""
    nearest = fma(a, b, c)
    result, size, half = Variable(nearest), abs(nearest), 1 << (22 - format.fraction_bits)
    # Only a tie can round wrongly a second time, and only an overflow can miss being saturated.
    is_tie = (nearest.view(U32) & (2 * half - 1)) == half
    is_extreme = ((size < format.least_normal) & (size != 0)) | (size == math.inf)
    with when((is_tie | is_extreme).any()):
        total, rest = two_sum(a.to(F64) * b.to(F64), c.to(F64))
        result.value = to_f32_rounding_to_odd(
            with_sticky_bit(total, where(rest == rest, rest, 0.0))
        )
    return result.value


def rounds_away(rounding: Vec, negative: Vec) -> Vec:
    """Whether the direction leads away from zero."""
    return rounding == where(negative, U32(Rounding.DOWN), Rounding.UP)


def overflow_code(format: Format, negative: Vec, rounding: Vec, saturate: Vec | None) -> Vec:
    """The magnitude that an overflow gives: infinity, or the largest number."""
    finite = (rounding != Rounding.NEAREST) & ~rounds_away(rounding, negative)
    if saturate is not None:
        finite |= saturate
    return format.infinity - finite.to(code_type(format))


def rounded_codes(
    x: Unrounded,
    format: Format,
    rounding: Vec,
    flush: Vec | None = None,
    saturate: Vec | None = None,
) -> Vec:
    """Codes of an IEEE format.

    Where `flush` holds, what is below the least normal number at full precision gives a zero.
    """
    fraction, type = format.fraction_bits, code_type(format)
    mantissa, exponent = frexp(x.nearest)
    negative = mantissa < 0
    # Truncate to 53 bits, and append a guard bit and a sticky bit.
    short = where(negative, x.rest > 0, x.rest < 0).to(U64)
    bits = abs(mantissa).view(U64) - short
    significand = (((bits & (2**52 - 1)) | 2**52) << 2) | (short << 1) | (x.rest != 0).to(U64)
    field = (bits >> 52).to(I32) + exponent + x.exponent + (format.bias - 1023)

    def without(count: Vec) -> Vec:
        half = 1 << (count - 1)
        to_even = half - 1 + ((significand >> count) & 1)
        directed = where(rounds_away(rounding, negative), 2 * half - 1, 0)
        return (significand + where(rounding == Rounding.NEAREST, to_even, directed)) >> count

    subnormal_by = minimum(maximum(1 - field, 0), fraction + 3).to(U64)
    binade = minimum(maximum(field, 1), 2**format.exponent_bits - 1).to(U64) - 1
    magnitude = ((binade << fraction) + without(subnormal_by + (54 - fraction))).to(type)
    magnitude = minimum(magnitude, overflow_code(format, negative, rounding, saturate))
    if flush is not None:
        carry = without(U64(54 - fraction)) >> (fraction + 1)
        magnitude = where(flush & (field + carry.to(I32) < 1), 0, magnitude)
    codes = magnitude | (negative.to(type) << (format.bits - 1))
    is_ordinary = (mantissa != 0) & (abs(mantissa) < math.inf)
    return where(is_ordinary, codes, encode(mantissa, element(format.name)))


def rounded_to_whole(x: Vec, rounding: Vec) -> Vec:
    result = intrinsic("rint", x)
    for direction, name in (
        (Rounding.UP, "ceil"),
        (Rounding.DOWN, "floor"),
        (Rounding.ZERO, "trunc"),
    ):
        result = where(rounding == direction, intrinsic(name, x), result)
    return result


def rounded_stochastically(x: Vec, random: Vec, format: Format) -> Vec:
    """An f32, to the format's precision but not its range.

    The top bits of `random`, as many as f32 has more than the format, are added below the last bit
    that is kept, and the sum is truncated.
    """
    magnitude, dropped = abs(x), 23 - format.fraction_bits
    bits, offset = magnitude.view(U32), F32(0)
    if format.exponent_bits < 8:  # Added to the least normal number, a subnormal has its spacing.
        least, is_subnormal = F32(format.least_normal), magnitude < format.least_normal
        aligned = where(is_subnormal, magnitude, 0.0) * 2.0 ** (23 - format.least_exponent)
        bits = where(is_subnormal, aligned.to(I32).view(U32) + least.view(U32), bits)
        offset = where(is_subnormal, least, 0.0)
    bits = (bits + (random >> (32 - dropped))) & -(1 << dropped)
    finite = minimum(bits, 0x7F7FFFFF).view(F32) - offset
    return where(magnitude < math.inf, intrinsic("copysign", finite, x), x)
