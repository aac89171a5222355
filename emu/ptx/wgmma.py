"""wgmma. Each warp multiplies its own 16 rows, after it has staged the operands that descriptors give."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from emu.errors import EmuError, shorten
from emu.isa.catalogue import find_form
from emu.isa.form import SPARSITIES, Form, Modifiers, OperandForm
from emu.isa.formats import Format
from emu.isa.syntax import Registers
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, round_up
from emu.jit.vector import BOOL, I64, U32, Vec, where
from emu.matrix.tile import Storage, Tile
from emu.ptx.descriptors import FIELDS, shared_addresses
from emu.ptx.matrix import index_storage
from emu.ptx.operands import Decoder
from emu.ptx.registers import FIXED, LANES, WGMMA_A, WGMMA_B, WGMMA_D
from emu.ptx.syntax import literal, members
from emu.simt.code import Table
from emu.simt.instruction import Access, MachineInstruction
from emu.simt.matrix import MatrixCall
from emu.simt.memory.slots import Slot, point_into_lds
from emu.simt.operands import BoundOperand, MachineOperand
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Handler, Immediate, Step, lane_numbers
from emu.simt.sync import Commit, Issue, Queue, Wait

_WARPS, _ROWS, _FRAGMENT = 4, 16, 4  # A fragment is the registers for 16 rows of 32 bytes.
PRODUCTS = Queue(2, True, 2**20, "wgmma.wait_group {}", _WARPS)
_DEPTH = 32  # Bytes along k, of A and of a dense B.
_REGISTER = 4 * LANES
_READ = Access("lds", "read", 16)
_KNOWN_BITS = FIELDS | (3 << 62)
_UNKNOWN_BITS = (
    "Its descriptor, {:#018x}, sets the bits {:#x}. emu knows only the start, the two byte offsets "
    "and the swizzle, and needs a base offset of 0."
)
_NOT_UNIFORM = "Its descriptor differs between lanes. Give them all the same one."
_PARTIAL_GROUP = "It needs a whole warpgroup. Launch a block with a multiple of 128 threads."


def decode(decoder: Decoder) -> None:
    q, decoded = decoder.qualifiers, decoder.decoded
    action = q.need("mma_async fence commit_group wait_group")
    decoder.sync_aligned()
    if action == "mma_async":
        _multiply(decoder)
        return
    decoder.require_operands(int(action == "wait_group"))
    groups = Immediate(decoder.file.offset(FIXED["wgmma_groups"]))
    if action == "commit_group":
        decoded.effects = (Commit(PRODUCTS),)
        decoded.steps.append(_count_group(groups))
    elif action == "wait_group":
        pending = decoder.number(decoder.texts[0])
        decoded.effects = (Wait(PRODUCTS, pending),)
        decoded.steps.append(_await_warpgroup(groups, Immediate(pending)))
    else:
        decoded.prepares = "wgmma"


@Handler
def _count_group(frame: Frame, groups: Vec) -> None:
    (frame.wave + groups).store((frame.wave + groups).load(U32) + 1)


@Handler
def _await_warpgroup(frame: Frame, groups: Vec, pending: Vec) -> None:
    """A group is the whole warpgroup's, so the other warps must have done their rows of it."""
    needed = (frame.wave + groups).load(U32).to(I64) - pending
    for warp in frame.workgroup.neighbours(frame.header, _WARPS):
        is_behind = (warp.pointer + groups).load(U32).to(I64) < needed
        with when(is_behind & (warp.status == WaveStatus.READY)):
            frame.stop(WaveStatus.READY, again=True)
        with when(is_behind & (warp.status != WaveStatus.ENDED)):
            frame.stop(WaveStatus.POLLING, again=True)


def set_register_count(decoder: Decoder) -> None:
    """PTX's registers are virtual, so this changes no value."""
    decoder.qualifiers.need_each("inc dec", "u32")
    decoder.sync_aligned()
    decoder.require_operands(1)
    if decoder.number(decoder.texts[0]) not in range(24, 257, 8):
        raise EmuError("The count of registers must be a multiple of 8, from 24 to 256.")


