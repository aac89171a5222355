"""Tensor maps that a kernel builds for itself."""

from emu.errors import EmuError
from emu.jit.vector import U32, U64, Type, Vec
from emu.ptx import memory, tma
from emu.ptx.operands import Decoder
from emu.ptx.tensor_map import FIELDS, MOST_RANK, PIECE, REPLACED_TYPES, SIZE, TYPES
from emu.simt.instruction import Access, MachineInstruction
from emu.simt.memory import transfers
from emu.simt.memory.slots import Slot
from emu.simt.operands import BoundOperand, constant
from emu.simt.steps import Frame, Handler, Immediate

# The field that each qualifier names, and how many of it there are.
_NAMES = {
    "global_address": ("address", 1),
    "rank": ("rank", 1),
    "elemtype": ("type", 1),
    "interleave_layout": ("interleave", 1),
    "swizzle_mode": ("swizzle", 1),
    "swizzle_atomicity": ("swizzle_atom", 1),
    "fill_mode": ("nan_fill", 1),
    "global_stride": ("stride", MOST_RANK - 1),
    "global_dim": ("extent", MOST_RANK),
    "element_stride": ("element_stride", MOST_RANK),
    "box_dim": ("box", MOST_RANK),
}
_LESS_ONE = ("extent", "element_stride", "box")
_UNFIT = "Its value does not fit the field. A stride must be a multiple of 16 below 2^40."


def decode(decoder: Decoder) -> None:
    if decoder.qualifiers.need("replace cp_fenceproxy") == "replace":
        _replace(decoder)
        return
    decoder.qualifiers.need_each("global", "shared::cta", "tensormap::generic", "release")
    decoder.qualifiers.need_each("sync", "aligned", "cta cluster gpu sys")
    decoder.require_operands(3)
    if decoder.number(decoder.texts[2]) != SIZE:
        raise EmuError(f"A tensor map has {SIZE} bytes.")
    source, target = Access("lds", "read", 4), Access("global", "write", 4, 1)
    tma.locate_map(decoder, decoder.decoded, decoder.texts[1], source, SIZE)
    tma.locate_map(decoder, decoder.decoded, decoder.texts[0], target, SIZE)
    decoder.decoded.steps.append(transfers.copy(source, target))


def _replace(decoder: Decoder) -> None:
    q, texts = decoder.qualifiers, decoder.texts
    name, count = _NAMES[q.need(" ".join(_NAMES))]
    type = "b64" if name in ("address", "stride") else "b32"
    q.need_each("tile", "b1024", type)
    space = q.take("global shared::cta").partition(":")[0]
    decoder.require_operands(2 + (count > 1))
    if (axis := decoder.number(texts[1]) if count > 1 else 0) >= count:
        raise EmuError(f"Its ordinal must be below {count}.")
    memory.address_of(decoder, texts[0], space)
    base, offset = decoder.split(texts[0][1:-1])
    value = decoder.source(texts[-1], f"u{type[1:]}")
    values = dict.fromkeys([name, "stride_high"] if name == "stride" else [name], value)
    if name == "type":
        if (number := decoder.number(texts[-1])) >= len(REPLACED_TYPES):
            raise EmuError(f"Its type must be below {len(REPLACED_TYPES)}.")
        type, rounds = REPLACED_TYPES[number]
        values = {"type": constant(list(TYPES).index(type)), "tf32": constant(int(rounds))}
    for field, value in values.items():
        if decoder.decoded.steps:
            decoder.before.append(decoder.decoded)
            decoder.decoded = MachineInstruction("")
        first, width = FIELDS[field]
        place, bit = divmod(first + axis * width, 32)
        wanted = Access("global", "write", max(width // 8, 4))
        access = memory.locate(decoder, f"[{base}+{offset + 4 * place}]", space, wanted)
        decoder.decoded.add_read(value)
        decoder.decoded.steps.append(_set(access, field, value, Immediate(bit)))


@Handler
def _set(frame: Frame, access: Access, field: str, value: BoundOperand, bit: Vec) -> None:
    slot, raw, mask = Slot(frame, access), Type("u", 8 * access.size), 2 ** FIELDS[field][1] - 1
    for lane in slot.each_lane():
        given = value.read(frame).at(lane)
        code = (given - U32(1) if field in _LESS_ONE else given).to(U64)
        wrong = code > mask
        if field.startswith("stride"):
            wrong = (code % PIECE != 0) | (code >= 2**40)
            code = ((code // PIECE) >> (32 if field == "stride_high" else 0)) & mask
        frame.fail_if(wrong, _UNFIT)
        place, shift = slot.pointers.pointer(lane), bit.to(raw)
        place.store((place.load(raw) & ~(raw(mask) << shift)) | (code.to(raw) << shift))
