"""Outside cases of whole register files, before and after one line of assembly."""

import json

import numpy as np
import pytest

import emu
from emu_tests.conformance.test_tables import TARGETS

PARTS = 4  # So that parallel workers can share a target.


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("target", TARGETS)
def test_register_cases(conformance, target, part, path):
    with np.load(conformance / "registers" / f"{target}.npz") as data:
        cases = list(enumerate(json.loads(str(data["cases"]))))[part::PARTS]
        assert cases
        for number, case in cases:
            wave, before = emu.Wave(target, case["wave"]), data[f"v_in_{number}"]
            wave.v[: len(before)] = before
            wave.execute(case["asm"])
            np.testing.assert_array_equal(
                wave.v[: len(before)], data[f"v_out_{number}"], case["asm"]
            )
            assert not wave.v[len(before) :].any()
