"""Spreads a grid's workgroups over threads, and words whatever stops them."""

import math
import threading
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emu.amd.loader.walk import Line
from emu.analysis.trace import Trace
from emu.errors import EmuError
from emu.simt.arena import Arena, KernelWave, arenas_for
from emu.simt.arguments import Arguments
from emu.simt.executable import Executable
from emu.simt.memory.regions import region_table
from emu.simt.passes import Finding
from emu.simt.scheduler import Group, Outcome, Plan, advance
from emu.simt.state import Header, Status
from emu.threads import run_all


class Launch:
    """Of several workgroups that fail, the first in the grid is reported, however many threads run."""

    def __init__(
        self,
        linked: Executable,
        arguments: Arguments,
        grid: Sequence[int],
        block: tuple[int, ...],
        budget: int,
        trace: Trace | None,
    ) -> None:
        self._linked, self._grid, self._trace = linked, grid, trace
        self._arenas = arenas_for(linked, block, arguments.lds, arguments.preloaded)
        self._regions, self._table = arguments.regions, region_table(arguments.regions)
        self._plan = np.zeros(Plan.GRID + 3, np.int64)
        self._plan[Plan.STOP], self._plan[Plan.BUDGET] = math.prod(grid), budget
        self._plan[Plan.GRID :] = grid
        self._advance = advance()
        self._failures: dict[int, EmuError] = {}
        self._runs: list[NDArray[np.int64]] = []  # How often each block ran, for each thread.
        self._workers: list[threading.Lock] = []  # Each is held while its thread works.
        self._abandoned = False

    def run(self, threads: int) -> Counter[str]:
        workers = max(min(threads, math.prod(self._grid)), 1)
        try:
            run_all([self._work] * workers, workers)
        finally:  # After Ctrl-C too, every thread must be done with the caller's arrays.
            self._abandoned = True
            for working in self._workers:
                working.acquire()
        if self._failures:
            raise self._failures[min(self._failures)]
        return self._linked.mnemonic_counts(self._runs)

    def _work(self) -> int:
        working = threading.Lock()
        with working:
            try:
                self._workers.append(working)
                if self._plan[Plan.NEXT] < self._plan[Plan.STOP]:
                    self._run_workgroups(self._arenas.take())
            except BaseException:
                self._abandoned = True
                raise
        return 0

    def _run_workgroups(self, arena: Arena) -> None:
        arena.begin(self._table)
        plan, held = self._plan.ctypes.data, list[EmuError]()
        while not self._abandoned:
            if (outcome := self._advance(arena.address, plan)) == Outcome.FINISHED:
                self._runs.append(arena.counts.copy())
                self._arenas.give_back(arena)
                return
            number = int(arena.words[Group.NUMBER])
            if failure := self._failure(arena, outcome, held):
                self._failures[number], self._plan[Plan.STOP] = failure, 0
            if any(failed <= number for failed in list(self._failures)):
                return

    def _failure(self, arena: Arena, outcome: int, held: list[EmuError]) -> EmuError | None:
        """`held` keeps findings that yield, while the other waves run on to their next barrier."""
        if outcome == Outcome.PAUSED:
            return None
        wave = KernelWave(arena, int(arena.words[Group.TURN]), self._regions)
        if outcome == Outcome.STUCK:
            return held[0] if held else self._stuck(wave.siblings)
        step, line = self._linked.code.step_at(arena.words[Group.STOPPED])
        if wave.header[Header.STATUS] == Status.OBSERVED and self._trace:
            self._trace.observe(wave, line)
            wave.header[Header.STATUS] = Status.READY
            return None
        assert step.explain
        cause = step.explain(wave)
        error = self._error(wave, line, cause)
        finding = cause if isinstance(cause, Finding) else Finding()
        if finding.explains or not (held or finding.yields):
            return error
        held.append(error)
        wave.header[Header.STATUS] = Status.AT_BARRIER
        wave.header[Header.SIGNALS] = -1  # No barrier opens now.
        return None

    def _stuck(self, waves: Sequence[KernelWave]) -> EmuError:
        wave = min(
            (x for x in waves if x.header[Header.STATUS] == Status.AT_BARRIER),
            key=lambda x: x.header[Header.SIGNALS],
        )
        _, line = self._linked.code.step_at(wave.header[Header.RESUME] - 8)
        cause = (
            "This barrier can never complete: the wave waits here without having signalled it. "
            "Put s_barrier_signal before it."
        )
        return self._error(wave, line, cause)

    def _error(self, wave: KernelWave, line: Line, cause: str) -> EmuError:
        number, (width, height, _) = int(wave.arena.words[Group.NUMBER]), self._grid
        place = (number % width, number // width % height, number // width // height)
        return line.source.error(f"Workgroup {place}, wave {wave.number}: {cause}")
