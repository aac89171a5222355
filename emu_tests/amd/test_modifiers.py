# A case reads best on one line.
# ruff: noqa: E501
"""What surrounds an opcode, against the reference: modifiers, kinds of operands, MODE and wave sizes."""

import pytest

from emu_tests.amd.comparison import assert_agree, setting
from emu_tests.amd.reference.instruction import INLINE_FLOATS
from emu_tests.amd.test_values import examples

# A row is the targets, and a line that runs on each.
LINES = {
    "neg_and_abs": """
        gfx942 gfx1201: v_fma_f32 v2, -v4, |v6|, -|v8|
        gfx942: v_fma_f16 v2, -|v4|, -v6, |v8|
        gfx1201: v_fma_f16 v2.h, |v4.h|, -v6.l, -v8.h
        gfx1201: v_fma_f64 v[2:3], |v[6:7]|, -|v[8:9]|, -v[10:11]
        gfx1201: v_fmac_f32_e64 v2, -v4, |s8|
        gfx1201: v_cndmask_b32_e64 v2, -v4, |v6|, s8
        gfx1201: v_cmp_lt_f32_e64 s8, -v4, |v6|
        gfx1201: v_cmp_class_f64_e64 s8, -|v[4:5]|, v6
        gfx1201: v_cvt_i32_f32_e64 v2, -|v4|
        gfx1201: v_ldexp_f32 v2, -v4, v6
        gfx1201: v_rcp_f32_e64 v2, -|v4|
        gfx1201: v_pack_b32_f16 v2, -v4.h, |v6.l|
        gfx1201: v_cvt_pk_rtz_f16_f32_e64 v2, -v4, |v6|
        gfx950: v_cvt_pk_bf16_f32 v2, |v4|, -v6
        gfx1201: v_s_sqrt_f32 s8, |s12|
    """,
    "clamp_and_omod": """
        gfx942 gfx1100 gfx1201: v_add_f32_e64 v2, v4, v6 mul:2
        gfx942 gfx1201: v_mul_f32_e64 v2, v4, v6 clamp
        gfx1201: v_mul_f32_e64 v2, v4, v6 div:2
        gfx1201: v_mul_f32_e64 v2, v4, v6 mul:1
        gfx1201: v_mul_f32_e64 v2, v4, v6 div:1
        gfx1201: v_fma_f32 v2, v4, v6, v8 clamp mul:4
        gfx1201: v_max_num_f32_e64 v2, v4, v4 clamp
        gfx1201: v_add_f16_e64 v2.l, v4.l, v6.l div:2
        gfx1201: v_fma_f16 v2.h, v4.l, v6.l, v8.l clamp mul:2
        gfx1201: v_add_f64_e64 v[2:3], v[6:7], v[8:9] mul:4
        gfx1201: v_mul_f64_e64 v[2:3], v[6:7], v[8:9] clamp div:2
        gfx1201: v_cvt_f16_f32_e64 v2.l, v4 mul:2
        gfx1201: v_cvt_f32_i32_e64 v2, v4 clamp div:2
        gfx942 gfx1201: v_dot2_f32_f16 v2, v4, v6, v8 clamp
        gfx1201: v_pk_add_f16 v2, v4, v6 clamp
        gfx942: v_pk_mul_f32 v[2:3], v[6:7], v[8:9] clamp
        gfx1201: v_fma_mix_f32 v2, v4, v6, v8 op_sel_hi:[1,0,1] clamp
    """,
    "op_sel": """
        gfx942: v_fma_f16 v2, v4, v6, v8 op_sel:[1,0,1,0]
        gfx942: v_mad_u16 v2, v4, v6, v8 op_sel:[0,1,0,1]
        gfx942: v_add_i16 v2, v4, v6 op_sel:[1,0,1]
        gfx942: v_mad_i32_i16 v2, v4, v6, v8 op_sel:[1,0,0,0]
        gfx942: v_pack_b32_f16 v2, v4, v6 op_sel:[0,1,0]
        gfx950: v_ashr_pk_i8_i32 v2, v4, v6, v8 op_sel:[0,0,0,1]
        gfx942 gfx950: v_cvt_pk_fp8_f32 v2, v4, v6 op_sel:[0,0,1]
        gfx1250: v_cvt_f32_fp8_e64 v2, v4 byte_sel:1
        gfx1201: v_cvt_f32_bf8_e64 v2, v4 byte_sel:2
        gfx1250: v_cvt_f16_bf8_e64 v2.h, v4 byte_sel:3
        gfx1250: v_cvt_f16_fp8_e64 v2, v4 op_sel:[0,1]
        gfx1250: v_cvt_f32_fp8_e64 v2, v4 byte_sel:3 clamp
        gfx1250: v_cvt_pk_fp8_f32 v2.h, v4, v6 clamp
        gfx1250: v_cvt_sr_fp8_f32 v2, v4, v6 byte_sel:1 clamp
        gfx1201: v_cvt_sr_bf8_f32 v2, -v4, v6 byte_sel:2
        gfx942: v_cvt_sr_fp8_f32 v2, v4, v6 op_sel:[0,0,1,1]
        gfx950: v_cvt_sr_f16_f32 v2, v4, v6 op_sel:[0,0,1]
        gfx950: v_cvt_scalef32_sr_pk_fp4_f16 v2, v4, v6, v8 op_sel:[0,0,1,0]
        gfx950: v_cvt_scalef32_f32_fp8 v2, v4, v6 op_sel:[1,0,0]
        gfx950: v_cvt_scalef32_f16_bf8 v2, v4, v6 op_sel:[0,1,1]
        gfx950: v_cvt_scalef32_pk_f16_fp8 v2, v4, v6 op_sel:[1,0,0]
        gfx950: v_cvt_scalef32_pk_f32_fp4 v[2:3], v6, v8 op_sel:[1,1,0]
        gfx950: v_cvt_scalef32_pk_bf16_fp4 v2, v4, v6 op_sel:[0,1,0]
        gfx950: v_cvt_scalef32_pk_fp8_f32 v2, v4, v6, v8 op_sel:[0,0,0,1]
        gfx950: v_cvt_scalef32_pk_bf8_f16 v2, v4, v6 op_sel:[0,0,1]
        gfx950: v_cvt_scalef32_pk_fp4_f32 v2, v4, v6, v8 op_sel:[0,0,1,0]
        gfx950: v_cvt_scalef32_pk_fp4_bf16 v2, v4, v6 op_sel:[0,0,0,1]
        gfx1250: v_cvt_scale_pk8_bf16_fp4 v[2:5], v8, v10 scale_sel:2
        gfx1250: v_cvt_scale_pk16_f16_fp6 v[2:9], v[12:14], v16 scale_sel:2
    """,
    "true16": """
        gfx1100: v_add_nc_u16 v2.h, v4.l, v6.h
        gfx1100: v_sub_f16_e32 v2.l, v2.h, v4.l
        gfx1201: v_fmac_f16_e32 v2.h, v4.h, v6.l
        gfx1201: v_mov_b16_e32 v2.h, v2.l
        gfx1201: v_swap_b16 v2.h, v4.l
        gfx1201: v_swap_b16 v2.l, v2.h
        gfx1201: v_cndmask_b16 v2.h, v4.h, v6.l, s8
        gfx1201: v_cmp_gt_i16_e32 vcc_lo, v4.h, v6.h
        gfx1201: v_cvt_f32_f16_e32 v2, v4.h
        gfx1201: v_cvt_f16_f32_e32 v2.h, v4
        gfx1201: v_cvt_pk_f32_fp8_e32 v[2:3], v6.h
        gfx1201: v_cvt_pk_bf8_f32 v2.h, v4, v6
        gfx1201: v_dot2_f16_f16 v2.h, v4, v6, v8.h
    """,
    "packed": """
        gfx942 gfx1201: v_pk_fma_f16 v2, v4, v6, v8 op_sel:[1,0,1] op_sel_hi:[0,0,1] neg_lo:[1,0,0] neg_hi:[0,0,1]
        gfx1201: v_pk_add_f16 v2, v2, v4 op_sel:[1,0] op_sel_hi:[0,1] neg_lo:[0,1] neg_hi:[1,0]
        gfx1201: v_pk_sub_u16 v2, v2, v4 op_sel:[1,0] op_sel_hi:[0,0]
        gfx1201: v_pk_lshlrev_b16 v2, v4, v2 op_sel_hi:[0,0]
        gfx1250: v_pk_fma_bf16 v2, v4, v6, v8 op_sel:[0,1,0] neg_hi:[1,0,0]
        gfx942 gfx1250: v_pk_fma_f32 v[2:3], v[2:3], v[6:7], v[8:9] op_sel:[1,0,1] op_sel_hi:[0,1,1] neg_lo:[0,1,0] neg_hi:[0,0,1]
        gfx942 gfx1250: v_pk_add_f32 v[2:3], s[8:9], v[6:7] op_sel:[0,1]
        gfx942: v_pk_mov_b32 v[2:3], v[2:3], v[2:3] op_sel:[1,0]
        gfx942: v_pk_mov_b32 v[2:3], v[6:7], s[8:9] op_sel:[0,1]
        gfx942 gfx1201: v_fma_mix_f32 v2, -v4, v6, |v8| op_sel:[1,0,0] op_sel_hi:[1,0,1]
        gfx1201: v_fma_mixlo_f16 v2, v4, -|v6|, v8 op_sel:[0,1,0] op_sel_hi:[1,1,0]
        gfx942: v_fma_mixhi_f16 v2, v4, v6, v8 op_sel:[0,0,1] op_sel_hi:[1,1,1]
        gfx1250: v_fma_mix_f32_bf16 v2, v4, v6, v8 op_sel:[0,1,0] op_sel_hi:[1,1,0]
        gfx942 gfx1201: v_dot2_f32_f16 v2, v4, v6, v8 neg_lo:[1,0,0] neg_hi:[0,1,0]
        gfx1201: v_dot4_i32_iu8 v2, v4, v6, v8 neg_lo:[1,0,0]
        gfx1100: v_dot8_i32_iu4 v2, v4, v6, v8 neg_lo:[0,1,0]
        gfx1100: v_dot4_i32_iu8 v2, v4, v6, v8 neg_lo:[1,1,0] clamp
    """,
    "sdwa": """
        gfx942: v_add_u32_sdwa v2, sext(v4), v6 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_2 src1_sel:WORD_0
        gfx942: v_sub_u32_sdwa v2, v4, sext(v6) dst_sel:BYTE_1 dst_unused:UNUSED_SEXT src0_sel:BYTE_3 src1_sel:WORD_1
        gfx942: v_or_b32_sdwa v2, s8, v6 dst_sel:BYTE_2 dst_unused:UNUSED_PAD src0_sel:BYTE_1 src1_sel:DWORD
        gfx942: v_mul_i32_i24_sdwa v2, sext(v4), v6 dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:BYTE_0 src1_sel:WORD_1
        gfx942: v_add_u16_sdwa v2, v4, sext(v6) dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:DWORD src1_sel:BYTE_3
        gfx942: v_ashrrev_i16_sdwa v2, v4, sext(v6) dst_sel:BYTE_3 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_0 src1_sel:BYTE_1
        gfx942: v_mul_f16_sdwa v2, -v4, |v6| clamp dst_sel:WORD_0 dst_unused:UNUSED_PRESERVE src0_sel:WORD_1 src1_sel:WORD_0
        gfx942: v_cvt_f32_f16_sdwa v2, v4 dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:WORD_1
        gfx942: v_cvt_f32_i32_sdwa v2, sext(v4) dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:BYTE_1
        gfx942: v_cvt_f16_f32_sdwa v2, v4 dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:DWORD
        gfx942: v_cvt_f32_fp8_sdwa v2, v4 src0_sel:BYTE_2
        gfx942: v_cvt_pk_f32_bf8_sdwa v[2:3], v6 src0_sel:WORD_1
        gfx942: v_cmp_lt_i32_sdwa s[8:9], sext(v4), v6 src0_sel:WORD_0 src1_sel:BYTE_3
        gfx942: v_addc_co_u32_sdwa v2, vcc, sext(v4), v6, vcc dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:BYTE_0 src1_sel:WORD_1
    """,
    "vopd": """
        gfx1100 gfx1201: v_dual_mov_b32 v2, v3 :: v_dual_add_nc_u32 v3, v4, v2
        gfx1100: v_dual_fmac_f32 v2, v4, v9 :: v_dual_cndmask_b32 v5, v2, v6
        gfx1201: v_dual_fmaak_f32 v2, v4, v6, 0xc0490fdb :: v_dual_fmamk_f32 v7, v5, 0xc0490fdb, v9
        gfx1201: v_dual_subrev_f32 v2, s8, v5 :: v_dual_lshlrev_b32 v5, 3, v2
        gfx1201: v_dual_max_num_f32 v2, v4, v6 :: v_dual_mul_dx9_zero_f32 v7, v5, v9
        gfx1201: v_dual_dot2acc_f32_f16 v2, v4, v6 :: v_dual_dot2acc_f32_bf16 v7, v5, v9
        gfx1201: v_dual_add_f32 v2, v4, v5 :: v_dual_dot2acc_f32_f16 v5, v2, v6
        gfx1201: v_dual_dot2acc_f32_f16 v5, v2, v6 :: v_dual_add_f32 v2, v4, v5
        gfx1250: v_dual_fma_f64 v[2:3], -v[4:5], v[8:9], v[12:13] :: v_dual_sub_nc_u32 v6, v2, v3
        gfx1250: v_dual_cndmask_b32 v2, v4, v6, s8 :: v_dual_bitop2_b32 v7, v5, v9 bitop3:0x34
    """,
    "operands": """
        gfx942: v_sub_u32_e32 v2, s8, v4
        gfx1201: v_fma_f32 v2, s8, v4, -s12
        gfx1201: v_add_f16_e64 v2.l, v4.l, s8
        gfx1201: v_pk_add_i16 v2, s8, v4 op_sel:[1,0]
        gfx1201: v_add_f64_e64 v[2:3], v[6:7], -s[8:9]
        gfx1201: v_lshlrev_b64_e64 v[2:3], v6, s[8:9]
        gfx1201: v_mad_co_u64_u32 v[2:3], null, v2, v3, v[2:3]
        gfx1201: v_add_co_u32 v2, null, v2, v2
        gfx1201: v_add_nc_u32_e32 v2, null, v4
        gfx1201: v_xor_b32_e32 v2, vcc_hi, v4
        gfx1201: v_xor_b32_e32 v2, m0, v4
        gfx942: v_addc_co_u32_e32 v2, vcc, v4, v2, vcc
        gfx1201: v_sub_co_ci_u32_e32 v2, vcc_lo, v4, v6, vcc_lo
        gfx1201: v_add_co_ci_u32_e64 v2, s8, s8, v6, s12
        gfx942: v_cndmask_b32_e32 v2, v4, v6, vcc
        gfx942: v_cmpx_le_f32_e32 vcc, v4, v6
        gfx1201: v_cmp_ne_u32_e32 vcc_lo, s8, v6
        gfx1201: v_div_scale_f32 v2, vcc_lo, v4, v4, v6
        gfx942: v_div_scale_f64 v[2:3], vcc, v[8:9], v[6:7], v[8:9]
        gfx942: s_andn2_b64 exec, exec, vcc
        gfx942: s_and_saveexec_b64 s[8:9], s[8:9]
        gfx1201: s_xor_b32 vcc_lo, s8, exec_lo
        gfx1201: s_addc_u32 s8, s8, s8
        gfx1201: s_and_b32 null, s8, s12
    """,
    "constants": """
        gfx942 gfx1201: v_add_u32_e32 v2, -16, v4
        gfx1201: v_xor_b32_e32 v2, 64, v4
        gfx1201: v_xor_b32_e32 v2, -4.0, v4
        gfx1201: v_sub_nc_u32_e32 v2, 0x87654321, v4
        gfx1201: v_mul_i32_i24_e32 v2, -3, v4
        gfx1201: v_add_f32_e32 v2, 5, v4
        gfx1201: v_mul_f32_e32 v2, 0xc0490fdb, v4
        gfx942: v_add_u16_e32 v2, -7, v4
        gfx1201: v_add_nc_u16 v2.l, 0xfedc, v4.l
        gfx1201: v_add_f16_e32 v2.l, 0xc248, v4.l
        gfx1201: v_add_f16_e32 v2.l, 3, v4.l
        gfx1201: v_add_f64_e32 v[2:3], 0xc00921fb, v[6:7]
        gfx1201: v_add_f64_e32 v[2:3], 7, v[6:7]
        gfx1250: v_add_f64_e32 v[2:3], 0xc00921fb54442d18, v[6:7]
        gfx1250: v_add_nc_u64_e32 v[2:3], 0x123456789abcdef0, v[6:7]
        gfx1201: v_cmp_lt_i64_e32 vcc_lo, -5, v[6:7]
        gfx1201: v_lshrrev_b64 v[2:3], v6, 0x87654321
        gfx1201: v_lshrrev_b64 v[2:3], v6, 1.0
        gfx942 gfx1201: v_pk_add_f16 v2, 2.0, v4
        gfx1201: v_pk_mul_f16 v2, v4, -0.5 op_sel_hi:[1,0]
        gfx1201: v_pk_add_f16 v2, 0xc2483555, v4
        gfx1201: v_pk_add_u16 v2, -3, v4
        gfx1201: v_pk_add_u16 v2, 5, v4
        gfx1201: v_pk_sub_i16 v2, 0x8765fedc, v4 op_sel:[1,0]
        gfx1250: v_pk_add_bf16 v2, v4, 1.0 op_sel:[0,1]
        gfx1250: v_pk_mul_bf16 v2, v4, 0.15915494
        gfx1250: v_fma_mix_f32_bf16 v2, v4, 2.0, v6 op_sel:[0,1,0] op_sel_hi:[1,1,0]
        gfx1250: v_pk_add_f32 v[2:3], v[6:7], 0xc0490fdb
        gfx942 gfx1100: v_pk_fmac_f16 v2, -4.0, v4
        gfx1100: v_pk_fmac_f16 v2, 0x3c00, v4
        gfx1100: v_dot2acc_f32_f16 v2, 2.0, v4
        gfx942: v_dot2c_f32_f16 v2, 2.0, v4
        gfx1201: v_dot2_f32_f16 v2, v4, -0.5, v6
        gfx1201: v_dot2_f32_bf16 v2, v4, -0.5, v6
        gfx1201: v_dot2_f16_f16 v2.l, 4.0, v4, 1.0
        gfx942: v_pack_b32_f16 v2, v4, 2.0
        gfx1201: v_cmp_lt_i64_e32 vcc_lo, 0x87654321, v[6:7]
        gfx1201: s_xor_b64 s[8:9], s[12:13], -100
        gfx942: v_pk_mul_f32 v[2:3], v[6:7], 4.0 op_sel_hi:[1,0]
        gfx1201: v_fma_mix_f32 v2, v4, 2.0, v6 op_sel_hi:[1,1,0]
        gfx1201: v_fma_mix_f32 v2, v4, -0.5, v6 op_sel_hi:[1,0,0]
        gfx1201: s_add_co_i32 s8, s12, -16
        gfx1201: s_and_b64 s[8:9], s[12:13], -2
        gfx1201: s_xor_b64 s[8:9], s[12:13], 0x87654321
        gfx1201: s_mov_b64 s[8:9], 0.5
        gfx1250: s_mov_b64 s[8:9], 0x123456789abcdef0
        gfx1201: s_mul_f16 s8, s12, -2.0
        gfx1201: s_add_f32 s8, s12, 0xc0490fdb
        gfx1100: s_cmpk_lt_u32 s8, 0x7fff
        gfx1100: s_addk_i32 s8, 0x7fff
    """,
}
FLOAT_OPCODES = """
    v_add_f16 v_add_f32 v_add_f64 v_mul_f16 v_mul_f32 v_mul_f64 v_fma_f16 v_fma_f32 v_fma_f64 v_pk_fma_f16
    v_cvt_f16_f32 v_cvt_f32_f16 v_cvt_f32_f64 v_cvt_f64_f32 v_ldexp_f32 v_div_fmas_f32
""".split()  # noqa: SIM905


