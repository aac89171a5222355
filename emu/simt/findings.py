"""What the checks find in one launch."""

import warnings
from collections.abc import Collection
from typing import NamedTuple

from emu.errors import EmuError, EmuWarning


class FindingRow(NamedTuple):
    """One finding, as an error's `findings` has it. `line` counts from 1 in the kernel's text."""

    rule: str
    line: int
    message: str


class Findings:
    """Of those that break one rule on one line, it keeps the first workgroup's."""

    def __init__(self, allowed: Collection[str], keep_going: bool) -> None:
        self.allowed, self.keep_going = allowed, keep_going
        self._found: list[tuple[int, bool, FindingRow]] = []

    def add(self, workgroup: int, report: FindingRow, warns: bool) -> None:
        self._found.append((workgroup, warns, report))

    def conclude(self, failure: EmuError | None) -> None:
        """Gives one warning for each rule, and raises an error if there is a finding or a `failure`."""
        warned, reports = dict[str, FindingRow](), dict[tuple[str, int], FindingRow]()
        for _, warns, report in sorted(self._found, key=lambda found: found[0]):
            if warns:
                warned.setdefault(report.rule, report)
            else:
                reports.setdefault(report[:2], report)
        for report in warned.values():
            warnings.warn(report.message, EmuWarning, stacklevel=6)
        if reports:
            parts = [x.message for x in reports.values()]
            if failure:
                parts.append(f"It then stopped here:\n{failure}")
            failure = EmuError("\n\n".join([f"The launch has {len(reports)} finding(s).", *parts]))
            failure.findings = list(reports.values())
        if failure:
            raise failure
