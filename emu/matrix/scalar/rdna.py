"""RDNA3's and RDNA4's own arithmetic, as docs/arithmetic.md states it.

The products are cut into steps. Each step takes an accumulator's code and gives the next one.
"""

import math

from emu.jit.scalar import Values, compiled
from emu.matrix.scalar.numbers import (
    decode,
    down,
    encode,
    exponent_of,
    is_negative,
    lead,
    nearest,
    power_of_two,
)
from emu.matrix.scalar.plan import Record

ALL_FINITE = -1
NO_GRID = -500  # Finer than any grid: that of terms which are all zero.
LEAST_F32_EXPONENT = -126


@compiled
def rdna3(plan: Record, a: Values, b: Values, c: int, scales: Values) -> int:
    for k in range(len(a)):
        a[k], b[k] = flush(a[k]), flush(b[k])
    for step in range(len(a) // plan.step):
        first, last = step * plan.step, (step + 1) * plan.step
        special = non_finite(plan, a[first:last], b[first:last], c)
        c = rdna3_step(plan, a[first:last], b[first:last], c) if special == ALL_FINITE else special
    return c


@compiled
def rdna4(plan: Record, a: Values, b: Values, c: int, scales: Values) -> int:
    for step in range(len(a) // plan.step):
        first, last = step * plan.step, (step + 1) * plan.step
        special = non_finite(plan, a[first:last], b[first:last], c)
        c = rdna4_step(plan, a[first:last], b[first:last], c) if special == ALL_FINITE else special
    return c


@compiled
def rdna3_step(plan: Record, a: Values, b: Values, code: int) -> int:
    output = plan.d.format
    c = flush(decode(code, output))
    grid = product_grid(plan, a, b)
    if c == 0 and grid == NO_GRID:
        return 0
    if c != 0 or is_half(output):
        grid = max(grid, exponent_of(c, output) - plan.accumulator_bits)
    total = down(abs(c), grid)
    for k in range(len(a)):
        product = a[k] * b[k]
        magnitude = down(abs(product), grid)
        if is_negative(product) == is_negative(c):
            total += magnitude
        else:  # A one's complement: a unit too low, even for an exact or a zero product.
            total -= magnitude + power_of_two(grid)
    value = -total if is_negative(c) else total
    if not is_half(output) and value != 0:
        value = flush(nearest(value, lead(value) - 23))
    return narrow(value, output)


@compiled
def rdna4_step(plan: Record, a: Values, b: Values, code: int) -> int:
    output = plan.d.format
    c = decode(code, output)
    grid = max(product_grid(plan, a, b), exponent_of(c, output) - plan.accumulator_bits)
    dropped = abs(c) < power_of_two(grid) and grid > output.least_exponent
    total = 0.0 if dropped else down(c, grid)
    for group in range(len(a) // plan.group):
        first, last = group * plan.group, (group + 1) * plan.group
        group_grid, group_sum = product_grid(plan, a[first:last], b[first:last]), 0.0
        for k in range(first, last):
            group_sum += down(a[k] * b[k], group_grid)
        total += down(group_sum, grid)
    return narrow(total, output)


@compiled
def non_finite(plan: Record, a: Values, b: Values, code: int) -> int:
    """The step's result if an infinity or a NaN takes part, and otherwise ALL_FINITE."""
    products, c = 0.0, decode(code, plan.d.format)
    for k in range(len(a)):
        if math.isnan(a[k]) or math.isnan(b[k]):
            return plan.nan_factor
        products += a[k] * b[k]
    if math.isnan(c) and not math.isnan(products):
        return code | plan.d.format.quiet_bit
    if math.isnan(products + c):
        return plan.nan_invalid
    return encode(products + c, plan.d.format) if math.isinf(products + c) else ALL_FINITE


@compiled
def product_grid(plan: Record, a: Values, b: Values) -> int:
    """The grid that the largest non-zero product sets. Its exponent is not renormalised."""
    grid = NO_GRID
    for k in range(len(a)):
        if a[k] * b[k] != 0:
            exponent = exponent_of(a[k], plan.a.format) + exponent_of(b[k], plan.b.format)
            grid = max(grid, exponent - plan.product_bits)
    return grid


@compiled
def narrow(value: float, output: Record) -> int:
    """f16 is rounded directly. bf16 is rounded to f32 and then cut. A zero before the cut is +0."""
    precision = output.fraction_bits if is_half(output) else 23
    value = nearest(value, exponent_of(value, output) - precision)
    if value == 0:
        return 0
    cut = down(abs(value), exponent_of(value, output) - output.fraction_bits)
    return encode(-cut if value < 0 else cut, output)


@compiled
def flush(value: float) -> float:
    """Keeps only the sign of an f32 or bf16 subnormal. No f16 is that small."""
    return value * 0.0 if lead(value) < LEAST_F32_EXPONENT else value


@compiled
def is_half(format: Record) -> bool:
    return format.least_exponent > LEAST_F32_EXPONENT
