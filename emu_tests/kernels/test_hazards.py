"""Each hazard needs exactly the wait states of AMD's tables."""

from contextlib import nullcontext

import numpy as np
import pytest

import emu
from emu.isa import specs
from emu_tests.kernels.snippets import launch, source


def mfma(d="v[8:11]", a="v[12:13]", c="v[8:11]", name="v_mfma_f32_16x16x16_f16"):
    return f"{name} {d}, {a}, v[14:15], {c}"


def dgemm(d="v[8:9]", c="v[8:9]"):
    return mfma(d, c=c, name="v_mfma_f64_4x4x4_4b_f64")


def wmma(d="v[8:15]", a="v[16:23]"):
    return f"v_wmma_f32_16x16x32_f16 {d}, {a}, v[24:31], v[8:15]"


SMALL = mfma(name="v_mfma_f32_4x4x4_16b_f16")
SINGLE = "v_mfma_f32_16x16x4_f32 v[8:11], v44, v45, v[8:11]"
COMPARE, READ = "v_cmp_eq_u32 s[8:9], 0, v0", "v_mov_b32 v20, v9"
DPP, CMPX = "v_mov_b32_dpp v20, v9 row_mirror", "v_cmpx_ne_u32 vcc, -1, v0"
DOT, FP8 = "v_dot4_i32_i8 v9, v0, v0, v9", "v_cvt_pk_fp8_f32 v9, v0, v0"
SET_MODE = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 3"
LONG = "v_mfma_f32_32x32x4_2b_f16 v[8:39], v[40:41], v[42:43], 0"
DOUBLE = "v_mfma_f64_16x16x4_f64 v[8:15], v[16:17], v[18:19], 0"
OTHER, ELSE = mfma("v[24:27]", c="0"), mfma("v[28:31]", c="0")

