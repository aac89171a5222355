"""What a wave knows of its cluster, and multicast loads: sections 2.3 and 10.7 of CDNA5's ISA manual.

A multicast load gives its data only to the waves that ask for it, so each runs as a plain load.
"""

from emu.jit.flow import when
from emu.jit.vector import I64, U32, Vec, where
from emu.simt.operands import BoundOperand
from emu.simt.steps import Frame, Handler

_IDS = 15  # Clusters that run at once have the ids from 1 to this.


@Handler
def read_ib_sts2(frame: Frame, result: BoundOperand, first: int, width: int) -> None:
    workgroup = frame.workgroup
    word = (frame.header.rank << 21) | ((workgroup.number % _IDS + 1) << 6)
    field = (where(workgroup.is_cluster, word, 0) >> first) & ((1 << width) - 1)
    result.write(frame, field.to(U32), None)


def require_in_mask(frame: Frame, mask: Vec) -> None:
    """A multicast mask must have the wave's own workgroup. 0 stands for no multicast."""
    frame.fail_if(
        (mask != 0) & (((mask.to(I64) >> frame.header.rank) & 1) == 0),
        "Its multicast mask, {:#x}, lacks its own workgroup, so it would get no data. Set bit {} too.",
        mask,
        frame.header.rank,
    )


@Handler
def require_receiver(frame: Frame, m0: BoundOperand) -> None:
    with when(frame.workgroup.is_cluster & frame.active.any()):
        require_in_mask(frame, m0.read(frame) & 0xFFFF)
