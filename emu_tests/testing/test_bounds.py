"""The default tolerance passes every order of k, and catches one dropped product."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.testing import assert_mma, exact_operands, operands, scales
from emu_tests.helpers import assert_same_bits, random_inputs
from emu_tests.testing import forms
from emu_tests.testing.forms import on
from emu_tests.values import seeds

SINGLE = [forms.RDNA3, forms.RDNA4, forms.CDNA2, forms.CDNA3, forms.CDNA3_FP8, forms.CDNA5]
SINGLE += [forms.CDNA3_F64, forms.AMPERE, forms.AMPERE_TF32, forms.HOPPER, forms.RDNA4_INT8]
NARROW = [forms.RDNA3_HALF, forms.RDNA4_HALF, forms.AMPERE_HALF, forms.ADA_FP8]
OTHERS = [forms.RDNA4_SPARSE, forms.AMPERE_SPARSE, forms.CDNA5_SCALED, forms.CDNA3_BLOCKS]


def shuffled(op, a, b, seed):
    """Sparse groups move whole, and scaled blocks stay where they are."""
    rng, k = np.random.default_rng(seed), np.arange(op.k)
    if op.scaled:
        order = rng.permuted(k.reshape(-1, 32), axis=1).ravel()
    else:
        order = rng.permutation(k.reshape(-1, 4 if op.sparse else 1)).ravel()
    return a[..., order], b[..., order, :]


@on(*SINGLE, *NARROW, *OTHERS)
@settings(max_examples=40)
@given(data=st.data(), seed=seeds)
def test_any_order_of_k_passes(op, data, seed):
    a, b, c = data.draw(operands(op, finite=bool(seed % 4)))
    keywords = data.draw(scales(op))
    assert_mma(op, op(*shuffled(op, a, b, seed), c, **keywords), a, b, c, **keywords)


@given(operands(forms.RDNA4_INT8), seeds)
def test_any_order_of_a_saturating_sum_passes(drawn, seed):
    op, (a, b, _) = forms.RDNA4_INT8, drawn
    d = op(*shuffled(op, a, b, seed), 2**31 - 9, clamp=True)
    assert_mma(op, d, a, b, 2**31 - 9, clamp=True)


@on(*SINGLE, *NARROW)
@settings(max_examples=4)
@given(seed=seeds)
def test_one_product_dropped_from_one_element_fails(op, seed):
    """Every product is from 1/4 to 4 in size."""
    rng = np.random.default_rng(seed)
    low = 1 if op.d.format == "i32" else 0.5
    a, b, c = (
        (rng.uniform(low, 2, x.shape) * rng.choice([-1, 1], x.shape)).astype(x.dtype)
        for x in (op.a, op.b, op.c)
    )
    i, j, k = rng.integers([op.m, op.n, op.k])
    d, short = op(a, b, c), a.copy()
    short[i, k] = 0
    d[i, j] = op(short, b, c)[i, j]
    with pytest.raises(AssertionError, match="wrong at 1 of"):
        assert_mma(op, d, a, b, c)


@on(forms.RDNA3, forms.AMPERE_HALF)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_only_a_number_passes_for_a_number(op, value):
    inputs = random_inputs(op)
    inputs["a"][0, 0] = np.nan
    d = op(**inputs)
    assert_mma(op, -d * -1, **inputs)
    for row, wrong in ((1, value), (0, 1)):
        changed = d.copy()
        changed[row, 2] = wrong
        with pytest.raises(AssertionError, match=rf"D\[{row}, 2\]"):
            assert_mma(op, changed, **inputs)


@on(*SINGLE, *NARROW, *OTHERS)
def test_exact_operands_give_the_integer_sum_in_any_order(op):
    a, b, c = exact_operands(op, seed=3)
    ones = {x: np.ones(getattr(op, x).shape) for x in op.operands if x.startswith("scale")}
    total = a.astype(float) @ b.astype(float) + c.astype(float)
    assert len(np.unique(total)) > 30
    assert (a.astype(float).min() < 0) == (op.target != "gfx1100")
    for seed in range(3):
        assert_same_bits(op(*shuffled(op, a, b, seed), c, **ones), total.astype(op.d.dtype))


def test_a_sum_too_long_to_be_exact_is_rejected():
    with pytest.raises(emu.EmuError, match="K = 1024 or less"):
        exact_operands(forms.RDNA4_HALF, shape=(16, 16, 2048))
