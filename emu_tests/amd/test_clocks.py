"""Clocks and hardware ids, with every check on."""

import numpy as np
import pytest

import emu
from emu_tests.kernels.snippets import source, with_pointer

CLOCKS = {
    "s_memtime s[8:9]": "gfx942",
    "s_memrealtime s[8:9]": "gfx90a",
    "s_sendmsg_rtn_b64 s[8:9], sendmsg(MSG_RTN_GET_REALTIME)": "gfx1201",
    "s_sendmsg_rtn_b32 s8, sendmsg(MSG_RTN_GET_REALTIME)": "gfx1100",
    "s_getreg_b32 s8, hwreg(HW_REG_SHADER_CYCLES, 0, 20)": "gfx1100",
    "s_getreg_b32 s8, hwreg(HW_REG_SHADER_CYCLES_LO)": "gfx1201",
    "s_get_shader_cycles_u64 s[8:9]": "gfx1250",
}


def readings(target, lines, grid, waves, waits=True, **options):
    """What each line leaves in s8, by workgroup, wave and line."""
    gfx9, gfx12 = target.startswith("gfx9"), target.startswith("gfx12")
    wait = "s_wait_kmcnt 0\ns_wait_alu depctr_sa_sdst(0)" if gfx12 else "s_waitcnt lgkmcnt(0)"
    body = [
        f"v_lshrrev_b32 v1, {6 if gfx9 else 5}, v0",
        f"v_mad_u32_u24 v1, {'ttmp9' if gfx12 else 's20'}, {waves}, v1",
        f"v_mul_u32_u24 v1, {4 * len(lines)}, v1",
    ]
    for number, line in enumerate(lines):
        body += [line, wait if waits else "", f"v_mov_b32 v{2 + number}, s8"]
        body.append(f"global_store_dword v1, v{2 + number}, s[2:3] offset:{4 * number}")
    data = np.zeros((grid, waves, len(lines)), "u4")
    first = "s_nop 0" if gfx12 else "s_mov_b32 s20, s2"
    kernel = emu.load_kernel(source(target, f"{first}\n" + with_pointer(target, "\n".join(body))))
    kernel.launch(grid, waves * kernel.lanes, [data], **options)
    return data


@pytest.mark.parametrize(("line", "target"), CLOCKS.items())
def test_a_clock_rises_with_the_work_done_and_is_the_same_on_every_run(line, target):
    loop = "s_mov_b32 s12, 500\n.Lloop: s_sub_u32 s12, s12, 1\ns_cbranch_scc0 .Lloop\n"
    barrier = "s_barrier_signal -1\ns_barrier_wait -1" if "gfx12" in target else "s_barrier"
    lines = [line, line, loop + line, f"{barrier}\n{line}"]
    times = readings(target, lines, 5, 2, threads=1).astype(int)
    assert times.min() > 0
    assert (np.diff(times) > 0).all()
    assert (times[..., 2] - times[..., 1] > 1000).all()
    assert times[..., 3].min() > times[..., 2].max()
    assert (readings(target, lines, 5, 2, threads=3, budget=10**5) == times[0]).all()


def test_the_upper_half_of_a_young_clock_is_zero():
    lines = ["s_mov_b32 s8, 7\ns_getreg_b32 s8, hwreg(HW_REG_SHADER_CYCLES_HI)"]
    lines.append("s_mov_b32 s9, 7\ns_sendmsg_rtn_b64 s[8:9], 0x83\ns_wait_idle\ns_mov_b32 s8, s9")
    assert not readings("gfx1201", lines, 1, 1).any()


@pytest.mark.parametrize("line", [x for x in CLOCKS if x.startswith(("s_memtime", "s_sendmsg"))])
def test_a_clock_that_comes_from_outside_the_wave_needs_a_wait(line):
    with pytest.raises(emu.EmuError, match="s_wait"):
        readings(CLOCKS[line], [line], 1, 1, waits=False)


def test_cdna_sends_workgroups_round_its_dies():
    fields = ["HW_REG_XCC_ID, 0, 4", "HW_REG_HW_ID, 13, 3", "4, 8, 4", "4, 4, 2", "4, 0, 4"]
    ids = readings("gfx942", [f"s_getreg_b32 s8, hwreg({x})" for x in fields], 300, 5)
    group, wave = np.indices((300, 5))
    expected = [group % 8, group // 8 % 4, group // 32 % 9, wave % 4, wave // 4]
    assert np.array_equal(ids, np.stack(expected, -1))


def test_rdna_and_gfx1250_tell_each_of_their_processors_apart():
    group, wave = np.indices((40, 2))
    ids = readings("gfx1201", ["s_getreg_b32 s8, hwreg(HW_REG_WAVE_HW_ID1)"], 40, 2)[..., 0]
    engine, array, processor = group % 4, group // 4 % 2, group // 8 % 4
    assert np.array_equal(ids, (engine << 18) | (array << 16) | (processor << 10) | (wave << 8))
    ids = readings("gfx1250", ["s_sendmsg_rtn_b32 s8, sendmsg(MSG_RTN_GET_SE_AID_ID)"], 40, 2)
    assert np.array_equal(ids[..., 0], ((group % 8) << 16) | (group // 8 % 2))
