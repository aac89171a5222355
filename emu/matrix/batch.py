"""Runs a tile's kernel over arrays with broadcast batch axes, in a native loop."""

import ctypes
import math
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from emu.arrays import AnyArray
from emu.isa.form import ROLES
from emu.jit.engine import native
from emu.jit.flow import function, loop
from emu.jit.host import ieee_mode
from emu.jit.memory import Pointer, Variable
from emu.jit.objects import data_of, item_of
from emu.jit.struct import Address, Array, Integer, Struct
from emu.jit.vector import I64, minimum, where
from emu.matrix.kernel import TileKernel
from emu.threads import cores, run_all

_JOBS_IN_SLICE = 16  # Each is still long enough to be worth waking a thread for.


class _JobAxis(Struct):
    length = Integer()
    strides = Array(len(ROLES))  # In bytes.


class _BatchJob(Struct):
    """Items `start` to `stop` of a batch. `none` is the id of None."""

    function, plan = Address(), Address()
    start, stop, none, axis_count = Integer(), Integer(), Integer(), Integer()
    axes = Array()  # Innermost first.


class Batch:
    """A kernel bound to the batch shape and strides of some arrays, for any arrays like them.

    Each array's last `tile_axes` axes must be contiguous, and D's batch axes are those of the whole call.
    """

    def __init__(
        self, kernel: TileKernel, arrays: Mapping[str, AnyArray], tile_axes: int = 2
    ) -> None:
        shape = arrays["d"].shape[:-tile_axes]
        strides = {
            role: np.broadcast_to(array, shape + array.shape[-tile_axes:]).strides
            for role, array in arrays.items()
        }
        axes = [
            _JobAxis.pack(
                length=n, strides=[strides[x][axis] if x in strides else 0 for x in ROLES]
            )
            for axis, n in reversed(list(enumerate(shape)))
            if n > 1
        ] or [_JobAxis.pack(length=1)]
        count, size = math.prod(shape), max(kernel.calls_per_slice // _JOBS_IN_SLICE, 1)
        common = {"function": kernel.function, "plan": kernel.plan, "none": id(None)}
        common["axis_count"], words = len(axes), [word for axis in axes for word in axis]

        def job(start: int) -> NDArray[np.int64]:
            header = _BatchJob.pack(start=start, stop=min(start + size, count), **common)
            return np.array(header + words, np.int64)

        self._run = _native_loop()
        self._jobs = [job(start) for start in range(0, count, size)]

    def run(self, arrays: tuple[AnyArray | None, ...], threads: int | None = None) -> None:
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
    job = _BatchJob(data_of(job_array))
    kernel, plan, start, stop = job.function, job.plan, job.start, job.stop
    innermost = _JobAxis(job.axes)
    length, strides = innermost.length, [innermost.strides.word(n) for n in range(len(ROLES))]
    items = [item_of(arrays, n).address for n in range(len(ROLES))]
    # None has no data pointer to read, so A stands in for an absent operand.
    objects = [where(item == job.none, items[0], item) for item in items]
    bases = [data_of(Pointer.from_address(array)) for array in objects]
    with ieee_mode():
        for row in loop((stop - 1) // length + 1, start=start // length):
            offsets, rest = [Variable(I64(0)) for _ in ROLES], Variable(row)
            for number in loop(job.axis_count, start=1):
                axis = _JobAxis.row(job.axes, number)
                position, rest.value = rest.value % axis.length, rest.value // axis.length
                for n, offset in enumerate(offsets):
                    offset.value += position * axis.strides.word(n)
            first = row * length
            for item in loop(minimum(stop - first, length), start=start - minimum(first, start)):
                places = zip(bases, offsets, strides, strict=True)
                kernel.call([*(base + (at.value + item * by) for base, at, by in places), plan])
    return 0
