"""Copies of a matrix instruction's inputs, made by steps that run just before it.

A copy moves lanes as `cbsz`, `abid` and `blgp` say. It also keeps an input whole when D overlaps it
and is written part by part.
"""

from functools import cache

from emu.isa.decode import Constant, MatrixInstruction
from emu.isa.syntax import Registers
from emu.jit.engine import native
from emu.jit.flow import function, loop
from emu.jit.memory import Pointer
from emu.jit.vector import U32
from emu.machine.loop import STEP_WORDS
from emu.machine.state import byte_offset
from emu.matrix.tile import STRIP

_SOURCE, _COPY, _COUNT = 1, 2, 3


def stage(
    instruction: MatrixInstruction,
) -> tuple[list[list[int]], dict[str, Registers | Constant]]:
    """The steps that copy, and the operands with each copy in the place of its original."""
    form, operands, d = instruction.form, dict(instruction.operands), instruction.operands["d"]
    assert isinstance(d, Registers)
    moved, in_parts = form.lane_sources(instruction.modifiers), form.blocks > 1 or form.n > STRIP
    steps, free = [], 0
    for role, source in instruction.operands.items():
        if role in ("c", "d") or not isinstance(source, Registers):
            continue
        if role in moved or (in_parts and source.overlaps(d)):
            copy = operands[role] = Registers("t", free, source.length)
            free += copy.length
            handler = _handler(moved.get(role, tuple(range(form.lanes))))
            words = [handler, *(byte_offset(form.target, x) for x in (source, copy)), copy.length]
            steps.append(words + [0] * (STEP_WORDS - len(words)))
    return steps, operands


@cache
def _handler(lanes: tuple[int, ...]) -> int:
    def copy(wave: Pointer, step: Pointer) -> int:
        for register in loop(step.word(_COUNT)):
            row = wave + register * (4 * len(lanes))
            (row + step.word(_COPY)).store(
                (row + step.word(_SOURCE)).load(U32, len(lanes)).shuffle(lanes)
            )
        return 0

    return native(f"copy lanes {lanes}", function(copy, 2))
