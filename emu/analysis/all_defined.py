"""What stands in for an instruction's shadow in quickly compiled code.

A shadow takes longer to compile than the instruction itself, and most instructions never read an
undefined bit. So one function, which serves them all, deals with that case. In any other the handler
declines, and is compiled with its shadow.
"""

from collections.abc import Iterator
from functools import partial

from emu.analysis.origins import OperandPlan, PlannedRegister
from emu.jit.engine import native
from emu.jit.flow import branches, function, leave, loop, when
from emu.jit.memory import Pointer
from emu.jit.vector import U32, Vec, where
from emu.simt.memory.transfers import load
from emu.simt.operation import compute
from emu.simt.registers import LaneRules
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Specialisation


def is_lane_wise(code: Specialisation) -> bool:
    """Whether each active lane writes its results from its own sources, or from global memory."""
    if code.handler is load:
        return not code.key[0].every_lane
    if code.handler is not compute:
        return False
    opcode, results, sources, modifiers = code.key
    indexed = any(x.form.indexed for x in (*results, *sources))
    return not (indexed or modifiers.shuffle or opcode.traits & {"lane", "every_lane"})


def define_or_decline(frame: Frame) -> None:
    """For a step whose next has the instruction's `OperandPlan`, before it has changed anything."""
    plan = frame.next.pointer(1)
    with when(OperandPlan(plan).define.call([frame.wave, plan]) == 0):
        frame.stop(WaveStatus.DECLINED, again=True)


def define_function(rules: LaneRules, quick: bool) -> int:
    """`defined = function(wave, plan)` marks the results as defined if all the sources are."""
    return native(f"define {rules}", function(partial(_define, rules), 2))


def _define(rules: LaneRules, wave: Pointer, table: Pointer) -> int:
    frame, plan = Frame(wave, table, rules, 0), OperandPlan(table)
    shadow = frame.shadow().wave

    def parts(stop: Vec, start: Vec | int) -> Iterator[tuple[Pointer, Vec]]:
        for register in (PlannedRegister.row(plan.registers, x) for x in loop(stop, start)):
            bits = register.bits.to(U32)
            in_mask = bits if rules.clears_masks else bits & frame.active_mask
            for scalar in branches(register.offset < 0):
                own = in_mask if scalar else where(frame.active, bits, 0)
                yield shadow + abs(register.offset), own

    for place, bits in parts(plan.sources, 0):
        with when((place.load(U32, bits.lanes) & bits).any()):
            leave(0)
    for place, bits in parts(plan.count, plan.sources):
        place.store(place.load(U32, bits.lanes) & ~bits)
    return 1
