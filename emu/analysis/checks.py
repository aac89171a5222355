"""The checks by name, and launches that have them."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from emu.analysis.global_shadows import GlobalShadows
from emu.errors import EmuError, nearest, one_of, shorten
from emu.simt.arena import ArenaPool
from emu.simt.executable import Executable
from emu.simt.launch import GridRun, LaunchOptions
from emu.simt.memory.regions import Region
from emu.simt.passes import AnalysisPass, ArenaLayout, LaunchResults, LaunchShape
from emu.simt.program import KernelProgram

if TYPE_CHECKING:
    from emu.analysis.trace import Tracer

CHECKS = frozenset(
    {"waits", "races", "undefined", "hazards", "exec", "overlaps", "bounds", "convention"}
)
"""The names that `checks=` of `Kernel.launch` takes."""
PROFILE = "profile"  # Among the names of a launch's checks, it asks for the counts of a profile.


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


def allowed_rules(program: KernelProgram, allow: object) -> frozenset[str]:
    if isinstance(allow, str) or not isinstance(allow, Iterable):
        raise EmuError(
            f"allow is {shorten(repr(allow))}. Pass a set of the rules that findings name."
        )
    if names := frozenset(map(str, allow)):
        known = {
            *program.own_rules(),
            *(rule for check in _shared_checks() for rule in check.rules),
        }
        for name in sorted(names - known):
            raise EmuError(
                f"There is no rule {shorten(name)!r}.{nearest(name, known)} Each finding names its rule."
            )
    return names


def checked_executable(
    program: KernelProgram,
    names: frozenset[str],
    arithmetic: str,
    scalar: bool,
    shape: LaunchShape,
    first: AnalysisPass | None = None,
) -> Executable:
    """`first` is a pass of the caller's own."""
    key = None if first else f"{program.digest} {sorted(names)}"
    passes = partial(_passes, program, names, first)
    return Executable(program, passes, arithmetic, scalar, shape, key, quick=True)


def run_checked(
    pool: ArenaPool,
    regions: Sequence[Region],
    grid: Sequence[int],
    options: LaunchOptions,
    names: frozenset[str],
    tracer: "Tracer[Any] | None" = None,
) -> LaunchResults:
    """The check of global memory may undo a run, and ask for another."""
    shadows = GlobalShadows(regions, pool.executable.watched) if "races" in names else None
    while True:
        observe = tracer.start() if tracer else None
        (run := GridRun(pool, regions, grid, options, shadows, observe)).run()
        if not (shadows and (threads := shadows.next_run(run.abandoned, run.threads))):
            return run.conclude()
        options = options._replace(threads=threads)


def _shared_checks() -> list[Any]:
    """Code from the cache imports none of them."""
    from emu.analysis.global_races import GlobalRaces
    from emu.analysis.lds_races import LdsRaces
    from emu.analysis.undefined import Undefined
    from emu.analysis.waits import Waits

    return [Waits, LdsRaces, GlobalRaces, Undefined]


def _passes(
    program: KernelProgram, names: frozenset[str], first: AnalysisPass | None, layout: ArenaLayout
) -> list[AnalysisPass]:
    """In the order in which they look at an instruction."""
    from emu.analysis.lds_barriers import LdsBarriers
    from emu.analysis.ordering import Ordering
    from emu.analysis.scoreboard import Scoreboard

    waits, lds_races, global_races, undefined = _shared_checks()
    passes, races, raced = [first] if first else [], list[AnalysisPass](), None
    if names & {"waits", "races"}:
        # What differs most between kernels is laid out last, so that they share more handlers.
        scoreboard = Scoreboard(program, layout)
        has_lds_barriers, waiting = LdsBarriers.applies_to(program), None
        if "races" in names or has_lds_barriers or program.has_async_proxy:
            races.append(Ordering(program, layout, scoreboard))
        if "races" in names:
            if global_races.applies_to(program):
                races.append(raced := global_races(program, layout, scoreboard))
            if (layout.shape.waves if program.shares_lds else layout.shape.workgroup_waves) > 1:
                races.append(lds_races(program, layout, scoreboard))
        if "waits" in names:
            passes.append(waiting := waits(program, layout, scoreboard))
        if has_lds_barriers:
            races.insert(1, LdsBarriers(program, layout, scoreboard, waiting))
        passes += [scoreboard, *races]
    passes += program.own_checks(names, layout, passes)
    if raced or "undefined" in names:
        passes.append(following := undefined(program, layout, "undefined" in names))
        if raced:
            raced.taint_through(following.origins)
    if PROFILE in names:
        from emu.analysis.profiler import Profiler

        passes.append(Profiler(program, layout))
    return passes
