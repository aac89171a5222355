import contextlib
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.amd.wave import Listing
from emu.isa.syntax import MAX_TEXT_LENGTH
from emu.isa.targets import find_target
from emu_tests.helpers import AMD_INSTRUCTIONS, WAVES, bits

F16 = "v_wmma_f32_16x16x16_f16"
LINE = f"{F16} v[0:7], v[8:11], v[12:15], v[16:23]"
IU8 = "v_wmma_i32_16x16x16_iu8 v[0:7], v[8:9], v[10:11], 0"
WIDE = "v_wmma_f32_16x16x32_f16"
MIXED = "v_wmma_f32_16x16x128_f8f6f4 v[0:7], v[8:15], v[24:39], 0"
BLOCKS = "v_mfma_f32_16x16x1_4b_f32 v[0:15], v16, v17, 0"
SCALED = "v_wmma_scale_f32_32x16x128_f4 v[0:15], v[16:31], v[32:39], 0"


def decoded(text, target="gfx1201", lanes=None):
    return [
        x.instruction.matrix
        for x in Listing(text, find_target(target, lanes)).nodes
        if x.instruction.matrix
    ]


def test_each_example_decodes_to_its_instruction():
    for op in AMD_INSTRUCTIONS:
        [instruction] = decoded(op.example, op.target, op.lanes)
        assert (instruction.form.name, instruction.form.options) == (op.name, op.options)


@pytest.mark.skipif(not shutil.which("llvm-mc-22"), reason="needs LLVM 22's assembler")
@pytest.mark.parametrize(("target", "lanes"), WAVES)
def test_llvm_assembles_each_example_and_prints_the_same(target, lanes):
    text = "\n".join(
        op.example for op in AMD_INSTRUCTIONS if (op.target, op.lanes) == (target, lanes)
    )
    command = ["llvm-mc-22", "-triple=amdgcn", f"-mcpu={target}", f"-mattr=+wavefrontsize{lanes}"]
    printed = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    assert decoded(printed.replace(".text", ""), target, lanes) == decoded(text, target, lanes)


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff; comment\r\n\r\n\t{LINE}\tneg_lo:[1,0,0] // more\r\n",
        f"{LINE} NEG_LO:[1,0,0]".upper(),
        f"{F16}_e64  v[ 0 : 7 ] ,v[8:11],v[12:15] , v [16:23] neg_lo : [1, 0, 0] neg_hi:[0,0,0]",
        f"/* two\nlines */ {LINE}, neg_lo:[1] /* v[16:23] */ # note\r",
    ],
)
def test_text_as_people_type_it(text):
    assert decoded(text) == decoded(f"{LINE} neg_lo:[1,0,0]")


def test_named_values_may_be_numbers():
    assert decoded(f"{MIXED} matrix_a_fmt:4", "gfx1250") == decoded(
        f"{MIXED} matrix_a_fmt:MATRIX_FMT_FP4", "gfx1250"
    )


