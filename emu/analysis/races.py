"""LDS races between the waves of a workgroup.

A shadow of LDS for each kind of access marks the bytes that waves have touched since the last barrier.
When a barrier opens the marks are wiped, except those of accesses that were in flight when their wave
arrived at it. So no verdict depends on the order in which waves run.

A wave's mark has three of seven bits set. Or-ing two waves' marks then always shows another wave's bit.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, pairwise
from operator import or_
from typing import NamedTuple

import numpy as np

from emu.analysis.check import Check
from emu.analysis.lds_log import KINDS, WIDEST, AccessLog, fail_at_first, lds_accesses, width_of
from emu.analysis.scoreboard import GROUP, QueueState, Scoreboard, is_after, source_of
from emu.jit.flow import branches, when
from emu.jit.memory import Pointer, Variable, constant_table
from emu.jit.vector import I64, U8, Vec, where
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.instruction import Access
from emu.simt.memory.slots import VERBS
from emu.simt.passes import ArenaLayout
from emu.simt.program import MachineProgram
from emu.simt.scheduler import Workgroup
from emu.simt.state import WaveHeader
from emu.simt.steps import Frame, Handler, Step
from emu.simt.sync import QUEUES, Arrive, Barrier, Wait

_MARKS = np.array([sum(1 << bit for bit in bits) for bits in combinations(range(7), 3)], np.uint8)
_SHARED = 0x80  # Beside a writer's mark: another wave has stored the same value.
_UNROLLED = 4
_CONFLICT = 65 * WIDEST


class RaceState(NamedTuple):
    """Offsets of a wave's records, and of the shadow for each kind of access that the kernel has."""

    queues: QueueState
    log: AccessLog
    arrived: int  # For each queue, the last group that was done at the wave's last arrival,
    # and then the last that was committed before the last barrier.
    barriers: int  # In wave 0: how many had opened when the marks were last wiped.
    conflicts: int  # For each slot: whether a store met marks, and then the bytes that it replaced.
    shadows: tuple[tuple[str, int], ...]

    def shadow(self, frame: Frame, kind: str) -> Pointer:
        return frame.header.lds + dict(self.shadows)[kind]

    def pending_conflict(self, frame: Frame, access: Access) -> Pointer:
        return frame.wave + (self.conflicts + access.slot * _CONFLICT)


class Races(Check):
    name, explains = "races", True

    def __init__(
        self, program: MachineProgram, layout: ArenaLayout, scoreboard: Scoreboard
    ) -> None:
        nodes = [
            x for x in program.graph.nodes.values() if x.instruction.accesses and lds_accesses(x)
        ]
        self._scoreboard, self._first_guesses = scoreboard, set(_first_guesses(nodes))
        kinds = {x.kind for node in nodes for x in lds_accesses(node)}
        self._watching = bool(kinds - {"read"})
        if self._watching:
            arrived, barriers, conflicts = map(layout.in_each_wave, (16 * QUEUES, 8, 2 * _CONFLICT))
            shadows = tuple((x, layout.lds_shadow()) for x in KINDS if x in kinds or x != "atomic")
            log = AccessLog.reserve(layout)
            self._state = RaceState(scoreboard.state, log, arrived, barriers, conflicts, shadows)

    def before(self, node: Node) -> Iterable[Step]:
        ends = node.instruction.flow == "end"
        if self._watching and (ends or Arrive in map(type, node.instruction.effects)):
            return [_arrive(self._state, ends)]
        return ()

    def after(self, node: Node) -> Iterable[Step]:
        for effect in node.instruction.effects:
            if self._watching and type(effect) is Wait and isinstance(effect.on, Barrier):
                return [_wipe(self._state)]
        return ()

    def located(self, node: Node) -> Iterable[Step]:
        for access in lds_accesses(node) if self._watching else ():
            if node.index in self._first_guesses:
                access = access._replace(kind="atomic")
            step = _touch(self._state, access, self._scoreboard.tag(node, access))
            yield self.reporting(step, self._explain, access)

    def moved(self, node: Node) -> Iterable[Step]:
        stores = [x for x in lds_accesses(node) if x.kind == "write"]
        if stores and self._watching:
            slots = tuple(x._replace(size=0, ragged=False) for x in stores)
            yield self.reporting(_settle(self._state, slots), self._explain, stores[0])

    def _explain(self, access: Access, wave: KernelWave) -> str:
        lane, byte, *_ = wave.details
        use = f"In lane {lane} it {VERBS[access.kind]} LDS byte {byte}"
        for other in wave.siblings:
            if other.number == wave.number:
                continue
            before_barrier = other.array(self._state.arrived + 8 * QUEUES, "i8", QUEUES)
            for sequence, kind in self._state.log.touching(other, byte):
                if kind == access.kind != "write":
                    continue
                source = source_of(sequence, other)
                race = f"{use}, which wave {other.number} {VERBS[kind]} here:\n  {source}\n"
                if sequence > before_barrier[sequence % QUEUES]:
                    return (
                        f"{race}  This is a race: no barrier lies between the two. Put one there."
                    )
                return (
                    f"{race}  This is a race: that was still in flight at the barrier. Wait for it before "
                    f"the barrier, with {self._scoreboard.wait_for(sequence, other, now=False)}."
                )
        return f"{use}, in a race with another wave. Put a barrier between their accesses."


