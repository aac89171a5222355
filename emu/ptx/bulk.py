"""Bulk copies. Each round gives every lane 16 bytes, of one issuing lane's copy to one block."""

from collections.abc import Sequence

from emu.jit.flow import when
from emu.jit.vector import U32, U64, Vec, trailing_zeros, where
from emu.ptx import mbarrier, memory
from emu.ptx.operands import Decoder
from emu.ptx.reductions import ELEMENTS, reduce_pieces, types_for
from emu.ptx.registers import BULK_STORES, LANES
from emu.ptx.tensor_map import PIECE
from emu.simt.instruction import ARRIVAL, END, Access, MachineInstruction
from emu.simt.memory import transfers
from emu.simt.memory.regions import RANK_SHIFT
from emu.simt.memory.slots import point_at, point_into_lds, resolve
from emu.simt.operands import BoundOperand, MachineOperand
from emu.simt.steps import Frame, Handler, Immediate, Step, lane_numbers
from emu.simt.sync import Commit, Issue, Queue

STORES = Queue(BULK_STORES, True, 2**20, "cp.async.bulk.wait_group {}, without .read")
STORE_READS = Queue(5, True, 2**20, "cp.async.bulk.wait_group {}")  # Of their sources.
# The effects of work that an mbarrier counts.
COUNTED = Issue(mbarrier.LOADS), Commit(mbarrier.LOADS)
MULTICAST = "multicast::cluster"
_OFFSET = (1 << RANK_SHIFT) - 1
_MISALIGNED = "Its size, and both its addresses, must be multiples of 16."
_MISALIGNED_BARRIER = "Its mbarrier's address must be a multiple of 8."
_APART = "Its mbarrier must lie in the block that it copies to, or with .cta_group::2 in that pair."
Address = tuple[BoundOperand, Vec]  # A base and an offset.
# Its barrier, its mask if it is multicast, and whether a pair of blocks shares the barrier.
Signal = tuple[Address, BoundOperand | None, bool]


def address(
    decoder: Decoder, instruction: MachineInstruction, text: str
) -> tuple[MachineOperand, Immediate]:
    _, base, offset = memory.address_of(decoder, text, "")
    return instruction.add_control(base), Immediate(offset)


def each_address(frame: Frame, address: Address) -> Vec:
    base, offset = address
    return (base.read(frame).to(U64) + offset.view(U64)).broadcast(LANES)


def signal(
    decoder: Decoder, barrier: str, mask: MachineOperand | None, pairs: bool = False
) -> tuple[object, ...]:
    """What handlers get as a `Signal`."""
    decoded = decoder.decoded
    return address(decoder, decoded, barrier), mask and decoded.add_control(mask), pairs


def add_rounds(
    decoder: Decoder,
    accesses: Sequence[Access],
    locate: Step,
    move: Step,
    signal: tuple[object, ...] | None,
) -> None:
    """`locate` fills both slots from a `CopyRound`."""
    decoded = decoder.decoded
    decoded.begin.append(_begin(signal and signal[1]))
    decoded.locate += [locate, *(resolve(x) for x in accesses if x.space != "lds")]
    decoded.accesses += accesses
    decoded.steps.append(move)
    decoded.repeats, decoded.is_counted = True, bool(signal)
    decoded.effects = COUNTED if signal else (Issue(STORES), Issue(STORE_READS, for_lds=True))


def complete(decoder: Decoder, signal: tuple[object, ...], count: Step) -> None:
    """Adds an instruction that points at each receiver's barrier, and then takes the step `count`."""
    own = decoder.decoded
    arrival = MachineInstruction("", reads=list(own.controls), controls=list(own.controls))
    arrival.accesses, arrival.effects, arrival.arrives_in_lds = [ARRIVAL], COUNTED, True
    arrival.locate.append(locate_in_receivers(ARRIVAL, signal))
    arrival.steps.append(count)
    decoder.after.append(arrival)


def locate_in_receivers(access: Access, signal: tuple[object, ...]) -> Step:
    """Each lane points at its own address. With a mask, lane r points at that of block r instead."""
    return _point_at_receivers(access._replace(remote=True), signal)


@Handler
def _point_at_receivers(frame: Frame, access: Access, signal: Signal) -> None:
    address, mask, pairs = signal
    places, live = each_address(frame, address).to(U32), frame.active
    message = _MISALIGNED_BARRIER if access.size == 8 else _MISALIGNED
    frame.fail_if((live & (places % access.size != 0)).any(), message)
    if mask:
        require_one_lane(frame)
        ranks, first = lane_numbers(LANES), places.at(trailing_zeros(frame.active_mask))
        places, live = _in_block(first, ranks, pairs), ((_mask_of(frame, mask) >> ranks) & 1) != 0
    point_into_lds(frame, access, places, where(live, U32(access.size), 0))


def require_one_lane(frame: Frame) -> None:
    message = "emu needs one lane to issue this. Guard it with elect.sync or a thread's index."
    frame.fail_if((frame.active_mask & (frame.active_mask - 1)) != 0, message)


def _mask_of(frame: Frame, mask: BoundOperand) -> Vec:
    return mask.read_first_lane(frame).to(U32) & 0xFFFF


def _in_block(address: Vec, rank: Vec, pairs: bool) -> Vec:
    """In a pair, the address still chooses between the even block and the odd one."""
    if pairs:
        rank = (rank & ~1) | ((address >> RANK_SHIFT) & 1)
    return (address & _OFFSET) | (rank << RANK_SHIFT)


