"""wmma. A matrix moves in its order in memory, and a shuffle makes its fragments."""

import re
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from emu.errors import EmuError
from emu.isa import specs
from emu.isa.catalogue import find_form
from emu.isa.form import Form, Modifiers, OperandForm
from emu.isa.formats import Format
from emu.isa.layout import Layout
from emu.isa.rows import rows_of
from emu.isa.targets import Target
from emu.jit.vector import U32, U64, Type, Vec, concatenate
from emu.matrix.tile import Storage, Tile
from emu.ptx.matrix import fragment
from emu.ptx.memory import add_access, address_of
from emu.ptx.opcodes.convert import space_of
from emu.ptx.operands import Decoder
from emu.ptx.registers import LANES
from emu.simt.instruction import Access, MachineInstruction
from emu.simt.matrix import MatrixCall
from emu.simt.memory import transfers
from emu.simt.operands import BoundOperand, MachineOperand
from emu.simt.operation import Opcode
from emu.simt.steps import Frame, Handler, lane_numbers

_SHAPES = "m16n16k16 m32n8k16 m8n32k16 m16n16k8 m8n8k4 m8n8k32 m8n8k128"
_TYPES = "f16 bf16 tf32 f32 f64 s8 u8 s4 u4 b1 s32"
_REGISTER = 4 * LANES


class _Matrix(NamedTuple):
    """A, B or C of a shape. If it is `by_column`, each column is contiguous in memory."""

    role: str
    shape: tuple[int, int, int]
    format: Format
    by_column: bool = False

    @property
    def layout(self) -> Layout:
        return _layout(self.role, self.shape, self.format)

    @property
    def line(self) -> int:
        """The elements that are contiguous in memory."""
        return self.layout.shape[0 if self.by_column else 1]

    @property
    def words(self) -> int:
        """Each lane's share of the matrix in memory."""
        return int(self.layout.lane[0].size) * self.format.bits // 32 // LANES

    @property
    def piece(self) -> int:
        """The bytes that a lane moves at once."""
        return min(4 * self.words, 16)


def decode(decoder: Decoder) -> None:
    action = decoder.qualifiers.need("load store mma")
    decoder.require_whole_warp()
    if action == "mma":
        _multiply(decoder)
    else:
        _move(decoder, stores=action == "store")


def _multiply(decoder: Decoder) -> None:
    form = find_form(decoder.file.target, decoder.statement.mnemonic)
    decoder.qualifiers.take_all()
    decoder.require_operands(4)
    places = {
        role: fragment(decoder, text, _in_registers(form, role), writes=role == "d").value
        for role, text in zip("dabc", decoder.texts, strict=True)
    }
    decoder.decoded.steps.append(MatrixCall(partial(_tile, form), places))


def _in_registers(form: Form, role: str) -> OperandForm:
    format, shape = form.operands[role].format, (form.m, form.n, form.k)
    return _operand(_Matrix(role.replace("d", "c"), shape, format))


def _operand(matrix: _Matrix) -> OperandForm:
    return OperandForm(matrix.format, matrix.layout.shape, lambda: matrix.layout)


@lru_cache(256)
def _tile(form: Form, arithmetic: str) -> Tile:
    storage = {}
    for role in "abcd":
        whole = Storage.in_registers(_in_registers(form, role))
        storage[role] = Storage(whole.format, whole.offsets[:1], whole.spill, is_fragment=True)
    return Tile.of(form, storage, Modifiers(), arithmetic)


@cache
def _layout(role: str, shape: tuple[int, int, int], format: Format) -> Layout:
    (m, n, k), spec = shape, specs.read("nvidia")
    formulas = spec["layouts"]["wmma_accumulator" if role == "c" else "wmma_factor"]
    extent = {"a": (m, k), "b": (k, n), "c": (m, n)}[role]
    facts = {"m": m, "n": n, "is_a": role == "a", "X": n if role == "b" else m}
    facts |= {"is_f16": format.name == "f16", "bits": format.bits, "lanes": LANES}
    return Layout.from_formulas(formulas, extent, -2 if role == "b" else -1, **facts)


