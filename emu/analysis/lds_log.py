"""A ring of one wave's latest LDS accesses, and the bytes that each touches."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from emu.analysis.ordering import VectorClock, arrival_word, barrier_place
from emu.analysis.scoreboard import is_after
from emu.jit.context import cpu
from emu.jit.flow import branches, loop, when
from emu.jit.memory import Pointer, constant_table, stack
from emu.jit.struct import Array, Integer, Struct
from emu.jit.vector import I64, U8, U32, U64, Vec, maximum, trailing_zeros, where
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.instruction import Access
from emu.simt.memory.regions import RANK_SHIFT
from emu.simt.memory.slots import Slot
from emu.simt.passes import ArenaLayout
from emu.simt.steps import Frame

KINDS = ["read", "write", "atomic"]
WIDEST = 16  # Bytes that a lane can touch.

_ENTRIES, _MOST_LANES = 1024, 64
_UNROLLED = 4


def lds_accesses(node: Node) -> list[Access]:
    return [x for x in node.instruction.accesses if x.may_be_lds]


def width_of(size: int) -> int:
    return max(1 << (size - 1).bit_length(), 4)


class LogEntry(Struct):
    sequence = Integer()
    kind = Integer()
    barrier = Integer()  # If not 0, the word of a clock that shows whether it is done,
    arrival = Integer()  # by being at least this.
    first_line = Integer()  # See `lds_lines.py`.
    end_line = Integer()
    padding = Array(2)
    lengths = Array(_MOST_LANES // 8)  # A byte for each lane,
    lds_offsets = Array(_MOST_LANES // 2)  # and 32 bits.

    @classmethod
    def of(cls, frame: Frame, access: Access, start: Pointer | None = None) -> "LogEntry":
        """The access that is in its slot now."""
        entry, slot = cls(start or stack(cls.nbytes)), Slot(frame, access)
        offsets = slot.pointers.load(U64, frame.lanes) - frame.header.window.address.view(U64)
        inside = offsets < frame.header.window_size
        entry.lds_offsets.store(where(inside, offsets.to(U32), 0))
        entry.lengths.store(where(inside, slot.lengths, 0).to(U8))
        entry.kind = KINDS.index(access.kind)
        return entry

    def is_pending(self, done: Pointer, clock: VectorClock) -> Vec:
        """For one who has this clock, and knows so much of its wave's queues to be `done`."""
        is_unseen = clock.pointer.word(self.barrier) < self.arrival
        return (self.sequence != 0) & where(
            self.barrier != 0, is_unseen, is_after(self.sequence, done)
        )

    def each_offset(self, frame: Frame, unrolled: int = _UNROLLED) -> Iterator[tuple[Vec, Vec]]:
        """Each lane and its offset in the window, which is 0 if it touches nothing there."""
        for first in loop(frame.lanes, step=unrolled):
            for lane in (first + number for number in range(unrolled)):
                yield lane, (self.lds_offsets + lane * 4).load(U32).to(I64)

    def touches(self, frame: Frame) -> Vec:
        return self.lengths.load(U8, frame.lanes).any()

    def pieces(
        self, frame: Frame, size: int = WIDEST, hot: bool = False
    ) -> Iterator[tuple[Vec, Vec, Vec]]:
        """Each lane, its offset, and a vector of about `size` bytes that marks its own."""
        masks = constant_table(np.tri(WIDEST + 1, WIDEST, -1, np.uint8) * 255)
        hot = hot and not cpu().quick
        is_ragged = (self.lengths.load(U8, frame.lanes) != WIDEST).any()
        for ragged in branches(is_ragged) if hot and size == WIDEST else [True]:
            for lane, offset in self.each_offset(frame, _UNROLLED if hot else 1):
                mask = masks + (self.lengths + lane).load(U8).to(I64) * WIDEST
                yield lane, offset, mask.load(U8, width_of(size)) if ragged else U8(255, WIDEST)


