# A case reads best on one line.
# ruff: noqa: E501
"""Each check, on a faulty kernel and on the correct one that is nearest to it."""

from contextlib import nullcontext

import numpy as np
import pytest

import emu
from emu_tests.kernels.mutants import mutants
from emu_tests.kernels.snippets import launch

OWN = "v_lshlrev_b32 v1, 2, v0"  # A word for each work-item.
OTHER = f"{OWN}\nv_xor_b32 v2, 256, v1"  # The word of an item in another wave.
STORE = "global_store_dword v1, v5, s[2:3]"
FILL = "\n".join(f"v_mov_b32 v{n}, v0" for n in range(8, 40))
MFMA = "v_mfma_f32_16x16x16_f16 v[8:11], v[12:13], v[14:15], v[8:11]"
WMMA = "v_wmma_f32_16x16x16_f16 v[8:15], v[16:19], v[20:23], v[8:15]"
WIDE = "v_wmma_f32_16x16x32_f16 v[8:15], v[16:23], v[24:31], v[8:15]"
BUFFER = "s_mov_b64 s[4:5], s[2:3]\ns_mov_b32 s6, 2048\ns_mov_b32 s7, 0x27000\ns_mov_b32 m0, 0"
AGAIN = "s_sub_u32 s8, s8, 1\ns_cmp_lg_u32 s8, 0\ns_cbranch_scc1 .Lagain"
EACH = "v_readfirstlane_b32 s8, v1\ns_nop 4\ns_mov_b32 m0, s8\ns_nop 0"

