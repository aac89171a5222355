"""`like=` against the instruction itself, called tile by tile."""

import numpy as np
import pytest

import emu
from emu_tests.gemm.matrices import LAYOUTS, assert_product, factors, peak_bytes
from emu_tests.helpers import assert_same_bits

MMA = "mma.sync.aligned.{}.row.col.{}"
RDNA4 = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_f16")


def chained(op, a, b, c=0, order=None):
    order = range(op.k) if order is None else order
    (m, k), n = a.shape, b.shape[1]
    rows, columns, depth = (x + -x % y for x, y in ((m, op.m), (n, op.n), (k, len(order))))
    shuffled = (np.arange(0, depth, len(order))[:, None] + order).ravel()

    def tiles(x, shape, tile):
        padded = np.zeros(shape, x.dtype)
        padded[: len(x), : x.shape[1]] = x
        if x is not c:
            padded = padded[:, shuffled] if x is a else padded[shuffled]
        cut = padded.reshape(-1, tile[0], shape[1] // tile[1], tile[1]).swapaxes(1, 2)
        return cut if op.blocks == 1 else cut[:, :, None].repeat(op.blocks, axis=2)

    c = np.full((m, n), c, op.c.dtype)
    d = tiles(c, (rows, columns), (op.m, op.n))
    left, right = tiles(a, (rows, depth), (op.m, op.k)), tiles(b, (depth, columns), (op.k, op.n))
    for step in range(depth // op.k):
        d = op(left[:, step, None], right[None, step], d)
    d = d if op.blocks == 1 else d[:, :, 0]
    return d.swapaxes(1, 2).reshape(rows, columns)[:m, :n]


@pytest.mark.parametrize(
    ("target", "types", "name"),
    [
        ("gfx1100", "f16", "v_wmma_f32_16x16x16_f16"),
        ("rdna4", "e4m3,e5m2", "v_wmma_f32_16x16x16_fp8_bf8"),
        ("gfx1201", "uint8,int8", "v_wmma_i32_16x16x16_iu8"),
        ("gfx90a", "f64", "v_mfma_f64_16x16x4f64"),
        ("gfx942", "e4m3fnuz", "v_mfma_f32_16x16x32_fp8_fp8"),
        ("gfx942", "f32", "v_mfma_f32_16x16x4_f32"),
        ("sm_80", "f32", MMA.format("m16n8k8", "f32.tf32.tf32.f32")),
        ("h100", "bf16", MMA.format("m16n8k16", "f32.bf16.bf16.f32")),
    ],
)
def test_a_target_means_its_dense_form_for_the_types(target, types, name):
    a, b = factors(types, 35, 21, 555)
    expected = chained(emu.instruction(target, name), a, b)
    for layout in "rows", "rows", "backwards":
        assert_same_bits(emu.matmul(LAYOUTS[layout](a), LAYOUTS[layout](b), like=target), expected)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("gfx1201", "v_wmma_f16_16x16x16_f16"),
        ("gfx942", "v_mfma_f32_4x4x4_16b_f16"),
        ("gfx1201", "v_swmmac_f32_16x16x32_f16"),
    ],
)
def test_an_instruction_may_be_narrow_or_in_blocks_or_sparse(target, name):
    op, (a, b) = emu.instruction(target, name), factors("f16", 19, 18, 70)
    if op.sparse:
        a[(np.arange(70) + np.arange(19)[:, None]) % 4 < 2] = 0
    c = np.linspace(-3, 3, 18).astype(op.c.dtype)
    assert_same_bits(emu.matmul(a, b, like=op, c=c), chained(op, a, b, c))


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("gfx1201", "v_swmmac_f32_16x16x32_fp8_fp8"),
        ("sm_80", "mma.sp.sync.aligned.m16n8k16.row.col.f32.tf32.tf32.f32"),
        ("sm_80", "mma.sp.sync.aligned.m16n8k64.row.col.s32.s4.s4.s32"),
    ],
)
def test_each_sparsity_in_an_order_that_spans_instructions(target, name):
    op, rng = emu.instruction(target, name), np.random.default_rng(0)
    full = emu.expand(op.a.random(0, (2, 4)), op.index.random(1, (2, 4)), op.sparsity)
    sparse = full.swapaxes(1, 2).reshape(2 * op.m, 4 * op.k)[:19]
    order = rng.permutation(2 * op.k)
    a = sparse.reshape(-1, len(order))[:, order.argsort()].reshape(sparse.shape)
    b = np.concatenate(op.b.random(2, (4,)))
    assert_same_bits(emu.matmul(a, b, like=op, k_order=order), chained(op, a, b, order=order))


