"""The handlers that hold each word of a global access against its cells in shadow memory."""

from collections.abc import Iterator
from typing import Literal

from emu.analysis.global_order import (
    MOST_WRITEBACKS,
    SYNC,
    AccessingWave,
    Cause,
    Conflict,
    GlobalRules,
)
from emu.analysis.global_shadows import (
    ATOMIC,
    BYTES,
    CACHED,
    COHERENT,
    FLAG,
    LOADS,
    OWNER,
    PAGE_WORDS,
    RACED,
    RELEASED,
    RELEASES,
    REPEATED,
    STORES,
    WATCH,
    WORD,
    WRITEBACKS_SHIFT,
    Cell,
    ShadowPage,
    WatchedArray,
)
from emu.analysis.ordering import note_own_progress, own_clock
from emu.analysis.scoreboard import GROUP, is_after
from emu.jit.context import cpu
from emu.jit.flow import branches, each_set_bit, loop, when
from emu.jit.memory import Pointer, Variable
from emu.jit.struct import Address, Integer, Struct
from emu.jit.vector import (
    BOOL,
    I64,
    U8,
    U32,
    U64,
    Vec,
    concatenate,
    constants,
    maximum,
    minimum,
    trailing_zeros,
    where,
)
from emu.simt.instruction import Access
from emu.simt.memory.slots import Slot
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Handler

_CELLS = 4  # In a vector.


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


# A count, and the words of all lanes in two arrays.
PENDING_BYTES = 8 + 64 * 5 * 2 * _PendingWord.nbytes


def _words(slot: Slot, array: WatchedArray, left: Variable) -> Iterator[tuple[Vec, Vec, Vec, Vec]]:
    """Each lane that is `left`, and for each of its words: the address, the cell's number and the bytes."""
    first = array.start.view(I64) >> 2
    for lane in each_set_bit(left):
        start = slot.pointers.word(lane)
        stop = minimum(start + slot.length(lane), (array.start + array.size).view(I64))
        for word in loop(stop, start & -WORD, WORD):
            bytes = (1 << minimum(stop - word, WORD)) - (1 << maximum(start - word, 0))
            yield lane, word, (word >> 2) - first, bytes


def _repeating_lanes(slot: Slot, lanes: Vec) -> Vec:
    """Those that touch the same bytes as the first of `lanes`, as all do when they load a scalar."""
    first = trailing_zeros(lanes).to(I64)
    same = slot.pointers.load(I64, slot.lanes) == slot.pointers.word(first)
    same &= slot.lengths == slot.length(first).to(U32)
    return same.packed.to(U64) & lanes & (lanes - 1)


def _page(frame: Frame, array: WatchedArray, number: Vec, index: Vec, wanted: int) -> ShadowPage:
    """A word's page. The handler is run again if Python must first allocate the `wanted` cells."""
    index = index.view(U64) // PAGE_WORDS
    page = ShadowPage.row(array.pages, index.view(I64))
    with when((page.stores if wanted == STORES else page.loads).address == 0):
        frame.stop(WaveStatus.REQUEST, wanted, number, index, again=True)
    return page


def _cell(cells: Pointer, index: Vec) -> Cell:
    return Cell.row(cells, index & (PAGE_WORDS - 1))


def _fill(cell: Cell, sequence: Vec, facts: Vec, agent: AccessingWave) -> None:
    """A wave's earlier bytes of the word stay its own, unless a barrier or a flag has come between."""
    kept = Variable(I64(0))
    with when((cell.facts & OWNER) == agent.owner):
        is_recent = is_after(cell.sequence, agent.clock.of(agent.frame.header.number).issued)
        kept.value = cell.facts & (where(is_recent, I64(BYTES), 0) | RELEASED | CACHED)
    cell.sequence, cell.facts = sequence, facts | kept.value


def _store_facts(agent: AccessingWave, flags: Vec, writebacks: Vec) -> Vec:
    count = minimum(agent.writebacks(writebacks), MOST_WRITEBACKS)
    return agent.owner | flags | (count << WRITEBACKS_SHIFT)


