"""Errors, repeated calls and threads."""

import _thread
import inspect
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import emu
from emu.gemm.plan import GemmPlan
from emu_tests.gemm.matrices import assert_product, factors, random
from emu_tests.helpers import assert_same_bits, python

A, B = factors("f32", 9, 3, 203)
READ_ONLY = np.broadcast_to(np.float32(0), (9, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: emu.matmul(A, B.T), "203 columns, but B of shape .3, 203. has 3 rows. Transpose"),
        (lambda: emu.matmul([A, A], [B, B, B]), "batch axes do not broadcast"),
        (lambda: emu.matmul(A, 2.0), "B is a single number"),
        (lambda: emu.matmul(emu.pack(B), B), "A is packed"),
        (lambda: emu.matmul(A, B.astype("f2")), "A is float32 and B is float16"),
        (lambda: emu.matmul(random("e4m3", (3,)), random("e4m3fnuz", (3,))), "multiplied only by"),
        (lambda: emu.matmul([[1]], [[2]]), "A is int64. Use .astype"),
        (lambda: emu.matmul(A, B, np.empty((3, 9), "f4")), "out has shape .3, 9."),
        (lambda: emu.matmul(A, B, np.empty((9, 3))), "out is float64"),
        (lambda: emu.matmul(A, B, READ_ONLY), "out is read-only"),
        (lambda: emu.matmul(A, B, []), "out is list"),
        (lambda: emu.matmul(A, B, c=np.ones(9)), "C has shape"),
        (lambda: emu.matmul(A, B, threads=0), "threads is 0"),
        (lambda: emu.matmul(A, B, kernel="8x1-fmaa"), "no kernel '8x1-fmaa' for f32"),
        (lambda: emu.matmul(A, B, kernel=8), "kernel must be a string"),
        (lambda: emu.matmul(A, emu.pack(B), kernel="32x1-muladd"), "B is packed for"),
        (lambda: emu.matmul(A, B, k_order="triton"), "Name one with like="),
        (lambda: emu.syrk(A.astype("f2"), kernel="blas"), "BLAS takes float32 and float64"),
        (lambda: emu.syrk(np.broadcast_to(A[0], (2**40, 203))), "does not fit in memory"),
        (lambda: emu.pack(np.broadcast_to(B[0, 0], (2**30, 2**30))), "does not fit in memory"),
        (lambda: emu.pack(B, kernel="blas"), "packs for itself"),
        (lambda: emu.gemm.kernels("f33"), "Unknown type 'f33'"),
    ],
)
def test_an_error_names_its_cause(call, message):
    emu.matmul(A, B, np.empty((9, 3), "f4"))  # What is remembered must not let a fault through.
    with pytest.raises(emu.EmuError, match=message):
        call()


def test_lists_and_swapped_bytes_are_taken():
    assert emu.matmul([[1.5, -2.0]], [4.0, 0.5]).tolist() == [5.0]
    for _ in range(2):
        assert_product(emu.matmul(A.astype(">f4"), B), A, B)


def test_a_repeated_call_skips_the_checks_and_reads_its_own_arrays(monkeypatch):
    emu.matmul(A, B), emu.syrk(A), emu.matmul(A, emu.pack(B))
    a, b = factors("f32", 9, 3, 203, seed=5)
    packed = emu.pack(b)
    monkeypatch.setattr("emu.gemm.dispatch.GemmArrays", None)
    assert_product(emu.matmul(a, b), a, b)
    assert_product(emu.syrk(a), a, a.T)
    assert_product(emu.matmul(a, packed), a, b)
    with emu.force_scalar(), pytest.raises(TypeError, match="NoneType"):
        emu.syrk(a)


def test_a_repeated_call_starts_from_its_own_c(monkeypatch):
    (a, b), rows = factors("int8", 9, 3, 203), random("int16", (3, 9, 3)).astype(np.int32)
    product, total = emu.matmul(a, b), rows[0].copy()
    emu.matmul(a, b, c=rows[0, 0]), emu.matmul(a, b, total, c=total)
    monkeypatch.setattr("emu.gemm.dispatch.GemmArrays", None)
    assert_same_bits(emu.matmul(a, b, c=rows[1, 2]), product + rows[1, 2])
    assert_same_bits(emu.matmul(a, b, total, c=total), 2 * product + rows[0])


def test_a_c_that_is_converted_is_checked_in_every_call():
    emu.matmul(A, B, c=np.full(3, 0.5))
    with pytest.raises(emu.EmuError, match="float32 cannot hold"):
        emu.matmul(A, B, c=np.full(3, 0.1))


def test_a_product_that_starts_again_still_has_its_c():
    a, b = factors("bf16", 9, 3, 203)
    total = random("f32", (9, 3))
    emu.matmul(a, b, total, c=total)
    a[-1, -1] = 2.0**-100
    expected = emu.matmul(a, b, c=total.copy())
    assert_same_bits(emu.matmul(a, b, total, c=total), expected)


