"""TMA's copies between a tensor and shared memory. A piece is 16 bytes of a row there."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from emu.errors import EmuError, shorten
from emu.jit.flow import branches, loop, when
from emu.jit.memory import stack
from emu.jit.vector import (
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Vec,
    constants,
    maximum,
    minimum,
    where,
)
from emu.ptx import bulk, mbarrier, memory
from emu.ptx.bulk import STORE_READS, STORES, Address, CopyRound, Signal
from emu.ptx.operands import Decoder
from emu.ptx.reductions import OPERATIONS, reduce_pieces, types_for
from emu.ptx.registers import LANES
from emu.ptx.syntax import members
from emu.ptx.tensor_map import FIELDS, PIECE, TYPES, corner_bits
from emu.simt.instruction import END, Access, MachineInstruction
from emu.simt.memory import transfers
from emu.simt.memory.slots import Slot, point_at, point_into_lds
from emu.simt.operands import BoundOperand, MachineOperand
from emu.simt.steps import Frame, Handler, Immediate, lane_numbers
from emu.simt.sync import Commit, Wait

_MAP = Access("global", "read", 4, every_lane=True)
_MAP_BYTES = 64  # The others do not count.
_NAN = 0x7FF7  # In every 16 bits.
_CODES = list(TYPES)

_Mode = Literal["tile", "four", "im2col"]


def copy(decoder: Decoder) -> None:
    """Any instruction that starts with cp."""
    q, decoded = decoder.qualifiers, decoder.decoded
    if q.take("mbarrier"):
        q.need("async")
        mbarrier.arrive_after_copies(decoder)
        return
    if not q.take("bulk"):
        memory.copy(decoder)
        return
    q.need("async")
    if q.take("commit_group"):
        decoder.require_operands(0)
        decoded.effects = Commit(STORES), Commit(STORE_READS)
    elif q.take("wait_group"):
        queues = [STORE_READS] if q.take("read") else [STORE_READS, STORES]
        decoder.require_operands(1)
        decoded.effects = tuple(Wait(x, decoder.number(decoder.texts[0])) for x in queues)
    elif q.take("prefetch"):
        _prefetch(decoder)
    else:
        operation = q.need(OPERATIONS) if q.take("reduce") else ""
        (_copy_tensor if q.take("tensor") else bulk.copy_bytes)(decoder, operation)


def _prefetch(decoder: Decoder) -> None:
    """It changes no value, and does not fault."""
    q, operands = decoder.qualifiers, 2
    q.need_each("L2", "global")
    if q.take("tensor"):
        q.need("1d 2d 3d 4d 5d")
        operands = 1 + ("im2col" in q.take("tile tile::gather4 im2col im2col::w im2col::w::128"))
    decoder.require_operands(operands + bool(q.take("L2::cache_hint")))


def _copy_tensor(decoder: Decoder, operation: str) -> None:
    q, texts, decoded = decoder.qualifiers, decoder.texts, decoder.decoded
    rank = int(q.need("1d 2d 3d 4d 5d")[0])
    completion = q.need("bulk_group" if operation else f"{mbarrier.COMPLETES} bulk_group")
    loads = completion != "bulk_group"
    q.need("global")
    remote = q.need("shared::cta shared::cluster" if loads else "shared::cta") != "shared::cta"
    spelt = q.take("tile tile::gather4 im2col" if loads else "tile tile::scatter4 im2col_no_offs")
    mode = "four" if "4" in spelt else "im2col" if "im2col" in spelt else "tile"
    pairs = loads and q.take("cta_group::1 cta_group::2") == "cta_group::2"
    multicast, hints = remote and bool(q.take(bulk.MULTICAST)), bool(q.take("L2::cache_hint"))
    q.finish()
    if (mode == "four" and rank != 2) or (mode == "im2col" and rank < 3):
        raise EmuError("A gather or a scatter has 2 dimensions, and im2col at least 3.")
    has_offsets, count = spelt == "im2col", 5 if mode == "four" else rank
    decoder.require_operands(2 + loads + has_offsets + multicast + hints)
    parts = re.fullmatch(r"\[([^,]*),\s*(\{.*\})\s*\]", texts[loads])
    if not parts or len(members(parts[2])) != count:
        raise EmuError(
            f"{shorten(texts[loads])} stands where a map and {count} coordinates belong."
        )
    if has_offsets and len(members(texts[3])) != rank - 2:
        raise EmuError(f"{shorten(texts[3])} stands where {rank - 2} offsets belong.")
    words = decoded.add_control(_load_map(decoder, f"[{parts[1]}]"))
    coordinates = tuple(decoder.control(x, "u32") for x in members(parts[2]))
    offsets = tuple(decoder.control(x, "u16") for x in members(texts[3])) if has_offsets else ()
    mask = decoder.source(texts[3 + has_offsets], "u16") if multicast else None
    signal = bulk.signal(decoder, texts[2], mask, pairs) if loads else None
    kind: Any = "read" if loads else "atomic" if operation else "write"
    gmem = Access("global", kind, PIECE, 1, ragged=True)
    smem = Access("lds", "write" if loads else "read", PIECE, ragged=not loads, remote=remote)
    shared, tensor = bulk.address(decoder, decoded, texts[not loads]), (words, rank, mode)
    step = _next_pieces(
        gmem, smem, tensor, coordinates, offsets, shared, signal, operation, Immediate(END)
    )
    move = _load(gmem, smem, tensor) if loads else _store(smem, gmem, tensor, operation)
    accesses = [gmem, smem] if loads else [smem, gmem]
    bulk.add_rounds(decoder, accesses, step, move, signal)
    if signal:
        bulk.complete(decoder, signal, _count_box(tensor))


def _load_map(decoder: Decoder, text: str) -> MachineOperand:
    """Gives a register with a word of it in each lane."""
    words = decoder.staging("u32")
    load = MachineInstruction("", writes=[words], steps=[transfers.load(_MAP, words, None, None)])
    locate_map(decoder, load, text, _MAP, _MAP_BYTES)
    decoder.before.append(load)
    return words


def locate_map(
    decoder: Decoder, instruction: MachineInstruction, text: str, access: Access, size: int
) -> None:
    """Adds an access to a map's first bytes, with a word for each lane."""
    step = _locate_map(access, bulk.address(decoder, instruction, text), size)
    memory.add_located(instruction, access, step)


