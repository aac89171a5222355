"""Inputs and expected results for products."""

import ctypes
import mmap
import tracemalloc

import numpy as np

from emu.gemm.elements import ELEMENTS


def random(name, shape, seed=0):
    """Integers cover their whole range."""
    rng, dtype = np.random.default_rng([seed, *shape]), ELEMENTS[name].dtype
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape).astype(dtype)


def factors(types, m, n, k, seed=0):
    a, _, b = types.partition(",")
    return random(a, (m, k), seed), random(b or a, (k, n), seed + 1)


def assert_product(d, a, b):
    """Integers are exact modulo 2^32, and floats within a few roundings of the terms' size."""
    if a.dtype.kind in "iu":
        expected = (a.astype(np.int64) @ b.astype(np.int64)).astype(np.int32)
        np.testing.assert_array_equal(d, expected, strict=True)
        return
    assert d.dtype == (np.float64 if a.dtype == np.float64 else np.float32)
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert d.shape == (a @ b).shape
    assert (abs(d - a @ b) <= 8 * np.finfo(d.dtype).eps * (abs(a) @ abs(b))).all()


def before_a_hole(x, order):
    """A copy, to read past whose end kills the process."""
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    space = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    hole = ctypes.c_void_p(space.ctypes.data + size)
    assert not ctypes.CDLL(None).mprotect(hole, mmap.PAGESIZE, 0)
    moved = np.ndarray(x.shape, x.dtype, space, size - x.nbytes, order=order)
    moved[...] = x
    return moved


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "gaps": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "backwards": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
}
