"""The checks by name, and the executables that have them."""

from collections.abc import Collection, Iterable
from functools import partial

from emu.errors import EmuError, nearest, one_of, shorten
from emu.simt.executable import Executable
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.program import KernelProgram

CHECKS = frozenset({"waits", "races", "undefined", "hazards", "exec", "overlaps"})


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


def checks_without(names: Collection[str]) -> frozenset[str]:
    """For a command line, where `names` may hold "all"."""
    return CHECKS - chosen_checks("all" in names or names)


def checked_executable(
    program: KernelProgram,
    names: frozenset[str],
    arithmetic: str,
    scalar: bool,
    first: AnalysisPass | None = None,
) -> Executable:
    """`first` is a pass of the caller's own."""
    key = None if first else f"{program.digest} {sorted(names)}"
    passes = partial(_passes, program, names, first)
    return Executable(program, passes, arithmetic, scalar, key, quick=True)


def _passes(
    program: KernelProgram, names: frozenset[str], first: AnalysisPass | None, layout: ArenaLayout
) -> list[AnalysisPass]:
    """In the order in which they look at an instruction. Code from the cache imports none of them."""
    from emu.analysis.races import Races
    from emu.analysis.scoreboard import Scoreboard
    from emu.analysis.undefined import Undefined
    from emu.analysis.waits import Waits

    passes = [first] if first else []
    if names & {"waits", "races"}:
        # What differs most between kernels is laid out last, so that they share more handlers.
        scoreboard = Scoreboard(program, layout)
        races = [Races(program, layout, scoreboard)] if "races" in names else []
        waits = [Waits(program, layout, scoreboard)] if "waits" in names else []
        passes += [*waits, scoreboard, *races]
    passes += program.own_checks(names, layout)
    if "undefined" in names:
        passes.append(Undefined(program, layout))
    return passes
