"""Decoded lines, linked for one arithmetic and one path."""

from collections.abc import Sequence

import numpy as np

from emu.errors import EmuError
from emu.isa.listing import Line, at_line
from emu.machine import matrix
from emu.machine.loop import REPEATS, STEP_WORDS, run_loop
from emu.machine.state import WaveState


class Executable:
    """Runs in slices of a few hundredths of a second, between which Python can see Ctrl-C."""

    def __init__(self, lines: Sequence[Line], arithmetic: str, scalar: bool) -> None:
        self._loop = run_loop()
        encoded = {}
        for line in lines:
            if line.text not in encoded:
                try:
                    encoded[line.text] = matrix.encode(line.instruction, arithmetic, scalar)
                except EmuError as error:
                    raise at_line(line.number, line.text, error) from None
        self._steps = np.array([step for line in lines for step in encoded[line.text][0]], np.int64)
        self._lines = [line for line in lines for _ in encoded[line.text][0]]  # One for each step.
        self._slice = min((calls for _, calls in encoded.values()), default=1)
        start = self._steps.ctypes.data
        self._runs = np.array(
            [
                (start + 8 * STEP_WORDS * first, min(self._slice, len(self._lines) - first), 1)
                for first in range(0, len(self._lines), self._slice)
            ],
            np.int64,
        )
        self._run_addresses = [run.ctypes.data for run in self._runs]

    def run_once(self, state: WaveState) -> None:
        for run in self._run_addresses:
            if failed := self._loop(state.address, run):
                raise self._failure(failed, state)

    def run(self, state: WaveState, repeat: int) -> None:
        if repeat == 1 or len(self._runs) > 1:
            for _ in range(repeat):
                self.run_once(state)
        elif self._lines:
            run, per_slice = self._runs[0].copy(), self._slice // len(self._lines)
            for done in range(0, repeat, per_slice):
                run[REPEATS] = min(per_slice, repeat - done)
                if failed := self._loop(state.address, run.ctypes.data):
                    raise self._failure(failed, state)

    def _failure(self, step: int, state: WaveState) -> EmuError:
        line = self._lines[(step - self._steps.ctypes.data) // (8 * STEP_WORDS)]
        return at_line(line.number, line.text, matrix.explain_failure(line.instruction, state))
