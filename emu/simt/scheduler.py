"""The native loop of one thread. It takes a workgroup, and gives its waves turns until all have ended."""

import ctypes
from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from functools import cache

from emu.jit.engine import native
from emu.jit.flow import branches, function, loop, until, when
from emu.jit.host import ieee_mode
from emu.jit.memory import Pointer, Variable
from emu.jit.struct import Address, Array, Integer, Struct
from emu.jit.vector import BOOL, I64, U32, Vec, minimum, where
from emu.simt.state import Status, WaveHeader

# In plain instructions: a wave's turn, and how long the loop runs before Python may see Ctrl-C.
TURN, SLICE = 2**14, 2**22
BUDGET = 200_000_000  # The most instructions that a workgroup runs by default.


class GridState(Struct):
    """What all threads share."""

    next = Array(1)  # The workgroup that is to start next,
    stop = Integer()  # and the first that is not to.
    budget = Integer()
    sizes = Array(3)


class Reset(Struct):
    """Bytes of the arena that each workgroup starts with afresh."""

    offset = Integer()
    size = Integer()
    source = Integer()  # An address to copy from, or else minus the value of every byte.


class Workgroup(Struct):
    """The start of a thread's arena. The members from `number` on change as it runs."""

    wave_count = Integer()
    first_wave = Integer()
    wave_pitch = Integer()
    entry = Address()
    id_offsets = Array(3)  # For each axis, where a wave finds the workgroup's id,
    id_shifts = Array(3)  # and at which bit.
    resets = Address()
    reset_count = Integer()
    reset_cost = Integer()
    number = Integer()  # Of the workgroup in progress, or -1.
    turn = Integer()
    budget = Integer()
    clock = Integer()  # As it was last read,
    budget_at_clock = Integer()  # and the budget then.
    barriers = Integer()  # How many have opened.
    counters = Array()

    def wave(self, number: Vec | int) -> WaveHeader:
        return WaveHeader(self.pointer + (self.first_wave + self.wave_pitch * number))

    def waves(self) -> Iterator[WaveHeader]:
        """A loop over them."""
        return map(self.wave, loop(self.wave_count))

    def count(self, counter: Vec, amount: Vec | int) -> None:
        self.counters.set_word(counter, self.counters.word(counter) + amount)


class Outcome(IntEnum):
    RUNNING = 0
    FINISHED = auto()
    PAUSED = auto()
    STOPPED = auto()  # The wave whose turn it is has failed, or is observed.
    STUCK = auto()


@cache
def advance() -> Callable[[int, int], int]:
    """`advance()(workgroup, grid)` gives an `Outcome`."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    return signature(native("scheduler", function(lambda *places: _Scheduler(*places).run(), 2)))


class _Scheduler:
    def __init__(self, workgroup: Pointer, grid: Pointer) -> None:
        self.workgroup, self.grid = Workgroup(workgroup), GridState(grid)
        self.outcome, self.spent = Variable(I64(Outcome.RUNNING)), Variable(I64(0))

    def run(self) -> Vec:
        with ieee_mode():
            for _ in until(
                lambda: (self.outcome.value != Outcome.RUNNING) | (self.spent.value > SLICE)
            ):
                for idle in branches(self.workgroup.number < 0):
                    self._take_workgroup() if idle else self._give_turn()
        return where(self.outcome.value == Outcome.RUNNING, I64(Outcome.PAUSED), self.outcome.value)

    def _take_workgroup(self) -> None:
        number = self.grid.next.update_atomically(I64, lambda taken: taken + 1)
        for exists in branches(number < self.grid.stop):
            if exists:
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
        workgroup.number, workgroup.turn, workgroup.barriers = number, 0, 0
        workgroup.budget = workgroup.budget_at_clock = self.grid.budget
        workgroup.clock = 0
        for axis in range(3):
            size, shift = self.grid.sizes.word(axis), workgroup.id_shifts.word(axis)
            ids.append((workgroup.id_offsets.word(axis), ((number % size) << shift).to(U32)))
            number //= size
        for wave in workgroup.waves():
            wave.resume = workgroup.entry
            for offset, bits in ids:
                (wave.pointer + offset).store((wave.pointer + offset).load(U32) | bits)

    def _give_turn(self) -> None:
        turn, waves = self.workgroup.turn, self.workgroup.wave_count
        wave = self.workgroup.wave(turn)
        with when(wave.status == Status.READY):
            wave.fuel, step = TURN, wave.resume
            step.follow().call([wave.pointer, step])
            self.spent.value += TURN + 1 - wave.fuel
        for stopped in branches(wave.status >= Status.FAULT):
            if stopped:
                self.outcome.value = I64(Outcome.STOPPED)
            else:
                self.workgroup.turn = where(turn + 1 < waves, turn + 1, 0)
                with when(turn + 1 == waves):
                    self._end_round()

    def _end_round(self) -> None:
        """A barrier opens only when no wave can run. A wave that has ended counts as arrived."""
        ready, alive, reached = Variable(BOOL(False)), Variable(BOOL(False)), Variable(I64(2**62))
        for wave in self.workgroup.waves():
            ready.value |= wave.status == Status.READY
            with when(wave.status != Status.ENDED):
                alive.value = BOOL(True)
                reached.value = minimum(reached.value, wave.arrivals)
        with when(~alive.value):
            self.workgroup.number = -1
        with when(alive.value & ~ready.value):
            self.outcome.value = I64(Outcome.STUCK)
            self.workgroup.barriers += 1
            for wave in self.workgroup.waves():
                arrivals, waiting = wave.arrivals, wave.status == Status.AT_BARRIER
                with when(waiting & (arrivals > wave.awaited) & (arrivals <= reached.value)):
                    wave.awaited, wave.status = arrivals, Status.READY
                    self.outcome.value = I64(Outcome.RUNNING)