@pytest.mark.parametrize(
    ("target", "text", "message"),
    [
        (
            "gfx1201",
            f"\n\n{LINE}\nv_wmma_nop",
            "line 4: v_wmma_nop\n.*no matrix instruction 'v_wmma_nop'",
        ),
        ("gfx1201", f"{F16} v[0:7], v[8:11], v[12:15]", r"takes 4 operands \(D, A, B, C\), not 3"),
        ("gfx1201", f"{F16} v[0:7], v[8:11] v[12:15], 0", "Put commas between operands"),
        (
            "gfx1201",
            f"{F16} v[0:7], v[8:15], v[16:19], 0",
            r"takes 4 .* Write v\[8:11\].* fits gfx1100",
        ),
        ("gfx1201", f"{F16} v[0:3], v[8:11], v[16:19], 0", "fits gfx1201 wave64"),
        ("gfx1201", f"{F16} v[250:257], v[8:11], v[12:15], 0", "out of range.* v248 or below"),
        ("gfx1201", f"{F16} v[7:0], v[8:11], v[12:15], 0", "runs backwards"),
        ("gfx1201", f"{F16} a[0:7], v[8:11], v[12:15], 0", "D must be VGPRs, not"),
        ("gfx1201", f"{F16} v[0:7], 1.0, v[12:15], 0", "A must be VGPRs"),
        ("gfx1201", f"{F16} v[0:7], v[8:11], v[12:15], s[0:7]", "C must be VGPRs or an inline"),
        ("gfx1201", f"{F16} v[0:7], v[8:11], v[12:15], 3.0", "no inline constant"),
        ("gfx1201", f"{F16} v[0:7], v[8:11], v[12:15], -0.0", "no inline constant"),
        ("gfx1201", f"{F16} v[0:7], v[8:11], v[12:15], 65", "no inline constant"),
        ("gfx1201", f"{LINE} clamp", "no modifier 'clamp'"),
        ("gfx1201", f"{LINE} op_sel:[0,0,1]", "no modifier 'op_sel'"),
        ("gfx1201", f"{LINE} neg_low:[1,0,0]", "Did you mean neg_lo"),
        ("gfx1201", f"{LINE} neg_lo:[2,0,0]", "a bit each"),
        ("gfx1201", f"{LINE} neg_lo:[1] neg_lo:[0]", "given twice"),
        ("gfx1201", f"{LINE} /* oops", "line 1: this /\\* comment never ends"),
        ("gfx1201", f"{IU8} neg_lo:[0,0,1]", "neg_lo only on A or B"),
        ("gfx1201", f"{IU8} clamp:0", "takes no value"),
        (
            "gfx1100",
            "v_wmma_f16_16x16x16_f16 v[0:7], v[8:15], v[16:23], 0 op_sel:[1,0,0]",
            "only for C and D",
        ),
        ("gfx1250", f"{WIDE} v[1:8], v[10:17], v[18:25], 0", r"misaligned.* v\[0:7\]"),
        ("gfx1250", f"{WIDE} v[256:263], v[10:17], v[18:25], 0", "v255 or below"),
        ("gfx1250", f"{WIDE} v[0:7], v[10:17], v[18:25], 0 neg_lo:[1,0,0]", "neg_lo only on C"),
        ("gfx1250", MIXED, "fits fp4, which matrix_a_fmt:MATRIX_FMT_FP4"),
        ("gfx1250", f"{MIXED} matrix_a_fmt:5", "matrix_a_fmt takes MATRIX_FMT_FP8"),
        ("gfx1250", f"{MIXED} matrix_a_fmt:4 matrix_a_reuse", "no modifier 'matrix_a_reuse'"),
        ("gfx1250", f"{SCALED}, 1.0, v40", "scale_a must be VGPRs, SGPRs or 0"),
        ("gfx1250", f"{SCALED}, s106, v40", "s105 or below"),
        ("gfx1250", f"{SCALED}, v41, v40 matrix_a_scale:1", "takes scale_a_row 0, not 1"),
        (
            "gfx1250",
            "v_swmmac_f16_16x16x64_f16 v[0:3], v[4:11], v[12:27], v28 index_key:1",
            "index_key 0, not 1",
        ),
        ("gfx908", "v_mfma_f32_4x4x1f32 v[0:3], v4, v5, v[0:3]", "D must be AGPRs"),
        ("gfx908", "v_mfma_f32_4x4x1f32 a[0:3], v4, v5, 0", "C must be AGPRs, not '0'"),
        (
            "gfx90a",
            "v_mfma_f32_4x4x1f32 a[0:3], v4, v5, v[0:3]",
            "both must be VGPRs or both AGPRs",
        ),
        ("gfx90a", "v_mfma_f32_4x4x1f32 a[1:4], v4, v5, 0", "misaligned"),
        (
            "gfx942",
            "v_mfma_f32_32x32x8_f16 a[30:45], v[0:1], v[2:3], a[32:47]",
            "overlaps C, .* in part",
        ),
        ("gfx942", f"{BLOCKS} cbsz:3", r"cbsz is 3, but .* with 4 block\(s\) takes 0 to 2"),
        ("gfx942", f"{BLOCKS} cbsz:1 abid:2", "abid is 2, but .* takes 0 to 1"),
        ("gfx942", f"{BLOCKS} blgp:8", "blgp is 8"),
        ("gfx942", "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], 0 blgp:1", "has no blgp"),
        (
            "gfx90a",
            "v_mfma_f64_4x4x4f64 v[0:1], v[2:3], v[4:5], 0 neg:[1,0,0]",
            "no modifier 'neg'",
        ),
        ("gfx942", "v_smfmac_f32_16x16x32_f16 v[0:3], v[4:5], v[6:9], a10", "index must be VGPRs"),
        ("gfx950", "v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[4:11], v[12:19], 0 cbsz:5", "cbsz takes"),
        ("sm_90", "mma.sync", "no waves or assembly"),
        pytest.param("gfx1201", "x" * 5000, "may have 1000 characters", id="long line"),
    ],
)
def test_errors(target, text, message):
    with pytest.raises(emu.EmuError, match=message):
        emu.assemble(text, target)


def test_text_past_the_limit_is_rejected():
    with pytest.raises(emu.EmuError, match="the limit is"):
        emu.assemble(" " * (MAX_TEXT_LENGTH + 1), "gfx1201")


@pytest.mark.parametrize(
    ("name", "constant", "code"),
    [
        ("v_wmma_f32_16x16x16_f16", "-4.0", 0xC0800000),
        ("v_wmma_f32_16x16x16_f16", "0.15915494", 0x3E22F983),
        ("v_wmma_f32_16x16x16_f16", "3", 3),
        ("v_wmma_f32_16x16x16_f16", "-1", 0xFFFFFFFF),
        ("v_wmma_f16_16x16x16_f16", "0.15915494", 0x3118),
        ("v_wmma_f16_16x16x16_f16", "0x40", 64),
        ("v_wmma_bf16_16x16x16_bf16", "-0.5", 0xBF00),
        ("v_wmma_i32_16x16x16_iu8", "1.0", 0x3F800000),
        ("v_wmma_i32_16x16x16_iu8", "-16", 0xFFFFFFF0),
    ],
)
def test_an_inline_constant_is_every_element_of_c(name, constant, code, path):
    op, wave = emu.instruction("gfx1201", name), emu.Wave("gfx1201")
    wave.execute(f"{op.example.rpartition(',')[0]}, {constant}")
    np.testing.assert_array_equal(bits(op.d.unpack(wave[op.example_registers["d"]])), code)


@settings(max_examples=500)
@given(op=st.sampled_from(AMD_INSTRUCTIONS), data=st.data())
def test_a_damaged_line_is_rejected_or_stays_inside_the_wave(op, data):
    text = (
        op.example
        + (" neg_lo:[0,0,0]" if "neg_lo" in op.modifiers else "")
        + (" blgp:1" if "blgp" in op.modifiers else "")
    )
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.text("vsa0123456789[]:,.-+ex /*\n\0²٣", max_size=4) | st.just("9" * 400))
    with contextlib.suppress(emu.EmuError):
        damaged = text[:start] + patch + text[start + data.draw(st.integers(0, 3)) :]
        for instruction in decoded(damaged, op.target, op.lanes):
            ranges = [x for x in instruction.operands.values() if hasattr(x, "rows")]
            assert max(x.rows.stop for x in ranges) <= len(emu.Wave(op.target).v)
