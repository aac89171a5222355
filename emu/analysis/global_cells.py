"""The handlers that hold each word of a global access against its cells in shadow memory."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Literal, NamedTuple

from emu.analysis.global_shadows import (
    ATOMIC,
    BYTES,
    CACHED,
    COHERENT,
    FLAG,
    LOADS,
    OWNER,
    RACED,
    RELEASED,
    RELEASES,
    REPEATED,
    STORES,
    WAVE_SHIFT,
    WORD,
    WORKGROUP_SHIFT,
    WRITEBACKS_SHIFT,
    Cell,
    SharedShadows,
    WatchedArray,
)
from emu.analysis.ordering import Progress, clock_size, note_own_progress, own_clock
from emu.analysis.scoreboard import QueueState, is_after
from emu.jit.flow import branches, loop, until, when
from emu.jit.memory import Pointer, Variable
from emu.jit.struct import Address, Array, Integer, Struct
from emu.jit.vector import BOOL, I64, U8, U32, U64, Vec, maximum, minimum, trailing_zeros, where
from emu.simt.instruction import Access
from emu.simt.memory.slots import Slot
from emu.simt.state import Status
from emu.simt.steps import Frame, Handler
from emu.simt.sync import QUEUES
from emu.simt.workgroup import GridState, Workgroup

CONFLICTS = 32  # Records in each wave, which loads share. Stores use the first.
_SYNC = ATOMIC | FLAG
_MOST_WRITEBACKS = (1 << (WORKGROUP_SHIFT - WRITEBACKS_SHIFT)) - 1


class Cause(IntEnum):
    """Why an earlier access does not happen before this one."""

    NONE = 0
    UNORDERED = 1
    IN_FLIGHT = 2
    NO_WRITEBACK = 3
    NO_INVALIDATE = 4


class GlobalRules(NamedTuple):
    """Offsets in the wave, the target's `MemoryModel`, and whether the kernel has any acquire."""

    queues: QueueState
    conflicts: int
    pending: int
    in_order: bool
    needs_writeback: bool
    synchronises: bool


class Conflict(Struct):
    cause = Integer()
    lane = Integer()
    word = Integer()  # Its address on the host.
    sequence = Integer()  # These two are the other access's cell.
    facts = Integer()


class TaintPlan(Struct):
    """Where a load's results are, for making them undefined."""

    record = Integer()
    offset = Integer()  # Of the first register.
    count = Integer()  # It is 0 for a copy to LDS, whose race is reported at once.
    bits = Integer()
    origins = Integer()  # The offset of the first register's origin,
    origin = Integer()  # and its value.


class _PendingWord(Struct):
    """A word that a store is about to write, and that others have touched."""

    store = Address()
    load = Address()  # Null if the array has none.
    word = Address()
    old = Integer()
    bytes = Integer()
    lane = Integer()


