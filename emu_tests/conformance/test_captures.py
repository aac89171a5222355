"""Dot products captured on devices, and others from published models."""

import re

import numpy as np
import pytest

import emu
from emu_tests import oracle
from emu_tests.helpers import EVERY_INSTRUCTION, NVIDIA, bits, on_registers

FOLDERS = [
    *(f"captures/{target}" for target in ("gfx942", "gfx1100", "gfx1201")),
    *(f"captures/sm_{sm}" for sm in (70, 80, 86, 89, 90, 100)),
    *(f"modelled/gfx{chip}" for chip in ("908", "90a", "942", "1100", "1201")),
]
SETS = [(folder, None) for folder in FOLDERS] + [
    (folder, 64) for folder in FOLDERS if "gfx1" in folder
]


def load_cases(folder, lanes):
    """Each file's instruction, its cases as the diagonals of a batch, and the expected bits."""
    files = [file for file in sorted(folder.glob("*.npz")) if "v_dot" not in file.name]
    assert files
    for file in files:
        with np.load(file) as data:
            op = emu.instruction(folder.name, str(data.get("instruction", file.stem)), lanes)
            side, count = min(op.m, op.n), len(data["d"])
            tile, place = np.divmod(np.arange(count), side)
            batch = (tile[-1] + 1, op.blocks)
            a, b = (
                np.zeros((*batch, op.m, op.k), op.a.dtype),
                np.zeros((*batch, op.k, op.n), op.b.dtype),
            )
            c = np.zeros((*batch, op.m, op.n), op.c.dtype)
            bits(a)[tile, -1, place], bits(b)[tile, -1, :, place] = data["a"], data["b"]
            bits(c)[tile, -1, place, place] = data["c"]
            matrices = {
                role: x if op.blocks > 1 else x[:, 0]
                for role, x in zip("abc", (a, b, c), strict=True)
            }
            if op.sparse:
                stored, matrices["index"] = emu.compress(bits(matrices["a"]))
                matrices["a"] = stored.view(a.dtype)
            yield op, matrices, (tile, *[-1] * (op.blocks > 1), place, place), data["d"]


def tiles(matrices):
    return [dict(zip(matrices, tile, strict=True)) for tile in zip(*matrices.values(), strict=True)]


@pytest.mark.parametrize(("folder", "lanes"), SETS)
def test_both_interfaces_give_the_recorded_bits(conformance, folder, lanes, path):
    for op, matrices, cases, expected in load_cases(conformance / folder, lanes):
        clamp = op.d.format == "i32"  # The integer files were captured signed and clamped.
        d = op(**matrices, clamp=clamp, arithmetic="hardware")
        np.testing.assert_array_equal(bits(d)[cases], expected, op.name)
        if op.target not in NVIDIA:
            line = "neg_lo:[1,1,0] clamp" * clamp
            d = np.array([on_registers(op, tile, line, "hardware") for tile in tiles(matrices)])
            np.testing.assert_array_equal(bits(d)[cases], expected, op.name)


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_oracle_gives_the_recorded_bits(conformance, folder):
    for op, matrices, cases, expected in load_cases(conformance / folder, None):
        each = tiles(matrices)
        for number in range(0, len(expected), 1 + len(expected) // 110):
            tile, *element = (np.broadcast_to(axis, expected.shape)[number] for axis in cases)
            got = oracle.element(op, each[tile], element, "hardware", op.d.format == "i32")
            assert got == expected[number], (op.name, number)


def test_what_is_called_captured_has_captures(conformance):
    captured = set()
    for folder in (folder for folder in FOLDERS if folder.startswith("captures")):
        captured |= {op for op, *_ in load_cases(conformance / folder, None)}
    claimed = {op for op in EVERY_INSTRUCTION if op.evidence.arithmetic == "captured"}
    # One wave size, one set of options, and one of each family that differs only in layout or n.
    names = {(op.target, re.sub(r"m64n\d+|(row|col)\.", "", op.name)) for op in claimed}
    assert names == {(op.target, re.sub(r"m64n\d+|(row|col)\.", "", op.name)) for op in captured}
