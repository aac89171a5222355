"""Each kind of fault is planted, and must be named alone."""

import ml_dtypes
import numpy as np
import pytest

import emu
from emu.testing import assert_mma
from emu_tests.helpers import loaded_wave, on_registers, random_inputs
from emu_tests.testing import forms
from emu_tests.testing.forms import message, on

DENSE = on(forms.RDNA3, forms.RDNA4, forms.CDNA3, forms.CDNA5, forms.AMPERE, forms.RDNA4_INT8)
SPARSE = on(forms.RDNA4_SPARSE, forms.AMPERE_SPARSE)
SCALED = on(forms.CDNA4_SCALED, forms.CDNA5_SCALED)


def named(kind, op, d, inputs, **keywords):
    return message(kind, assert_mma, op, d, **inputs, **keywords)


def planted(kind, op, **changes):
    """The message for a lowering that hands the instruction changed operands."""
    inputs = random_inputs(op)
    d = op(**inputs | {role: change(inputs[role]) for role, change in changes.items()})
    text = named(kind, op, d, inputs)
    assert named(kind, op, op.d.pack(d), inputs) == text
    return text


def in_registers(operand, change):
    return lambda matrix: operand.unpack(change(operand.pack(matrix)))


@on(forms.RDNA3_HALF, forms.RDNA4_SPARSE, forms.CDNA3_BLOCKS, forms.CDNA3_F64, forms.CDNA5_SCALED)
def test_registers_pass_and_one_flipped_bit_fails_when_exact(op):
    inputs = random_inputs(op)
    d = op(**inputs)
    registers = op.d.pack(d)
    assert_mma(op, registers, **inputs, exact=True)
    registers[0, 5] ^= 1
    assert_mma(op, registers, **inputs)
    assert "1 of" in named(None, op, registers, inputs, exact=True)


@on(forms.RDNA3, forms.CDNA3_BLOCKS, forms.AMPERE, forms.RDNA4_SPARSE, forms.RDNA4_INT8)
def test_a_transposed_result(op):
    inputs = random_inputs(op)
    d = op(**inputs).mT.reshape(op.d.shape)
    assert "transposed" in named("output map", op, d, inputs)


@pytest.mark.parametrize("pair", [(forms.RDNA3, forms.RDNA4), (forms.RDNA4, forms.RDNA3)])
def test_a_result_read_with_another_generations_map(pair):
    op, other = pair
    inputs = random_inputs(op)
    d = other.d.unpack(op.d.pack(op(**inputs)))
    assert f"read as on {other.target}" in named("output map", op, d, inputs)
    d = op(**inputs | {"c": op.c.unpack(other.c.pack(inputs["c"]))})
    assert "C went the same way" in named("output map", op, other.d.unpack(op.d.pack(d)), inputs)


@DENSE
def test_a_result_in_any_other_order(op):
    inputs, rng = random_inputs(op), np.random.default_rng(1)
    d = op(**inputs)
    assert "row 1 holds row 2" in named("output map", op, d[[0, 2, 1, *range(3, 16)]], inputs)
    named("output map", op, rng.permutation(d.ravel()).reshape(d.shape), inputs)


@DENSE
def test_k_orders_that_disagree(op):
    order = np.random.default_rng(2).permutation(op.k)
    text = planted("input map", op, a=lambda a: a[:, order])
    assert f"A's k={order[0]} meets B's k=0" in text
    k = np.arange(op.k)
    swapped = (k & ~12) | ((k >> 1) & 4) | ((k << 1) & 8)
    assert "A's k=8 meets B's k=4" in planted("input map", op, b=lambda b: b[swapped])


def test_k_orders_that_disagree_in_every_block():
    assert "disagree" in planted("input map", forms.CDNA3_BLOCKS, a=lambda a: a[..., [1, 2, 0, 3]])


@DENSE
def test_rows_loaded_twice(op):
    text = planted("input map", op, a=lambda a: a[np.arange(16) % 8])
    assert "A rows 8-15" in text


@DENSE
def test_a_dropped_k(op):
    text = planted("input map", op, b=lambda b: b * (np.arange(op.k) != 5)[:, None])
    assert "k 5 were never added" in text