class _Release(Struct):
    """All that a workgroup has released. Those that follow one of its releases take it to be known."""

    workgroup = Integer()  # From 1.
    writebacks = Integer()
    padding = Array(Progress.nbytes // 8 - 2)
    waves = Array()


# A count, and the words of all lanes in two arrays.
PENDING_BYTES = 8 + 64 * 5 * 2 * _PendingWord.nbytes


class _Agent:
    """The running wave, as one of its accesses sees the others."""

    def __init__(self, frame: Frame, rules: GlobalRules) -> None:
        self.frame, self.rules, self.workgroup = frame, rules, Workgroup(frame.header.workgroup)
        self.shared = SharedShadows(GridState(self.workgroup.grid).monitor)
        self.clock, self.number = own_clock(frame), (self.workgroup.number % 2**29) + 1
        self.owner = (self.number << WORKGROUP_SHIFT) | (frame.header.number << WAVE_SHIFT)

    def is_other(self, facts: Vec) -> Vec:
        return (facts != 0) & ((facts & OWNER) != self.owner)

    def is_foreign(self, facts: Vec) -> Vec:
        return (facts != 0) & ((facts >> WORKGROUP_SHIFT) != self.number)

    def writebacks(self, offset: Vec) -> Vec:
        return (self.workgroup.shared + offset).word(0)

    def release_of(self, number: Vec) -> _Release:
        size = clock_size(self.workgroup.wave_count)
        return _Release(self.shared.releases + number % (self.shared.release_bytes // size) * size)

    def cause(self, cell: Cell, is_store: bool) -> Vec:
        """For another wave's cell. Only a plain store needs to be done: a load has its value by then."""
        rules, facts, cause = self.rules, cell.facts, Variable(I64(Cause.UNORDERED))
        wave = (facts & ((1 << WRITEBACKS_SHIFT) - 1)) >> WAVE_SHIFT

        def judge(known: Progress, must_be_done: bool) -> None:
            with when(~is_after(cell.sequence, known.issued)):
                in_flight = is_after(cell.sequence, known.done) if must_be_done else BOOL(False)
                cause.value = where(in_flight, I64(Cause.IN_FLIGHT), Cause.NONE)

        with when(~self.is_foreign(facts)):
            judge(self.clock.of(wave), is_store and not rules.in_order)
        if rules.synchronises:
            with when(self.is_foreign(facts) & (self.clock.acquired != 0)):
                number = facts >> WORKGROUP_SHIFT
                release = self.release_of(number)
                cause.value = where(release.workgroup > number, Cause.NONE, cause.value)
                with when(release.workgroup == number):
                    judge(Progress.row(release.waves, wave), is_store)
                    if is_store and rules.needs_writeback:
                        before = (facts >> WRITEBACKS_SHIFT) & _MOST_WRITEBACKS
                        dirty = ((facts & COHERENT) == 0) & (release.writebacks <= before)
                        cause.value = where(
                            dirty & (cause.value == 0), Cause.NO_WRITEBACK, cause.value
                        )
        return cause.value

    def acquire_from(self, facts: Vec) -> None:
        follows = self.is_foreign(facts) & ((facts & _SYNC) != 0)
        with when((follows | ((facts & RELEASED) != 0)) & (self.shared.releases.address != 0)):
            self.clock.acquired = 1

    def note(self, record: Vec | int, cause: Vec, lane: Vec, pointer: Vec, other: Cell) -> None:
        conflict = Conflict.row(self.frame.wave + self.rules.conflicts, record)
        conflict.cause, conflict.lane, conflict.word = cause, lane, pointer
        conflict.sequence, conflict.facts = other.sequence, other.facts
        self.saw(self.is_foreign(other.facts))

    def saw(self, between_workgroups: Vec) -> None:
        with when(between_workgroups):
            self.shared.between_workgroups = 1

    def arrays(self, slot: Slot, for_load: bool = False) -> Iterator[tuple[Vec, WatchedArray, Vec]]:
        """Each writable array that some lane touches, by its number, and a bit for each such lane."""
        for number in loop(self.shared.array_count):
            array = WatchedArray.row(self.shared.arrays, number)
            is_input = (array.was_read.word(0) != 0) & (array.stores.address == 0)
            with when(~is_input if for_load else BOOL(True)):
                offsets = slot.pointers.load(U64, slot.lanes) - array.start
                inside = (slot.lengths != 0) & (offsets < array.size)
                with when(inside.any()):
                    yield number, array, inside.packed.to(U64)


def _words(slot: Slot, array: WatchedArray, lanes: Vec) -> Iterator[tuple[Vec, Vec, Vec, Vec]]:
    """Each lane, and for each word that it touches: its address, its cell's number, and its bytes."""
    left, first = Variable(lanes), array.start.view(I64) >> 2
    for _ in until(lambda: left.value == 0):
        lane = trailing_zeros(left.value).to(I64)
        left.value &= left.value - 1
        start = slot.pointers.word(lane)
        stop = minimum(start + slot.length(lane), (array.start + array.size).view(I64))
        for word in loop(stop, start & -WORD, WORD):
            bytes = (1 << minimum(stop - word, WORD)) - (1 << maximum(start - word, 0))
            yield lane, word, (word >> 2) - first, bytes


def _fill(cell: Cell, sequence: Vec, facts: Vec, owner: Vec) -> None:
    """A wave's earlier bytes of the word stay its own."""
    kept = where((cell.facts & OWNER) == owner, cell.facts & (BYTES | RELEASED | CACHED), 0)
    cell.sequence, cell.facts = sequence, facts | kept


def _store_facts(agent: _Agent, flags: Vec, writebacks: Vec) -> Vec:
    count = minimum(agent.writebacks(writebacks), _MOST_WRITEBACKS)
    return agent.owner | flags | (count << WRITEBACKS_SHIFT)


@Handler
def claim(
    frame: Frame,
    rules: GlobalRules,
    access: Access,
    acquires: bool,
    tag: Vec,
    flags: Vec,
    writebacks: Vec,
) -> None:
    """Before a store. Words that another wave has touched are left for `settle`."""
    agent, slot, pending = _Agent(frame, rules), Slot(frame, access), frame.wave + rules.pending
    sequence = rules.queues.sequence_number(frame.wave, tag)
    facts = _store_facts(agent, flags, writebacks)
    pending.set_word(0, 0)
    for number, array, lanes in agent.arrays(slot):
        stores, loads = array.stores, array.loads
        with when(stores.address == 0):
            frame.stop(Status.REQUEST, STORES, number, again=True)
        for lane, word, index, bytes in _words(slot, array, lanes):
            store, load = Cell.row(stores, index), Cell.row(loads, index)
            is_contested = Variable(agent.is_other(store.facts) | acquires)
            cached = Variable(I64(0))
            with when(loads.address != 0):
                is_contested.value |= agent.is_other(load.facts) | ((load.facts & REPEATED) != 0)
                cached.value = where(load.facts != 0, I64(CACHED), 0)
            for contested in branches(is_contested.value):
                if contested:
                    entry = _PendingWord.row(pending + 8, pending.word(0))
                    entry.store, entry.word = store.pointer, Pointer.from_address(word)
                    entry.load = Pointer.from_address(
                        where(loads.address != 0, load.pointer.address, 0)
                    )
                    entry.old, entry.lane = entry.word.load(U32), lane
                    entry.bytes = bytes | cached.value
                    pending.set_word(0, pending.word(0) + 1)
                else:
                    _fill(store, sequence, facts | bytes | cached.value, agent.owner)


@Handler
def settle(
    frame: Frame, rules: GlobalRules, acquires: bool, tag: Vec, flags: Vec, writebacks: Vec
) -> None:
    """After a store, when it is known which bytes it has changed."""
    pending, found = frame.wave + rules.pending, Variable(BOOL(False))
    for entry in (_PendingWord.row(pending + 8, number) for number in loop(pending.word(0))):
        agent, store, load = _Agent(frame, rules), Cell(entry.store), Cell(entry.load)
        earlier, cause = store.facts, Variable(I64(Cause.NONE))
        changed = (entry.old.to(U32).view(U8) != entry.word.load(U8, WORD)).packed.to(
            I64
        ) & entry.bytes
        if acquires:
            agent.acquire_from(earlier)
        with when(agent.is_other(earlier) & ~_both_synchronise(flags, earlier)):
            cause.value = agent.cause(store, is_store=True)
            is_early_atomic = ((earlier & _SYNC) != 0) & (cause.value != Cause.UNORDERED)
            cause.value = where(is_early_atomic, 0, cause.value)
        with when((cause.value != 0) & ((changed & earlier & BYTES) != 0) & ~found.value):
            agent.note(0, cause.value, entry.lane, entry.word.address, store)
            found.value = BOOL(True)
        with when(entry.load.address != 0), when((changed & load.facts & BYTES) != 0):
            _mark_if_raced(agent, load, flags)
        is_chained = ((flags & earlier & ATOMIC) != 0) & (
            agent.is_foreign(earlier) | ((earlier & RELEASED) != 0)
        )
        facts = (
            _store_facts(agent, flags, writebacks)
            | entry.bytes
            | where(is_chained, I64(RELEASED), 0)
        )
        facts |= where(
            (cause.value != 0) & ((entry.bytes & earlier & BYTES) != 0), I64(REPEATED), 0
        )
        _fill(store, rules.queues.sequence_number(frame.wave, tag), facts, agent.owner)
    with when(found.value):
        frame.report(0)


def _mark_if_raced(agent: _Agent, load: Cell, flags: Vec) -> None:
    """For a load of bytes that a store has now changed. Another run shows whether it was used."""
    with when(~_both_synchronise(flags, load.facts)):
        agent.saw(((load.facts & REPEATED) != 0) & (agent.clock.acquired == 0))
        is_new = (
            agent.is_other(load.facts) & ((load.facts & RACED) == 0) & (agent.shared.replaying == 0)
        )
        with when(is_new), when(agent.cause(load, is_store=False) != 0):
            load.facts |= RACED
            agent.shared.raced_loads = 1
            agent.saw(agent.is_foreign(load.facts))


def _both_synchronise(flags: Vec, facts: Vec) -> Vec:
    """One is atomic, and the other is too or may be a flag."""
    return ((flags & _SYNC) != 0) & ((facts & _SYNC) != 0) & (((flags | facts) & ATOMIC) != 0)


@Handler
def check_load(
    frame: Frame,
    rules: GlobalRules,
    access: Access,
    kind: Literal["atomic", "poll", "data"] | None,
    acquires: bool,
    tag: Vec,
    flags: Vec,
    table: Vec,
) -> None:
    """After a load. One of "data" is coherent, but its value decides no branch."""
    agent, slot, plan = (
        _Agent(frame, rules),
        Slot(frame, access),
        TaintPlan(Pointer.from_address(table)),
    )
    sequence, found = rules.queues.sequence_number(frame.wave, tag), Variable(BOOL(False))
    for number, array, lanes in agent.arrays(slot, for_load=True):
        with when(array.was_read.word(0) == 0):
            array.was_read.store_release(I64(1))
        with when((array.pointer + WatchedArray.offsets["stores"]).load_acquire() != 0):
            stores, loads = array.stores, array.loads
            with when(loads.address == 0):
                frame.stop(Status.REQUEST, LOADS, number, again=True)
            for lane, word, index, bytes in _words(slot, array, lanes):
                store, load = Cell.row(stores, index), Cell.row(loads, index)
                cause, other = Variable(I64(Cause.NONE)), Variable(store.pointer.address)
                if acquires and kind != "poll":
                    agent.acquire_from(store.facts)
                with when(agent.is_other(store.facts) & ((store.facts & bytes) != 0)):
                    cause.value = _load_cause(agent, store, kind, flags, access.scalar)
                for raced in branches((load.facts & RACED) != 0):
                    if not raced:
                        _note_load(agent, load, sequence, agent.owner | flags | bytes)
                        continue
                    is_this = ((load.facts & OWNER) == agent.owner) & (load.sequence == sequence)
                    with when(is_this & (agent.shared.replaying != 0)):
                        cause.value = I64(Cause.UNORDERED)
                        other.value = Cell.row(array.earlier_stores, index).pointer.address
                with when(cause.value != 0):
                    agent.note(
                        plan.record,
                        cause.value,
                        lane,
                        word,
                        Cell(Pointer.from_address(other.value)),
                    )
                    found.value |= plan.count == 0
                    _taint(frame, plan, slot, lane, word)
    with when(found.value):
        frame.report(plan.record)


def _load_cause(agent: _Agent, store: Cell, kind: str | None, flags: Vec, scalar: bool) -> Vec:
    facts, cause = store.facts, agent.cause(store, is_store=True)
    is_foreign, by_sync = agent.is_foreign(facts), (facts & _SYNC) != 0
    if kind is None:
        stale = is_foreign & ((facts & CACHED) != 0) & ((flags & COHERENT) == 0)
        if not scalar:
            cause = where(
                (cause == 0) & stale & (agent.clock.invalidated == 0), Cause.NO_INVALIDATE, cause
            )
        cause = where(((facts & ATOMIC) != 0) & (cause == Cause.IN_FLIGHT), 0, cause)
    elif kind == "poll":
        cause = where(by_sync & ~is_foreign, 0, cause)
    else:
        counts = is_foreign & (cause == Cause.IN_FLIGHT) if kind == "data" else BOOL(False)
        cause = where(by_sync & ~counts, 0, cause)
    return where((facts & REPEATED) != 0, 0, cause)


def _note_load(agent: _Agent, cell: Cell, sequence: Vec, facts: Vec) -> None:
    """A word keeps one load: the oldest that is not known to be done."""
    is_kept = Variable(BOOL(False))
    with when(agent.is_other(cell.facts)):
        is_kept.value = agent.cause(cell, is_store=False) != 0
    for kept in branches(is_kept.value):
        if kept:
            with when(agent.is_foreign(cell.facts) & ((cell.facts & REPEATED) == 0)):
                cell.facts |= REPEATED
        else:
            _fill(cell, sequence, facts | (cell.facts & REPEATED), agent.owner)


def _taint(frame: Frame, plan: TaintPlan, slot: Slot, lane: Vec, word: Vec) -> None:
    number = maximum(word - slot.pointers.word(lane), 0) // WORD
    with when(number < plan.count):
        shadow = frame.shadow().wave + (plan.offset + (number * slot.lanes + lane) * 4)
        shadow.store(shadow.load(U32) | plan.bits.to(U32))
        (frame.wave + plan.origins).set_word(number, plan.origin)


@Handler
def fence(frame: Frame, kind: str, writebacks: Vec) -> None:
    clock, count = own_clock(frame), Workgroup(frame.header.workgroup).shared + writebacks
    if kind == "invalidate":
        clock.invalidated = clock.acquired
    else:
        count.set_word(0, count.word(0) + 1)


@Handler
def release(frame: Frame, rules: GlobalRules, writebacks: Vec) -> None:
    """Workgroups release one at a time, in the order of the grid."""
    agent = _Agent(frame, rules)
    with when(agent.shared.releases.address == 0):
        frame.stop(Status.REQUEST, RELEASES, again=True)
    clock, record = note_own_progress(frame, rules.queues), agent.release_of(agent.number)
    with when(record.workgroup < agent.number):
        record.pointer.fill(U8(0), clock_size(agent.workgroup.wave_count))
        record.workgroup = agent.number
    with when(record.workgroup == agent.number):
        record.writebacks = agent.writebacks(writebacks)
        for wave in loop(agent.workgroup.wave_count):
            known, released = clock.of(wave), Progress.row(record.waves, wave)
            done, issued = known.done.load(I64, QUEUES), known.issued.load(I64, QUEUES)
            if rules.in_order:  # Its own wait then covers the stores of the waves that it has met.
                done = where(wave == frame.header.number, done, issued)
            released.done.store(maximum(released.done.load(I64, QUEUES), done))
            released.issued.store(maximum(released.issued.load(I64, QUEUES), issued))
