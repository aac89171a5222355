"""Blackwell's tensor memory, and the steps that its asynchronous instructions share.

Each of those follows a `TensorPlan`: it finds its columns, copies any shared operands into staging,
and then moves elements by tables. In a plan, the second block of a pair has lanes 128 to 255.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.isa.form import ROLES
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, Variable
from emu.jit.struct import Address, Array, Integer, Struct
from emu.jit.vector import BOOL, I32, I64, U8, U32, U64, Type, Vec, maximum, where
from emu.ptx import bulk
from emu.ptx.descriptors import FIELDS, MODE, NO_SWIZZLE, shared_addresses
from emu.ptx.operands import Decoder
from emu.ptx.registers import LANES
from emu.ptx.tensor_map import PIECE
from emu.simt.code import External
from emu.simt.instruction import END, Access, MachineInstruction
from emu.simt.memory.regions import RANK_SHIFT
from emu.simt.memory.slots import Slot, point_into_lds
from emu.simt.operands import BoundOperand
from emu.simt.steps import Frame, Handler, Immediate, Step
from emu.simt.sync import Commit, Issue, Queue

# A thread's mma, cp and shift keep their order. They have wgmma's number, since no target has both.
PIPELINE = Queue(2, True, 2**20, "tcgen05.commit and a wait on its mbarrier")
READS = Queue(6, True, 2**20, "tcgen05.wait::ld")
WRITES = Queue(7, True, 2**20, "tcgen05.wait::st")

COLUMNS, UNIT = 512, 32
PITCH = 4 * COLUMNS + 64  # Bytes between lanes, which then share no cache sets.
PLACES = (*ROLES, "registers", "staging", "factors")  # What a move's offsets can count from.
_WIDTHS, _TOGETHER = (7, 8, 16, 32, 8 * PIECE), 4  # The first width stands for all below a byte.
_DESCRIPTOR_BITS = FIELDS | (7 << 46) | (7 << MODE)  # The hardware ignores bits 46 to 48.
_BASE_OFFSET = 7 << 49
_NOT_UNIFORM = "Its address in tensor memory differs between lanes. Give them all the same one."
_NO_PAIR = "With .cta_group::2 it needs a cluster of an even number of blocks. Pass `cluster`."
_BAD_LANE = "Its shape cannot start at lane {} of tensor memory."
_BAD_QUARTER = (
    "From lane {} of tensor memory its shape does not fit the 32 lanes that the warp owns."
)
_OTHER_LANES = "Its operands start at lanes {} and {} of tensor memory, but need the same one."
_NOT_ALLOCATED = "It uses columns {} to {} of tensor memory, which are not all allocated."
_UNKNOWN_BITS = (
    "Its shared descriptor sets the bits {:#x}, which emu does not know here. With a swizzle it "
    "needs a base offset of 0."
)
_BAD_MODE = "Its shared descriptor has the swizzling mode {}, which this operand cannot have."


class TensorArea(Struct):
    """Columns that an operand has. In a plan they count from its address."""

    place, first, stop, writes = Integer(), Integer(), Integer(), Integer()


class _Round(Struct):
    """A piece of a shared operand for each lane, or none if its line is negative."""

    operand, block, transposed = Integer(), Integer(), Integer()
    modes, known_bits = Integer(), Integer(U64)
    lines, bytes = Array(LANES // 2), Array(LANES // 2)


class _Move(Struct):
    """An element's source in bits, and its target in bytes, are an outer pair plus an inner one."""

    source, target, width, lift = Integer(), Integer(), Integer(), Integer(U32)
    flags = Integer()  # The first of those that say which outer pairs have met undefined bits.
    outer_count, inner_count, pairs = Integer(), Integer(), Array()


class TensorPlan(Struct):
    descriptor, column_mask = Integer(), Integer()  # The operands that an mma's is for.
    lane_bits = Integer()  # Those that the lane of its addresses may have.
    groups = Integer()  # A bit for each 16 lanes that it uses.
    areas, area_count = Address(), Integer()
    rounds, round_count = Address(), Integer()
    moves, move_count = Address(), Integer()
    product = Address()


