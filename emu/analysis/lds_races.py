"""LDS races between the waves of a workgroup.

A shadow of LDS for each kind of access marks the bytes of the accesses that the running wave does not
know to be done. They are marked anew, from the waves' logs, when that knowledge changes. With only the
workgroup's barrier all waves know the same, so that is once for each barrier. No verdict then depends
on the order in which waves run. Otherwise it is done only for an access that `lds_lines.py` cannot clear.

A wave's mark has three of seven bits set. Or-ing two waves' marks then always shows another wave's bit.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import combinations
from operator import or_
from typing import NamedTuple

import numpy as np

from emu.analysis.check import Check
from emu.analysis.lds_lines import LineSummary, first_peer
from emu.analysis.lds_log import (
    KINDS,
    WIDEST,
    AccessLog,
    LogEntry,
    fail_at_first,
    lds_accesses,
    width_of,
)
from emu.analysis.ordering import (
    VectorClock,
    barrier_clock,
    clock_of,
    clock_words,
    known_progress,
    own_clock,
)
from emu.analysis.scoreboard import GROUP, QueueState, Scoreboard, queue_of, source_of
from emu.jit.flow import branches, loop, when
from emu.jit.memory import Pointer, Variable, constant_table
from emu.jit.vector import I64, U8, U32, Vec, where
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.instruction import Access
from emu.simt.memory.slots import VERBS
from emu.simt.passes import ArenaLayout
from emu.simt.program import MachineProgram
from emu.simt.state import WaveHeader, WaveStatus
from emu.simt.steps import Frame, Handler, Step
from emu.simt.sync import QUEUES, awaits_barrier
from emu.simt.workgroup import BarrierState

_MARKS = np.array([sum(1 << bit for bit in bits) for bits in combinations(range(7), 3)], np.uint8)
_SHARED = 0x80  # Beside a writer's mark: another wave has stored the same value.
_EXACT_STEPS = 24  # The bytes of `_mark_for_wave` and `_touch`.
_CONFLICT = 65 * WIDEST


class RaceState(NamedTuple):
    """Offsets of a wave's records, and of the shadow for each kind of access that the kernel has."""

    queues: QueueState
    logs: tuple[AccessLog, ...]  # One for all accesses, or else a first for reads.
    summaries: tuple[LineSummary, ...]  # Of each log, if waves know different things.
    marked_for: int  # In the first wave: the wave or the barrier phase that the marks are for.
    conflicts: int  # For each slot: whether a store met marks, and then the bytes that it replaced.
    shadows: tuple[tuple[str, int], ...]

    def log(self, kind: str) -> AccessLog:
        return self.logs[0 if kind == "read" else -1]

    def append(self, frame: Frame, access: Access, tag: Vec, is_counted: bool) -> LogEntry:
        sequence = self.queues.sequence_number(frame.wave, tag)
        entry = self.log(access.kind).append(frame, access, sequence, is_counted)
        if self.summaries:
            self.summaries[0].note_lines(frame, entry)
        return entry

    def mark_of(self, frame: Frame, wave: WaveHeader) -> Vec:
        """Marks that are made for one wave need only tell it from the others."""
        number = (wave.number != frame.header.number).to(I64) if self.summaries else wave.number
        return (constant_table(_MARKS) + number).load(U8)

    def shadow(self, frame: Frame, kind: str) -> Pointer:
        return frame.header.window + dict(self.shadows)[kind]

    def pending_conflict(self, frame: Frame, access: Access) -> Pointer:
        return frame.wave + (self.conflicts + access.slot * _CONFLICT)


