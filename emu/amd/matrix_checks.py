"""What a matrix instruction demands of EXEC, and of its own operands' places."""

from collections.abc import Iterable, Mapping

from emu.amd.instruction import AmdNode
from emu.analysis.check import Check
from emu.isa.decode import label, partial_overlap
from emu.isa.syntax import Registers
from emu.jit.flow import when
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.control import report
from emu.simt.passes import Finding
from emu.simt.state import WaveState
from emu.simt.steps import Frame, Handler, Step


class PartialExec(Check):
    """WMMA under a partial EXEC. An empty one passes: compilers leave out the branch around a short block.

    On a lone wave it only `warns`, once in a run.
    """

    name, rules = "exec", ("wmma-partial-exec",)

    def __init__(self, nodes: Mapping[int, AmdNode], warns: bool = False) -> None:
        self._nodes, self._warns, self._checked = nodes, warns, False

    def enter_block(self) -> None:
        self._checked = False

    def before(self, node: Node) -> Iterable[Step]:
        instruction = self._nodes[node.index].instruction
        if not instruction.matrix:
            self._checked &= all(x.form.file != "scalar" for x in instruction.writes)
        elif instruction.matrix.form.target.registers.full_exec and not self._checked:
            self._checked, step = True, _require_all_or_none(self._warns)
            return [
                step.explained(_warning) if self._warns else self.reporting(step, _explain_exec)
            ]
        return ()


@Handler
def _require_all_or_none(frame: Frame, warns: bool) -> None:
    with when((frame.header.warned == 0 if warns else frame.exec != 0) & (~frame.exec != 0)):
        frame.report(frame.exec)


def _warning(wave: WaveState) -> Finding:
    lanes = wave.target.lanes
    finding = Finding(
        f"EXEC is {wave.details[0] % 2**lanes:#x}, but matrix instructions read and write all {lanes} "
        "lanes. Move them out of the divergent branch."
    )
    finding.warns = True
    return finding


def _explain_exec(wave: KernelWave) -> str:
    lanes = wave.target.lanes
    return (
        f"It runs with a partial EXEC, {wave.details[0] % 2**lanes:#0{2 + lanes // 4}x}, but WMMA reads "
        f"and writes all {lanes} lanes. Move it out of the divergent branch, and launch whole waves."
    )


class Overlaps(Check):
    name, rules = "overlaps", ("matrix-overlap",)

    def __init__(self, nodes: Mapping[int, AmdNode]) -> None:
        self._nodes = nodes

    def before(self, node: Node) -> Iterable[Step]:
        if not (instruction := self._nodes[node.index].instruction.matrix):
            return
        is_wmma = instruction.form.target.registers.full_exec
        d, cause = instruction.operands["d"], partial_overlap(instruction)
        assert isinstance(d, Registers)
        for role, registers in instruction.operands.items() if is_wmma else ():
            shares = isinstance(registers, Registers) and registers.overlaps(d)
            if shares and role in ("a", "b", "c", "index") and (role, registers) != ("c", d):
                cause = (
                    f"D is {d}, which overlaps {label(role)}, {registers}. WMMA's D may "
                    "share registers only with all of C."
                )
        if cause:
            yield self.reporting(report(), lambda wave: cause)