# The check, the target, the lines, the fault and the fix that stand for "?", and part of the message.
CASES = [
    ("waits", "gfx942", f"{OWN}\nglobal_load_dword v5, v1, s[2:3]\nglobal_load_dword v6, v1, s[2:3]\n?\n{STORE}",
     "s_waitcnt vmcnt(2)", "s_waitcnt vmcnt(1)", r"reads v5.*line 4: global_load.*with s_waitcnt vmcnt\(1\)"),
    ("waits", "gfx942", f"{OWN}\nglobal_load_dword v5, v1, s[2:3]\n?\ns_waitcnt vmcnt(1)\n{STORE}",
     "", "global_store_dword v1, v0, s[2:3]", "reads v5"),
    ("waits", "gfx1100", f"{OWN}\nglobal_load_dword v5, v1, s[2:3]\nglobal_store_dword v1, v0, s[2:3]\n?\n{STORE}",
     "s_waitcnt vmcnt(1)", "s_waitcnt 0x3f7", "reads v5"),
    ("waits", "gfx1100", "s_load_b32 s8, s[2:3], 0\ns_load_b32 s9, s[2:3], 4\n?\ns_add_u32 s8, s8, 1",
     "s_waitcnt lgkmcnt(1)", "s_waitcnt lgkmcnt(0)", r"reads s8.*lgkmcnt\(0\)"),
    ("waits", "gfx1100", f"{OWN}\nglobal_load_b32 v5, v1, s[2:3]\n?",
     "ds_load_b32 v5, v1", "global_load_b32 v5, v1, s[2:3] offset:4", "overwrites v5"),
    ("waits", "gfx1201", f"{OWN}\nglobal_load_b32 v5, v1, s[2:3]\n?\nglobal_load_b32 v5, v1, s[2:3] offset:4",
     "", "s_wait_loadcnt 0", "overwrites v5"),
    ("waits", "gfx942", "s_load_dword s8, s[2:3], 0\ns_load_dword ?, s[2:3], 4", "s8", "s9", "overwrites s8"),
    ("waits", "gfx942", f"{OWN}\nv_mov_b64 v[2:3], s[2:3]\nds_read_b32 v5, v1\n?\ns_waitcnt lgkmcnt(1)\nv_mov_b32 v7, v5",
     "flat_load_dword v6, v[2:3]", "ds_read_b32 v6, v1", "reads v5"),
    ("waits", "gfx942", f"{OWN}\nv_mov_b64 v[2:3], s[2:3]\nflat_load_dword v5, v[2:3]\nflat_load_dword v6, v[2:3]\n?\nv_mov_b32 v7, v5",
     "s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(0)", r"vmcnt\(0\)"),
    ("waits", "gfx950", f"{OWN}\n{BUFFER}\n{EACH}\nbuffer_load_dword v1, s[4:7], 0 offen lds\n?\nds_read_b32 v5, v1",
     "s_waitcnt lgkmcnt(0)", "s_waitcnt vmcnt(0)", r"reads LDS byte 0.*buffer_load_dword.*vmcnt\(0\)"),
    ("waits", "gfx1250", f"{OWN}\nglobal_load_async_to_lds_b32 v1, v1, s[2:3]\n?\nds_load_b32 v5, v1",
     "s_wait_loadcnt 0", "s_wait_asynccnt 0", "s_wait_asynccnt 0x0"),
    ("races", "gfx942", f"{OTHER}\nds_write_b32 v1, v0\ns_waitcnt lgkmcnt(0)\n?\nds_read_b32 v5, v2",
     "", "s_barrier", "which wave 0 reads here.*line 8: ds_read.*no barrier"),
    ("races", "gfx942", f"{OTHER}\nds_write_b32 v1, v0\n?\ns_barrier\nds_read_b32 v5, v2",
     "", "s_waitcnt lgkmcnt(0)", "wave 1 writes here.*in flight at the barrier"),
    ("races", "gfx1201", f"{OTHER}\nds_load_b32 v5, v2\n?\ns_barrier_wait -1\nds_store_b32 v1, v0",
     "s_barrier_signal -1\ns_wait_dscnt 0", "s_wait_dscnt 0\ns_barrier_signal -1", "in flight at the barrier"),
    ("races", "gfx942", "v_and_b32 v1, 63, v0\nds_write_b8 v1, ?\nds_read_u8 v5, v1",
     "v0", "v1", "writes LDS byte 0, which wave 0"),
    ("races", "gfx942", "v_mov_b32 v1, 8\n?", "ds_write_b32 v1, v0", "ds_add_u32 v1, v0", "LDS byte 8"),
    ("undefined", "gfx942", f"{OWN}\n?\nv_add_f32 v5, v0, v7\n{STORE}",
     "", "v_mov_b32 v7, 1.0", "v5 is stored.*v7, which was never written.*line 5: v_add_f32"),
    ("undefined", "gfx1201", f"{OWN}\nv_cmp_gt_u32 vcc_lo, ?, v0\nv_cndmask_b32 v5, v7, v0, vcc_lo\n{STORE}",
     "20", "64", "In lane 20"),
    ("undefined", "gfx1201", f"{OWN}\nv_mov_b16 v7.l, v0.l\nv_and_b32 v5, ?, v7\n{STORE}", "0x1ffff", "0xffff", "v7"),
    ("undefined", "gfx1201", f"{OWN}\nv_mov_b32 v6, v0\nv_mad_co_u64_u32 v[8:9], null, v0, 3, v[6:7]\nv_mov_b32 v5, ?\n{STORE}",
     "v9", "v8", "v7"),
    ("undefined", "gfx942", f"{OWN}\n?\nds_read_b32 v5, v1\ns_waitcnt lgkmcnt(0)\n{STORE}",
     "ds_write_b16 v1, v0", "ds_write_b32 v1, v0", "LDS bytes that were never written.*ds_read_b32"),
    ("undefined", "gfx942", "?\nglobal_load_dword v5, v9, s[2:3]", "", "v_xor_b32 v9, v9, v9", "v9 is part of its address"),
    ("undefined", "gfx942", "s_cmp_eq_u32 ?, 3\ns_cbranch_scc1 .Lon\n.Lon:", "s20", "s2", "scc decides.*s20"),
    ("undefined", "gfx1201", "s_pack_ll_b32_b16 exec_lo, 5, ?", "s20", "s2", "which lanes branch.*s20"),
    ("undefined", "gfx1201", "v_cmpx_lt_u32 ?, v0", "v9", "7", "which lanes branch.*v9"),
    ("undefined", "gfx1201", f"{OWN}\n{FILL}\nv_cmp_eq_u32 vcc_lo, 3, v0\nv_cndmask_b32 v16, v0, v50, vcc_lo\n{WMMA}\nv_mov_b32 v5, ?\n{STORE}",
     "v11", "v12", "v50"),
    ("hazards", "gfx942", f"{FILL}\ns_nop 1\n{MFMA}\n?\nv_mov_b32 v5, v9", "s_nop 5", "s_nop 6", "7 wait state.*not 6"),
    ("hazards", "gfx950", f"{FILL}\ns_nop 1\n{MFMA}\n{MFMA}\n?\nv_mov_b32 v9, 0", "s_nop 6", "s_nop 7", "8 wait state"),
    ("hazards", "gfx90a", f"{FILL}\nv_mov_b32 v12, 0\n?\n{MFMA.replace('16_f16', '16f16')}", "s_nop 0", "s_nop 1", "2 wait state"),
    ("hazards", "gfx942", f"{FILL}\ns_cmp_eq_u32 0, ?\n{MFMA.replace('v[12:13], v[14:15], v[8:11]', 'v[12:13], v[14:15], 0')}\n"
     "s_cbranch_scc1 .Lon\ns_nop 15\ns_nop 15\n.Lon: v_mov_b32 v5, v9", "0", "1", "not 1"),
    ("hazards", "gfx1201", f"{FILL}\n{WMMA}\n?\nv_wmma_f32_16x16x16_f16 v[24:31], v[8:11], v[20:23], 0",
     "s_nop 3", "v_nop", "1 VALU instruction"),
    ("hazards", "gfx1250", f"{FILL}\n{WIDE}\nv_nop\nv_nop\nv_nop\n?\nv_mov_b32 v16, 0", "", "v_nop", "overwrites a factor"),
    ("exec", "gfx1201", f"{FILL}\ns_mov_b32 exec_lo, ?\n{WMMA}", "0xffff", "-1", "partial EXEC, 0x0000ffff"),
    ("overlaps", "gfx1201", f"{FILL}\nv_wmma_f32_16x16x16_f16 ?, v[16:19], v[20:23], v[8:15]", "v[16:23]", "v[24:31]", "overlaps"),
    ("overlaps", "gfx942", f"{FILL}\ns_nop 1\nv_mfma_f32_32x32x8_f16 ?, v[24:25], v[26:27], v[8:23]", "v[10:25]", "v[24:39]", "in part"),
    ("undefined", "gfx942", f"{BUFFER}\nv_cmp_gt_u32 vcc, 5, v0\ns_mov_b64 exec, vcc\n{OWN}\ns_mov_b64 exec, ?\nbuffer_load_dword v5, v1, s[4:7], 0 offen",
     "-1", "vcc", "In lane 5.*v1 is part of its address"),
    ("races", "gfx942", "v_mov_b32 v1, 8\nds_read_b32 v2, v1\ns_waitcnt lgkmcnt(0)\n?", "ds_add_u32 v1, v0", "ds_cmpst_b32 v1, v2, v0", "LDS byte 8"),
    ("waits", "gfx942", f"{OWN}\nglobal_load_dword v5, v1, s[2:3]\n" + "global_load_dword v6, v1, s[2:3]\n" * 62 + "?\nv_mov_b32 v7, v5",
     "", "global_load_dword v6, v1, s[2:3]", r"vmcnt\(62\)"),
    # The wait is missing only when the loop comes round.
    ("waits", "gfx942", f"{OWN}\nv_mov_b32 v5, 0\ns_mov_b32 s8, 2\n.Lagain: v_mov_b32 v6, v5\nglobal_load_dword v5, v1, s[2:3]\n?\n{AGAIN}",
     "", "s_waitcnt vmcnt(0)", r"line 6: v_mov_b32 v6, v5.*reads v5.*line 7: global_load"),
    # The same, after a block that has already found v5 ready.
    ("waits", "gfx942", f"{OWN}\nv_mov_b32 v5, 0\ns_mov_b32 s8, 2\nv_mov_b32 v7, v5\n.Lagain: v_mov_b32 v6, v5\nds_read_b32 v5, v1\n?\n{AGAIN}",
     "", "s_waitcnt lgkmcnt(0)", r"line 7: v_mov_b32 v6, v5.*lgkmcnt\(0\)"),
    ("waits", "gfx942", f"{OWN}\nv_mov_b32 v5, 0\nv_mov_b32 v6, v5\nds_read_b32 v5, v1\n?\nv_mov_b32 v6, v5", "", "s_waitcnt 0xc07f", "line 8.*reads v5"),
    ("waits", "gfx942", f"{OWN}\nds_read_b128 v[4:7], v1\n?", "v_mov_b32 v7, 0", "v_mov_b32 v8, 0", "overwrites v7"),
    ("waits", "gfx942", f"{OWN}\nds_read_b32 v5, v1\n" + "ds_read_b32 v6, v1\n" * 14 + "?\nv_mov_b32 v7, v5", "", "ds_read_b32 v6, v1", r"lgkmcnt\(14\)"),
    ("waits", "gfx942", f"{OWN}\nglobal_load_dword v5, v1, s[2:3]\n" + "global_load_dword v6, v1, s[2:3]\n" * 17 + "?\nv_mov_b32 v7, v5",
     "s_waitcnt 0x4f72", "s_waitcnt 0x4f71", r"vmcnt\(17\)"),
    ("waits", "gfx1100", f"{OWN}\nds_load_u16_d16_hi v5, v1\nv_mov_b16 v6.l, ?", "v5.h", "v5.l", "reads v5"),
    ("waits", "gfx1201", f"{OWN}\nds_load_b32 v5, v1\nds_load_b32 v6, v1\n?\nv_mov_b32 v7, v5",
     "s_wait_loadcnt_dscnt 0x102", "s_wait_loadcnt_dscnt 0x201", "s_wait_dscnt 0x1"),
    ("waits", "gfx1201", f"{OWN}\nglobal_load_b32 v5, v1, s[2:3]\n?\ns_wait_loadcnt 1\nv_mov_b32 v7, v5", "global_wb", "global_inv", "reads v5"),
    ("waits", "gfx1201", f"{OWN}\ns_mov_b64 s[8:9], src_shared_base\nv_mov_b32 v2, s9\nflat_load_b32 v5, v[1:2]\n?\nv_mov_b32 v7, v5",
     "s_wait_loadcnt 0", "s_wait_dscnt 0", "s_wait_dscnt 0x0"),
    ("waits", "gfx1201", f"{OWN}\nglobal_atomic_add_u32 v5, v1, v0, s[2:3] th:TH_ATOMIC_RETURN\n?\nv_mov_b32 v7, v5",
     "s_wait_storecnt 0", "s_wait_loadcnt 0", "reads v5"),
    ("waits", "gfx1250", f"{OWN}\nds_store_b32 v1, v0\nglobal_store_async_from_lds_b32 v1, v1, s[2:3]\n?",
     "ds_store_b8 v1, v0 offset:3", "ds_load_b32 v5, v1", "writes LDS byte 3 while this copy is"),
    # Undefined bits reach the places above them through carries, and no others.
    *(("undefined", "gfx942", f"{OWN}\nv_and_b32 v6, 0x10, v7\n{name} v5, v6, v0\nv_and_b32 v5, ?, v5\n{STORE}", "0x100", "0xf", "v7")
      for name in ("v_add_u32", "v_sub_u32", "v_mul_lo_u32")),
    ("undefined", "gfx1201", f"{OWN}\nv_add_co_u32 v6, vcc_lo, ?, v0\nv_add_co_ci_u32 v5, vcc_lo, 0, v0, vcc_lo\n{STORE}", "v7", "v1", "v5 is stored.*v7"),
    ("undefined", "gfx1201", f"{OWN}\ns_add_u32 s8, ?, 5\ns_addc_u32 s9, 1, 2\nv_mov_b32 v5, s9\n{STORE}", "s20", "s2", "v5 is stored.*s20"),
    ("undefined", "gfx942", f"{OWN}\nv_mul_lo_u32 v5, ?, v7\n{STORE}", "1", "0", "v7"),
    ("undefined", "gfx942", f"{OWN}\nv_or_b32 v5, ?, v7\n{STORE}", "-2", "-1", "v7"),
    ("undefined", "gfx942", f"{OWN}\nv_and_b32 v6, 0xf0, v7\nv_lshrrev_b32 v5, ?, v6\n{STORE}", "7", "8", "v7"),
    ("undefined", "gfx942", f"{OWN}\nv_lshrrev_b32 v5, ?, v0\n{STORE}", "v7", "v1", "v7"),
    ("undefined", "gfx942", f"{OWN}\nv_and_b32 v6, 1, v7\nv_bfrev_b32 v5, v6\nv_and_b32 v5, ?, v5\n{STORE}", "0x80000000", "0x7fffffff", "v7"),
    ("undefined", "gfx942", f"{OWN}\nv_and_b32 v6, 16, v7\nv_or_b32 v6, ?, v6\nv_ffbl_b32 v5, v6\n{STORE}", "32", "8", "v7"),
    ("undefined", "gfx942", "s_and_b32 s8, s20, 1\ns_cmp_eq_u32 s8, ?\ns_cbranch_scc1 .Lon\n.Lon:", "1", "2", "scc decides.*s20"),
    ("undefined", "gfx1201", "s_or_b32 vcc_lo, s20, ?\ns_cbranch_vccz .Lon\n.Lon:", "0", "4", "vcc_lo decides.*s20"),
    ("undefined", "gfx1201", f"{OWN}\nv_mov_b16 v5.l, 1\nglobal_store_? v1, v5, s[2:3]", "d16_hi_b8", "b16", "v5 is stored"),
    ("undefined", "gfx942", f"{OWN}\nscratch_store_dword off, ?, off\nscratch_load_dword v5, off, off\ns_waitcnt vmcnt(0)\n{STORE}",
     "a3", "v0", "scratch or LDS bytes.*a value from a3"),
    ("undefined", "gfx1250", f"{OWN}\nds_store_? v1, v0\nglobal_store_async_from_lds_b32 v1, v1, s[2:3]", "b16", "b32", "from LDS that was never written"),
    ("undefined", "gfx942", f"{OWN}\nds_wrxchg2st64_rtn_b32 v[8:9], v1, v0, ? offset1:2\nds_read_b32 v5, v1 offset:512\ns_waitcnt lgkmcnt(0)\n{STORE}", "v7", "v0", "v5 is stored"),
    ("undefined", "gfx942", f"{OWN}\nv_and_b32 v6, ?, v7\nv_alignbit_b32 v5, v0, v1, v6\n{STORE}", "16", "32", "v7"),
    ("undefined", "gfx942", f"{OWN}\nv_alignbit_b32 v5, v7, v1, 8\nv_and_b32 v5, ?, v5\n{STORE}", "0x1000000", "0xffffff", "v7"),
    ("undefined", "gfx942", f"{OWN}\n?\nds_add_rtn_u32 v5, v1, v0\ns_waitcnt lgkmcnt(0)\n{STORE}", "", "ds_write_b32 v1, v0", "v5 is stored"),
    # The sixth 6-bit element of A has its last four bits in the next register.
    ("undefined", "gfx950", f"{OWN}\n{FILL}\nv_and_b32 v17, ?, v50\ns_nop 1\nv_mfma_f32_16x16x128_f8f6f4 v[8:11], v[16:21], v[24:29], 0 cbsz:2 blgp:2\n"
     f"s_nop 15\nv_mov_b32 v5, v8\n{STORE}", "8", "0", "v5 is stored.*v50"),
    ("undefined", "gfx942", f"{OWN}\nv_mov_b32 v5, 1\nv_add_u32 v5, v5, ?\n{STORE}", "v7", "v0", "comes from v7"),
    ("undefined", "gfx942", "ds_read_b32 v5, ?", "v7", "v0", "v7 is part of its address"),
    ("races", "gfx942", f"{OTHER}\nds_read_b32 v5, v2\ns_waitcnt lgkmcnt(0)\n?\nds_write_b32 v1, v0", "", "s_barrier", "no barrier lies between"),
    ("races", "gfx942", f"{OTHER}\ns_barrier\nds_write_b32 v1, v0\ns_waitcnt lgkmcnt(0)\ns_barrier\nds_write_b32 v1, v1\nds_read_b32 v5, ?", "v2", "v1", "no barrier lies between"),
    ("races", "gfx942", "v_lshlrev_b32 v1, 4, v0\nds_write_b96 v1, v[0:2]\nds_read_u8 v5, v1 offset:?", "27", "28", "LDS byte 1035"),
    ("races", "gfx942", f"{OWN}\nv_mov_b32 v2, 8\nds_add_u32 v2, v0\nds_read_b32 v5, v2 offset:?", "3", "4", "LDS byte 11"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("check", "target", "lines", "fault", "fix", "message"), CASES, ids=lambda x: x[:9]
)
def test_a_fault_is_named_and_its_fix_passes(check, target, lines, fault, fix, message):
    def run(text, **options):
        waves = 4 if target == "gfx1201" and check == "races" else 2
        return launch(
            target, lines.replace("?", text), np.arange(-256, 256, dtype="i4"), waves, **options
        )

    with pytest.raises(emu.EmuError, match=f'(?s)({message}).*checks=emu.CHECKS - {{"{check}"}}'):
        run(fault)
    with pytest.raises(emu.EmuError):
        run(fault, checks={check})
    run(fault, checks=emu.CHECKS - {check})
    run(fix)


def test_a_missing_barrier_is_a_race_though_its_first_sign_is_an_undefined_value():
    lines = f"{OTHER}\nds_write_b32 v1, v0\nds_read_b32 v5, v2\ns_waitcnt lgkmcnt(0)\n{STORE}"
    with pytest.raises(emu.EmuError, match="This is a race"):
        launch("gfx942", lines, np.arange(-64, 64, dtype="i4"), waves=2)


def test_mutants_of_a_compiled_kernel_are_caught(gemm):
    a, survivors = np.random.default_rng(0).normal(size=(32, 64)).astype("f2"), []
    reached = {
        x.line
        for x in gemm.trace(
            1, 128, [a, a, np.zeros((32, 32), "f4"), 32, 64], ["s_wait", "s_barrier"], most=999
        )
    }
    for _, line, text in mutants(gemm.text):
        try:
            emu.load_kernel(text).launch(1, 128, [a, a, np.zeros((32, 32), "f4"), 32, 64])
            survivors += [line] * (line in reached)
        except emu.EmuError as error:
            assert "To turn this check off" in str(error)
    assert set(survivors) == {106}  # A fence's wait for loads, of which none is in flight.


@pytest.mark.parametrize("waves", [2, 3, 16])
def test_any_two_waves_race_and_the_latest_access_is_named(waves):
    """Wave `first` writes a word twice, and the last wave reads it."""
    lines = """v_readfirstlane_b32 s8, v0
        v_mov_b32 v1, 8
        s_cmp_lg_u32 s8, {}
        s_cbranch_scc1 .Lon
        ds_write_b32 v1, v0
        ds_write_b16 v1, v0
        ds_write_b16 v1, v0 offset:2
    .Lon: s_cmp_lg_u32 s8, {}
        s_cbranch_scc1 .Lend
        ds_read_b32 v5, v1
    .Lend:"""
    for first in range(waves - 1):
        with pytest.raises(
            emu.EmuError, match=f"wave {first} writes here:\n  line 8: ds_write_b16"
        ):
            launch(
                "gfx942", lines.format(64 * first, 64 * waves - 64), None, waves, checks={"races"}
            )


def test_waves_that_store_the_same_value_may_each_read_it_but_not_change_it():
    lines = "v_mov_b32 v1, 8\nds_write_b32 v1, v1\nds_read_b32 v5, v1"
    launch("gfx942", lines, None, 16, checks={"races"})
    last = "v_readfirstlane_b32 s8, v0\ns_cmp_lg_u32 s8, 64\ns_cbranch_scc1 .Lend\nds_write_b32 v1, v0\n.Lend:"
    with pytest.raises(emu.EmuError, match="race"):
        launch("gfx942", f"{lines}\n{last}", None, 2, checks={"races"})


@pytest.mark.parametrize(
    ("register", "bit", "spoilt"),
    [
        (17, 0, {(3, 0), (3, 3), (3, 4)}),
        (21, 31, {(0, 3), (3, 3), (3, 19), (0, 19)}),
        (11, 15, {(3, 3)}),
    ],
    ids=["a", "b", "c"],
)
def test_one_undefined_bit_spoils_its_row_its_column_or_its_own_output(register, bit, spoilt):
    """The bit is in lane 3. Outputs are named by their register of D and their lane."""
    spoil = f"v_and_b32 v6, {1 << bit}, v50\nv_cmp_eq_u32 vcc_lo, 3, v0\nv_cndmask_b32 v{register}, 0, v6, vcc_lo"
    for number, lane in (0, 0), (0, 3), (3, 0), (3, 3), (3, 4), (0, 19), (3, 19):
        keep = f"v_cmp_eq_u32 vcc_lo, {lane}, v0\nv_cndmask_b32 v5, 0, v{8 + number}, vcc_lo"
        lines = f"{OWN}\n{FILL}\n{spoil}\n{WMMA}\n{keep}\n{STORE}"
        with (
            pytest.raises(emu.EmuError, match="v50") if (number, lane) in spoilt else nullcontext()
        ):
            launch("gfx1201", lines, np.zeros(32, "i4"), checks={"undefined"})
