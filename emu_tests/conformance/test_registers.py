"""Outside cases of whole register files, before and after one line of assembly."""

import json
import re
from contextlib import nullcontext

import numpy as np
import pytest

import emu
from emu_tests.conformance.test_tables import TARGETS
from emu_tests.helpers import SHARE
from emu_tests.simt.handlers import quick_matrix_kernels

PARTS = 4  # So that parallel workers can share a target.
# Without modifiers or a constant, a line's kernel is one that other tests compile too.
PLAIN = re.compile(r"\w+( [va](\d+|\[\d+:\d+\]),?)+")


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("target", TARGETS)
def test_register_cases(conformance, target, part, path):
    with np.load(conformance / "registers" / f"{target}.npz") as data:
        cases = list(enumerate(json.loads(str(data["cases"]))))[part::PARTS]
        assert cases
        for number, case in cases:
            wave = emu.Wave(target, case["wave"])
            files = [file for file in "va" if f"{file}_in_{number}" in data]
            for file in files:
                before = data[f"{file}_in_{number}"]
                getattr(wave, file)[: len(before)] = before
            optimised = PLAIN.fullmatch(case["asm"]) or number // PARTS % SHARE == 0
            with nullcontext() if optimised else quick_matrix_kernels():
                wave.execute(case["asm"])
            for file in files:
                held, after = getattr(wave, file), data[f"{file}_out_{number}"]
                np.testing.assert_array_equal(held[: len(after)], after, case["asm"])
                assert not held[len(after) :].any()
