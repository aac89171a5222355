"""The arithmetics that need no model of a device: fused multiply-adds, and integers.

Each rule gives one output's code from its factors' values, C's code and its blocks' scales.
"""

from typing import TypeVar

import numpy as np

from emu.jit.scalar import Values, compiled, fma
from emu.matrix.scalar.numbers import decode, encode
from emu.matrix.scalar.plan import Record

Real = TypeVar("Real", float, np.float32)


@compiled
def fused(plan: Record, a: Values, b: Values, c: int, scales: Values) -> int:
    if plan.d.format.bits == 64:
        return encode(chain(a, b, decode(c, plan.c.format)), plan.d.format)
    total = np.float32(decode(c, plan.c.format))
    if len(scales) == 0:
        total = chain(a, b, total)
    for block, scale in enumerate(scales):
        first, last = block * len(a) // len(scales), (block + 1) * len(a) // len(scales)
        partial = chain(a[first:last], b[first:last], np.float32(0))
        total = np.float32(np.float64(total) + np.float64(partial) * scale)
    return encode(np.float64(total), plan.d.format)


@compiled
def chain(a: Values, b: Values, total: Real) -> Real:
    """In the type of `total`."""
    for k in range(len(a)):
        total = fma(a[k], b[k], total)
    return total


@compiled
def integer(plan: Record, a: Values, b: Values, c: int, scales: Values) -> int:
    total = int(decode(c, plan.c.format))
    for step in range(len(a) // plan.step):
        for k in range(step * plan.step, (step + 1) * plan.step):
            total += int(a[k]) ^ int(b[k]) if plan.xor else int(a[k] * b[k])
        if plan.clamp:
            total = min(max(total, -(2**31)), 2**31 - 1)
    return total & 0xFFFFFFFF
