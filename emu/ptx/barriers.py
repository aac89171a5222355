"""A block's barriers, and the other instructions that only hold a warp up or stop it."""

from collections.abc import Sequence

from emu.jit.vector import I64, U32, intrinsic, where
from emu.ptx import clusters
from emu.ptx.opcodes.table import engine_type
from emu.ptx.operands import Decoder
from emu.ptx.registers import LANES
from emu.simt.barriers import state_of
from emu.simt.control import fail
from emu.simt.instruction import MachineInstruction
from emu.simt.operands import BoundOperand, constant
from emu.simt.steps import Frame, Handler
from emu.simt.sync import BARRIERS, NAMED, WORKGROUP, Arrive, Barrier, Wait
from emu.simt.workgroup import BarrierState

NAMED_BARRIERS = BARRIERS - 1
_OTHER_COUNT = "It expects {} threads at barrier {}, where an earlier warp expects {}."
_ILLEGAL = (
    f"It expects {{}} threads at barrier {{}}. Barriers go from 0 to {NAMED_BARRIERS - 1}, and "
    f"a count must be a multiple of {LANES} that the block can reach."
)


@Handler
def _select(frame: Frame, barrier: BoundOperand, threads: BoundOperand) -> None:
    """The engine's barrier 0 serves those that wait for the whole block."""
    number, count = (x.read_first_lane(frame).to(I64) for x in (barrier, threads))
    most = frame.workgroup.workgroup_waves * LANES
    is_illegal = (number >= NAMED_BARRIERS) | (count == 0) | (count > most) | (count % LANES != 0)
    frame.fail_if(is_illegal, _ILLEGAL, count, number)
    frame.header.selected = number + 1
    state = state_of(frame, NAMED)
    earlier = state.expected * LANES
    frame.fail_if((state.arrived != 0) & (earlier != count), _OTHER_COUNT, count, number, earlier)
    state.expected = count // LANES


def barrier(decoder: Decoder) -> None:
    q = decoder.qualifiers
    if q.name == "bar" and q.take("warp"):
        q.need("sync")
        decoder.require_operands(1)
        decoder.membermask = decoder.source(decoder.texts[0], "u32")
        return
    if q.name == "barrier" and q.take("cluster"):
        clusters.barrier(decoder)
        return
    q.take("cta")
    q.take("aligned")
    action = q.need("sync arrive red")
    if action == "red":
        _reduce(decoder)
        return
    waits = action == "sync"
    decoder.require_operands(*([1, 2] if waits else [2]))
    _arrive(decoder, decoder.texts, waits)


def _arrive(decoder: Decoder, texts: Sequence[str], waits: bool) -> Barrier:
    decoded, which = decoder.decoded, NAMED if len(texts) == 2 else WORKGROUP
    operands = [decoder.source(x, "u32") for x in texts]
    if which == NAMED:
        decoded.begin.append(_select(*map(decoded.add_read, operands)))
    decoder.membermask = constant(2**LANES - 1)
    decoded.effects = (Arrive(which), Wait(which)) if waits else (Arrive(which),)
    return which


def _reduce(decoder: Decoder) -> None:
    kind, decoded = decoder.qualifiers.need("popc and or"), decoder.decoded
    type = engine_type(decoder.qualifiers.need("u32" if kind == "popc" else "pred"))
    decoder.require_operands(3, 4)
    holds = decoder.control(decoder.texts[-1], "mask")
    which = _arrive(decoder, decoder.texts[1:-1], waits=True)
    decoded.begin.append(_vote(which, kind, holds))
    decoded.control.append(_count_votes(kind, decoder.fixed("tally")))
    result, tally = decoder.result(decoder.texts[0], type), decoder.fixed("tally", type)
    decoder.after.append(decoder.copy(MachineInstruction(""), [result], [tally]))


@Handler
def _vote(frame: Frame, barrier: Barrier, kind: str, holds: BoundOperand) -> None:
    """For `and`, it counts the lanes in which the predicate is false."""
    state, lanes = state_of(frame, barrier), holds.read(frame)
    own = intrinsic("ctpop", ((~lanes if kind == "and" else lanes) & frame.active).packed)
    earlier = where(state.arrived == 0, 0, state.votes.word(state.phase & 1))
    state.votes.set_word(state.phase & 1, earlier + own.to(I64))


@Handler
def _count_votes(frame: Frame, kind: str, tally: BoundOperand) -> None:
    total = BarrierState(frame.header.barrier).votes.word(frame.header.phase & 1).to(U32)
    holds = total == 0 if kind == "and" else total != 0
    tally.write(frame, total if kind == "popc" else -holds.to(U32), None)


def trap(decoder: Decoder) -> None:
    decoder.require_operands(0)
    decoder.decoded.control.append(fail().explained("The kernel stops itself here."))


def sleep(decoder: Decoder) -> None:
    """It changes no value."""
    decoder.qualifiers.need("u32")
    decoder.require_operands(1)
