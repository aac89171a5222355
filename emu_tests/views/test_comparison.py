from fractions import Fraction

import numpy as np
import pytest

import emu
from emu_tests.helpers import assert_same_bits


@pytest.fixture(autouse=True)
def few_compilations():
    with emu.force_scalar():
        yield


def test_the_example_tells_devices_apart():
    comparison = emu.compare()
    assert len({outcome.d.item() for outcome in comparison.outcomes.values()}) == 8
    assert comparison.exact.item() == Fraction(37303, 2**15)


def test_errors_are_in_ulps_of_the_exact_answer():
    outcomes = emu.compare([3, 8], [8, 4], -1, targets=["rdna3", "rdna4"]).outcomes
    assert {name: x.ulps.item() for name, x in outcomes.items()} == {"gfx1100": 1, "gfx1201": 0}
    [outcome] = emu.compare([-1], [2.0**-24], -1, targets="gfx908").outcomes.values()
    assert (outcome.d.item(), outcome.ulps.item()) == (-1, 0.5)


def test_matrices_are_tiled_and_chained_over_k():
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in [(18, 32), (32, 20)])
    c = rng.standard_normal((18, 20), np.float32)
    comparison = emu.compare(a, b, c, targets=["gfx1100", "sm_70"])
    op = emu.instruction("gfx1100", "v_wmma_f32_16x16x16_f16")
    chained = op(a[2:, 16:], b[16:, 4:], op(a[2:, :16], b[:16, 4:], c[2:, 4:]))
    rdna3, volta = (outcome.d for outcome in comparison.outcomes.values())
    assert_same_bits(rdna3[2:, 4:], chained)
    np.testing.assert_allclose(volta, a.astype(float) @ b + c, atol=1e-4)
    assert rdna3[comparison.element] != volta[comparison.element]
    assert comparison.disputed == (rdna3 != volta).sum()


def test_wgmma_is_shown_where_it_differs():
    comparison = emu.compare([256, 1], [256, 1], targets="h100", format="fp8")
    results = {name: x.d.item() for name, x in comparison.outcomes.items()}
    assert results == {"sm_90": 65537, "sm_90 wgmma": 65536}
    assert "m16n8k32.row.col.f32.e4m3" in str(comparison) and "m64n8k32.f32.e4m3" in str(comparison)
    assert list(emu.compare([2, 1], [2, 1], targets="h100", format="fp8").outcomes) == ["sm_90"]


def test_targets_without_the_format_are_named():
    comparison = emu.compare(format="fp8")
    assert {"gfx942", "sm_89"} <= comparison.outcomes.keys()
    assert "No instruction for this format: gfx908" in str(comparison)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"a": [1]}, "both A and B"),
        ({"a": [1, 2], "b": [3]}, "two lists of one length"),
        ({"a": [], "b": []}, "two lists of one length"),
        ({"a": [0.1], "b": [1]}, r"On gfx908, A\[0, 0\] is 0.1"),
        ({"a": np.ones((99, 99)), "b": np.ones((99, 99))}, "at most 262,144"),
        ({"format": "fp8", "targets": ["rdna3"]}, "no dense instruction"),
        ({"format": "f8"}, "f16, bf16"),
    ],
)
def test_errors(keywords, message):
    with pytest.raises(emu.EmuError, match=message):
        emu.compare(**keywords)