def _claim_untouched(slot: Slot, array: WatchedArray, lanes: Vec, cell: Vec) -> Vec:
    """The usual store, whose neighbouring lanes write whole words for the first time.

    It fills their cells a vector at a time, and gives the lanes that are left.
    """
    pointers = slot.pointers.load(U64, slot.lanes)
    ends = (pointers + slot.lengths.to(U64)).shuffle([0, *range(slot.lanes - 1)])
    follows = (pointers == ends).packed.to(U64) & lanes & (lanes << 1)
    firsts, left = Variable(lanes & ~follows), Variable(lanes)
    for first in (lane.view(U64) for lane in each_set_bit(firsts)):
        last = first + trailing_zeros(~((follows >> first) >> 1))
        start = slot.pointers.word(first.view(I64))
        stop = slot.pointers.word(last.view(I64)) + slot.length(last.view(I64))
        index, count = (start >> 2) - (array.start.view(I64) >> 2), (stop - start) >> 2
        page = ShadowPage.row(array.pages, (index.view(U64) // PAGE_WORDS).view(I64))
        fits = ((start & (WORD - 1)) == 0) & (((stop - start) & (WORD * _CELLS - 1)) == 0)
        fits &= stop.view(U64) <= array.start + array.size
        fits &= (index & (PAGE_WORDS - 1)) + count <= PAGE_WORDS
        with when(fits & (page.stores.address != 0) & (page.loads.address == 0)):
            is_new, cells = Variable(BOOL(True)), _cell(page.stores, index).pointer
            for word in loop(count, step=_CELLS, unless=lambda: ~is_new.value):  # noqa: B023
                place = cells + word * Cell.nbytes
                is_new.value = ~place.load(I64, 2 * _CELLS).any()
                with when(is_new.value):
                    place.store(concatenate([cell] * _CELLS))
            with when(is_new.value):
                left.value &= ~((U64(2) << last) - (U64(1) << first))
    return left.value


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
    agent, slot = AccessingWave(frame, rules), Slot(frame, access)
    pending = frame.wave + rules.pending
    sequence = rules.queues.sequence_number(frame.wave, tag)
    facts = _store_facts(agent, flags, writebacks)
    pending.set_word(0, 0)
    branched_on = Variable(I64(0))
    for number, array, lanes in agent.arrays(slot):
        branched_on.value = (frame.wave + rules.branched_on).word(0)
        with when(array.pages.address == 0):
            frame.stop(WaveStatus.REQUEST, WATCH, number, again=True)
        if not (acquires or access.scalar or cpu().quick):
            cell = where(constants(BOOL, [True, False]), sequence, facts | BYTES)
            lanes = _claim_untouched(slot, array, lanes, cell)
        for lane, word, index, bytes in _words(slot, array, Variable(lanes)):
            page = _page(frame, array, number, index, STORES)
            loads = page.loads
            store, load = _cell(page.stores, index), _cell(loads, index)
            is_contested = Variable(agent.is_shared(store.facts) | acquires)
            cached = Variable(I64(0))
            with when(loads.address != 0):
                is_contested.value |= agent.is_shared(load.facts)
                cached.value = where(load.facts != 0, I64(CACHED), 0)
            for contested in branches(is_contested.value):
                if contested:
                    entry = _PendingWord.row(pending + 8, pending.word(0))
                    entry.store, entry.word = store.pointer, Pointer.from_address(word)
                    load_address = where(loads.address != 0, load.pointer.address, 0)
                    entry.load = Pointer.from_address(load_address)
                    entry.old, entry.lane = entry.word.load(U32), lane
                    entry.bytes = bytes | cached.value
                    pending.set_word(0, pending.word(0) + 1)
                else:
                    _fill(store, sequence, facts | bytes | cached.value, agent)
    frame.report_if(branched_on.value != 0)


@Handler
def settle(
    frame: Frame, rules: GlobalRules, acquires: bool, tag: Vec, flags: Vec, writebacks: Vec
) -> None:
    """After a store, when it is known which bytes it has changed."""
    pending, found = frame.wave + rules.pending, Variable(BOOL(False))
    for entry in (_PendingWord.row(pending + 8, number) for number in loop(pending.word(0))):
        agent, store, load = AccessingWave(frame, rules), Cell(entry.store), Cell(entry.load)
        earlier, cause = store.facts, Variable(I64(Cause.NONE))
        differs = entry.old.to(U32).view(U8) != entry.word.load(U8, WORD)
        changed = differs.packed.to(I64) & entry.bytes
        if acquires:
            agent.acquire_from(store)
        with when(agent.is_other(earlier) & ~_both_synchronise(flags, earlier)):
            cause.value = agent.cause(store, is_store=True)
            is_early_atomic = ((earlier & SYNC) != 0) & (cause.value != Cause.UNORDERED)
            cause.value = where(is_early_atomic, 0, cause.value)
        with when((cause.value != 0) & ((changed & earlier & BYTES) != 0) & ~found.value):
            agent.note(0, cause.value, entry.lane, entry.word.address, store)
            found.value = BOOL(True)
        with when(entry.load.address != 0), when((changed & load.facts & BYTES) != 0):
            _mark_if_raced(agent, load, flags)
        follows = agent.is_foreign(earlier) | ((earlier & RELEASED) != 0)
        is_chained = follows & ((flags & SYNC) != 0) & ((earlier & SYNC) != 0)
        repeats = agent.is_shared(earlier) & (changed == 0) & ((entry.bytes & earlier & BYTES) != 0)
        facts = _store_facts(agent, flags, writebacks) | entry.bytes
        facts |= where(is_chained, I64(RELEASED), 0)
        facts |= where(repeats & ~_both_synchronise(flags, earlier), I64(REPEATED), 0)
        _fill(store, rules.queues.sequence_number(frame.wave, tag), facts, agent)
    frame.report_if(found.value, 0)


def _mark_if_raced(agent: AccessingWave, load: Cell, flags: Vec) -> None:
    """For a load of bytes that a store has now changed. Another run shows whether it was used."""
    with when(~_both_synchronise(flags, load.facts)):
        agent.saw(((load.facts & REPEATED) != 0) & (agent.clock.acquired == 0))
        is_new = agent.is_other(load.facts) & ((load.facts & RACED) == 0)
        is_new &= agent.shared.replaying == 0
        with when(is_new), when(agent.cause(load, is_store=False) != 0):
            load.facts |= RACED
            agent.shared.raced_loads = 1
            agent.saw(agent.is_foreign(load.facts))


def _both_synchronise(flags: Vec, facts: Vec) -> Vec:
    """Whether one of two accesses is atomic, and the other is atomic too or may be a flag."""
    return ((flags & SYNC) != 0) & ((facts & SYNC) != 0) & (((flags | facts) & ATOMIC) != 0)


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
    """After a load. A load of kind "data" is coherent, but its value decides no branch."""
    agent, slot = AccessingWave(frame, rules), Slot(frame, access)
    plan = TaintPlan(Pointer.from_address(table))
    sequence, found = rules.queues.sequence_number(frame.wave, tag), Variable(BOOL(False))
    for number, array, lanes in agent.arrays(slot, for_load=True):
        with when(array.was_read.word(0) == 0):
            array.was_read.store_release(I64(1))
        with when((array.pointer + WatchedArray.offsets["pages"]).load_acquire() != 0):
            skipped = Variable(_repeating_lanes(slot, lanes))  # Unless there is a race to mark.
            left = Variable(lanes & ~skipped.value)
            for lane, word, index, bytes in _words(slot, array, left):
                page = _page(frame, array, number, index, LOADS)
                store, load = _cell(page.stores, index), _cell(page.loads, index)
                cause, other = Variable(I64(Cause.NONE)), Variable(store.pointer.address)
                if acquires and kind != "poll":
                    agent.acquire_from(store)
                with when(agent.is_other(store.facts) & ((store.facts & bytes) != 0)):
                    cause.value = _load_cause(agent, store, kind, flags, access.scalar)
                    with when((cause.value != 0) & ((store.facts & CACHED) != 0)):
                        cause.value = where(_is_unchanged(page, index, word, bytes), 0, cause.value)
                for raced in branches((load.facts & RACED) != 0):
                    if not raced:
                        _note_load(agent, load, sequence, agent.owner | flags | bytes)
                        continue
                    with when(agent.shared.replaying != 0):
                        later = _cell(page.earlier_stores, index)
                        races = ((load.facts & OWNER) == agent.owner) & (load.sequence == sequence)
                        if not rules.synchronises:  # So do this word's loads that were not kept.
                            races |= agent.is_foreign(later.facts) & ((later.facts & bytes) != 0)
                        with when(races & (cause.value == 0)):
                            cause.value, other.value = I64(Cause.UNORDERED), later.pointer.address
                with when(cause.value != 0):
                    left.value, skipped.value = left.value | skipped.value, U64(0)
                    at_once = (cause.value == Cause.UNFENCED) | (plan.count == 0)
                    record, cell = where(at_once, 0, plan.record), Pointer.from_address(other.value)
                    agent.note(record, cause.value, lane, word, Cell(cell))
                    found.value |= at_once
                    with when(~at_once):
                        Conflict.row(frame.wave + rules.conflicts, record).load = sequence
                        _taint(frame, plan, slot, lane, word)
    frame.report_if(found.value, 0)


def _is_unchanged(page: ShadowPage, index: Vec, word: Vec, bytes: Vec) -> Vec:
    """A load gives the same before and after a store that only puts back what was read."""
    same, now = Variable(BOOL(True)), Pointer.from_address(word)
    before = page.original + (index & (PAGE_WORDS - 1)) * WORD
    for byte in loop(WORD):
        with when(((bytes >> byte) & 1) != 0):
            same.value &= (now + byte).load(U8) == (before + byte).load(U8)
    return same.value


def _load_cause(
    agent: AccessingWave, store: Cell, kind: str | None, flags: Vec, scalar: bool
) -> Vec:
    facts, cause = store.facts, Variable(agent.cause(store, is_store=True))
    is_foreign, by_sync, clock = agent.is_foreign(facts), (facts & SYNC) != 0, agent.clock
    in_flight = cause.value == Cause.IN_FLIGHT
    if kind is None:
        if agent.rules.synchronises and not scalar:
            is_cached = ((flags & COHERENT) == 0) & (clock.invalidated < clock.acquired)
            with when(is_foreign & is_cached & (cause.value == 0)):
                stale = where((facts & CACHED) != 0, I64(Cause.NO_INVALIDATE), Cause.UNFENCED)
                cause.value = where(agent.cause(store, False, clock.invalidated) != 0, stale, 0)
        is_excused = ((facts & ATOMIC) != 0) & in_flight & ~is_foreign
    elif kind == "poll":
        is_excused = by_sync & ~is_foreign
    else:
        is_announced = is_foreign & in_flight & ((facts & FLAG) != 0) & (kind == "data")
        is_excused = by_sync & ~is_announced
    # It may follow another store of the same value.
    is_excused |= ((facts & REPEATED) != 0) & (~is_foreign | (clock.acquired != 0))
    return where(is_excused, 0, cause.value)


def _note_load(agent: AccessingWave, cell: Cell, sequence: Vec, facts: Vec) -> None:
    """A word keeps one load: the oldest that is not known to be done."""
    is_kept = Variable(BOOL(False))
    with when(agent.is_other(cell.facts)):
        is_kept.value = agent.cause(cell, is_store=False) != 0
    for kept in branches(is_kept.value):
        if kept:
            with when(agent.is_foreign(cell.facts) & ((cell.facts & REPEATED) == 0)):
                cell.facts |= REPEATED
        else:
            _fill(cell, sequence, facts | (cell.facts & REPEATED), agent)


def _taint(frame: Frame, plan: TaintPlan, slot: Slot, lane: Vec, word: Vec) -> None:
    number = maximum(word - slot.pointers.word(lane), 0) // WORD
    with when(number < plan.count):
        shadow = frame.shadow().wave + (plan.offset + (number * slot.lanes + lane) * 4)
        shadow.store(shadow.load(U32) | plan.bits.to(U32))
        (frame.wave + plan.origins).set_word(number, plan.origin)


@Handler
def fence(frame: Frame, rules: GlobalRules, kind: str, tag: Vec | None, writebacks: Vec) -> None:
    """With a `tag` it takes a place in a queue, and has been committed there."""
    clock, count = own_clock(frame), frame.workgroup.shared + writebacks
    if kind == "invalidate":
        clock.invalidated = clock.acquired
        return
    count.set_word(0, count.word(0) + 1)
    if tag is not None:
        sequence = rules.queues.sequence_number(frame.wave, tag) - GROUP
        (frame.wave + rules.last_writeback).store(sequence)


@Handler
def release(frame: Frame, rules: GlobalRules, tag: Vec, writebacks: Vec) -> None:
    """After the access is committed."""
    agent = AccessingWave(frame, rules)
    sequence = rules.queues.sequence_number(frame.wave, tag) - GROUP
    with when(agent.shared.releases.address == 0):
        frame.stop(WaveStatus.REQUEST, RELEASES, again=True)
    clock, count = note_own_progress(frame, rules.queues), agent.writebacks(writebacks)
    last = (frame.wave + rules.last_writeback).word(0)
    count -= is_after(last, rules.queues.done(frame.wave)).to(I64)
    agent.releases_of(agent.number).add(clock, frame.header.number, sequence, count, rules.in_order)
