"""mma, and the loads, stores and transposes of its fragments."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial, reduce
from operator import and_

from emu.errors import EmuError, one_of, shorten
from emu.isa.catalogue import find_form
from emu.isa.form import Form, Modifiers, OperandForm
from emu.isa.formats import number_format
from emu.jit.memory import take
from emu.jit.vector import U16, U32, Vec
from emu.matrix.tile import Storage, Tile
from emu.ptx.memory import locate
from emu.ptx.operands import Decoder
from emu.ptx.registers import LANES
from emu.ptx.syntax import members
from emu.simt.instruction import Access, MachineInstruction
from emu.simt.matrix import MatrixCall
from emu.simt.memory import transfers
from emu.simt.operands import BoundOperand, MachineOperand
from emu.simt.operation import Opcode
from emu.simt.steps import Frame, Handler, lane_numbers

_SIDE = 8  # Rows of a matrix that ldmatrix moves, of 16 bytes each.


def fragment(decoder: Decoder, text: str, operand: OperandForm, writes: bool) -> MachineOperand:
    """The registers of a vector, end to end."""
    bits = max(operand.format.bits, 32)
    length = operand.registers * 32 // bits
    if writes:
        return decoder.scattered(text, f"b{bits}", length)
    spelt = operand.format.name if operand.format.name in ("f32", "f64") else ""
    return decoder.gathered(text, f"b{bits}", length, spelt)


def multiply(decoder: Decoder) -> None:
    texts, form = decoder.texts, find_form(decoder.file.target, decoder.statement.mnemonic)
    decoder.qualifiers.take_all()
    decoder.require_operands(4 + 2 * form.sparse + 4 * form.scaled)
    if form.sparse:
        form = find_form(form.target, form.name, {"index_key": decoder.number(texts[5])})
    roles = ["d", "a", "b", "c", "index"][: 4 + form.sparse]
    places = {
        role: fragment(decoder, text, form.operands[role], writes=role == "d").value
        for role, text in zip(roles, texts, strict=False)
    }
    if form.scaled:
        places["scale_a"] = _selected_scales(decoder, form, "scale_a", *texts[-4:-2]).value
        places["scale_b"] = _selected_scales(decoder, form, "scale_b", *texts[-2:]).value
    inputs = (name for text in texts[1:] for name in members(text))
    if form.blocks > 1 and texts[0] != texts[3] and set(members(texts[0])).intersection(inputs):
        raise EmuError(
            "emu needs this form's D to be its C, or to share no register with its inputs."
        )
    decoder.require_whole_warp()
    decoder.decoded.steps.append(MatrixCall(partial(_tile, form), places))


def _selected_scales(
    decoder: Decoder, form: Form, role: str, text: str, selectors: str
) -> MachineOperand:
    """Selectors may be registers, so a step moves the scales to where {0, 0} has them."""
    if len(names := members(selectors)) != 2:
        raise EmuError(f"{shorten(selectors)} stands where {{byte-id, thread-id}} belongs.")
    byte, thread = (decoder.source(name, "u16") for name in names)
    if not any(x.registers or x.value for x in (byte, thread)):
        return decoder.gathered(text, "b32", 1)
    legal = tuple(tuple(form.option_choices[f"{role}_{x}"]) for x in ("byte", "thread"))
    why = f"Its {role} takes a byte-id of {one_of(legal[0])} and a thread-id of {one_of(legal[1])}."
    moving, scales = MachineInstruction(""), decoder.staging("b32")
    moving.steps.append(_require_among((byte, thread), legal, why))
    sources = decoder.source(text, "b32"), byte, thread
    decoder.before.append(decoder.operation(moving, _select(role), [scales], sources))
    decoder.decoded.reads.append(scales)
    return scales


@Handler
def _require_among(
    frame: Frame, operands: Sequence[BoundOperand], legal: Sequence[Sequence[int]], why: str
) -> None:
    for operand, choices in zip(operands, legal, strict=True):
        values = operand.read(frame)
        frame.fail_if((frame.active & reduce(and_, (values != x for x in choices))).any(), why)


@cache
def _select(role: str) -> Opcode:
    def semantics(scales: Vec, byte: Vec, thread: Vec) -> Vec:
        distance = (thread.to(U32) * (2 if role == "scale_a" else 1)) & 3
        return take(scales, lane_numbers(LANES) ^ distance) >> ((byte.to(U32) & 3) * 8)

    return Opcode(f"select {role}", "b32 = b32 u16 u16", semantics, frozenset(["lane"]))


@lru_cache(256)
def _tile(form: Form, arithmetic: str) -> Tile:
    storage = {
        role: Storage.in_registers(operand, is_fragment=True)
        for role, operand in form.operands.items()
    }
    if "index" in storage:
        storage["index"] = index_storage(form)
    return Tile.of(form, storage, Modifiers(), arithmetic)


def index_storage(form: Form) -> Storage:
    """With 1:2 sparsity, the top bit of each nibble tells the two columns apart."""
    index = Storage.in_registers(form.operands["index"], is_fragment=True)
    if form.sparsity != "1:2":
        return index
    return replace(index, format=replace(number_format("index"), bits=1), offsets=index.offsets + 3)


def move_fragments(decoder: Decoder) -> None:
    q, stores = decoder.qualifiers, decoder.qualifiers.name == "stmatrix"
    decoder.require_operands(2)
    decoder.sync_aligned()
    shape = q.need("m8n8 m16n8" if stores else "m8n8 m8n16 m16n16")
    count = int(q.need("x1 x2" if shape == "m16n16" else "x1 x2 x4")[1])
    count *= 2 if shape == "m16n16" else 1
    if shape == "m8n8":
        q.need("b16")
        rule = q.name + q.take("trans")
    else:
        type = q.need({"m8n16": "b8x16", "m16n8": "b8", "m16n16": "b8 b8x16"}[shape])
        rule = f"{shape}_{q.need('b6x16_p32 b4x16_p64') if type == 'b8x16' else type}"
        if shape != "m8n16":
            q.need("trans")
    space = "shared" if q.take("shared shared::cta") else ""
    address, data = decoder.texts if stores else decoder.texts[::-1]
    wanted = Access("lds", "write" if stores else "read", 2 * _SIDE, matrix_rows=True)
    access = locate(decoder, address, space, wanted, _SIDE * count)
    if stores:
        step = transfers.store(access, decoder.gathered(data, "b32", count), rule)
    else:
        step = transfers.load(access, decoder.scattered(data, "b32", count), None, rule)
    decoder.decoded.steps.append(step)


def transpose(decoder: Decoder) -> None:
    decoder.require_operands(2)
    decoder.qualifiers.need_each("m8n8", "trans", "b16")
    decoder.sync_aligned()
    result = decoder.result(decoder.texts[0], "b32")
    source = decoder.source(decoder.texts[1], "b32")
    decoder.operation(decoder.decoded, _TRANSPOSE, [result], [source])


def _transposed(matrix: Vec) -> Vec:
    order = (_SIDE * column + row for row in range(_SIDE) for column in range(_SIDE))
    return matrix.view(U16).shuffle(order).view(U32)


_TRANSPOSE = Opcode("movmatrix", "b32 = b32", _transposed, frozenset(["lane"]))
