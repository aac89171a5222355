"""Steps that arrive at a barrier, and wait for it to complete."""

from emu.jit.vector import I64, Vec
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Handler
from emu.simt.sync import CLUSTER, WORKGROUP, Barrier
from emu.simt.workgroup import BarrierState


def state_of(frame: Frame, barrier: Barrier) -> BarrierState:
    if barrier == CLUSTER:
        return BarrierState(frame.workgroup.barriers)
    return BarrierState.row(frame.header.barriers, _number(frame, barrier))


def _number(frame: Frame, barrier: Barrier) -> Vec:
    return frame.header.selected if barrier.number is None else I64(barrier.number)


@Handler
def arrive(frame: Frame, barrier: Barrier) -> None:
    state = state_of(frame, barrier)
    frame.header.phases.set_word(_number(frame, barrier), state.phase)
    if barrier == WORKGROUP:
        frame.header.arrived_in = state.phase + 1
    elif barrier == CLUSTER:
        frame.header.arrived_at_cluster = state.phase + 1
    state.arrived += 1
    state.settle()


@Handler
def wait(frame: Frame, barrier: Barrier) -> None:
    header, number = frame.header, _number(frame, barrier)
    header.barrier, header.phase = state_of(frame, barrier).pointer, header.phases.word(number)
    header.phases.set_word(number, header.phase + 1)
    frame.stop(WaveStatus.AT_BARRIER)
