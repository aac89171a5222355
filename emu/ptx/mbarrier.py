"""mbarrier. Its 64 bits are opaque, so emu lays them out as it likes."""

from collections.abc import Iterator
from typing import Literal

from emu.jit.memory import Pointer
from emu.jit.vector import I64, U32, U64, Vec, where
from emu.ptx.memory import COPIES, locate
from emu.ptx.operands import Decoder
from emu.simt.instruction import ARRIVAL
from emu.simt.memory.slots import Slot
from emu.simt.operands import BoundOperand, constant
from emu.simt.operation import Opcode
from emu.simt.steps import Frame, Handler
from emu.simt.sync import Commit, Issue, Queue

COMPLETES = "mbarrier::complete_tx::bytes"
LOADS = Queue(3, True, 2**20, "mbarrier.try_wait on its barrier")  # The work that completes so.

# From bit 0: the expected arrivals, the pending ones, the pending bytes with a sign, a mark, the phase.
_PENDING, _BYTES, _MARK, _PHASE = 20, 40, 61, 63
_MOST, _VALID = 2**20 - 1, 2
_NOT_LIVE = (
    "There is no live mbarrier at shared byte {}. Run mbarrier.init, and then a barrier, before it."
)
_BAD_COUNT = f"The mbarrier at shared byte {{}} needs a count from 1 to {_MOST:,}."
_TOO_MANY = (
    "The mbarrier at shared byte {} gets more arrivals than it still expects. "
    "Each active lane arrives."
)
_TOO_LARGE = f"The mbarrier at shared byte {{}} would have over {_MOST:,} bytes pending."
_COMPLETED = "It says .noComplete, but completes the phase of the mbarrier at shared byte {}."
_PENDING_COUNT = Opcode(
    "mbarrier.pending_count", "u32 = u64", lambda x: (x >> _PENDING).to(U32) & _MOST
)


def decode(decoder: Decoder) -> None:
    q, texts, decoded = decoder.qualifiers, decoder.texts, decoder.decoded
    if action := q.take("arrive arrive_drop"):
        _arrive(decoder, drops=action == "arrive_drop")
        return
    action = q.need("init inval expect_tx complete_tx test_wait try_wait pending_count")
    if action == "pending_count":
        q.need("b64")
        decoder.require_operands(2)
        result, state = decoder.result(texts[0], "u32"), decoder.source(texts[1], "u64")
        decoder.operation(decoded, _PENDING_COUNT, [result], [state])
        return
    if action.endswith("wait"):
        decoder.require_operands(3, 3 + (action == "try_wait"))  # The last only limits its time.
        q.take("acquire relaxed")
        _locate(decoder, texts[1], "read")
        awaited = decoded.add_read(decoder.source(texts[2], "u32" if q.take("parity") else "u64"))
        decoded.writes.append(result := decoder.result(texts[0], "mask"))
        decoded.awaits_in_lds, decoded.coherence = _describe, "local"
        decoded.steps.append(_test(awaited, result))
        return
    decoder.require_operands(1 + (action != "inval"))
    amount = None if action == "inval" else decoded.add_read(decoder.source(texts[1], "u32"))
    if action in ("init", "inval"):
        _locate(decoder, texts[0], "write")
        decoded.steps.append(_initialise(amount))
        decoded.prepares = "mbarrier" if action == "init" else ""
        return
    q.take("relaxed")
    _locate(decoder, texts[0], "atomic")
    decoded.arrives_in_lds = True
    sign = 1 if action == "expect_tx" else -1
    decoded.steps.append(_update(constant(0), amount, sign, False, None))


def _arrive(decoder: Decoder, drops: bool) -> None:
    texts, decoded = decoder.texts, decoder.decoded
    form = decoder.qualifiers.take("expect_tx noComplete")
    decoder.require_operands(*([3] if form else [2, 3]))
    decoder.qualifiers.take("release relaxed")
    _locate(decoder, texts[1], "atomic")
    given = decoded.add_read(decoder.source(texts[2] if len(texts) == 3 else "1", "u32"))
    arrivals, size = (constant(1), given) if form == "expect_tx" else (given, constant(0))
    decoded.writes.append(result := decoder.result(texts[0], "u64"))
    decoded.arrives_in_lds = True
    decoded.steps.append(_update(arrivals, size, 1, drops, result))
    if form == "noComplete":
        decoded.steps.append(_require_incomplete())


def arrive_after_copies(decoder: Decoder) -> None:
    """Without .noinc it first adds the arrival that it then takes away."""
    decoder.qualifiers.need("arrive")
    decoder.require_operands(1)
    arrive_after(decoder, COPIES, int(bool(decoder.qualifiers.take("noinc"))))