# The target, the two lines, and the wait states between them.
PAIRS = [
    ("gfx942", "v_mov_b32 v13, 0", mfma(), 2),
    ("gfx942", "v_cmpx_ne_u32 vcc, -1, v0", mfma(), 4),
    ("gfx942", mfma(), mfma("v[20:23]", "v[10:11]", "0"), 7),
    ("gfx942", mfma(), "ds_write_b32 v0, v11", 7),
    ("gfx942", mfma(), mfma("v[20:23]", c="v[10:13]"), 5),
    ("gfx950", mfma(), mfma("v[20:23]", c="v[10:13]"), 6),
    ("gfx942", mfma(), mfma(), 0),
    ("gfx942", mfma(), "v_mov_b32 v20, v12", 0),
    ("gfx942", mfma(c="v[20:23]"), "v_mov_b32 v23, 0", 3),
    ("gfx942", SMALL, SMALL, 2),
    ("gfx942", SMALL, READ, 5),
    ("gfx942", SINGLE, READ, 10),
    ("gfx942", dgemm(), READ, 6),
    ("gfx942", dgemm(), "ds_write_b32 v0, v9", 9),
    ("gfx942", dgemm(), dgemm(), 4),
    ("gfx942", "v_dot4_i32_i8 v9, v0, v0, v0", READ, 3),
    ("gfx942", "v_readfirstlane_b32 s8, v0", "scratch_load_dword v9, off, s8", 5),
    ("gfx90a", COMPARE, "v_readlane_b32 s10, v0, s8", 4),
    ("gfx90a", COMPARE, "v_writelane_b32 v9, s8, 3", 0),
    ("gfx90a", "v_cmp_eq_u32 vcc, 0, v0", "v_div_fmas_f32 v9, v0, v0, v0", 4),
    ("gfx942", COMPARE, "v_mov_b32 v9, s9", 2),
    ("gfx942", COMPARE, "v_addc_co_u32 v9, vcc, v0, v0, s[8:9]", 0),
    ("gfx942", COMPARE, "v_cndmask_b32 v9, v0, v0, s[8:9]", 0),
    ("gfx942", "v_readlane_b32 s8, v0, 1\ns_and_b32 s8, s8, 7", "v_mov_b32 v9, s8", 0),
    ("gfx942", CMPX, "v_mov_b32 v9, exec_lo", 2),
    ("gfx942", CMPX, "v_mov_b32 v9, v0", 0),
    ("gfx942", CMPX, "v_readfirstlane_b32 s8, v0", 4),
    ("gfx90a", CMPX, "v_readfirstlane_b32 s8, v0", 0),
    ("gfx950", CMPX, "v_permlane32_swap_b32 v8, v9", 4),
    ("gfx942", CMPX, "global_store_dword v9, v0, s[2:3]", 5),
    ("gfx1100", "v_cmpx_ne_u32 -1, v0", "v_permlane16_b32 v9, v0, s8, s9", 1),
    ("gfx942", DOT, DOT, 0),
    ("gfx942", DOT, "v_dot4_i32_i8 v20, v9, v0, v0", 3),
    ("gfx942", DOT, "v_dot4_u32_u8 v20, v0, v0, v9", 3),
    ("gfx942", f"{FP8} op_sel:[0,0,1]", READ, 1),
    ("gfx942", FP8, f"{FP8} op_sel:[0,0,1]", 0),
    ("gfx950", "v_cvt_scalef32_pk_fp4_f32 v9, v0, v0, 1.0 op_sel:[0,0,1,0]", READ, 1),
    ("gfx942", "v_mov_b32_sdwa v9, v0 dst_sel:BYTE_2", "v_mov_b32_sdwa v9, v0 dst_sel:BYTE_0", 1),
    ("gfx942", "v_pk_add_f16 v9, v0, v0", READ, 0),
    ("gfx942", "v_mov_b32 v9, 0", "v_add_f32_dpp v20, v0, v9 row_mirror", 0),
    ("gfx942", "v_mov_b32 v20, 0", "v_mov_b32_dpp v20, v9 row_shr:1", 2),
    ("gfx942", "v_mov_b32 v20, 0", DPP, 0),
    ("gfx942", "s_mov_b32 m0, 0", "s_movrels_b32 s8, s9", 1),
    ("gfx942", "s_mov_b32 m0, 0", "global_load_lds_dword v9, s[2:3]", 1),
    ("gfx942", "s_mov_b32 m0, 0", "buffer_load_dword off, s[8:11], 0 lds", 0),
    ("gfx942", SET_MODE, "s_getreg_b32 s8, hwreg(HW_REG_MODE)", 2),
    ("gfx942", "global_store_dwordx4 v0, v[8:11], s[2:3]", mfma(c="0"), 2),
    ("gfx942", DOUBLE, SINGLE, 9),
    ("gfx950", DOUBLE, SINGLE, 17),
    ("gfx950", SMALL, mfma("v[20:23]", c="v[10:13]"), 4),
    ("gfx942", dgemm(), "v_fma_f64 v[20:21], v[22:23], v[22:23], 0", 2),
    ("gfx942", mfma(c="v[20:23]"), "ds_read_b32 v20, v0", 0),
    ("gfx942", "v_mov_b32 v9, 0", DPP, 2),
    ("gfx942", "v_cmpx_ne_u32 vcc, -1, v0", DPP, 5),
    ("gfx942", "s_mov_b32 m0, 0", "ds_read_addtid_b32 v9", 1),
    ("gfx90a", "global_store_dwordx3 v0, v[8:10], s[2:3]", "v_mov_b32 v9, 0", 1),
    ("gfx942", "global_store_dwordx3 v0, v[8:10], s[2:3]", "v_mov_b32 v9, 0", 2),
    ("gfx942", "global_store_dwordx2 v0, v[8:9], s[2:3]", "v_mov_b32 v9, 0", 0),
    ("gfx942", "buffer_store_dwordx3 v[8:10], off, s[8:11], 0", "v_mov_b32 v9, 0", 2),
    ("gfx942", "buffer_store_dwordx3 v[8:10], off, s[8:11], s12", "v_mov_b32 v9, 0", 0),
    ("gfx942", "v_rcp_f32 v9, v0", READ, 1),
    ("gfx942", "v_rcp_f32 v9, v0", "v_rcp_f32 v20, v9", 0),
    ("gfx942", "v_mov_b32 v9, 0", "v_readfirstlane_b32 s8, v9", 1),
    ("gfx950", "v_mov_b32 v9, 0", "v_permlane32_swap_b32 v8, v9", 2),
    ("gfx1250", wmma(), wmma("v[32:39]", "v[8:15]"), 5),
    ("gfx1250", wmma(), "v_mov_b32 v40, v9", 4),
    ("gfx1250", wmma("v[32:39]"), "v_mov_b32 v39, 0", 4),
    ("gfx1250", "v_rcp_f32 v9, v8", "v_mov_b32 v8, 0", 1),
]  # fmt: skip


