"""What all checks have in common."""

from collections.abc import Callable
from typing import Any, ClassVar

from emu.simt.passes import AnalysisPass, Finding
from emu.simt.steps import Step


class Check(AnalysisPass):
    name: ClassVar[str]
    yields = explains = False  # See `Finding`.

    def reporting(self, step: Step, explain: Callable[..., str], *facts: Any) -> Step:
        """If the step fails, `explain(*facts, wave)` gives the cause."""
        return Step(step.code, step.immediates, lambda wave: self.report(explain(*facts, wave)))

    def report(self, cause: str) -> Finding:
        switch = f'To turn this check off, pass checks=emu.CHECKS - {{"{self.name}"}}.'
        finding = Finding(f"{cause}\n  {switch}")
        finding.yields, finding.explains = self.yields, self.explains
        return finding
