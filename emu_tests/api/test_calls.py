import ml_dtypes
import numpy as np
import pytest

import emu
from emu_tests.helpers import assert_same_bits, on_registers, random_inputs

F16 = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_f16")
FP8 = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_fp8_fp8")
IU8 = emu.instruction("gfx1201", "v_wmma_i32_16x16x16_iu8")
IU4 = emu.instruction("gfx1201", "v_wmma_i32_16x16x16_iu4")
WIDE = emu.instruction("gfx1250", "v_wmma_f32_16x16x32_f16")
SPARSE = emu.instruction("gfx1201", "v_swmmac_f32_16x16x32_f16")
SCALED = emu.instruction("gfx1250", "v_wmma_scale_f32_16x16x128_f8f6f4")
FNUZ = emu.instruction("gfx942", "v_mfma_f32_16x16x32_fp8_fp8")
BLOCKS = emu.instruction("gfx942", "v_mfma_f32_4x4x4_16b_f16")
BITS = emu.instruction("sm_80", "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc")
ONE_OF_TWO = emu.instruction("sm_80", "mma.sp.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32")
ORDERED = emu.instruction(
    "sm_80", "mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.s32.s8.s8.s32"
)
NIBBLES = emu.instruction("sm_80", "mma.sp.sync.aligned.m16n8k64.row.col.s32.s4.u4.s32")
WGMMA = emu.instruction("sm_90", "wgmma.mma_async.sync.aligned.m64n48k16.f32.f16.f16")


def test_a_block_axis_stands_between_the_batch_and_the_matrices(path):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (3, 16, 4, 4)), rng.integers(-9, 9, (16, 4, 4))
    np.testing.assert_array_equal(BLOCKS(a, b, 2), a @ b + 2)


def test_lane_controls_act_as_they_do_on_registers(path):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(-9, 9, (3, 16, 4, 4)).astype(np.float16)
    expected = a[np.arange(16) // 4 * 4 + 1] @ b[(np.arange(16) + 4) % 16] + c
    for _ in range(2):
        np.testing.assert_array_equal(BLOCKS(a, b, c.astype("f"), cbsz=2, abid=1, blgp=3), expected)
    matrices = {"a": a, "b": b, "c": c}
    np.testing.assert_array_equal(on_registers(BLOCKS, matrices, "cbsz:2 abid:1 blgp:3"), expected)


@pytest.mark.parametrize(
    ("op", "neg"),
    [(WGMMA, (0, 1, 0)), (emu.instruction("gfx942", "v_mfma_f64_4x4x4_4b_f64"), (1, 0, 1))],
)
def test_neg_negates_whole_operands(op, neg, path):
    a, b, c = random_inputs(op).values()
    negated = (-x if bit else x for x, bit in zip((a, b, c), neg, strict=True))
    assert_same_bits(op(a, b, c, neg=neg), op(*negated))


@pytest.mark.parametrize(
    "op",
    [NIBBLES, emu.instruction("sm_80", "mma.sp.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32")],
)
def test_nvidias_other_sparse_patterns(op):
    rng = np.random.default_rng(0)
    full = emu.expand(rng.integers(-7, 8, op.a.shape), op.index.random(1), op.sparsity)
    b = rng.integers(16, size=op.b.shape)
    np.testing.assert_array_equal(op(full, b, -5), full @ b - 5)


def test_batch_axes_broadcast(path):
    a, b, c = F16.a.random(0, (2, 1, 3)), F16.b.random(1, (4, 1)), F16.c.random(2, (3,))
    d = F16(a, b, c)
    assert d.shape == (2, 4, 3, 16, 16)
    for i, j, k in np.ndindex(2, 4, 3):
        assert_same_bits(d[i, j, k], F16(a[i, 0, k], b[j, 0], c[k]))


def test_a_batch_longer_than_one_slice_of_time():
    a, b = IU8.a.random(0, (7, 1)), IU8.b.random(1, (333,))
    with emu.force_scalar():
        np.testing.assert_array_equal(IU8(a, b), a.astype(int) @ b.astype(int))


@pytest.mark.parametrize("threads", [None, 1, 3])
def test_threads_share_a_large_batch(threads):
    a, b = IU8.a.random(0, (23, 1)), IU8.b.random(1, (333,))
    np.testing.assert_array_equal(IU8(a, b, threads=threads), a.astype("f") @ b.astype("f"))


def test_an_empty_batch(path):
    assert F16(F16.a.random(0, (0, 3)), F16.b.random(1)).shape == (0, 3, 16, 16)


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda x: x[::-2],
        lambda x: x.swapaxes(1, 2),
        lambda x: x[:, ::-1],
        lambda x: np.asfortranarray(x),
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(">f2"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        lambda x: x.tolist(),
    ],
)
def test_memory_order_does_not_matter(rearrange, path):
    a, b = rearrange(F16.a.random(0, (4,))), F16.b.random(1)
    for _ in range(2):  # The second call skips the checks.
        assert_same_bits(F16(a, b), F16(np.array(a, np.float16, order="C"), b))


