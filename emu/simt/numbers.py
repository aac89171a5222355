"""The types of operands, and their values as vectors."""

import math
from functools import cache
from typing import NamedTuple

from emu.isa.formats import Format, number_format
from emu.jit.vector import F32, F64, I32, I64, U32, U64, Type, Vec, maximum, minimum, where
from emu.matrix.simd.numbers import from_float, to_float


class ElementType(NamedTuple):
    """An integer such as "i24", a float by its format's name, or a lane's bit of a "mask".

    "h16" is the code of an f16: an integer, whose float constants are those of f16.
    """

    name: str
    bits: int
    is_float: bool = False

    def __repr__(self) -> str:
        return self.name

    @property
    def format(self) -> Format | None:
        """No field, since decoding hashes elements often."""
        return number_format(self.name) if self.is_float else None

    @property
    def type(self) -> Type:
        """The lanes that hold its value. Narrow floats are computed as f32."""
        if self.is_float:
            return F64 if self.bits == 64 else F32
        bits = 1 if self.bits == 1 else max(8, 1 << (self.bits - 1).bit_length())
        return Type("i" if self.name[0] == "i" else "u", bits)


@cache
def element(name: str) -> ElementType:
    if name == "mask":
        return ElementType(name, 1)
    if name[0] in "iubh" and name[1:].isdigit():
        return ElementType(name, int(name[1:]))
    return ElementType(name, number_format(name).bits, is_float=True)


def extend(codes: Vec, bits: int, signed: bool) -> Vec:
    """The low bits of each lane, extended to fill it."""
    spare, type = codes.type.bits - bits, Type("i" if signed else "u", codes.type.bits)
    return ((codes.view(type) << spare) >> spare).view(codes.type)


def limits(type: Type) -> tuple[int, int]:
    half = 1 << (type.bits - 1)
    return (-half, half - 1) if type.kind == "i" else (0, 2 * half - 1)


def saturated(x: Vec, type: Type) -> Vec:
    """The nearest value of a narrower type."""
    low, high = limits(type)
    return minimum(maximum(x, low) if x.type.kind == "i" else x, high).to(type)


def decode(codes: Vec, element: ElementType) -> Vec:
    """Values from the low bits of 32-bit or 64-bit lanes."""
    codes = extend(codes, element.bits, element.name[0] == "i")
    if element.format is None or element.bits >= 32:
        return codes.view(element.type) if element.bits >= 32 else codes.to(element.type)
    return to_float(codes, element.format)


def code_type(format: Format) -> Type:
    return U64 if format.bits == 64 else U32


def encode(values: Vec, element: ElementType, saturate: Vec | None = None) -> Vec:
    """Codes in the low bits of 32-bit or 64-bit lanes. Floats round to nearest even.

    In lanes where `saturate` holds, an overflow gives the largest number instead.
    """
    format, wide = element.format, Type("u", element.bits) if element.bits >= 64 else U32
    if format is None:
        assert values.type.kind != "f", element
        return extend(values.to(wide), element.bits, signed=False)
    if format.bits >= 32:
        return values.to(element.type).view(wide)
    if values.type == F64:
        values = to_f32_rounding_to_odd(values)
    if format.special == "none":
        return from_float(values, format)
    sign = (values.view(U32) >> 31) * format.sign_mask
    magnitude = from_float(abs(values), format)
    beyond = format.largest_finite + 1
    # An f16 keeps a NaN's payload. Devices give OCP's 8-bit NaNs a negative sign.
    nan = magnitude if format.name == "f16" else beyond | format.quiet_bit
    magnitude = minimum(magnitude, beyond)
    if saturate is not None:
        magnitude = where(saturate, minimum(magnitude, format.largest_finite), magnitude)
    if not format.has_negative_zero:
        return magnitude | where(magnitude == 0, 0, sign)
    if format.bits == 8:
        return where(values != values, nan | format.sign_mask, magnitude | sign)
    return where(values != values, nan, magnitude) | sign


def flushed(values: Vec, element: ElementType, flush: Vec | None) -> Vec:
    """Where `flush` holds, what rounds below the least normal number gives a zero of its sign."""
    if flush is None:
        return values
    assert element.format
    least = element.format.least_normal
    if values.type.bits > element.bits:
        least *= 1 - 2.0 ** -(element.format.fraction_bits + 2)
    return where(flush & (abs(values) < least), values * 0.0, values)


def unless_nan(first: Vec, second: Vec) -> Vec:
    """`second`, or `first` where that is a NaN. Of two different NaNs, LLVM may pass either on."""
    return where(first != first, first, second)


def frexp(x: Vec) -> tuple[Vec, Vec]:
    """The mantissa is an f64."""
    x = x.to(F64)
    tiny = abs(x) < 2.0**-1000
    bits = where(tiny, x * 2.0**100, x).view(I64)
    exponent = ((bits >> 52) & 0x7FF) - 1022
    ordinary = (x != 0) & (abs(x) < math.inf)
    mantissa = where(ordinary, (bits - (exponent << 52)).view(F64), x + x)  # The sum quiets a NaN.
    return mantissa, where(ordinary, exponent.to(I32) - tiny.to(I32) * 100, 0)


def to_f32_rounding_to_odd(values: Vec) -> Vec:
    """Keeps a sticky last bit, so that rounding further rounds only once."""
    nearest = values.to(F32)
    error = abs(nearest.to(F64)) - abs(values)
    truncated = nearest.view(I32) - (error > 0).to(I32)
    return (truncated | (abs(error) > 0).to(I32)).view(F32)
