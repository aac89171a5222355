"""Steps around the accesses through which workgroups and waves synchronise.

Workgroups make such accesses in the order of the grid, so that no result depends on the threads. And a
wave that keeps finding the same value gives way, so that whoever is to change it can run.
"""

from collections.abc import Sequence
from operator import add

from emu.jit.flow import loop, when
from emu.jit.memory import Variable
from emu.jit.struct import Integer, Struct
from emu.jit.vector import BOOL, U32, U64, Vec, reduce_lanes, where
from emu.simt.instruction import Access
from emu.simt.memory.slots import Slot
from emu.simt.operands import BoundOperand
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Handler, lane_numbers
from emu.simt.workgroup import THREAD_PITCH, GridState

_SPINS = 2**13  # Looks at the other threads before Python is asked to wait: some microseconds.
_REPEATS, _MOST_POLLS = 3, 2**12


class PollState(Struct):
    digest = Integer(U64)
    repeats = Integer()
    polls = Integer()


@Handler
def await_earlier_workgroups(frame: Frame) -> None:
    workgroup = frame.workgroup
    grid = GridState(workgroup.grid)
    for _ in loop(_SPINS, unless=lambda: workgroup.is_first != 0):
        is_first = Variable(BOOL(True))
        for thread in loop(grid.threads):
            running = (grid.running + thread * (8 * THREAD_PITCH)).load_acquire()
            is_first.value &= running >= workgroup.number
        workgroup.is_first = is_first.value
    with when(workgroup.is_first == 0):
        frame.stop(WaveStatus.BLOCKED, again=True)


@Handler
def give_way(
    frame: Frame, access: Access, results: Sequence[BoundOperand], offset: Vec, tests_phase: bool
) -> None:
    """A wave that polls several addresses in turn shows no repeat, so it gives way now and then too."""
    state, slot = PollState(frame.wave + offset), Slot(frame, access)
    words = slot.pointers.load(U64, slot.lanes).to(U32)
    for word in (word for result in results for word in result.read_words(frame)):
        words = (words ^ word) * 0x9E3779B1
        words ^= words >> 16  # Or else the sum of equal lanes would lose their upper bits.
    if slot.lanes > 1:
        words = where(slot.lengths != 0, words * (lane_numbers(slot.lanes) * 2 + 1), 0)
    digest = reduce_lanes(add, words).to(U64)
    is_same, has_waited = digest == state.digest, state.repeats >= _REPEATS
    if tests_phase:  # A loop whose every wait passes at once is making progress.
        is_same &= frame.header.completing == 0
    with when(has_waited & ~is_same):
        frame.workgroup.idle_rounds = 0
    state.digest, state.polls = digest, state.polls + 1
    state.repeats = where(is_same, state.repeats + 1, 0)
    with when((state.repeats >= _REPEATS) | (state.polls % _MOST_POLLS == 0)):
        frame.stop(WaveStatus.POLLING)
