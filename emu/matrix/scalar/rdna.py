"""RDNA3's and RDNA4's steps."""

from emu.jit.scalar import Values, compiled
from emu.matrix.scalar.numbers import (
    decode,
    down,
    encode,
    exponent_of,
    flush,
    is_negative,
    lead,
    nearest,
    power_of_two,
)
from emu.matrix.scalar.plan import NO_GRID, Record
from emu.matrix.scalar.steps import LEAST_F32_EXPONENT, in_steps, is_half, product_grid


@compiled
def rdna3_step(plan: Record, a: Values, b: Values, code: int) -> int:
    output = plan.d.format
    c = flush(decode(code, output), LEAST_F32_EXPONENT)
    grid = product_grid(plan, a, b, 0, 1)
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
        value = flush(nearest(value, lead(value) - 23), LEAST_F32_EXPONENT)
    return narrow(value, output)


@compiled
def rdna4_step(plan: Record, a: Values, b: Values, code: int) -> int:
    output = plan.d.format
    c = decode(code, output)
    grid = max(product_grid(plan, a, b, 0, 1), exponent_of(c, output) - plan.accumulator_bits)
    dropped = abs(c) < power_of_two(grid) and grid > output.least_exponent
    total = 0.0 if dropped else down(c, grid)
    for group in range(len(a) // plan.group):
        first, last = group * plan.group, (group + 1) * plan.group
        group_grid, group_sum = product_grid(plan, a[first:last], b[first:last], 0, 1), 0.0
        for k in range(first, last):
            group_sum += down(a[k] * b[k], group_grid)
        total += down(group_sum, grid)
    return narrow(total, output)


@compiled
def narrow(value: float, output: Record) -> int:
    """f16 is rounded directly. bf16 is rounded to f32 and then cut. A zero before the cut is +0."""
    precision = output.fraction_bits if is_half(output) else 23
    value = nearest(value, exponent_of(value, output) - precision)
    if value == 0:
        return 0
    cut = down(abs(value), exponent_of(value, output) - output.fraction_bits)
    return encode(-cut if value < 0 else cut, output)


rdna3_steps = in_steps(rdna3_step)
rdna4 = in_steps(rdna4_step)


@compiled
def rdna3(plan: Record, a: Values, b: Values, c: int, scales: Values) -> int:
    for k in range(len(a)):  # No f16 is this small, so only bf16 is flushed.
        a[k], b[k] = flush(a[k], LEAST_F32_EXPONENT), flush(b[k], LEAST_F32_EXPONENT)
    return rdna3_steps(plan, a, b, c, scales)
