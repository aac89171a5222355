"""The run loop. A program is an array of steps, and each step names the handler that executes it.

A step is `STEP_WORDS` int64 words. The first is the address of `status = handler(wave, step)`, and
the rest are that handler's own. A status other than 0 stops the loop.
"""

import ctypes
from collections.abc import Callable
from functools import cache

from emu.jit.engine import native
from emu.jit.flow import function, loop, when
from emu.jit.host import ieee_mode
from emu.jit.memory import Pointer, Variable
from emu.jit.vector import I64, Vec

STEP_WORDS = 16

# A run is these three words.
FIRST_STEP, STEP_COUNT, REPEATS = range(3)


@cache
def run_loop() -> Callable[[int, int], int]:
    """`run_loop()(wave, run)` gives 0, or the address of the step that failed."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    return signature(native("run loop", function(_run, 2)))


def _run(wave: Pointer, run: Pointer) -> Vec:
    steps, count = Pointer.from_address(run.word(FIRST_STEP)), run.word(STEP_COUNT)
    failed = Variable(I64(0))
    with ieee_mode():
        for _ in loop(run.word(REPEATS), unless=lambda: failed.value != 0):
            for number in loop(count, unless=lambda: failed.value != 0):
                step = steps + number * (8 * STEP_WORDS)
                with when(Pointer.from_address(step.word(0)).call([wave, step]) != 0):
                    failed.value = step.address
    return failed.value