class LdsRaces(Check):
    name, rules, explains = "races", ("lds-race",), True

    def __init__(
        self, program: MachineProgram, layout: ArenaLayout, scoreboard: Scoreboard
    ) -> None:
        self._scoreboard, self._roles = scoreboard, program.roles.in_lds
        self._is_reachable = program.shares_lds and layout.shape.workgroups > 1
        self._acquires = program.roles.acquires
        nodes = [x for x in program.graph.nodes.values() if x.instruction.accesses]
        kinds = {x.kind for node in nodes for x in self._accesses(node)}
        self._watching = bool(kinds - {"read"})
        has_acquires = any(self._acquires(node.index) for node in nodes)
        self._by_wave = layout.barriers > 1 or layout.shape.workgroups > 1 or has_acquires
        if self._watching:
            marked_for, conflicts = map(layout.in_each_wave, (8, 2 * _CONFLICT))
            shadows = tuple((x, layout.lds_shadow()) for x in KINDS if x in kinds or x != "atomic")
            logs = tuple(
                AccessLog.reserve(layout, not self._by_wave) for _ in range(1 + self._by_wave)
            )
            reached = layout.shape.workgroups if program.shares_lds else 1
            summaries = tuple(
                LineSummary.reserve(layout, x, reached) for x in logs if self._by_wave
            )
            self._state = RaceState(
                scoreboard.state, logs, summaries, marked_for, conflicts, shadows
            )

    def before(self, node: Node) -> Iterable[Step]:
        if self._watching and self._is_reachable and node.instruction.flow == "end":
            return [self.reporting(_require_unused(self._state), _explain_exit)]
        return ()

    def after(self, node: Node) -> Iterable[Step]:
        if self._watching and any(map(awaits_barrier, node.instruction.effects)):
            return [(_outdate if self._by_wave else _mark_for_barrier)(self._state)]
        return ()

    def located(self, node: Node) -> Iterable[Step]:
        if not self._watching:
            return
        if self._acquires(node.index):
            yield _outdate(self._state)
        for access in self._accesses(node):
            tag, is_counted = self._scoreboard.tag(node, access), node.instruction.is_counted
            if self._by_wave:
                of_any_size = Access("lds", access.kind, 0, access.slot)
                yield _screen(self._state, of_any_size, tag, is_counted)
                yield _mark_for_wave(self._state)
            step = _touch(self._state_for(node), access, tag, is_counted)
            yield self.reporting(step, self._explain, access)

    def moved(self, node: Node) -> Iterable[Step]:
        stores = [x for x in self._accesses(node) if x.kind == "write"]
        if stores and self._watching:
            slots = tuple(x._replace(size=0, ragged=False) for x in stores)
            yield self.reporting(_settle(self._state_for(node), slots), self._explain, stores[0])

    def _accesses(self, node: Node) -> list[Access]:
        role = self._roles.get(node.index)
        if not role or role.kind == "flag":
            return lds_accesses(node)
        if role.kind in ("poll", "barrier"):
            return []
        return [x._replace(kind="atomic") for x in lds_accesses(node)]

    def _state_for(self, node: Node) -> RaceState:
        """A store that may be a flag does not race with atomics."""
        if node.index in self._roles and self._roles[node.index].kind == "flag":
            return self._state._replace(shadows=self._state.shadows[:2])
        return self._state

    def _explain(self, access: Access, wave: KernelWave) -> str:
        lane, byte, *_ = wave.details
        use = f"In lane {lane} it {VERBS[access.kind]} {wave.name_of_lds(byte)}"
        for other in wave.siblings:
            known = known_progress(wave, other.number)
            logs = self._state.logs if other.number != wave.number else ()
            for entry in (x for log in logs for x in log.touching(other, byte)):
                sequence, kind = entry.sequence, KINDS[entry.kind]
                queue, group = sequence % QUEUES, sequence - sequence % GROUP
                is_seen = clock_words(wave)[entry.barrier] >= entry.arrival
                is_done = is_seen if entry.barrier else group <= known.done[queue]
                if kind == access.kind != "write" or is_done:
                    continue
                name, source = wave.name_of_wave(other), source_of(sequence, other)
                race = f"{use}, which {name} {VERBS[kind]} here:\n  {source}\n"
                if group > known.issued[queue]:
                    return (
                        f"{race}  This is a race: no barrier lies between the two. Put one there."
                    )
                return (
                    f"{race}  This is a race: that was still in flight at the barrier. Wait for it before "
                    f"the barrier, with {self._scoreboard.wait_for(sequence, other, now=False)}."
                )
        return f"{use}, in a race with another wave. Put a barrier between their accesses."