def test_two_registers_of_a_fragment_exchanged():
    op = forms.AMPERE
    text = planted("input map", op, a=in_registers(op.a, lambda x: x[[0, 2, 1, 3]]))
    assert "A[0, 8] (register 2, lane 0, bits 15:0) holds A[8, 0]" in text


def test_an_identity_a_shows_the_output_map():
    b = np.arange(256).reshape(16, 16)
    d = forms.RDNA4.d.unpack(forms.RDNA3.d.pack(forms.RDNA3(np.eye(16), b)))
    named("output map", forms.RDNA3, d, {"a": np.eye(16), "b": b})


@pytest.mark.parametrize("lanes", [32, 64])
def test_replication(lanes):
    op = emu.instruction("gfx1100", forms.RDNA3.name, lanes)
    inputs = random_inputs(op)
    d, a = op.d.pack(op(**inputs)), op.a.pack(inputs["a"])
    d[:, 16:], a[:, 16:] = op.c.pack(inputs["c"])[:, 16:], 0
    assert f"lanes 16-{lanes - 1}" in named("replication", op, d, inputs)
    assert "lanes 0 and 16" in named("replication", op, d, inputs | {"a": a})


def test_the_other_half_of_a_register():
    op = forms.RDNA3_HALF
    inputs = random_inputs(op)
    registers = op.d.pack(op(**inputs))
    assert "Yours are in bits 31:16" in named("half select", op, (registers << 16) | 0x1234, inputs)
    assert "came from bits 31:16" in named("half select", op, op.d.unpack(registers >> 16), inputs)


@on(forms.RDNA4_HALF, forms.AMPERE_HALF)
def test_halves_of_the_result_swapped(op):
    inputs = random_inputs(op)
    registers = op.d.pack(op(**inputs))
    named("half select", op, (registers << 16) | (registers >> 16), inputs)


def test_a_factor_laid_out_for_another_generation():
    op = forms.RDNA4
    text = planted("wrong target", op, a=lambda a: op.a.unpack(forms.RDNA3.a.pack(a)[:4]))
    assert "gfx1100" in text


@pytest.mark.parametrize(
    ("op", "role", "shape", "fits"),
    [
        (forms.RDNA4, "d", (4, 64), "gfx1201 wave64"),
        (forms.RDNA4_HALF, "d", (8, 32), "gfx1100 wave32"),
        (forms.RDNA4, "a", (8, 32), "gfx1100 wave32"),
        (forms.CDNA3, "d", (8, 32), "gfx1201 wave32"),
        (forms.CDNA3, "d", (32, 32), "32x32"),
        (forms.AMPERE, "d", (2, 32), "f16"),
    ],
)
def test_a_wrong_shape_is_told_where_it_fits(op, role, shape, fits):
    inputs = random_inputs(op)
    inputs = {"d": op(**inputs), **inputs, role: np.ones(shape, np.uint32)}
    assert fits in message("wrong target", assert_mma, op, **inputs)


@on(forms.RDNA4_INT4, forms.AMPERE_INT4, forms.CDNA5_SCALED)
def test_swapped_nibbles(op):
    swap = in_registers(op.a, lambda x: ((x >> 4) & 0x0F0F0F0F) | ((x << 4) & 0xF0F0F0F0))
    assert "two nibbles" in planted("packing", op, a=swap)


@on(forms.CDNA5, forms.AMPERE)
def test_swapped_halves_of_a_factor(op):
    swap = in_registers(op.b, lambda x: (x >> 16) | (x << 16))
    assert "two halves" in planted("packing", op, b=swap)


def test_one_nibble_in_each_byte():
    def spread(a):
        wide = np.zeros((16, 2, 16), a.dtype)
        wide[..., ::2] = a.reshape(16, 2, 16)[..., :8]
        return wide.reshape(a.shape)

    assert "each byte" in planted("packing", forms.RDNA4_INT4, a=spread)


def test_a_missing_sign_bit():
    op = forms.RDNA4_INT8
    inputs = random_inputs(op)
    text = named("signedness", op, on_registers(op, inputs, "neg_lo:[0,1,0]"), inputs)
    assert "A was read as unsigned. These types need neg_lo:[1,1,0]" in text


