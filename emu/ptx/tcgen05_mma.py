"""tcgen05.mma. Its instruction descriptor is a run-time value, so Python makes a plan for each new one.

The plan moves the factors into rows, and cuts D into parts that one matrix kernel computes in place.
"""

import ctypes
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emu.errors import EmuError, one_of
from emu.isa import specs
from emu.isa.catalogue import find_form
from emu.isa.form import ROLES, Form, Modifiers
from emu.isa.formats import number_format
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, Variable, round_up, stack
from emu.jit.struct import Address, Array, Integer, Struct
from emu.jit.vector import F32, I64, U8, U32, Vec, where
from emu.matrix.kernel import compile_tile
from emu.matrix.tile import STRIP, Storage, Tile
from emu.ptx.column_mask import ColumnMask
from emu.ptx.descriptors import ABSOLUTE, NO_SWIZZLE, SWIZZLES, WIDE_ATOMS, read_fields
from emu.ptx.operands import Decoder
from emu.ptx.syntax import members
from emu.ptx.tensor_map import PIECE
from emu.ptx.tensor_memory import (
    PIPELINE,
    PlanBuilder,
    TensorMemory,
    TensorPlan,
    cell,
    keep,
    planned,
)
from emu.simt import numbers
from emu.simt.arena import KernelWave
from emu.simt.code import External, Table
from emu.simt.instruction import MachineInstruction
from emu.simt.operands import BoundOperand
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Handler, Immediate

_KNOWN = 16  # Plans that a line keeps.
_WIDTH = 8  # Every part's columns are a multiple of this.
_COLUMN_FLAGS, _HALF = 256, numbers.element("f16")


class _MmaText(NamedTuple):
    """What a line says, beside its descriptor. `form` has the default options."""

    form: Form
    kind: str
    a_in_shared: bool
    shifts_a: bool


class _Part(Struct):
    starts = Array(len(ROLES))  # D's counts from its address, and the others from the factors.
    lane, column = Integer(), Integer()


class _Product(Struct):
    kernel, kernel_plan = Address(), Address()
    rows, columns, is_half = Integer(), Integer(), Integer()
    operations, count, parts = Integer(), Integer(), Array()


def decode(decoder: Decoder, blocks: int) -> list[MachineInstruction]:
    q, kinds = decoder.qualifiers, specs.read("ptx")["tensor_kinds"]
    kind, shifts_a = q.need(" ".join(f"kind::{x}" for x in kinds))[6:], bool(q.take("ashift"))
    form = find_form(decoder.file.target, q.mnemonic.replace(".ashift", ""))
    is_stationary = bool(q.take("ws"))
    q.take_all()
    roles = ["d", "a", "b", *(["index"] if form.sparse else []), "descriptor"]
    if form.scaled:
        roles += ["scale_a", "scale_b"]
    elif not is_stationary and "".join(decoder.texts[len(roles) :]).startswith("{"):
        roles.append("disabled")
    roles.append("keeps")
    optional = ["column_mask"] if is_stationary else ["scale"] if kind in ("f16", "tf32") else []
    decoder.require_operands(*range(len(roles), len(roles + optional) + 1))
    given = dict(zip(roles + optional, decoder.texts, strict=False))
    text = _MmaText(form, kind, not given["a"].startswith("["), shifts_a)
    if shifts_a and (text.a_in_shared or is_stationary or form.scaled):
        raise EmuError(".ashift needs A in tensor memory, and takes neither .ws nor block scales.")
    if (scale := decoder.number(given.get("scale", "0"))) > 15:
        raise EmuError("The scale of D must be from 0 to 15.")
    disabled = tuple(decoder.source(x, "u32") for x in members(given.get("disabled", "{}")))
    if len(disabled) not in (0, 4 * blocks):
        raise EmuError(f"Its mask of disabled lanes needs {4 * blocks} words.")
    descriptor = decoder.source(given["descriptor"], "u32")
    mask = decoder.source(given.get("column_mask", "0"), "u64")
    keeps = decoder.source(given["keeps"], "mask")
    shared = [given.pop(x) for x in ("ab" if text.a_in_shared else "b")]
    addresses = {role: x for role, x in given.items() if role in ROLES}
    known, number = Immediate(Table([0] * _KNOWN)), Immediate(External(_number_of, (text,)))
    choose = _find_plan(descriptor, mask, known, number)
    parts = planned(decoder, choose, addresses, PIPELINE, blocks, shared)
    for operand in (descriptor, mask, keeps, *disabled):
        parts[0].add_control(operand)
    parts[-2].count_operations = _count
    parts[-1].control.append(_multiply(keeps, disabled, scale, False))
    parts[-1].shadow.append(_multiply(keeps, disabled, 0, True))
    return parts