def rows(text):
    for row in text.strip().splitlines():
        targets, line = row.split(": ", 1)
        yield from ((setting(target), line) for target in targets.split())


@pytest.mark.parametrize("group", LINES)
def test_lines_give_the_references_results(group):
    assert_agree(rows(LINES[group]))


def test_every_inline_float_at_every_width():
    moves = (
        "v_mul_f16_e32 v2.l, {}, v4.l",
        "v_mul_f32_e32 v2, {}, v4",
        "v_mul_f64_e32 v[2:3], {}, v[6:7]",
    )
    assert_agree(
        (setting("gfx1201"), line.format(x)) for line in moves for x in sorted(INLINE_FLOATS)
    )


def test_clamp_saturates_integers():
    names = """
        v_add_u16 v_sub_i16 v_subrev_u16 v_add_nc_u32 v_sub_nc_u32 v_subrev_nc_u32 v_add_nc_i32 v_sub_nc_i32
        v_add_nc_u64 v_sub_nc_u64 v_add_co_u32 v_sub_co_ci_u32 v_mul_u32_u24 v_mul_i32_i24 v_mad_u16 v_mad_i16
        v_mad_u32_u16 v_mad_i32_i16 v_mad_u32_u24 v_mad_i32_i24 v_pk_add_u16
        v_pk_sub_i16 v_pk_mad_i16 v_sad_u8 v_sad_u16 v_sad_u32 v_msad_u8 v_dot2_u32_u16
        v_pk_mul_lo_u16 v_sad_hi_u8 v_qsad_pk_u16_u8 v_mqsad_u32_u8 v_mad_u64_u32 v_mad_i64_i32 v_mad_nc_i64_i32
        v_dot2_i32_i16 v_dot4_u32_u8 v_dot8_i32_i4
    """
    assert_agree((where, f"{line} clamp") for where, line in examples(names.split()))