def _move(decoder: Decoder, stores: bool) -> None:
    q, texts = decoder.qualifiers, decoder.texts
    decoder.require_operands(2, 3)
    role = q.need("d" if stores else "a b c").replace("d", "c")
    q.need("sync")
    q.take("aligned")  # It is implied before PTX 6.3.
    shape, type, by_column = q.need(_SHAPES), q.need(_TYPES), q.need("row col") == "col"
    matrix = _find_matrix(decoder.file.target, role, shape, type, by_column)
    address, data = texts[:2] if stores else texts[1::-1]
    space = space_of(q.take("global shared shared::cta"))
    space, base, offset = address_of(decoder, address, space)
    stride = decoder.source(texts[2] if len(texts) > 2 else str(matrix.line), "u32")
    raw, own = decoder.staging(f"b32x{matrix.words}"), decoder.decoded
    held = fragment(decoder, data, _operand(matrix), not stores)
    held = _words(decoder, held, 0, matrix.layout.registers)
    # The statement's own instruction shuffles, and unnamed ones make the accesses.
    own.reads, own.writes, accesses = [], [], []
    results, sources = ([raw], [held]) if stores else ([held], [raw])
    decoder.operation(own, _fragment_shuffle(matrix, stores), results, sources)
    for first in range(0, matrix.words, matrix.piece // 4):
        addresses = decoder.staging("u64")
        adding = MachineInstruction("", controls=[x for x in (base, stride) if x.registers])
        adding.steps.append(_require_uniform(base, stride))
        opcode = _addresses(matrix, base.form.element.name, first * _REGISTER)
        decoder.operation(adding, opcode, [addresses], [base, stride])
        piece, moving = _words(decoder, raw, first, matrix.piece // 4), MachineInstruction("")
        wanted = Access("global", "write" if stores else "read", matrix.piece)
        access = add_access(moving, space, addresses, offset, wanted)
        if stores:
            moving.reads.append(piece)
            moving.steps.append(transfers.store(access, piece, None))
        else:
            moving.writes.append(piece)
            moving.steps.append(transfers.load(access, piece, None, None))
        accesses += [adding, moving]
    if stores:
        decoder.after += accesses
    else:
        decoder.before += accesses
        accesses[0].begin, own.begin = own.begin, []


def _words(decoder: Decoder, whole: MachineOperand, first: int, count: int) -> MachineOperand:
    assert whole.registers
    return decoder.at(whole.registers._replace(first=whole.registers.first + first), f"b32x{count}")


_NOT_UNIFORM = "Its address or its stride differs between lanes. Give them all the same ones."


@Handler
def _require_uniform(frame: Frame, base: BoundOperand, stride: BoundOperand) -> None:
    for operand in (base, stride):
        values = operand.read(frame).broadcast(LANES)
        frame.fail_if((values != values[:1]).any(), _NOT_UNIFORM)


@cache
def _find_matrix(target: Target, role: str, shape: str, type: str, by_column: bool) -> _Matrix:
    m, n, k = map(int, re.findall(r"\d+", shape))
    rows = (row for name, row in rows_of(target).items() if name.startswith("wmma"))
    if not any(
        (x["shape"], x["types"].split()["abc".index(role)]) == ([m, n, k], type) for x in rows
    ):
        raise EmuError(
            f"{target.name} has no wmma of shape {shape} whose {role.upper()} is .{type}."
        )
    format = target.number_format(type)
    if format.bits < 8 and by_column != (role == "b"):
        raise EmuError(f"With .{type} elements, A must be .row and B must be .col.")
    return _Matrix(role, (m, n, k), format, by_column)


@cache
def _addresses(matrix: _Matrix, base_type: str, first: int) -> Opcode:
    """The lanes take consecutive pieces, from the matrix's byte `first` on."""
    bits, line = matrix.format.bits, matrix.line * matrix.format.bits // 8

    def semantics(base: Vec, stride: Vec) -> Vec:
        start = (lane_numbers(LANES) * matrix.piece + first).to(U64)
        return base.to(U64) + start // line * ((stride.to(U64) * bits) >> 3) + start % line

    name = f"wmma addresses {base_type} {bits} {line} {first} {matrix.piece}"
    return Opcode(name, f"u64 = {base_type} u32", semantics)


@cache
def _fragment_shuffle(matrix: _Matrix, stores: bool) -> Opcode:
    """Between the fragments, and registers that hold each lane's pieces of memory."""
    layout, bits = matrix.layout, matrix.format.bits
    row, column = np.indices(layout.shape)
    element = column * matrix.line + row if matrix.by_column else row * matrix.line + column
    byte = np.arange(max(bits // 8, 1))
    in_memory = np.add.outer(element * bits // 8, byte)
    piece, within = np.divmod(in_memory, matrix.piece)
    register = piece // LANES * matrix.piece // 4 + within // 4
    raw = register * _REGISTER + piece % LANES * 4 + within % 4
    held = np.add.outer(4 * layout.word + layout.bit // 8, byte // 4 * _REGISTER + byte % 4)
    sources = np.zeros((matrix.words if stores else layout.registers) * _REGISTER, np.int64)
    if stores:
        sources[raw] = held[0]
    else:
        sources[held] = raw
    unit = min(max(bits // 8, 1), 4)

    def semantics(words: list[Vec]) -> list[Vec]:
        whole = concatenate(words).view(Type("u", 8 * unit))
        moved = whole.shuffle(sources[::unit] // unit).view(U32)
        return [moved[first : first + LANES] for first in range(0, moved.lanes, LANES)]

    counts = (matrix.words, layout.registers) if stores else (layout.registers, matrix.words)
    name = f"wmma {matrix.role} {matrix.shape} {bits} {counts} {matrix.by_column} {stores}"
    return Opcode(name, "b32x{} = b32x{}".format(*counts), semantics, frozenset(["lane"]))
