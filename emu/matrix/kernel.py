"""Compiled code for a tile, on either path.

Every kernel is `status = kernel(a, b, c, d, index, scale_a, scale_b, plan)`, on pointers. It reads
all of its inputs before it writes D, and writes nothing unless it returns `DONE`.
"""

from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from emu.jit.cpu import Cpu
from emu.jit.engine import native
from emu.matrix.scalar.plan import Plan
from emu.matrix.tile import Tile

# Multiply-adds that a path does in some hundredths of a second. Python looks for Ctrl-C that often.
_SIMD_SLICE = 2**29
_SCALAR_SLICE = 2**22

_plans: dict[str, Plan] = {}


class Kernel(NamedTuple):
    """Addresses that stay valid for the life of the process."""

    function: int
    plan: int
    calls_per_slice: int


def compile_tile(tile: Tile, scalar: bool) -> Kernel:
    work = tile.rows * tile.columns * tile.depth
    if scalar:
        plan = _plans.setdefault(tile.key, Plan(tile))
        return Kernel(_scalar_function(tile.model.rule), plan.address, _SCALAR_SLICE // work)

    def generate(cpu: Cpu) -> llvm.ModuleRef:
        from emu.matrix.simd.generate import generator

        return generator(tile)(cpu)

    return Kernel(native(f"simd {tile.key}", generate), 0, _SIMD_SLICE // work)


@cache
def _scalar_function(rule: str) -> int:
    def generate(cpu: Cpu) -> llvm.ModuleRef:
        from emu.matrix.scalar.product import generator  # Only a cold cache imports numba.

        return generator(rule)(cpu)

    return native(f"scalar {rule}", generate)
