"""Cells of tensor memory that are used while other work on them is not known to be done.

Each pair of blocks lists the areas that its warps have used, with the sequence number of the last use.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from emu.analysis.check import Check
from emu.analysis.ordering import own_clock
from emu.analysis.scoreboard import QueueState, Scoreboard, is_after, issues, queue_of, source_of
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, Variable
from emu.jit.struct import Array, Integer, Struct
from emu.jit.vector import BOOL, Vec, maximum, minimum, where
from emu.ptx.tcgen05 import FREES
from emu.ptx.tensor_memory import (
    PIPELINE,
    READS,
    WRITES,
    TensorArea,
    TensorMemory,
    TensorPlan,
    changes_cells,
    own_quarter,
)
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.liveness import each_register
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.program import MachineProgram
from emu.simt.steps import Frame, Handler, Immediate, Step
from emu.simt.sync import Queue, is_at_barrier

_MOST_USES = 1024  # Any more replace the oldest.


class _Use(Struct):
    first, stop, groups, writes = Integer(), Integer(), Integer(), Integer()
    wave, sequence, is_product = Integer(), Integer(), Integer()


class _UseList(Struct):
    count, uses = Integer(), Array(_MOST_USES * _Use.nbytes // 8)


def tensor_checks(
    program: MachineProgram,
    names: Collection[str],
    layout: ArenaLayout,
    earlier: Sequence[AnalysisPass],
) -> list[AnalysisPass]:
    checks: list[AnalysisPass] = [TensorLanes()] if "bounds" in names else []
    if "waits" in names:
        checks += [TensorUses(program, layout, x) for x in earlier if isinstance(x, Scoreboard)]
    return checks


def _queue(node: Node) -> Queue | None:
    """That of the work on tensor memory which it issues, if any."""
    queues = (x.queue for x in issues(node) if not node.instruction.accesses)
    return next((x for x in queues if x in (PIPELINE, READS, WRITES, FREES)), None)


class TensorUses(Check):
    """It needs `Ordering`. A load is also done once its warp has used a result."""

    name, rules, explains = "waits", ("tensor-memory-in-use",), True

    def __init__(
        self, program: MachineProgram, layout: ArenaLayout, scoreboard: Scoreboard
    ) -> None:
        self._scoreboard, self._queues, nodes = scoreboard, scoreboard.state, program.graph.nodes
        pairs = -(-layout.shape.workgroups // 2)
        self._lists = Immediate(layout.in_workgroup(pairs * _UseList.nbytes))
        loads = [x.index for x in nodes.values() if _queue(x) == READS]
        first = layout.in_each_wave(8 * len(loads))
        self._groups = {index: first + 8 * number for number, index in enumerate(loads)}
        self._loaded_by: dict[tuple[str, int], set[int]] = defaultdict(set)
        for index, offset in self._groups.items():
            for register in each_register(nodes[index + 1].instruction.writes):
                self._loaded_by[register].add(offset)
        self._done: set[int] = set()

    def enter_block(self) -> None:
        self._done = set()

    def before(self, node: Node) -> Iterable[Step]:
        read = each_register(node.instruction.reads)
        for offset in sorted({x for y in read for x in self._loaded_by.get(y, ())} - self._done):
            self._done.add(offset)
            yield _finish_load(self._queues, Immediate(offset))
        if queue := _queue(node):
            step = _use(self._queues, self._lists, self._scoreboard.tag(node))
            yield self.reporting(step, self._explain, queue)

    def after(self, node: Node) -> Iterable[Step]:
        if offset := self._groups.get(node.index):
            self._done.discard(offset)
            yield _note_load(self._queues, Immediate(offset))
        if node.instruction.awaits_in_lds or any(map(is_at_barrier, node.instruction.effects)):
            yield _learn(self._queues)

    def _explain(self, queue: Queue, wave: KernelWave) -> str:
        column, writes, number, sequence = wave.details
        other = KernelWave(wave.run, wave.arena, number)
        verb = "frees" if queue == FREES else "writes" if writes else "reads"
        wait, whose = self._scoreboard.wait_for(sequence, other), ""
        if number != wave.number:
            whose = f" by {wave.name_of_wave(other)}"
            wait += "" if wait == PIPELINE.wait else " and then a barrier"
        return (
            f"It {verb} column {column} of tensor memory while this use{whose} may be in flight:\n"
            f"  {source_of(sequence, other)}\n  Wait for it first, with {wait}."
        )


class TensorLanes(Check):
    """Lanes 0 to 31 stand for a warp's own quarter in working code, so only other ones are reported."""

    name, rules = "bounds", ("tensor-memory-lanes",)

    def before(self, node: Node) -> Iterable[Step]:
        if _queue(node) in (READS, WRITES):
            yield self.reporting(_require_own_lanes(), _explain_lanes)


