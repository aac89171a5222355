"""Slots, and the checks that turn addresses into pointers. No other code makes a pointer."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from emu.jit.flow import loop, until, when
from emu.jit.memory import Pointer, Variable, stack
from emu.jit.vector import I64, U32, U64, Type, Vec, where
from emu.simt.instruction import Access
from emu.simt.memory import regions
from emu.simt.memory.regions import (
    HOSTCALL,
    PRIVATE_APERTURE,
    RANK_SHIFT,
    SHARED_APERTURE,
    RegionRow,
)
from emu.simt.state import SINK, SLOT_SIZE, SLOTS, ZEROS, WaveState, WaveStatus
from emu.simt.steps import Frame, Handler, Step, first_lane, lane_numbers
from emu.simt.workgroup import BarrierState

_MASKED, _REACH = 0x7FFF_FFFF, 0x1_0000  # Triton's LDS address for a lane that takes no part.
VERBS = {"read": "reads", "write": "writes", "atomic": "updates"}
_NO_RANK = ", but the cluster has none of that rank. Its size is set with `cluster`."
_EXITED = ", which has exited. Let each wait at a cluster barrier before it exits."
_SIZES = {
    "LDS": "the workgroup's LDS ends at address {3}. To add dynamic LDS, pass `lds`.",
    "scratch": "each lane has {3:,} bytes of scratch.",
}
_POINTERS, _LENGTHS = 512, 1024  # Offsets in a slot, which starts with the addresses.


class Slot:
    """For each lane: its address, its pointer, and how many bytes it moves."""

    def __init__(self, frame: Frame, access: Access) -> None:
        self.lanes = 1 if access.scalar else frame.lanes
        start = frame.wave + (SLOTS + SLOT_SIZE * access.slot)
        self.addresses, self.pointers, self._lengths = start, start + _POINTERS, start + _LENGTHS
        self.nowhere = (frame.wave + (ZEROS if access.kind == "read" else SINK)).address.view(U64)

    @property
    def lengths(self) -> Vec:
        return self._lengths.load(U32, self.lanes)

    def length(self, lane: Vec) -> Vec:
        return (self._lengths + lane * 4).load(U32).to(I64)

    def each_lane(self) -> Iterator[Vec]:
        """A loop over the lanes that take part."""
        for lane in loop(self.lanes):
            with when(self.length(lane) != 0):
                yield lane

    def in_turn(self, type: Type, access: Callable[[Vec, Pointer], Vec]) -> Vec:
        """What `access(lane, pointer)` gives for each lane that takes part, and 0 for the others."""
        found = stack(type.size * self.lanes)
        found.store(type(0, self.lanes))
        for lane in self.each_lane():
            (found + lane * type.size).store(access(lane, self.pointers.pointer(lane)))
        return found.load(type, self.lanes)

    def is_misaligned(self, size: int) -> Vec:
        pointers = self.pointers.load(U64, self.lanes)
        return ((self.lengths != 0) & ((pointers & (size - 1)) != 0)).any()

    def set(self, place: Pointer, values: Vec, lengths: Vec) -> None:
        place.store(values.broadcast(self.lanes))
        self._lengths.store(lengths.broadcast(self.lanes))


def last_pointer(state: WaveState) -> int:
    """For Python: that of the first lane which took part in the wave's last access."""
    lengths = state.array(SLOTS + _LENGTHS, np.uint32, state.registers.lanes)
    return int(state.array(SLOTS + _POINTERS, np.int64, len(lengths))[(lengths != 0).argmax()])


def taking_part(frame: Frame, access: Access) -> Vec:
    return (frame.active_mask != 0).broadcast(frame.lanes) if access.every_lane else frame.active


def point_at(frame: Frame, access: Access, addresses: Vec, lengths: Vec) -> None:
    """Fills the access's slot. Unless it is in LDS, the step that `resolve` gives must follow."""
    if access.space == "lds":
        point_into_lds(frame, access, addresses.to(U32), lengths)
    else:
        slot = Slot(frame, access)
        slot.set(slot.addresses, addresses, lengths)


def point_into_lds(frame: Frame, access: Access, addresses: Vec, lengths: Vec) -> None:
    slot, size = Slot(frame, access), frame.header.lds_size.to(U32)
    addresses = addresses.broadcast(frame.lanes)
    live = (lengths != 0) & (addresses - (_MASKED - _REACH) > 2 * _REACH)
    offsets = addresses & ~frame.header.rank_bits.to(U32)
    outside = live & ((offsets >= size) | (offsets + lengths > size))
    _require_inside(frame, access, "LDS", outside, addresses, lengths)
    own = frame.header.lds.address.view(U64)
    pointers = offsets.to(U64) + (_lds_of(frame, access, addresses, live) if access.remote else own)
    slot.set(slot.pointers, where(live, pointers, slot.nowhere), where(live, lengths, 0))