def _multiply(decoder: Decoder) -> None:
    texts, decoded = decoder.texts, decoder.decoded
    mnemonic, places = decoder.statement.mnemonic, dict[str, int]()
    selector = None
    if decoder.qualifiers.take("sp"):  # Its stored A is that of the dense form with half the k.
        decoder.require_operands(*range(6, 11))
        mnemonic = re.sub(
            r"(?<=\d)k(\d{1,4})", lambda k: f"k{int(k[1]) / 2:g}", mnemonic.replace(".sp", "")
        )
        decoded.holds = _registers(decoder, texts[3], 1)
        places["index"] = _gather(decoder, decoded.holds, WGMMA_A)
        selector = decoder.number(texts[4])
        texts = decoder.texts = (*texts[:3], *texts[5:])
    form = find_form(decoder.file.target, mnemonic)
    sparse = None if selector is None else _sparse_mma(form, selector)
    decoder.qualifiers.take_all()
    in_shared = "b" if len(texts) > 1 and texts[1].startswith("{") else "ab"
    scaled = "" if form.integer else "ab"
    transposable = in_shared if form.operands["b"].format.bits == 16 else ""
    decoder.require_operands(4 + len(scaled) + len(transposable))
    negated = _chosen(scaled, texts[4:], usual=1, other=-1)
    transposed = _chosen(transposable, texts[4 + len(scaled) :], usual=0, other=1)

    if "a" in in_shared:
        a = _load(decoder, texts[1], WGMMA_A, _ROWS, _DEPTH, "a" in transposed)
    else:
        fragment = _registers(decoder, texts[1], _FRAGMENT)
        a, decoded.holds = _gather(decoder, fragment, WGMMA_A), decoded.holds + fragment
    b = _load(decoder, texts[2], WGMMA_B, form.n, _DEPTH * (2 if sparse else 1), "b" in transposed)
    count = form.operands["d"].registers
    decoded.writes = _registers(decoder, texts[0], count)
    d = _gather(decoder, decoded.writes, WGMMA_D)
    keeps = decoder.control(texts[3], "mask")
    decoded.steps.append(_clear_unless(keeps, Immediate(d), Immediate(count)))
    places |= {"a": a, "b": b, "c": d, "d": d}
    decoded.steps.append(
        MatrixCall(partial(_tile, form, sparse, negated, in_shared, transposed), places)
    )
    if len(decoded.writes) > 1:
        decoded.steps.append(_move(decoded.writes, d, gathers=False))
    decoded.effects = (Issue(PRODUCTS),)
    decoded.accumulates = decoded.writes_in_order = True
    decoder.before[0].begin, decoded.begin = decoded.begin, []


