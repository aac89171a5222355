"""Threaded code. A program is an array of steps, and each step jumps to the next.

A step is the address of its handler, and then that handler's own int64 words. A handler is compiled
once for each *shape*, which is all that it is given but its words, and so serves every kernel.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from emu.jit.context import builder
from emu.jit.engine import native
from emu.jit.flow import function, leave
from emu.jit.memory import Pointer
from emu.jit.vector import BOOL, I64, U32, Type, Vec, constants
from emu.simt.state import EXEC, Header, Status, scalar_offset


def lane_numbers(lanes: int) -> Vec:
    return constants(U32, range(lanes))


class Frame:
    """The wave and the step, while a handler's code is generated."""

    def __init__(self, wave: Pointer, step: Pointer, lanes: int, length: int) -> None:
        self.wave, self.step, self.lanes = wave, step, lanes
        self.next = step + 8 * length
        self.mask_type = Type("u", lanes)
        self.exec = self.scalar(EXEC).load(self.mask_type)

    @property
    def active(self) -> Vec:
        return self.exec.view(BOOL)

    def on(self, wave: Pointer) -> "Frame":
        """The same step and EXEC, over other registers."""
        other = copy(self)
        other.wave = wave
        return other

    def scalar(self, number: int) -> Pointer:
        return self.wave + scalar_offset(number)

    def jump(self, step: Pointer) -> None:
        leave(self.run(step, tail=True))

    def run(self, step: Pointer, tail: bool = False) -> Vec:
        return step.follow().call([self.wave, step], tail)

    def stop(self, status: Status, resume: Pointer | None = None) -> None:
        """Leaves the program, and gives the caller this step's address."""
        self.wave.set_word(Header.STATUS, status)
        self.wave.set_word(Header.RESUME, (resume or self.next).address)
        leave(self.step.address)

    def fail(self, *details: Vec | int) -> None:
        for number, detail in enumerate(details):
            self.wave.set_word(Header.DETAILS + number, detail)
        self.stop(Status.FAULT)


@dataclass(slots=True)
class Immediate:
    """An argument that lies in the step. Its handler gets a `Vec`, or `form.bind` of that.

    `value` is a number, or a label or an array, for its address.
    """

    value: Any
    form: Any = None


class _Slot(NamedTuple):
    """What is left of a `Immediate` in a shape."""

    form: Any


class Step(NamedTuple):
    """`explain` words a fault of this step."""

    handler: "Handler"
    shape: tuple[Any, ...]
    words: tuple[Any, ...]
    explain: Callable[..., str] | None = None

    def explained(self, why: str | Callable[..., str]) -> "Step":
        """By fixed words, or by a function of the wave that failed."""
        explain = why if callable(why) else lambda wave: why
        return Step(self.handler, self.shape, self.words, explain)


class Handler:
    """Decorates `emit(frame, *arguments)`. Calling the result with such arguments makes a step."""

    def __init__(self, emit: Callable[..., None]) -> None:
        self._emit = emit

    def __repr__(self) -> str:
        return f"{self._emit.__module__}.{self._emit.__name__}"

    def __call__(self, *arguments: Any) -> Step:
        words: list[Any] = []
        return Step(self, _split(arguments, words), tuple(words))

    def around(self, step: Step, *arguments: Any) -> Step:
        """A step that has `step`'s words. Its handler gets an `Inner`, and then the arguments."""
        return Step(self, (Inner(step.handler, step.shape), *arguments), step.words, step.explain)

    def emit(self, frame: Frame, shape: tuple[Any, ...]) -> None:
        words = (frame.step.word(number) for number in range(1, 2**31))
        self._emit(frame, *_join(shape, words))


class Inner(NamedTuple):
    handler: Handler
    shape: tuple[Any, ...]

    def emit(self, frame: Frame) -> None:
        self.handler.emit(frame, self.shape)


def _split(arguments: tuple[Any, ...], words: list[Any]) -> tuple[Any, ...]:
    shape = []
    for argument in arguments:
        if type(argument) is tuple:
            argument = _split(argument, words)
        elif isinstance(argument, Immediate):
            words.append(argument.value)
            argument = _Slot(argument.form)
        shape.append(argument)
    return tuple(shape)


def _join(shape: tuple[Any, ...], words: Iterator[Vec]) -> Iterator[Any]:
    for part in shape:
        if type(part) is _Slot:
            yield next(words) if part.form is None else part.form.bind(next(words))
        else:
            yield tuple(_join(part, words)) if type(part) is tuple else part


@cache
def compile_handler(handler: Handler, shape: tuple[Any, ...], words: int, lanes: int) -> int:
    """The address of `stopped = handler(wave, step)`, which runs on until some step stops."""

    def body(wave: Pointer, step: Pointer) -> Vec:
        frame = Frame(wave, step, lanes, 1 + words)
        handler.emit(frame, shape)
        if builder().block.is_terminated:
            builder().position_at_end(builder().append_basic_block())
            return I64(0)
        return frame.run(frame.next, tail=True)

    return native(f"{handler} {lanes} {words} {shape}", function(body, 2))


@Handler
def stop(frame: Frame, status: Status) -> None:
    frame.stop(status)


@Handler
def fail(frame: Frame) -> None:
    frame.fail()