_texts: dict[int, _MmaText] = {}


def _number_of(text: _MmaText, quick: bool) -> int:
    _texts[number := hash(text) % 2**63] = text
    return number


@Handler
def _find_plan(
    frame: Frame, descriptor: BoundOperand, mask: BoundOperand, known: Vec, text: Vec
) -> None:
    wanted, found = descriptor.read_first_lane(frame).to(I64), Variable(I64(0))
    column_mask = mask.read_first_lane(frame).view(I64)
    for number in loop(_KNOWN, unless=lambda: found.value != 0):
        plan = TensorPlan(Pointer.from_address(known).pointer(number))
        with when(plan.pointer.address != 0):
            matches = (plan.descriptor == wanted) & (plan.column_mask == column_mask)
            found.value = where(matches, plan.pointer.address, 0)
    with when(found.value == 0):
        frame.stop(WaveStatus.PREPARING, known, text, wanted, column_mask, again=True)
    TensorMemory.of(frame).plan = Pointer.from_address(found.value)


def prepare(wave: KernelWave) -> None:
    """Puts a plan first among those that the wave's line knows."""
    address, text, descriptor, column_mask = wave.details
    try:
        plan = _plan(_texts[text], descriptor, column_mask, *wave.pool.executable.path)
    except EmuError as error:
        raise EmuError(f"Its instruction descriptor is {descriptor:#010x}. {error}") from None
    known = (ctypes.c_int64 * _KNOWN).from_address(address)
    known[:] = [plan, *known[:-1]]


def _read(text: _MmaText, descriptor: int) -> tuple[Form, Modifiers, str]:
    """The descriptor's form, its modifiers, and which of A and B are MN-major."""
    facts, form = specs.read("ptx"), text.form
    tables = ["all", "scaled" if form.scaled else "plain"]
    if ".ws" in form.name:
        tables.append("stationary")
    fields, left = read_fields(descriptor, tables, {"index_key"} - form.options.keys())
    if left:
        raise EmuError(f"It sets the bits {left:#x}, which this form reserves.")
    if fields["sparse"] != form.sparse:
        raise EmuError("Its sparsity bit must be set with .sp, and only then.")
    options: dict[str, Any] = {x: fields[x] for x in form.options if x in fields}
    options |= {"m": 16 * fields["m"], "n": 8 * fields["n"], "k": 96 if fields.get("k") else form.k}
    for name in (x for x in options if x.endswith("_format")):
        codes = facts["tensor_types"].get(name, facts["tensor_kinds"][text.kind])
        if not (found := codes.get(str(options[name]))):
            raise EmuError(f"Its {name} is {options[name]}, but must be {one_of(codes)}.")
        options[name] = found
    negated, transposed = (
        "".join(x for x in "ab" if fields[f"{y}_{x}"]) for y in ("negate", "transpose")
    )
    form = find_form(form.target, form.name, options)
    form.check(modifiers := Modifiers(neg=negated, clamp=bool(fields.get("saturate"))))
    if ("a" in transposed and not text.a_in_shared) or (transposed and "mxf4" in text.kind):
        raise EmuError("An operand cannot be MN-major in tensor memory, nor under a 4-bit kind.")
    if text.shifts_a and form.m < 128:
        raise EmuError(".ashift needs an M of 128 or 256.")
    return form, modifiers, transposed


