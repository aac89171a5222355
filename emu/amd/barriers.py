"""The workgroup's barrier, its named ones and the cluster's, as in section 5.6 of CDNA5's ISA manual.

A device ignores a named barrier that is misused, and its waves go on unsynchronised. Here that is an error.
"""

from collections.abc import Callable

from emu.amd.instruction import AmdInstruction
from emu.amd.operands import DecodeContext, scalar
from emu.amd.waitcnt import in_flight
from emu.errors import EmuError
from emu.isa.syntax import integer
from emu.jit.flow import when
from emu.jit.vector import I64, U32, Vec, where
from emu.simt.barriers import state_of
from emu.simt.instruction import NEXT
from emu.simt.operands import BoundOperand, MachineOperand
from emu.simt.steps import Frame, Handler, Immediate
from emu.simt.sync import BARRIERS, CLUSTER, NAMED, WORKGROUP, Arrive, Barrier, Wait

GRANULE = 4  # A descriptor counts named barriers in groups of so many.
_NULL = -1  # As `WaveHeader.joined`: the wave has joined barrier 0, on purpose.
_NOT_JOINED = "The wave has joined no named barrier. Put s_barrier_join before this."
_NOT_INITIALISED = (
    "Named barrier {} is not initialised, so it has no member count. Give one in bits "
    "16 to 22 of M0, here or in an s_barrier_init that a workgroup barrier follows."
)
_NOT_ALLOTTED = (
    "There is no named barrier {}: the kernel has {}, numbered from 1. On gfx1250, "
    f".amdhsa_named_barrier_count asks for up to {BARRIERS - 1}, in groups of {GRANULE}."
)


@Handler
def _skip_if_alone(frame: Frame, barrier: Barrier, following: Vec) -> None:
    """A single wave is no workgroup, and a single workgroup is no cluster."""
    workgroup = frame.workgroup
    is_alone = ~workgroup.is_cluster if barrier == CLUSTER else workgroup.workgroup_waves == 1
    frame.jump_if(is_alone, following)


@Handler
def _select(frame: Frame, source: BoundOperand, joins: bool, following: Vec | None) -> None:
    """Barrier 0 is none, so that the wave goes on with the `following` instruction."""
    number = (source.read(frame) & 31).to(I64)
    allotted = frame.workgroup.named_barriers
    if following is not None:
        with when(number == 0):
            if joins:
                frame.header.joined = _NULL
            frame.jump(following)
    frame.fail_if((number == 0) | (number > allotted), _NOT_ALLOTTED, number, allotted)
    frame.header.selected = number


@Handler
def _select_joined(frame: Frame, following: Vec) -> None:
    frame.jump_if(frame.header.joined == _NULL, following)
    frame.fail_if(frame.header.joined == 0, _NOT_JOINED)
    frame.header.selected = frame.header.joined


@Handler
def _set_members(frame: Frame, source: BoundOperand, resets: bool) -> None:
    """A count of 0 leaves the barrier's as it is."""
    state, count = state_of(frame, NAMED), ((source.read(frame) >> 16) & 127).to(I64)
    state.expected = where(count != 0, count, state.expected)
    if resets:
        state.arrived = 0
    else:
        frame.fail_if(state.expected == 0, _NOT_INITIALISED, frame.header.selected)


@Handler
def _listen(frame: Frame) -> None:
    """A wave hears only of the phases that end after it has joined."""
    header = frame.header
    with when(header.joined != header.selected):
        header.joined = header.selected
        header.phases.set_word(header.selected, state_of(frame, NAMED).phase)


@Handler
def _drop_out(frame: Frame, is_last: BoundOperand) -> None:
    state = state_of(frame, NAMED)
    frame.fail_if(state.expected == 0, _NOT_INITIALISED, frame.header.selected)
    frame.header.joined = 0
    state.expected -= 1
    is_last.write(frame, (state.expected == 0).to(U32), None)
    state.settle()


@Handler
def _note_first(frame: Frame, barrier: Barrier, is_first: BoundOperand) -> None:
    is_first.write(frame, (state_of(frame, barrier).arrived == 0).to(U32), None)


@Handler
def _read_state(frame: Frame, barrier: Barrier, result: BoundOperand) -> None:
    state = state_of(frame, barrier)
    groups = frame.workgroup.named_barriers // GRANULE
    word = (groups << 24) | (state.arrived << 16) | (state.expected << 4) | 1
    result.write(frame, word.to(U32), None)


