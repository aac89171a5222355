"""The native loop of one thread. It takes a workgroup, and gives its waves turns until all have ended.

Where a turn ends depends only on the instructions that have run, so every run interleaves waves alike.
"""

import ctypes
from collections.abc import Callable
from enum import IntEnum, auto
from functools import cache

from emu.jit.engine import native
from emu.jit.flow import branches, function, loop, until, when
from emu.jit.host import ieee_mode
from emu.jit.memory import Pointer, Variable
from emu.jit.vector import BOOL, I64, U8, U32, Vec, minimum, where
from emu.simt.state import WaveHeader, WaveStatus
from emu.simt.workgroup import IDS, SLICE, TURN, BarrierState, GridState, Reset, Workgroup

PATIENCE = 2


class Outcome(IntEnum):
    RUNNING = 0
    FINISHED = auto()  # No workgroup is left to take.
    PAUSED = auto()
    STOPPED = auto()  # The wave whose turn it is needs Python.
    STUCK = auto()  # Every wave is at a barrier that cannot complete.
    WAITING = auto()  # The waves only poll, or wait for those that do.
    LONG = auto()  # The workgroup has run for another slice of time.


@cache
def advance() -> Callable[[int], int]:
    """`advance()(workgroup)` gives an `Outcome`."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
    return signature(native("scheduler", function(lambda at: _Scheduler(at).run(), 1)))


class _Scheduler:
    def __init__(self, workgroup: Pointer) -> None:
        self.workgroup = Workgroup(workgroup)
        self.grid = GridState(self.workgroup.grid)
        self.outcome, self.spent = Variable(I64(Outcome.RUNNING)), Variable(I64(0))

    def run(self) -> Vec:
        with ieee_mode():
            for _ in until(lambda: (self.outcome.value != Outcome.RUNNING) | self._may_pause()):
                for idle in branches(self.workgroup.number < 0):
                    self._take_workgroup() if idle else self._give_turn()
        return where(self.outcome.value == Outcome.RUNNING, I64(Outcome.PAUSED), self.outcome.value)

    def _may_pause(self) -> Vec:
        """Not between the clusters of a batch, since Python takes an idle arena for a finished one."""
        workgroup = self.workgroup
        is_between = (workgroup.number < 0) & (workgroup.following < workgroup.batch_end)
        return (self.spent.value > SLICE) & ~is_between

    def _take_workgroup(self) -> None:
        workgroup, batch = self.workgroup, self.workgroup.batch
        stop = where(workgroup.is_last != 0, 0, self.grid.stop)
        with when(workgroup.following >= workgroup.batch_end):
            first = self.grid.next.update_atomically(I64, lambda x: where(x < stop, x + batch, x))
            workgroup.following = first
            workgroup.batch_end = where(first < stop, minimum(first + batch, self.grid.count), 0)
        number = workgroup.following
        workgroup.running.store_release(number)
        for exists in branches(number < workgroup.batch_end):
            if exists:
                workgroup.following = number + 1
                self._reset()
                self._start(number)
            else:
                self.outcome.value = I64(Outcome.FINISHED)

    def _reset(self) -> None:
        for row in loop(self.workgroup.reset_count):
            reset = Reset.row(self.workgroup.resets, row)
            start = self.workgroup.pointer + reset.offset
            for copied in branches(reset.source > 0):
                if copied:
                    start.copy_from(Pointer.from_address(reset.source), reset.size)
                else:
                    start.fill(-reset.source, reset.size)
        self.spent.value += self.workgroup.reset_cost

    def _start(self, number: Vec) -> None:
        workgroup, ids = self.workgroup, []
        workgroup.number, workgroup.patience = number, PATIENCE
        workgroup.turn = workgroup.clock = workgroup.is_first = 0
        workgroup.work = workgroup.idle_rounds = 0
        workgroup.budget = workgroup.budget_at_clock = self.grid.budget
        for axis in range(3):
            size = self.grid.sizes.word(axis)
            for n in range(axis, IDS, 3):
                multiple = number % size * workgroup.id_factors.word(n)
                ids.append((workgroup.id_offsets.word(n), multiple.to(U32)))
            number //= size
        for wave in workgroup.waves():
            wave.resume, wave.fuel = workgroup.entry, TURN
            for offset, multiple in ids:
                (wave.pointer + offset).store((wave.pointer + offset).load(U32) + multiple)

    def _give_turn(self) -> None:
        workgroup, goes_on = self.workgroup, Variable(BOOL(False))
        turn, wave = workgroup.turn, workgroup.wave(workgroup.turn)
        with when(wave.status == WaveStatus.READY):
            fuel, step = wave.fuel, wave.resume
            stopped = step.follow().call([wave.pointer, step])
            self.spent.value += fuel + 1 - wave.fuel
            workgroup.work += fuel - wave.fuel
            with when(wave.status == WaveStatus.ENDED):
                self._leave_barriers(wave)
            with when((wave.status == WaveStatus.FINDING) & (workgroup.muted != 0)):
                goes_on.value = Pointer.from_address(workgroup.muted + (stopped >> 3)).load(U8) != 0
                wave.status = where(goes_on.value, I64(WaveStatus.READY), wave.status)
        with when(wave.status >= WaveStatus.FAULT):
            self.outcome.value = I64(Outcome.STOPPED)
        with when((wave.status < WaveStatus.FAULT) & ~goes_on.value):
            wave.fuel, is_last = TURN, turn + 1 == workgroup.wave_count
            workgroup.turn = where(is_last, 0, turn + 1)
            with when(is_last):
                self._end_round()

    def _leave_barriers(self, wave: WaveHeader) -> None:
        """The workgroup's barrier expects only waves that have not ended, and so for the cluster's."""
        own, cluster = BarrierState(wave.barriers), BarrierState(self.workgroup.barriers)
        own.arrived -= (wave.arrived_in == own.phase + 1).to(I64)
        own.expected -= 1
        own.settle()
        each_arrives = wave.rank_bits != 0
        with when(each_arrives | (own.expected == 0)):
            has_arrived = wave.arrived_at_cluster == cluster.phase + 1
            cluster.arrived -= (each_arrives & has_arrived).to(I64)
            cluster.expected -= 1
            cluster.settle()

    def _end_round(self) -> None:
        """Waves pass a barrier only when none can run, so that all that must arrive are waiting there."""
        workgroup = self.workgroup
        ready, polling, alive = (Variable(BOOL(False)) for _ in range(3))
        for wave in workgroup.waves():
            ready.value |= wave.status == WaveStatus.READY
            alive.value |= wave.status != WaveStatus.ENDED
            with when(wave.status == WaveStatus.POLLING):
                polling.value, wave.status = BOOL(True), WaveStatus.READY
        with when(~alive.value):
            workgroup.number = -1
        with when(alive.value & ~ready.value):
            for wave in workgroup.waves():
                at_barrier = wave.status == WaveStatus.AT_BARRIER
                with when(at_barrier), when(BarrierState(wave.barrier).phase > wave.phase):
                    ready.value, wave.status = BOOL(True), WaveStatus.READY
            workgroup.idle_rounds += (polling.value & ~ready.value).to(I64)
            with when(~polling.value & ~ready.value):
                self.outcome.value = I64(Outcome.STUCK)
            with when(workgroup.idle_rounds >= workgroup.patience):
                self.outcome.value, workgroup.idle_rounds = I64(Outcome.WAITING), 0
        with when(alive.value & (self.outcome.value == Outcome.RUNNING) & (workgroup.work > SLICE)):
            self.outcome.value, workgroup.work = I64(Outcome.LONG), 0
