"""Triton kernels whose programs cooperate. Each function of `TEAMS` is like those of `zoo.py`."""

import numpy as np
import triton
import triton.language as tl
from numpy.testing import assert_array_equal

PROGRAMS = 5


def parts(rng):
    x = rng.integers(-50, 50, (PROGRAMS, int(rng.choice([16, 128, 1024]))))
    x = x.astype(rng.choice(["f2", "f4", "i8"]))
    return x, np.zeros_like(x), np.zeros_like(x), np.zeros(2 * PROGRAMS, "i4")


def launch(run, kernel, x, *others):
    run(kernel, (PROGRAMS,), x, *others, N=x.shape[1])


@triton.jit
def _locked_sum(x, y, work, flags, N: tl.constexpr):
    at = tl.arange(0, N)
    part = tl.load(x + tl.program_id(0) * N + at)
    while tl.atomic_cas(flags, 0, 1) == 1:
        pass
    if tl.load(flags + 1) == 0:
        tl.atomic_xchg(flags + 1, 1)
    else:
        part += tl.load(y + at)
    tl.store(y + at, part)
    tl.debug_barrier()
    tl.atomic_xchg(flags, 0)


@triton.jit
def _last_block(x, y, work, flags, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(work + tl.program_id(0) * N + at, tl.load(x + tl.program_id(0) * N + at))
    tl.debug_barrier()
    if tl.atomic_add(flags, 1) == tl.num_programs(0) - 1:
        total = tl.load(work + at)
        for other in range(1, tl.num_programs(0)):
            total += tl.load(work + other * N + at)
        tl.store(y + at, total)
        tl.store(flags, 0)


@triton.jit
def _fix_up(x, y, work, flags, N: tl.constexpr):
    at, own = tl.arange(0, N), tl.program_id(0)
    part = tl.load(x + own * N + at)
    if own == 0:
        for other in range(1, tl.num_programs(0)):
            while tl.atomic_cas(flags + other, 1, 1) != 1:
                pass
            part += tl.load(work + other * N + at)
        tl.store(y + at, part)
    else:
        tl.store(work + own * N + at, part)
        tl.debug_barrier()
        tl.atomic_xchg(flags + own, 1)


@triton.jit
def _fix_up_past_caches(x, y, work, flags, N: tl.constexpr):
    at, own = tl.arange(0, N), tl.program_id(0)
    part = tl.load(x + own * N + at)
    if own == 0:
        for other in range(1, tl.num_programs(0)):
            while tl.load(flags + other, cache_modifier=".cv", volatile=True) != 1:
                pass
            part += tl.load(work + other * N + at, cache_modifier=".cv")
        tl.store(y + at, part)
    else:
        tl.store(work + own * N + at, part, cache_modifier=".wt")
        tl.debug_barrier()
        tl.store(flags + own, 1, cache_modifier=".wt")


@triton.jit
def _first_stores(x, y, work, flags, N: tl.constexpr):
    """The first program stores its part, and the others then add theirs."""
    at, own = tl.arange(0, N), tl.program_id(0)
    part = tl.load(x + own * N + at)
    if own == 2:
        tl.store(y + at, part)
        tl.debug_barrier()
        tl.atomic_xchg(flags, 1)
    else:
        while tl.atomic_cas(flags, 1, 1) != 1:
            pass
        tl.atomic_add(y + at, part, sem="relaxed")


def summing(kernel):
    def check(run, rng):
        x, y, *others = parts(rng)
        launch(run, kernel, x, y, *others)
        assert_array_equal(y[0], x.sum(0))

    return check


@triton.jit
def _grid_rounds(x, y, work, flags, N: tl.constexpr):
    count, own = tl.num_programs(0), tl.program_id(0)
    at = tl.arange(0, N)
    value = tl.load(x + own * N + at)
    for step in range(4):
        if step % 2 == 0:
            tl.store(work + own * N + at, value)
        else:
            value += tl.load(work + (own + 1) % count * N + at)
        tl.debug_barrier()
        tl.atomic_add(flags + step, 1, sem="release")
        while tl.atomic_add(flags + step, 0, sem="acquire") < count:
            pass
    tl.store(y + own * N + at, value)


def grid_rounds(run, rng):
    x, y, *others = parts(rng)
    launch(run, _grid_rounds, x, y, *others)
    assert_array_equal(y, x + 2 * np.roll(x, -1, 0) + np.roll(x, -2, 0))


@triton.jit
def _in_place(x, y, N: tl.constexpr):
    """With a small N, warps that hold the same elements load them too, but do not store them."""
    at = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(x + at, tl.load(x + at) * 2 + 1)
    tl.debug_barrier()
    tl.store(y + at, tl.load(x + (at ^ (N - 1))))
    tl.debug_barrier()
    first = y + tl.program_id(0) * N
    tl.store(first, tl.load(first) - 3)


def in_place(run, rng):
    x, y, *_ = parts(rng)
    expected = x[:, ::-1] * 2 + 1
    expected[:, 0] -= 3
    launch(run, _in_place, x, y)
    assert_array_equal(y, expected)


TEAMS = {
    "locked_sum": summing(_locked_sum),
    "last_block": summing(_last_block),
    "fix_up": summing(_fix_up),
    "fix_up_past_caches": summing(_fix_up_past_caches),
    "first_stores": summing(_first_stores),
    "grid_rounds": grid_rounds,
    "in_place": in_place,
}
