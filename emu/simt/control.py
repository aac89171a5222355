"""Steps that decide where a wave goes on, and whether it does, and the clock that counts them."""

from emu.jit.flow import when
from emu.jit.memory import Pointer
from emu.jit.vector import U64, Vec, maximum, where
from emu.simt.operands import BoundOperand
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Handler


@Handler
def stop(frame: Frame, status: WaveStatus) -> None:
    frame.stop(status)


@Handler
def fail(frame: Frame) -> None:
    frame.fail()


@Handler
def report(frame: Frame) -> None:
    frame.report()


@Handler
def jump(frame: Frame, target: Vec) -> None:
    frame.jump(target)


@Handler
def branch(frame: Frame, condition: BoundOperand, taken: bool, target: Vec) -> None:
    frame.jump_if(condition.read(frame) != 0 if taken else condition.read(frame) == 0, target)


@Handler
def jump_to_register(frame: Frame, address: BoundOperand, relative: Vec, table: Vec) -> None:
    """The table has the first address, a count, and then the step at each word of code, or 0."""
    wanted, jumps = address.read(frame) + relative.view(U64), Pointer.from_address(table)
    distance = wanted - jumps.word(0).view(U64)
    known = ((distance & 3) == 0) & ((distance >> 2) < jumps.word(1).view(U64))
    step = jumps.word(where(known, distance >> 2, 0) + 2)
    frame.fail_if(
        ~known | (step == 0), "It jumps to {:#x}, where no function or block starts.", wanted
    )
    frame.jump(step)


@Handler
def enter_block(frame: Frame, counter: Vec | None, length: Vec, cost: Vec) -> None:
    """Counts a basic block's run, and ends the wave's turn or the launch if they have gone on long."""
    workgroup = frame.workgroup
    if counter is not None:
        workgroup.count(counter, 1)
    workgroup.budget = budget = workgroup.budget - length
    frame.header.fuel = fuel = frame.header.fuel - cost
    with when((budget | fuel) < 0):
        with when(budget < 0):
            frame.fail()
        frame.stop(WaveStatus.READY)


@Handler
def read_clock(frame: Frame, result: BoundOperand, first: int, width: int) -> None:
    """It ticks for each instruction of the basic blocks that the workgroup has begun, and each reading."""
    workgroup = frame.workgroup
    workgroup.clock += maximum(workgroup.budget_at_clock - workgroup.budget, 0) + 1
    workgroup.budget_at_clock = workgroup.budget
    value = (workgroup.clock.view(U64) >> first) & ((1 << width) - 1)
    result.write(frame, value.to(result.form.element.type), None)
