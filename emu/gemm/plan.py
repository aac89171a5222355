"""A job that is ready for the driver, and how it is shared among threads."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from emu import threads
from emu.arrays import AnyArray
from emu.gemm.driver import Job, Side, TaskBounds, drive, job_words
from emu.gemm.problem import FactorLayout, GemmProblem
from emu.gemm.reading import DONE
from emu.jit.memory import CACHE_LINE, aligned_bytes, round_up
from emu.jit.routines import python_routine

_TASK_NANOSECONDS = 5e7  # Python looks for Ctrl-C this often.
_THREAD_NANOSECONDS = 1.5e5  # Less work does not pay for waking a thread.

KernelFor = Callable[[int, int], int]  # From a tile's rows and columns to an address.

_local = threading.local()


class GemmPlan:
    """`nanoseconds` is a rough time for the whole job on one core.

    Each side's `start` counts from its own part of the scratch space.
    """

    def __init__(
        self,
        problem: GemmProblem,
        sides: tuple[Side[int], Side[int]],
        kc: int,
        kernel_for: KernelFor,
        nanoseconds: float,
        symmetrize: tuple[int, int] = (0, 1),
    ) -> None:
        self._problem, self.nanoseconds, self._kc = problem, nanoseconds, kc
        a, b = sides
        a_bytes, b_bytes = (side.mc_nc * side.pitch if side.packer else 0 for side in sides)
        a_bytes = round_up(a_bytes, CACHE_LINE)
        if b.packer:
            b = b._replace(start=b.start + a_bytes)
        self.scratch_bytes = a_bytes + b_bytes
        self._grain = (1, math.lcm(a.tile, symmetrize[1]), b.tile)
        job = Job(
            problem.k,
            kc,
            problem.a.c_stride,
            problem.b.c_stride,
            problem.accumulate,
            problem.swapped,
            *symmetrize,
            len(problem.axes),
        )
        kernels = _kernel_table(problem, a.tile, b.tile, symmetrize[1], kernel_for)
        self.job = job_words(job, a, b, problem.axes, kernels)
        self._tasks: dict[int, NDArray[np.int64]] = {}

    def workers(self, limit: int | None) -> int:
        worthwhile = int(self.nanoseconds / _THREAD_NANOSECONDS)
        return 1 if worthwhile < 2 else min(worthwhile, limit or threads.cores())

    def tasks(self, workers: int) -> NDArray[np.int64]:
        """Rows of `TaskBounds`. No sum is split, so a result does not depend on the threads."""
        if workers not in self._tasks:
            count = workers << int(self.nanoseconds / workers / _TASK_NANOSECONDS).bit_length()
            self._tasks[workers] = np.array(self._split(count), np.int64)
        return self._tasks[workers]

    def is_sliced(self, workers: int) -> bool:
        """Whether a long k leaves the tasks too long for Ctrl-C, so that they run in slices of it."""
        return self.nanoseconds > _TASK_NANOSECONDS * len(self.tasks(workers))

    def run(self, a: AnyArray, b: AnyArray, c: AnyArray, workers: int) -> int:
        """Returns the driver's status."""
        tasks, arrays = self.tasks(workers), [x.ctypes.data for x in (self.job, a, b, c)]
        if not self.is_sliced(workers):
            return self._run_tasks(tasks, arrays, workers)
        # A slice grows by the clock, since odd strides can make the estimate far too low.
        tasks, k, kc, first, blocks = tasks.copy(), self._problem.k, self._kc, 0, 1
        while first * kc < k:
            tasks[:, -2:] = first, min((first + blocks) * kc, k)
            began, first = time.perf_counter_ns(), first + blocks
            if status := self._run_tasks(tasks, arrays, workers):
                return status
            if (time.perf_counter_ns() - began) * workers < _TASK_NANOSECONDS * len(tasks):
                blocks *= 2
        return DONE

    def _run_tasks(self, tasks: NDArray[np.int64], arrays: list[int], workers: int) -> int:
        calls = [partial(self._drive, bounds.ctypes.data, *arrays) for bounds in tasks]
        return threads.run_all(calls, workers)

    def _drive(self, bounds: int, job: int, a: int, b: int, c: int) -> int:
        space, address = getattr(_local, "scratch", (b"", 0))
        if len(space) < self.scratch_bytes:
            space = aligned_bytes((self.scratch_bytes,))
            _local.scratch = space, address = space, space.ctypes.data
        return python_routine(drive)(job, bounds, a, b, c, address)

    def _split(self, count: int) -> list[TaskBounds[int]]:
        problem = self._problem
        lengths = problem.items, problem.a.lines, problem.b.lines
        most = [-(-length // grain) for length, grain in zip(lengths, self._grain, strict=True)]
        if problem.symmetric:  # Only the task that computed an output may copy it.
            most[2] = 1
        parts = [1, 1, 1]
        for factor in _prime_factors(count):
            # Matrices are split last, and across their longer side, since each part packs anew.
            sizes = (math.inf, lengths[1] / parts[1], lengths[2] / parts[2] + 1)
            axis = max(range(3), key=lambda x: (min(most[x] / parts[x], 2 * factor), sizes[x]))
            parts[axis] = min(parts[axis] * factor, most[axis])
        powers = (1, 0.5 if problem.symmetric else 1, 1)  # Rows of a triangle grow longer.
        ranges = map(_ranges, lengths, self._grain, parts, powers)
        return [TaskBounds(*i, *j, *k, 0, problem.k) for i, j, k in itertools.product(*ranges)]


def unpacked_side(operand: FactorLayout, tile: int, kc: int, stride: int) -> Side[int]:
    """An operand that is read in place, in a single block. Packed sides are derived from this."""
    return Side(
        packer=0,
        tile=tile,
        span=tile,
        mc_nc=round_up(operand.lines, tile),
        line_stride=operand.line_stride,
        k_stride=operand.k_stride,
        block_stride=kc * operand.k_stride,
        pitch=operand.line_stride,
        stride=stride,
        start=0,
    )


def _ranges(length: int, grain: int, parts: int, power: float) -> list[tuple[int, int]]:
    cuts = {round(length * (part / parts) ** power / grain) * grain for part in range(parts)}
    return list(itertools.pairwise([*sorted(cut for cut in cuts if cut < length), length]))


def _prime_factors(number: int) -> list[int]:
    """Largest first."""
    factor = next((x for x in range(2, math.isqrt(number) + 1) if number % x == 0), None)
    return [*_prime_factors(number // factor), factor] if factor else [number]


def _kernel_table(
    problem: GemmProblem, rows: int, columns: int, square: int, kernel_for: KernelFor
) -> Sequence[int]:
    """Only the tiles that occur are compiled."""
    m, n = problem.a.lines, problem.b.lines
    widths = {min(n, columns), n % columns}
    if problem.symmetric:
        widths |= {min(stop, n) % columns for stop in range(0, square * columns, square)}
    table = [0] * (2 * columns + 2)
    for width in widths - {0}:
        if m >= rows:
            table[2 * width] = kernel_for(rows, width)
        if m % rows:
            table[2 * width + 1] = kernel_for(m % rows, width)
    return table