def test_a_call_leaves_its_inputs_alone():
    matrices = random_inputs(F16)
    F16(**matrices)
    for role, matrix in random_inputs(F16).items():
        assert_same_bits(matrices[role], matrix)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("op", [F16, FP8, IU8, IU4], ids=lambda op: op.a.format)
def test_wide_types_convert_if_no_value_changes(op, dtype):
    a, b = np.random.default_rng(0).integers(-8, 8, (2, 16, 16))
    np.testing.assert_array_equal(op(a.astype(dtype), b.astype(dtype), -3), a @ b - 3)


def test_a_call_is_not_taken_for_a_like_one_before_it():
    a, b = IU8.a.random(0, (2,)), IU8.b.random(1)
    wide = np.tile(b, 2)
    others = [
        b.view(np.uint8),
        b.T,
        wide[:, ::2],
        wide[:, :16],
        np.stack([b, ~b]),
        b[None],
        b.tolist(),
    ]
    for other in others:
        for given in (b, b, other):
            np.testing.assert_array_equal(IU8(a, given), a.astype(int) @ np.array(given, int))
    with pytest.raises(emu.EmuError, match="has no index operand"):
        IU8(a, b), IU8(a, b, index=b)


def test_signedness_follows_the_dtypes():
    a, b = IU8.a.random(0), IU8.b.random(1).view(np.uint8)
    np.testing.assert_array_equal(IU8(a, b), a.astype(int) @ b.astype(int))
    assert_same_bits(IU8.b.unpack(IU8.b.pack(b), signed=False), b)


def test_a_sparse_form_takes_a_full_matrix():
    matrices = random_inputs(SPARSE, batch=(2,))
    full = emu.expand(matrices["a"], matrices["index"])
    d = SPARSE(full, matrices["b"], matrices["c"])
    assert_same_bits(d, SPARSE(**matrices))
    np.testing.assert_allclose(d, full.astype(float) @ matrices["b"] + matrices["c"], atol=1e-5)


def test_an_index_is_checked_on_every_call():
    matrices = random_inputs(SPARSE)
    SPARSE(**matrices)
    matrices["index"][2, 5] = 4
    with pytest.raises(emu.EmuError, match=r"index\[2, 5\] is 4"):
        SPARSE(**matrices)


