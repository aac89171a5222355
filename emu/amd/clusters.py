"""What a wave knows of its cluster, and multicast loads: sections 2.3 and 10.7 of CDNA5's ISA manual.

A multicast load gives its data only to the waves that ask for it, so each runs as a plain load.
"""

from emu.jit.flow import when
from emu.jit.vector import I64, U32, Vec, where
from emu.simt.operands import BoundOperand
from emu.simt.state import WaveState
from emu.simt.steps import Frame, Handler
from emu.simt.workgroup import Workgroup

_IDS = 15  # Clusters that run at once have the ids from 1 to this.


@Handler
def read_ib_sts2(frame: Frame, result: BoundOperand, first: int, width: int) -> None:
    workgroup = Workgroup(frame.header.workgroup)
    word = (frame.header.rank << 21) | ((workgroup.number % _IDS + 1) << 6)
    field = (where(workgroup.is_cluster, word, 0) >> first) & ((1 << width) - 1)
    result.write(frame, field.to(U32), None)


def is_left_out(frame: Frame, mask: Vec) -> Vec:
    """Whether a multicast mask lacks the wave's own workgroup. 0 stands for no multicast."""
    return (mask != 0) & (((mask.to(I64) >> frame.header.rank) & 1) == 0)


@Handler
def require_receiver(frame: Frame, m0: BoundOperand) -> None:
    mask, is_cluster = m0.read(frame) & 0xFFFF, Workgroup(frame.header.workgroup).is_cluster
    with when(is_cluster & frame.active.any() & is_left_out(frame, mask)):
        frame.fail(0, mask)


def left_out(state: WaveState) -> str:
    return (
        f"Its multicast mask, {state.details[1]:#x}, lacks its own workgroup, so it would get no data. "
        f"Set bit {state.header.rank} too."
    )
