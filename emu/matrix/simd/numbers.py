"""Converts vectors between a format's codes and f32."""

import math

from emu.isa.formats import Format
from emu.jit.host import float_to_half, half_to_float
from emu.jit.vector import (
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U16,
    U32,
    U64,
    Type,
    Vec,
    maximum,
    minimum,
    where,
)


def code_type(format: Format) -> Type:
    """The lanes in which `to_float` does least work."""
    return U16 if _fits_half(format) else U64 if format.bits == 64 else U32


def field_type(format: Format) -> Type:
    """The lanes for codes whose fields are worked on as well."""
    return U16 if format.bits <= 16 else code_type(format)


def narrowest_type(format: Format) -> Type:
    return Type("u", max(8, 1 << (format.bits - 1).bit_length()))


def to_float(codes: Vec, format: Format) -> Vec:
    """As f32, or as f64 if it is one. Exact, and a NaN of 16 bits or more keeps its payload."""
    if format.bits == 64:
        return codes.view(F64)
    if _fits_half(format):
        return half_to_float(_as_half(codes, format)) * 2.0 ** (15 - format.bias)
    codes = codes.to(U32)
    bits = codes << (23 - format.fraction_bits)
    if format.exponent_bits < 8:
        magnitude, one = codes & format.magnitude_mask, 1 << format.fraction_bits
        normal = (magnitude + (127 - format.bias) * one) << (23 - format.fraction_bits)
        subnormal = magnitude.view(I32).to(F32) * (2.0**format.least_exponent / one)
        sign = (codes & format.sign_mask) << (32 - format.bits)
        bits = where(magnitude < one, subnormal.view(U32), normal) | sign
    if not format.subnormals:
        bits = maximum(bits, 1 << 22)  # 2^-127 is a subnormal in f32.
    if format.special != "ieee":
        bits = where(is_finite(codes, format), bits, 0x7FC00000)
    return bits.view(F32)


def from_float(values: Vec, format: Format) -> Vec:
    """Codes in lanes as wide as `values`, rounded to nearest even. A NaN may give any code.

    An overflow gives an infinity, or else a NaN, or else the largest number, by what the format has.
    """
    if format.bits < 16:
        sign = (values.view(U32) >> 31) * format.sign_mask
        highest = format.largest_finite + (0 if format.special == "none" else 1)
        magnitude = minimum(_rounded_magnitude(abs(values), format), highest)
        return magnitude | (sign if format.has_negative_zero else where(magnitude == 0, 0, sign))
    if _fits_half(format):
        return float_to_half(values).to(U32)
    return _drop_bits(values.view(Type("u", values.type.bits)), values.type.bits - format.bits)


def _rounded_magnitude(magnitudes: Vec, format: Format) -> Vec:
    dropped = 23 - format.fraction_bits
    normal = _drop_bits(magnitudes.view(U32), dropped) - (
        (127 - format.bias) << format.fraction_bits
    )
    spacing = F32(2.0 ** (format.least_exponent + dropped))  # Its last bit is a subnormal's.
    subnormal = (magnitudes + spacing).view(U32) - spacing.view(U32)
    return where(magnitudes < format.least_normal, subnormal, normal)


def _drop_bits(bits: Vec, count: int) -> Vec:
    """A right shift that rounds to nearest even."""
    return (bits + ((bits >> count) & 1) + ((1 << (count - 1)) - 1)) >> count if count else bits


def rounded_to_half(values: Vec) -> Vec:
    """The nearest values of f16, as f32."""
    return half_to_float(float_to_half(values))


def limited_to(values: Vec, format: Format) -> Vec:
    """No larger than the format's largest finite value. A NaN stays."""
    most = format.largest_value
    return where(values > most, most, where(values < -most, -most, values))


def saturated(values: Vec, format: Format) -> Vec:
    """f32 sums under FP16_OVFL. For an f16 output, only finite ones change."""
    if format.bits == 16:
        return where(abs(values) < math.inf, limited_to(values, format), values)
    return where(values != values, 0.0, limited_to(values, format))


def chopped_to(values: Vec, format: Format) -> Vec:
    """f32 values without the bits that bf16 lacks, if that is the format."""
    return (values.view(U32) & (-1 << (32 - format.bits))).view(F32)


def power_of_two(exponent: Vec) -> Vec:
    """As f64, for integers from -1022 to 1023."""
    return ((exponent.to(I64) + 1023) << 52).view(F64)


def two_sum(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """A rounded sum, and exactly what rounding took from it."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


def with_sticky_bit(nearest: Vec, rest: Vec) -> Vec:
    """`nearest + rest` rounded to odd, so that narrowing it rounds only once."""
    integer = Type("i", nearest.type.bits)
    bits = nearest.view(integer)
    odd = (bits + ((bits ^ rest.view(integer)) >> (integer.bits - 1))) | 1
    return where(rest != 0, odd, bits).view(nearest.type)


def is_finite(codes: Vec, format: Format) -> Vec:
    if format.special == "fnuz":
        return codes != format.sign_mask
    return (codes & format.magnitude_mask) <= format.largest_finite


def _fits_half(format: Format) -> bool:
    return format.signed and format.exponent_bits < (6 if format.special == "ieee" else 5)


def _as_half(codes: Vec, format: Format) -> Vec:
    """Moves each field to its place in an f16, so that the CPU normalises the subnormals."""
    gap = 5 - format.exponent_bits
    if codes.type.bits == format.bits == 8:  # Widening with the sign saves a shift.
        moved = codes.view(I8).to(I16) << (8 - gap)
    else:
        moved = (codes.to(U16) << (16 - format.bits)).view(I16) >> gap
    half = moved.view(U16) & (0x8000 | (0x7FFF >> gap))
    if format.special == "nan":
        # Only the largest magnitude carries into the gap, which fills the exponent.
        half |= (half + (1 << (10 - format.fraction_bits))) & 0x4000
    if format.special == "fnuz":
        half = where(half == 0x8000, 0x7E00, half)
    return half
