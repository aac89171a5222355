"""A coarse summary of the LDS accesses that the running wave does not know to be done.

Where each wave knows something else, exact marks would have to be made anew at every turn. But most
accesses lie far from all such work, and a byte for each line of 128 bytes shows that.
"""

from collections.abc import Iterator
from typing import NamedTuple

from emu.analysis.lds_log import KINDS, AccessLog, LogEntry
from emu.analysis.ordering import own_clock
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, Variable, round_up
from emu.jit.vector import BOOL, I64, U8, U32, Vec, lowest, maximum, where
from emu.simt.passes import ArenaLayout
from emu.simt.steps import Frame, lane_numbers

_LOG_LINE, _CHUNK = 7, 32


class LineSummary(NamedTuple):
    """Of one log of each wave. The window has `total` lines, and each LDS in it `each`.

    The others are offsets: `owner` and `table` in the first peer, and `known` in each wave. That has, for
    each peer, how many of its log's first entries are known to be done.
    """

    log: AccessLog
    each: int
    total: int
    owner: int
    table: int
    known: int

    @classmethod
    def reserve(cls, layout: ArenaLayout, log: AccessLog, workgroups: int) -> "LineSummary":
        each = round_up(layout.lds_pitch >> _LOG_LINE, _CHUNK)
        owner, table = layout.in_each_wave(8), layout.in_each_wave(each * workgroups, cleared=False)
        known = layout.in_each_wave(8 * workgroups * layout.shape.workgroup_waves)
        return cls(log, each, each * workgroups, owner, table, known)

    def outdate(self, frame: Frame) -> None:
        (first_peer(frame) + self.owner).set_word(0, 0)

    def note_lines(self, frame: Frame, entry: LogEntry) -> None:
        offsets = entry.lds_offsets.load(U32, frame.lanes)
        lengths = entry.lengths.load(U8, frame.lanes)
        first = lowest(where(lengths != 0, offsets, 2**32 - 1))
        last = ~lowest(where(lengths != 0, ~(offsets + lengths.to(U32) - 1), 2**32 - 1))
        pitch, lines = frame.workgroup.lds_pitch.to(U32), []
        for offset in first, last:
            rank = offset // pitch if self.total > self.each else U32(0)
            lines.append(rank * self.each + ((offset - rank * pitch) >> _LOG_LINE))
        entry.first_line, entry.end_line = lines[0], where(first <= last, lines[1] + 1, 0)

    def meets(self, frame: Frame, entry: LogEntry, kinds: list[str]) -> Vec:
        """Whether another wave's access of such a kind, not known to be done, may share a byte with it."""
        owner, met = first_peer(frame) + self.owner, Variable(BOOL(False))
        with when(owner.word(0) != frame.header.number + 1):
            owner.store(frame.header.number + 1)
            self._summarise(frame)
        bits = sum(1 << KINDS.index(kind) for kind in kinds)
        for place, inside in self._chunks(frame, entry):
            met.value |= (inside & ((place.load(U8, _CHUNK) & bits) != 0)).any()
        return met.value

    def _summarise(self, frame: Frame) -> None:
        clock, header = own_clock(frame), frame.header
        (first_peer(frame) + self.table).fill(U8(0), I64(self.total))
        for wave in frame.workgroup.peers(header):
            with when(wave.number != header.number):
                known = frame.wave + self.known + (wave.number - header.first_peer) * 8
                known.store(maximum(known.word(0), self.log.first(wave.pointer)))
                for number, entry in self.log.since(wave.pointer, known.word(0)):
                    is_pending = entry.is_pending(clock.of(wave.number).done, clock)
                    with when(is_pending):
                        bit = (1 << entry.kind).to(U8)
                        for place, inside in self._chunks(frame, entry):
                            place.store(place.load(U8, _CHUNK) | where(inside, bit, 0))
                    with when(~is_pending & (number == known.word(0))):
                        known.store(number + 1)

    def _chunks(self, frame: Frame, entry: LogEntry) -> Iterator[tuple[Pointer, Vec]]:
        first, end = entry.first_line, entry.end_line
        for start in loop(end, first & -_CHUNK, _CHUNK):
            lines = lane_numbers(_CHUNK) + start.to(U32)
            yield (
                first_peer(frame) + self.table + start,
                (lines >= first.to(U32)) & (lines < end.to(U32)),
            )


def first_peer(frame: Frame) -> Pointer:
    return frame.workgroup.wave(frame.header.first_peer).pointer
