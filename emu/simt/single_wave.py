"""A wave on its own, with no grid and no memory."""

import ctypes
import warnings
from collections.abc import Callable
from functools import cache

from emu.errors import EmuWarning
from emu.jit.engine import native
from emu.jit.flow import function, until, when
from emu.jit.host import ieee_mode
from emu.jit.memory import Pointer, Variable, aligned_bytes
from emu.jit.vector import I64, Vec, maximum
from emu.simt.cfg import Node
from emu.simt.executable import Executable
from emu.simt.passes import Finding
from emu.simt.registers import RegisterFile
from emu.simt.state import WaveHeader, WaveState, WaveStatus
from emu.simt.workgroup import BUDGET, SLICE, Workgroup

_MOST_ROUNDS = 2**62
_NO_HOST = "A Wave has no host to call. Run this in a whole kernel, with emu.load_kernel."


class SingleWave(WaveState):
    """Its lanes are all active at first, and its other registers zero."""

    def __init__(self, registers: RegisterFile) -> None:
        super().__init__(registers, aligned_bytes((registers.state_size + Workgroup.nbytes,)))
        self.header.workgroup = self.address + registers.state_size
        self.write(registers.active, (1 << registers.lanes) - 1)

    def run(self, executable: Executable, rounds: int) -> None:
        self.header.status = WaveStatus.ENDED
        self.go_on(executable, rounds)

    def last_node(self, executable: Executable) -> Node:
        """The instruction at which it stopped."""
        return executable.step_at(self.header.resume - 8)[1]

    def go_on(self, executable: Executable, rounds: int) -> None:
        """Native code returns every few hundredths of a second, so that Python can see Ctrl-C."""
        try:
            while rounds:
                if self.header.status == WaveStatus.ENDED:
                    batch = min(rounds, _MOST_ROUNDS)
                    rounds -= batch - run_loop()(self.address, executable.entry, batch)
                else:
                    self._report(executable)
                    rounds -= not run_loop()(self.address, self.header.resume, 0)
        finally:
            self.header.warned = 0

    def _report(self, executable: Executable) -> None:
        if self.header.status != WaveStatus.READY:
            step, node = executable.step_at(self.header.resume - 8)
            if self.header.status == WaveStatus.ERROR:
                raise node.source.error(self.message)
            cause = step.explain(self) if step.explain else _NO_HOST
            if not (isinstance(cause, Finding) and cause.warns):
                raise node.source.error(cause)
            self.header.warned = 1
            warnings.warn(str(cause), EmuWarning, stacklevel=6)


@cache
def run_loop() -> Callable[[int, int, int], int]:
    """`run_loop()(wave, step, rounds)` gives how many rounds it has not finished.

    With 0 rounds it goes on with one that was interrupted.
    """
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3)
    return signature(native("run loop", function(_run, 3)))


def _run(wave: Pointer, first: Pointer, rounds: Pointer) -> Vec:
    header = WaveHeader(wave)
    left, header.fuel, header.status = Variable(maximum(rounds.address, 1)), SLICE, WaveStatus.ENDED
    with ieee_mode():
        for _ in until(lambda: (left.value == 0) | (header.status != WaveStatus.ENDED)):
            with when(rounds.address != 0):
                Workgroup(header.workgroup).budget = BUDGET
            first.follow().call([wave, first])
            left.value -= (header.status == WaveStatus.ENDED).to(I64)
    return left.value