class TensorMemory(Struct):
    """One block's. The members from `plan` to `factors` serve the instruction that one of its warps runs."""

    allocated = Integer()  # A bit for each unit of columns,
    firsts = Integer()  # and for those that start an allocation.
    allocations, relinquished = Integer(), Integer()
    unwritten = Array(1)  # Nothing writes this, so its shadow is that of new columns.
    plan, lane, groups = Address(), Integer(), Integer()
    area_count, areas = Integer(), Array(27)
    places, descriptors = Array(len(PLACES)), Array(2)
    flags = Array(64)  # A byte for each lane of D, and then for each of its columns.
    staging, factors = Array(2**12), Array(2**14)
    cells = Array(128 * PITCH // 8)

    @classmethod
    def of(cls, frame: Frame) -> "TensorMemory":
        return cls(frame.header.own_memory)

    def place(self, name: str) -> Pointer:
        return self.places.pointer(PLACES.index(name))


def cell(lane: Any, column: Any = 0) -> Any:
    """Its offset in bytes."""
    return lane // 128 * TensorMemory.nbytes + lane % 128 * PITCH + 4 * column


_kept: list[NDArray[np.int64]] = []


def keep(words: Any) -> int:
    """The address of a copy that lasts as long as the process."""
    _kept.append(np.array(words, np.int64))
    return int(_kept[-1].ctypes.data)


class PlanBuilder:
    def __init__(self, lanes: Any, lane_bits: int) -> None:
        self._lane_bits, self._groups = lane_bits, sum({1 << (int(x) // 16) for x in lanes})
        self._areas: list[tuple[int, ...]] = []
        self._rounds: list[list[int]] = []
        self._moves: list[int] = []
        self._factors = 0

    def reserve_factors(self, size: int) -> int:
        self._factors += size
        return self._factors - size

    def use(self, role: str, first: int, stop: int, writes: bool) -> None:
        self._areas.append((PLACES.index(role), first, stop, writes))

    def stage(
        self, operand: int, block: int, lines: int, size: int, modes: Sequence[int], **facts: int
    ) -> int:
        """Copies lines of `size` bytes, end to end, and gives their offset in staging."""
        start, count = len(self._rounds) * LANES * PIECE, lines * size // PIECE
        pieces = np.arange(-(-count // LANES) * LANES).reshape(-1, LANES)
        line, offset = np.divmod(PIECE * pieces, size)
        tables = np.hstack([np.where(pieces < count, line, -1), offset]).astype(np.int32)
        facts["known_bits"] = (facts.get("known_bits", 0) | _DESCRIPTOR_BITS) - 2**64
        head = _Round.pack(operand=operand, block=block, modes=sum(1 << x for x in modes), **facts)
        self._rounds += [head[:-LANES] + row for row in tables.view(np.int64).tolist()]
        return start

    def stage_zeros(self, size: int) -> int:
        """Repeats the last round with no lines, and gives the offset of the zeros that this leaves."""
        start, blank = len(self._rounds) * LANES * PIECE, self._rounds[-1][:-LANES] + [-1] * LANES
        self._rounds += [blank] * -(-size // (LANES * PIECE))
        return start

    def move(
        self, source: str, bits: Any, target: str, places: Any, width: int, **facts: int
    ) -> None:
        """Of elements of `width` bits. Each of the two arrays is a column plus a row."""
        pairs, run = np.stack([bits, places], -1), 8 * PIECE // width
        steps = np.diff(pairs[0], axis=0)[np.arange(1, len(pairs[0])) % run != 0]
        if width >= 8 and len(pairs[0]) % run == 0 and (steps == (width, width // 8)).all():
            pairs, width = pairs[:, ::run], 8 * PIECE  # Whole pieces move faster.
        head = _Move.pack(
            source=PLACES.index(source),
            target=PLACES.index(target),
            width=width,
            outer_count=len(pairs),
            inner_count=len(pairs[0]),
            **facts,
        )
        self._moves.append(keep([*head, *pairs[:, 0].flat, *(pairs[0] - pairs[0, 0]).flat]))

    def finish(self, **facts: int) -> int:
        for name, rows in ("area", self._areas), ("round", self._rounds), ("move", self._moves):
            facts |= {f"{name}s": keep(rows), f"{name}_count": len(rows)}
        return keep(TensorPlan.pack(lane_bits=self._lane_bits, groups=self._groups, **facts))


def fixed_plan(make: Callable[..., int], *arguments: Any) -> Step:
    """The step that chooses a plan which the text alone decides."""
    return _choose(Immediate(External(_made, (make, arguments))))


def _made(make: Callable[..., int], arguments: tuple[Any, ...], quick: bool) -> int:
    return make(*arguments)


@Handler
def _choose(frame: Frame, plan: Vec) -> None:
    TensorMemory.of(frame).plan = Pointer.from_address(plan)


def planned(
    decoder: Decoder,
    choose: Step,
    addresses: Mapping[str, str],
    queue: Queue,
    blocks: int = 1,
    descriptors: Sequence[str] = (),
) -> list[MachineInstruction]:
    """The instructions that find its columns, stage its shared operands, issue it and move its data."""
    find = MachineInstruction("", control=[choose])
    given = tuple((role, *bulk.address(decoder, find, text)) for role, text in addresses.items())
    find.control.append(_find_columns(given, blocks, queue != PIPELINE))
    for number, text in enumerate(descriptors):
        descriptor = find.add_control(decoder.source(text, "u64"))
        find.control.append(_note_descriptor(descriptor, Immediate(number)))
    access = Access("lds", "read", PIECE, remote=blocks > 1)
    stage = MachineInstruction("", accesses=[access], effects=(Issue(queue),), repeats=True)
    stage.locate.append(_next_pieces(access, blocks, Immediate(END)))
    stage.steps, stage.reads_lds_late = [_stage(access)], True
    issue = MachineInstruction("", effects=(Issue(queue), Commit(queue)))
    move = MachineInstruction("", steps=[_move(False)], shadow=[_move(True)])
    return [find, stage, issue, move] if descriptors else [find, issue, move]


def own_quarter(frame: Frame) -> Vec:
    return frame.header.number % frame.workgroup.workgroup_waves % 4


def memories(frame: Frame, blocks: int) -> list[TensorMemory]:
    """The memory of the warp's block, or of each of its pair."""
    workgroup, odd = frame.workgroup, frame.header.rank & (blocks - 1)
    frame.fail_if(workgroup.wave_count % (blocks * workgroup.workgroup_waves) != 0, _NO_PAIR)
    first = frame.header.own_memory + -odd * TensorMemory.nbytes
    return [TensorMemory.row(first, number) for number in range(blocks)]


def units(first: Vec, stop: Vec) -> Vec:
    """A bit for each unit that has one of these columns, or all bits if some do not exist."""
    return where(stop > COLUMNS, -1, (2 << ((stop - 1) // UNIT)) - (1 << (first // UNIT)))


@Handler
def _find_columns(
    frame: Frame, given: Sequence[tuple[str, BoundOperand, Vec]], blocks: int, by_warp: bool
) -> None:
    """A warp reaches its own quarter of the lanes, whichever its address names."""
    memory, used = TensorMemory.of(frame), memories(frame, blocks)
    plan = TensorPlan(memory.plan)
    if not by_warp:
        bulk.require_one_lane(frame)
    for role, base, offset in given:
        address = (base.read_first_lane(frame).to(I64) + offset).to(U32).to(I64)
        named = (address >> 16) & (0x3FFF if role.startswith("scale") else 0xFFFF)
        if role == given[0][0]:
            memory.lane = lane = named
            if by_warp:
                frame.fail_if((base.read(frame) != base.read_first_lane(frame)).any(), _NOT_UNIFORM)
                frame.fail_if((named & 31 & ~plan.lane_bits) != 0, _BAD_QUARTER, named)
                lane = (named & 31) + own_quarter(frame) * 32
            else:
                frame.fail_if((named & ~plan.lane_bits) != 0, _BAD_LANE, named)
        frame.fail_if(named != memory.lane, _OTHER_LANES, memory.lane, named)
        start = used[0].cells + (lane * PITCH + (address & 0xFFFF) * 4)
        memory.places.set_word(PLACES.index(role), start.address)
    for name, start in zip(PLACES[-3:], (frame.wave, memory.staging, memory.factors), strict=True):
        memory.places.set_word(PLACES.index(name), start.address)
    memory.groups = plan.groups << ((lane >> 4) + (frame.header.rank & (2 - blocks)) * 8)
    memory.area_count, frame.header.piece = plan.area_count, 0
    for number in loop(plan.area_count):
        area, found = TensorArea.row(plan.areas, number), TensorArea.row(memory.areas, number)
        column = (memory.places.word(area.place) - (used[0].cells + lane * PITCH).address) >> 2
        found.first, found.stop, found.writes = column + area.first, column + area.stop, area.writes
        for block in used:
            lacking = units(found.first, found.stop) & ~block.allocated
            frame.fail_if(lacking != 0, _NOT_ALLOCATED, found.first, found.stop - 1)


@Handler
def _note_descriptor(frame: Frame, descriptor: BoundOperand, number: Vec) -> None:
    TensorMemory.of(frame).descriptors.set_word(number, descriptor.read_first_lane(frame))


@Handler
def _next_pieces(frame: Frame, access: Access, blocks: int, done: Vec) -> None:
    plan, number = TensorPlan(TensorMemory.of(frame).plan), frame.header.piece
    frame.jump_if(number >= plan.round_count, done)
    frame.header.piece, round = number + 1, _Round.row(plan.rounds, number)
    word = TensorMemory.of(frame).descriptors.word(round.operand).view(U64)
    # Triton gives a base offset even where there is no swizzle for it to shift.
    unknown = word & ~round.known_bits & ~where(word >> MODE == NO_SWIZZLE, U64(_BASE_OFFSET), 0)
    frame.fail_if(unknown != 0, _UNKNOWN_BITS, unknown)
    frame.fail_if(((round.modes >> (word >> MODE).view(I64)) & 1) == 0, _BAD_MODE, word >> MODE)
    lines, offsets = round.lines.load(U32, LANES), round.bytes.load(U32, LANES)
    addresses = shared_addresses(word, lines, offsets, round.transposed != 0)
    rank = ((frame.header.rank & -blocks) + round.block) << RANK_SHIFT
    addresses += (rank.view(U64) & frame.header.rank_bits).to(U32)
    point_into_lds(frame, access, addresses, where(lines.view(I32) >= 0, U32(PIECE), 0))


@Handler
def _stage(frame: Frame, access: Access) -> None:
    start = TensorMemory.of(frame).staging + (frame.header.piece - 1) * (LANES * PIECE)
    for lane in loop(LANES):
        (start + lane * PIECE).store(Slot(frame, access).pointers.pointer(lane).load(U8, PIECE))


@Handler
def _move(frame: Frame, in_shadow: bool) -> None:
    """In shadow memory it passes over factors that are all defined, since only their flags count."""
    memory, distance = TensorMemory.of(frame), frame.header.shadow if in_shadow else 0
    plan, staged = TensorPlan(memory.plan), Variable(U32(0 if in_shadow else 1, LANES))
    if in_shadow:
        memory.flags.fill(U8(0), I64(512))
        for offset in loop(plan.round_count * (LANES * PIECE), step=4 * LANES):
            staged.value |= (memory.staging + (distance + offset)).load(U32, LANES)
    for move in (_Move(plan.moves.pointer(x)) for x in loop(plan.move_count)):
        is_factor = (move.source == PLACES.index("staging")) & (move.target != PLACES.index("d"))
        for width in _WIDTHS:
            with when(
                (maximum(move.width, _WIDTHS[0]) == width) & (staged.value.any() | ~is_factor)
            ):
                _move_elements(memory, move, width, distance)


def _move_elements(memory: TensorMemory, move: _Move, width: int, distance: Vec | int) -> None:
    """A few outer pairs share each load of an inner one."""
    source, target = (memory.places.pointer(x) + distance for x in (move.source, move.target))
    inner, count = move.pairs + move.outer_count * 16, move.inner_count
    mask, lift = (U32(1) << move.width.to(U32)) - 1, move.lift
    for first in loop(move.outer_count, step=_TOGETHER):
        outer = [[move.pairs.word((first + x) * 2 + y) for y in range(2)] for x in range(_TOGETHER)]
        seen = [Variable(BOOL(False)) for _ in outer]
        for number in loop(count):
            further, place = inner.word(number * 2), target + inner.word(number * 2 + 1)
            for (bit, offset), flag in zip(outer, seen, strict=True):
                if width < 8:
                    word = (source + ((bit + further) >> 3)).load(U32)
                    value = (((word >> ((bit + further) & 7).to(U32)) & mask) << lift).to(U8)
                else:
                    value = (source + (further >> 3) + (bit >> 3)).load(Type("u", width))
                (place + offset).store(value)
                flag.value |= value != 0
        for member, flag in enumerate(seen if isinstance(distance, Vec) else ()):
            place = memory.flags + (move.flags + first + member)
            place.store(place.load(U8) | flag.value.to(U8))


def changes_cells(memory: TensorMemory, first: Vec, stop: Vec) -> Vec:
    """Whether the tcgen05.st that is about to run gives a new value to a cell in these columns."""
    move, differs = _Move(TensorPlan(memory.plan).moves.pointer(0)), Variable(BOOL(False))
    for outer in loop(move.outer_count):
        for inner in loop(move.outer_count + move.inner_count, start=move.outer_count):
            bit, offset = (
                move.pairs.word(outer * 2 + x) + move.pairs.word(inner * 2 + x) for x in (0, 1)
            )
            source, target = memory.place("registers") + (bit >> 3), memory.place("d") + offset
            column = (target.address - memory.cells.address) % PITCH >> 2
            for byte in loop(where((first <= column) & (column < stop), move.width >> 3, 0)):
                differs.value |= (source + byte).load(U8) != (target + byte).load(U8)
    return differs.value
