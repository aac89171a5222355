"""The lines of a `Program`, linked for one arithmetic and one path."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from emu.amd import matrix
from emu.errors import EmuError
from emu.isa.listing import Line, at_line
from emu.jit.engine import native
from emu.jit.flow import function, loop
from emu.jit.host import ieee_mode
from emu.jit.memory import Pointer, Variable
from emu.jit.vector import I64, Vec, where
from emu.simt.code import Code, Label
from emu.simt.state import Header, Status, WaveState
from emu.simt.steps import Step, stop


class Executable:
    """Runs in slices of a few hundredths of a second, between which Python can see Ctrl-C."""

    def __init__(self, lines: Sequence[Line], arithmetic: str, scalar: bool) -> None:
        self._loop, self._length = _run_loop(), len(lines)
        steps: dict[str, list[Step]] = {}
        self._slice = 2**62
        for line in lines:
            if line.text not in steps:
                copies, product = matrix.encode(line.instruction)
                try:
                    step, calls = product.compile(arithmetic, scalar)
                except EmuError as error:
                    raise at_line(line.number, line.text, error) from None
                steps[line.text], self._slice = [*copies, step], min(self._slice, calls)
        firsts = range(0, len(lines), self._slice)

        def items() -> Iterator[tuple[Step | Label, Line]]:
            for first in firsts:
                yield Label(first), lines[first]
                for line in lines[first : first + self._slice]:
                    yield from ((step, line) for step in steps[line.text])
                yield stop(Status.READY), line

        self._code = Code(items(), lines[0].instruction.form.lanes if lines else 0)
        self._starts = [self._code.address(Label(first)) for first in firsts]

    def run_once(self, state: WaveState) -> None:
        for start in self._starts:
            if failed := self._loop(state.address, start, 1):
                raise self._failure(failed, state)

    def run(self, state: WaveState, repeat: int) -> None:
        if repeat == 1 or len(self._starts) > 1:
            for _ in range(repeat):
                self.run_once(state)
        elif self._starts:
            per_slice = self._slice // self._length
            for done in range(0, repeat, per_slice):
                rounds = min(per_slice, repeat - done)
                if failed := self._loop(state.address, self._starts[0], rounds):
                    raise self._failure(failed, state)

    def _failure(self, address: int, state: WaveState) -> EmuError:
        step, line = self._code.step_at(address)
        assert step.explain
        return at_line(line.number, line.text, step.explain(state))


@cache
def _run_loop() -> Callable[[int, int, int], int]:
    """`_run_loop()(wave, first_step, rounds)` gives 0, or the address of the step that failed."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3)
    return signature(native("run loop", function(_run, 3)))


def _run(wave: Pointer, first: Pointer, rounds: Pointer) -> Vec:
    failed = Variable(I64(0))
    with ieee_mode():
        for _ in loop(rounds.address, unless=lambda: failed.value != 0):
            stopped = first.follow().call([wave, first])
            failed.value = where(wave.word(Header.STATUS) == Status.FAULT, stopped, 0)
    return failed.value
