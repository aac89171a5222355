"""Compiled code for a tile, on either path.

Every kernel is `status = kernel(a, b, c, d, index, scale_a, scale_b, plan)`, on pointers. It writes
nothing unless it returns `DONE`. Each part of a tile reads its inputs before it writes its D.
"""

from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from emu.isa.form import ROLES
from emu.jit.cpu import Cpu
from emu.jit.engine import compile_module, find, native
from emu.matrix.parts import Parts
from emu.matrix.scalar.plan import ScalarPlan
from emu.matrix.tile import Tile

# Multiply-adds that a path does in some hundredths of a second. Python looks for Ctrl-C that often.
_SIMD_SLICE = 2**29
_SCALAR_SLICE = 2**22

_ONE_PART = np.zeros((1, len(ROLES)), np.int64)


class TileKernel(NamedTuple):
    """Addresses that stay valid for the life of the process."""

    function: int
    plan: int
    calls_per_slice: int


# Each with the plan that it points to, which must stay alive.
_kernels: dict[tuple[str, bool, bool], tuple[TileKernel, object]] = {}


def compile_tile(tile: Tile, scalar: bool, quick: bool = False) -> TileKernel:
    """If `quick`, a SIMD kernel that is not in the cache yet is compiled without optimisation."""
    if (key := (tile.key, scalar, quick)) not in _kernels:
        whole = tile.has_small_blocks and not scalar
        part, offsets = (tile, _ONE_PART) if whole else tile.split()
        plan: ScalarPlan | Parts | None = ScalarPlan(part) if scalar else None
        function = _scalar_function(part.model.rule) if scalar else _simd_function(part, quick)
        if len(offsets) > 1 or tile.model.rounding != "nearest":
            plan = Parts(function, plan, offsets, tile.model.rounding)
            function = plan.function
        calls = calls_per_slice(tile, scalar)
        _kernels.setdefault(key, (TileKernel(function, plan.address if plan else 0, calls), plan))
    return _kernels[key][0]


def calls_per_slice(tile: Tile, scalar: bool) -> int:
    work: int = tile.operands["d"].offsets.size * tile.depth
    return max((_SCALAR_SLICE if scalar else _SIMD_SLICE) // work, 1)


def compile_traced(tile: Tile) -> tuple[TileKernel, ScalarPlan, object]:
    """For a tile of one output: a scalar kernel, the plan that it logs its events in, and what
    else must stay alive while it runs."""
    plan, function = ScalarPlan(tile, traced=True), _scalar_function(tile.model.rule, traced=True)
    whole = Parts(function, plan, _ONE_PART, tile.model.rounding)
    return TileKernel(whole.function, whole.address, 1), plan, whole


def _simd_function(tile: Tile, quick: bool) -> int:
    def generate(cpu: Cpu) -> llvm.ModuleRef:
        from emu.matrix.simd.generate import generator

        return generator(tile)(cpu)

    optimised = f"simd {tile.key}"
    if not quick:
        return native(optimised, generate)
    key = f"{optimised} quick"
    return find(optimised, key) or compile_module([key], generate, quick=True)[0]


@cache
def _scalar_function(rule: str, traced: bool = False) -> int:
    def generate(cpu: Cpu) -> llvm.ModuleRef:
        from emu.matrix.scalar.product import generator  # Only a cold cache imports numba.

        return generator(rule, traced)(cpu)

    return native(f"scalar {rule} {traced=}", generate)
