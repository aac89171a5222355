"""Every arithmetic in exact rationals. It imports nothing of emu, and takes formats from ml_dtypes."""

import math
from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np

F16, BF16, F32, F64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
TWO = Fraction(2)

NAN_FACTOR = {F32: 0xFFC00A3D, F16: 0xFE3D, BF16: 0xFFFD}
NAN_INVALID = {F32: 0xFFC00000, F16: 0xFE00, BF16: 0xFFC0}
QUIET_NAN = {F32: 0x7FC00000, F16: 0x7E00, BF16: 0x7FC0}


class Term(NamedTuple):
    """An exact product, and the sum of its factors' stored exponents."""

    value: Fraction
    exponent: int
    negative: bool


def from_code(code, dtype):
    return np.array(code, f"u{dtype.itemsize}").view(dtype)[()]


def to_code(value, dtype):
    return int(np.array(value, dtype).view(f"u{dtype.itemsize}"))


def lead(x):
    guess = abs(x.numerator).bit_length() - x.denominator.bit_length()
    return guess if abs(x) >= TWO**guess else guess - 1


def stored_exponent(x, dtype):
    least = ml_dtypes.finfo(dtype).minexp
    return max(lead(Fraction(x)), least) if x else least


def is_negative(x):
    return math.copysign(1, x) < 0


def down(x, grid):
    return math.floor(x / TWO**grid) * TWO**grid


def nearest_even(x, dtype):
    """A non-zero rational, rounded into an IEEE format, as a Python float."""
    info = ml_dtypes.finfo(dtype)
    unit = TWO ** (stored_exponent(x, dtype) - info.nmant)
    size = round(abs(x) / unit) * unit
    return (-1 if x < 0 else 1) * (math.inf if size >= TWO**info.maxexp else float(size))


def exact_fma(a, b, c, dtype):
    if all(map(math.isfinite, (a, b, c))) and (exact := Fraction(a) * Fraction(b) + Fraction(c)):
        return nearest_even(exact, dtype)
    return a * b + c  # Non-finite values and zeros, with their signs, need no rounding.


def rounded(x, dtype):
    return exact_fma(x, 1.0, -0.0, dtype)


def fused(a, b, c, output, scales=()):
    def chain(pairs, total):
        for x, y in pairs:
            total = exact_fma(float(x), float(y), total, F32)
        return total

    pairs = list(zip(a, b, strict=True))
    total = float(c) if scales else chain(pairs, float(c))
    for block, (scale_a, scale_b) in enumerate(scales):
        size = len(pairs) // len(scales)
        partial = chain(pairs[block * size : (block + 1) * size], 0.0)
        total = rounded(exact_fma(partial, float(scale_a) * float(scale_b), total, F64), F32)
    return QUIET_NAN[output] if math.isnan(total) else to_code(rounded(total, output), output)


def integer(a, b, c, clamp_every=None):
    total = int(c)
    for count, (x, y) in enumerate(zip(a, b, strict=True), start=1):
        total += int(x) * int(y)
        if clamp_every and count % clamp_every == 0:
            total = sorted([-(2**31), total, 2**31 - 1])[1]
    return total % 2**32


def rdna(generation, a, b, c):
    output, eight_bit = c.dtype, a.itemsize == 1
    size = 2 if generation == 3 else 8 if eight_bit else 4
    invalid = NAN_FACTOR[output] if eight_bit else NAN_INVALID[output]

    def read(x):
        small = generation == 3 and x.dtype != F16 and abs(float(x)) < 2.0**-126
        return math.copysign(0, float(x)) if small else float(x)

    code = int(c.view(f"u{c.itemsize}"))
    for first in range(0, len(a), size):
        pairs = [(read(a[k]), read(b[k])) for k in range(first, first + size)]
        total = read(from_code(code, output))
        infinite = {x * y for x, y in pairs if math.isinf(x) or math.isinf(y)}
        if any(math.isnan(x) for pair in pairs for x in pair):
            code = NAN_FACTOR[output]
        elif len(infinite) > 1 or any(map(math.isnan, infinite)):
            code = invalid
        elif math.isnan(total):
            code |= 1 << ml_dtypes.finfo(output).nmant - 1
        elif math.isinf(total):
            code = invalid if -total in infinite else code
        elif infinite:
            code = to_code(infinite.pop(), output)
        else:
            terms = [
                Term(
                    Fraction(x) * Fraction(y),
                    stored_exponent(x, a.dtype) + stored_exponent(y, b.dtype),
                    is_negative(x) != is_negative(y),
                )
                for x, y in pairs
            ]
            step = _rdna3_step if generation == 3 else _rdna4_step
            code = _narrow(step(terms, total, output), output)
    return code


def _rdna3_step(terms, c, output):
    grids = [term.exponent - 24 for term in terms if term.value]
    if not grids and not c:
        return 0
    unit = TWO ** max(grids + [stored_exponent(c, output) - 26] * bool(c or output == F16))
    count = abs(Fraction(c)) // unit
    for term in terms:
        units = abs(term.value) // unit
        count += units if term.negative == is_negative(c) else ~units
    if output != F16 and count:
        count = Fraction(nearest_even(Fraction(count), F32))
        count *= abs(count * unit) >= TWO**-126
    return count * unit * (-1 if is_negative(c) else 1)


def _rdna4_step(terms, c, output):
    sums = []
    for group in (terms[: len(terms) // 2], terms[len(terms) // 2 :]):
        if grids := [term.exponent - 24 for term in group if term.value]:
            sums.append((max(grids), sum(down(term.value, max(grids)) for term in group)))
    grid = max([own for own, _ in sums] + [stored_exponent(c, output) - 26])
    dropped = abs(c) < TWO**grid and grid > (-14 if output == F16 else -126)
    return (0 if dropped else down(Fraction(c), grid)) + sum(down(total, grid) for _, total in sums)


def _narrow(exact, output):
    through = F16 if output == F16 else F32
    value = nearest_even(exact, through) if exact else 0.0
    return to_code(value or 0.0, through) >> (16 if output == BF16 else 0)


def element(op, matrices, i, j, arithmetic, clamp=False):
    """The bits of D[i, j]."""
    a, b, c = matrices["a"][i], matrices["b"][:, j], matrices["c"][i, j]
    if op.sparse:
        b = b[[4 * (k // 2) + int(p) for k, p in enumerate(matrices["index"][i])]]
    if c.dtype == np.int32:
        nibbles = a.dtype.name.endswith("4")
        every = {"gfx1100": 4 if nibbles else 2, "gfx1201": len(a) // 2, "gfx1250": len(a)}
        return integer(a, b, c, every[op.target] if clamp else None)
    with np.errstate(invalid="ignore"):
        if arithmetic == "hardware":
            return rdna({"gfx1100": 3, "gfx1201": 4}[op.target], a, b, c)
        scales = (
            zip(matrices["scale_a"][i], matrices["scale_b"][:, j], strict=True) if op.scaled else ()
        )
        return fused(a, b, c, op.d.dtype, list(scales))
