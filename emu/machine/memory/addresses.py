"""How each kind of instruction forms its lanes' addresses."""

from collections.abc import Sequence

from emu.isa import specs
from emu.isa.targets import MachineRules
from emu.jit.flow import when
from emu.jit.vector import I64, U32, U64, Vec, maximum, minimum, where
from emu.machine.decoded import Access
from emu.machine.fields import Place
from emu.machine.memory.slots import Slot, point_into_lds
from emu.machine.operands import PRIVATE_APERTURE
from emu.machine.steps import Frame, Handler, lane_numbers


def bit_field(words: Sequence[Vec], first: int, width: int) -> Vec:
    """A field of a descriptor, as u64."""
    value = U64(0)
    for number in range(first // 32, (first + width + 31) // 32):
        word, shift = words[number].to(U64), 32 * number - first
        value |= word << shift if shift >= 0 else word >> -shift
    return value & (1 << width) - 1


def _lengths(frame: Frame, access: Access) -> Vec:
    return U32(access.size) if access.scalar else where(frame.active, U32(access.size), 0)


@Handler
def in_lds(frame: Frame, access: Access, base: Place, offset: Vec, pitch: int) -> None:
    """Each lane lies `pitch` bytes after the one before, besides."""
    addresses = base.read(frame) + offset.to(U32) + lane_numbers(frame.lanes) * pitch
    point_into_lds(frame, access, addresses, _lengths(frame, access))


@Handler
def from_base(
    frame: Frame,
    access: Access,
    base: Place,
    index: Place,
    scale: int,
    offset: Vec,
    partner: Access | None,
) -> None:
    """A lane that has dropped out of `partner` drops out of this too."""
    addresses = base.read(frame) + (index.read(frame).to(I64) * scale + offset).view(U64)
    slot, lengths = Slot(frame, access), _lengths(frame, access)
    if partner:
        lengths = where(Slot(frame, partner).lengths != 0, lengths, 0)
    if access.scalar and access.size >= 4:
        addresses &= ~3
    slot.set(slot.addresses, addresses, lengths)


@Handler
def in_scratch(
    frame: Frame, access: Access, base: Place, index: Place, scale: int, offset: Vec
) -> None:
    slot = Slot(frame, access)
    within = base.read(frame) + index.read(frame) * scale + offset.to(U32)
    slot.set(slot.addresses, within.to(U64) | PRIVATE_APERTURE << 32, _lengths(frame, access))


@Handler
def in_buffer(
    frame: Frame,
    access: Access,
    rules: MachineRules,
    descriptor: Place,
    record: Place | None,
    within: Place,
    uniform: Place,
    offset: Vec,
) -> None:
    """The range check takes each word on its own, or each `record` if there is one."""
    words, layout = descriptor.read_words(frame), specs.read("machines")["buffer"][rules.buffer]
    field = {name: bit_field(words, *place) for name, place in layout.items()}
    slot, lengths = Slot(frame, access), _lengths(frame, access)
    own = within.read(frame).to(U64) + offset.view(U64)
    own = own if rules.wide_offsets else own & 2**32 - 1
    start = own + uniform.read(frame).to(U64)
    addresses = field["base"] + start
    if record:
        addresses += record.read(frame).to(U64) * field["stride"]
        kept = where(record.read(frame).to(U64) < field["count"], lengths, 0)
    else:
        room = minimum(maximum((field["count"] - start).view(I64), 0), access.size).to(U32)
        unit = access.size if access.kind == "atomic" else min(access.size, 4)
        kept = where(lengths != 0, room & -unit, 0)
    interleaved = field.get("swizzle", U64(0)) | field.get("per_lane", U64(0)) != 0
    if access.space == "flat":  # The scalar offsets count the bytes of all lanes.
        wave = (field["base"] + uniform.read(frame).to(U64)).to(U32) // frame.lanes
        private = (own.to(U32) + wave).to(U64) | PRIVATE_APERTURE << 32
        addresses, kept = where(interleaved, private, addresses), where(interleaved, lengths, kept)
        interleaved &= field["base"] >> 32 != 0  # Scratch starts at 0.
    with when(interleaved):
        frame.fail()
    slot.set(slot.addresses, addresses, kept)
