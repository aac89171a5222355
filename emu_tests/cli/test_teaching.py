"""`emu explain`, `emu compare` and `emu explore`."""

from pathlib import Path

import numpy as np
import pytest

import emu
from emu_tests.helpers import bits, random_inputs

RDNA3 = "explain rdna3 v_wmma_f32_16x16x16_f16"


def test_explain_takes_typed_numbers(emu_command):
    text = emu_command(f"{RDNA3} --a 3,2^3 --b 0x1p3,4 --c -1 --element 2,5")
    assert "A[2,1] = 8   v0 L2,18 31:16" in text
    assert text.splitlines()[-1] == "D[2,5] = 55.000003814697266 (f32 0x425c0001)"
    assert emu_command(f"{RDNA3} neg_lo:[1,0,0] --a 3,8 --b 8,4 --json")["exact"] == 8
    assert emu_command(f"{RDNA3} --a 0.1 --b 1 --round --json")["exact"] == float(np.float16(0.1))
    assert emu_command(f"{RDNA3} --a inf --b 0 --json")["value"] == "nan"
    assert "built-in example" in emu_command(RDNA3)


def test_explain_takes_files_of_raw_bits(emu_command):
    op = emu.instruction("gfx1201", "v_swmmac_f32_16x16x32_fp8_bf8")
    inputs = random_inputs(op)
    for role, matrix in inputs.items():
        np.save(role, bits(matrix))
    flags = " ".join(f"--{role} {role}.npy" for role in inputs)
    facts = emu_command(f"explain gfx1201 {op.name} {flags} --element 7,11 --json")
    with emu.force_scalar():
        assert facts["bits"] == bits(op(**inputs))[7, 11]


def test_explain_reads_an_unsigned_file_as_unsigned(emu_command):
    np.save("a.npy", np.array([200, 3], np.uint8))
    line = "explain rdna4 v_wmma_i32_16x16x16_iu8 --a a.npy --b=-2,5 --json"
    assert emu_command(line)["value"] == -385
    assert emu_command(line.replace("a.npy", "200,3"))["value"] == -385


def test_compare(emu_command):
    with emu.force_scalar():
        facts = emu_command("compare rdna3 h100 --a 3,8 --b 8,4 --c -1 --json")
        assert "15 targets give 8 different answers" in emu_command("compare")
    assert facts["exact"] == [[55]]
    assert [(x["target"], x["ulps"]) for x in facts["targets"]] == [
        ("gfx1100", [[1]]),
        ("sm_90", [[0]]),
    ]


def test_explore(emu_command):
    facts = emu_command("explore -o page.html --title 'A & B' --json")
    assert facts["bytes"] == Path("page.html").stat().st_size
    assert "<h1>A &amp; B</h1>" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{RDNA3} --element 0,16", "from 0 to 15"),
        (f"{RDNA3} --a 0.1 --b 1", "--round does that"),
        (f"{RDNA3} --a one --b 1", "'one' is no number"),
        (f"{RDNA3} --a 2^9999 --b 1", "is no number"),
        (f"{RDNA3} --a missing.npy --b 1", "missing.npy"),
        (f"{RDNA3} --index 0,1", "no index operand"),
        ("explain gfx1250 v_wmma_f32_16x16x32_f16 --arithmetic hardware", "no hardware arithmetic"),
        ("compare gfx1202", "Unknown target"),
        ("explore -o missing/page.html", "missing/page.html"),
    ],
)
def test_errors(emu_command, line, message):
    assert message in emu_command(line, status=1)
