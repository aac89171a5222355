"""Spreads a grid's workgroups over threads, and deals with whatever stops a wave."""

import math
import threading
import time
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from emu.errors import EmuError
from emu.isa.syntax import Registers
from emu.simt.arena import Arena, ArenaPool, KernelWave
from emu.simt.console import Console
from emu.simt.deadlock import deadlock, is_repeating, live_registers
from emu.simt.findings import FindingRow, Findings
from emu.simt.memory.regions import Region, region_table
from emu.simt.passes import Finding, LaunchResults
from emu.simt.scheduler import Outcome, advance
from emu.simt.state import WaveStatus
from emu.simt.workgroup import BUDGET, NO_WORKGROUP, THREAD_PITCH, GridState
from emu.threads import cores, run_all

if TYPE_CHECKING:
    from emu.simt.cfg import Node

_FIRST_LOOK = 2  # The slice of time after which a thread first looks for hot handlers.
_NAP = 2e-5
_FEW_WAITS, _WORTH_A_WAIT = 16, 2e-3  # The second is in seconds of work.


class LaunchOptions(NamedTuple):
    threads: int
    budget: int = BUDGET
    allow: Collection[str] = ()
    keep_going: bool = False


class Monitor(Protocol):
    """What a check keeps in Python during a launch. Handlers find `address` in the grid."""

    address: int

    def serve(self, wave: KernelWave) -> bool:
        """For a wave that it has stopped with a `REQUEST`. Whether the launch is to go on."""


