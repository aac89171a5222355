"""The steps of CDNA1, CDNA2, and CDNA3, which CDNA4 shares. Their output is always f32."""

import math

import numpy as np

from emu.jit.scalar import Values, compiled
from emu.matrix.scalar.numbers import decode, down, encode, exponent_of, ilogb, power_of_two
from emu.matrix.scalar.plan import NO_GRID, Record
from emu.matrix.scalar.steps import LEAST_F32_EXPONENT, in_steps, product_grid
from emu.matrix.scalar.trace import (
    ACCUMULATOR,
    DROP,
    EXACT,
    FACTOR_A,
    FACTOR_B,
    GROUP,
    NARROW_STEP,
    PAIR,
    PRODUCT,
    PRODUCTS,
    ROUND,
    SCALED,
    SUM,
)
from emu.matrix.scalar.tracing import (
    begin_step,
    chopped,
    encoded,
    encoded_without_negative_zero,
    flushed,
    log,
    record,
    rounded_down,
)


@compiled
def cdna1_step(plan: Record, a: Values, b: Values, code: int, scale: float) -> int:
    """The exact sum, rounded once."""
    terms, total = a, decode(code, plan.d.format)
    log(plan, ACCUMULATOR, EXACT, total, total)
    for k in range(len(a)):
        terms[k] *= b[k]
        log(plan, PRODUCT + k, EXACT, terms[k], terms[k])
    # Each sweep keeps the exact sum and moves its weight towards `total`. When nothing moves, every
    # term is below the last bit of the next.
    moved = True
    while moved:
        moved = False
        for k in range(len(terms)):
            above = terms[k + 1] if k + 1 < len(terms) else total
            rounded, terms[k] = two_sum(above, terms[k])
            moved |= rounded != above
            if k + 1 < len(terms):
                terms[k + 1] = rounded
            else:
                total = rounded
    if total == 0:
        return 0
    if terms[-1] != 0 and total == down(total, ilogb(total) - 51):  # Round to odd, so not twice.
        total += math.copysign(power_of_two(ilogb(total) - 52), terms[-1])
    return encoded(plan, total, NARROW_STEP)


@compiled
def two_sum(x: float, y: float) -> tuple[float, float]:
    """A rounded sum, and exactly what rounding took from it."""
    total = x + y
    y_part = total - x
    return total, (x - (total - y_part)) + (y - y_part)


@compiled
def cdna2(plan: Record, a: Values, b: Values, c: int, scales: Values) -> int:
    """Products, then pairs, then the accumulator, each rounded to f32 and flushed."""
    for k in range(len(a)):  # Adding +0 turns -0 into it.
        x = flushed(plan, FACTOR_A + k, a[k], plan.a.least_exponent) + 0.0
        y = flushed(plan, FACTOR_B + k, b[k], plan.b.least_exponent) + 0.0
        a[k] = add_in_f32(plan, PRODUCT + k, x * y, -0.0)  # Adding -0 changes nothing.
    total = flushed(plan, ACCUMULATOR, decode(c, plan.c.format), LEAST_F32_EXPONENT) + 0.0
    for step in range(len(a) // plan.step):
        first = step * plan.step
        begin_step(plan, first)
        pairs = add_in_f32(plan, PAIR, a[first], a[first + 1])
        if plan.step == 4:
            second = add_in_f32(plan, PAIR + 1, a[first + 2], a[first + 3])
            pairs = add_in_f32(plan, PRODUCTS, pairs, second)
        total = add_in_f32(plan, SUM, total, pairs)
    return plan.nan if math.isnan(total) else encode(total, plan.d.format)


@compiled
def add_in_f32(plan: Record, term: int, x: float, y: float) -> float:
    total = np.float64(np.float32(x + y))
    record(plan, term, ROUND, x, 1.0, y, total, NO_GRID)
    return flushed(plan, term, total, LEAST_F32_EXPONENT)


@compiled
def cdna3_step(plan: Record, a: Values, b: Values, code: int, scale: float) -> int:
    output, groups = plan.d.format, len(a) // plan.group
    largest, products = product_grid(plan, a, b, 0, 1) + plan.product_bits, 0.0
    for group in range(groups):
        first, stride = (group, groups) if plan.interleaved else (group * plan.group, 1)
        end = first + (plan.group - 1) * stride + 1
        group_grid, group_sum = product_grid(plan, a[:end], b[:end], first, stride), 0.0
        for number in range(plan.group):
            k = first + number * stride
            group_sum += chopped(plan, PRODUCT + k, a[k] * b[k], group_grid)
        products += rounded_down(plan, GROUP + group, group_sum, largest - plan.group_bits)
    if scale != 1:
        record(plan, SCALED, EXACT, products, scale, 0.0, products * scale, NO_GRID)
        largest, products = largest + ilogb(scale), products * scale
    c = decode(code, output)
    largest = max(largest, exponent_of(c, output))
    if plan.reach and exponent_of(c, output) < largest - plan.reach:
        c = log(plan, ACCUMULATOR, DROP, c, 0.0)
    total = rounded_down(plan, PRODUCTS, products, largest - plan.sum_bits)
    total += rounded_down(plan, ACCUMULATOR, c, largest - plan.accumulator_bits)
    if total == 0:
        return 0
    total = rounded_down(plan, SUM, total, exponent_of(total, output) - (plan.sum_bits - 1))
    return encoded_without_negative_zero(plan, total)


cdna1 = in_steps(cdna1_step)
cdna3 = in_steps(cdna3_step)