def test_truth_tables():
    line = "v_bitop3_b32 v2, v4, v6, v8 bitop3:{}"
    assert_agree((setting("gfx950"), line.format(x)) for x in (0, 0x01, 0x62, 0xCA, 0x96, 0xFF))


def test_which_16_bit_results_keep_the_other_half_on_gfx9():
    names = """
        v_add_f16 v_max_f16 v_ldexp_f16 v_rcp_f16 v_cvt_f16_f32 v_cvt_i16_f16 v_lshlrev_b16 v_mul_lo_u16
        v_min_i16 v_sat_pk_u8_i16 v_fma_f16 v_med3_f16 v_div_fixup_f16 v_fma_mixlo_f16 v_mad_i16 v_max3_u16
        v_bitop3_b16 v_ashr_pk_u8_i32 v_cvt_pk_bf8_f32
    """
    assert_agree(examples(names.split(), setting("gfx950")))


def test_gfx942_has_its_own_8_bit_floats():
    names = [
        f"v_cvt_{x}".replace("_8", f"_{t}8")
        for x in ("f32_8", "pk_f32_8", "pk_8_f32", "sr_8_f32")
        for t in ("fp", "bf")
    ]
    assert_agree(examples(names, setting("gfx942")))


def test_names_that_mean_something_else_on_another_target():
    assert_agree(examples(["v_dot4_i32_i8", "v_dot8_i32_i4", "v_mad_u64_u32"], setting("gfx1100")))


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_wave64(target):
    names = """
        v_add_f32 v_fma_f64 v_mul_lo_u16 v_pk_add_f16 v_cndmask_b32 v_cmp_lt_f32 v_cmpx_ge_u64 v_cmpx_class_f16
        v_add_co_u32 v_mad_i64_i32 v_div_scale_f32 v_div_fmas_f32 v_swap_b32
    """
    carry = "v_subb_co_u32" if target == "gfx942" else "v_sub_co_ci_u32"
    assert_agree(examples([*names.split(), carry], setting(target, 64)))


