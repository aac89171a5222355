"""Checks for faults that would leave an emulator's numbers right, and a GPU's wrong."""

from collections.abc import Iterable

from emu.amd.hazards.check import Hazards
from emu.amd.kernel import Program
from emu.amd.matrix_checks import Overlaps, PartialExec
from emu.analysis.races import Races
from emu.analysis.scoreboard import Scoreboard
from emu.analysis.undefined import Undefined
from emu.analysis.waits import Waits
from emu.errors import EmuError, nearest, one_of, shorten
from emu.simt.passes import AnalysisPass, ArenaLayout

CHECKS = frozenset(
    check.name for check in (Waits, Races, Undefined, PartialExec, Overlaps, Hazards)
)


def chosen_checks(checks: object) -> frozenset[str]:
    if isinstance(checks, bool):
        return CHECKS if checks else frozenset()
    known = one_of(map(repr, sorted(CHECKS)))
    if isinstance(checks, str) or not isinstance(checks, Iterable):
        raise EmuError(f"checks is {shorten(repr(checks))}. Pass True, False or a set of {known}.")
    names = frozenset(map(str, checks))
    for name in sorted(names - CHECKS):
        raise EmuError(
            f"There is no check {shorten(name)!r}.{nearest(name, CHECKS)} Choose among {known}."
        )
    return names


def watchers_for(
    names: frozenset[str], program: Program, layout: ArenaLayout, several_waves: bool
) -> list[AnalysisPass]:
    """In the order in which they look at a line."""
    watchers: list[AnalysisPass] = []
    racing = Races.name in names and several_waves
    if racing or Waits.name in names:
        counters = Scoreboard(program, layout)
        watchers += [Waits(program, layout, counters)] if Waits.name in names else []
        watchers.append(counters)
        watchers += [Races(program, layout, counters)] if racing else []
    others = (PartialExec, Overlaps, Hazards, Undefined)
    return watchers + [check(program, layout) for check in others if check.name in names]
