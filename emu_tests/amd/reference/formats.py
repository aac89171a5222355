"""Element types: what a bit pattern stands for, and the pattern that an exact number rounds to."""

import math
from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np

NEAREST_EVEN, UPWARD, DOWNWARD, TOWARD_ZERO = range(4)  # As MODE numbers them.
ANY = object()  # A result that no source specifies.


class Signalling(float):
    """The type of a signalling NaN."""


class Near(NamedTuple):
    """A result that may be off by an ulp, or by `absolute`."""

    value: float | Fraction
    absolute: float | None = None

    def allows(self, number_format, code, other):
        if 0 < (code & ~number_format.sign) <= number_format.max_code and abs(code - other) == 1:
            return True
        error = abs(number_format.decode([other])[0] - self.value)
        return self.absolute is not None and error <= self.absolute


def ones(count):
    return (1 << count) - 1


def signed(word, bits):
    return (word & ones(bits)) - ((word >> (bits - 1) & 1) << bits)


def clip(value, low, high):
    return max(low, min(value, high))


def is_negative(value):
    return math.copysign(1, value) < 0 if isinstance(value, float) else value < 0


class IntegerFormat:
    is_float = False

    def __init__(self, name, bits):
        self.name, self.bits = name, bits
        self.low = -(1 << (bits - 1)) if name[0] == "i" else 0
        self.high = self.low + ones(bits)

    def decode(self, codes):
        return [signed(code, self.bits) for code in codes] if self.low else codes

    def encode(self, value, saturate=False):
        return (clip(value, self.low, self.high) if saturate else value) & ones(self.bits)


class FloatFormat:
    is_float = True

    def __init__(self, name, dtype):
        facts = ml_dtypes.finfo(dtype)
        self.name, self.dtype, self.bits = name, np.dtype(dtype), facts.bits
        self.mantissa, self.min_exponent = facts.nmant, facts.minexp
        self.sign, self.min_normal = 1 << (self.bits - 1), 1 << self.mantissa
        self.max_code, self.infinity, self.nan = (
            self._cast(x) for x in (facts.max, math.inf, math.nan)
        )
        self.has_nan = self.bits >= 8
        self.has_negative_zero = self.nan != self.sign or not self.has_nan

    def _cast(self, value):
        with np.errstate(all="ignore"):
            return int(np.array(value).astype(self.dtype).view(f"u{self.dtype.itemsize}"))

    def decode(self, codes):
        with np.errstate(all="ignore"):
            values = np.array(codes, f"u{self.dtype.itemsize}").view(self.dtype).astype(float)
        return [
            Signalling(value) if self.infinity < (code & ~self.sign) < self.nan else value
            for code, value in zip(codes, values.tolist(), strict=True)
        ]

    def is_nan(self, code):
        magnitude = code & ~self.sign
        if not self.has_negative_zero:
            return code == self.sign
        return magnitude > self.max_code and (magnitude != self.infinity or magnitude == self.nan)

    def flush(self, code):
        return code & self.sign if (code & ~self.sign) < self.min_normal else code

    def encode(self, value, rounding=NEAREST_EVEN, saturate=False):
        """A Fraction of zero is an exact cancellation. `saturate` spares infinities."""
        sign = self.sign if is_negative(value) else 0
        if isinstance(value, float) and not math.isfinite(value):
            return sign | (self.infinity if math.isinf(value) else self.nan)
        if isinstance(value, Fraction) and not value and rounding == DOWNWARD:
            return self.sign
        top, bottom = abs(value).as_integer_ratio()
        exponent = top.bit_length() - bottom.bit_length()
        exponent -= (top << max(-exponent, 0)) < (bottom << max(exponent, 0))
        exponent = max(exponent, self.min_exponent) if top else self.min_exponent
        shift = self.mantissa - exponent
        bottom <<= max(-shift, 0)
        units, rest = divmod(top << max(shift, 0), bottom)
        outward = rounding == (DOWNWARD if sign else UPWARD)
        if rounding == NEAREST_EVEN:
            units += 2 * rest + (units & 1) > bottom
        elif outward:
            units += rest > 0
        code = ((exponent - self.min_exponent) << self.mantissa) + units
        if code > self.max_code:
            overflows = (outward or rounding == NEAREST_EVEN) and not saturate
            code = self.infinity if overflows else self.max_code
        return sign | code if code or self.has_negative_zero else 0

    def round(self, value, rounding=NEAREST_EVEN, saturate=False):
        return self.decode([self.encode(value, rounding, saturate)])[0]

    def exponent_field(self, value):
        return (self.encode(value) & ~self.sign) >> self.mantissa


class E5M3(FloatFormat):
    """It has no sign, and 0xff is its NaN."""

    def __init__(self):
        self.name, self.bits, self.mantissa, self.min_exponent = "e5m3", 8, 3, -14
        self.sign, self.min_normal, self.max_code, self.infinity, self.nan = 0, 8, 254, 255, 255
        self.has_nan = self.has_negative_zero = True

    def decode(self, codes):
        numbers = (math.ldexp(x % 8 + 8 * (x > 7), max(x // 8, 1) - 18) for x in codes)
        return [math.nan if code == 255 else x for code, x in zip(codes, numbers, strict=True)]


_DTYPES = {
    "f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64",
    "fp8": "float8_e4m3fn", "bf8": "float8_e5m2", "fp8uz": "float8_e4m3fnuz", "bf8uz": "float8_e5m2fnuz",
    "fp6": "float6_e2m3fn", "bf6": "float6_e3m2fn", "fp4": "float4_e2m1fn",
}  # fmt: skip
FORMATS = {name: FloatFormat(name, dtype) for name, dtype in _DTYPES.items()}
FORMATS |= {f"{s}{n}": IntegerFormat(f"{s}{n}", n) for s in "ui" for n in (4, 8, 16, 24, 32, 64)}
FORMATS |= {
    "e5m3": E5M3(),
    "bit": IntegerFormat("bit", 1),
    "mask": IntegerFormat("mask", 1),  # This lane's bit of an SGPR or a pair.
    "scale": IntegerFormat("scale", 32),  # An f32 of which only the exponent counts.
    "seed": IntegerFormat("seed", 32),
    "e8m0": IntegerFormat("e8m0", 8),
}
