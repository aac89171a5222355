"""Whether an earlier access to global memory happens before the running wave's, and if not, why."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from emu.analysis.global_releases import WorkgroupReleases
from emu.analysis.global_shadows import (
    ATOMIC,
    COHERENT,
    FLAG,
    OWNER,
    RELEASED,
    REPEATED,
    WAVE_SHIFT,
    WORKGROUP_SHIFT,
    WRITEBACKS_SHIFT,
    Cell,
    SharedShadows,
    WatchedArray,
)
from emu.analysis.ordering import SOURCES, Progress, own_clock
from emu.analysis.scoreboard import QueueState, is_after, queue_of
from emu.jit.flow import loop, when
from emu.jit.memory import Variable
from emu.jit.struct import Integer, Struct
from emu.jit.vector import BOOL, I64, U64, Vec, minimum, where
from emu.simt.memory.slots import Slot
from emu.simt.steps import Frame
from emu.simt.workgroup import GridState

CONFLICTS = 32  # Records in each wave, which loads share. What is reported at once uses the first.
SYNC = ATOMIC | FLAG
MOST_WRITEBACKS = (1 << (WORKGROUP_SHIFT - WRITEBACKS_SHIFT)) - 1


class Cause(IntEnum):
    """Why an earlier access does not happen before this one."""

    NONE = 0
    UNORDERED = 1
    IN_FLIGHT = 2
    NO_WRITEBACK = 3
    NO_INVALIDATE = 4
    UNFENCED = 5  # The same, for a word that was not read before.


class GlobalRules(NamedTuple):
    """Offsets in the wave, the target's `MemoryModel`, and whether the kernel has any acquire."""

    queues: QueueState
    conflicts: int
    pending: int
    last_writeback: int
    branched_on: int  # 1 more than the index of a racing load that has decided a branch, or 0.
    in_order: bool
    needs_writeback: bool
    late_queue: int
    synchronises: bool


class Conflict(Struct):
    cause = Integer()
    lane = Integer()
    word = Integer()  # Its address on the host.
    load = Integer()  # The sequence number of a load whose value it has made undefined.
    sequence = Integer()  # These two are the other access's cell.
    facts = Integer()


class AccessingWave:
    """The running wave, as one of its accesses sees the others."""

    def __init__(self, frame: Frame, rules: GlobalRules) -> None:
        self.frame, self.rules, self.workgroup = frame, rules, frame.workgroup
        self.shared = SharedShadows(GridState(self.workgroup.grid).monitor)
        self.clock, self.number = own_clock(frame), (self.workgroup.number % 2**29) + 1
        self.owner = (self.number << WORKGROUP_SHIFT) | (frame.header.number << WAVE_SHIFT)

    def is_other(self, facts: Vec) -> Vec:
        return (facts != 0) & ((facts & OWNER) != self.owner)

    def is_shared(self, facts: Vec) -> Vec:
        return (facts != 0) & ((facts & (OWNER | REPEATED)) != self.owner)

    def is_foreign(self, facts: Vec) -> Vec:
        return (facts != 0) & ((facts >> WORKGROUP_SHIFT) != self.number)

    def writebacks(self, offset: Vec) -> Vec:
        return (self.workgroup.shared + offset).word(0)

    def releases_of(self, number: Vec) -> WorkgroupReleases:
        return WorkgroupReleases(self.shared, self.workgroup, number)

    def cause(self, cell: Cell, is_store: bool, latest: Vec | None = None) -> Vec:
        """For another wave's cell. Only a store needs to be done: a load has its value by then.

        Releases after the time `latest` do not count.
        """
        rules, facts, cause = self.rules, cell.facts, Variable(I64(Cause.UNORDERED))
        wave, number = wave_of(facts), facts >> WORKGROUP_SHIFT

        def judge(known: Progress, must_be_done: Vec) -> None:
            with when(~is_after(cell.sequence, known.issued)):
                in_flight = must_be_done & is_after(cell.sequence, known.done)
                cause.value = where(in_flight, I64(Cause.IN_FLIGHT), Cause.NONE)

        with when(~self.is_foreign(facts)):
            is_late = BOOL(not rules.in_order) | (queue_of(cell.sequence) == rules.late_queue)
            judge(self.clock.of(wave), BOOL(is_store) & is_late)
        if not rules.synchronises:
            return cause.value
        time = self.clock.sources.word(number % SOURCES)
        time = time if latest is None else minimum(time, latest)
        with when(self.is_foreign(facts) & (time != 0)):
            releases = self.releases_of(number)
            cause.value = where(releases.are_forgotten, Cause.NONE, cause.value)
            exists, release = releases.last_until(time)
            with when(exists):
                is_flag = (release.wave == wave) & (release.sequence == cell.sequence)
                judge(release.clock.of(wave), ~is_flag & is_store)
                if is_store and rules.needs_writeback:
                    before = (facts >> WRITEBACKS_SHIFT) & MOST_WRITEBACKS
                    dirty = ((facts & COHERENT) == 0) & (release.writebacks <= before)
                    cause.value = where(dirty & (cause.value == 0), Cause.NO_WRITEBACK, cause.value)
        return cause.value

    def acquire_from(self, flag: Cell) -> None:
        facts = flag.facts
        follows = self.is_foreign(facts) & ((facts & SYNC) != 0)
        is_chained = (facts & RELEASED) != 0
        with when((follows | is_chained) & (self.shared.releases.address != 0)):
            releases = self.releases_of(facts >> WORKGROUP_SHIFT)
            releases.acquire(self.clock, wave_of(facts), flag.sequence, is_chained)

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
            is_input = (array.was_read.word(0) != 0) & (array.pages.address == 0)
            with when(~is_input if for_load else BOOL(True)):
                offsets = slot.pointers.load(U64, slot.lanes) - array.start
                inside = (slot.lengths != 0) & (offsets < array.size)
                with when(inside.any()):
                    yield number, array, inside.packed.to(U64)


def wave_of(facts: Vec) -> Vec:
    return (facts & ((1 << WRITEBACKS_SHIFT) - 1)) >> WAVE_SHIFT
