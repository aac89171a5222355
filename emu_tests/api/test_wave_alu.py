"""A lone wave's ALU, cross-lane and branch instructions. `emu_tests/amd` has each opcode's values."""

import pickle

import numpy as np
import pytest

import emu

SUM_DOWN_FROM_S0 = """
    s_mov_b32 m0, s0
again:
    s_add_u32 s1, s1, m0
    s_sub_u32 m0, m0, 1
    s_cmp_lg_u32 m0, 0
    s_cbranch_scc1 again
    s_endpgm
    s_mov_b32 s1, 0
"""


def numbered(target="gfx942", lanes=None):
    wave = emu.Wave(target, lanes)
    wave.v[1] = np.arange(wave.lanes)
    return wave


@pytest.mark.parametrize(
    ("target", "lanes"),
    [(x, None) for x in ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")]
    + [("gfx1201", 64)],
)
def test_alu_and_cross_lane_instructions_follow_exec(target, lanes):
    wave = numbered(target, lanes)
    lane, vcc = np.arange(wave.lanes), "vcc" if wave.lanes == 64 else "vcc_lo"
    wave.exec -= 1 << 2
    wave.execute(f"""
        v_lshl_add_u32 v2, v1, 3, -9
        v_cmp_gt_i32 {vcc}, 20, v2
        v_readlane_b32 s3, v2, 7
        v_mov_b32_dpp v3, v1 quad_perm:[1,0,1,0] row_mask:0xf bank_mask:0xf
    """)
    assert wave.v[2].view("i4").tolist() == np.where(lane == 2, 0, 8 * lane - 9).tolist()
    assert wave.v[3].tolist() == np.where(lane == 2, 0, (lane & ~3) + 1 - lane % 2).tolist()
    assert (wave.vcc, wave.s[3]) == (0b1011, 47)


def test_instructions_read_the_named_registers_that_python_sets():
    wave = numbered()
    wave.vcc, wave.scc, wave.m0 = 1 << 40, 1, 77
    wave = pickle.loads(pickle.dumps(wave))
    wave.execute("v_cndmask_b32 v2, 0, v1, vcc\ns_cselect_b32 s0, m0, 5")
    assert (wave.v[2].sum(), wave.s[0]) == (40, 77)


def test_each_round_of_a_loop_ends_at_s_endpgm():
    wave = numbered()
    wave.s[0] = 10**5  # Long enough to leave native code and go on.
    wave.run(emu.assemble(SUM_DOWN_FROM_S0, "gfx942"), repeat=30)
    assert (wave.s[1], wave.m0, wave.scc) == (30 * sum(range(10**5 + 1)) % 2**32, 0, 0)


def test_a_change_of_mode_holds_for_text_that_has_run_before():
    wave, line = numbered(), "v_add_f32 v2, 1.0, v1"
    wave.execute(line)
    assert wave.v[2, 1] == 0x3F800000
    wave.execute("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 1")  # Round up.
    wave.execute(line)
    assert wave.v[2, 1] == 0x3F800001


@pytest.mark.parametrize(
    ("line", "message", "first_line_runs"),
    [
        ("global_load_dword v0, v[2:3], off", "no memory", False),
        ("ds_write_b32 v0, v1", "no memory", False),
        ("s_barrier", "no memory or workgroup", False),
        ("s_branch nowhere", "'nowhere' is not defined", False),
        ("v_flor_f32 v0, v1", "does not know the instruction", False),
        ("forever: s_branch forever", "endless loop", True),
        ("s_sendmsg sendmsg(MSG_INTERRUPT)", "no host to call", True),
    ],
)
def test_an_error_names_its_line_and_the_wave_goes_on(line, message, first_line_runs):
    wave = numbered()
    with pytest.raises(emu.EmuError, match=f"(?s)line 2.*{message}"):
        wave.execute(f"s_mov_b32 s0, 6\n{line}")
    wave.execute("s_add_u32 s0, s0, 1")
    assert wave.s[0] == (7 if first_line_runs else 1)