class GridRun:
    """Of several workgroups that fail, the first in the grid is reported, however many threads run.

    Once a workgroup waits for a later one, the threads leave theirs `suspended`, and `residency.py` goes on.
    """

    def __init__(
        self,
        pool: ArenaPool,
        regions: Sequence[Region],
        grid: Sequence[int],
        options: LaunchOptions,
        monitor: Monitor | None,
        observe: "Callable[[KernelWave, Node], None] | None",
    ) -> None:
        self.pool, self.regions, self._monitor, self._observe = pool, regions, monitor, observe
        self.sizes = [size // side for size, side in zip(grid, pool.shape.cluster, strict=True)]
        self.count = math.prod(self.sizes)
        most = cores() if pool.executable.code.is_ordered else self.count
        self.threads = max(min(options.threads, self.count, most), 1)
        words = GridState.pack(
            count=self.count,
            stop=self.count,
            budget=options.budget,
            sizes=self.sizes,
            threads=self.threads,
            monitor=monitor.address if monitor else 0,
        )
        self._words = np.array(words + [0] * (THREAD_PITCH * self.threads), np.int64)
        self.running = self._words[len(words) :: THREAD_PITCH]
        self.running[1:] = NO_WORKGROUP
        self._address: int = self._words.ctypes.data
        self.grid, self._table = GridState.at(self._address), region_table(regions)
        self.failures: dict[int, EmuError] = {}
        self.suspended: dict[int, tuple[Arena, bool]] = {}  # With whether each waits.
        self.abandoned = self._suspending = False
        self._findings = Findings(options.allow, options.keep_going)
        self._console = Console(pool.program.host_buffer)
        self._totals = [np.zeros(pool.layout.counters, np.int64)]  # And then each arena's.
        self._workers: list[threading.Lock] = []  # Each is held while its thread works.

    @cached_property
    def live_registers(self) -> Callable[[int], list[Registers]]:
        return cache(partial(live_registers, self.pool))

    def run(self) -> None:
        try:
            run_all([partial(self._work, x) for x in range(self.threads)], self.threads)
            if self._suspending and not self.abandoned:
                from emu.simt.residency import ResidentWorkgroups

                ResidentWorkgroups(self).finish()
        except BaseException:
            # After Ctrl-C too, every thread must be done with the caller's arrays.
            self.abandoned = True
            for working in self._workers:
                working.acquire()
            self._console.flush({})
            raise

    def conclude(self) -> LaunchResults:
        self._console.flush(self.failures)
        self._findings.conclude(self.failures[min(self.failures)] if self.failures else None)
        none, *arenas = self._totals
        return LaunchResults(self.pool.executable.code.results, sum(arenas, none), arenas)

    def take_arena(self, thread: int) -> Arena:
        arena = self.pool.take()
        arena.begin(
            self._table, self._address, self._address + GridState.nbytes + 8 * THREAD_PITCH * thread
        )
        return arena

    def give_back(self, arena: Arena) -> None:
        self._totals.append(arena.counters.copy())
        self.pool.give_back(arena)

    def _work(self, thread: int) -> int:
        working = threading.Lock()
        with working:
            try:
                self._workers.append(working)
                # Before it takes a workgroup, so that no later one can pass.
                self.running[thread] = 0
                is_done = self.grid.next[0] >= self.grid.stop
                if is_done or self._run_thread(self.take_arena(thread), may_leave=thread > 0):
                    self.running[thread] = NO_WORKGROUP
            except BaseException:
                self.abandoned = True
                raise
        return 0

    def _run_thread(self, arena: Arena, may_leave: bool) -> bool:
        """Whether its workgroups have all ended."""
        waited, started = set[int](), time.thread_time()
        while not (self.abandoned or self._suspending):
            outcome, number = self.advance(arena), arena.workgroup.number
            if outcome == Outcome.FINISHED:
                self.give_back(arena)
                return True
            while outcome == Outcome.WAITING and not self._is_overtaken(number):
                if self.running.min() >= number:
                    self._suspending = True
                if self._suspending or self.abandoned:
                    self.grid.stop, self.suspended[number] = 0, (arena, True)
                    return False
                time.sleep(_NAP)
            if self._is_overtaken(number):
                return False
            if outcome == Outcome.STOPPED:  # It waits for an earlier workgroup to end.
                time.sleep(_NAP)
                waited.add(number)
                # A thread that waits often only holds the others up, so it takes no more workgroups.
                if len(waited) > _FEW_WAITS + (time.thread_time() - started) / _WORTH_A_WAIT:
                    arena.workgroup.is_last = may_leave
        if arena.workgroup.number >= 0:
            self.suspended[arena.workgroup.number] = arena, False
        else:
            self.give_back(arena)
        return False

    def _is_overtaken(self, number: int) -> bool:
        return any(failed <= number for failed in list(self.failures))

    def advance(self, arena: Arena) -> Outcome:
        """Runs for a slice of time at most. STOPPED means that it is blocked, or that it has failed."""
        outcome, workgroup = Outcome(advance()(arena.address)), arena.workgroup
        if outcome in (Outcome.PAUSED, Outcome.LONG):
            arena.slices += 1
            if arena.slices >= _FIRST_LOOK and arena.slices.bit_count() == 1:
                self.pool.executable.optimise(arena.counters)
            if outcome == Outcome.PAUSED or not self._only_waits(arena):
                return Outcome.PAUSED
            outcome = Outcome.WAITING
        if outcome == Outcome.STOPPED:
            wave = KernelWave(self, arena, workgroup.turn)
            is_blocked = wave.header.status == WaveStatus.BLOCKED
            if failure := self._serve(wave):
                self.failures[workgroup.number], self.grid.stop = failure, 0
            return outcome if failure or is_blocked else Outcome.PAUSED
        if outcome == Outcome.STUCK or (outcome == Outcome.WAITING and arena.held):
            self.failures[workgroup.number] = arena.held or deadlock(self, [arena])
            self.grid.stop = 0
            return Outcome.STOPPED
        return outcome

    def _only_waits(self, arena: Arena) -> bool:
        """For a loop that was not seen to poll. One that reads no memory is left to the budget."""
        if not is_repeating(self.waves(arena), arena.states):
            return False
        nodes = self.pool.program.graph.nodes.values()
        return any(access.kind != "write" for node in nodes for access in node.instruction.accesses)

    def waves(self, arena: Arena) -> list[KernelWave]:
        return [KernelWave(self, arena, number) for number in range(len(self.pool.waves))]

    def _serve(self, wave: KernelWave) -> EmuError | None:
        header, executable = wave.header, self.pool.executable
        status, header.status, last = header.status, WaveStatus.READY, header.resume - 8
        if status == WaveStatus.ERROR:
            return wave.arena.held or self._error(wave, executable.step_at(last)[1], wave.message)
        if status in (WaveStatus.FAULT, WaveStatus.FINDING):
            step, node = executable.step_at(last)
            assert step.explain
            if isinstance(cause := step.explain(wave), Finding):
                return self._found(wave, node, cause) if cause else None
            return wave.arena.held or self._error(wave, node, cause)
        if status == WaveStatus.DECLINED:
            executable.optimise_step(header.resume)
        elif status == WaveStatus.OBSERVED and self._observe:
            self._observe(wave, executable.step_at(last)[1])
        try:
            if status == WaveStatus.CALLING:
                self._console.serve(wave)
            elif status == WaveStatus.PREPARING:
                self.pool.program.prepare(wave)
            elif status == WaveStatus.REQUEST and self._monitor and not self._monitor.serve(wave):
                self.abandoned = True  # `|=` could undo another thread's store.
        except EmuError as error:
            return self._error(wave, executable.step_at(last)[1], error)
        return None

    def _found(self, wave: KernelWave, node: "Node", finding: Finding) -> EmuError | None:
        arena, findings, error = wave.arena, self._findings, self._error(wave, node, finding)
        error.findings = [report := FindingRow(finding.rule, node.source.number, str(error))]
        if finding.rule in findings.allowed or finding.warns or findings.keep_going:
            if finding.rule not in findings.allowed:
                findings.add(arena.workgroup.number, report, finding.warns)
            arena.mute(self.pool.executable, wave.header.resume - 8)
            return None
        if finding.explains or not (arena.held or finding.yields):
            return error
        # The other waves run on to their next barrier, and may show its cause.
        arena.held, wave.header.status = arena.held or error, WaveStatus.HELD
        return None

    def _error(self, wave: KernelWave, node: "Node", cause: object) -> EmuError:
        return node.source.error(
            f"{self.name_of(wave.arena.workgroup.number, wave.number)}: {cause}"
        )

    def name_of(self, cluster: int, wave: int) -> str:
        """Of a wave, by the numbers that the scheduler has for it."""
        rank, wave = divmod(wave, self.pool.shape.workgroup_waves)
        sides = self.pool.shape.cluster
        outer = np.unravel_index(cluster, self.sizes, "F")
        inner = np.unravel_index(rank, sides, "F")
        place = tuple(int(x * side + y) for x, side, y in zip(outer, sides, inner, strict=True))
        return f"Workgroup {place}, wave {wave}"
