"""Dot products captured on devices, and others from published models."""

import numpy as np
import pytest

import emu
from emu_tests import oracle
from emu_tests.helpers import WAVES, bits, on_registers

SETS = [
    (kind, *wave) for kind in ("captures", "modelled") for wave in WAVES if wave[0] != "gfx1250"
]


def load_cases(folder, target, lanes):
    """Each file's instruction, operands with case n in D[n, 3, 5], and the expected bits."""
    files = sorted((folder / target).glob("*mma*.npz"))
    assert files
    for file in files:
        op = emu.instruction(target, file.stem, lanes)
        with np.load(file) as data:
            count = len(data["d"])
            a, b = (
                np.zeros((count, op.m, op.k), op.a.dtype),
                np.zeros((count, op.k, op.n), op.b.dtype),
            )
            c = np.zeros((count, op.m, op.n), op.c.dtype)
            bits(a)[:, 3], bits(b)[:, :, 5], bits(c)[:, 3, 5] = data["a"], data["b"], data["c"]
            matrices = {"a": a, "b": b, "c": c}
            if op.sparse:
                stored, matrices["index"] = emu.compress(bits(a))
                matrices["a"] = stored.view(a.dtype)
            yield op, matrices, data["d"]


@pytest.mark.parametrize(("kind", "target", "lanes"), SETS)
def test_both_interfaces_give_the_recorded_bits(conformance, kind, target, lanes, path):
    for op, matrices, expected in load_cases(conformance / kind, target, lanes):
        clamp = op.d.format == "i32"  # The integer files were captured signed and clamped.
        d = op(**matrices, clamp=clamp, arithmetic="hardware")
        np.testing.assert_array_equal(bits(d)[:, 3, 5], expected, op.name)
        for number, code in enumerate(expected[:110]):
            case = {role: batch[number] for role, batch in matrices.items()}
            d = on_registers(op, case, "neg_lo:[1,1,0] clamp" * clamp, "hardware")
            assert bits(d)[3, 5] == code, (op.name, number)


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_the_oracle_gives_the_captured_bits(conformance, target):
    for op, matrices, expected in load_cases(conformance / "captures", target, None):
        for number, code in enumerate(expected):
            case = {role: batch[number] for role, batch in matrices.items()}
            assert oracle.element(op, case, 3, 5, "hardware", clamp=True) == code, (op.name, number)
