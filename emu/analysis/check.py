"""What all checks have in common."""

from collections.abc import Callable
from typing import ClassVar

from emu.simt.arena import KernelWave
from emu.simt.passes import AnalysisPass, Finding
from emu.simt.steps import Step


class Check(AnalysisPass):
    name: ClassVar[str]
    yields = explains = False  # See `Finding`.

    def reporting(self, step: Step, explain: Callable[[KernelWave], str]) -> Step:
        return step.explained(lambda wave: self.report(explain(wave)))

    def report(self, cause: str) -> Finding:
        switch = f'To turn this check off, pass checks=emu.CHECKS - {{"{self.name}"}}.'
        finding = Finding(f"{cause}\n  {switch}")
        finding.yields, finding.explains = self.yields, self.explains
        return finding