SQUARE = np.arange(256).reshape(16, 16) % 5 - 2


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        (F16, {"a": SQUARE[:8]}, r"shape \(16, 16\) after any batch axes.* \(8, 16\)"),
        (WIDE, {"b": np.zeros((16, 32))}, "Transpose it"),
        (F16, {"a": [SQUARE] * 2, "b": [SQUARE] * 3}, r"do not broadcast: A \(2,\), B \(3,\)"),
        (F16, {"a": SQUARE / 10}, r"A\[0, 0\] is -0.2, .*astype\(np.float16\)"),
        (F16, {"c": 2**53 + 1}, "C is 9007199254740993"),
        (F16, {"c": 10**30}, "real numbers"),
        (F16, {"a": SQUARE.astype(ml_dtypes.bfloat16)}, "bfloat16 never converts by itself"),
        (F16, {"a": SQUARE.astype(np.uint16)}, r"view\(np.float16\) if it holds raw bits"),
        (
            FP8,
            {"a": SQUARE.astype(ml_dtypes.float8_e4m3fnuz)},
            "float8_e4m3fnuz, but .* are OCP",
        ),
        (FP8, {"a": SQUARE + np.inf}, "is inf"),
        (IU8, {"a": SQUARE + 200}, r"astype\(np.uint8\) for unsigned"),
        (IU8, {"a": SQUARE + np.nan}, "is nan"),
        (IU4, {"a": SQUARE + 6}, "is 8, which int4 cannot hold"),
        (IU8, {"neg_lo": (1, 1, 0)}, "follows the arrays' dtypes"),
        (F16, {"a": SQUARE * 1j}, "real numbers"),
        (F16, {"a": "text"}, "real numbers"),
        (F16, {"a": [[1, 2], [3]]}, "not an array"),
        (F16, {"a": None}, "needs A"),
        (F16, {"clamp": True}, "only integer WMMA saturates"),
        (F16, {"c": 0.1}, r"become 0.1000000015. Use np.float32\(0.1\)"),
        (F16, {"threads": 0}, "threads is 0"),
        (F16, {"neg_lo": 1}, "a bit each"),
        (F16, {"clam": True}, "Did you mean clamp"),
        (IU8, {"clamp": "no"}, "clamp must be an integer"),
        (F16, {"blgp": 1}, "has no blgp"),
        (FNUZ, {"a": np.zeros((16, 32), ml_dtypes.float8_e4m3fn)}, "are FNUZ: float8_e4m3fnuz"),
        (BLOCKS, {"a": np.zeros((4, 4))}, "16 blocks go on the axis before the rows"),
        (BLOCKS, {"cbsz": 5}, "takes 0 to 4"),
        (BITS, {"a": np.full((8, 128), 2, np.uint8)}, "b1 is 0 or 1"),
        (BITS, {"clamp": True}, ".satfinite forms saturate"),
        (ORDERED, {"index": np.resize([2, 1], (16, 32))}, "Make them rising"),
        (NIBBLES, {"index": np.resize([0, 1, 2, 3], (16, 32))}, "pairs that share an index"),
        (NIBBLES, {"index": np.full((16, 32), 1)}, "Make them distinct"),
        (F16, {"index": SQUARE}, "has no index operand"),
        (F16, {"arithmetic": "exact"}, "Unknown arithmetic"),
        (WIDE, {"arithmetic": "hardware"}, "no hardware arithmetic"),
        (SCALED, {"scale_b": None}, "needs scale_b"),
        (SCALED, {"scale_a": np.full((16, 4), 3.0)}, "is 3.0, which float8_e8m0fnu cannot hold"),
        (SPARSE, {"index": None}, r"full 2:4 matrix of shape \(16, 32\)"),
        (SPARSE, {"index": SQUARE}, r"index\[0, 0\] is -2"),
        (SPARSE, {"a": np.ones((16, 32)), "index": None}, "too many non-zeros"),
    ],
)
def test_errors(op, changes, message):
    op(**random_inputs(op))  # A call that passed must not let the next one skip a check.
    with pytest.raises(emu.EmuError, match=message):
        op(**(random_inputs(op) | changes))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("op", "chunk", "message"),
    [
        (SPARSE, [0, 4], "must be from 0 to 3"),
        (ORDERED, [3, 1], "indices 3 and 1"),
        (ORDERED, [2, 2], "indices 2 and 2"),
        (NIBBLES, [0, 0, 2, 3], "share an index"),
        (NIBBLES, [1, 1, 1, 1], "Make them distinct"),
        (ONE_OF_TWO, [2], "must be from 0 to 1"),
    ],
)
def test_a_repeated_call_checks_its_last_indices(op, chunk, message, step):
    inputs = random_inputs(op)
    index = inputs["index"] = np.stack([op.index.random(seed) for seed in range(3)])[::step]
    op(**inputs)
    index[-1, -1, -len(chunk) :] = chunk
    with pytest.raises(emu.EmuError, match=message):
        op(**inputs)


@pytest.mark.parametrize("op", [F16, FP8, IU8, SPARSE])
@pytest.mark.parametrize("order", "CF")
def test_a_repeated_call_converts_and_checks_its_new_values(op, order):
    inputs = random_inputs(op)
    for seed in range(3):
        a = op.a.random(seed)
        wide = a.astype(np.float64, order=order)
        assert_same_bits(op(**inputs | {"a": wide}), op(**inputs | {"a": a}))
    wide[3, 5] = 0.1
    with pytest.raises(emu.EmuError, match=r"A\[3, 5\] is 0.1"):
        op(**inputs | {"a": wide})


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: WGMMA.b.pack(WGMMA.b.random()), "no register layout"),
        (lambda: F16.a.locate(16, 0), "row of A is 16; it must be from 0 to 15"),
        (lambda: F16.a.locate(0, -1), "column of A is -1"),
        (lambda: F16.a.locate(0, 0, block=1), "block of A is 1"),
        (lambda: F16.d.unpack(np.zeros((4, 64), np.uint32)), r"\(8, 32\)"),
        (lambda: F16.d.unpack(np.zeros((8, 32))), "32-bit words"),
        (lambda: F16.d.unpack(np.full((8, 32), 2**32)), "32-bit words"),
        (lambda: F16.d.unpack(np.zeros((8, 32), np.uint8)), "32-bit words"),
        (lambda: F16.d.unpack(np.zeros((8, 32), np.uint32), signed=False), "no unsigned form"),
    ],
)
def test_operand_errors(action, message):
    with pytest.raises(emu.EmuError, match=message):
        action()


def test_pack_and_unpack_take_batches():
    matrices = WIDE.a.random(0, (2, 3))
    registers = WIDE.a.pack(matrices)
    np.testing.assert_array_equal(registers[1, 2], WIDE.a.pack(matrices[1, 2]))
    assert_same_bits(WIDE.a.unpack(registers), matrices)
