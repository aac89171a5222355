"""A register or an LDS byte that is used before the wait that covers its load."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from emu.amd.kernel import Program
from emu.amd.loader.walk import Line
from emu.amd.operands import MachineOperand, name_of
from emu.analysis.check import Check
from emu.analysis.lds_log import KINDS, AccessLog, LogEntry, fail_at_first, lds_accesses
from emu.analysis.scoreboard import QUEUES, Queues, Scoreboard, is_after, line_of
from emu.isa.syntax import Registers
from emu.jit.flow import when
from emu.jit.memory import Pointer
from emu.jit.vector import U8, Vec, where
from emu.simt.arena import KernelWave
from emu.simt.instruction import Access
from emu.simt.memory.slots import VERBS
from emu.simt.passes import ArenaLayout
from emu.simt.state import Header
from emu.simt.steps import Frame, Handler, Immediate, Step

Half = tuple[str, int]  # A file, and the number of a 16-bit half in it.

_AT_ONCE = 4


def _halves(operand: MachineOperand) -> list[Half]:
    if not (registers := operand.registers):
        return []
    if (operand.form.bits <= 16 and operand.form.fill == "keep") or operand.form.bits == 16:
        return [(registers.file, 2 * registers.first + operand.form.shift // 16)]
    return [(registers.file, half) for half in range(2 * registers.first, 2 * registers.rows.stop)]


class Waits(Check):
    """Halves of registers that are always loaded together share one ticket."""

    name = "waits"

    def __init__(self, program: Program, layout: ArenaLayout, counters: Scoreboard) -> None:
        self._counters, lines = counters, program.reach.lines.values()
        targets = {
            tuple(_halves(x)) for line in lines if line.decoded.event for x in line.decoded.writes
        }
        loads: dict[Half, list[int]] = defaultdict(list)
        for number, halves in enumerate(sorted(targets)):
            for half in halves:
                loads[half].append(number)
        groups = {group: n for n, group in enumerate(dict.fromkeys(map(tuple, loads.values())))}
        self._direct = {counters.queue(x.decoded.event or "") for x in lines if x.decoded.is_copy}
        if self._direct:
            self._log, self._busy = AccessLog.reserve(layout), layout.plane()
        first = layout.in_each_wave(8 * len(groups))
        self._tickets = {half: first + 8 * groups[tuple(group)] for half, group in loads.items()}
        self._places_of: dict[int, list[int]] = {}
        self._known_done: set[int] = set()

    def enter_block(self) -> None:
        self._known_done = set()

    def before(self, line: Line) -> Iterable[Step]:
        queues, decoded = self._counters.queues, line.decoded
        # A load may overwrite the target of an earlier one in its own queue.
        own = sum(1 << queue for queue in self._counters.joined(line))
        for verb, operands, excused in (
            ("reads", decoded.reads, 0),
            ("overwrites", decoded.writes, own),
        ):
            places = [x for x in self._places(operands) if x not in self._known_done]
            self._known_done.update(places * (not excused))
            for first in range(0, len(places), _AT_ONCE):
                step = _require_done(
                    queues, tuple(map(Immediate, places[first : first + _AT_ONCE])), excused
                )
                yield self.reporting(step, partial(self._explain_register, verb, operands))

    def located(self, line: Line) -> Iterable[Step]:
        for access in lds_accesses(line) if self._direct else ():
            # Copies in one queue keep their order, and any number may read the same bytes.
            harmful = (
                ["write"]
                if access.kind == "read"
                else ["read"] + ["write"] * (not line.decoded.is_copy)
            )
            step = _require_idle(
                access, self._busy, sum(1 << KINDS.index(kind) for kind in harmful)
            )
            yield self.reporting(step, partial(self._explain_byte, access))
            if line.decoded.is_copy:
                yield _hold_bytes(
                    self._counters.queues, self._log, self._busy, access, self._counters.stamp(line)
                )

    def after(self, line: Line) -> Iterable[Step]:
        if any(queue in self._direct for queue, _ in self._counters.retired(line)):
            yield _release_bytes(self._counters.queues, self._log, self._busy)
        if line.decoded.event and (places := self._places(line.decoded.writes)):
            self._known_done -= set(places)
            flat = line.decoded.accesses[0] if len(self._counters.joined(line)) > 1 else None
            stamps = self._counters.stamp(line), self._counters.stamp(line, "lds")
            yield _hold_registers(
                self._counters.queues, tuple(map(Immediate, places)), flat, *stamps
            )

    def _places(self, operands: Sequence[MachineOperand]) -> list[int]:
        """Where their tickets are. Lines share operands, so each is looked up once."""
        places = []
        for operand in operands:
            if id(operand) not in self._places_of:
                found = (self._tickets.get(half) for half in _halves(operand))
                self._places_of[id(operand)] = [x for x in dict.fromkeys(found) if x]
            places += self._places_of[id(operand)]
        return list(dict.fromkeys(places))

    def _explain_register(
        self, verb: str, operands: Sequence[MachineOperand], wave: KernelWave
    ) -> str:
        place, ticket, *_ = wave.details
        file, half = next(
            x for operand in operands for x in _halves(operand) if self._tickets.get(x) == place
        )
        return (
            f"It {verb} {name_of(Registers(file, half // 2, 1))} while this load of it is still in flight:\n"
            f"  {line_of(ticket, wave).source}\n  Wait for it first, with "
            f"{self._counters.mend(ticket, wave)}."
        )

    def _explain_byte(self, access: Access, wave: KernelWave) -> str:
        lane, byte, *_ = wave.details
        deed = f"In lane {lane} it {VERBS[access.kind]} LDS byte {byte}"
        for owner in sorted(wave.siblings, key=lambda other: other.number != wave.number):
            for ticket, _ in self._log.touching(owner, byte):
                own = owner.number == wave.number
                return (
                    f"{deed} while this copy{'' if own else f' by wave {owner.number}'} is still in flight:\n"
                    f"  {line_of(ticket, owner).source}\n"
                    "  Wait for it first, with "
                    f"{self._counters.mend(ticket, owner)}{'' if own else ' and then a barrier'}."
                )
        return f"{deed} while a copy between it and memory is still in flight. Wait for that first."


@Handler
def _require_done(frame: Frame, queues: Queues, places: Sequence[Vec], excused: int) -> None:
    for place in places:
        ticket = (frame.wave + place).word(0)
        pending = is_after(ticket, queues.done(frame.wave))
        with when(pending & ((1 << (ticket & QUEUES - 1)) & excused == 0)):
            frame.fail(place, ticket)


@Handler
def _hold_registers(
    frame: Frame,
    queues: Queues,
    places: Sequence[Vec],
    flat: Access | None,
    stamp: Vec,
    lds_stamp: Vec,
) -> None:
    if flat:
        stamp = where(LogEntry.of(frame, flat).touches, lds_stamp, stamp)
    ticket = queues.newest(frame.wave, stamp)
    for place in places:
        (frame.wave + place).store(ticket)


def _plane(frame: Frame, offset: int) -> Pointer:
    return frame.wave.pointer(Header.LDS) + offset


@Handler
def _require_idle(frame: Frame, access: Access, busy: int, harmful: int) -> None:
    plane = _plane(frame, busy)
    for lane, offset, own in LogEntry.of(frame, access).pieces(access.size, unrolled=2):
        fail_at_first(frame, (plane + offset).load(U8, own.lanes) & own & harmful, lane, offset)


@Handler
def _hold_bytes(
    frame: Frame, queues: Queues, log: AccessLog, busy: int, access: Access, stamp: Vec
) -> None:
    with when(log.is_full(frame.wave)):  # No counter holds as many, so the oldest is done.
        _mark(frame, busy, log.oldest(frame), held=False)
    _mark(frame, busy, log.append(frame, access, queues.newest(frame.wave, stamp)), held=True)


@Handler
def _release_bytes(frame: Frame, queues: Queues, log: AccessLog, busy: int) -> None:
    for entry in log.sweep(frame, frame.wave):
        with when(~is_after(entry.ticket, queues.done(frame.wave))):
            _mark(frame, busy, entry, held=False)
            entry.start.set_word(0, 0)


def _mark(frame: Frame, busy: int, entry: LogEntry, held: bool) -> None:
    plane, bit = _plane(frame, busy), (1 << entry.kind).to(U8)
    for _, offset, own in entry.pieces():
        marks = (plane + offset).load(U8, own.lanes)
        (plane + offset).store(marks | own & bit if held else marks & ~(own & bit))