@Handler
def _begin(frame: Frame, mask: BoundOperand | None) -> None:
    if mask:
        require_one_lane(frame)
    frame.header.piece, frame.header.issuers = 0, frame.active_mask
    frame.header.receivers = _mask_of(frame, mask) if mask else 0


class CopyRound:
    """Making one ends the instruction if no copy is left."""

    def __init__(self, frame: Frame, done: Vec) -> None:
        self._frame, self._issuers = frame, frame.header.issuers
        frame.jump_if(self._issuers == 0, done)
        self._lane, self.first = trailing_zeros(self._issuers), frame.header.piece.to(U32)
        self.numbers = lane_numbers(LANES) + self.first

    def value(self, operand: BoundOperand) -> Vec:
        return operand.read(self._frame).at(self._lane)

    def address(self, address: Address) -> Vec:
        return each_address(self._frame, address).at(self._lane)

    def shared_address(self, address: Address, signal: Signal | None) -> Vec:
        """With a `signal`, that of this round's receiver."""
        frame, place = self._frame, self.address(address).to(U32)
        if signal:
            barrier, (_, mask, pairs) = self.address(signal[0]).to(U32), signal
            if mask:
                frame.fail_if(frame.header.receivers == 0, "Its mask names no block.")
                rank = trailing_zeros(frame.header.receivers).to(U32)
                place, barrier = _in_block(place, rank, False), _in_block(barrier, rank, pairs)
            frame.fail_if((place ^ barrier) >> (RANK_SHIFT + pairs) != 0, _APART)
            frame.header.completes_at = barrier
        return place

    def advance(self, pieces: Vec) -> None:
        header, is_last = self._frame.header, self.first + LANES >= pieces
        header.piece = where(is_last, 0, self.first + LANES)
        with when(is_last):
            header.receivers = left = header.receivers & (header.receivers - 1)
            header.issuers = where(left == 0, self._issuers & (self._issuers - 1), self._issuers)


def copy_bytes(decoder: Decoder, operation: str) -> None:
    """cp.async.bulk without a tensor. `operation` is that of a reduction, or empty."""
    q, texts, kind = decoder.qualifiers, list(decoder.texts), "atomic" if operation else "write"
    signals = q.need(f"{mbarrier.COMPLETES} bulk_group") != "bulk_group"
    loads = signals and not operation and bool(q.take("global"))
    if not loads:
        q.need("shared::cta")  # The source.
    spaces = "shared::cta shared::cluster" if loads else "shared::cluster" if signals else "global"
    remote = q.need(spaces) == "shared::cluster"
    multicast, hints = loads and bool(q.take(MULTICAST)), bool(q.take("L2::cache_hint"))
    masks = not (signals or operation) and bool(q.take("cp_mask"))
    ignores = loads and not remote and bool(q.take("ignore_oob"))
    decoder.require_operands(3 + signals + multicast + hints + masks + 2 * ignores)
    unit = 1 if masks or ignores else PIECE
    kept = decoder.control(texts[-1], "u16") if masks else None
    ends = tuple(decoder.control(texts.pop(3), "u32") for _ in range(2 * ignores))
    source = Access("global" if loads else "lds", "read", unit, int(loads))
    target = Access("lds" if signals else "global", kind, unit, int(not loads), remote=remote)  # type: ignore[arg-type]
    move = transfers.copy(source, target)
    if operation:
        types = [x for x in types_for(operation) if not signals or x in ("u32", "s32", "u64")]
        type = q.need(" ".join(types if operation not in ("and", "or", "xor") else ["b32", "b64"]))
        if operation == "add" and type in ("f16", "bf16"):
            q.need("noftz")
        move = _reduce(source, target, operation, ELEMENTS.get(type, type))
    size = decoder.control(texts[2], "u32")
    mask = decoder.source(texts[4], "u16") if multicast else None
    given = signal(decoder, texts[3], mask) if signals else None
    places = [address(decoder, decoder.decoded, x) for x in texts[1::-1]]
    step = _next_bytes(source, target, *places, size, kept, ends, given, Immediate(END))
    add_rounds(decoder, [source, target], step, move, given)
    if given:
        complete(decoder, given, count_bytes(size, multicast))


@Handler
def _next_bytes(
    frame: Frame,
    source: Access,
    target: Access,
    origin: Address,
    destination: Address,
    size: BoundOperand,
    kept: BoundOperand | None,
    ends: Sequence[BoundOperand],
    signal: Signal | None,
    done: Vec,
) -> None:
    """With a mask of `kept` bytes, or `ends` to leave out, each lane takes one byte."""
    round, unit = CopyRound(frame, done), source.size
    total = round.value(size)
    is_copied = round.numbers < total // unit
    if kept:
        is_copied &= ((round.value(kept).to(U32) >> (round.numbers % PIECE)) & 1) != 0
    if ends:
        left, right = map(round.value, ends)
        frame.fail_if((left | right) >= PIECE, "It may ignore at most 15 bytes at each end.")
        is_copied &= (round.numbers >= left) & (round.numbers + right < total)
    lengths = where(is_copied, U32(unit), 0)
    for access, place, own in (source, origin, None), (target, destination, signal):
        start = round.shared_address(place, own) if access.space == "lds" else round.address(place)
        frame.fail_if((start.to(U32) | total) % PIECE != 0, _MISALIGNED)
        point_at(frame, access, start + (round.numbers * unit).to(start.type), lengths)
    round.advance(total // unit)


_reduce = Handler(reduce_pieces)


@Handler
def count_bytes(frame: Frame, size: BoundOperand, multicast: bool) -> None:
    mbarrier.complete_bytes(frame, size.read_first_lane(frame) if multicast else size.read(frame))