@on(forms.AMPERE_INT4, forms.AMPERE_INT8)
def test_an_unsigned_instruction_on_signed_data(op):
    inputs = random_inputs(op) | {"c": 7}
    codes = inputs["b"].astype(int) % (16 if op.b.format == "i4" else 256)
    d = inputs["a"].astype(int) @ codes + 7
    assert "B was read as unsigned" in named("signedness", op, d, inputs)


@pytest.mark.parametrize(
    ("op", "flags"), [(forms.RDNA4_INT8, {"clamp": 1}), (forms.AMPERE_INT8, {})]
)
def test_a_sum_that_wraps(op, flags):
    inputs = random_inputs(op) | {"c": 2**31 - 1}
    d = (inputs["a"].astype(int) @ inputs["b"] + inputs["c"]).astype(np.int32)
    assert "wrapped to -" in named("overflow", op, d, inputs, **flags)


def test_a_sum_that_saturates():
    op = forms.RDNA4_INT8
    inputs = random_inputs(op) | {"c": 2**31 - 1}
    assert "saturated" in named("overflow", op, op(**inputs, clamp=True), inputs)


@on(forms.CDNA3_FP8, forms.RDNA4_FP8, forms.ADA_FP8)
def test_the_other_fp8_dialect(op):
    other = ml_dtypes.float8_e4m3fn if op.target == "gfx942" else ml_dtypes.float8_e4m3fnuz

    def encoded(x):
        return x.astype(np.float32).astype(other).view(x.dtype)

    assert "A and B" in planted("fp8 dialect", op, a=encoded, b=encoded)
    inputs = random_inputs(op)
    d, foreign = op(**inputs), inputs | {"a": inputs["a"].view(other)}
    named("fp8 dialect", op, d, foreign)
    with pytest.raises(emu.EmuError, match="Convert the values"):
        assert_mma(op, d + 1, **foreign)


def test_the_wrong_set_of_indices():
    op = forms.RDNA4_SPARSE
    inputs = random_inputs(op)
    wave = loaded_wave(op, inputs)
    wave.execute(f"{op.example} index_key:1")
    assert "selector" in named("sparse index", op, wave[op.example_registers["d"]], inputs)


@SPARSE
def test_wrong_indices(op):
    assert "(0, 1)" in planted("sparse index", op, index=lambda x: np.resize([0, 1], x.shape))
    planted("sparse index", op, index=lambda x: x[np.arange(16) ^ 8])

    def one_group(index):
        index = index.copy()
        index[3, 4:6] = index[3, 5], index[3, 4]
        return index

    assert "Row 3, k 8-11" in planted("sparse index", op, index=one_group)


@on(forms.RDNA4_SPARSE, forms.AMPERE_SPARSE, emu.instruction("gfx942", "v_smfmac_f32_16x16x32_f16"))
@pytest.mark.parametrize("defaults", [(2, 3), (0, 1)])
def test_a_compressor_that_stores_a_value_twice(op, defaults):
    rng, b = np.random.default_rng(0), op.b.random(2)
    full = emu.expand(op.a.random(0), op.index.random(1)) * (rng.random((16, 32)) < 0.7)
    counted = full.reshape(-1, 4).astype(float)
    for group in counted:
        places = [*np.flatnonzero(group), *defaults[np.count_nonzero(group) :]]
        group[places[0]] *= places.count(places[0])
    text = named("sparse index", op, counted.reshape(16, 32) @ b, {"a": full, "b": b})
    assert f"at place {defaults[1]}, is stored twice" in text


@pytest.mark.parametrize(
    ("op", "bits"),
    [(forms.RDNA4_SPARSE, 8), (emu.instruction("gfx1250", "v_swmmac_f32_16x16x64_f16"), 16)],
)
def test_indices_of_another_targets_width(op, bits):
    cut = in_registers(op.index, lambda x: x & (2**bits - 1))
    assert f"width of {bits} bits" in planted("sparse index", op, index=cut)


