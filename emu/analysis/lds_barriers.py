"""What barriers in LDS add to happens-before.

An arrival adds the wave's clock to the barrier's pending one, and all that comes before it in its queue
counts as done there. A wave that polls the barrier learns only of the phases that are complete.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from emu.analysis.ordering import (
    BARRIER_PLACES,
    VectorClock,
    arrival_word,
    barrier_place,
    note_own_progress,
    own_clock,
)
from emu.analysis.scoreboard import QueueState, Scoreboard, issues
from emu.analysis.waits import Waits
from emu.jit.flow import each_set_bit
from emu.jit.memory import Variable
from emu.jit.vector import I64, U64, Vec, maximum
from emu.simt.cfg import Node
from emu.simt.instruction import ARRIVAL
from emu.simt.memory.slots import Slot
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.program import MachineProgram
from emu.simt.steps import Frame, Handler, Immediate, Step


class _BarrierClocks(NamedTuple):
    pending: VectorClock
    complete: VectorClock
    place: Vec


class LdsBarriers(AnalysisPass):
    """It needs `Ordering`, and comes right after it."""

    @staticmethod
    def applies_to(program: MachineProgram) -> bool:
        return any(role.acquires for role in program.roles.in_lds.values()) and any(
            node.instruction.arrives_in_lds for node in program.graph.nodes.values()
        )

    def __init__(
        self,
        program: MachineProgram,
        layout: ArenaLayout,
        scoreboard: Scoreboard,
        waits: Waits | None,
    ) -> None:
        self._roles, self._queues, self._waits = program.roles.in_lds, scoreboard.state, waits
        self._counts_arrivals = program.has_async_proxy
        clocks = 2 * BARRIER_PLACES * layout.shape.workgroups
        self._first = Immediate(layout.in_workgroup(clocks * layout.clock_size))
        copies = (x for x in program.graph.nodes.values() if x.instruction.is_copy)
        self._copy_queues = tuple(sorted({issues(x)[0].queue.number for x in copies}))
        issued = {x.queue for node in program.graph.nodes.values() for x in issues(node)}
        self._joint_queues = sorted(x for x in issued if x.waves > 1)

    def located(self, node: Node) -> Iterable[Step]:
        role = self._roles.get(node.index)
        return self._observing(False) if role and role.takes_flags else ()

    def after(self, node: Node) -> Iterable[Step]:
        if node.instruction.arrives_in_lds:
            queue = issues(node)[0].queue.number
            return [
                *(_share_done(self._queues, x.number, x.waves) for x in self._joint_queues),
                _arrive(self._queues, queue, self._first, self._counts_arrivals),
            ]
        return self._observing(True) if node.instruction.awaits_in_lds else ()

    def _observing(self, is_test: bool) -> list[Step]:
        """A test that fails learns nothing, and passes over the steps that would follow from it."""
        following = [*self._waits.release_known_copies()] if self._waits else []
        skip = sum(8 + 8 * len(x.immediates) for x in following) if is_test else None
        return [_observe(self._queues, self._copy_queues, self._first, skip), *following]


def each_barrier(frame: Frame, lanes: Vec) -> Iterator[tuple[Vec, Vec]]:
    """A loop over the address and the place of each that these lanes of the slot point at."""
    slot, workgroup = Slot(frame, ARRIVAL), frame.workgroup
    pointers = slot.pointers.load(I64, frame.lanes)
    inside = (pointers - frame.header.window.address).view(U64) < frame.header.window_size
    left = Variable(inside.packed.to(U64) & lanes)
    for pointer in map(slot.pointers.word, each_set_bit(left)):
        offset = pointer - workgroup.wave(0).lds.address
        yield pointer, barrier_place(offset // workgroup.lds_pitch, offset % workgroup.lds_pitch)
        left.value &= (pointers != pointer).packed.to(U64)


def _clocks(frame: Frame, first: Vec, lanes: Vec) -> Iterator[_BarrierClocks]:
    workgroup = frame.workgroup
    for _, place in each_barrier(frame, lanes):
        start = workgroup.shared + (first + place * workgroup.clock_size * 2)
        yield _BarrierClocks(VectorClock(start), VectorClock(start + workgroup.clock_size), place)


@Handler
def _share_done(frame: Frame, queues: QueueState, queue: int, waves: int) -> None:
    """One wave may arrive for all that commit its groups with it, as in CUTLASS's pipelines."""
    done = queues.done(frame.wave).word(queue)
    for wave in frame.workgroup.neighbours(frame.header, waves):
        known = own_clock(frame).of(wave.number).done
        known.set_word(queue, maximum(known.word(queue), done))


@Handler
def _arrive(
    frame: Frame, queues: QueueState, queue: int, first: Vec, counts_arrivals: bool
) -> None:
    clock, workgroup = note_own_progress(frame, queues), frame.workgroup
    workgroup.lds_arrivals += 1
    for barrier in _clocks(frame, first, U64(-1)):
        barrier.pending.merge(clock, workgroup)
        own = barrier.pending.of(frame.header.number)
        own.done.set_word(queue, own.issued.word(queue))
        if counts_arrivals:
            word = arrival_word(workgroup, barrier.place)
            barrier.pending.pointer.set_word(word, workgroup.lds_arrivals)
    for barrier in _clocks(frame, first, frame.header.completing):
        barrier.complete.merge(barrier.pending, workgroup)


@Handler
def _observe(
    frame: Frame, queues: QueueState, copy_queues: tuple[int, ...], first: Vec, skip: int | None
) -> None:
    """The wave may also learn that its own copies are done."""
    clock, done = own_clock(frame), queues.done(frame.wave)
    lanes = U64(-1) if skip is None else frame.header.completing
    frame.jump_if(lanes == 0, frame.next + (skip or 0))
    for barrier in _clocks(frame, first, lanes):
        clock.merge(barrier.complete, frame.workgroup)
        known = barrier.complete.of(frame.header.number).done
        for queue in copy_queues:
            done.set_word(queue, maximum(done.word(queue), known.word(queue)))
