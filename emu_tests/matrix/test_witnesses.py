"""Single dot products whose results pin one rule each, with no outside data."""

import numpy as np
import pytest

import emu
from emu_tests.helpers import bits

INF, NAN = np.inf, np.nan
F32_F16, F16_F16 = "v_wmma_f32_16x16x16_f16", "v_wmma_f16_16x16x16_f16"
F32_BF16, BF16_BF16 = "v_wmma_f32_16x16x16_bf16", "v_wmma_bf16_16x16x16_bf16"
F32_FP8, F32_BF8 = "v_wmma_f32_16x16x16_fp8_fp8", "v_wmma_f32_16x16x16_bf8_bf8"

MFMA = "v_mfma_f32_16x16x16f16"
MFMA_BF16 = "v_mfma_f32_16x16x16_bf16"
MFMA_FP8 = "v_mfma_f32_16x16x32_fp8_fp8"
MMA_F16 = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
MMA_BF16 = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
MMA_HALVES = "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"
MMA_FP8 = "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32"

WITNESSES = {
    "rdna3 complements": ("gfx1100", F32_F16, [3, 8], [8, 4], -1, 0x425C0001),
    "rdna4 does not": ("gfx1201", F32_F16, [3, 8], [8, 4], -1, 0x425C0000),
    "rdna3 cancels to a unit": (
        "gfx1100",
        F32_BF16,
        [2.0**100] * 2,
        [2.0**100, -(2.0**100)],
        0,
        0xFF800000,
    ),
    "rdna3 flushes bf16": ("gfx1100", F32_BF16, [2.0**-130], [2.0**100], 0, 0),
    "rdna4 keeps bf16": ("gfx1201", F32_BF16, [2.0**-130], [2.0**100], 0, 0x30800000),
    "a flushed factor meets inf": ("gfx1100", F32_BF16, [2.0**-130], [INF], 0, 0xFFC00000),
    "tiny c on a fine grid": ("gfx1201", F16_F16, [1024, 1.5], [1, 1], -(2.0**-24), 0x6401),
    "tiny c on rdna3": ("gfx1100", F16_F16, [1024, 1.5], [1, 1], -(2.0**-24), 0x6402),
    "tiny c on a coarse grid": ("gfx1201", F32_F16, [1, 1], [1, -1], -(2.0**-30), 0),
    "a group cuts its small product": (
        "gfx1201",
        F32_F16,
        [1, 2.0**-13, 1],
        [1, -(2.0**-13), -1],
        0,
        0xB3800000,
    ),
    "fp8 keeps 24 bits of a group": (
        "gfx1201",
        F32_FP8,
        [8, 2.0**-9, 8],
        [8, -(2.0**-9), -8],
        0,
        0xB6800000,
    ),
    "fp8 cuts the 25th": (
        "gfx1201",
        F32_FP8,
        [16, 2.0**-9, 16],
        [8, -(2.0**-9), -8],
        0,
        0xB7000000,
    ),
    "the largest fp8 significands": ("gfx1201", F32_FP8, [1.875] * 4, [-1.875] * 4, 0, 0xC1610000),
    "a grid follows the products, not the factors": (
        "gfx1201",
        F32_FP8,
        [256, 0, 1],
        [0, 256, 1],
        2.0**-23,
        0x3F800001,
    ),
    "an overflow meets a later infinity": (
        "gfx1201",
        F16_F16,
        [256, 0, 0, 0, -INF],
        [256] * 5,
        0,
        0xFE00,
    ),
    "each step narrows to f16": ("gfx1201", F16_F16, [1, 0, 0, 0, 1], [1] * 5, 2048, 0x6800),
    "f16 overflow lasts": ("gfx1201", F16_F16, [256, 0, 0, 0, -256], [256] * 5, 1, 0x7C00),
    "f16 rounds once": ("gfx1201", F16_F16, [1, 2.0**-7], [1, 2.0**-7], 2048, 0x6801),
    "bf16 truncates": ("gfx1201", BF16_BF16, [1.75], [1], 256, 0x4380),
    "bf16 keeps the sign of a cut subnormal": (
        "gfx1201",
        BF16_BF16,
        [0] * 15 + [2.0**-70],
        [0] * 15 + [-(2.0**-70)],
        0,
        0x8000,
    ),
    "a NaN factor": ("gfx1201", F32_F16, [NAN], [2], 1, 0xFFC00A3D),
    "a later step replaces a NaN": ("gfx1100", F16_F16, [NAN, 1, INF], [1, 1, 0], 1, 0xFE00),
    "opposite infinities": ("gfx1201", F32_F16, [INF], [-1], INF, 0xFFC00000),
    "opposite infinities of bf8": ("gfx1201", F32_BF8, [INF], [-1], INF, 0xFFC00A3D),
    "cdna1 rounds once": (
        "gfx908",
        MFMA,
        [2.0**15, 1, 2.0**-24],
        [2.0**9, 1, 2.0**-24],
        0,
        0x4B800001,
    ),
    "cdna2 adds in pairs": ("gfx90a", MFMA, [2.0**15, 1, 1], [2.0**9, 1, 1], 0, 0x4B800000),
    "cdna2 flushes f16": ("gfx90a", MFMA, [2.0**-15], [-4], 0, 0),
    "cdna3 pays for a tiny c": ("gfx942", MFMA, [1, 1], [1, -1], -(2.0**-60), 0xB3800000),
    "cdna3's products overflow": (
        "gfx942",
        MFMA_BF16,
        [2.0**64] * 2,
        [2.0**64, -(2.0**64)],
        0,
        0xFFC00000,
    ),
    "ampere cuts at 24 bits": (
        "sm_80",
        MMA_F16,
        [1] + [2.0**-12] * 15,
        [1] + [2.0**-13] * 15,
        0,
        0x3F800000,
    ),
    "hopper cuts at 25 bits": (
        "sm_90",
        MMA_F16,
        [1] + [2.0**-12] * 15,
        [1] + [2.0**-13] * 15,
        0,
        0x3F800003,
    ),
    "hopper widens fp8": ("sm_90", MMA_FP8, [256] + [1] * 31, [256] + [1] * 31, 0, 0x47800F80),
    "ada keeps 13 bits of fp8": (
        "sm_89",
        MMA_FP8,
        [256] + [1] * 31,
        [256] + [1] * 31,
        0,
        0x47800000,
    ),
    "cdna2 flushes a pair": (
        "gfx90a",
        "v_mfma_f32_16x16x16bf16_1k",
        [1.5 * 2.0**-63, 2.0**-63],
        [2.0**-63, -(2.0**-63)],
        2.0**-126,
        0x00800000,
    ),
    "cdna3 cuts a subnormal sum": (
        "gfx942",
        MFMA_BF16,
        [2.0**-75, 2.0**-79],
        [2.0**-75, 2.0**-79],
        0,
        0,
    ),
    "cdna3 pays for a far smaller c": (
        "gfx942",
        MFMA_BF16,
        [2.0**49] * 2,
        [2.0**49, -(2.0**49)],
        -(2.0**-94),
        0xE4800000,
    ),
    "hopper's sum outgrows 31 bits": (
        "sm_90",
        MMA_F16,
        [2047 / 1024] * 16,
        [2047 / 1024] * 16,
        1.5,
        0x4282E002,
    ),
    "widening normalises e4m3": (
        "sm_90",
        MMA_FP8.replace("e4m3.f32", "e5m2.f32"),
        [2.0**-9] * 5,
        [2.0**15, -(2.0**15), 0, 0, 2.0**-10],
        0,
        0x36000000,
    ),
    "cdna3 underflows to +0": (
        "gfx942",
        MFMA_BF16,
        [0] * 15 + [-(2.0**-80)],
        [2.0**-75] * 16,
        0,
        0,
    ),
    "cdna4 keeps 13 bits": ("gfx950", MFMA_FP8, [256, 3 / 64, -256], [1] * 3, 0, 0x3D000000),
    "cdna4 cuts towards 0": ("gfx950", MFMA_FP8, [256, -3 / 64, -256], [1] * 3, 0, 0xBD000000),
    "cdna4 groups 8 neighbours": (
        "gfx950",
        MFMA_FP8,
        [256, *[0] * 6, -256, 3 / 64],
        [1] * 9,
        0,
        0x3D400000,
    ),
    "cdna4 keeps c at 25 binades": ("gfx950", MFMA_FP8, [16], [16], -(2.0**-17), 0x437FFFFF),
    "cdna4 drops c at 26": ("gfx950", MFMA_FP8, [16], [16], -(2.0**-18), 0x43800000),
    "nvidia's f32 underflows to +0": ("sm_90", MMA_BF16, [-(2.0**-80)], [2.0**-75], 0, 0),
    "nvidia's f16 underflows to +0": ("sm_90", MMA_HALVES, [-(2.0**-14)], [2.0**-14], -0.0, 0),
    "nvidia's NaN": ("sm_80", MMA_F16, [INF], [0], 1, 0x7FFFFFFF),
    "fma runs in ascending k": (
        "gfx1250",
        "v_wmma_f32_16x16x4_f32",
        [1, 1, 2**24],
        [1, 1, 1],
        0,
        0x4B800001,
    ),
    "fma narrows once": ("gfx1250", "v_wmma_f16_16x16x32_f16", [1, 1], [1, 1], 2048, 0x6801),
    "fma has one NaN": ("gfx1250", "v_wmma_bf16_16x16x32_bf16", [-INF], [0], 1, 0x7FC0),
}