def _explain_lanes(wave: KernelWave) -> str:
    lane, first, *_ = wave.details
    return (
        f"Its address names lane {lane} of tensor memory, but the warp owns lanes {first} to "
        f"{first + 31}, and would reach those instead."
    )


@Handler
def _require_own_lanes(frame: Frame) -> None:
    lane, own = TensorMemory.of(frame).lane, own_quarter(frame) * 32
    frame.report_if(((lane & 96) != 0) & ((lane & 96) != own), lane, own)


@Handler
def _note_load(frame: Frame, queues: QueueState, offset: Vec) -> None:
    (frame.wave + offset).store(queues.committed(frame.wave).word(READS.number))


@Handler
def _finish_load(frame: Frame, queues: QueueState, offset: Vec) -> None:
    done = queues.done(frame.wave)
    done.set_word(READS.number, maximum(done.word(READS.number), (frame.wave + offset).word(0)))


@Handler
def _learn(frame: Frame, queues: QueueState) -> None:
    """A warp hears that its own products are done only through a barrier."""
    done, heard = queues.done(frame.wave), own_clock(frame).of(frame.header.number).done
    done.set_word(PIPELINE.number, maximum(*(x.word(PIPELINE.number) for x in (done, heard))))


@Handler
def _use(frame: Frame, queues: QueueState, lists: Vec, tag: Vec) -> None:
    """Work in the pipeline follows all there that it knows to be issued, done or not.

    So does a dealloc follow a copy, since Gluon's tutorials leave a last one uncommitted.
    Stores of equal values do not conflict, since Triton's warps w and w + 4 both store small scales."""
    memory, header = TensorMemory.of(frame), frame.header
    known = _UseList.row(frame.workgroup.shared + lists, header.rank >> 1)
    sequence, groups = queues.sequence_number(frame.wave, tag), memory.groups
    is_product = Variable(BOOL(False))
    with when(queue_of(tag) == PIPELINE.number):
        is_product.value = TensorPlan(memory.plan).product.address != 0
    for area in (TensorArea.row(memory.areas, x) for x in loop(memory.area_count)):
        first, stop, writes, place = area.first, area.stop, area.writes, Variable(known.count)
        for number in loop(minimum(known.count, _MOST_USES)):
            use = _Use.row(known.uses, number)
            with when((use.first < stop) & (first < use.stop) & ((use.groups & groups) != 0)):
                is_own, progress = use.wave == header.number, own_clock(frame).of(use.wave)
                is_alike = queue_of(use.sequence) == queue_of(tag)
                done = where(is_own, queues.done(frame.wave).address, progress.done.address)
                pending = is_after(use.sequence, Pointer.from_address(done))
                follows = is_alike | ((queue_of(tag) == FREES.number) & (use.is_product == 0))
                follows &= queue_of(use.sequence) == PIPELINE.number
                follows &= is_own | ~is_after(use.sequence, progress.issued)
                conflicts = Variable(((use.writes | writes) != 0) & pending & ~follows)
                with when(conflicts.value & is_alike & (queue_of(tag) == WRITES.number)):
                    conflicts.value = changes_cells(memory, use.first, use.stop)
                with when(conflicts.value):
                    frame.report(maximum(first, use.first), writes, use.wave, use.sequence)
                is_same = (use.first == first) & (use.stop == stop) & (use.groups == groups)
                place.value = where(
                    is_same & is_own & is_alike & (use.writes == writes), number, place.value
                )
        known.count += (place.value == known.count).to(tag.type)
        use = _Use.row(known.uses, place.value % _MOST_USES)
        use.first, use.stop, use.groups, use.writes = first, stop, groups, writes
        use.wave, use.sequence = header.number, sequence
        use.is_product = is_product.value