# Here a released LLVM keeps only the last number, so from that up to the one before emu only warns.
OVERLOOKED = [
    ("mfma-result", "gfx950", LONG, "v_mov_b32 v50, v9", 20, 19),
    ("mfma-result", "gfx950", DOUBLE, "v_mov_b32 v9, 0", 19, 11),
    ("mfma-mixed-chain", "gfx950", "v_mfma_f32_16x16x32_f16 v[8:11], v[16:19], v[16:19], 0", mfma(), 5, 0),
    ("mfma-mixed-chain", "gfx942", mfma(), SINGLE, 5, 0),
    ("mfma-accumulator", "gfx942", SINGLE, mfma("v[20:23]", c="v[10:13]"), 8, 0),
    ("dot-result", "gfx942", DOT, mfma(), 3, 0),
    ("wide-store", "gfx950", "buffer_store_dwordx3 v[8:10], off, s[8:11], s12", "v_mov_b32 v9, 0", 1, 0),
    ("wmma-result", "gfx1250", wmma(), "v_exp_f32 v40, v9", 4, 0),
    ("wmma-c-overwritten", "gfx1250", wmma("v[32:39]"), "v_mov_b32 v9, 0", 4, 0),
    ("wmma-factor-overwritten", "gfx1250", wmma(), "v_dual_mov_b32 v40, 0 :: v_dual_mov_b32 v17, 0", 4, 0),
]  # fmt: skip


def run(target, *lines):
    launch(target, "\n".join(lines), np.zeros(64, "i4"), checks={"hazards"})


def paused(target, states):
    """From gfx11 on only the VALU's instructions count."""
    return ["s_nop 0" if target.startswith("gfx9") else "v_nop\ns_nop 3"] * states


@pytest.mark.parametrize(("target", "first", "second", "states"), PAIRS, ids=lambda x: str(x)[:14])
def test_one_wait_state_too_few_fails(target, first, second, states):
    run(target, first, *paused(target, states), second)
    if states:
        fix = "s_nop 0" if target.startswith("gfx9") else "1 v_nop"
        with pytest.raises(emu.EmuError, match=f"  {states} .* not {states - 1}. Put {fix} there"):
            run(target, first, *paused(target, states - 1), second)


@pytest.mark.parametrize(
    ("rule", "target", "first", "second", "states", "kept"), OVERLOOKED, ids=lambda x: str(x)[:14]
)
def test_what_llvm_overlooks_is_a_warning(rule, target, first, second, states, kept):
    run(target, first, *paused(target, states), second)
    for gap in {kept, states - 1}:
        with pytest.warns(emu.EmuWarning, match=f'(?s)not {gap}.*released LLVM.*"{rule}"') as seen:
            run(target, first, *paused(target, gap), second)
        assert len(seen) == 1
    if kept:
        with pytest.raises(emu.EmuError, match=f"{states} wait state.* not {kept - 1}"):
            run(target, first, *paused(target, kept - 1), second)


def test_every_rule_has_a_source():
    table = specs.read("hazards")
    assert {x for row in table["rules"] for x in row["source"].split()} == set(table["sources"])


def test_an_mfma_between_waits_for_the_passes_of_the_one_before():
    run("gfx942", mfma(), OTHER, ELSE, READ)
    with pytest.raises(emu.EmuError, match=r"7 wait state.* not 4"):
        run("gfx942", mfma(), OTHER, READ)


def test_only_the_last_mfma_to_write_a_register_counts():
    run("gfx942", mfma(), mfma("v[6:9]"), mfma("v[6:9]", c="v[6:9]"))


def test_a_hazard_may_span_a_loops_back_edge():
    loop = "s_sub_u32 s8, s8, 1", "s_cmp_lg_u32 s8, 0", mfma(), "s_cbranch_scc1 .Lagain"
    run("gfx942", "s_mov_b32 s8, 1", f".Lagain: {READ}", *loop)
    with pytest.raises(emu.EmuError, match=r"not 1. Put s_nop 5 there"):
        run("gfx942", "s_mov_b32 s8, 2", f".Lagain: {READ}", *loop)


def reported(warns, match):
    return (
        pytest.warns(emu.EmuWarning, match=match)
        if warns
        else pytest.raises(emu.EmuError, match=match)
    )


@pytest.mark.parametrize(("detour", "warns"), [(5, False), (6, True), (18, True), (19, False)])
def test_a_short_path_is_a_warning_beside_a_detour_that_llvm_may_have_measured(detour, warns):
    """The detour must be long enough itself, and shorter than the 19 wait states that LLVM sees."""
    lines = mfma(), "s_cbranch_scc1 .Lon", *paused("gfx942", detour), f".Lon: {READ}"
    with reported(warns, "not 1"):
        run("gfx942", "s_cmp_eq_u32 0, 0", *lines)
    if detour > 5:
        run("gfx942", "s_cmp_eq_u32 0, 1", *lines)


