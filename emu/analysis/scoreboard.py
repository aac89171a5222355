"""Which of a wave's asynchronous work is still in flight.

Each piece of work gets a sequence number: its group's place in its queue, its instruction's index and
its queue's number, in one word.
"""

from collections.abc import Iterable
from typing import NamedTuple

from emu.jit.memory import Pointer
from emu.jit.vector import I64, Vec, maximum
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node, SourceLine
from emu.simt.instruction import Access, MachineInstruction
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.program import MachineProgram
from emu.simt.steps import Frame, Handler, Immediate, Step
from emu.simt.sync import QUEUES, Commit, Issue, Queue, Wait

GROUP = 1 << 28  # What one commit adds to a sequence number.


class QueueState(NamedTuple):
    """Where a wave keeps, for each queue, the last group that is committed and the last that is done."""

    offset: int

    def committed(self, wave: Pointer) -> Pointer:
        return wave + self.offset

    def done(self, wave: Pointer) -> Pointer:
        return wave + (self.offset + 8 * QUEUES)

    def sequence_number(self, wave: Pointer, tag: Vec) -> Vec:
        """For work that is issued now. `Scoreboard.tag` gives its tag."""
        return self.committed(wave).word(queue_of(tag)) + tag + GROUP


def queue_of(sequence: Vec) -> Vec:
    return sequence & (QUEUES - 1)


def is_after(sequence: Vec, marks: Pointer) -> Vec:
    """Whether it lies beyond its queue's mark."""
    return sequence >= marks.word(queue_of(sequence)) + GROUP


def source_of(sequence: int, wave: KernelWave) -> SourceLine:
    return wave.nodes[sequence % GROUP // QUEUES].source


def instruction_of(sequence: int, wave: KernelWave) -> MachineInstruction:
    return wave.nodes[sequence % GROUP // QUEUES].instruction


def issues(node: Node) -> list[Issue]:
    return [x for x in node.instruction.effects if type(x) is Issue]


def retired(node: Node) -> list[tuple[Queue, int]]:
    """Each queue that it waits on to some effect, and how many groups it leaves in flight there."""
    return [
        (x.on, x.pending)
        for x in node.instruction.effects
        if type(x) is Wait and isinstance(x.on, Queue) and (x.on.in_order or not x.pending)
    ]


class Scoreboard(AnalysisPass):
    def __init__(self, program: MachineProgram, layout: ArenaLayout) -> None:
        self.state, self._graph = QueueState(layout.in_each_wave(16 * QUEUES)), program.graph

    def tag(self, node: Node, access: Access | None = None) -> Immediate:
        """Its index and its queue's number. With an `access`, the queue for that one's part in LDS."""
        first, *others = issues(node)
        issue = next((x for x in others if x.for_lds and access), first)
        return Immediate(node.index * QUEUES + issue.queue.number)

    def before(self, node: Node) -> Iterable[Step]:
        if not node.instruction.effects:
            return ()
        return [_retire(self.state, x.number, Immediate(n * GROUP)) for x, n in retired(node)]

    def after(self, node: Node) -> Iterable[Step]:
        queues = [x.queue for x in node.instruction.effects if type(x) is Commit]
        return [_commit(self.state, x.number, x.capacity if x.in_order else None) for x in queues]

    def wait_for(self, sequence: int, wave: KernelWave, now: bool = True) -> str:
        """The weakest wait that would cover it `now`, or else one that would at any time."""
        number, node = sequence % QUEUES, self._graph.nodes[sequence % GROUP // QUEUES]
        queue = next(x.queue for x in issues(node) if x.queue.number == number)
        committed = int(wave.array(self.state.offset, "i8", QUEUES)[number])
        later = min(committed // GROUP - sequence // GROUP, queue.capacity - 1)
        return queue.wait.format(max(later, 0) if now and queue.in_order else 0)


@Handler
def _commit(frame: Frame, state: QueueState, queue: int, capacity: int | None) -> None:
    committed = state.committed(frame.wave)
    committed.set_word(queue, committed.word(queue) + GROUP)
    if capacity is not None:
        _leave_in_flight(frame, state, queue, I64(capacity * GROUP))


def _leave_in_flight(frame: Frame, state: QueueState, queue: int, left: Vec) -> None:
    done, committed = state.done(frame.wave), state.committed(frame.wave)
    done.set_word(queue, maximum(done.word(queue), committed.word(queue) - left))


_retire = Handler(_leave_in_flight)
