"""What a GPU drops in silence: registers that the wave was not given, and a buffer's wrong offsets."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from emu.amd.instruction import AmdNode
from emu.amd.memory.buffers import explain_dropped
from emu.analysis.check import Check
from emu.isa.syntax import Registers
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.control import report
from emu.simt.steps import Step


class Bounds(Check):
    """`lacking` has the numbers that the wave was not given, for each bank that the descriptor limits."""

    name, rules = "bounds", ("allotment", "accum-offset", "buffer-offset")

    def __init__(self, nodes: Mapping[int, AmdNode], lacking: Mapping[str, range]) -> None:
        self._nodes, self._lacking = nodes, lacking

    def before(self, node: Node) -> Iterable[Step]:
        for registers in node.instruction.registers:
            if registers.rows.stop - 1 in self._lacking.get(registers.file, ()):
                rule = "accum-offset" if self._is_agpr(registers) else "allotment"
                if rule == "accum-offset" and not self._named_twice(registers):
                    continue
                return [self.reporting(report(), self._explain, registers, rule=rule)]
        return ()

    def located(self, node: Node) -> Iterable[Step]:
        instruction = self._nodes[node.index].instruction
        if step := instruction.offset_check:
            access = next(x for x in instruction.accesses if x.space != "lds")
            yield self.reporting(step, explain_dropped, access, rule="buffer-offset")

    def _is_agpr(self, registers: Registers) -> bool:
        """Whether VGPRs reach into those that the wave was given as AGPRs."""
        if registers.file != "v" or "a" not in self._lacking:
            return False
        return registers.first + registers.length <= sum(self._lacking[x].start for x in "va")

    def _named_twice(self, vgprs: Registers) -> list[int]:
        """Those that the kernel also uses as AGPRs. The rest work as VGPRs, as they do in aiter."""
        numbers = range(vgprs.first, vgprs.rows.stop)
        return [n for n in numbers if n - self._lacking["v"].start in self._agprs]

    @cached_property
    def _agprs(self) -> set[int]:
        used = {x for node in self._nodes.values() for x in node.instruction.registers}
        return {n for x in used if x.file == "a" for n in range(x.first, x.rows.stop)}

    def _explain(self, registers: Registers, wave: KernelWave) -> str:
        file, count = registers.file, self._lacking[registers.file].start
        fix = f"Raise .amdhsa_next_free_{'sgpr' if file == 's' else 'vgpr'}"
        if self._is_agpr(registers):
            first = self._named_twice(registers)[0]
            fix = f"v{first} is a{first - count}, which it also uses, so raise .amdhsa_accum_offset"
        elif file == "v" and "a" in self._lacking:
            fix += " and .amdhsa_accum_offset"
        owned = f"only {file}0 to {file}{count - 1}" if count else "no such register"
        return f"It uses {registers}, but the kernel's descriptor gives the wave {owned}. {fix}."