def _which(text: str) -> Barrier:
    if text == "m0":
        return NAMED
    number = integer("The barrier", text, -4, 0xFFFF)
    number -= 2**16 * (number >= 2**15)
    if number in (-2, -4) or not -4 <= number < BARRIERS:
        raise EmuError(
            f"A kernel has no barrier {number}. Use -1 for the workgroup's, -3 for the cluster's, "
            f"or 1 to {BARRIERS - 1} for a named one."
        )
    return {-1: WORKGROUP, -3: CLUSTER}.get(number, NAMED)


def _source(context: DecodeContext, decoded: AmdInstruction, text: str) -> MachineOperand:
    operand = scalar(context, text, "u32")
    if operand.registers and not decoded.controls:
        decoded.add_control(operand)
    return operand


def _begin(decoded: AmdInstruction, barrier: Barrier, source: MachineOperand | None = None) -> None:
    """Finds the barrier. A named one is that in `source`, or else the one that the wave has joined."""
    following, joins = Immediate(NEXT), decoded.name == "s_barrier_join"
    decoded.begin = [_skip_if_alone(barrier, following)]
    if barrier == NAMED:
        step = _select(source, joins, following) if source else _select_joined(following)
        decoded.begin.append(step)


def _begin_named(context: DecodeContext, decoded: AmdInstruction, text: str) -> None:
    if _which(text) != NAMED:
        raise EmuError(f"{decoded.name} takes only a named barrier: 1 to {BARRIERS - 1}, or m0.")
    _begin(decoded, NAMED, _source(context, decoded, text))


def _signal_and_wait(context: DecodeContext, decoded: AmdInstruction) -> None:
    decoded.effects = Arrive(WORKGROUP), Wait(WORKGROUP)


def _signal(context: DecodeContext, decoded: AmdInstruction, text: str) -> None:
    barrier, tells_first = _which(text), decoded.name.endswith("isfirst")
    decoded.effects = (Arrive(barrier),)
    if barrier == NAMED:
        _begin(decoded, barrier, source := _source(context, decoded, text))
        decoded.begin.append(_set_members(source, False))
    elif barrier == CLUSTER or tells_first:
        _begin(decoded, barrier)
    if tells_first:
        if barrier == CLUSTER:
            raise EmuError("The cluster's barrier cannot tell who is first. Use s_barrier_signal.")
        # LLVM takes s_barrier_wait for the wait that SCC needs, so it is there at once.
        decoded.writes = [scalar(context, "scc", "u32", written=True)]
        decoded.steps = [_note_first(barrier, *decoded.writes)]


def _wait(context: DecodeContext, decoded: AmdInstruction, text: str) -> None:
    """Any number from 0 up means the barrier that the wave has joined."""
    if text == "m0":
        raise EmuError("s_barrier_wait takes a number, not m0.")
    decoded.effects = (Wait(barrier := _which(text)),)
    if barrier != WORKGROUP:
        _begin(decoded, barrier)


def _init(context: DecodeContext, decoded: AmdInstruction, text: str) -> None:
    _begin_named(context, decoded, text)
    decoded.begin.append(_set_members(_source(context, decoded, "m0"), True))


def _join(context: DecodeContext, decoded: AmdInstruction, text: str) -> None:
    _begin_named(context, decoded, text)
    decoded.begin.append(_listen())


def _leave(context: DecodeContext, decoded: AmdInstruction, *ignored: str) -> None:
    _begin(decoded, NAMED)
    decoded.writes = [scalar(context, "scc", "u32", written=True)]
    decoded.steps = [_drop_out(*decoded.writes)]
    decoded.effects = in_flight(context.target, decoded.name, "smem")


def _get_state(context: DecodeContext, decoded: AmdInstruction, result: str, text: str) -> None:
    if (barrier := _which(text)) == CLUSTER:
        raise EmuError("emu does not model the state of the cluster's barrier.")
    if barrier == NAMED:
        decoded.begin = [_select(_source(context, decoded, text), False, None)]
    decoded.writes = [scalar(context, result, "u32", written=True)]
    decoded.steps = [_read_state(barrier, *decoded.writes)]
    decoded.effects = in_flight(context.target, decoded.name, "smem")


# By their names: how many operands they take, and what decodes them.
DECODERS: dict[str, tuple[tuple[int, ...], Callable[..., None]]] = {
    "s_barrier": ((0,), _signal_and_wait),
    "s_barrier_signal": ((1,), _signal),
    "s_barrier_signal_isfirst": ((1,), _signal),
    "s_barrier_wait": ((1,), _wait),
    "s_barrier_init": ((1,), _init),
    "s_barrier_join": ((1,), _join),
    "s_barrier_leave": ((0, 1), _leave),
    "s_get_barrier_state": ((2,), _get_state),
    "s_wakeup_barrier": ((1,), _begin_named),  # No wave sleeps here.
}
