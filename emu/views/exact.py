"""Exact values, and how far a result lies from them."""

import math
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

from emu.isa.formats import Format

Exact = Fraction | float  # A float only if it is an infinity or a NaN.


def exactly(value: float | Fraction) -> Exact:
    return value if isinstance(value, float) and not math.isfinite(value) else Fraction(value)


def exact_sum(terms: Iterable[Iterable[float | Fraction]]) -> Exact:
    """Each term is the product of some factors. Infinities and NaNs act as in IEEE arithmetic."""
    finite, other = Fraction(0), 0.0
    for term in terms:
        factors = list(map(exactly, term))
        if all(isinstance(factor, Fraction) for factor in factors):
            finite += Fraction(math.prod(factors))
        else:
            other += math.prod(x if isinstance(x, float) else (x > 0) - (x < 0) for x in factors)
    return other or finite


def lead(value: Fraction) -> int:
    """floor(log2 |value|) of a non-zero value. Its denominator is a power of two."""
    return value.numerator.bit_length() - value.denominator.bit_length()


def last_place(value: Fraction, format: Format) -> int:
    """The exponent of one ulp of a format, at a value."""
    if format.is_integer:
        return 0
    least = format.least_exponent
    return (max(lead(value), least) if value else least) - format.fraction_bits


def ulps(result: float, exact: Exact, format: Format) -> float:
    """The signed error, in units in the last place at the exact answer."""
    if isinstance(exact, float):
        return 0.0 if str(result) == str(exact) else math.nan
    if not math.isfinite(result):
        return result
    error = (Fraction(result) - exact) / Fraction(2) ** last_place(exact, format)
    return float(_decimal(error))


def spell(value: float | Fraction, digits: int = 17) -> str:
    """In decimal, even beyond the range of a float. Whole numbers of up to 12 digits are in full."""
    exact = exactly(value)
    if isinstance(exact, float) or not exact:
        return f"{float(value):g}"
    if exact.denominator == 1 and abs(exact) < 10**12:
        return str(exact)
    return f"{float(exact) if abs(lead(exact)) < 1000 else _decimal(exact):.{digits}g}"


def for_json(value: float | Fraction) -> float | str:
    """The nearest float, or text for what JSON has no number for."""
    exact = exactly(value)
    if isinstance(exact, float) or (exact and lead(exact) > 1022 and isinstance(value, Fraction)):
        return spell(value)
    return value if isinstance(value, int) else float(value)


def _decimal(value: Fraction) -> Decimal:
    return Decimal(value.numerator) / value.denominator
