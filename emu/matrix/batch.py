"""Runs a tile's kernel over arrays with broadcast batch axes, in a native loop."""

import ctypes
import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.isa.form import ROLES
from emu.jit.engine import native
from emu.jit.flow import function, loop
from emu.jit.host import ieee_mode
from emu.jit.memory import Pointer, Variable
from emu.jit.objects import data_of, item_of
from emu.jit.vector import I64, minimum, where
from emu.matrix.kernel import Kernel
from emu.threads import cores, run_all

# A job is int64 words: this header, then for each axis, innermost first, its length and a stride
# in bytes for each role.
_FUNCTION, _PLAN, _START, _STOP, _NONE, _AXES, _HEADER = range(7)
_AXIS_WORDS = 1 + len(ROLES)

_JOBS_IN_SLICE = 16  # Each is still long enough to be worth waking a thread for.


class Batch:
    """A kernel bound to the batch shape and strides of some arrays, for any arrays like them.

    Each array's last `tile_axes` axes must be contiguous, and D's batch axes are those of the whole call.
    """

    def __init__(
        self, kernel: Kernel, arrays: Mapping[str, NDArray[Any]], tile_axes: int = 2
    ) -> None:
        shape = arrays["d"].shape[:-tile_axes]
        strides = {
            role: np.broadcast_to(array, shape + array.shape[-tile_axes:]).strides
            for role, array in arrays.items()
        }
        axes = [
            [length, *(strides[role][axis] if role in strides else 0 for role in ROLES)]
            for axis, length in reversed(list(enumerate(shape)))
            if length > 1
        ] or [[1] + [0] * len(ROLES)]
        count, size = math.prod(shape), max(kernel.calls_per_slice // _JOBS_IN_SLICE, 1)
        tail = [id(None), len(axes), *(word for axis in axes for word in axis)]

        def job(start: int) -> NDArray[np.int64]:
            bounds = start, min(start + size, count)
            return np.array([kernel.function, kernel.plan, *bounds, *tail], np.int64)

        self._run = _native_loop()
        self._jobs = [job(start) for start in range(0, count, size)]

    def run(self, arrays: tuple[NDArray[Any] | None, ...], threads: int | None = None) -> None:
        """`arrays` are in the order of `ROLES`, with None for an absent operand."""
        if len(self._jobs) == 1:
            self._run(self._jobs[0], arrays)
        else:
            # Threads that worked on neighbouring jobs would fault in the same huge pages of D.
            workers = threads or cores()
            turns = -(-len(self._jobs) // workers)
            jobs = (job for turn in range(turns) for job in self._jobs[turn::turns])
            run_all([partial(self._run, job, arrays) for job in jobs], workers)


@cache
def _native_loop() -> Callable[..., int]:
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.py_object)
    return signature(native("batch", function(_run_job, 2)))


def _run_job(job_array: Pointer, arrays: Pointer) -> int:
    job = data_of(job_array)
    kernel, plan = job.pointer(_FUNCTION), job.pointer(_PLAN)
    start, stop, innermost = job.word(_START), job.word(_STOP), job + 8 * _HEADER
    length, strides = innermost.word(0), [innermost.word(1 + n) for n in range(len(ROLES))]
    items = [item_of(arrays, n).address for n in range(len(ROLES))]
    # None has no data pointer to read, so A stands in for an absent operand.
    objects = [where(item == job.word(_NONE), items[0], item) for item in items]
    bases = [data_of(Pointer.from_address(array)) for array in objects]
    with ieee_mode():
        for row in loop((stop - 1) // length + 1, start=start // length):
            offsets, rest = [Variable(I64(0)) for _ in ROLES], Variable(row)
            for number in loop(job.word(_AXES), start=1):
                axis = innermost + number * (8 * _AXIS_WORDS)
                position, rest.value = rest.value % axis.word(0), rest.value // axis.word(0)
                for n, offset in enumerate(offsets):
                    offset.value += position * axis.word(1 + n)
            first = row * length
            for item in loop(minimum(stop - first, length), start=start - minimum(first, start)):
                places = zip(bases, offsets, strides, strict=True)
                kernel.call([*(base + (at.value + item * by) for base, at, by in places), plan])
    return 0
