"""A kernel that calls another for each part of a tile."""

from contextlib import nullcontext
from functools import partial

import numpy as np
from numpy.typing import NDArray

from emu.isa.form import ROLES
from emu.jit.engine import native
from emu.jit.flow import function, loop
from emu.jit.host import ieee_mode
from emu.jit.memory import Pointer
from emu.jit.struct import Address, Array, Integer, Struct
from emu.matrix.scalar.plan import ScalarPlan
from emu.matrix.tile import DONE


class _PartList(Struct):
    function, plan, count = Address(), Address(), Integer()
    starts = Array()  # For each part, the bytes from each operand's start to its own.


class Parts:
    """It also sets a directed rounding, since LLVM cannot move arithmetic across a call."""

    def __init__(
        self,
        kernel: int,
        plan: "ScalarPlan | Parts | None",
        offsets: NDArray[np.int64],
        rounding: str,
    ) -> None:
        self._plan = plan
        header = _PartList.pack(
            function=kernel, plan=plan.address if plan else 0, count=len(offsets)
        )
        self._words = np.array([*header, *offsets.flat], np.int64)
        self.address: int = self._words.ctypes.data
        self.function = native(
            f"parts {rounding}", function(partial(_call_each, rounding), len(ROLES) + 1)
        )


def _call_each(rounding: str, *pointers: Pointer) -> int:
    operands, parts = pointers[:-1], _PartList(pointers[-1])
    kernel, plan = parts.function, parts.plan
    with nullcontext() if rounding == "nearest" else ieee_mode(rounding):
        for part in loop(parts.count):
            offsets = parts.starts + part * (8 * len(ROLES))
            kernel.call([*(start + offsets.word(n) for n, start in enumerate(operands)), plan])
    return DONE  # Only copies can fail, and no tile that has them has parts.
