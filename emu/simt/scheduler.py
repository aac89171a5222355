"""The native loop of one thread. It takes a workgroup, and gives its waves turns until all have ended."""

import ctypes
from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from functools import cache

from emu.jit.engine import native
from emu.jit.flow import branches, function, loop, until, when
from emu.jit.host import ieee_mode
from emu.jit.memory import Pointer, Variable
from emu.jit.vector import BOOL, I64, U32, Vec, minimum, where
from emu.simt.state import Header, Status
from emu.simt.steps import Frame, Handler

# In plain instructions: a wave's turn, and how long the loop runs before Python may see Ctrl-C.
TURN, SLICE = 2**14, 2**22


class Plan(IntEnum):
    """Words that all threads share."""

    NEXT = 0  # The workgroup that is to start next,
    STOP = auto()  # and the first that is not to.
    BUDGET = auto()
    GRID = auto()  # From here on, its three sizes.


class Group(IntEnum):
    """Words at the start of a thread's arena. From `NUMBER` on, they change as it runs."""

    WAVES = 0
    FIRST_WAVE = auto()
    WAVE_PITCH = auto()
    ENTRY = auto()
    IDS = auto()  # A row for each axis: its id's offset in a wave, and its shift.
    RESETS = auto()  # Rows of an offset in the arena, a size, and a source or else minus a byte.
    RESET_COUNT = auto()
    RESET_COST = auto()
    NUMBER = auto()  # Of the workgroup in progress, or -1.
    TURN = auto()
    STOPPED = auto()  # The step at which the last wave to run stopped.
    BUDGET = auto()
    BARRIERS = auto()  # How many have opened.
    COUNTS = auto()  # From here on, how often each block has run.


class Outcome(IntEnum):
    RUNNING = 0
    FINISHED = auto()
    PAUSED = auto()
    STOPPED = auto()  # The wave whose turn it is has failed, or is observed.
    STUCK = auto()


def wave_in(group: Pointer, number: Vec) -> Pointer:
    return group + (group.word(Group.FIRST_WAVE) + number * group.word(Group.WAVE_PITCH))


def waves_in(group: Pointer) -> Iterator[Pointer]:
    """A loop over them."""
    return (wave_in(group, number) for number in loop(group.word(Group.WAVES)))


@Handler
def enter_block(frame: Frame, number: Vec, length: Vec, cost: Vec) -> None:
    group = frame.wave.pointer(Header.GROUP)
    budget, fuel = group.word(Group.BUDGET) - length, frame.wave.word(Header.FUEL) - cost
    group.set_word(number + Group.COUNTS, group.word(number + Group.COUNTS) + 1)
    group.set_word(Group.BUDGET, budget)
    frame.wave.set_word(Header.FUEL, fuel)
    with when(budget | fuel < 0):
        with when(budget < 0):
            frame.fail()
        frame.stop(Status.READY)


@cache
def advance() -> Callable[[int, int], int]:
    """`advance()(arena, plan)` gives an `Outcome`."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    return signature(native("scheduler", function(lambda *places: _Scheduler(*places).run(), 2)))


class _Scheduler:
    def __init__(self, group: Pointer, plan: Pointer) -> None:
        self.group, self.plan = group, plan
        self.outcome, self.spent = Variable(I64(Outcome.RUNNING)), Variable(I64(0))

    def run(self) -> Vec:
        with ieee_mode():
            for _ in until(
                lambda: (self.outcome.value != Outcome.RUNNING) | (self.spent.value > SLICE)
            ):
                for idle in branches(self.group.word(Group.NUMBER) < 0):
                    self._take_workgroup() if idle else self._give_turn()
        return where(self.outcome.value == Outcome.RUNNING, I64(Outcome.PAUSED), self.outcome.value)

    def _take_workgroup(self) -> None:
        number = (self.plan + 8 * Plan.NEXT).update_atomically(I64, lambda taken: taken + 1)
        for exists in branches(number < self.plan.word(Plan.STOP)):
            if exists:
                self._reset()
                self._start(number)
            else:
                self.outcome.value = I64(Outcome.FINISHED)

    def _reset(self) -> None:
        for row in loop(self.group.word(Group.RESET_COUNT)):
            offset, size, source = (
                self.group.pointer(Group.RESETS).word(row * 3 + n) for n in range(3)
            )
            for copied in branches(source > 0):
                if copied:
                    (self.group + offset).copy_from(Pointer.from_address(source), size)
                else:
                    (self.group + offset).fill(-source, size)
        self.spent.value += self.group.word(Group.RESET_COST)

    def _start(self, number: Vec) -> None:
        self.group.set_word(Group.NUMBER, number)
        self.group.set_word(Group.TURN, 0)
        self.group.set_word(Group.BARRIERS, 0)
        self.group.set_word(Group.BUDGET, self.plan.word(Plan.BUDGET))
        ids = []
        for axis in range(3):
            size = self.plan.word(Plan.GRID + axis)
            offset, shift = (self.group.pointer(Group.IDS).word(2 * axis + n) for n in range(2))
            ids.append((offset, (number % size << shift).to(U32)))
            number //= size
        for wave in waves_in(self.group):
            wave.set_word(Header.RESUME, self.group.word(Group.ENTRY))
            for offset, bits in ids:
                (wave + offset).store((wave + offset).load(U32) | bits)

    def _give_turn(self) -> None:
        turn, waves = self.group.word(Group.TURN), self.group.word(Group.WAVES)
        wave = wave_in(self.group, turn)
        with when(wave.word(Header.STATUS) == Status.READY):
            wave.set_word(Header.FUEL, TURN)
            step = wave.pointer(Header.RESUME)
            self.group.set_word(Group.STOPPED, step.follow().call([wave, step]))
            self.spent.value += TURN + 1 - wave.word(Header.FUEL)
        for stopped in branches(wave.word(Header.STATUS) >= Status.FAULT):
            if stopped:
                self.outcome.value = I64(Outcome.STOPPED)
            else:
                self.group.set_word(Group.TURN, where(turn + 1 < waves, turn + 1, 0))
                with when(turn + 1 == waves):
                    self._end_round()

    def _end_round(self) -> None:
        """A barrier opens only when no wave can run. A wave that has ended counts as arrived."""
        ready, alive, reached = Variable(BOOL(False)), Variable(BOOL(False)), Variable(I64(2**62))
        for wave in waves_in(self.group):
            status = wave.word(Header.STATUS)
            ready.value |= status == Status.READY
            with when(status != Status.ENDED):
                alive.value = BOOL(True)
                reached.value = minimum(reached.value, wave.word(Header.SIGNALS))
        with when(~alive.value):
            self.group.set_word(Group.NUMBER, -1)
        with when(alive.value & ~ready.value):
            self.outcome.value = I64(Outcome.STUCK)
            self.group.set_word(Group.BARRIERS, self.group.word(Group.BARRIERS) + 1)
            for wave in waves_in(self.group):
                signals = wave.word(Header.SIGNALS)
                waiting = wave.word(Header.STATUS) == Status.AT_BARRIER
                with when(
                    waiting & (signals > wave.word(Header.AWAITED)) & (signals <= reached.value)
                ):
                    wave.set_word(Header.AWAITED, signals)
                    wave.set_word(Header.STATUS, Status.READY)
                    self.outcome.value = I64(Outcome.RUNNING)