def subnormal_lines(where):
    names = "v_max_f32 v_min_f16 v_cmp_eq_f32 v_cmp_lt_f64 v_floor_f32 v_frexp_exp_i32_f32 v_div_scale_f32 v_div_fixup_f32"
    names += " v_ldexp_f64 v_pack_b32_f16 v_cvt_pk_rtz_f16_f32 v_fma_mixlo_f16"
    return examples([*FLOAT_OPCODES, *names.split(), "v_mov_b32", "v_cmp_class_f32"], where)


@pytest.mark.parametrize(("single", "other"), [(0, 3), (1, 2), (2, 1), (3, 0)])
def test_mode_flushes_subnormals(single, other):
    where = setting("gfx1201", float_denorm_mode_32=single, float_denorm_mode_16_64=other)
    assert_agree(subnormal_lines(where), at_run_time=single in (1, 2))


@pytest.mark.parametrize("at_run_time", [False, True])
@pytest.mark.parametrize(("ieee", "dx10", "denormals"), [(0, 0, 0), (0, 1, 3), (1, 0, 0)])
def test_mode_decides_what_omod_and_clamp_do_before_gfx12(ieee, dx10, denormals, at_run_time):
    where = setting("gfx1100", ieee_mode=ieee, dx10_clamp=dx10, float_denorm_mode_32=denormals)
    lines = (
        "v_add_f32_e64 v2, v4, v6 mul:2",
        "v_mul_f32_e64 v2, v4, v6 clamp div:2",
        "v_pk_add_f16 v2, v4, v6 clamp",
        "v_fma_dx9_zero_f32 v2, v4, v6, v8 mul:4",
    )
    assert_agree([(where, line) for line in lines], at_run_time)


