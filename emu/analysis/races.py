"""LDS races between the waves of a workgroup.

A plane for each kind of access marks the bytes that waves have touched since the last barrier. When a
barrier opens the marks are wiped, except those of accesses that were in flight when their wave
signalled it. So no verdict depends on the order in which waves run.

A wave's mark has three of seven bits set. Or-ing two waves' marks then always shows a stranger's bit.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import combinations, pairwise
from operator import or_
from typing import NamedTuple

import numpy as np

from emu.amd.kernel import Program
from emu.amd.loader.walk import Line
from emu.analysis.check import Check
from emu.analysis.lds_log import (
    KINDS,
    WIDEST,
    AccessLog,
    fail_at_first,
    lds_accesses,
    width_of,
)
from emu.analysis.scoreboard import LINES, QUEUES, Queues, Scoreboard, is_after, line_of
from emu.jit.flow import branches, when
from emu.jit.memory import Pointer, Variable, constant_table
from emu.jit.vector import I64, U8, Vec, where
from emu.simt.arena import KernelWave
from emu.simt.instruction import Access
from emu.simt.memory.slots import VERBS
from emu.simt.passes import ArenaLayout
from emu.simt.scheduler import Group, wave_in, waves_in
from emu.simt.state import Header
from emu.simt.steps import Frame, Handler, Step

_MARKS = np.array([sum(1 << bit for bit in bits) for bits in combinations(range(7), 3)], np.uint8)
_SHARED = 0x80  # Beside a writer's mark: another wave has stored the same value.
_UNROLLED = 4
_DOUBT = 65 * WIDEST


class RaceState(NamedTuple):
    """Offsets of a wave's records, and of the plane of each kind of access that the kernel has."""

    queues: Queues
    log: AccessLog
    signalled: int  # For each queue, the last ticket that was done at the wave's last signal,
    # and then the last that was issued before the last barrier.
    barriers: int  # In wave 0: how many had opened when the marks were last wiped.
    doubts: int  # For each slot: whether a store met marks, and then the bytes that it replaced.
    planes: tuple[tuple[str, int], ...]

    def plane(self, frame: Frame, kind: str) -> Pointer:
        return frame.wave.pointer(Header.LDS) + dict(self.planes)[kind]

    def doubt(self, frame: Frame, access: Access) -> Pointer:
        return frame.wave + (self.doubts + access.slot * _DOUBT)


class Races(Check):
    name, explains = "races", True

    def __init__(self, program: Program, layout: ArenaLayout, counters: Scoreboard) -> None:
        self._counters = counters
        self._first_guesses = set(_first_guesses(program))
        kinds = {x.kind for line in program.reach.lines.values() for x in lds_accesses(line)}
        self._watching = bool(kinds - {"read"})
        if self._watching:
            signalled, barriers, doubts = map(layout.in_each_wave, (16 * QUEUES, 8, 2 * _DOUBT))
            planes = tuple(
                (kind, layout.plane()) for kind in KINDS if kind in kinds or kind != "atomic"
            )
            self._state = RaceState(
                counters.queues, AccessLog.reserve(layout), signalled, barriers, doubts, planes
            )

    def before(self, line: Line) -> Iterable[Step]:
        if self._watching and ("signals" in line.decoded.traits or line.decoded.flow == "end"):
            yield _signal(self._state, line.decoded.flow == "end")

    def after(self, line: Line) -> Iterable[Step]:
        if self._watching and "awaits" in line.decoded.traits:
            yield _wipe(self._state)

    def located(self, line: Line) -> Iterable[Step]:
        for access in lds_accesses(line) if self._watching else ():
            if line.index in self._first_guesses:
                access = access._replace(kind="atomic")
            stamp = self._counters.stamp(line, "lds" if access.space == "flat" else None)
            step = _touch(self._state, access, stamp)
            yield self.reporting(step, partial(self._explain, access))

    def moved(self, line: Line) -> Iterable[Step]:
        stores = [x for x in lds_accesses(line) if x.kind == "write"]
        if stores and self._watching:
            yield self.reporting(
                _settle(self._state, tuple(stores)), partial(self._explain, stores[0])
            )

    def _explain(self, access: Access, wave: KernelWave) -> str:
        lane, byte, *_ = wave.details
        deed = f"In lane {lane} it {VERBS[access.kind]} LDS byte {byte}"
        for other in wave.siblings:
            if other.number == wave.number:
                continue
            before_barrier = other.array(self._state.signalled + 8 * QUEUES, "i8", QUEUES)
            for ticket, kind in self._state.log.touching(other, byte):
                if kind == access.kind != "write":
                    continue
                source = line_of(ticket, other).source
                race = f"{deed}, which wave {other.number} {VERBS[kind]} here:\n  {source}\n"
                if ticket > before_barrier[ticket % QUEUES]:
                    return (
                        f"{race}  This is a race: no barrier lies between the two. Put one there."
                    )
                return (
                    f"{race}  This is a race: that was still in flight at the barrier. Wait for it before "
                    f"the barrier, with {self._counters.mend(ticket, other, now=False)}."
                )
        return f"{deed}, in a race with another wave. Put a barrier between their accesses."


