"""Happens-before between the waves of a workgroup or cluster, as vector clocks.

A clock says, for each wave and each of its queues, how much of that wave's work is known to be done and
how much to be issued. A wave adds its clock to a barrier's or a flag's when it arrives or releases, and
takes that one's into its own when it has waited or acquired.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.analysis.scoreboard import QueueState, Scoreboard, queue_of
from emu.jit.flow import each_set_bit, loop, when
from emu.jit.memory import Pointer, Variable, round_up
from emu.jit.struct import Array, Integer, Struct
from emu.jit.vector import I64, U8, U64, Vec, intrinsic, maximum, where
from emu.simt.arena import KernelWave
from emu.simt.barriers import state_of
from emu.simt.cfg import Node
from emu.simt.flags import SyncRole
from emu.simt.instruction import Access
from emu.simt.memory.slots import Slot
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.program import MachineProgram
from emu.simt.steps import Frame, Handler, Step
from emu.simt.sync import CLUSTER, QUEUES, WORKGROUP, Barrier, awaits_barrier
from emu.simt.workgroup import BarrierState, Workgroup

SOURCES = 14  # Other workgroups share this many entries of a clock, by their numbers.
BARRIER_PLACES = 37  # The barriers in one LDS share this many clocks, by their addresses.

_FLAGS = 63  # Flags share this many clocks, by their addresses. One more is for all wide stores:
_WIDE = 4  # plain ones to more places than this, which mostly hold data.
_PLACES = 2**14  # Bytes that say, by a word's address, whether such a store wrote it last.


class Progress(Struct):
    """One wave's, with a sequence number for each queue."""

    done = Array(QUEUES)
    issued = Array(QUEUES)


class VectorClock(Struct):
    acquired = Integer()  # The time of the last release that it follows, of another workgroup,
    invalidated = Integer()  # and of the last before the caches were invalidated.
    sources = Array(SOURCES)  # See `global_releases.py`.
    waves = Array()

    def of(self, wave: Vec) -> Progress:
        return Progress.row(self.waves, wave)

    def fenced(self, workgroup: Workgroup) -> Pointer:
        """For each wave and queue, the last group before a proxy fence. Only with an async proxy."""
        return self.of(workgroup.wave_count).pointer

    def merge(self, other: "VectorClock", workgroup: Workgroup) -> None:
        for offset in loop(workgroup.clock_size, step=Progress.nbytes):
            mine, theirs = ((x.pointer + offset).load(I64, 2 * QUEUES) for x in (self, other))
            (self.pointer + offset).store(maximum(mine, theirs))


def barrier_place(rank: Vec, offset: Vec) -> Vec:
    """Of a barrier in a workgroup's LDS."""
    return rank * BARRIER_PLACES + (offset >> 3) % BARRIER_PLACES


