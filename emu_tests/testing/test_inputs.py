import numpy as np
import pytest
from hypothesis import Phase, find, settings

from emu.testing import operands
from emu_tests.helpers import python
from emu_tests.testing import forms

SEARCH = settings(max_examples=500, phases=[Phase.generate])


def total(a, b, c):
    return a.astype(float) @ b.astype(float) + c


CORNERS = {
    "subnormals": lambda a, b, c: ((a != 0) & (np.abs(a) < 2**-14)).any(),
    "overflow": lambda a, b, c: np.isinf(forms.RDNA4_HALF(a, b, c)).any(),
    "cancellation": lambda a, b, c: (np.abs(total(a, b, c)) < np.abs(c) / 1024.0).mean() > 0.9,
}


@pytest.mark.parametrize("corner", CORNERS)
def test_operands_reach(corner):
    found = find(operands(forms.RDNA4_HALF), lambda x: CORNERS[corner](*x), settings=SEARCH)
    assert all(np.isfinite(x).all() for x in found)


def test_operands_reach_every_sparse_pattern():
    def patterns(drawn):
        return {tuple(group) for group in (drawn[0] != 0).reshape(-1, 4).tolist()}

    found = find(operands(forms.RDNA4_SPARSE), lambda x: len(patterns(x)) >= 11, settings=SEARCH)
    assert sorted(map(sum, patterns(found))) == [0] + [1] * 4 + [2] * 6


def test_operands_shrink_to_one_small_product():
    a, b, c = find(
        operands(forms.RDNA4),
        lambda x: (x[0][5] != 0).any() and (x[1][:, 9] != 0).any(),
        settings=settings(max_examples=100),
    )
    assert np.count_nonzero(a) == np.count_nonzero(b) == 1 and not c.any()
    assert a.sum() % 1 == 0


def test_the_assertions_need_neither_hypothesis_nor_pytest():
    done = python(
        "-c",
        "import sys; sys.modules.update(hypothesis=None, pytest=None); import emu.testing;"
        "emu.testing.operands(emu.instructions('gfx1100')[0])",
    )
    assert "EmuError: Strategies need Hypothesis" in done.stderr
