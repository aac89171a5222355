import csv
import io
import shlex
from xml.etree import ElementTree

import numpy as np
import pytest

import emu
from emu_tests.helpers import python

RDNA4 = "layout rdna4 v_wmma_f32_16x16x16_f16"
BLOCKS = "layout gfx942 v_mfma_f32_4x4x4_16b_f16"
WMMA = "layout h100 wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32"


def found(answer, *keys):
    return [tuple(place[key] for key in keys) for place in answer["places"]]


def test_where_an_element_is(emu_command):
    keys = "register", "lane", "bit"
    assert found(emu_command(f"{RDNA4} -A --element 3,13 --json"), *keys) == [(2, 19, 16)]
    assert found(emu_command(f"{RDNA4} -A --element 3,13 --lanes 64 --json"), *keys) == [
        (0, 51, 16)
    ]
    line = "layout rdna3 v_wmma_f16_16x16x16_f16 op_sel:[0,0,1] -D --element 3,2"
    assert emu_command(line).split()[-4:] == ["D[3,2]", "v1", "18", "31:16"]


def test_what_a_register_holds(emu_command):
    answer = emu_command(f"{RDNA4} -B --register 2 --lane 19 --json")
    assert found(answer, "row", "col", "bit") == [(12, 3, 0), (13, 3, 16)]
    assert len(emu_command(f"{RDNA4} --lane 19 --json")["places"]) == 32
    line = "layout gfx950 v_mfma_f32_16x16x128_f8f6f4 a_format=fp6 -A --register 1 --lane 0"
    assert found(emu_command(f"{line} --json"), "col") == [(k,) for k in range(5, 11)]
    assert "v[0:1]      0       35:30" in emu_command(line)


def test_the_inputs_of_an_output(emu_command):
    answer = emu_command(f"{RDNA4} --inputs --element 9,2 --json")
    assert found(answer, "operand", "row", "col") == [
        ("D", 9, 2),
        *(("A", 9, k) for k in range(16)),
        *(("B", k, 2) for k in range(16)),
        ("C", 9, 2),
    ]
    assert emu_command(f"{RDNA4} --inputs --register 1 --lane 18 --json") == answer
    op = emu.instruction("rdna4", "v_wmma_f32_16x16x16_f16")
    assert [x._asdict() for x in op.inputs_of(9, 2)] == answer["places"][1:]


@pytest.mark.parametrize(
    ("line", "modifiers"),
    [
        (BLOCKS, "cbsz:2 abid:1 blgp:3"),
        (RDNA4, "neg_lo:[1,0,1] neg_hi:[0,1,1]"),
        ("layout gfx942 v_mfma_f64_16x16x4_f64", "neg:[0,1,1]"),
    ],
)
def test_modified_places_are_those_that_a_wave_reads(emu_command, line, modifiers):
    op, rng = emu.instruction(*line.split()[1:]), np.random.default_rng(0)
    wave, read = emu.Wave(op.target), {}
    for role in "abc":
        operand = op.operands[role]
        matrix = rng.integers(-99, 100, operand.shape).astype(float)
        wave[op.example_registers[role]] = operand.pack(matrix)
        matrix, read[role] = matrix.reshape(-1, *matrix.shape[-2:]), np.zeros(operand.shape)
        stored = {x[4:7]: matrix[x[1:4]] for x in operand.held()}
        answer = emu_command(f"{line} {modifiers} --operand {role} --json")
        for *element, register, lane, bit, sign in found(
            answer, "block", "row", "col", "register", "lane", "bit", "sign"
        ):
            value = (
                abs(stored[register, lane, bit]) if "abs" in sign else stored[register, lane, bit]
            )
            read[role][*element[op.blocks == 1 :]] = -value if "neg" in sign else value
    with emu.force_scalar():
        wave.execute(f"{op.example} {modifiers}")
    d = op.d.unpack(wave[op.example_registers["d"]])
    np.testing.assert_array_equal(d, read["a"] @ read["b"] + read["c"])