def test_a_repeated_call_leaks_no_reference():
    out = np.empty((9, 3), np.float32)
    emu.matmul(A, B, out), emu.matmul(A, B)
    before = sys.getrefcount(out), sys.getrefcount(out.dtype), sys.getallocatedblocks()
    for _ in range(3000):
        emu.matmul(A, B, out), emu.matmul(A, B)
    after = sys.getrefcount(out), sys.getrefcount(out.dtype), sys.getallocatedblocks()
    assert after[:2] == before[:2]
    assert after[2] - before[2] < 1000


@pytest.mark.parametrize("which", [0, 1])
def test_out_may_be_an_input_even_in_a_repeated_call(which):
    operands = factors("f32", 125, 125, 125)
    expected = emu.matmul(*operands, np.empty_like(operands[0]))
    assert_same_bits(emu.matmul(*operands, operands[which]), expected)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((1003, 600), (600, 125)), ((13, 4500), (4500, 1085)), ((5, 301, 600), (5, 600, 125))],
)
def test_threads_change_no_bit(a_shape, b_shape, monkeypatch):
    monkeypatch.setattr("emu.gemm.dispatch.prefers_blas", lambda *_: False)  # It does on some CPUs.
    a, b = random("f32", a_shape), random("f32", b_shape)
    one = emu.matmul(a, b, threads=1)
    for threads in 2, 3, None:
        assert_same_bits(emu.matmul(a, b, np.full_like(one, np.nan), threads), one)


def test_threads_share_a_triangle():
    a = random("f32", (445, 1100))
    assert_product(emu.syrk(a, np.full((445, 445), np.nan, np.float32), threads=3), a, a.T)


def test_workers_follow_the_callers_force_scalar(monkeypatch):
    a, b = factors("f32", 67, 125, 300)
    monkeypatch.setattr("emu.gemm.plain.multiply", None)  # The vector kernels' generator.
    with emu.force_scalar():
        assert_product(emu.matmul(a, b, threads=2), a, b)


@pytest.mark.parametrize("c", [None, random("f32", (301, 125))], ids=["no c", "c"])
def test_callers_on_several_threads_keep_their_own_panels(c):
    cases = [factors("f16", 301, 125, 300, seed) for seed in range(4)]
    expected = [emu.matmul(a, b, threads=1, c=c) for a, b in cases]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda case: emu.matmul(*case, threads=1, c=c), cases * 20)
        for got, wanted in zip(results, expected * 20, strict=True):
            assert_same_bits(got, wanted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_work_after_a_fork_and_at_exit():
    code = """
import atexit, os, threading, emu
from emu_tests.gemm.matrices import factors
a, b = factors("f32", 1003, 125, 600)
d = emu.matmul(a, b, threads=2)
if not os.fork():
    same = (emu.matmul(a, b, threads=2) == d).all()
    os._exit(0 if same and threading.active_count() == 2 else 1)
print(os.wait()[1])
atexit.register(lambda: print((emu.matmul(a, b, threads=2) == d).all()))
"""
    assert python("-c", code).stdout.split() == ["0", "True"]


def test_the_built_in_functions_behave_as_functions():
    assert list(inspect.signature(emu.matmul).parameters)[:4] == ["a", "b", "out", "threads"]
    assert "both triangles" in emu.syrk.__doc__
    assert pickle.loads(pickle.dumps(emu.matmul)) is emu.matmul
    with pytest.raises(TypeError, match="positional"):
        emu.matmul(*[A] * 1000)


def test_keywords_may_come_in_any_order():
    a, b = factors("f32", 13, 13, 13)
    for _ in range(2):
        assert_product(emu.matmul(a=a, b=b), a, b)
        assert_product(emu.matmul(b=a, a=b), b, a)
        assert_product(emu.matmul(out=np.empty_like(a), b=emu.pack(b), a=a), a, b)


@pytest.mark.parametrize("like", [None, "gfx1201"])
def test_ctrl_c_stops_a_product_of_one_tile_with_a_long_k(like):
    a = np.broadcast_to(np.float16(1), (16, 10**11))
    emu.matmul(a[:, : 10**4], a.T[: 10**4], like=like)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        emu.matmul(a, a.T, like=like)


def test_slices_of_k_change_no_bit(monkeypatch):
    rng = np.random.default_rng(0)
    a, b, c = (rng.normal(size=x).astype("f2") for x in ((16, 20_001), (20_001, 16), (16, 16)))

    def products():
        sums = emu.matmul(a, b, c=c), emu.matmul(a, emu.pack(b)), emu.matmul(a, b, like="gfx1201")
        return np.array([*sums, emu.syrk(a)])

    monkeypatch.setattr(GemmPlan, "is_sliced", lambda *_: True)
    sliced = products()
    monkeypatch.undo()
    assert np.array_equal(sliced, products())
