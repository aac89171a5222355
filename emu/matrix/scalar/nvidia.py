"""The step of NVIDIA's tensor cores. Generations differ only in its parameters."""

import math

from emu.jit.scalar import Values, compiled
from emu.matrix.scalar.numbers import chop, decode, encode, exponent_of
from emu.matrix.scalar.plan import Record
from emu.matrix.scalar.steps import in_steps, is_half, product_grid


@compiled
def step(plan: Record, a: Values, b: Values, code: int) -> int:
    output = plan.d.format
    c = decode(code, output)
    grid = max(product_grid(plan, a, b, 0, 1), plan.least_exponent - plan.product_bits)
    if c != 0:
        grid = max(grid, exponent_of(c, output) - plan.product_bits)
    total = chop(c, grid)
    for k in range(len(a)):
        total += chop(a[k] * b[k], grid)
    if total == 0:
        return 0
    if not is_half(output):
        total = chop(total, exponent_of(total, output) - plan.result_bits)
    return encode(total, output)


steps = in_steps(step)


@compiled
def nvidia(plan: Record, a: Values, b: Values, c: int, scales: Values) -> int:
    if not plan.through_f16:
        return steps(plan, a, b, c, scales)
    total = decode(steps(plan, a, b, 0, scales), plan.d.format) + decode(c, plan.c.format)
    return plan.nan if math.isnan(total) else encode(total, plan.d.format)
