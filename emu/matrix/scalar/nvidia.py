"""The step of NVIDIA's tensor cores. Generations differ only in its parameters."""

import math

from emu.jit.scalar import Values, compiled
from emu.matrix.scalar.numbers import decode, exponent_of, ilogb
from emu.matrix.scalar.plan import Record
from emu.matrix.scalar.steps import in_steps, is_half, product_grid
from emu.matrix.scalar.trace import ACCUMULATOR, EXACT, NARROW_STEP, PRODUCT, PRODUCTS, SUM
from emu.matrix.scalar.tracing import (
    begin_step,
    chopped,
    encoded,
    encoded_without_negative_zero,
    log,
)


@compiled
def step(plan: Record, a: Values, b: Values, code: int, scale: float) -> int:
    output = plan.d.format
    c = decode(code, output)
    grid = product_grid(plan, a, b, 0, 1) + ilogb(scale)
    grid = max(grid, plan.least_exponent - plan.product_bits)
    if c != 0:
        grid = max(grid, exponent_of(c, output) - plan.product_bits)
    total = chopped(plan, ACCUMULATOR, c, grid)
    for k in range(len(a)):
        total += chopped(plan, PRODUCT + k, a[k] * b[k] * scale, grid)
    if total == 0:
        return 0
    if not is_half(output):
        total = chopped(plan, SUM, total, exponent_of(total, output) - plan.result_bits)
    return encoded_without_negative_zero(plan, total)


steps = in_steps(step)


@compiled
def nvidia(plan: Record, a: Values, b: Values, c: int, scales: Values) -> int:
    if not plan.through_f16:
        return steps(plan, a, b, c, scales)
    products, addend = decode(steps(plan, a, b, 0, scales), plan.d.format), decode(c, plan.c.format)
    begin_step(plan, len(a))
    log(plan, ACCUMULATOR, EXACT, addend, addend)
    log(plan, PRODUCTS, EXACT, products, products)
    total = products + addend
    return plan.nan if math.isnan(total) else encoded(plan, total, NARROW_STEP)
