"""What all checks have in common."""

from collections.abc import Callable
from typing import Any, ClassVar

from emu.simt.passes import AnalysisPass, Finding
from emu.simt.steps import Step


class Check(AnalysisPass):
    """`rules` names those that it has. A finding that names none breaks the first."""

    name: ClassVar[str]
    rules: ClassVar[tuple[str, ...]]
    yields = explains = False  # See `Finding`.

    def reporting(
        self,
        step: Step,
        explain: Callable[..., str],
        *facts: Any,
        rule: str = "",
        warns: bool = False,
    ) -> Step:
        """If the step reports, `explain(*facts, wave)` gives the cause."""
        return step.explained(lambda wave: self.report(explain(*facts, wave), rule, warns))

    def report(self, cause: str, rule: str = "", warns: bool = False) -> Finding:
        if isinstance(cause, Finding):
            return cause
        rule = rule or self.rules[0]
        finding = Finding(
            f'{cause}\n  To allow this rule alone, pass allow={{"{rule}"}}. '
            f'To turn this check off, pass checks=emu.CHECKS - {{"{self.name}"}}.'
        )
        finding.rule, finding.warns = rule, warns
        finding.yields, finding.explains = self.yields, self.explains
        return finding