def arrival_word(workgroup: Workgroup, place: Vec) -> Vec:
    """The word of a clock, after `fenced`, with the number of the last arrival there that it follows."""
    return workgroup.wave_count * (Progress.nbytes // 8 + QUEUES) + VectorClock.nbytes // 8 + place


def clock_of(frame: Frame, number: Vec) -> VectorClock:
    """Each wave has one, then each barrier two for alternate phases, and then come the flags'."""
    workgroup = frame.workgroup
    return VectorClock(workgroup.shared + number * workgroup.clock_size)


def own_clock(frame: Frame) -> VectorClock:
    return clock_of(frame, frame.header.number)


def barrier_clock(frame: Frame, barrier: BarrierState, phase: Vec) -> VectorClock:
    first = frame.workgroup.wave_count
    return clock_of(frame, first + barrier.number * 2 + (phase & 1))


def note_own_progress(frame: Frame, queues: QueueState) -> VectorClock:
    """Brings the wave's clock up to date with its scoreboard."""
    clock = own_clock(frame)
    own = clock.of(frame.header.number)
    own.done.store(queues.done(frame.wave).load(I64, QUEUES))
    own.issued.store(queues.committed(frame.wave).load(I64, QUEUES))
    return clock


def clock_words(wave: KernelWave) -> NDArray[np.int64]:
    """For Python: a wave's own clock."""
    size = wave.pool.layout.clock_size
    return wave.arena.bytes[wave.pool.shared + wave.number * size :][:size].view(np.int64)


def known_progress(wave: KernelWave, other: int) -> Any:
    """For Python: what a wave knows of another's `Progress`."""
    return Progress.at(clock_words(wave).ctypes.data + VectorClock.nbytes + other * Progress.nbytes)


class Ordering(AnalysisPass):
    """It must be the first to ask for memory in the workgroup, and come after the scoreboard."""

    def __init__(
        self, program: MachineProgram, layout: ArenaLayout, scoreboard: Scoreboard
    ) -> None:
        self._scoreboard, self._queues, shape = scoreboard, scoreboard.state, layout.shape
        effects = (x for node in program.graph.nodes.values() for x in node.instruction.effects)
        own = (WORKGROUP,) if any(map(awaits_barrier, effects)) else ()
        self._left_at_end = (WORKGROUP, CLUSTER) if program.shares_lds else own
        tables = program.roles.in_lds, program.roles.in_global
        self._tables = [x for x in tables if any(role.takes_flags for role in x.values())]
        size = VectorClock.nbytes + shape.waves * Progress.nbytes
        if program.has_async_proxy:
            size += 8 * (shape.waves * QUEUES + shape.workgroups * BARRIER_PLACES)
        layout.clock_size = round_up(size, Progress.nbytes)
        clocks = shape.waves + 2 * (1 + shape.workgroups * layout.barriers)
        layout.in_workgroup(clocks * layout.clock_size)
        if self._tables:
            layout.in_workgroup((_FLAGS + 1) * layout.clock_size + _PLACES)

    def before(self, node: Node) -> Iterable[Step]:
        if node.instruction.flow != "end":
            return ()
        return [_end(self._queues, self._left_at_end)]

    def arriving(self, node: Node, barrier: Barrier) -> Iterable[Step]:
        return [_arrive(self._queues, barrier)]

    def located(self, node: Node) -> Iterable[Step]:
        role = self._role(node)
        return [_acquire(_of_flag(node))] if role and role.takes_flags else ()

    def after(self, node: Node) -> Iterable[Step]:
        if any(map(awaits_barrier, node.instruction.effects)):
            return [_pass_barrier()]
        if node.instruction.accesses and (role := self._role(node)) and role.releases:
            access = _of_flag(node)
            in_order = self._scoreboard.tag(node, access) if access.may_be_lds else None
            return [_release(self._queues, access, role.kind == "flag", in_order)]
        return ()

    def _role(self, node: Node) -> SyncRole | None:
        return next((x[node.index] for x in self._tables if node.index in x), None)


def _of_flag(node: Node) -> Access:
    return node.instruction.accesses[0]._replace(size=0, ragged=False)


@Handler
def _arrive(frame: Frame, queues: QueueState, barrier: Barrier) -> None:
    _publish(frame, note_own_progress(frame, queues), barrier)


@Handler
def _end(frame: Frame, queues: QueueState, barriers: tuple[Barrier, ...]) -> None:
    """A wave's end completes its work, and stands for all its later arrivals."""
    queues.done(frame.wave).store(queues.committed(frame.wave).load(I64, QUEUES))
    clock = note_own_progress(frame, queues)
    for barrier in barriers:
        _publish(frame, clock, barrier)


def _publish(frame: Frame, clock: VectorClock, barrier: Barrier) -> None:
    state = state_of(frame, barrier)
    barrier_clock(frame, state, state.phase).merge(clock, frame.workgroup)


@Handler
def _pass_barrier(frame: Frame) -> None:
    passed = barrier_clock(frame, BarrierState(frame.header.barrier), frame.header.phase)
    own_clock(frame).merge(passed, frame.workgroup)


@Handler
def _acquire(frame: Frame, access: Access) -> None:
    flags = Variable(_flags(frame, access))
    for word in _flag_words(frame, access):
        flags.value |= _is_wide(frame, word).load(U8).to(U64) << _FLAGS
    for flag in _flag_clocks(frame, flags.value):
        own_clock(frame).merge(flag, frame.workgroup)


@Handler
def _release(
    frame: Frame, queues: QueueState, access: Access, plain: bool, lds_tag: Vec | None
) -> None:
    """LDS serves a wave's accesses in order, so a flag there needs no wait for those before it."""
    clock, flags = note_own_progress(frame, queues), _flags(frame, access)
    if lds_tag is not None:
        own, queue = clock.of(frame.header.number), queue_of(lds_tag)
        own.done.set_word(queue, own.issued.word(queue))
    if plain:
        is_wide = intrinsic("ctpop", flags) > _WIDE
        flags = where(is_wide, U64(1) << _FLAGS, flags)
        for word in _flag_words(frame, access):
            _is_wide(frame, word).store(is_wide.to(U8))
    for flag in _flag_clocks(frame, flags):
        flag.merge(clock, frame.workgroup)


def _flag_words(frame: Frame, access: Access) -> Iterator[Vec]:
    """A number for each lane's word. The host's addresses would differ from run to run."""
    slot = Slot(frame, access)
    for lane in loop(slot.lanes):
        in_lds = (slot.pointers.word(lane) - frame.header.window.address).view(U64)
        address = where(
            in_lds < frame.header.window_size, in_lds, slot.addresses.word(lane).view(U64)
        )
        with when(slot.length(lane) != 0):
            yield (address >> 2) + (address >> 32) * 0x9E3779B1


def _flags(frame: Frame, access: Access) -> Vec:
    """A bit for the clock of each address."""
    flags = Variable(U64(0))
    for word in _flag_words(frame, access):
        flags.value |= U64(1) << (word % _FLAGS)
    return flags.value


def _flag_clock(frame: Frame, number: Vec | int) -> VectorClock:
    workgroup = frame.workgroup
    return clock_of(frame, workgroup.wave_count + workgroup.barrier_count * 2 + number)


def _is_wide(frame: Frame, word: Vec) -> Pointer:
    return _flag_clock(frame, _FLAGS + 1).pointer + (word % _PLACES).to(I64)


def _flag_clocks(frame: Frame, flags: Vec) -> Iterator[VectorClock]:
    return (_flag_clock(frame, number) for number in each_set_bit(Variable(flags)))
