"""Addresses and range checks through a buffer descriptor."""

from collections import defaultdict
from collections.abc import Mapping

from emu.amd.memory.addresses import bit_field, lane_lengths, scalar_part
from emu.isa import specs
from emu.jit.flow import when
from emu.jit.vector import BOOL, I32, I64, U32, U64, Vec, maximum, minimum, where
from emu.simt.instruction import Access
from emu.simt.memory.regions import PRIVATE_APERTURE, describe
from emu.simt.memory.slots import VERBS, Slot, point_at
from emu.simt.operands import BoundOperand
from emu.simt.state import WaveState
from emu.simt.steps import Frame, Handler

_UNLIMITED = 2**62
# Triton gives every descriptor this size, and masks a lane with an offset just beyond it. LLVM may then
# move a constant between that offset and the instruction's.
_TRITON_SIZE, _MASKED, _SLACK = 2**31 - 2, 2**31, 2**24
_ANY_ACCESS = Access("global", "read", 4)  # A buffer's lanes are always in the first slot.
_NO_BUFFER = "Its descriptor has type {} in the top two bits, where a buffer has 0."
_INTERLEAVED = "Its descriptor interleaves lanes, which emu runs only for a wave's own scratch."


def _fields(frame: Frame, descriptor: BoundOperand, layout: str) -> Mapping[str, Vec]:
    """A field that the layout lacks is 0."""
    words, places = descriptor.read_words(frame), specs.read("machines")["buffer"][layout]
    return defaultdict(lambda: U64(0), {name: bit_field(words, *at) for name, at in places.items()})


def _in_range(access: Access, start: Vec, limit: Vec) -> Vec:
    """How many bytes lie below `limit`. Each word is checked on its own, but an atomic as a whole."""
    unit = access.size if access.kind == "atomic" else min(access.size, 4)
    return minimum(maximum((limit - start).view(I64), 0), access.size).to(U32) & -unit


@Handler
def in_scalar_buffer(
    frame: Frame,
    access: Access,
    layout: str,
    descriptor: BoundOperand,
    within: BoundOperand,
    offset: Vec,
) -> None:
    """Only the base, the stride and the count apply."""
    field = _fields(frame, descriptor, layout)
    start = scalar_part(access, within.read(frame).to(U64)) + scalar_part(access, offset.view(U64))
    limit = field["count"] * maximum(field["stride"], 1)
    if layout in ("gfx9", "gfx11"):  # A word is in range if its first byte is.
        limit += 3
    kept = where(start.view(I64) >= 0, _in_range(access, start, limit), 0)
    point_at(frame, access, scalar_part(access, field["base"]) + start, kept)


@Handler
def in_buffer(
    frame: Frame,
    access: Access,
    layout: str,
    descriptor: BoundOperand,
    within: BoundOperand,
    offset: Vec,
    record: BoundOperand | None,
    uniform: BoundOperand,
) -> None:
    field = _fields(frame, descriptor, layout)
    lengths, shared = lane_lengths(frame, access), uniform.read(frame).to(U64)
    own = within.read(frame).to(U64) + offset.view(U64)
    if layout != "gfx1250":
        own &= 2**32 - 1
    index = record.read(frame).to(U64) if record else None
    scale = field["stride_scale"]
    stride = field["stride"] << where(scale == 3, 5, where(scale == 0, 0, scale + 1))
    start = own + shared
    addresses = field["base"] + start
    if index is not None:
        addresses += index * stride
    limit = _limit(layout, field, stride, index, shared)
    kept = where(lengths != 0, _in_range(access, start, limit), 0)

    # RDNA swizzles by the index, so without one the field has no effect.
    swizzles = BOOL(index is not None or layout not in ("gfx11", "gfx12"))
    interleaved = (field["per_lane"] != 0) | (swizzles & (field["swizzle"] != 0))
    if access.may_be_scratch:  # The scalar offsets count the bytes of all lanes.
        wave = (field["base"] + shared).to(U32) // frame.lanes
        private = (own.to(U32) + wave).to(U64) | (PRIVATE_APERTURE << 32)
        addresses, kept = where(interleaved, private, addresses), where(interleaved, lengths, kept)
        interleaved &= (field["base"] >> 32) != 0  # Scratch starts at 0.
    is_active, type = frame.active_mask != 0, field["type"]
    frame.fail_if(is_active & (type != 0), _NO_BUFFER, type)
    frame.fail_if(is_active & interleaved, _INTERLEAVED)
    point_at(frame, access, addresses, kept)


def _limit(
    layout: str, field: Mapping[str, Vec], stride: Vec, index: Vec | None, shared: Vec
) -> Vec:
    """The bound on the sum of an access's offsets, of which `shared` is the scalar one."""
    count, select = field["count"], field["oob_select"]
    if layout == "gfx1250":
        limit = count if index is None else count - minimum(index * stride, count)
        return where(select != 0, minimum(limit, stride), limit)
    has_record = count != 0 if index is None else index < count
    by_record = where(has_record, U64(_UNLIMITED), 0)
    if layout == "gfx9":
        limit = count if index is None else where(stride != 0, by_record, count)
    else:  # OOB_SELECT checks the record and the offset in it, the record, nothing, or the bytes.
        in_record = where(has_record, stride + shared, 0)
        unchecked = where(count != 0, U64(_UNLIMITED), 0)
        limit = where(select == 2, unchecked, count)
        limit = where(select == 0, in_record, where(select == 1, by_record, limit))
    return where(field["format"] != 0, limit, 0)  # Format 0 means that no buffer is bound.


@Handler
def require_masked(
    frame: Frame, layout: str, descriptor: BoundOperand, within: BoundOperand, offset: Vec
) -> None:
    """A descriptor with an array's true size drops lanes on purpose. Triton's says nothing of the array."""
    field, slot = _fields(frame, descriptor, layout), Slot(frame, _ANY_ACCESS)
    with when(field["count"] == _TRITON_SIZE):
        own = (within.read(frame) + offset.to(U32)).broadcast(frame.lanes)
        wrong = frame.active & (slot.lengths == 0) & (own - (_MASKED - _SLACK) > 2 * _SLACK)
        distances = (slot.addresses.load(U64, frame.lanes) - field["base"]).to(I32)
        frame.report_first(wrong, field["base"], distances)


def explain_dropped(access: Access, state: WaveState) -> str:
    lane, base, offset, *_ = state.details
    use = f"In lane {lane} it {VERBS[access.kind]} {access.size} bytes at the buffer offset {offset:,}"
    if any(0 <= base + offset - x.start <= x.array.nbytes - access.size for x in state.regions):
        cause = "which lies in an array, but which the descriptor counts as unsigned"
    else:
        cause = describe(state.regions, base + offset, access.size)
    return (
        f"{use}, {cause}. A GPU drops the access in silence. Mask the lane, or correct its index."
    )