@pytest.mark.parametrize("case", WITNESSES)
def test_witness(case, path):
    target, name, row, column, c, expected = WITNESSES[case]
    op = emu.instruction(target, name)
    a, b = np.zeros(op.a.shape), np.zeros(op.b.shape)
    a[5, : len(row)], b[: len(column), 6] = row, column
    assert hex(bits(op(a, b, c))[5, 6]) == hex(expected)


@pytest.mark.parametrize(
    ("c", "to_tie", "last_kept", "even"),
    [
        (1, -3 * 2.0**-25, -32, 0x3F7FFFFE),
        (1, 2.0**-24, -31, 0x3F800000),
        (2 - 2.0**-23, 2.0**-22, -30, 0x40000000),
    ],
    ids=["a binade lost", "the same binade", "a binade gained"],
)
def test_cdna3_breaks_a_tie_only_with_32_significant_bits(c, to_tie, last_kept, even, path):
    op = emu.instruction("gfx942", MFMA_BF16)
    a, b = np.zeros(op.a.shape), np.ones(op.b.shape)
    a[:2, 0], a[:2, 1] = to_tie, [0.75 * 2.0**last_kept, 2.0**last_kept]
    assert bits(op(a, b, c))[:2, 3].tolist() == [even, even + 1]


@pytest.mark.parametrize(
    ("target", "name", "step"),
    [
        ("gfx1100", "v_wmma_i32_16x16x16_iu8", 2),
        ("gfx1100", "v_wmma_i32_16x16x16_iu4", 4),
        ("gfx1201", "v_wmma_i32_16x16x16_iu8", 8),
        ("gfx1201", "v_wmma_i32_16x16x32_iu4", 16),
        ("gfx1250", "v_wmma_i32_16x16x64_iu8", 64),
    ],
)
def test_clamp_saturates_after_each_step(target, name, step, path):
    op, top = emu.instruction(target, name), 2**31 - 1
    for k in range(1, op.k):
        a, b = np.zeros(op.a.shape, int), np.full(op.b.shape, 3)
        a[2, 0], a[2, k] = 5, -5
        assert op(a, b, top, clamp=True)[2, 7] == (top if k < step else top - 15)
    a[2, -1] = 0
    assert op(a, b, top)[2, 7] == -(2**31) + 14


