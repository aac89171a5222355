"""Each hazard needs exactly the wait states of AMD's tables."""

from contextlib import nullcontext

import numpy as np
import pytest

import emu
from emu_tests.kernels.snippets import launch, source


def mfma(d="v[8:11]", a="v[12:13]", c="v[8:11]", name="v_mfma_f32_16x16x16_f16"):
    return f"{name} {d}, {a}, v[14:15], {c}"


def dgemm(d="v[8:9]", c="v[8:9]"):
    return mfma(d, c=c, name="v_mfma_f64_4x4x4_4b_f64")


def wmma(d="v[8:15]", a="v[16:23]"):
    return f"v_wmma_f32_16x16x32_f16 {d}, {a}, v[24:31], v[8:15]"


SMALL = mfma(name="v_mfma_f32_4x4x4_16b_f16")
SINGLE = "v_mfma_f32_16x16x4_f32 v[8:11], v12, v14, v[8:11]"
COMPARE, READ = "v_cmp_eq_u32 s[8:9], 0, v0", "v_mov_b32 v20, v9"
DPP = "v_mov_b32_dpp v20, v9 row_mirror"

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
    ("gfx942", "v_cmpx_ne_u32 vcc, -1, v0", "v_mov_b32 v9, exec_lo", 0),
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


def run(target, *lines):
    launch(target, "\n".join(lines), np.zeros(64, "i4"), checks={"hazards"})


@pytest.mark.parametrize(("target", "first", "second", "states"), PAIRS, ids=lambda x: str(x)[:14])
def test_one_wait_state_too_few_fails(target, first, second, states):
    """On gfx1250 only the VALU's instructions count."""
    pause, fix = ("v_nop\ns_nop 3", "1 v_nop") if target == "gfx1250" else ("s_nop 0", "s_nop 0")
    run(target, first, *[pause] * states, second)
    if states:
        with pytest.raises(emu.EmuError, match=f"  {states} .* not {states - 1}. Put {fix} there"):
            run(target, first, *[pause] * (states - 1), second)


def test_a_hazard_may_span_a_loops_back_edge():
    loop = "s_sub_u32 s8, s8, 1", "s_cmp_lg_u32 s8, 0", mfma(), "s_cbranch_scc1 .Lagain"
    run("gfx942", "s_mov_b32 s8, 1", f".Lagain: {READ}", *loop)
    with pytest.raises(emu.EmuError, match=r"not 1. Put s_nop 5 there"):
        run("gfx942", "s_mov_b32 s8, 2", f".Lagain: {READ}", *loop)


@pytest.mark.parametrize(("detour", "passes"), [(5, False), (6, True), (18, True), (19, False)])
def test_a_short_path_passes_beside_a_detour_that_llvm_may_have_measured(detour, passes):
    """The detour must be long enough itself, and shorter than the 19 wait states that LLVM sees."""
    lines = (
        "s_cmp_eq_u32 0, 0",
        mfma(),
        "s_cbranch_scc1 .Lon",
        *["s_nop 0"] * detour,
        f".Lon: {READ}",
    )
    with nullcontext() if passes else pytest.raises(emu.EmuError, match="not 1"):
        run("gfx942", *lines)


@pytest.mark.parametrize(("triple", "passes"), [("amdgcn", True), ("amdgpu12.50", False)])
def test_only_llvm_22s_code_for_gfx1250_is_excused_where_paths_join(triple, passes):
    text = source("gfx1250", "v_rcp_f32 v9, v0\ns_cbranch_scc1 .Lon\ns_nop 0\n.Lon: " + READ)
    kernel = emu.load_kernel(text.replace("amdgcn-amd", f"{triple}-amd"))
    with nullcontext() if passes else pytest.raises(emu.EmuError, match="transcendental"):
        kernel.launch(1, 32, [None], checks={"hazards"})
