"""Elementary functions in f64, good to about 2^-40, so that every host gives the same bits."""

import math
from collections.abc import Iterable

from emu.jit.vector import F64, I32, I64, Type, Vec, intrinsic, where
from emu.matrix.simd.numbers import power_of_two


def clipped(x: Vec, low: float, high: float) -> Vec:
    """A NaN gives `low`."""
    return where(x > low, where(x < high, x, high), low)


def signed_bits(x: Vec) -> Vec:
    return x.view(Type("i", x.type.bits))


def minnum(a: Vec, b: Vec) -> Vec:
    """A number beats a NaN, and -0 is less than +0."""
    return where(
        a == b, (signed_bits(a) | signed_bits(b)).view(a.type), where((a < b) | (b != b), a, b)
    )


def maxnum(a: Vec, b: Vec) -> Vec:
    return where(
        a == b, (signed_bits(a) & signed_bits(b)).view(a.type), where((a > b) | (b != b), a, b)
    )


def exp2(x: Vec) -> Vec:
    bounded = clipped(x, -1000, 1000)
    whole = intrinsic("rint", bounded)
    series = _polynomial(bounded - whole, (math.log(2) ** n / math.factorial(n) for n in range(11)))
    return where(x != x, x + x, series * power_of_two(whole.to(I32)))


def log2(x: Vec) -> Vec:
    """Of anything but a subnormal f64."""
    exponent = ((x * math.sqrt(2)).view(I64) - (1023 << 52)) >> 52
    mantissa = (x.view(I64) - (exponent << 52)).view(F64)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _polynomial(s * s, (2 / math.log(2) / n for n in range(1, 17, 2)))
    beyond = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), exponent.to(I32).to(F64) + series, beyond)


def sin_of_turns(turns: Vec) -> Vec:
    rest = turns - intrinsic("rint", turns)
    folded = where(abs(rest) > 0.25, intrinsic("copysign", 0.5, rest) - rest, rest)
    x = where(turns == 0, turns, folded) * math.tau
    return x * _polynomial(x * x, ((-1) ** n / math.factorial(2 * n + 1) for n in range(9)))


def cos_of_turns(turns: Vec) -> Vec:
    return sin_of_turns(0.25 - abs(turns - intrinsic("rint", turns)))


def tanh(x: Vec) -> Vec:
    small = x * _polynomial(x * x, (1, -1 / 3, 2 / 15))
    return where(abs(x) < 2**-7, small, 1 - 2 / (exp2(x * (2 / math.log(2))) + 1))


def _polynomial(x: Vec, coefficients: Iterable[float]) -> Vec:
    *lower, highest = coefficients
    total = F64(highest)
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total


def two_over_pi(bits: int) -> int:
    """Its first bits after the point, by Machin's formula."""
    one = 1 << (bits + 64)

    def arc_cotangent(x: int) -> int:
        return sum((-1) ** (n // 2) * (one // x**n // n) for n in range(1, bits, 2))

    return ((2 * one) << bits) // (16 * arc_cotangent(5) - 4 * arc_cotangent(239))
