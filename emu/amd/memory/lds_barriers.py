"""Barriers in LDS, as in section 11.2.2 of CDNA5's ISA manual.

One is 64 bits: a pending count, a phase above it, and from bit 32 the count that each phase starts with.
"""

from emu.jit.memory import Pointer
from emu.jit.vector import U32, U64, Vec, where
from emu.simt.instruction import ARRIVAL
from emu.simt.memory.slots import Slot
from emu.simt.operands import BoundOperand
from emu.simt.steps import Frame, Handler

# The pending count's bits. A register of the chip sets them, and Triton and MLIR count on these.
_WIDTH = 29


def count_down(frame: Frame, amounts: Vec) -> Vec:
    """Each lane in the slot arrives in turn. Gives what each has found."""

    def arrive_one(lane: Vec, barrier: Pointer) -> Vec:
        old = barrier.load(U64)
        new, first_count = old.to(U32) - amounts.at(lane), (old >> 32).to(U32) & 0xFFFF
        completes = (new & (1 << (_WIDTH - 1))) != 0
        barrier.store(where(completes, (new & -(1 << _WIDTH)) | first_count, new))
        frame.header.completing |= completes.to(U64) << lane.view(U64)
        return old

    frame.header.completing = 0
    return Slot(frame, ARRIVAL).in_turn(U64, arrive_one)


@Handler
def arrive(frame: Frame, amount: BoundOperand | None, result: BoundOperand | None) -> None:
    is_misaligned = Slot(frame, ARRIVAL).is_misaligned(ARRIVAL.size)
    frame.fail_if(is_misaligned, "An LDS barrier's address must be a multiple of 8.")
    found = count_down(frame, amount.read(frame).to(U32) if amount else U32(1, frame.lanes))
    if result:
        result.write(frame, found, frame.active)