def arrive_after(decoder: Decoder, queue: Queue, count: int) -> None:
    """At the first operand's barrier, once the queue's earlier work is done."""
    _locate(decoder, decoder.texts[0], "atomic")
    decoder.decoded.arrives_in_lds, decoder.decoded.effects = True, (Issue(queue), Commit(queue))
    decoder.decoded.steps.append(_update(constant(count), constant(0), 1, False, None))


def _locate(decoder: Decoder, text: str, kind: Literal["read", "write", "atomic"]) -> None:
    """The low half of a generic address is the shared one."""
    decoder.qualifiers.need("b64")
    decoder.qualifiers.take("cta cluster")
    space = decoder.qualifiers.take(f"shared shared::cta{' shared::cluster' * (kind == 'atomic')}")
    locate(decoder, text, "shared", ARRIVAL._replace(kind=kind, remote=not space))


def _describe(state: int) -> str:
    size = (((state >> _BYTES) + _MOST + 1) & (2 * _MOST + 1)) - _MOST - 1
    return (
        f"an mbarrier whose phase of parity {state >> _PHASE} lacks {(state >> _PENDING) & _MOST} of "
        f"{state & _MOST} arrivals, and {size:,} bytes"
    )


def _barriers(frame: Frame) -> Iterator[tuple[Vec, Pointer]]:
    slot = Slot(frame, ARRIVAL)
    return ((lane, slot.pointers.pointer(lane)) for lane in slot.each_lane())


def _fail_if(frame: Frame, wrong: Vec, message: str, barrier: Pointer) -> None:
    pitch = frame.workgroup.lds_pitch
    frame.fail_if(wrong, message, (barrier.address - frame.header.window.address) % pitch)


def _live(frame: Frame, barrier: Pointer) -> Vec:
    state = barrier.load(U64)
    _fail_if(frame, ((state >> _MARK) & 3) != _VALID, _NOT_LIVE, barrier)
    return state


def _packed(expected: Vec, pending: Vec, size: Vec, phase: Vec) -> Vec:
    counts = expected | (pending << _PENDING) | ((size & (2 * _MOST + 1)) << _BYTES)
    return counts | (_VALID << _MARK) | (phase << _PHASE)


@Handler
def _initialise(frame: Frame, count: BoundOperand | None) -> None:
    """With no count it ends the barrier's life."""
    for lane, barrier in _barriers(frame):
        if count is None:
            barrier.store(U64(0))
            continue
        own = count.read(frame).at(lane).to(U64)
        _fail_if(frame, own - 1 >= _MOST, _BAD_COUNT, barrier)
        barrier.store(_packed(own, own, U64(0), U64(0)))


def count_down(frame: Frame, arrivals: Vec, sizes: Vec, drops: bool = False) -> Vec:
    """Each lane in the slot adds its bytes and then arrives. Gives what each has found."""

    def arrive_one(lane: Vec, barrier: Pointer) -> Vec:
        state, count = _live(frame, barrier), arrivals.at(lane).to(U64)
        expected, pending = state & _MOST, (state >> _PENDING) & _MOST
        size = (state << (64 - _MARK)).view(I64) >> (64 - _MARK + _BYTES)
        size += sizes.at(lane)
        _fail_if(frame, count > pending, _TOO_MANY, barrier)
        _fail_if(frame, abs(size) > _MOST, _TOO_LARGE, barrier)
        expected, pending = expected - count if drops else expected, pending - count
        completes = (pending == 0) & (size == 0)
        phase = (state >> _PHASE) ^ completes.to(U64)
        barrier.store(_packed(expected, where(completes, expected, pending), size.view(U64), phase))
        frame.header.completing |= completes.to(U64) << lane.view(U64)
        return state

    frame.header.completing = 0
    return Slot(frame, ARRIVAL).in_turn(U64, arrive_one)


def complete_bytes(frame: Frame, sizes: Vec) -> None:
    count_down(frame, U32(0), -sizes.to(I64))


@Handler
def _update(
    frame: Frame,
    arrivals: BoundOperand,
    size: BoundOperand,
    sign: int,
    drops: bool,
    result: BoundOperand | None,
) -> None:
    found = count_down(frame, arrivals.read(frame), size.read(frame).to(I64) * sign, drops)
    if result:
        result.write(frame, found, frame.active)


@Handler
def _require_incomplete(frame: Frame) -> None:
    for lane, barrier in _barriers(frame):
        _fail_if(frame, ((frame.header.completing >> lane.view(U64)) & 1) != 0, _COMPLETED, barrier)


@Handler
def _test(frame: Frame, awaited: BoundOperand, result: BoundOperand) -> None:
    """`awaited` is a phase's parity, or what an arrival has found."""
    phases = Slot(frame, ARRIVAL).in_turn(U32, lambda _, at: (_live(frame, at) >> _PHASE).to(U32))
    given = awaited.read(frame)
    parity = (given >> _PHASE).to(U32) if awaited.form.bits == 64 else given & 1
    passes = phases != parity
    frame.header.completing = (passes & frame.active).packed
    result.write(frame, passes, frame.active)
