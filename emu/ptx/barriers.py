"""A block's barriers, and the other instructions that only hold a warp up or stop it."""

from emu.jit.flow import when
from emu.jit.vector import I64, Vec, trailing_zeros
from emu.ptx.operands import Decoder
from emu.ptx.registers import LANES
from emu.simt.barriers import state_of
from emu.simt.control import fail
from emu.simt.operands import BoundOperand, constant
from emu.simt.state import WaveState
from emu.simt.steps import Frame, Handler
from emu.simt.sync import BARRIERS, NAMED, WORKGROUP, Arrive, Wait
from emu.simt.workgroup import Workgroup

NAMED_BARRIERS = BARRIERS - 1


def _uniform(frame: Frame, operand: BoundOperand) -> Vec:
    return operand.read(frame).broadcast(LANES).at(trailing_zeros(frame.active_mask)).to(I64)


@Handler
def _select(frame: Frame, barrier: BoundOperand, threads: BoundOperand) -> None:
    """The engine's barrier 0 serves those that wait for the whole block."""
    number, count = _uniform(frame, barrier), _uniform(frame, threads)
    most = Workgroup(frame.header.workgroup).workgroup_waves * LANES
    with when((number >= NAMED_BARRIERS) | (count == 0) | (count > most) | (count % LANES != 0)):
        frame.fail(number, count, 0)
    frame.header.selected = number + 1
    state = state_of(frame, NAMED)
    with when((state.arrived != 0) & (state.expected * LANES != count)):
        frame.fail(number, count, state.expected * LANES)
    state.expected = count // LANES


def _explain(state: WaveState) -> str:
    number, count, earlier, _ = state.details
    if earlier:
        return f"It expects {count} threads at barrier {number}, where an earlier warp expects {earlier}."
    return (
        f"It expects {count} threads at barrier {number}. Barriers go from 0 to {NAMED_BARRIERS - 1}, and "
        f"a count must be a multiple of {LANES} that the block can reach."
    )


def barrier(decoder: Decoder) -> None:
    q, decoded = decoder.qualifiers, decoder.decoded
    if q.name == "bar" and q.take("warp"):
        q.need("sync")
        decoder.require_operands(1)
        decoder.gathers = decoder.source(decoder.texts[0], "u32")
        return
    q.take("cta")
    q.take("aligned")
    waits = q.need("sync arrive") == "sync"
    decoder.require_operands(*([1, 2] if waits else [2]))
    operands, which = [decoder.source(x, "u32") for x in decoder.texts], WORKGROUP
    if len(operands) == 2:
        which = NAMED
        decoded.begin.append(_select(*operands).explained(_explain))
        for operand in (x for x in operands if x.registers):
            decoded.reads.append(operand)
    decoder.gathers = constant(2**LANES - 1)
    decoded.effects = (Arrive(which), Wait(which)) if waits else (Arrive(which),)


def trap(decoder: Decoder) -> None:
    decoder.require_operands(0)
    decoder.decoded.control.append(fail().explained("The kernel stops itself here."))


def sleep(decoder: Decoder) -> None:
    """It changes no value."""
    decoder.qualifiers.need("u32")
    decoder.require_operands(1)
