"""A register or an LDS byte that is used before the wait that covers its load."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from emu.analysis.check import Check
from emu.analysis.lds_log import KINDS, AccessLog, LogEntry, fail_at_first, lds_accesses, width_of
from emu.analysis.ordering import own_clock
from emu.analysis.scoreboard import (
    QueueState,
    Scoreboard,
    instruction_of,
    is_after,
    issues,
    queue_of,
    retired,
    source_of,
)
from emu.isa.syntax import Registers
from emu.jit.flow import when
from emu.jit.memory import Pointer, Variable
from emu.jit.vector import U8, Vec, maximum, minimum, where
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.instruction import Access
from emu.simt.memory.slots import VERBS
from emu.simt.operands import MachineOperand
from emu.simt.passes import ArenaLayout
from emu.simt.program import MachineProgram
from emu.simt.steps import Frame, Handler, Immediate, Step
from emu.simt.sync import Commit

Half = tuple[str, int]  # A bank, and the number of a 16-bit half in it.

Count = TypeVar("Count", int, Vec)
_AT_ONCE = 4


def _halves(operand: MachineOperand) -> list[Half]:
    if not (registers := operand.registers):
        return []
    if (operand.form.bits <= 16 and operand.form.fill == "keep") or operand.form.bits == 16:
        return [(registers.file, 2 * registers.first + operand.form.shift // 16)]
    return [(registers.file, half) for half in range(2 * registers.first, 2 * registers.rows.stop)]


def _held_halves(operand: MachineOperand) -> list[Half]:
    """Work that still has to read a half is noted apart, under the complement of its number."""
    return [(file, ~half) for file, half in _halves(operand)]


def _uses_lds_late(node: Node) -> bool:
    return node.instruction.is_copy or node.instruction.reads_lds_late


def _lingers(node: Node) -> bool:
    return any(x.queue.capacity for x in issues(node))


def _renaming(
    program: MachineProgram, targets: Iterable[Sequence[Half]]
) -> dict[int, list[MachineOperand]]:
    """By index, the results of the moves that may pass on a register which is in flight."""
    moves: dict[Half, list[Node]] = defaultdict(list)
    for node in (x for x in program.graph.nodes.values() if x.instruction.renames):
        for half in (x for operand in node.instruction.reads for x in _halves(operand)):
            moves[half].append(node)
    found, left = {}, [half for halves in targets for half in halves]
    while left:
        for node in moves.pop(left.pop(), ()):
            found[node.index] = node.instruction.writes
            left += [x for operand in node.instruction.writes for x in _halves(operand)]
    return found


def _before_commit(program: MachineProgram) -> set[int]:
    """The instructions on a straight path from a matrix product to the commit of its group."""
    found, run, queue = set[int](), list[int](), None
    for index, node in sorted(program.graph.nodes.items()):
        if queue and Commit(queue) in node.instruction.effects:
            found.update(run)
        if node.instruction.flow != "next" or (queue and Commit(queue) in node.instruction.effects):
            run, queue = [], None
        elif node.instruction.accumulates:
            queue = issues(node)[0].queue
        elif queue:
            run.append(index)
    return found


class Waits(Check):
    """Each half of a register has the sequence number of its last load. Those that are always loaded
    together share one."""

    name, rules = "waits", ("missing-wait", "use-before-commit")

    def __init__(
        self, program: MachineProgram, layout: ArenaLayout, scoreboard: Scoreboard
    ) -> None:
        self._scoreboard, self._queues = scoreboard, scoreboard.state
        nodes = [x for x in program.graph.nodes.values() if x.instruction.effects and _lingers(x)]
        loading = [x.instruction for x in nodes if not x.instruction.reads_lds_late]
        targets = {tuple(_halves(x)) for load in loading for x in load.writes}
        has_products = any(x.accumulates for x in loading)
        self._renaming = _renaming(program, targets) if has_products else {}
        targets |= {tuple(_halves(x)) for results in self._renaming.values() for x in results}
        held = {tuple(_held_halves(x)) for load in loading for x in load.holds}
        self._has_held = bool(held)
        loads: dict[Half, list[int]] = defaultdict(list)
        for number, halves in enumerate(sorted(targets | held)):
            for half in halves:
                loads[half].append(number)
        groups = {group: n for n, group in enumerate(dict.fromkeys(map(tuple, loads.values())))}
        self._copy_queues = {issues(x)[-1].queue for x in nodes if _uses_lds_late(x)}
        if self._copy_queues:
            self._log, self._busy = AccessLog.reserve(layout), layout.lds_shadow()
        first = layout.in_each_wave(8 * len(groups))
        self._offsets = {half: first + 8 * groups[tuple(group)] for half, group in loads.items()}
        self._offsets_of: dict[int, list[int]] = {}
        self._known_done: set[int] = set()
        self._before_commit = _before_commit(program) if has_products else set()

    def enter_block(self) -> None:
        self._known_done = set()

    def before(self, node: Node) -> Iterable[Step]:
        instruction, steps = node.instruction, []
        reads = instruction.reads
        if instruction.accumulates:
            reads = [x for x in reads if x not in instruction.writes]
        for verb, operands in ("reads", reads), ("overwrites", instruction.writes):
            passes_on = node.index in self._renaming
            offsets = [] if passes_on else self._places(operands, self._known_done)
            if self._has_held and verb == "overwrites":
                offsets += self._held_places(operands)
            if not offsets:
                continue
            follows = verb == "overwrites" and instruction.writes_in_order
            own = 1 << issues(node)[0].queue.number if follows else 0
            if not own:
                self._known_done.update(offsets)
            for first in range(0, len(offsets), _AT_ONCE):
                some = tuple(map(Immediate, offsets[first : first + _AT_ONCE]))
                step = _require_done(self._queues, some, own)
                warns = node.index in self._before_commit
                explain = self._explain_early_use if warns else self._explain_register
                rule = "use-before-commit" if warns else "missing-wait"
                steps.append(self.reporting(step, explain, verb, operands, rule=rule, warns=warns))
        return steps

    def located(self, node: Node) -> Iterable[Step]:
        is_copy = node.instruction.is_copy
        for access in lds_accesses(node) if self._copy_queues else ():
            # Copies in one queue keep their order, and any number may read the same bytes.
            harmful = ["write"] if access.kind == "read" else ["read"] if is_copy else KINDS[:2]
            queues = {x.number for x in self._copy_queues}
            if node.instruction.follows_copies:  # The race check finds those of other waves.
                queues.remove(issues(node)[0].queue.number)
            bits = {_busy_bit(KINDS.index(kind), queue) for kind in harmful for queue in queues}
            step = _require_idle(access, self._busy, sum(bits))
            yield self.reporting(step, self._explain_byte, access)
            if _uses_lds_late(node):
                tag, is_counted = self._scoreboard.tag(node, access), node.instruction.is_counted
                yield _hold_bytes(self._queues, self._log, self._busy, access, tag, is_counted)

    def after(self, node: Node) -> Iterable[Step]:
        instruction, steps = node.instruction, []
        if node.index in self._renaming:
            sources, results = (
                self._places(x, set()) for x in (instruction.reads, instruction.writes)
            )
            self._known_done -= set(results)
            return [_pass_on(*(tuple(map(Immediate, x)) for x in (sources, results)))]
        if not instruction.effects:
            return ()
        if any(queue in self._copy_queues for queue, _ in retired(node)):
            steps.append(_release_bytes(self._queues, self._log, self._busy))
        issued = issues(node)
        held = self._held_places(instruction.holds) if instruction.holds else []
        if _lingers(node) and (offsets := self._places(instruction.writes, set()) + held):
            self._known_done -= set(offsets)
            generic = instruction.accesses[0] if any(x.for_lds for x in issued) else None
            tags = self._scoreboard.tag(node), self._scoreboard.tag(node, generic)
            steps.append(
                _hold_registers(self._queues, tuple(map(Immediate, offsets)), generic, *tags)
            )
        return steps

    def release_known_copies(self) -> Iterable[Step]:
        """For a wave that may have learnt from an LDS barrier that any wave's copies are done."""
        return [_release_known(self._log, self._busy)] if self._copy_queues else ()

    def _places(self, operands: Sequence[MachineOperand], without: set[int]) -> list[int]:
        """Where their sequence numbers are. Instructions share operands, so each is looked up once."""
        places: list[int] = []
        for operand in operands:
            if (offsets := self._offsets_of.get(id(operand))) is None:
                found = dict.fromkeys(map(self._offsets.get, _halves(operand)))
                offsets = self._offsets_of[id(operand)] = [x for x in found if x]
            if offsets:
                places += [x for x in offsets if x not in without and x not in places]
        return places

    def _held_places(self, operands: Sequence[MachineOperand]) -> list[int]:
        found = (self._offsets.get(x) for operand in operands for x in _held_halves(operand))
        return [x for x in dict.fromkeys(found) if x]

    def _explain_register(
        self, verb: str, operands: Sequence[MachineOperand], wave: KernelWave
    ) -> str:
        place, sequence, *_ = wave.details
        halves = (x for operand in operands for x in _halves(operand) + _held_halves(operand))
        file, half = next(x for x in halves if self._offsets.get(x) == place)
        name = wave.registers.name(Registers(file, max(half, ~half) // 2, 1))
        work = "use" if half < 0 or instruction_of(sequence, wave).accumulates else "load"
        return (
            f"It {verb} {name} while this {work} of it "
            f"is still in flight:\n  {source_of(sequence, wave)}\n"
            f"  Wait for it first, with {self._scoreboard.wait_for(sequence, wave)}."
        )

    def _explain_early_use(
        self, verb: str, operands: Sequence[MachineOperand], wave: KernelWave
    ) -> str:
        return (
            f"{self._explain_register(verb, operands, wave)}\n  The assembler adds that wait by itself, "
            "which stops the products from overlapping."
        )

    def _explain_byte(self, access: Access, wave: KernelWave) -> str:
        lane, byte, *_ = wave.details
        use = f"In lane {lane} it {VERBS[access.kind]} {wave.name_of_lds(byte)}"
        for owner in sorted(wave.siblings, key=lambda other: other.number != wave.number):
            for sequence in (x.sequence for x in self._log.touching(owner, byte)):
                own, wait = owner.number == wave.number, self._scoreboard.wait_for(sequence, owner)
                work = "copy" if instruction_of(sequence, owner).is_copy else "read"
                work += "" if own else f" by {wave.name_of_wave(owner)}"
                return (
                    f"{use} while this {work} is still in flight:\n"
                    f"  {source_of(sequence, owner)}\n"
                    f"  Wait for it first, with {wait}{'' if own else ' and then a barrier'}."
                )
        return f"{use} while a copy between it and memory is still in flight. Wait for that first."


@Handler
def _require_done(frame: Frame, queues: QueueState, places: Sequence[Vec], excused: int) -> None:
    for place in places:
        sequence = (frame.wave + place).word(0)
        pending = is_after(sequence, queues.done(frame.wave))
        if excused:
            pending &= ((1 << queue_of(sequence)) & excused) == 0
        frame.report_if(pending, place, sequence)


@Handler
def _hold_registers(
    frame: Frame,
    queues: QueueState,
    places: Sequence[Vec],
    generic: Access | None,
    tag: Vec,
    lds_tag: Vec,
) -> None:
    if generic:
        tag = where(LogEntry.of(frame, generic).touches(frame), lds_tag, tag)
    sequence = queues.sequence_number(frame.wave, tag)
    for place in places:
        (frame.wave + place).store(sequence)


@Handler
def _pass_on(frame: Frame, sources: Sequence[Vec], results: Sequence[Vec]) -> None:
    latest = maximum(*((frame.wave + place).word(0) for place in sources))
    for place in results:
        (frame.wave + place).store(latest)


@Handler
def _require_idle(frame: Frame, access: Access, busy: int, harmful: int) -> None:
    shadow, entry = frame.header.window + busy, LogEntry.of(frame, access)
    near = Variable(U8(0, width_of(access.size)))
    for _, offset in entry.each_offset(frame):
        near.value |= (shadow + offset).load(U8, width_of(access.size))
    with when((near.value & harmful).any()):
        for lane, offset, own in entry.pieces(frame, access.size):
            marks = (shadow + offset).load(U8, own.lanes)
            fail_at_first(frame, marks & own & harmful, lane, offset)


@Handler
def _hold_bytes(
    frame: Frame,
    queues: QueueState,
    log: AccessLog,
    busy: int,
    access: Access,
    tag: Vec,
    is_counted: bool,
) -> None:
    with when(log.is_full(frame.wave)):  # No queue holds as many, so the oldest is done.
        _mark(frame, busy, log.oldest(frame.wave), held=False)
    entry = log.append(frame, access, queues.sequence_number(frame.wave, tag), is_counted)
    _mark(frame, busy, entry, held=True)


@Handler
def _release_bytes(frame: Frame, queues: QueueState, log: AccessLog, busy: int) -> None:
    _release(frame, log.sweep(frame.wave), busy, queues.done(frame.wave))


@Handler
def _release_known(frame: Frame, log: AccessLog, busy: int) -> None:
    for wave in frame.workgroup.peers(frame.header):
        _release(frame, log.sweep(wave.pointer), busy, own_clock(frame).of(wave.number).done)


def _release(frame: Frame, entries: Iterable[LogEntry], busy: int, done: Pointer) -> None:
    for entry in entries:
        with when(~entry.is_pending(done, own_clock(frame))):
            _mark(frame, busy, entry, held=False)
            entry.sequence = 0


def _busy_bit(kind: Count, queue: Count) -> Count:
    """A byte's shadow tells reads from writes, for each of four neighbouring queues."""
    return 1 << (kind + (queue & 3) * 2)


def _mark(frame: Frame, busy: int, entry: LogEntry, held: bool) -> None:
    kind = minimum(entry.kind, 1)  # An atomic counts as a write.
    shadow, bit = frame.header.window + busy, _busy_bit(kind, queue_of(entry.sequence)).to(U8)
    for _, offset, own in entry.pieces(frame, hot=True):
        marks = (shadow + offset).load(U8, own.lanes)
        (shadow + offset).store(marks | (own & bit) if held else marks & ~(own & bit))