def _first_guesses(nodes: Sequence[Node]) -> Iterator[int]:
    """The loads that start compare-and-swap loops. A stale value only costs such a loop a round."""
    for load, swap in pairwise(nodes):
        first, second = load.instruction.accesses[0], swap.instruction.accesses[0]
        if swap.instruction.is_compare_and_swap and (first.kind, first.size) == (
            "read",
            second.size,
        ):
            yield load.index


def _mark_of(wave: WaveHeader) -> Vec:
    return (constant_table(_MARKS) + wave.number).load(U8)


def _add_marks(place: Pointer, marks: Vec) -> None:
    place.store(place.load(U8, marks.lanes) | marks)


@Handler
def _arrive(frame: Frame, state: RaceState, ending: bool) -> None:
    done = state.queues.committed(frame.wave) if ending else state.queues.done(frame.wave)
    (frame.wave + state.arrived).store(done.load(I64, QUEUES))


@Handler
def _wipe(frame: Frame, state: RaceState) -> None:
    """The first wave to pass a barrier does it for all."""
    workgroup = Workgroup(frame.header.workgroup)
    wiped, opened = workgroup.wave(0).pointer + state.barriers, workgroup.barriers
    with when(wiped.word(0) != opened):
        wiped.store(opened)
        for kind, _ in state.shadows:
            state.shadow(frame, kind).fill(U8(0), frame.header.lds_size)
        for wave in workgroup.waves():
            _carry_over(frame, state, wave)


def _carry_over(frame: Frame, state: RaceState, wave: WaveHeader) -> None:
    arrived, mark = wave.pointer + state.arrived, _mark_of(wave)
    committed = state.queues.committed(wave.pointer).load(I64, QUEUES)
    (arrived + 8 * QUEUES).store(committed | (GROUP - 1))
    shadows = constant_table(np.array([dict(state.shadows).get(kind, 0) for kind in KINDS]))
    for entry in state.log.sweep(wave.pointer):
        for in_flight in branches(is_after(entry.sequence, arrived)):
            if in_flight:
                shadow = frame.header.lds + shadows.word(entry.kind)
                for _, offset, own in entry.pieces(frame):
                    _add_marks(shadow + offset, own & mark)
            else:
                entry.sequence = 0


@Handler
def _touch(frame: Frame, state: RaceState, access: Access, tag: Vec) -> None:
    entry = state.log.append(frame, access, state.queues.sequence_number(frame.wave, tag))
    mark, mine = _mark_of(frame.header), state.shadow(frame, access.kind)
    conflicting = [
        state.shadow(frame, x) for x, _ in state.shadows if x != access.kind or x == "write"
    ]
    others = ~mark if access.kind == "write" else ~mark & ~_SHARED

    def met(offset: Vec, own: Vec) -> Vec:
        return reduce(or_, ((x + offset).load(U8, own.lanes) for x in conflicting)) & own

    seen = Variable(U8(0, width_of(access.size)))
    for _, offset, own in entry.pieces(frame, access.size, _UNROLLED):
        seen.value |= met(offset, own)
        if access.kind != "write":
            _add_marks(mine + offset, own & mark)
    for clash in branches((seen.value & others).any()):
        if access.kind != "write":
            for lane, offset, own in entry.pieces(frame, access.size) if clash else ():
                fail_at_first(frame, met(offset, own) & others, lane, offset)
        elif clash:  # It may yet store what another wave did, which `_settle` will see.
            conflict, lds = state.pending_conflict(frame, access), frame.header.lds
            conflict.set_word(0, 1)
            for lane, offset, _ in entry.pieces(frame):
                (conflict + (lane + 1) * WIDEST).store((lds + offset).load(U8, WIDEST))
        else:
            for _, offset, own in entry.pieces(frame, access.size, _UNROLLED):
                _add_marks(mine + offset, own & mark)


@Handler
def _settle(frame: Frame, state: RaceState, stores: Sequence[Access]) -> None:
    """A store that met another wave's marks is harmless where it repeats that wave's store."""
    mark, lds, writers = _mark_of(frame.header), frame.header.lds, state.shadow(frame, "write")
    for number, access in enumerate(stores):
        conflict = state.pending_conflict(frame, access)
        with when(conflict.word(0) != 0):
            conflict.set_word(0, 0)
            for lane, offset, own in state.log.recent(frame.wave, len(stores) - number).pieces(
                frame
            ):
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
