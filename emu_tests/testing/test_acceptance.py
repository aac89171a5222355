"""Long sums and narrow ones, where the worst case of rounding would pass anything."""

from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest

import emu
from emu.testing import assert_gemm, assert_mma
from emu_tests.testing import forms
from emu_tests.testing.forms import message, on


def factors(op, k, positive=False, m=32, n=32):
    rng = np.random.default_rng(k)
    draw = rng.random if positive else rng.standard_normal
    return draw((m, k), np.float32).astype(op.a.dtype), draw((k, n), np.float32).astype(op.b.dtype)


def summed(op, a, b, order, splits=1):
    parts = (emu.matmul(a[:, ks], b[ks], like=op) for ks in np.array_split(order, splits))
    return sum(parts, np.zeros((), op.d.dtype))


@pytest.mark.parametrize(
    ("op", "k", "positive"),
    [
        (forms.ADA_FP8, 8192, False),
        (forms.ADA_FP8, 2048, True),
        (forms.RDNA4_BF16, 512, False),
        (forms.RDNA4_HALF, 8192, False),
        (forms.RDNA4_HALF, 512, True),
        (forms.AMPERE, 32768, True),
    ],
    ids=lambda x: getattr(x, "name", x),
)
def test_legal_orders_pass_and_gross_faults_fail(op, k, positive):
    a, b = factors(op, k, positive)
    ks = np.arange(k)
    by_value = (a[3].astype(float) * b[:, 5].astype(float)).argsort()
    for order, splits in (ks[::-1], 1), (np.random.default_rng(0).permutation(k), 7), (by_value, 1):
        assert_gemm(d := summed(op, a, b, order, splits), a, b, op)
    for wrong in (np.zeros_like(d), -d):
        with pytest.raises(AssertionError):
            assert_gemm(wrong, a, b, op)
    d = summed(op, a, b, np.delete(ks, np.s_[64 : 64 + op.k]))
    assert f"k 64-{63 + op.k} were never added" in message("tile edge", assert_gemm, d, a, b, op)


def test_a_fault_in_one_tile_or_row_or_matrix_fails():
    op = forms.ADA_FP8
    a, b = factors(op, 4096, m=64, n=64)
    right = emu.matmul(a, b, like=op)
    d = right.copy()
    d[16:32, 48:] = summed(op, a[16:32], b[:, 48:], np.arange(32, 4096))
    assert "k 0-31 were never" in message("tile edge", assert_gemm, d, a, b, op)
    assert "In D[1]" in message(
        "tile edge", assert_gemm, np.stack([right, d]), a[None].repeat(2, 0), b, op
    )
    right[7] = 0
    assert "A rows 7," in message("input map", assert_gemm, right, a, b, op)


def test_a_mistake_that_only_fits_a_wide_bound_is_not_named():
    op = forms.ADA_FP8
    a, b = factors(
        op, 1024, positive=True
    )  # Half of the sum is near to what the other dialect gives.
    d = summed(op, a, b, np.arange(512))
    assert "k 512-1023 were never" in message("tile edge", assert_gemm, d, a, b, op)


def test_a_sum_that_forgets_its_start_cannot_be_judged():
    op, ks = forms.RDNA4_BF16, np.arange(8192)
    a, b = factors(op, 8192)
    for order in (ks[::-1], ks[16:]):
        with pytest.raises(emu.EmuError, match=r"cannot tell.*shorter K.*exact_operands"):
            assert_gemm(summed(op, a, b, order), a, b, op)
    own = summed(op, a, b, ks)
    assert_gemm(own, a, b, op)
    assert_gemm(a.astype(float) @ b.astype(float), a, b, op)
    for wrong in (0 * own, -own):
        assert "not all of them together" in message(None, assert_gemm, wrong, a, b, op)


def test_the_bits_of_a_sum_that_has_stopped_growing_prove_nothing():
    op = forms.RDNA4_BF16
    a, b = factors(op, 32768, positive=True, m=8, n=8)
    with pytest.raises(emu.EmuError, match="cannot tell"):
        assert_gemm(emu.matmul(a, b, like=op), a, b, op)
    a, b = np.ones_like(a), np.ones_like(b)
    assert_gemm(emu.matmul(a, b, like=op), a, b, op)
    with pytest.raises(emu.EmuError, match="random values"):
        assert_gemm(np.zeros((8, 8)), a, b, op)


def test_a_narrow_result_of_a_long_positive_sum_passes():
    a, b = factors(forms.RDNA4, 16384, positive=True)
    assert_gemm(emu.matmul(a, b, like="gfx1201").astype(ml_dtypes.bfloat16), a, b)


@on(forms.RDNA4_BF16, forms.RDNA4_HALF, forms.ADA_FP8)
def test_directed_inputs_are_held_to_the_worst_case_only(op):
    a, b = factors(op, 1024)
    ks = np.arange(1024)[::-1]
    one_large = a.copy(), b.copy()
    one_large[0][:, 500], one_large[1][500] = 256, 128
    for x, y in [(0 * a, b), (np.eye(32, 1024).astype(a.dtype), b), one_large]:
        assert_gemm(summed(op, x, y, ks), x, y, op)


@on(forms.RDNA4_BF16, forms.ADA_FP8)
def test_patterns_whose_rounding_errors_repeat_raise_no_false_alarm(op):
    ks, (a, b) = np.arange(128), factors(op, 128)
    waves = np.cos(np.outer(np.arange(32), ks) * np.pi / 64).astype(a.dtype)
    for x, y in [(waves, waves.T), (a, np.ones_like(b)), (a[[0] * 32], b[:, [0] * 32])]:
        assert_gemm(summed(op, x, y, ks), x, y, op)
        with suppress(emu.EmuError):
            assert_gemm(summed(op, x, y, ks[::-1]), x, y, op)


@on(forms.RDNA4_BF16, forms.RDNA4_HALF, forms.ADA_FP8, forms.CDNA4_SCALED)
@pytest.mark.parametrize("low", [-1, 0])
def test_one_instruction_fails_without_one_k(op, low):
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(low, 1, x.shape).astype(x.dtype) for x in (op.a, op.b))
    scales = {x: np.full(y.shape, 2.0**-9) for x, y in op.operands.items() if "scale" in x}
    assert_mma(op, op(a[:, ::-1], b[::-1], **scales), a, b, **scales)
    short = a.copy()
    short[:, 3] = 0
    with pytest.raises(AssertionError):
        assert_mma(op, op(short, b, **scales), a, b, **scales)