def _sparse_mma(dense: Form, selector: int) -> Form:
    """The mma.sp whose metadata lies as that of each warp does."""
    names = {
        8: "k64.row.col.s32.s8.s8.s32",
        16: "k32.row.col.f32.f16.f16.f32",
        32: "k16.row.col.f32.tf32.tf32.f32",
    }
    if not (name := names.get(8 * _DEPTH // dense.k)):
        raise EmuError("There is no sparse wgmma of this type.")
    return find_form(dense.target, f"mma.sp.sync.aligned.m16n8{name}", {"index_key": selector})


def _chosen(roles: str, texts: Sequence[str], usual: int, other: int) -> str:
    """The roles whose immediate is not the usual one."""
    chosen = ""
    for role, text in zip(roles, texts, strict=False):
        value = literal(text, "i32", 32)
        if value is None or value % 2**32 not in (usual, other % 2**32):
            raise EmuError(f"{shorten(text)} stands where {usual} or {other} belongs.")
        chosen += role if value != usual else ""
    return chosen


def _registers(decoder: Decoder, text: str, count: int) -> list[MachineOperand]:
    """One operand if they lie end to end, and otherwise one for each."""
    if len(names := members(text)) != count or not all(map(decoder.register, names)):
        raise EmuError(f"{shorten(text)} stands where a vector of {count} registers belongs.")
    parts = [decoder.source(name, "b32") for name in names]
    whole = decoder.whole(parts, f"b32x{count}")
    return [whole] if whole else parts


def _gather(decoder: Decoder, parts: list[MachineOperand], staging: Registers) -> int:
    """Gives the offset at which they lie end to end."""
    decoder.decoded.reads += parts
    if len(parts) == 1:
        return int(parts[0].value)
    decoder.decoded.steps.append(_move(parts, decoder.file.offset(staging), gathers=True))
    return decoder.file.offset(staging)


def _move(parts: Sequence[MachineOperand], staging: int, gathers: bool) -> Step:
    offsets = Immediate(Table(x.value for x in parts))
    return _move_registers(offsets, Immediate(len(parts)), Immediate(staging), gathers)


@Handler
def _move_registers(frame: Frame, offsets: Vec, count: Vec, staging: Vec, gathers: bool) -> None:
    for number in loop(count):
        own = frame.wave + Pointer.from_address(offsets).word(number)
        staged = frame.wave + staging + number * _REGISTER
        source, target = (own, staged) if gathers else (staged, own)
        target.store(source.load(U32, LANES))


@Handler
def _clear_unless(frame: Frame, keeps: BoundOperand, first: Vec, count: Vec) -> None:
    kept = keeps.read(frame)
    with when((~kept).any()):
        for number in loop(count):
            register = frame.wave + first + number * _REGISTER
            register.store(where(kept, register.load(U32, LANES), 0))


def _load(
    decoder: Decoder, text: str, staging: Registers, rows: int, depth: int, transposed: bool
) -> int:
    """Copies A's rows or B's columns, of `depth` bytes each, as `_staged` has them. Gives their offset."""
    descriptor = decoder.source(text, "u64")
    by_warp = Immediate(_ROWS if staging == WGMMA_A else 0)
    for first in range(0, round_up(rows, _ROWS) * depth // _READ.size, LANES):
        place = staging._replace(first=staging.first + first // LANES * _FRAGMENT)
        part = decoder.at(place, f"b32x{_FRAGMENT}")
        load = MachineInstruction("", writes=[part], accesses=[_READ], effects=(Issue(PRODUCTS),))
        pieces = by_warp, Immediate(first), Immediate(rows)
        load.locate.append(_locate(_READ, descriptor, depth, transposed, *pieces))
        load.steps, load.reads_lds_late = [_stage(Immediate(part.value))], True
        if not first:
            load.add_control(descriptor)
        decoder.before.append(load)
        decoder.decoded.reads.append(part)
    return decoder.file.offset(staging)


@Handler
def _locate(
    frame: Frame,
    access: Access,
    descriptor: BoundOperand,
    depth: int,
    transposed: bool,
    by_warp: Vec,
    first: Vec,
    rows: Vec,
) -> None:
    """Each lane points to a piece of 16 bytes, from piece `first` on. `transposed` means MN-major."""
    given, warp = descriptor.read(frame).broadcast(LANES), frame.header.number
    word, waves = given[:1], frame.workgroup.workgroup_waves
    warp -= frame.header.rank * waves
    with when(first == 0):
        unknown = word & (2**64 - 1 - _KNOWN_BITS)
        frame.fail_if(unknown != 0, _UNKNOWN_BITS, word, unknown)
        frame.fail_if((given != word).any(), _NOT_UNIFORM)
        frame.fail_if((warp | (_WARPS - 1)) >= waves, _PARTIAL_GROUP)
    piece, across = lane_numbers(LANES) + first.to(U32), depth // access.size
    own = piece // depth * _ROWS + piece % 2 * 8 if transposed else piece // across
    x = own + (by_warp * (warp & (_WARPS - 1))).to(U32)
    lines, offsets = (
        (piece % depth // 2, x * 2) if transposed else (x, piece % across * access.size)
    )
    addresses = shared_addresses(word & _KNOWN_BITS, lines, offsets, BOOL(transposed))
    point_into_lds(frame, access, addresses, where(own < rows.to(U32), U32(access.size), 0))


@Handler
def _stage(frame: Frame, staging: Vec) -> None:
    pointers = Slot(frame, _READ).pointers
    for lane in (first + n for first in loop(LANES, step=4) for n in range(4)):
        (frame.wave + staging + lane * _READ.size).store(pointers.pointer(lane).load(U32, 4))


def _of_one_warp(operand: OperandForm) -> Storage:
    layout = operand.layout
    offsets = 32 * (layout.register * LANES + layout.lane) + layout.bit
    return Storage(operand.format, offsets[:, :_ROWS], _REGISTER, is_fragment=True)


def _staged(format: Format, rows: int, depth: int, transposed: bool) -> NDArray[np.int64]:
    """The first bit of each [row, k]. Each 16 rows lie together, with k outermost if `transposed`."""
    row, k = np.indices((1, rows, depth))[1:]
    places = (row // _ROWS * depth + k) * _ROWS + row % _ROWS if transposed else row * depth + k
    return np.asarray(places * format.bits)


@lru_cache(256)
def _tile(
    form: Form, sparse: Form | None, negated: str, in_shared: str, transposed: str, arithmetic: str
) -> Tile:
    storage = {role: _of_one_warp(form.operands[role]) for role in "acd"}
    a, b = (form.operands[role].format for role in "ab")
    if "a" in in_shared:
        offsets = _staged(a, _ROWS, form.k, "a" in transposed)
        storage["a"] = Storage(a, offsets, is_fragment="a" in transposed or a.bits < 8)
    offsets = _staged(b, form.n, (sparse or form).k, "b" in transposed)
    storage["b"] = Storage(b, offsets.swapaxes(1, 2), is_fragment="b" not in transposed)
    if sparse:
        storage["index"] = index_storage(sparse)
    tile = Tile.of(form, storage, Modifiers(neg=negated), arithmetic)
    return replace(tile, sparsity=SPARSITIES[sparse.sparsity]) if sparse else tile