@pytest.mark.parametrize("at_run_time", [False, True])
def test_fp16_overflow_saturates_what_is_finite(at_run_time):
    where = setting("gfx1201", fp16_overflow=1)
    names = "v_add_f16 v_pk_mul_f16 v_fma_mixlo_f16 v_cvt_f16_f32 v_cvt_f16_u16 v_cvt_pk_fp8_f32 v_cvt_pk_bf8_f32 v_mul_f32"
    names += " v_rcp_f16 v_log_f16 v_cvt_sr_fp8_f32"
    assert_agree(
        [*examples(names.split(), where), (where, "v_add_f16_e64 v2.l, v4.l, v6.l mul:4")],
        at_run_time,
    )


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_fp16_overflow_saturates_an_infinity_in_8_bits_on_cdna(target):
    names = ["v_cvt_pk_fp8_f32", "v_cvt_pk_bf8_f32", "v_cvt_f16_f32"]
    if target == "gfx950":
        names += ["v_cvt_scalef32_pk_bf8_f16", "v_cvt_pk_bf16_f32"]
    assert_agree(examples(names, setting(target, fp16_overflow=1)), at_run_time=True)


@pytest.mark.parametrize(
    ("single", "other", "denormals"), [(1, 2, 3), (2, 3, 0), (3, 1, 3), (0, 0, 3)]
)
def test_mode_rounds_in_each_direction(single, other, denormals):
    """Every bit of MODE is written at run time, so all the cases share their handlers."""
    where = setting(
        "gfx1201",
        float_round_mode_32=single,
        float_round_mode_16_64=other,
        float_denorm_mode_32=denormals,
        float_denorm_mode_16_64=denormals,
        fp16_overflow=int(single == 3),
    )
    names = """
        v_subrev_f32 s_add_f32 v_fma_mixlo_f16 v_fma_mix_f32 v_fma_dx9_zero_f32 v_cvt_f32_u32 v_cvt_f16_i16
        v_ldexp_f64 v_fract_f32 v_fract_f16 v_fract_f64 v_cvt_pk_u8_f32 v_div_fmas_f64 v_div_fixup_f32 v_div_fixup_f64
        v_sqrt_f16 v_cvt_pk_fp8_f32
    """
    lines = examples([*FLOAT_OPCODES, *names.split()], where)
    assert_agree([*lines, (where, "v_add_f32_e64 v2, v4, v6 mul:4")], at_run_time="from_a_register")


def test_the_descriptor_sets_the_rounding():
    where = setting("gfx90a", float_round_mode_32=2, float_round_mode_16_64=1)
    assert_agree(examples(["v_mad_f32", "v_add_f16"], where))


@pytest.mark.parametrize("ieee", [0, 1])
def test_ieee_mode_makes_signalling_nans_win_before_gfx12(ieee):
    names = (
        "v_min_f32 v_max_f16 v_max_f64 v_min3_f16 v_max3_f32 v_med3_f32 v_minmax_f32 v_pk_max_f16"
    )
    assert_agree(examples(names.split(), setting("gfx1100", ieee_mode=ieee)))