@pytest.mark.parametrize(
    ("op", "name", "kind"),
    [
        (forms.RDNA3, "v_wmma_f16_16x16x16_f16", "wrong instruction"),
        (forms.RDNA3_HALF, "v_wmma_f32_16x16x16_f16", "wrong instruction"),
        (forms.RDNA4_INT8, "v_wmma_i32_16x16x32_iu4", "wrong instruction"),
        (forms.RDNA4_FP8, "v_wmma_i32_16x16x16_iu8", "wrong instruction"),
        (forms.CDNA3_BLOCKS, "v_mfma_f32_32x32x8_f16", "wrong instruction"),
        (forms.AMPERE, forms.AMPERE_TF32.name, "wrong instruction"),
        (forms.RDNA4, "v_wmma_f32_16x16x16_bf16", "packing"),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_another_instruction_on_the_same_registers(op, name, kind):
    other, inputs = emu.instruction(op.target, name), random_inputs(op)
    seen = {x: getattr(other, x).unpack(getattr(op, x).pack(inputs[x])) for x in "abc"}
    assert name in named(kind, op, other.d.pack(other(**seen)), inputs)


@pytest.mark.parametrize("select", [0, 1])
def test_an_accumulator_taken_for_16_live_halves(select):
    op = emu.instruction("gfx1100", forms.RDNA3_HALF.name, op_sel=select)
    inputs = random_inputs(op)
    wave, registers = loaded_wave(op, inputs), op.example_registers
    columns = np.ascontiguousarray(np.tile(inputs["c"].T, (2, 1))).view(np.uint32).T
    wave[registers["c"]] = wave[registers["d"]] = columns
    wave.execute(op.example)
    d = wave[registers["d"]]
    assert "16 live halves" in named("half select", op, d, inputs)
    halves = np.ascontiguousarray(d.T).view(np.float16)
    assert "lanes 16-31" in named("half select", op, halves[16:].T, inputs)
    # With op_sel=0, zeros in the upper lanes of A give the very same matrix.
    text = named("half select" if select else None, op, halves[:16].T, inputs)
    assert "16 live halves" in " ".join(text.split())


def test_tensors_and_registers_of_either_byte_order():
    torch = pytest.importorskip("torch")
    op = forms.RDNA4_FP8
    inputs = random_inputs(op)
    d = op.d.pack(np.nextafter(op(**inputs), np.float32(0)))
    a = torch.from_numpy(inputs["a"].view(np.uint8)).view(torch.float8_e4m3fn)
    b, c = torch.from_numpy(op.b.pack(inputs["b"])), op.c.pack(inputs["c"]).astype(">u4")
    for result in (torch.from_numpy(d), d.astype(">u4")):
        assert_mma(op, result, a, b, c)
    with pytest.raises(emu.EmuError, match="masked"):
        assert_mma(op, d, a, b, np.ma.masked_greater(inputs["c"], 0))


@SCALED
def test_wrong_scales(op):
    assert "0x00" in planted("block scale", op, scale_a=lambda x: (0 * x.view("u1")).view(x.dtype))
    assert "block 0" in planted("block scale", op, scale_b=lambda x: x[[0] * 4])
    assert "scale_b[" in planted("block scale", op, scale_b=lambda _: op.scale_b.random(9))


@on(forms.CDNA2, forms.CDNA3_BLOCKS)
def test_lane_modifiers(op):
    inputs = random_inputs(op)
    assert "with cbsz=0 abid=0 blgp=1," in named("lane modifier", op, op(**inputs, blgp=1), inputs)
    asked = {"cbsz": 2, "abid": 1} if op.blocks > 1 else {"blgp": 3}
    assert "blgp=0," in named("lane modifier", op, op(**inputs), inputs, **asked)
    assert_mma(op, np.nextafter(op(**inputs, **asked), np.float32(0)), **inputs, **asked)


def test_negation_is_part_of_the_call():
    op, bits = forms.RDNA4, {"neg_lo": (1, 0, 1), "neg_hi": (0, 0, 1)}
    inputs = random_inputs(op)
    assert_mma(op, np.nextafter(op(**inputs, **bits), np.float32(0)), **inputs, **bits)
    named(None, op, op(**inputs), inputs, **bits)


@on(forms.CDNA3, forms.RDNA4)
def test_flushed_subnormals(op):
    inputs = random_inputs(op) | {"c": 0}
    inputs["a"] *= np.float16(2**-14)
    assert "A were flushed" in named("precision", op, forms.CDNA2(**inputs), inputs)
    assert "gfx90a flushes" in named("precision", forms.CDNA2, op(**inputs), inputs)


@pytest.mark.parametrize(
    "pair", [(forms.RDNA4, forms.RDNA4_HALF), (forms.AMPERE, forms.AMPERE_HALF)]
)
def test_a_narrow_accumulator(pair):
    op, narrow = pair
    inputs = random_inputs(narrow)
    assert "f16" in named("precision", op, narrow(**inputs), inputs)


@on(forms.RDNA4_INT8, forms.CDNA3_F64)
def test_a_result_that_went_through_f32(op):
    inputs = random_inputs(op)
    d = op(**inputs).astype(np.float32).astype(op.d.dtype)
    assert "through f32" in named("precision", op, d, inputs)


@pytest.mark.parametrize("pair", [(forms.RDNA4, forms.RDNA3), (forms.AMPERE, forms.HOPPER)])
def test_another_arithmetic_or_order_fails_only_when_exact(pair):
    op, other = pair
    inputs, order = random_inputs(op), np.r_[0:4, 8:12, 4:8, 12:16]
    results = {
        other.target: other(**inputs),
        "'fma'": op(**inputs, arithmetic="fma"),
        "K order": op(inputs["a"][:, order], inputs["b"][order], inputs["c"]),
    }
    for words, d in results.items():
        assert_mma(op, d, **inputs)
        assert words in named("precision", op, d, inputs, exact=True)


@DENSE
def test_an_unknown_mistake_is_drawn(op):
    inputs = random_inputs(op)
    d = op(**inputs)
    d[3, 5] += 3
    text, (register, lane, _) = named(None, op, d, inputs), op.d.locate(3, 5)[0]
    assert f"rows      3\n  columns   5\n  lanes     {lane}\n  registers {register}\n" in text
    assert "   3 .....x.." in text


def test_mistakes_that_fit_equally_are_not_named():
    op = forms.RDNA3_HALF
    a, b = np.zeros((2, 16, 16))
    a[1, 0], b[0, 1] = 2, -3  # One odd row: lanes 16-31 and the other half explain it alike.
    assert "Different mistakes" in named(None, op, np.zeros((16, 16)), {"a": a, "b": b})


def test_a_zero_of_the_wrong_sign_fails_only_when_exact():
    op, inputs = forms.RDNA4, {"a": np.zeros((16, 16)), "b": forms.RDNA4.b.random(0)}
    assert_mma(op, -op(**inputs), **inputs)
    assert "signs of zeros" in named(None, op, -op(**inputs), inputs, exact=True)


def test_one_lost_product_is_too_little_to_name_a_cause():
    a, b = np.zeros((2, 16, 16))
    a[0, 11], b[11, 0] = 14, -12
    assert "cannot tell" in named(None, forms.RDNA4, np.zeros((16, 16)), {"a": a, "b": b})


def test_one_telling_product_is_enough():
    a, b, c = np.zeros((3, 16, 16), np.int64)
    a[0, 0], b[0, 0], d = -1, 1, c.copy()
    d[0, 0] = 255
    named("signedness", forms.RDNA4_INT8, d, {"a": a, "b": b})
    c[0, 0], d[0, 0] = 2**31 - 1, -(2**31)
    named("overflow", forms.RDNA4_INT8, d, {"a": b, "b": b, "c": c}, clamp=True)
    c[0, 0] = 2048
    named("precision", forms.RDNA4, c, {"a": b, "b": b, "c": c})


def test_a_batch_names_its_wrong_tile():
    op = forms.RDNA4
    inputs = random_inputs(op, batch=(3,))
    d = op(**inputs)
    d[2] = d[2].T.copy()
    assert "In D[2]" in named("output map", op, op.d.pack(d), inputs)


def test_misuse_is_rejected():
    op = forms.RDNA4
    inputs = random_inputs(op)
    d = op(**inputs)
    for change, words in [
        ({"op": "gfx1201"}, "emu.instruction"),
        ({"d": "text"}, "real numbers"),
        ({"b": inputs["b"][:8]}, "Pad or slice"),
        ({"blgp": 1}, "no blgp"),
        ({"exakt": True}, "no keyword exakt"),
    ]:
        with pytest.raises(emu.EmuError, match=words):
            assert_mma(**{"op": op, "d": d} | inputs | change)