def _first_guesses(program: Program) -> Iterator[int]:
    """The loads that start compare-and-swap loops. A stale value only costs such a loop a round."""
    lines = [line for line in program.reach.lines.values() if lds_accesses(line)]
    for load, swap in pairwise(lines):
        first, second = load.decoded.accesses[0], swap.decoded.accesses[0]
        if "_cmps" in swap.decoded.name and (first.kind, first.size) == ("read", second.size):
            yield load.index


def _mark_of(wave: Pointer) -> Vec:
    return (constant_table(_MARKS) + wave.word(Header.NUMBER)).load(U8)


@Handler
def _signal(frame: Frame, state: RaceState, ending: bool) -> None:
    done = state.queues.issued(frame.wave) if ending else state.queues.done(frame.wave)
    (frame.wave + state.signalled).store(done.load(I64, QUEUES))


@Handler
def _wipe(frame: Frame, state: RaceState) -> None:
    """The first wave to pass a barrier does it for all."""
    group = frame.wave.pointer(Header.GROUP)
    first, opened = wave_in(group, I64(0)), group.word(Group.BARRIERS)
    with when((first + state.barriers).word(0) != opened):
        (first + state.barriers).store(opened)
        for kind, _ in state.planes:
            state.plane(frame, kind).fill(U8(0), frame.wave.word(Header.LDS_SIZE))
        for wave in waves_in(group):
            _carry_over(frame, state, wave)


def _carry_over(frame: Frame, state: RaceState, wave: Pointer) -> None:
    signalled, mark = wave + state.signalled, _mark_of(wave)
    (signalled + 8 * QUEUES).store(state.queues.issued(wave).load(I64, QUEUES) | LINES)
    for entry in state.log.sweep(frame, wave):
        for in_flight in branches(is_after(entry.ticket, signalled)):
            if not in_flight:
                entry.start.set_word(0, 0)
                continue
            offsets = [dict(state.planes).get(kind, 0) for kind in KINDS]
            plane = frame.wave.pointer(Header.LDS) + constant_table(np.array(offsets)).word(
                entry.kind
            )
            for _, offset, own in entry.pieces():
                (plane + offset).store((plane + offset).load(U8, own.lanes) | own & mark)


@Handler
def _touch(frame: Frame, state: RaceState, access: Access, stamp: Vec) -> None:
    entry = state.log.append(frame, access, state.queues.newest(frame.wave, stamp))
    mark, mine = _mark_of(frame.wave), state.plane(frame, access.kind)
    rivals = [
        state.plane(frame, kind)
        for kind, _ in state.planes
        if kind != access.kind or kind == "write"
    ]
    strangers = ~mark if access.kind == "write" else ~mark & ~_SHARED

    def met(offset: Vec, own: Vec) -> Vec:
        return reduce(or_, ((plane + offset).load(U8, own.lanes) for plane in rivals)) & own

    seen = Variable(U8(0, width_of(access.size)))
    for _, offset, own in entry.pieces(access.size, _UNROLLED):
        seen.value |= met(offset, own)
        if access.kind != "write":
            (mine + offset).store((mine + offset).load(U8, own.lanes) | own & mark)
    for clash in branches((seen.value & strangers).any()):
        if access.kind != "write":
            for lane, offset, own in entry.pieces(access.size) if clash else ():
                fail_at_first(frame, met(offset, own) & strangers, lane, offset)
        elif clash:  # It may yet store what another wave did, which `_settle` will see.
            doubt, lds = state.doubt(frame, access), frame.wave.pointer(Header.LDS)
            doubt.set_word(0, 1)
            for lane, offset, _ in entry.pieces():
                (doubt + (lane + 1) * WIDEST).store((lds + offset).load(U8, WIDEST))
        else:
            for _, offset, own in entry.pieces(access.size, _UNROLLED):
                (mine + offset).store((mine + offset).load(U8, own.lanes) | own & mark)


@Handler
def _settle(frame: Frame, state: RaceState, stores: Sequence[Access]) -> None:
    """A store that met another wave's marks is harmless where it repeats that wave's store."""
    mark = _mark_of(frame.wave)
    lds = frame.wave.pointer(Header.LDS)
    writers = state.plane(frame, "write")
    for number, access in enumerate(stores):
        doubt, entry = state.doubt(frame, access), state.log.recent(frame, len(stores) - number)
        with when(doubt.word(0) != 0):
            doubt.set_word(0, 0)
            for lane, offset, own in entry.pieces():
                marks = {
                    kind: (state.plane(frame, kind) + offset).load(U8, WIDEST)
                    for kind, _ in state.planes
                }
                same = (lds + offset).load(U8, WIDEST) == (doubt + (lane + 1) * WIDEST).load(
                    U8, WIDEST
                )
                repeats = same & (marks["write"] & ~mark != 0)
                fail_at_first(
                    frame,
                    where(repeats, 0, reduce(or_, marks.values()) & ~mark & own),
                    lane,
                    offset,
                )
                mine = where(repeats, mark | _SHARED, mark)
                (writers + offset).store(where(own != 0, mine, marks["write"]))