def test_the_least_e8m0_scale_is_not_zero(path):
    op = emu.instruction("gfx1250", "v_wmma_scale_f32_16x16x128_f8f6f4")
    a, b = np.zeros(op.a.shape), np.zeros(op.b.shape)
    a[1, 40], b[40, 2] = 3, -5
    scale_a, scale_b = np.ones(op.scale_a.shape), np.ones(op.scale_b.shape)
    scale_a[1, 1], scale_b[1, 2] = 2.0**-127, 2.0**126
    assert op(a, b, 1, scale_a=scale_a, scale_b=scale_b)[1, 2] == -6.5


@pytest.mark.parametrize(("b_format", "expected"), [("fp8", 2**24), ("fp4", 2**24 + 2)])
def test_cdna4_takes_32_products_a_step_only_below_8_bits(b_format, expected, path):
    op = emu.instruction("gfx950", "v_mfma_f32_16x16x128_f8f6f4", a_format="fp4", b_format=b_format)
    a, b = np.zeros(op.a.shape), np.ones(op.b.shape)
    a[3, [0, 16]] = 1
    assert op(a, b, 2**24)[3, 4] == expected


def test_cdna4_aligns_c_to_scaled_products_that_cancel_but_not_to_zeros(path):
    op = emu.instruction("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4")
    a, b = np.zeros(op.a.shape), np.ones(op.b.shape)
    a[0, 32:34], scale_a = (1, -1), np.full(op.scale_a.shape, 2.0**20)
    d = op(a, b, 1 + 2**-4 + 2**-5, scale_a=scale_a, scale_b=np.ones(op.scale_b.shape))
    assert d[:2, 0].tolist() == [1 + 2**-4, 1 + 2**-4 + 2**-5]


def test_unselected_rows_of_b_are_never_read(path):
    op = emu.instruction("gfx1201", "v_swmmac_f32_16x16x32_f16")
    a, b = op.a.random(1), op.b.random(2)
    index = np.resize(np.array([1, 3], np.uint8), op.index.shape)
    clean = op(a, b, index=index)
    b[::2] = NAN
    np.testing.assert_array_equal(op(a, b, index=index), clean)
    assert np.isfinite(clean).all()