def _stage(
    plan: PlanBuilder, text: _MmaText, form: Form, role: str, transposed: bool, mask: ColumnMask
) -> Any:
    """Gives the bit in staging of each element, by its row of A or column of B, and its k."""
    operand, blocks = form.operands[role], form.lanes // 128
    sides, depth = operand.shape if role == "a" else operand.shape[::-1]
    bits, shift = operand.format.bits, mask.shift if role == "b" else 0
    per_piece = 8 * PIECE // (bits if "mxf4" in text.kind else max(bits, 8))
    own = np.indices((sides // blocks + round_up(shift, per_piece if transposed else 1), depth))
    line, along = own[::-1] if transposed else own
    pieces, rest = divmod(along.max() + 1, per_piece)
    if rest:
        raise EmuError(f"An MN-major B needs a multiple of {per_piece} columns in each block.")
    modes = [NO_SWIZZLE, *(x for x in SWIZZLES if transposed or pieces * PIECE <= 256 >> (x // 2))]
    modes = [WIDE_ATOMS] if transposed and bits == 32 else modes
    facts = {"transposed": transposed, "known_bits": (form.k == 96) << ABSOLUTE}
    offsets = 8 * PIECE * (line * pieces + along // per_piece) + along % per_piece * bits
    number, lines = role == "b" and text.a_in_shared, line.max() + 1
    starts = [plan.stage(number, x, lines, pieces * PIECE, modes, **facts) for x in range(blocks)]
    places = np.concatenate([8 * start + offsets for start in starts])[shift:][:sides]
    if role == "b" and mask.zeros.any():
        places[mask.zeros] += 8 * (plan.stage_zeros(offsets.max() // 8 + 1) - starts[0])
    return places


class _Band(NamedTuple):
    """The part of D that one quarter of a block's lanes holds, by where it starts."""

    row: int
    column: int
    lane: int


def _in_cells(plan: PlanBuilder, form: Form, role: str, bands: Sequence[_Band]) -> list[Any]:
    """As `_stage`, but in tensor memory. Each band reads the copy on its own lanes."""
    layout, of_b = form.operands[role].layout, role == "scale_b"
    plan.use(role, layout.register.min(), layout.registers, writes=False)
    bits = 8 * cell(layout.lane, layout.register) + layout.bit
    bits, lanes = (x.swapaxes(1, 2) if of_b else x for x in (bits, layout.lane))
    owners = (lanes[:, x.column if of_b else x.row, 0] // 32 == x.lane // 32 for x in bands)
    return [bits[copies.argmax()] for copies in owners]


def _gather(
    plan: PlanBuilder,
    text: _MmaText,
    form: Form,
    role: str,
    transposed: bool,
    mask: ColumnMask,
    bands: Sequence[_Band],
) -> tuple[Storage, Any]:
    """Moves an operand among the factors. Gives its storage for a part, and where each part's starts."""
    format, of_b = form.operands[role].format, role in ("b", "scale_b")
    in_shared = role == "b" or (role == "a" and text.a_in_shared)
    if in_shared:
        sources = [_stage(plan, text, form, role, transposed, mask)] * len(bands)
    else:
        sources = _in_cells(plan, form, role, bands)
    bits, size, depth = format.bits, format.itemsize, sources[0].shape[1]
    if role == "index" and form.sparsity == "1:2":  # A nibble's top bit tells two columns apart.
        format, bits, sources = number_format("index"), 1, [x + 3 for x in sources]
    height, columns, width = _sizes(form)
    x, k = np.indices((columns if of_b else height, depth))
    targets = size * ((x - x % width) * depth + k * width + x % width if of_b else x * depth + k)
    starts: dict[int, int] = {}
    keys = [band.column if role == "b" else band.lane for band in bands]  # Bands may share B.
    for key, band, source in zip(keys, bands, sources, strict=True):
        if key not in starts:
            starts[key] = plan.reserve_factors(targets.size * size)
            own = source[band.column if of_b else band.row :][: len(x)]
            flags = _COLUMN_FLAGS + band.column if of_b else band.lane
            place = "staging" if in_shared else role
            plan.move(place, own, "factors", starts[key] + targets, bits, flags=flags)
    storage = Storage(format, 8 * (targets[:width].T if of_b else targets)[None])
    return storage, [
        starts[key] + (targets[::width, 0] if of_b else np.zeros(1, int)) for key in keys
    ]


def _sizes(form: Form) -> tuple[int, int, int]:
    """A band's rows and columns, and the columns of each of its parts."""
    columns = form.operands["d"].registers
    return form.m * form.n // columns // (form.lanes // 32), columns, math.gcd(columns, STRIP)


@cache
def _plan(text: _MmaText, descriptor: int, column_mask: int, arithmetic: str, scalar: bool) -> int:
    form, modifiers, transposed = _read(text, descriptor)
    mask = ColumnMask.of(column_mask % 2**64, form.m, form.n)
    d, (height, columns, width) = form.operands["d"].layout, _sizes(form)
    plan = PlanBuilder(np.unique(d.lane), lane_bits=16 if height == 16 else 0)
    plan.use("d", 0, columns, writes=True)
    corners = np.argwhere((d.lane[0] % 32 == 0) & (d.slot[0] == 0)).tolist()
    bands = [_Band(row, column, d.lane[0, row, column]) for row, column in corners]
    strips, storage = np.arange(0, columns, width), {}
    starts = np.zeros((len(bands), len(strips), _Part.nbytes // 8), np.int64)
    for role in (x for x in form.operands if x not in ("c", "d")):
        storage[role], own = _gather(plan, text, form, role, role in tuple(transposed), mask, bands)
        starts[..., ROLES.index(role)] = own
    for own, band in zip(starts, bands, strict=True):
        own[:, ROLES.index("d")] = cell(band.lane, strips)
        own[:, -2], own[:, -1] = band.lane, band.column + strips
    format = form.operands["d"].format
    storage["c"] = storage["d"] = Storage(format, 8 * cell(*np.indices((height, width)))[None])
    kernel = compile_tile(Tile.of(form, storage, modifiers, arithmetic), scalar)
    product = _Product.pack(
        kernel=kernel.function,
        kernel_plan=kernel.plan,
        rows=height,
        columns=width,
        is_half=format.bits == 16,
        operations=2 * form.m * form.n * form.k,
        count=len(bands) * len(strips),
    )
    keys = {"descriptor": descriptor, "column_mask": column_mask}
    return plan.finish(product=keep([*product, *starts.flat]), **keys)


@Handler
def _multiply(
    frame: Frame, keeps: BoundOperand, disabled: Sequence[BoundOperand], scale: int, in_shadow: bool
) -> None:
    """In shadow memory, a cell is undefined if it was, or anything in its row of A or column of B."""
    memory, kept = TensorMemory.of(frame), keeps.read_first_lane(frame)
    product, masks = _Product(TensorPlan(memory.plan).product), stack(32)
    masks.store(U32(0, 8))
    for word, mask in enumerate(disabled):
        (masks + 4 * word).store(mask.read_first_lane(frame))
    is_tainted, saved = memory.flags.load(U32, 128).any(), stack(32 * 4 * STRIP)
    for number in loop(where(is_tainted | ~kept, product.count, 0) if in_shadow else product.count):
        part = _Part.row(product.parts, number)
        at = {role: memory.factors + part.starts.word(n) for n, role in enumerate(ROLES)}
        d = memory.place("d") + part.starts.word(ROLES.index("d"))
        at["c"] = at["d"] = d = d + frame.header.shadow if in_shadow else d
        off = (masks + (part.lane >> 3)).load(U32) >> memory.lane.to(U32)
        for row, column in _cells(product, (off != 0) | ~kept | bool(scale or in_shadow)):
            old = (d + cell(row, column)).load(U32, _WIDTH)
            (saved + (row * STRIP + column) * 4).store(old)
            new = where(kept, _scaled(old, scale, product.is_half != 0) if scale else old, 0)
            if in_shadow:
                flags = (memory.flags + (part.column + column + _COLUMN_FLAGS)).load(U8, _WIDTH)
                flags |= (memory.flags + (part.lane + row)).load(U8)
                new = where(flags != 0, U32(-1), new)
            (d + cell(row, column)).store(new)
        if not in_shadow:
            product.kernel.call([*(at[role] for role in ROLES), product.kernel_plan])
        for row, column in _cells(product, off != 0) if disabled else ():
            with when(((off >> row.to(U32)) & 1) != 0):
                (d + cell(row, column)).store(
                    (saved + (row * STRIP + column) * 4).load(U32, _WIDTH)
                )


def _cells(product: _Product, wanted: Vec) -> Iterator[tuple[Vec, Vec]]:
    """A loop over a part's rows and groups of columns, if it is `wanted`."""
    for row in loop(where(wanted, product.rows, 0)):
        for column in loop(product.columns, step=_WIDTH):
            yield row, column


@Handler
def _count(frame: Frame, counter: Vec) -> None:
    product = _Product(TensorPlan(TensorMemory.of(frame).plan).product)
    frame.workgroup.count(counter, product.operations)


def _scaled(cells: Vec, scale: int, is_half: Vec) -> Vec:
    halves = numbers.encode(numbers.decode(cells, _HALF) * 2.0**-scale, _HALF)
    return where(is_half, halves, (cells.view(F32) * 2.0**-scale).view(U32))