@pytest.mark.parametrize(("pause", "warns"), [(4, True), (3, False)])
def test_llvm_counts_a_branch_that_does_not_run(pause, warns):
    branches = "s_cbranch_scc1 .Lon", "s_branch .Lend"
    with reported(warns, f"not {pause + 2}"):
        run(
            "gfx942", "s_cmp_eq_u32 0, 0", mfma(), *branches, f".Lon: s_nop {pause}", READ, ".Lend:"
        )


@pytest.mark.parametrize(("triple", "warns"), [("amdgcn", True), ("amdgpu12.50", False)])
def test_only_llvm_22_loses_sight_where_paths_join_on_gfx1250(triple, warns):
    text = source("gfx1250", "v_rcp_f32 v9, v0\ns_cbranch_scc1 .Lon\ns_nop 0\n.Lon: " + READ)
    kernel = emu.load_kernel(text.replace("amdgcn-amd", f"{triple}-amd"))
    with reported(warns, "transcendental"):
        kernel.launch(1, 32, [None], checks={"hazards"})


EXPERT, PLAIN = (f"s_setreg_imm32_b32 hwreg(HW_REG_WAVE_SCHED_MODE, 0, 2), {n}" for n in (2, 0))
STORE, WRITE = "ds_store_b32 v20, v9", "v_mov_b32 v9, 1"

# The rule, the lines, and the fault and the fix that stand for "?".
ALU_WAITS = [
    ("expert-valu-result", f"{EXPERT}\n{WRITE}\nv_mov_b32 v8, 1\n?\n{STORE}",
     "s_wait_alu depctr_va_vdst(2)", "s_wait_alu depctr_va_vdst(1)"),
    ("expert-valu-result", f"{EXPERT}\n?\n{WRITE}\n{STORE}", "", PLAIN),
    ("expert-valu-source", f"{EXPERT}\nv_mov_b32 v8, v9\n?\nds_load_b32 v9, v20",
     "s_wait_alu 0xffe3", "s_wait_alu 0xfff"),
    ("expert-memory-source", f"{EXPERT}\n{STORE}\n?\n{WRITE}", "s_wait_alu 0xfff", "s_wait_alu 0xffe3"),
    ("expert-memory-source", f"{EXPERT}\n{STORE}\n?\n{WRITE}", "s_wait_loadcnt 0", "s_wait_dscnt 0"),
    ("sgpr-forwarding", "v_mov_b32 v9, s9\ns_mov_b32 s8, 1\n?\ns_mov_b32 s10, s8",
     "s_wait_alu 0xf1ff", "s_wait_alu 0xfffe"),
    ("sgpr-forwarding", "v_mov_b32 v9, ?\ns_mov_b32 s9, 1\nv_mov_b32 v9, s9", "s8", "s10"),
    ("sgpr-forwarding", "v_mov_b32 v9, s8\nv_readfirstlane_b32 s8, v0\n?\nv_mov_b32 v9, s8",
     "s_wait_alu 0xfffd", "s_wait_alu 0xf1ff"),
    ("sgpr-forwarding", "v_mov_b32 v9, vcc_lo\nv_cmp_eq_u32 vcc_lo, 0, v0\n?\nv_mov_b32 v9, vcc_lo",
     "s_wait_alu 0xf1ff", "s_wait_alu 0xfffd"),
]  # fmt: skip


@pytest.mark.parametrize(("rule", "lines", "fault", "fix"), ALU_WAITS, ids=lambda x: x[:14])
def test_a_missing_s_wait_alu_is_a_warning(rule, lines, fault, fix):
    run("gfx1201", lines.replace("?", fix))
    with pytest.warns(emu.EmuWarning, match=f'(?s)Put s_wait_alu.*"{rule}"'):
        run("gfx1201", lines.replace("?", fault))


@pytest.mark.parametrize(
    ("written", "mask", "warns"),
    [
        ("v12", 0x0000FFFF, True),
        ("v14", 0x0000FFFF, True),
        ("v14", 0x00FF00FF, False),  # The active lanes hold whole columns of B, and those of D.
        ("v12", 0x00FF00FF, True),
        ("v8", 0x0000FFFF, False),  # A lane's C goes only to its own D.
        ("v12", 0xFFFFFFFF, False),
    ],
)
def test_an_mfma_reads_lanes_that_a_partial_exec_left_stale(written, mask, warns):
    lines = f"s_mov_b32 exec_lo, {mask}\ns_mov_b32 exec_hi, {mask}\nv_mov_b32 {written}, 1\n"
    launch("gfx942", f"{lines}s_mov_b64 exec, -1\n{mfma()}", checks={"exec"})
    with reported(True, f"partial EXEC 0x{mask:08x}") if warns else nullcontext():
        launch("gfx942", lines + mfma(), checks={"exec"})