@Handler
def _locate_map(frame: Frame, access: Access, address: Address, size: int) -> None:
    lane = lane_numbers(LANES)
    start = address[0].read_first_lane(frame).to(U64) + address[1].view(U64)
    differs = (frame.active & (bulk.each_address(frame, address) != start)).any()
    frame.fail_if(
        differs | ((start & 63) != 0),
        "Its tensor map's address must be a multiple of 64, and the same in all its lanes.",
    )
    point_at(frame, access, start + lane.to(U64) * 4, where(lane * 4 < size, U32(4), 0))


class _TensorMap:
    """An element has `bits` in global memory, and `shared_bits` with its padding in shared memory."""

    def __init__(self, frame: Frame, words: BoundOperand, rank: int, mode: _Mode) -> None:
        self._start, self.rank, self.mode = frame.wave + words.word, rank, mode
        self.type = self.field("type")
        self.bits, self.shared_bits = (
            constants(U8, [*sizes, 8, 8]).at(self.type).to(I64)
            for sizes in zip(*TYPES.values(), strict=True)
        )
        self.steps = [self.field("element_stride", axis) + 1 for axis in range(rank)]
        self.sides = [self.field("box", axis) // self.steps[axis] + 1 for axis in range(1, rank)]
        self.columns, self.rows = self.field("box") + 1, I64(4 if mode == "four" else 1)
        if mode == "im2col":
            self.rows = self.field("pixels") + 1
        for side in self.sides if mode == "tile" else ():
            self.rows *= side
        self.row_bytes = (self.columns * self.shared_bits) >> 3

    def field(self, name: str, axis: int = 0) -> Vec:
        first, width = FIELDS[name]
        word, bit = divmod(first + axis * width, 32)
        codes = (self._start + 4 * word).load(U64 if width == 64 else U32)
        return ((codes.to(U64) >> bit) & ((1 << width) - 1)).view(I64)

    def is_one_of(self, names: Sequence[str]) -> Vec:
        return ((I64(sum(1 << _CODES.index(x) for x in names)) >> self.type) & 1) != 0

    def corners(self, axis: int) -> tuple[Vec, Vec]:
        """The first and the last place of a filter's base."""
        bits = corner_bits(self.rank)
        low, high = (
            (self.field(x) << (64 - axis * bits)) >> (64 - bits) for x in ("lower", "upper")
        )
        return low, self.field("extent", axis) + high

    def indices(self, row: Vec, origin: Sequence[Vec], offsets: Sequence[Vec]) -> list[Vec]:
        """Where rows of the box lie in the tensor, along each axis but the innermost."""
        if self.mode == "four":
            pairs = [where(row % 2 == 0, *origin[n : n + 2]) for n in (1, 3)]
            return [where(row < 2, *pairs)]
        found = []
        for axis in range(1, self.rank - 1):
            step, start = self.steps[axis], origin[axis]
            if self.mode == "tile":
                side = self.sides[axis - 1].to(U32)
                found.append(start + (row % side).to(I64) * step)
                row //= side
                continue
            # Past the last place it starts again from the first, one step along the next axis.
            low, high = self.corners(axis)
            ahead, side = (((high - x) // step + 1).to(U32) for x in (start, low))
            again = low + ((row - ahead) % side).to(I64) * step
            place = where(row < ahead, start + row.to(I64) * step, again)
            found.append(place + offsets[axis - 1] if offsets else place)
            row = where(row < ahead, 0, (row - ahead) // side + 1)
        return [*found, origin[-1] + row.to(I64) * self.steps[-1]][: self.rank - 1]


_Tensor = tuple[BoundOperand, int, _Mode]


@Handler
def _next_pieces(
    frame: Frame,
    gmem: Access,
    smem: Access,
    given: _Tensor,
    coordinates: Sequence[BoundOperand],
    offsets: Sequence[BoundOperand],
    shared: Address,
    signal: Signal | None,
    operation: str,
    done: Vec,
) -> None:
    """Outside the tensor, a load gives zeros and a store does nothing."""
    round, tensor = CopyRound(frame, done), _TensorMap(frame, *given)
    origin = [round.value(x).view(I32).to(I64) for x in coordinates]
    target, swizzle = round.shared_address(shared, signal), tensor.field("swizzle").to(U32)
    with when(round.first == 0):
        _require_legal(frame, tensor, origin, gmem.kind != "read", operation)
        frame.fail_if((target & 127) != 0, "Its shared address must be a multiple of 128.")
    row_bytes, span = tensor.row_bytes.to(U32), U32(PIECE) << swizzle
    across, total = row_bytes // PIECE, row_bytes // PIECE * tensor.rows.to(U32)
    # This is exact for all numbers that a box has, and far quicker than a division in each lane.
    row = ((round.numbers.to(U64) * (U64(2**32 - 1) // across.to(U64) + 1)) >> 32).to(U32)
    column = round.numbers - row * across
    # A row that is narrower than the span is padded to it.
    places = target + row * where(swizzle != 0, span, row_bytes) + column * PIECE
    atom = (tensor.field("swizzle_atom").to(U32) + 1) >> 1  # How often 16 bytes are doubled.
    places ^= ((places >> 7) << (4 + atom)) & (span - PIECE)

    piece = where(tensor.bits < tensor.shared_bits, 2 * tensor.bits, PIECE)
    start = ((origin[0] * tensor.bits) >> 3) + (column * piece.to(U32)).to(I64)
    left = (((tensor.field("extent") + 1) * tensor.bits + 7) >> 3) - start
    inside, addresses = (round.numbers < total) & (start >= 0), tensor.field("address") + start
    moves = [round.value(x).to(I64) & 0xFFFF for x in offsets]
    for axis, index in enumerate(tensor.indices(row, origin, moves)):
        stride = tensor.field("stride", axis) | (tensor.field("stride_high", axis) << 32)
        addresses += index * (stride * PIECE)
        inside &= index.view(U64) <= tensor.field("extent", axis + 1).view(U64)
    kept = where(inside, minimum(maximum(left, 0), piece), 0).to(U32)
    if gmem.kind == "read":
        lengths = where(round.numbers < total, U32(PIECE), 0)
    else:
        lengths = where((kept != 0) & (piece < PIECE), PIECE, kept)
    point_into_lds(frame, smem, places, lengths)
    point_at(frame, gmem, addresses.view(U64), kept)
    round.advance(total)


def _require_legal(
    frame: Frame, tensor: _TensorMap, origin: Sequence[Vec], stores: bool, operation: str
) -> None:
    field, row, fail_if = tensor.field, tensor.row_bytes, frame.fail_if
    swizzle, atom = field("swizzle"), field("swizzle_atom")
    types = [x for x in TYPES if not (stores and x == "b4x16_p64")]
    is_float = tensor.is_one_of([x for x in TYPES if "f" in x])
    fail_if(field("interleave") != 0, "Its tensor map is interleaved, which emu does not run.")
    fail_if(
        (atom == 2) | ((atom != 0) & (swizzle != 3)),
        "Its tensor map's swizzle atom must have 16 bytes, or 32 or 64 in a span of 128.",
    )
    fail_if(
        ~tensor.is_one_of(types_for(operation) if operation else types),
        "Its tensor map has a type of element that this instruction does not take.",
    )
    fail_if((field("nan_fill") != 0) & ~is_float, "Only a tensor of floats can be filled with NaN.")
    fail_if(
        field("im2col") != int(tensor.mode == "im2col"),
        "Only a map for im2col goes with .im2col, and no other does.",
    )
    fail_if(
        field("rank") != tensor.rank - 1,
        "Its tensor map has another number of dimensions than it has.",
    )
    if tensor.mode == "four":
        fail_if(field("box", 1) != 0, "The box of a gather or a scatter must be one row high.")
    is_too_long = (swizzle != 0) & (row > (PIECE << swizzle))
    fail_if(
        (tensor.columns * tensor.shared_bits % 128 != 0) | is_too_long,
        "A row of its box must be a multiple of 16 bytes, and no longer than the swizzle's span.",
    )
    fail_if(row * tensor.rows >= 2**20, "Its box is larger than any shared memory.")
    fail_if(
        (field("address") % PIECE != 0) | (origin[0] * tensor.shared_bits % 128 != 0),
        "Its tensor, and its innermost coordinate, must start at a multiple of 16 bytes.",
    )
    for coordinate in origin if stores else ():
        fail_if(coordinate < 0, "A store's coordinates must not be negative.")
    for axis in range(1, tensor.rank - 1) if tensor.mode == "im2col" else ():
        low, high = tensor.corners(axis)
        is_outside = (origin[axis] < low) | (origin[axis] > high)
        fail_if(is_outside, "Its first pixel lies outside the corners of its tensor map.")


@Handler
def _load(frame: Frame, gmem: Access, smem: Access, given: _Tensor) -> None:
    transfers.copy.emit(frame, gmem, smem)
    tensor, source, target = _TensorMap(frame, *given), Slot(frame, gmem), Slot(frame, smem)
    fills, rounds = (tensor.field(x) != 0 for x in ("nan_fill", "tf32"))
    with when(fills | rounds):
        for lane in loop(LANES):
            words = target.pointers.pointer(lane).load(U32, 4)
            nearest = (words + 0xFFF + ((words >> 13) & 1)) & ~0x1FFF
            halves = where(rounds & ((~words & 0x7F80_0000) != 0), nearest, words).view(U16)
            is_outside = lane_numbers(8) * 2 >= source.length(lane).to(U32)
            target.pointers.pointer(lane).store(where(fills & is_outside, _NAN, halves))


@Handler
def _store(frame: Frame, smem: Access, gmem: Access, given: _Tensor, operation: str) -> None:
    tensor, source, target = _TensorMap(frame, *given), Slot(frame, smem), Slot(frame, gmem)
    for type in types_for(operation) if operation else ():
        with when(tensor.is_one_of([type])):
            reduce_pieces(frame, smem, gmem, operation, type)
    for packs in () if operation else branches(tensor.bits == 6):
        if not packs:
            transfers.copy.emit(frame, smem, gmem)
            continue
        for lane in loop(LANES):  # Each byte gives its low 6 bits.
            words = source.pointers.pointer(lane).load(U32, 4)
            packed = sum((((words >> (8 * n)) & 63) << (6 * n) for n in range(1, 4)), words & 63)
            row = stack(PIECE)
            row.store(packed.view(U8).shuffle(x for x in range(PIECE) if x % 4 < 3))
            target.pointers.pointer(lane).copy_from(row, target.length(lane))


@Handler
def _count_box(frame: Frame, given: _Tensor) -> None:
    """The whole box counts, even where it lies outside the tensor. Padding does not."""
    tensor = _TensorMap(frame, *given)
    mbarrier.complete_bytes(frame, (tensor.rows * tensor.columns * tensor.bits) >> 3)
