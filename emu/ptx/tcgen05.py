"""Decodes tcgen05. It has the allocation of tensor memory, and the plans of ld, st, cp and shift."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from emu.errors import EmuError, shorten
from emu.isa import specs
from emu.jit.flow import loop, when
from emu.jit.memory import Variable
from emu.jit.vector import BOOL, I64, U8, U32, Vec, intrinsic, trailing_zeros, where
from emu.ptx import alu, bulk, mbarrier, tcgen05_mma
from emu.ptx.descriptors import NO_SWIZZLE, SWIZZLES
from emu.ptx.memory import ORDINARY, locate
from emu.ptx.operands import Decoder
from emu.ptx.registers import LANES
from emu.ptx.syntax import members
from emu.ptx.tensor_memory import (
    COLUMNS,
    PIPELINE,
    PITCH,
    READS,
    UNIT,
    WRITES,
    PlanBuilder,
    TensorArea,
    TensorMemory,
    cell,
    fixed_plan,
    memories,
    planned,
    units,
)
from emu.simt.instruction import ARRIVAL, Access, MachineInstruction
from emu.simt.memory import transfers
from emu.simt.operands import BoundOperand
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Handler
from emu.simt.sync import Commit, Issue, Wait

FREES = ORDINARY._replace(wait="nothing")  # The work of dealloc, which is done at once.
_WAITS = {"wait::ld": READS, "wait::st": WRITES}
_FENCES = "fence::before_thread_sync fence::after_thread_sync"
_BAD_COUNT = "It names {} columns, but must name a power of two from 32 to 512."
_NO_PERMIT = "The block has run tcgen05.relinquish_alloc_permit, so it may not allocate."
_NOT_LIVE = "It frees {1} columns from address {0:#x}, but no live allocation is so."
_NOT_FREED = (
    "The block ends with {} columns of tensor memory allocated. Free them with tcgen05.dealloc."
)


def decode(decoder: Decoder) -> None:
    q, texts = decoder.qualifiers, decoder.texts
    if decoder.file.target.family != "sm_100":
        raise EmuError(f"{decoder.file.target.name} has no tensor memory. Leave `target` out.")
    if q.take(_FENCES):
        decoder.require_operands(0)
        return
    action = q.need(
        "mma ld st wait::ld wait::st cp shift commit alloc dealloc relinquish_alloc_permit"
    )
    is_of_warp = action in ("ld", "st", *_WAITS)
    blocks = 1 if is_of_warp else int(q.need("cta_group::1 cta_group::2")[-1])
    if action in _WAITS:
        decoder.require_operands(0)
        decoder.decoded.effects = (Wait(_WAITS[action]),)
    elif is_of_warp:
        _load_or_store(decoder, stores=action == "st")
    elif action == "mma":
        _add(decoder, tcgen05_mma.decode(decoder, blocks))
        if ".ashift" in q.mnemonic:
            decoder.after += _shift(decoder, texts[1], blocks)
    elif action == "cp":
        _copy(decoder, blocks)
    elif action == "shift":
        q.need("down")
        decoder.require_operands(1)
        _add(decoder, _shift(decoder, texts[0], blocks))
    elif action == "commit":
        _commit(decoder)
    else:
        _manage(decoder, action, blocks)
    if is_of_warp or "alloc" in action:
        decoder.sync_aligned()
        if decoder.before:
            decoder.before[0].begin, decoder.decoded.begin = decoder.decoded.begin, []


def _add(decoder: Decoder, parts: Sequence[MachineInstruction]) -> None:
    """The one that issues it stands for the statement."""
    *decoder.before, decoder.decoded, move = parts
    decoder.decoded.name, decoder.after = decoder.statement.mnemonic, [move]


def _load_or_store(decoder: Decoder, stores: bool) -> None:
    q, shapes = decoder.qualifiers, specs.read("ptx")["tensor_loads"]
    reduces = not stores and bool(q.take("red"))
    shape = q.need("32x32b 16x32bx2" if reduces else " ".join(shapes))
    each, has_halves = shapes[shape]["registers"], shape.endswith("x2")
    repeats = " ".join(f"x{2**n}" for n in range(reduces, 8) if (each << n) <= 128)
    count = each * int(q.need(repeats)[1:])
    packs = not reduces and bool(q.take("unpack::16b" if stores else "pack::16b"))
    decoder.require_operands(2 + reduces + has_halves)
    texts = list(decoder.texts)
    vector, reduced = texts.pop(-1 if stores else 0), texts.pop(0) if reduces else ""
    if len(names := members(vector)) != count:
        raise EmuError(f"{shorten(vector)} stands where a vector of {count} registers belongs.")
    places = {
        x: decoder.gathered(f"{{{x}}}", "b32", 1) if stores else decoder.result(x, "b32")
        for x in dict.fromkeys(names)
    }
    data = [places[x] for x in names]
    split = decoder.number(texts[1]) if has_halves else 0
    plan = fixed_plan(_register_plan, shape, tuple(x.value for x in data), split, packs, stores)
    parts = planned(decoder, plan, {"d": texts[0]}, WRITES if stores else READS)
    _add(decoder, [*decoder.before, *parts])
    if stores:
        decoder.decoded.reads = decoder.after[0].reads = data
    else:
        decoder.after[0].writes = data
    if reduces:
        _reduce(decoder, reduced.strip("{ }"), names)  # Triton puts it in braces.
    else:
        q.need("b32")


def _reduce(decoder: Decoder, result: str, names: Sequence[str]) -> None:
    """As a chain of min or max. Only the forms with three sources take .abs."""
    q = decoder.qualifiers
    words = [q.need("min max"), q.take("NaN"), q.take("abs"), q.need("f32 u32 s32")]
    for number, name in enumerate(names[1:]):
        operands = (result, result if number else names[0], name, name)[: 4 if words[2] else 3]
        statement = decoder.statement._replace(
            mnemonic=".".join(filter(None, words)), operands=operands
        )
        if not alu.decode(link := Decoder(decoder.file, decoder.symbols, {}, statement)):
            raise EmuError("Only .f32 takes .abs and .NaN.")
        link.decoded.name = ""
        decoder.after.append(link.decoded)


@cache
def _register_plan(
    shape: str, registers: tuple[int, ...], split: int, packs: bool, stores: bool
) -> int:
    """If it `packs`, a register's halves go with the low halves of two columns."""
    rule = specs.read("ptx")["tensor_loads"][shape]
    own, number = np.indices((LANES, len(registers) << packs))
    names, half = {"l": own, "j": number >> packs}, number & packs
    lane, column = (specs.evaluate(rule[key], names) for key in ("lane", "column"))
    column = (column << packs) + half
    plan = PlanBuilder(lane[:, 0], lane_bits=16 if lane.max() < 16 else 0)
    for first in {0, split}:
        plan.use("d", first, first + column.max() + 1, stores)
    cells = "d", cell(lane, column + own // 16 * split)
    words = "registers", np.array(registers)[names["j"]] + 4 * own + 2 * half
    source, target = (words, cells) if stores else (cells, words)
    plan.move(source[0], 8 * source[1], *target, 16 if packs else 32)
    return plan.finish()


def _copy(decoder: Decoder, blocks: int) -> None:
    q, shapes = decoder.qualifiers, specs.read("ptx")["tensor_copies"]
    decoder.require_operands(2)
    shape = q.need(" ".join(dict.fromkeys(x.partition(".")[0] for x in shapes)))
    if shape not in shapes:
        shape += "." + q.need(" ".join(x.partition(".")[2] for x in shapes if x.startswith(shape)))
    bits = int(q.need("b4x16_p64 b6x16_p32")[1]) if q.take("b8x16") else 32
    plan, address = fixed_plan(_copy_plan, shape, bits, blocks), {"d": decoder.texts[0]}
    _add(decoder, planned(decoder, plan, address, PIPELINE, blocks, decoder.texts[1:]))


@cache
def _copy_plan(shape: str, bits: int, blocks: int) -> int:
    """Sixteen narrow elements lie at the start of their 16 bytes, and each gets a byte."""
    rule = specs.read("ptx")["tensor_copies"][shape]
    lanes, size, unit = np.arange(0, 128, rule.get("lane_step", 1)), rule["bytes"], -(-bits // 8)
    rows, byte = specs.evaluate(rule["row"], {"l": lanes[:, None]}), np.arange(0, size, unit)
    plan = PlanBuilder([*lanes, *(lanes + 128 * (blocks - 1))], lanes[1] - 1)
    plan.use("d", 0, size // 4, writes=True)
    for block in range(blocks):
        start = plan.stage(0, block, rows.max() + 1, size, (NO_SWIZZLE, *SWIZZLES))
        source = 8 * (start + rows * size + byte // 16 * 16) + byte % 16 // unit * bits
        target = cell(lanes[:, None] + 128 * block) + byte
        plan.move("staging", source, "d", target, bits, lift=2 if bits == 4 else 0)
    return plan.finish()


def _shift(decoder: Decoder, address: str, blocks: int) -> list[MachineInstruction]:
    return planned(decoder, fixed_plan(_shift_plan, blocks), {"d": address}, PIPELINE, blocks)


@cache
def _shift_plan(blocks: int) -> int:
    """Each lane but the last of its quarter takes the next one's 8 columns."""
    lanes = np.array([lane for lane in range(128 * blocks) if lane % 32 < 31])
    plan, cells = PlanBuilder(lanes, lane_bits=0), cell(lanes[:, None], np.arange(8))
    plan.use("d", 0, 8, writes=True)
    plan.move("d", 8 * (cells + PITCH), "d", cells, 32)
    return plan.finish()


def _commit(decoder: Decoder) -> None:
    decoder.qualifiers.need("mbarrier::arrive::one")
    decoder.require_operands(2 if decoder.qualifiers.take("multicast::cluster") else 1)
    mbarrier.arrive_after(decoder, PIPELINE, 1)
    for mask in (decoder.source(x, "u16") for x in decoder.texts[1:]):
        signal = bulk.signal(decoder, decoder.texts[0], mask)
        decoder.decoded.locate = [bulk.locate_in_receivers(ARRIVAL, signal)]


def _manage(decoder: Decoder, action: str, blocks: int) -> None:
    q, texts, decoded = decoder.qualifiers, decoder.texts, decoder.decoded
    decoder.require_operands(2 if action.endswith("alloc") else 0)
    if not texts:
        decoded.control.append(_relinquish())
        return
    q.need("b32")
    decoder.before.append(own := MachineInstruction(""))
    count = own.add_control(decoder.source(texts[1], "u32"))
    if action == "dealloc":
        address = own.add_control(decoder.source(texts[0], "u32"))
        own.control.append(_free(address, count))
        decoded.effects = Issue(FREES), Commit(FREES)
    else:
        own.writes.append(address := decoder.staging("u32"))
        own.steps.append(_allocate(address, count, blocks))
        own.shadow = [_mark_unwritten(address, count)]
        if blocks > 1:
            own.control.append(_await_peer())
        q.take("shared::cta shared")
        access = locate(decoder, texts[0], "shared", Access("lds", "write", 4), lanes=1)
        decoded.reads.append(address)
        decoded.steps.append(transfers.store(access, address, None))


def _fill(frame: Frame, first: Vec, count: Vec, byte: Vec, distance: Vec | int = 0) -> None:
    for lane in loop(128):
        (TensorMemory.of(frame).cells + (lane * PITCH + first * 4 + distance)).fill(byte, count * 4)


@Handler
def _allocate(frame: Frame, result: BoundOperand, given: BoundOperand, blocks: int) -> None:
    """It takes the lowest free columns, and waits while there are none."""
    memories(frame, blocks)
    memory, count = TensorMemory.of(frame), given.read_first_lane(frame).to(I64)
    frame.fail_if(
        ((count & (count - 1)) != 0) | (count < UNIT) | (count > COLUMNS), _BAD_COUNT, count
    )
    frame.fail_if(memory.relinquished != 0, _NO_PERMIT)
    found = Variable(I64(-1))
    for first in loop(COLUMNS - count + 1, step=UNIT, unless=lambda: found.value >= 0):
        found.value = where((units(first, first + count) & memory.allocated) == 0, first, -1)
    with when(found.value < 0):
        frame.stop(WaveStatus.POLLING, again=True)
    memory.allocated |= units(found.value, found.value + count)
    memory.firsts |= 1 << (found.value // UNIT)
    memory.allocations += 1
    _fill(frame, found.value, count, U8(0))
    result.write(frame, found.value.to(U32), None)


@Handler
def _mark_unwritten(frame: Frame, address: BoundOperand, count: BoundOperand) -> None:
    first, length = (x.read_first_lane(frame).to(I64) for x in (address, count))
    shadow = frame.header.shadow
    _fill(frame, first, length, (TensorMemory.of(frame).unwritten + shadow).load(U8), shadow)
    address.write(frame.shadow(), U32(0), None)


@Handler
def _await_peer(frame: Frame) -> None:
    peer = TensorMemory.row(frame.header.own_memory, 1 - (frame.header.rank & 1) * 2)
    with when(peer.allocations < TensorMemory.of(frame).allocations):
        frame.stop(WaveStatus.POLLING, again=True)


@Handler
def _free(frame: Frame, address: BoundOperand, given: BoundOperand) -> None:
    memory, area = TensorMemory.of(frame), TensorArea(TensorMemory.of(frame).areas)
    first, count = (x.read_first_lane(frame).to(I64) for x in (address, given))
    unit = (first // UNIT) & 15
    ends = (memory.firsts | ~memory.allocated) >> (unit + 1)
    is_live = (first == unit * UNIT) & (((memory.firsts >> unit) & 1) != 0)
    frame.fail_if(~is_live | (count != (trailing_zeros(ends) + 1) * UNIT), _NOT_LIVE, first, count)
    memory.allocated &= ~units(first, first + count)
    memory.firsts &= memory.allocated
    memory.area_count, memory.groups = 1, 255 << ((frame.header.rank & 1) * 8)
    area.first, area.stop, area.writes = first, first + count, 1


@Handler
def _relinquish(frame: Frame) -> None:
    TensorMemory.of(frame).relinquished = 1


@Handler
def require_freed(frame: Frame) -> None:
    """For the kernel's end."""
    is_last, allocated = Variable(BOOL(True)), TensorMemory.of(frame).allocated
    for wave in frame.workgroup.siblings(frame.header):
        is_last.value &= (wave.status == WaveStatus.ENDED) | (wave.number == frame.header.number)
    frame.fail_if(
        is_last.value & (allocated != 0), _NOT_FREED, intrinsic("ctpop", allocated) * UNIT
    )