def test_a_sparse_a_is_checked_in_every_call_and_never_copied_whole():
    op, (a, b) = (
        emu.instruction("gfx1201", "v_swmmac_f32_16x16x32_f16"),
        factors("f16", 900, 9, 900),
    )
    a[:, ::2] = -0.0
    out = emu.matmul(a, b, like=op)
    before = out.copy()
    assert peak_bytes(lambda: emu.matmul(a, b, out, like=op)) < a.nbytes / 3
    assert peak_bytes(lambda: emu.matmul(a[:, None], b, out[:, None], like=op)) < a.nbytes / 3
    a[0], a[899, 802] = 0, 1
    for keywords in {}, {"out": out}:
        with pytest.raises(emu.EmuError, match=r"from A\[899, 800\] on"):
            emu.matmul(a, b, like=op, **keywords)
    assert_same_bits(out, before)


def test_the_compilers_order_swaps_the_middle_quarters_on_rdna4():
    a, b = factors("f16", 35, 21, 75)
    order = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]
    expected = chained(RDNA4, a, b, order=order)
    assert (expected != emu.matmul(a, b, like="gfx1201")).any()
    for k_order in "triton", "iree", order:
        assert_same_bits(emu.matmul(a, b, like="gfx1201", k_order=k_order), expected)
    plain = emu.matmul(a, b, like="gfx1100")
    assert_same_bits(emu.matmul(a, b, like="gfx1100", k_order="triton"), plain)


def test_an_order_says_which_k_goes_where_and_may_span_instructions():
    (a, b), order = factors("f16", 35, 21, 75), list(range(48))
    for seed in range(2):  # The same list, changed in place.
        np.random.default_rng(seed).shuffle(order)
        d = emu.matmul(a, b, like=RDNA4, k_order=order)
        assert_same_bits(d, chained(RDNA4, a, b, order=order))


def test_threads_batches_and_out():
    a, b = factors("f16", 150, 600, 100)
    out = np.empty((600, 150, 2), np.float32).T
    emu.matmul(np.stack([a, -a]), b, out, threads=3, like=RDNA4)
    assert_same_bits(out, np.stack([chained(RDNA4, x, b) for x in (a, -a)]))


def test_force_scalar_runs_the_scalar_definition(monkeypatch):
    a, b = factors("int8", 19, 18, 70)
    monkeypatch.setattr("emu.matrix.kernel._simd_function", None)
    with emu.force_scalar():
        assert_product(emu.matmul(a, b, like="gfx1100"), a, b)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"like": "gfx1250"}, "no hardware arithmetic"),
        ({"like": 1201}, "like is int"),
        ({"like": emu.instruction("gfx1201", "v_wmma_f32_16x16x16_bf16")}, "A is float16"),
        ({"like": emu.instruction("gfx1201", "v_swmmac_f32_16x16x32_f16")}, "too many non-zeros"),
        ({"like": RDNA4, "k_order": [0] * 16}, "List each k from 0 to 15 once"),
        ({"like": RDNA4, "k_order": range(8)}, "has K = 16"),
        ({"like": RDNA4, "k_order": "cutlass"}, "Unknown k_order"),
        ({"like": "sm_80", "k_order": "triton"}, "only for AMD"),
        ({"like": RDNA4, "kernel": "scalar"}, "own kernel"),
        ({"like": RDNA4, "c": 0.1}, "C is 0.1"),
    ],
)
def test_an_error_names_its_cause(settings, message):
    with pytest.raises(emu.EmuError, match=message):
        emu.matmul(*factors("f16", 3, 4, 5), **settings)


def test_a_scaled_form_has_scales_of_one():
    op = emu.instruction("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4")
    a, b, ones = op.a.random(0), op.b.random(1), np.ones((16, 4))
    assert_same_bits(emu.matmul(a, b, like=op), op(a, b, scale_a=ones, scale_b=ones.T))
