"""Inputs for an instruction: directed ones first, then seeded random ones."""

import math
import random
from fractions import Fraction
from functools import cache
from itertools import product

from emu_tests.amd.reference.formats import ones

SAMPLES = 384
LANDMARKS = 0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 127.5, 255, 2**15, 2**16, 2**23, 2**31, 2**32, 2**52


@cache
def corners(number_format):
    """The few codes of which every pair is tried."""
    if not number_format.is_float:
        top = 1 << (number_format.bits - 1)
        codes = [0, 1, 2, top - 1, top, top + 1, -2, -1]
        return list(dict.fromkeys(code & ones(number_format.bits) for code in codes))
    codes = 0, 1, number_format.encode(1), number_format.max_code, number_format.infinity
    nans = number_format.nan, number_format.infinity + 1 if number_format.bits > 8 else 1
    return [*(x | sign for x in codes for sign in (0, number_format.sign)), *nans]


@cache
def edges(number_format):
    if not number_format.is_float:
        powers = [
            (1 << n) + step
            for n in (3, 4, 5, 6, 7, 8, 15, 16, 23, 24, 31, 32)
            for step in (-1, 0, 1)
        ]
        return [(sign * x) & ones(number_format.bits) for x in powers for sign in (1, -1)]
    centres = [
        number_format.min_normal,
        *(number_format.encode(x, saturate=True) for x in LANDMARKS),
    ]
    codes = {min(x + step, number_format.max_code) for x in centres for step in (-1, 0, 1) if x}
    return [
        x | sign for x in [*sorted(codes), number_format.nan] for sign in (0, number_format.sign)
    ]


def random_integer(rng, bits):
    match rng.randrange(5):
        case 0:
            return rng.randrange(-20, 70) & ones(bits)
        case 1:  # A run of any length, anywhere. Short runs are ties when they become floats.
            length = rng.randint(1, bits)
            run = rng.getrandbits(length) << rng.choice([0, rng.randint(0, bits - length)])
            return (run * rng.choice([1, -1])) & ones(bits)
        case 2 if bits == 8:
            return rng.randrange(16)
    return rng.getrandbits(bits)


def random_tie(rng, number_format):
    """Halfway from one of its numbers to the next, up to the tie that overflows."""
    last = number_format.max_code
    code = rng.choice([0, 1, last]) if rng.random() < 0.4 else rng.randrange(last)
    low, high = number_format.decode([code, code + 1] if code < last else [code - 1, code])
    return number_format.decode([code])[0] + (high - low) / 2


def random_float(rng, number_format, result_format):
    if number_format.bits <= 8:
        return rng.getrandbits(number_format.bits)
    sign, mantissa = rng.choice([0, number_format.sign]), number_format.mantissa
    if result_format.is_float and result_format.mantissa < mantissa and rng.random() < 0.4:
        tie = number_format.encode(random_tie(rng, result_format), saturate=True)
        return sign | max(tie + rng.choice([-1, 0, 0, 1]), 0)
    top, bias = number_format.max_code >> mantissa, 1 - number_format.min_exponent
    spans = (0, top), (0, 2), (top - 1, top), (bias - 14, bias + 15)
    field = rng.randint(*(rng.choice(spans) if rng.random() < 0.5 else (bias - 3, bias + 4)))
    spare = rng.choice([0, rng.randint(0, mantissa)])  # Short mantissas make ties.
    return sign | (field << mantissa) | (rng.getrandbits(mantissa) & ~ones(spare))


def random_code(rng, number_format, result_format, exact):
    if exact:
        special = rng.random() < 0.02
        value = rng.choice([math.inf, -math.inf, math.nan]) if special else rng.randint(-8, 8) / 2
        return number_format.encode(value)
    if number_format.name == "seed":
        return rng.choice([0, 1 << 31, ones(32)]) if rng.random() < 0.3 else rng.getrandbits(32)
    if number_format.name in ("scale", "e8m0"):
        field = rng.choice([127, 127 + rng.randint(-3, 3), 127 + rng.randint(-20, 20)])
        field = rng.choice([0, 1, 254, 255]) if rng.random() < 0.05 else field
        return (
            field if number_format.bits == 8 else (field << 23) | (rng.getrandbits(32) & 0x807FFFFF)
        )
    if rng.random() < 0.2:
        return rng.choice(rng.choice([corners, edges])(number_format))
    if number_format.is_float:
        return random_float(rng, number_format, result_format)
    return random_integer(rng, number_format.bits)


def relate(rng, row, formats):
    """Makes two sources equal, opposite or adjacent, or makes an addend cancel a product."""
    first, second = rng.sample(range(len(row)), 2)
    number_format = formats[first]
    if (
        len(row) >= 3
        and number_format.is_float
        and len(set(formats[:3])) == 1
        and rng.random() < 0.4
    ):
        a, b = number_format.decode(row[:2])
        row[2] = (
            number_format.encode(-Fraction(a) * Fraction(b)) if math.isfinite(a * b) else row[2]
        )
    elif formats[second] is number_format:
        code = row[first]
        opposite = code ^ number_format.sign if number_format.is_float else ~code
        adjacent = code ^ (1 << rng.choice([0, rng.randrange(number_format.bits)]))
        row[second] = rng.choice([code, code, opposite, adjacent]) & ones(number_format.bits)


@cache
def source_words(sources, result_format, exact, directed):
    """For each source, given as a format and a count, its bits in each of the samples."""
    formats = [number_format for number_format, _ in sources]
    rng = random.Random(str([x.name for x in formats]))
    fixed = [[x.encode(value) for x, value in zip(formats, row, strict=True)] for row in directed]
    if not exact:
        paired = [x for x in formats[:2] if x.name not in ("seed", "scale", "e8m0")]
        fixed += product(*map(corners, paired))
        if len(paired) == 1:
            every = range(1 << paired[0].bits) if paired[0].bits <= 8 else edges(paired[0])
            fixed += [[code] for code in every]
    rows = []
    for n in range(SAMPLES):
        row = [random_code(rng, x, result_format, exact) for x in formats]
        if n < len(fixed):
            row[: len(fixed[n])] = fixed[n]
        elif len(row) > 1 and not exact and rng.random() < 0.35:
            relate(rng, row, formats)
        rows.append(row)
    columns = []
    for codes, (number_format, count) in zip(zip(*rows, strict=True), sources, strict=True):
        elements = [codes]  # The others of a list are the first's codes again, in other orders.
        elements += [rng.sample(codes, SAMPLES) for _ in range(count - 1)]
        bits = number_format.bits
        columns.append(
            [sum(x << (bits * n) for n, x in enumerate(xs)) for xs in zip(*elements, strict=True)]
        )
    return columns
