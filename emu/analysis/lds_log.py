"""A ring of one wave's latest LDS accesses, and the bytes that each touches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emu.amd.loader.walk import Line
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, constant_table, stack
from emu.jit.vector import I64, U8, U32, U64, Vec, maximum, trailing_zeros, where
from emu.simt.arena import KernelWave
from emu.simt.instruction import Access
from emu.simt.memory.slots import Slot
from emu.simt.passes import ArenaLayout
from emu.simt.state import Header
from emu.simt.steps import Frame

KINDS = ("read", "write", "atomic")
WIDEST = 16  # Bytes that a lane can touch.

_ENTRIES = 1024
_RECORD = np.dtype(
    [("ticket", "i8"), ("kind", "i8"), ("", "V48"), ("lengths", "u1", 64), ("offsets", "u4", 64)]
)
_HEAD, _TAIL = range(2)


def lds_accesses(line: Line) -> list[Access]:
    """Those that may touch LDS. Scratch shares their space, but is never reached by flat_."""
    flat = line.decoded.name.startswith("flat_")
    return [x for x in line.decoded.accesses if x.space == "lds" or flat]


def width_of(size: int) -> int:
    return max(1 << (size - 1).bit_length(), 4)


class LogEntry(NamedTuple):
    start: Pointer
    lanes: int

    @classmethod
    def of(cls, frame: Frame, access: Access, start: Pointer | None = None) -> "LogEntry":
        """The access that is in its slot now."""
        entry, slot = cls(start or stack(_RECORD.itemsize), frame.lanes), Slot(frame, access)
        offsets = slot.pointers.load(U64, frame.lanes) - frame.wave.word(Header.LDS).view(U64)
        inside = offsets < frame.wave.word(Header.LDS_SIZE).view(U64)
        entry._field("offsets").store(where(inside, offsets.to(U32), 0))
        entry._field("lengths").store(where(inside, slot.lengths, 0).to(U8))
        entry._field("kind").store(I64(KINDS.index(access.kind)))
        return entry

    @property
    def ticket(self) -> Vec:
        return self.start.word(0)

    @property
    def kind(self) -> Vec:
        return self._field("kind").load(I64)

    @property
    def touches(self) -> Vec:
        return self._field("lengths").load(U8, self.lanes).any()

    def pieces(self, size: int = WIDEST, unrolled: int = 1) -> Iterator[tuple[Vec, Vec, Vec]]:
        """Each lane, its offset in LDS, and a vector of about `size` bytes that marks its own."""
        masks = constant_table(np.tri(WIDEST + 1, WIDEST, -1, np.uint8) * 255)
        for first in loop(self.lanes, step=unrolled):
            for lane in (first + number for number in range(unrolled)):
                length = (self._field("lengths") + lane).load(U8).to(I64)
                offset = (self._field("offsets") + lane * 4).load(U32).to(I64)
                yield lane, offset, (masks + length * WIDEST).load(U8, width_of(size))

    def _field(self, name: str) -> Pointer:
        assert _RECORD.fields
        return self.start + _RECORD.fields[name][1]


def fail_at_first(frame: Frame, wrong: Vec, lane: Vec, offset: Vec) -> None:
    """Notes the lane and the first wrong byte of a piece, if there is one."""
    with when(wrong.any()):
        frame.fail(lane, offset + trailing_zeros((wrong != 0).packed).to(I64))


class AccessLog(NamedTuple):
    """Entries from the tail up to the head are kept. Both count on past the ring's end."""

    ends: int
    ring: int

    @classmethod
    def reserve(cls, layout: ArenaLayout) -> "AccessLog":
        return cls(
            layout.in_each_wave(16), layout.in_each_wave(_ENTRIES * _RECORD.itemsize, cleared=False)
        )

    def append(self, frame: Frame, access: Access, ticket: Vec) -> LogEntry:
        ends = frame.wave + self.ends
        head = ends.word(_HEAD)
        ends.set_word(_HEAD, head + 1)
        ends.set_word(_TAIL, maximum(ends.word(_TAIL), head + 1 - _ENTRIES))
        entry = LogEntry.of(frame, access, self._entry(frame, frame.wave, head).start)
        entry.start.set_word(0, ticket)
        return entry

    def is_full(self, wave: Pointer) -> Vec:
        return (wave + self.ends).word(_HEAD) - (wave + self.ends).word(_TAIL) == _ENTRIES

    def oldest(self, frame: Frame) -> LogEntry:
        return self._entry(frame, frame.wave, (frame.wave + self.ends).word(_TAIL))

    def recent(self, frame: Frame, age: int) -> LogEntry:
        return self._entry(frame, frame.wave, (frame.wave + self.ends).word(_HEAD) - age)

    def sweep(self, frame: Frame, wave: Pointer) -> Iterator[LogEntry]:
        """Each kept entry. Those whose ticket the loop's body sets to 0 are dropped."""
        ends = wave + self.ends
        for number in loop(ends.word(_HEAD), ends.word(_TAIL)):
            entry = self._entry(frame, wave, number)
            with when(entry.ticket != 0):
                yield entry
            with when((entry.ticket == 0) & (number == ends.word(_TAIL))):
                ends.set_word(_TAIL, number + 1)
        with when(ends.word(_TAIL) == ends.word(_HEAD)):  # Starting again keeps it in the cache.
            ends.store(I64(0, 2))

    def touching(self, wave: KernelWave, byte: int) -> list[tuple[int, str]]:
        """The ticket and the kind of each kept access to a byte, newest first."""
        head, tail = wave.array(self.ends, "i8", 2)
        kept = wave.array(self.ring, _RECORD, _ENTRIES)[
            np.arange(head - 1, tail - 1, -1) % _ENTRIES
        ]
        lanes = slice(wave.target.lanes)
        covers = (np.uint32(byte) - kept["offsets"][:, lanes] < kept["lengths"][:, lanes]).any(1)
        return [(int(x["ticket"]), KINDS[x["kind"]]) for x in kept[covers] if x["ticket"]]

    def _entry(self, frame: Frame, wave: Pointer, number: Vec) -> LogEntry:
        return LogEntry(
            wave + ((number & _ENTRIES - 1) * _RECORD.itemsize + self.ring), frame.lanes
        )