def _lds_of(frame: Frame, access: Access, addresses: Vec, live: Vec) -> Vec:
    """Where the LDS starts that each lane's address names."""
    header, workgroup = frame.header, frame.workgroup
    ranks = (addresses & header.rank_bits.to(U32)) >> RANK_SHIFT
    left = Variable(live & (header.rank_bits != 0) & (ranks != header.rank.to(U32)))
    use = f"In lane {{}} it {VERBS[access.kind]} the LDS of the cluster's workgroup {{}}"
    for _ in until(lambda: ~left.value.any()):
        [lane] = first_lane(left.value)
        rank = ranks.at(lane).to(I64)
        first = rank * workgroup.workgroup_waves
        frame.fail_if(first >= workgroup.wave_count, use + _NO_RANK, lane, rank)
        has_exited = BarrierState(workgroup.wave(first).barriers).expected == 0
        frame.fail_if(has_exited, use + _EXITED, lane, rank)
        left.value &= ranks != rank.to(U32)
    return (ranks * workgroup.lds_pitch.to(U32)).to(U64) + header.window.address.view(U64)


def resolve(access: Access) -> Step:
    """The step that follows one which has left addresses in the slot."""
    step = follow_addresses(access._replace(size=0, ragged=False))
    return step.explained(partial(_explain, access))


@Handler
def follow_addresses(frame: Frame, access: Access) -> None:
    slot = Slot(frame, access)
    addresses, lengths = slot.addresses.load(U64, slot.lanes), slot.lengths
    pointers, left = Variable(slot.nowhere.broadcast(slot.lanes)), Variable(lengths != 0)
    if access.may_be_scratch:
        header, low, high = frame.header, addresses & (2**32 - 1), addresses >> 32
        own = lane_numbers(frame.lanes).to(U64) * header.scratch_size
        own += header.scratch.address.view(U64)
        # Some targets put the lane's number among the lower bits of a scratch address.
        in_scratch = (high >> 26) == (PRIVATE_APERTURE >> 26)
        in_lds = left.value & (high == SHARED_APERTURE)
        lds = _lds_of(frame, access, low.to(U32), in_lds)
        for space, inside, first, offsets, size in (
            ("LDS", in_lds, lds, low & ~header.rank_bits, header.lds_size),
            ("scratch", in_scratch, own, low, header.scratch_size),
        ):
            inside &= left.value
            beyond = offsets + lengths.to(U64) > size
            _require_inside(frame, access, space, inside & beyond, low, lengths)
            pointers.value = where(inside, first + offsets, pointers.value)
            left.value = left.value & ~inside
    for _ in until(lambda: ~left.value.any()):  # Once for each region, and most touch only one.
        [lane] = first_lane(left.value)
        address = slot.addresses.word(lane).view(U64)
        region = _find_region(frame, address, lane, slot.length(lane))
        start, size, host = region.start, region.size, region.host
        offsets = addresses - start
        inside = left.value & (offsets < size)
        beyond = offsets + lengths.to(U64) > size
        # Compilers widen a scalar load of an array's last bytes to a whole word.
        if access.scalar and access.kind == "read":
            slot.set(slot.addresses, addresses, where(beyond, (size - offsets).to(U32), lengths))
            beyond = offsets + lengths.to(U64) > size + 3
        if access.widened:
            is_last = inside & beyond & ((addresses & 3) == 0)
            slot.set(
                slot.addresses, addresses, where(is_last, (size - offsets).to(U32), slot.lengths)
            )
            beyond &= ~is_last
        if access.kind != "read":
            beyond |= region.writable == 0
        with when((wrong := inside & beyond).any()):
            frame.fail(*first_lane(wrong, addresses, lengths))
        pointers.value = where(inside, offsets + host, pointers.value)
        left.value = left.value & ~inside
    slot.pointers.store(pointers.value)


def _find_region(frame: Frame, address: Vec, lane: Vec, length: Vec) -> RegionRow:
    table, found = frame.header.regions, Variable(I64(0))
    for number in loop(frame.header.region_count, unless=lambda: found.value != 0):
        row = RegionRow.row(table, number)
        found.value = where(address - row.start < row.size, row.pointer.address, 0)
    with when(found.value == 0):
        own = RegionRow(frame.header.host_buffer)
        with when((own.size == 0) & ((address >> 32) == (HOSTCALL >> 32))):
            frame.stop(WaveStatus.CALLING, again=True)
        with when(address - own.start >= own.size):
            frame.fail(lane, address, length)
        found.value = own.pointer.address
    return RegionRow(Pointer.from_address(found.value))


def _require_inside(
    frame: Frame, access: Access, space: str, outside: Vec, addresses: Vec, lengths: Vec
) -> None:
    use = f"In lane {{0}} it {VERBS[access.kind]} {{2}} bytes at {space} address {{1}} ({{1:#x}})"
    with when(outside.any()):
        size = frame.header.lds_size if space == "LDS" else frame.header.scratch_size
        details = first_lane(outside, addresses, lengths, size)
        frame.fail_with(f"{use}, but {_SIZES[space]}", *details)


def _explain(access: Access, state: WaveState) -> str:
    lane, address, size, _ = (detail % 2**64 for detail in state.details)
    subject = "The wave" if access.scalar else f"In lane {lane} it"
    place = regions.describe(state.regions, address, size)
    return f"{subject} {VERBS[access.kind]} {size} bytes at address {address:#x}, {place}."