def test_a_whole_operand_both_ways(emu_command):
    def grid(flags):
        return list(csv.reader(io.StringIO(emu_command(f"{RDNA4} -A --csv {flags}"))))

    assert grid("")[4][14] == grid("--transpose")[14][4] == "v2 L19 31:16"
    by_register = grid("--by register")
    assert (by_register[0][6], by_register[20][6]) == ("v2 31:16", "A[3,13]")
    assert "| v2 L19 31:16 |" in emu_command(f"{RDNA4} -A --markdown")
    assert "|====" in emu_command(f"{RDNA4} -A --asciidoc")
    assert "A,0,3,13,2,19,16,16," in emu_command(f"{RDNA4} --csv").splitlines()


def test_colour_is_for_terminals(emu_command, monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    assert "\x1b[" not in emu_command(RDNA4)
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm-256color", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    text = emu_command(f"{RDNA4} -A")
    assert (text.count("\x1b[0m"), text.count("row\\col")) == (256, 4)


def test_without_colours_the_overview_names_registers(emu_command, monkeypatch):
    assert "v0 L0   v0 L0   v1 L0   v1 L0  v0 L16" in emu_command(RDNA4)
    monkeypatch.setattr("emu.cli.layout.terminal", lambda: ("256", None))
    assert "Lane 0 holds v0 = A[0,0] A[0,1]" in emu_command(RDNA4)


def test_an_instruction_alone_is_answered(emu_command):
    assert "no register layout" in emu_command(WMMA)
    assert emu_command(f"{WMMA} --json")["without_layout"] == list("ABCD")
    text = emu_command("layout h100 wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 --lanes 128")
    assert "over 128 lanes" in text and "shared memory" in text


def test_a_title_stays_text(emu_command):
    title = '=cmd|"x",<script>&[a](b)'
    line = f"{RDNA4} -A --title {shlex.quote(title + chr(27))}"
    assert next(csv.reader(io.StringIO(emu_command(f"{line} --csv")))) == [f"'{title} "]
    assert f"{title} " in ElementTree.fromstring(emu_command(f"{line} --svg")).itertext()
    assert not {"<", "]"} & set(emu_command(f"{line} --markdown").splitlines()[0])
    assert "\x1b" not in emu_command(line)


def test_the_catalogue_commands_load_no_compiler():
    fp8 = "gfx1201 v_wmma_f32_16x16x16_fp8_bf8"
    lines = ["list rdna4", f"show {fp8}", f"layout {fp8}", f"layout {fp8} --inputs --svg"]
    code = (
        "import sys; from emu.cli.main import main\n"
        f"assert not any(main(line.split()) for line in {lines})\n"
        "sys.exit(str({'ml_dtypes', 'numba', 'llvmlite'} & sys.modules.keys()))"
    )
    assert python("-c", code).stderr == "set()\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{RDNA4} -A --element 16,0", "row of A is 16; it must be from 0 to 15"),
        (f"{RDNA4} -A --element 3", "as in --element 3,5"),
        (f"{RDNA4} -A --lane 32", "from 0 to 31"),
        (f"{RDNA4} -A --register -1", "from 0 to 3"),
        (f"{BLOCKS} -A --element 0,0 --block 16", "from 0 to 15"),
        (f"{RDNA4} --element 0,0", "which operand"),
        (f"{RDNA4} --operand index", "Use A, B, C or D"),
        (f"{RDNA4} -A --inputs", "Only D"),
        (f"{RDNA4} -A --element 0,0 --lane 1", "one question"),
        (f"{RDNA4} --json --csv", "exclude each other"),
        (f"{RDNA4} cbsz=1", "no modifier 'cbsz'"),
        (f"{BLOCKS} cbsz:5", "takes 0 to 4"),
        (f"{WMMA} -A", "no register layout"),
    ],
)
def test_errors(emu_command, line, message):
    assert message in emu_command(line, status=1)