def _explain_exit(wave: KernelWave) -> str:
    number, sequence, *_ = wave.details
    return (
        f"The workgroup exits, while {wave.name_of_wave(wave.siblings[number])} may still use its LDS "
        f"here:\n  {source_of(sequence, wave)}\n  This is a race. Put a cluster barrier before the exit."
    )


@Handler
def _require_unused(frame: Frame, state: RaceState) -> None:
    """The last wave to end knows what all have left in the clocks of their barrier."""
    header, barrier = frame.header, BarrierState(frame.header.barriers)
    clocks = [barrier_clock(frame, barrier, I64(phase)) for phase in range(2)]
    start = (header.lds.address - header.window.address).to(U32)
    for wave in frame.workgroup.peers(header, unless=lambda: barrier.expected > 1):
        for entry in (x for log in state.logs for x in log.sweep(wave.pointer)):
            is_unknown = _is_pending(entry, wave, clocks[0]) & _is_pending(entry, wave, clocks[1])
            # A multicast may bring a workgroup what it never waits for.
            with when(is_unknown & (wave.rank != header.rank) & (queue_of(entry.sequence) == 0)):
                inside = entry.lds_offsets.load(U32, frame.lanes) - start < header.lds_size.to(U32)
                with when((inside & (entry.lengths.load(U8, frame.lanes) != 0)).any()):
                    frame.report(wave.number, entry.sequence)


def _add_marks(place: Pointer, marks: Vec) -> None:
    place.store(place.load(U8, marks.lanes) | marks)


@Handler
def _mark_for_barrier(frame: Frame, state: RaceState) -> None:
    """The first wave to pass does it for all."""
    marked_for, phase = first_peer(frame) + state.marked_for, frame.header.phase
    with when(marked_for.word(0) != phase + 1):
        marked_for.store(phase + 1)
        clock = barrier_clock(frame, BarrierState(frame.header.barrier), phase)
        _wipe(frame, state)
        for wave in frame.workgroup.peers(frame.header):
            for entry in state.logs[0].sweep(wave.pointer):
                for pending in branches(_is_pending(entry, wave, clock)):
                    if pending:
                        _mark_again(frame, state, wave, entry)
                    else:
                        entry.sequence = 0


@Handler
def _outdate(frame: Frame, state: RaceState) -> None:
    (first_peer(frame) + state.marked_for).set_word(0, 0)
    for summary in state.summaries:
        summary.outdate(frame)


@Handler
def _screen(frame: Frame, state: RaceState, access: Access, tag: Vec, is_counted: bool) -> None:
    """An access that meets no other is only logged."""
    entry, (reads, writes) = state.append(frame, access, tag, is_counted), state.summaries
    met = writes.meets(frame, entry, ["write"] if access.kind == "atomic" else KINDS[1:])
    if access.kind != "read":
        met |= reads.meets(frame, entry, ["read"])
    # Whatever was made for another wave now lacks this access.
    for owner in (state.marked_for, reads.owner):
        place = first_peer(frame) + owner
        place.store(where(place.word(0) == frame.header.number + 1, place.word(0), 0))
    frame.jump_if(~met, frame.next + _EXACT_STEPS)
    state.log(access.kind).take_back(frame.wave)


@Handler
def _mark_for_wave(frame: Frame, state: RaceState) -> None:
    """It also forgets the accesses that all other waves know to be done."""
    marked_for, workgroup = first_peer(frame) + state.marked_for, frame.workgroup
    with when(marked_for.word(0) != frame.header.number + 1):
        marked_for.store(frame.header.number + 1)
        _wipe(frame, state)
        for wave in workgroup.peers(frame.header):
            for entry in (x for log in state.logs for x in log.sweep(wave.pointer)):
                is_others = wave.number != frame.header.number
                is_kept = Variable(is_others & _is_pending(entry, wave, own_clock(frame)))
                with when(is_kept.value):
                    _mark_again(frame, state, wave, entry)
                for other in workgroup.peers(frame.header, unless=lambda: is_kept.value):  # noqa: B023
                    is_live = (other.number != wave.number) & (other.status != WaveStatus.ENDED)
                    is_kept.value = is_live & _is_pending(
                        entry, wave, clock_of(frame, other.number)
                    )
                entry.sequence = where(is_kept.value, entry.sequence, 0)
        # Where it has stored what another wave did too, the bytes are its own.
        writers, mark = state.shadow(frame, "write"), state.mark_of(frame, frame.header)
        for entry in state.log("write").sweep(frame.wave):
            with when(entry.kind == KINDS.index("write")):
                for _, offset, own in entry.pieces(frame):
                    marks = (writers + offset).load(U8, own.lanes)
                    (writers + offset).store(where(own != 0, mark, marks))


