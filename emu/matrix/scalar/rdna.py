"""RDNA3's and RDNA4's steps."""

import math

from emu.jit.scalar import Values, compiled
from emu.matrix.scalar.numbers import decode, exponent_of, ilogb, is_negative, power_of_two
from emu.matrix.scalar.plan import NO_GRID, Record
from emu.matrix.scalar.steps import LEAST_F32_EXPONENT, in_steps, is_half, product_grid
from emu.matrix.scalar.trace import (
    ACCUMULATOR,
    COMPLEMENT,
    DROP,
    FACTOR_A,
    FACTOR_B,
    GROUP,
    NARROW,
    PRODUCT,
    SUM,
)
from emu.matrix.scalar.tracing import chopped, encoded, flushed, log, rounded, rounded_down


@compiled
def rdna3_step(plan: Record, a: Values, b: Values, code: int, scale: float) -> int:
    output = plan.d.format
    c = flushed(plan, ACCUMULATOR, decode(code, output), LEAST_F32_EXPONENT)
    grid = product_grid(plan, a, b, 0, 1)
    if c == 0 and grid == NO_GRID:
        return 0
    if c != 0 or is_half(output):
        grid = max(grid, exponent_of(c, output) - plan.accumulator_bits)
    total = abs(chopped(plan, ACCUMULATOR, c, grid))
    for k in range(len(a)):
        product = chopped(plan, PRODUCT + k, a[k] * b[k], grid)
        if is_negative(a[k] * b[k]) == is_negative(c):
            total += abs(product)
        else:  # A one's complement: a unit too low, even for an exact or a zero product.
            magnitude = abs(product) + power_of_two(grid)
            log(plan, PRODUCT + k, COMPLEMENT, product, math.copysign(magnitude, product))
            total -= magnitude
    value = -total if is_negative(c) else total
    if not is_half(output) and value != 0:
        value = flushed(plan, SUM, rounded(plan, SUM, value, ilogb(value) - 23), LEAST_F32_EXPONENT)
    return narrow(plan, value)


@compiled
def rdna4_step(plan: Record, a: Values, b: Values, code: int, scale: float) -> int:
    output = plan.d.format
    c = decode(code, output)
    grid = max(product_grid(plan, a, b, 0, 1), exponent_of(c, output) - plan.accumulator_bits)
    if abs(c) < power_of_two(grid) and grid > output.least_exponent:
        total = log(plan, ACCUMULATOR, DROP, c, 0.0)
    else:
        total = rounded_down(plan, ACCUMULATOR, c, grid)
    for group in range(len(a) // plan.group):
        first, last = group * plan.group, (group + 1) * plan.group
        group_grid, group_sum = product_grid(plan, a[first:last], b[first:last], 0, 1), 0.0
        for k in range(first, last):
            group_sum += rounded_down(plan, PRODUCT + k, a[k] * b[k], group_grid)
        total += rounded_down(plan, GROUP + group, group_sum, grid)
    return narrow(plan, total)


@compiled
def narrow(plan: Record, value: float) -> int:
    """f16 is rounded directly. bf16 is rounded to f32 and then cut. A zero before the cut is +0."""
    output = plan.d.format
    precision = output.fraction_bits if is_half(output) else 23
    value = rounded(plan, SUM, value, exponent_of(value, output) - precision)
    if value == 0:
        return 0
    cut = chopped(plan, SUM, value, exponent_of(value, output) - output.fraction_bits)
    return encoded(plan, cut, NARROW)


rdna3_steps = in_steps(rdna3_step)
rdna4 = in_steps(rdna4_step)


@compiled
def rdna3(plan: Record, a: Values, b: Values, c: int, scales: Values) -> int:
    for k in range(len(a)):  # No f16 is this small, so only bf16 is flushed.
        a[k] = flushed(plan, FACTOR_A + k, a[k], LEAST_F32_EXPONENT)
        b[k] = flushed(plan, FACTOR_B + k, b[k], LEAST_F32_EXPONENT)
    return rdna3_steps(plan, a, b, c, scales)
