"""Threaded code. A program is an array of steps, and each step jumps to the next.

A step is the address of its handler, and then its own int64 immediates. A handler is compiled once for
each specialisation, which is all that it is given but its immediates, and so serves every kernel.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from emu.jit.context import builder
from emu.jit.flow import leave, when
from emu.jit.memory import Pointer, constant_table
from emu.jit.vector import BOOL, I64, U32, Type, Vec, constants, trailing_zeros
from emu.simt.registers import LaneRules
from emu.simt.state import WaveHeader, WaveStatus
from emu.simt.workgroup import Workgroup


def lane_numbers(lanes: int) -> Vec:
    return constants(U32, range(lanes))


def first_lane(holds: Vec, *values: Vec) -> list[Vec]:
    """The first lane in which a condition holds, and then each of the values in that lane."""
    lane = trailing_zeros(holds.packed).to(I64)
    return [lane, *(x.at(lane) for x in values)]


class Frame:
    """The wave and the step, while a handler's code is generated."""

    def __init__(self, wave: Pointer, step: Pointer, rules: LaneRules, immediates: int) -> None:
        self.wave, self.step, self.rules, self.lanes = wave, step, rules, rules.lanes
        self.header, self.next = WaveHeader(wave), step + 8 * (1 + immediates)
        self.active_mask = (wave + rules.active).load(Type("u", rules.lanes))

    @property
    def active(self) -> Vec:
        return self.active_mask.view(BOOL)

    @property
    def mode(self) -> Vec:
        return (self.wave + self.rules.mode).load(U32)

    @property
    def index(self) -> Vec:
        return (self.wave + self.rules.indexer).load(U32)

    @property
    def workgroup(self) -> Workgroup:
        return Workgroup(self.header.workgroup)

    def shadow(self) -> "Frame":
        """The same step, header and active lanes, over the registers in shadow memory."""
        other = copy(self)
        other.wave = self.wave + self.header.shadow
        return other

    def jump(self, step: Pointer | Vec) -> None:
        step = Pointer.from_address(step) if isinstance(step, Vec) else step
        leave(step.follow().call([self.wave, step], tail=True))

    def jump_if(self, condition: Vec, step: Pointer | Vec) -> None:
        with when(condition):
            self.jump(step)

    def stop(self, status: WaveStatus, *details: Vec | int, again: bool = False) -> None:
        """Leaves the program, and gives the caller this step's address. It goes on here if `again`."""
        for number, detail in enumerate(details):
            self.header.details.set_word(number, detail)
        self.header.status, self.header.resume = status, self.step if again else self.next
        leave(self.step.address)

    def fail(self, *details: Vec | int) -> None:
        """For a fault that only Python can word, with the step's `explain`."""
        self.stop(WaveStatus.FAULT, *details)

    def fail_with(self, message: str, *details: Vec | int) -> None:
        """The details fill the message's braces, as unsigned numbers."""
        self.header.message = constant_table(np.frombuffer(f"{message}\0".encode(), np.uint8))
        self.stop(WaveStatus.ERROR, *details)

    def fail_if(self, wrong: Vec, message: str, *details: Vec | int) -> None:
        with when(wrong):
            self.fail_with(message, *details)

    def report(self, *details: Vec | int) -> None:
        """For a check's finding. The wave may go on with the next step."""
        self.stop(WaveStatus.FINDING, *details)

    def report_if(self, wrong: Vec, *details: Vec | int) -> None:
        with when(wrong):
            self.report(*details)

    def report_first(self, wrong: Vec, *values: Vec) -> None:
        """If any lane is `wrong`, it reports the first and its values."""
        with when(wrong.any()):
            self.report(*first_lane(wrong, *values))


@dataclass(slots=True)
class Immediate:
    """An argument that lies in the step. Its handler gets a `Vec`, or `form.bind` of that.

    `value` is a number, or a `Label`, `Table` or `External` for the linker to resolve.
    """

    value: Any
    form: Any = None


class _Hole(NamedTuple):
    """What is left of an `Immediate` in a specialisation key."""

    form: Any


class Specialisation:
    """A handler with the arguments that it is compiled for. Equal ones are the same object."""

    def __init__(self, handler: "Handler", key: tuple[Any, ...], immediates: int) -> None:
        self.handler, self.key, self.immediates = handler, key, immediates

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def name(self) -> str:
        return f"{self.handler} {self.immediates} {self.key}"

    def emit(self, frame: Frame) -> None:
        self.handler.emit(frame, *_join(self.key, map(frame.step.word, count(1))))

    def generate(self, rules: LaneRules, wave: Pointer, step: Pointer) -> None:
        """The body of `stopped = handler(wave, step)`, which runs on until some step stops."""
        frame = Frame(wave, step, rules, self.immediates)
        self.emit(frame)
        if not builder().block.is_terminated:
            frame.jump(frame.next)


class Step(NamedTuple):
    """`explain` gives the message for a fault of this step."""

    code: Specialisation
    immediates: tuple[Any, ...]
    explain: Callable[..., str] | None = None

    def explained(self, why: str | Callable[..., str]) -> "Step":
        """By a fixed message, or by a function of the wave that failed."""
        return Step(self.code, self.immediates, why if callable(why) else lambda wave: why)


class Handler:
    """Decorates `emit(frame, *arguments)`. Calling the result with such arguments makes a step."""

    def __init__(self, emit: Callable[..., None]) -> None:
        self.emit, self._known = emit, dict[tuple[Any, ...], Specialisation]()

    def __repr__(self) -> str:
        return f"{self.emit.__module__}.{self.emit.__name__}"

    def __call__(self, *arguments: Any) -> Step:
        immediates: list[Any] = []
        key = _split(arguments, immediates)
        return Step(self._specialised(key, len(immediates)), tuple(immediates))

    def around(self, step: Step, *arguments: Any) -> Step:
        """A step with `step`'s immediates. Its handler gets `step.code`, and then the arguments."""
        code = self._specialised((step.code, *arguments), len(step.immediates))
        return Step(code, step.immediates, step.explain)

    def _specialised(self, key: tuple[Any, ...], immediates: int) -> Specialisation:
        return self._known.get(key) or self._known.setdefault(
            key, Specialisation(self, key, immediates)
        )


def _split(arguments: tuple[Any, ...], immediates: list[Any]) -> tuple[Any, ...]:
    key = []
    for argument in arguments:
        if type(argument) is tuple:
            argument = _split(argument, immediates)
        elif isinstance(argument, Immediate):
            immediates.append(argument.value)
            argument = _Hole(argument.form)
        key.append(argument)
    return tuple(key)


def _join(key: tuple[Any, ...], immediates: Iterator[Vec]) -> Iterator[Any]:
    for part in key:
        if type(part) is _Hole:
            yield next(immediates) if part.form is None else part.form.bind(next(immediates))
        else:
            yield tuple(_join(part, immediates)) if type(part) is tuple else part
