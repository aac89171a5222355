"""What a matrix instruction demands of EXEC, and of its own operands' places."""

from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from emu.amd.hazards.flow import states_before
from emu.amd.hazards.uses import EXEC_SET, VECTORS, register_set
from emu.amd.instruction import AmdGraph, AmdInstruction, AmdNode
from emu.analysis.check import Check
from emu.isa.decode import label, partial_overlap
from emu.isa.form import Form, Modifiers
from emu.isa.syntax import Registers
from emu.jit.vector import U64, constants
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
    matters = frame.header.warned == 0 if warns else frame.active_mask != 0
    frame.report_if(matters & (~frame.active_mask != 0), frame.active_mask)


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


class StaleLanes(Check):
    """An MFMA reads all lanes whatever EXEC says, but what wrote its factor under that EXEC did not.

    It only warns: LLVM 22 sinks scaled MFMAs into branches, and the other lanes may be meant as they are.
    """

    name, rules = "exec", ("stale-lanes",)

    def __init__(self, graph: AmdGraph) -> None:
        self._nodes, self._checked = graph.nodes, set[tuple[int, ...]]()
        has_mfma = any(x.instruction.matrix for x in graph.nodes.values())
        self._written = states_before(graph, _written_under_exec) if has_mfma else {}

    def enter_block(self) -> None:
        self._checked = set()

    def before(self, node: Node) -> Iterable[Step]:
        instruction = self._nodes[node.index].instruction.matrix
        if not (instruction and (written := self._written[node.index] & VECTORS)):
            if self._checked and any(x.form.file == "scalar" for x in node.instruction.writes):
                self._checked = set()
            return
        for role, registers in instruction.operands.items():
            is_factor = role not in ("c", "d")
            if is_factor and isinstance(registers, Registers) and register_set(registers) & written:
                sources = _lanes_read(instruction.form, instruction.modifiers, role)
                if sources not in self._checked:
                    self._checked.add(sources)
                    step, facts = _require_active(sources), (role, registers)
                    yield self.reporting(step, _explain_stale, *facts, warns=True)


def _written_under_exec(instruction: AmdInstruction, before: int) -> int:
    """The registers that it or others have written since EXEC last was, and EXEC if it ever was."""
    for operand in instruction.writes:
        if operand.registers:
            written = register_set(operand.registers)
            if written & EXEC_SET:
                return EXEC_SET
            if instruction.matrix:
                before &= ~written
            elif before and "every_lane" not in instruction.traits:
                before |= written & VECTORS
    return before


@cache
def _lanes_read(form: Form, modifiers: Modifiers, role: str) -> tuple[int, ...]:
    """For each lane of D, the mask of the operand's lanes that it depends on."""
    side = "b" if role in ("b", "scale_b") else "a"
    lanes = form.operands[side].layout.lane[0]
    if moved := form.lane_sources(modifiers).get(role):
        lanes = np.array(moved)[lanes]
    bits = np.uint64(1) << lanes.astype(np.uint64)
    lines = np.bitwise_or.reduce(bits, axis=-1 if side == "a" else -2, keepdims=True)
    results, masks = form.operands["d"].layout.lane[0], np.zeros(form.lanes, np.uint64)
    np.bitwise_or.at(masks, results, np.broadcast_to(lines, results.shape))
    return tuple(masks.tolist())


@Handler
def _require_active(frame: Frame, sources: tuple[int, ...]) -> None:
    reads_inactive = (constants(U64, sources) & ~frame.active_mask) != 0
    frame.report_if((frame.active & reads_inactive).any(), frame.active_mask)


def _explain_stale(role: str, registers: Registers, wave: KernelWave) -> str:
    return (
        f"Its {label(role)}, {registers}, was written under the partial EXEC "
        f"{wave.details[0] % 2**64:#018x}, but an MFMA reads all 64 lanes, and the others hold an older "
        "value. LLVM 22 emits this when it sinks a scaled MFMA into a branch. Move both out of the "
        "divergent branch."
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
