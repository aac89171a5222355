"""Converts vectors between a format's codes and f32."""

from emu.isa.formats import Format
from emu.jit.host import float_to_half, half_to_float
from emu.jit.vector import F32, I16, U16, U32, Type, Vec, maximum, where


def code_type(format: Format) -> Type:
    """The lanes in which `to_float` does least work."""
    return U16 if _fits_half(format) else U32


def to_float(codes: Vec, format: Format) -> Vec:
    """Exact, except that a NaN may lose its payload."""
    if _fits_half(format):
        return half_to_float(_as_half(codes.to(U16), format)) * 2.0 ** (15 - format.bias)
    bits = codes.to(U32) << (23 - format.fraction_bits)
    if not format.subnormals:
        bits = maximum(bits, 1 << 22)  # 2^-127 is a subnormal in f32.
    if format.special == "nan":
        bits = where(codes > format.largest_finite, 0x7FC00000, bits)
    return bits.view(F32) * 2.0 ** (127 - format.bias)


def from_float(values: Vec, format: Format) -> Vec:
    """Codes in 32-bit lanes, rounded to nearest even. A NaN gives an unspecified code."""
    if _fits_half(format):
        return float_to_half(values).to(U32)
    bits, dropped = values.view(U32), 32 - format.bits
    if dropped:
        bits += (bits >> dropped & 1) + ((1 << dropped - 1) - 1)
    return bits >> dropped


def is_finite(codes: Vec, format: Format) -> Vec:
    return codes & format.magnitude_mask <= format.largest_finite


def _fits_half(format: Format) -> bool:
    return format.exponent_bits < 5 or (format.exponent_bits == 5 and format.special == "ieee")


def _as_half(codes: Vec, format: Format) -> Vec:
    """Moves each field to its place in an f16, so that the CPU normalises the subnormals."""
    gap = 5 - format.exponent_bits
    half = ((codes << 16 - format.bits).view(I16) >> gap).view(U16) & (0x8000 | 0x7FFF >> gap)
    if format.special == "nan":
        # Only the largest magnitude carries into the gap, which fills the exponent.
        half |= half + (1 << 10 - format.fraction_bits) & 0x4000
    return half
