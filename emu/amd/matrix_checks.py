"""What a matrix instruction demands of EXEC, and of its own operands' places."""

from collections.abc import Iterable

from emu.amd.kernel import Program
from emu.amd.loader.walk import Line
from emu.analysis.check import Check
from emu.isa.decode import label, partial_overlap
from emu.isa.syntax import Registers
from emu.jit.flow import when
from emu.simt.arena import KernelWave
from emu.simt.passes import ArenaLayout
from emu.simt.steps import Frame, Handler, Step, fail


class _MatrixCheck(Check):
    def __init__(self, program: Program, layout: ArenaLayout) -> None:
        self.is_wmma = program.target.registers.full_exec


class PartialExec(_MatrixCheck):
    """An empty EXEC passes: compilers leave out the branch around a short block."""

    name = "exec"

    def before(self, line: Line) -> Iterable[Step]:
        if self.is_wmma and line.decoded.matrix:
            yield self.reporting(_require_all_or_none(), _explain_exec)


@Handler
def _require_all_or_none(frame: Frame) -> None:
    with when((frame.exec != 0) & (~frame.exec != 0)):
        frame.fail(frame.exec)


def _explain_exec(wave: KernelWave) -> str:
    lanes = wave.target.lanes
    return (
        f"It runs with a partial EXEC, {wave.details[0] % 2**lanes:#0{2 + lanes // 4}x}, but WMMA reads "
        f"and writes all {lanes} lanes. Move it out of the divergent branch, and launch whole waves."
    )


class Overlaps(_MatrixCheck):
    name = "overlaps"

    def before(self, line: Line) -> Iterable[Step]:
        if not (instruction := line.decoded.matrix):
            return
        d, cause = instruction.operands["d"], partial_overlap(instruction)
        assert isinstance(d, Registers)
        for role, registers in instruction.operands.items() if self.is_wmma else ():
            shares = isinstance(registers, Registers) and registers.overlaps(d)
            if shares and role in ("a", "b", "c", "index") and (role, registers) != ("c", d):
                cause = (
                    f"D is {d}, which overlaps {label(role)}, {registers}. WMMA's D may "
                    "share registers only with all of C."
                )
        if cause:
            yield self.reporting(fail(), lambda wave: cause)