class _Ends(Struct):
    """Entries from the tail up to the head are kept. Both count on past the ring's end."""

    head = Integer()
    tail = Integer()


def fail_at_first(frame: Frame, wrong: Vec, lane: Vec, offset: Vec) -> None:
    """Notes the lane and the first wrong byte of a piece, if there is one."""
    with when(wrong.any()):
        frame.report(lane, offset + trailing_zeros((wrong != 0).packed).to(I64))


class AccessLog(NamedTuple):
    """Offsets in the wave. If it `restarts`, it counts from 0 again whenever it is empty."""

    ends: int
    ring: int
    restarts: bool

    @classmethod
    def reserve(cls, layout: ArenaLayout, restarts: bool = True) -> "AccessLog":
        ends = layout.in_each_wave(_Ends.nbytes)
        return cls(ends, layout.in_each_wave(_ENTRIES * LogEntry.nbytes, cleared=False), restarts)

    def append(self, frame: Frame, access: Access, sequence: Vec, is_counted: bool) -> LogEntry:
        ends = _Ends(frame.wave + self.ends)
        head = ends.head
        ends.head, ends.tail = head + 1, maximum(ends.tail, head + 1 - _ENTRIES)
        entry = LogEntry.of(frame, access, self._entry(frame.wave, head).pointer)
        entry.sequence, entry.barrier = sequence, 0
        if is_counted:
            header, workgroup = frame.header, frame.workgroup
            rank, offset = header.completes_at >> RANK_SHIFT, header.completes_at % 2**RANK_SHIFT
            place = barrier_place(where(header.rank_bits != 0, rank & 15, header.rank), offset)
            entry.barrier = arrival_word(workgroup, place)
            entry.arrival = workgroup.lds_arrivals + 1
        return entry

    def take_back(self, wave: Pointer) -> None:
        _Ends(wave + self.ends).head -= 1

    def first(self, wave: Pointer) -> Vec:
        return _Ends(wave + self.ends).tail

    def since(self, wave: Pointer, first: Vec) -> Iterator[tuple[Vec, LogEntry]]:
        return ((x, self._entry(wave, x)) for x in loop(_Ends(wave + self.ends).head, first))

    def is_full(self, wave: Pointer) -> Vec:
        ends = _Ends(wave + self.ends)
        return ends.head - ends.tail == _ENTRIES

    def oldest(self, wave: Pointer) -> LogEntry:
        return self._entry(wave, _Ends(wave + self.ends).tail)

    def recent(self, wave: Pointer, age: int) -> LogEntry:
        return self._entry(wave, _Ends(wave + self.ends).head - age)

    def sweep(self, wave: Pointer) -> Iterator[LogEntry]:
        """Each kept entry. Those whose sequence number the loop's body sets to 0 are dropped."""
        ends = _Ends(wave + self.ends)
        for number in loop(ends.head, ends.tail):
            entry = self._entry(wave, number)
            with when(entry.sequence != 0):
                yield entry
            with when((entry.sequence == 0) & (number == ends.tail)):
                ends.tail = number + 1
        if self.restarts:  # That keeps it in the cache.
            with when(ends.tail == ends.head):
                ends.head = ends.tail = 0

    def touching(self, wave: KernelWave, byte: int) -> Iterator[Any]:
        """The entry of each kept access to a byte, newest first."""
        ends, lanes = _Ends.at(wave.address + self.ends), wave.registers.lanes
        for number in reversed(range(ends.tail, ends.head)):
            entry = LogEntry.at(wave.address + self.ring + number % _ENTRIES * LogEntry.nbytes)
            distances = np.uint32(byte) - np.frombuffer(entry.lds_offsets, np.uint32, lanes)
            if entry.sequence and (distances < np.frombuffer(entry.lengths, np.uint8, lanes)).any():
                yield entry

    def _entry(self, wave: Pointer, number: Vec) -> LogEntry:
        return LogEntry.row(wave + self.ring, number & (_ENTRIES - 1))
