"""The forms that these tests share, so that few kernels are compiled."""

import re

import pytest

import emu

KINDS = [
    *("output map", "input map", "replication", "half select", "wrong target", "packing"),
    *("signedness", "overflow", "fp8 dialect", "sparse index", "block scale", "lane modifier"),
    *("tile edge", "precision", "wrong instruction"),
]


def mma(target, name):
    shape, _, types = name.partition(" ")
    family, _, shape = shape.rpartition(".")
    return emu.instruction(target, f"mma.{family and 'sp.'}sync.aligned.{shape}.row.col.{types}")


RDNA3 = emu.instruction("gfx1100", "v_wmma_f32_16x16x16_f16")
RDNA3_HALF = emu.instruction("gfx1100", "v_wmma_f16_16x16x16_f16")
RDNA4 = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_f16")
RDNA4_HALF = emu.instruction("gfx1201", "v_wmma_f16_16x16x16_f16")
RDNA4_BF16 = emu.instruction("gfx1201", "v_wmma_bf16_16x16x16_bf16")
RDNA4_FP8 = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_fp8_fp8")
RDNA4_INT8 = emu.instruction("gfx1201", "v_wmma_i32_16x16x16_iu8")
RDNA4_INT4 = emu.instruction("gfx1201", "v_wmma_i32_16x16x32_iu4")
RDNA4_SPARSE = emu.instruction("gfx1201", "v_swmmac_f32_16x16x32_f16")
CDNA2 = emu.instruction("gfx90a", "v_mfma_f32_16x16x16f16")
CDNA3 = emu.instruction("gfx942", "v_mfma_f32_16x16x16_f16")
CDNA3_FP8 = emu.instruction("gfx942", "v_mfma_f32_16x16x32_fp8_fp8")
CDNA3_BLOCKS = emu.instruction("gfx942", "v_mfma_f32_16x16x4_4b_f16")
CDNA3_F64 = emu.instruction("gfx942", "v_mfma_f64_16x16x4_f64")
CDNA4_SCALED = emu.instruction("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4")
CDNA5 = emu.instruction("gfx1250", "v_wmma_f32_16x16x32_bf16")
CDNA5_SCALED = emu.instruction("gfx1250", "v_wmma_scale_f32_16x16x128_f8f6f4", a_format="fp4")
AMPERE = mma("sm_80", "m16n8k16 f32.f16.f16.f32")
AMPERE_HALF = mma("sm_80", "m16n8k16 f16.f16.f16.f16")
AMPERE_TF32 = mma("sm_80", "m16n8k8 f32.tf32.tf32.f32")
AMPERE_INT8 = mma("sm_80", "m16n8k32 satfinite.s32.s8.s8.s32")
AMPERE_INT4 = mma("sm_80", "m16n8k32 s32.s4.s4.s32")
AMPERE_SPARSE = mma("sm_80", "sp.m16n8k32 f32.f16.f16.f32")
ADA_FP8 = mma("sm_89", "m16n8k32 f32.e4m3.e4m3.f32")
HOPPER = mma("sm_90", "m16n8k16 f32.f16.f16.f32")


def on(*ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: f"{op.target}-{op.name}")


def message(kind, check, *arguments, **keywords):
    """The failure's text, which must name this kind, or None, and no other."""
    with pytest.raises(AssertionError) as caught:
        check(*arguments, **keywords)
    text = str(caught.value)
    named = [x for x in KINDS if x in re.sub(r"\s+", " ", text)]
    assert named == ([kind] if kind else []), text
    return text if kind is None else " ".join(text.split())
