"""Spreads a grid's workgroups over threads, and reports whatever stops them."""

import math
import threading
from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from emu.errors import EmuError
from emu.simt.arena import Arena, ArenaPool, KernelWave
from emu.simt.console import Console
from emu.simt.memory.regions import Region, region_table
from emu.simt.passes import Finding, LaunchResults
from emu.simt.scheduler import GridState, Outcome, advance
from emu.simt.state import Status
from emu.threads import run_all

if TYPE_CHECKING:
    from emu.simt.cfg import Node

Observer = Callable[[KernelWave, "Node"], None]

_FIRST_LOOK = 2  # The slice of time after which a thread first looks for hot handlers.


class GridRun:
    """Of several workgroups that fail, the first in the grid is reported, however many threads run.

    `observe` is called for each wave that a pass has stopped as `OBSERVED`.
    """

    def __init__(
        self,
        pool: ArenaPool,
        regions: Sequence[Region],
        grid: Sequence[int],
        budget: int,
        observe: Observer | None = None,
    ) -> None:
        self._pool, self._executable, self._sizes = pool, pool.executable, grid
        self._regions, self._table, self._observe = regions, region_table(regions), observe
        self._words = np.array(GridState.pack(stop=math.prod(grid), budget=budget, sizes=grid))
        self._address: int = self._words.ctypes.data
        self._grid, self._advance = GridState.at(self._address), advance()
        self._failures: dict[int, EmuError] = {}
        self._totals = [np.zeros(pool.layout.counters, np.int64)]  # And then each thread's.
        self._workers: list[threading.Lock] = []  # Each is held while its thread works.
        self._console, self._abandoned = Console(pool.program.host_buffer), False

    def run(self, threads: int) -> LaunchResults:
        workers = max(min(threads, self._grid.stop), 1)
        try:
            run_all([self._work] * workers, workers)
        finally:  # After Ctrl-C too, every thread must be done with the caller's arrays.
            self._abandoned = True
            for working in self._workers:
                working.acquire()
            self._console.flush(self._failures)
        if self._failures:
            raise self._failures[min(self._failures)]
        return LaunchResults(self._executable.code.results, sum(self._totals[1:], self._totals[0]))

    def _work(self) -> int:
        working = threading.Lock()
        with working:
            try:
                self._workers.append(working)
                if self._grid.next[0] < self._grid.stop:
                    self._run_workgroups(self._pool.take())
            except BaseException:
                self._abandoned = True
                raise
        return 0

    def _run_workgroups(self, arena: Arena) -> None:
        arena.begin(self._table)
        held, pauses = list[EmuError](), count(1)
        while not self._abandoned:
            if (outcome := self._advance(arena.address, self._address)) == Outcome.FINISHED:
                self._totals.append(arena.counters.copy())
                self._pool.give_back(arena)
                return
            number = arena.workgroup.number
            if outcome == Outcome.PAUSED:
                if (slices := next(pauses)) >= _FIRST_LOOK and slices.bit_count() == 1:
                    self._executable.optimise(arena.counters)
            elif failure := self._failure(arena, outcome, held):
                self._failures[number], self._grid.stop = failure, 0
            if any(failed <= number for failed in list(self._failures)):
                return

    def _failure(self, arena: Arena, outcome: int, held: list[EmuError]) -> EmuError | None:
        """`held` keeps findings that yield, while the other waves run on to their next barrier."""
        wave = KernelWave(self._pool, arena, arena.workgroup.turn, self._regions)
        if wave.header.status == Status.DECLINED:
            wave.header.resume = self._executable.optimise_step(wave.header.resume - 8)
            wave.header.status = Status.READY
            return None
        if wave.header.status == Status.CALLING:
            try:
                self._console.serve(wave.header, arena.workgroup.number)
            except EmuError as refused:
                return self._error(
                    wave, self._executable.step_at(wave.header.resume - 8)[1], str(refused)
                )
            wave.header.status = Status.READY
            return None
        if outcome == Outcome.STUCK:
            return held[0] if held else self._stuck(wave.siblings)
        step, node = self._executable.step_at(wave.header.resume - 8)
        if wave.header.status == Status.OBSERVED and self._observe:
            self._observe(wave, node)
            wave.header.status = Status.READY
            return None
        assert step.explain
        cause = step.explain(wave)
        error = self._error(wave, node, cause)
        finding = cause if isinstance(cause, Finding) else Finding()
        if finding.explains or not (held or finding.yields):
            return error
        held.append(error)
        wave.header.status, wave.header.arrivals = Status.AT_BARRIER, -1  # No barrier opens now.
        return None

    def _stuck(self, waves: Sequence[KernelWave]) -> EmuError:
        waiting = (x for x in waves if x.header.status == Status.AT_BARRIER)
        wave = min(waiting, key=lambda x: x.header.arrivals)
        _, node = self._executable.step_at(wave.header.resume - 8)
        cause = (
            "This barrier can never complete: the wave waits here without having signalled it. "
            "Put the barrier's signal before it."
        )
        return self._error(wave, node, cause)

    def _error(self, wave: KernelWave, node: "Node", cause: str) -> EmuError:
        number, (width, height, _) = wave.arena.workgroup.number, self._sizes
        place = (number % width, number // width % height, number // width // height)
        return node.source.error(f"Workgroup {place}, wave {wave.number}: {cause}")
