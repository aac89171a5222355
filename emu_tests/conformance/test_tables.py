"""The outside lists of instructions, and tables of layouts."""

import csv
import gzip
from collections import defaultdict

import pytest

import emu
from emu_tests.helpers import NVIDIA, WAVES

TARGETS = sorted({target for target, _ in WAVES})
ROLES = {"A": "a", "B": "b", "C": "c", "D": "d", "K": "index", "SA": "scale_a", "SB": "scale_b"}


def rows_of(path, target):
    with path.open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["arch"] == target]


@pytest.mark.parametrize("target", TARGETS)
def test_all_that_llvm_assembles_is_accepted_or_listed_as_not_executable(conformance, target):
    refused = {
        row["mnemonic"] for row in rows_of(conformance / "instructions-not-executable.csv", target)
    }
    accepted = set()
    for row in rows_of(conformance / "instructions.csv", target):
        lanes = int(row["wave"])
        if row["mnemonic"] in refused:
            with pytest.raises(emu.EmuError):
                emu.assemble(row["example"], target, lanes)
        else:
            assert len(emu.assemble(row["example"], target, lanes)) == 1
            accepted.add(emu.instruction(target, row["mnemonic"], lanes))
    assert accepted == {op for wave in WAVES if wave[0] == target for op in emu.instructions(*wave)}


@pytest.mark.parametrize("target", TARGETS)
def test_layouts(conformance, target):
    tables = defaultdict(lambda: defaultdict(set))
    with gzip.open(conformance / "layouts" / f"{target}.csv.gz", "rt") as file:
        for name, lanes, operand, *numbers in list(csv.reader(file))[1:]:
            block, row, col, register, lane, bit, _ = map(int, numbers)
            tables[name, int(lanes), ROLES[operand]][row, col, block].add((register, lane, bit))
    assert tables
    for (name, lanes, role), table in tables.items():
        op = emu.instruction(target, name, lanes)
        for (row, col, block), places in table.items():
            # The tables give each four columns of a sparse A the place of their first stored element.
            stored = col // 4 * 2 if op.sparse and role in ("a", "index") else col
            assert set(getattr(op, role).locate(row, stored, block)) == places, (
                name,
                role,
                row,
                col,
            )


def test_nvidia_layouts(conformance):
    ops = {op.name: op for target in NVIDIA for op in emu.instructions(target)}
    with gzip.open(conformance / "layouts" / "nvidia.csv.gz", "rt") as file:
        rows = list(csv.reader(file))[1:]
    assert rows
    for name, _, role, *numbers in rows:
        block, row, col, register, lane, bit, high = map(int, numbers)
        words = 2 if high == 63 else 1  # The table counts an f64 register as one.
        assert getattr(ops[name], ROLES[role]).locate(row, col, block) == [
            (words * register, lane, bit)
        ], name