def _is_pending(entry: LogEntry, wave: WaveHeader, clock: VectorClock) -> Vec:
    return entry.is_pending(clock.of(wave.number).done, clock)


def _wipe(frame: Frame, state: RaceState) -> None:
    pitch = frame.workgroup.lds_pitch
    for start in loop(frame.header.window_size.view(I64), step=pitch):
        for kind, _ in state.shadows:
            (state.shadow(frame, kind) + start).fill(U8(0), frame.header.lds_size)


def _mark_again(frame: Frame, state: RaceState, wave: WaveHeader, entry: LogEntry) -> None:
    shadows = constant_table(np.array([dict(state.shadows).get(kind, 0) for kind in KINDS]))
    shadow, mark = frame.header.window + shadows.word(entry.kind), state.mark_of(frame, wave)
    for _, offset, own in entry.pieces(frame, hot=True):
        _add_marks(shadow + offset, own & mark)


@Handler
def _touch(frame: Frame, state: RaceState, access: Access, tag: Vec, is_counted: bool) -> None:
    entry = state.append(frame, access, tag, is_counted)
    mark, mine = state.mark_of(frame, frame.header), state.shadow(frame, access.kind)
    conflicting = [
        state.shadow(frame, x) for x, _ in state.shadows if x != access.kind or x == "write"
    ]
    others = ~mark if access.kind == "write" else ~mark & ~_SHARED

    def met(offset: Vec, own: Vec) -> Vec:
        return reduce(or_, ((x + offset).load(U8, own.lanes) for x in conflicting)) & own

    seen = Variable(U8(0, width_of(access.size)))
    for _, offset, own in entry.pieces(frame, access.size, hot=True):
        seen.value |= met(offset, own)
        if access.kind != "write":
            _add_marks(mine + offset, own & mark)
    for clash in branches((seen.value & others).any()):
        if access.kind != "write":
            for lane, offset, own in entry.pieces(frame, access.size) if clash else ():
                fail_at_first(frame, met(offset, own) & others, lane, offset)
        elif clash:  # It may yet store what another wave did, which `_settle` will see.
            conflict, lds = state.pending_conflict(frame, access), frame.header.window
            conflict.set_word(0, 1)
            for lane, offset, _ in entry.pieces(frame):
                (conflict + (lane + 1) * WIDEST).store((lds + offset).load(U8, WIDEST))
        else:
            for _, offset, own in entry.pieces(frame, access.size, hot=True):
                _add_marks(mine + offset, own & mark)


@Handler
def _settle(frame: Frame, state: RaceState, stores: Sequence[Access]) -> None:
    """A store that met another wave's marks is harmless where it repeats that wave's store."""
    mark, lds = state.mark_of(frame, frame.header), frame.header.window
    writers = state.shadow(frame, "write")
    for number, access in enumerate(stores):
        conflict = state.pending_conflict(frame, access)
        with when(conflict.word(0) != 0):
            conflict.set_word(0, 0)
            entry = state.log("write").recent(frame.wave, len(stores) - number)
            for lane, offset, own in entry.pieces(frame):
                marks = {
                    x: (state.shadow(frame, x) + offset).load(U8, WIDEST) for x, _ in state.shadows
                }
                replaced = (conflict + (lane + 1) * WIDEST).load(U8, WIDEST)
                same = (lds + offset).load(U8, WIDEST) == replaced
                repeats = same & ((marks["write"] & ~mark) != 0)
                others = reduce(or_, marks.values()) & ~mark & own
                fail_at_first(frame, where(repeats, 0, others), lane, offset)
                mine = where(repeats, mark | _SHARED, mark)
                (writers + offset).store(where(own != 0, mine, marks["write"]))
