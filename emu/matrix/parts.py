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
from emu.matrix.scalar.plan import ScalarPlan
from emu.matrix.tile import DONE

# Its plan is these words, and then each part's move for each role.
_FUNCTION, _PLAN, _COUNT, _MOVES = range(4)


class Parts:
    """It also sets a directed rounding, since LLVM cannot move arithmetic across a call."""

    def __init__(
        self,
        kernel: int,
        plan: "ScalarPlan | Parts | None",
        moves: NDArray[np.int64],
        rounding: str,
    ) -> None:
        self._plan = plan
        self._words = np.array(
            [kernel, plan.address if plan else 0, len(moves), *moves.flat], np.int64
        )
        self.address: int = self._words.ctypes.data
        self.function = native(
            f"parts {rounding}", function(partial(_call_each, rounding), len(ROLES) + 1)
        )


def _call_each(rounding: str, *pointers: Pointer) -> int:
    *operands, words = pointers
    kernel, plan = words.pointer(_FUNCTION), words.pointer(_PLAN)
    with nullcontext() if rounding == "nearest" else ieee_mode(rounding):
        for part in loop(words.word(_COUNT)):
            moves = words + (part * len(ROLES) + _MOVES) * 8
            kernel.call([*(start + moves.word(n) for n, start in enumerate(operands)), plan])
    return DONE  # Only copies can fail, and no tile that has them has parts.
