"""An explanation ends in what the instruction returns, and accounts for all of its error."""

import math
from fractions import Fraction

import numpy as np
import pytest

import emu
from emu_tests.helpers import EVERY_INSTRUCTION, bits, name_of, random_inputs
from emu_tests.values import probing_inputs

RDNA3 = emu.instruction("gfx1100", "v_wmma_f32_16x16x16_f16")
RDNA4 = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_f16")
SCALED = emu.instruction("gfx1250", "v_wmma_scale_f32_16x16x128_f8f6f4", a_format="fp4")
ONE_OF_EACH_KIND = {
    (repr(op._form.hardware), op.a.format, op.d.format, op.sparsity, op.scaled): op
    for op in reversed(EVERY_INSTRUCTION)
}.values()


def explained(op, inputs, seed=0, **keywords):
    """The explanation of some output, which is checked against a call."""
    element = tuple(np.random.default_rng(seed).integers(op.d.shape).tolist())
    *block, row, col = element
    explanation = op.explain(**inputs, row=row, col=col, block=sum(block), **keywords)
    with emu.force_scalar():
        d = op(**inputs, **keywords)
    assert explanation.bits == bits(d)[element], name_of(op)
    last_line = explanation.result().notes[-1]
    assert str(float(last_line.split()[2])) == str(float(d[element])), name_of(op)
    return explanation


def operations(explanation):
    return [operation for step in explanation.steps for operation in step.operations]


def test_the_last_line_is_what_every_instruction_returns():
    for seed, op in enumerate(EVERY_INSTRUCTION):
        explained(op, random_inputs(op, seed), seed)


@pytest.mark.parametrize("kind", ["finite", "directed"])
def test_the_changes_add_up_to_the_error(kind):
    checked = 0
    for seed, op in enumerate(ONE_OF_EACH_KIND):
        explanation = explained(op, probing_inputs(op, kind, seed), seed)
        assert str(explanation).splitlines()[-1] == explanation.result().notes[-1]
        # A change before a multiplication counts for more or less than itself.
        plain = not any(x.term.startswith(("A of", "B of")) for x in operations(explanation))
        values = [explanation.exact, *(x.change for x in operations(explanation))]
        if plain and not op.scaled and all(isinstance(x, Fraction) for x in values):
            assert sum(values) == explanation.value, name_of(op)
            checked += 1
    assert checked > len(ONE_OF_EACH_KIND) / 3


def test_each_factor_is_found_where_it_is_said_to_be():
    for seed, op in enumerate(ONE_OF_EACH_KIND):
        inputs = random_inputs(op, seed)
        explanation = op.explain(**inputs, row=3, col=2, block=op.blocks - 1)
        full = emu.expand(inputs["a"], inputs["index"], op.sparsity) if op.sparse else inputs["a"]
        for sources, _ in explanation.products[1::5]:
            for role, source in sources.items():
                element = tuple(map(int, source.name.partition("[")[2][:-1].split(",")))
                assert inputs[role][element].astype(float) == source.value
                if source.places:
                    places = getattr(op, role).locate(*element[-2:], op.blocks - 1)
                    assert [x[4:7] for x in source.places] == places
            k = int(sources["b"].name.partition("[")[2].split(",")[-2])
            assert full[..., 3, k].flat[-1].astype(float) == sources["a"].value


def test_rdna3_owes_its_error_to_complements():
    explanation = RDNA3.explain([3, 8], [8, 4], -1)
    changed = [(x.term, x.action, x.change) for x in operations(explanation) if x.change]
    assert changed == [(term, "one's complement", 2.0**-19) for term in ("p0", "p1")]
    assert (explanation.exact, explanation.ulps) == (55, 1)
    assert "Step 2 to step 8: every product is zero" in str(explanation)


def test_dropped_bits_are_drawn_below_the_unit():
    op = emu.instruction("sm_80", "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32")
    _, _, step, _ = op.explain([1, -(2.0**-12)], [1, 13 * 2.0**-15]).tables()
    large, small = ([cell.text for cell in row] for row in step.rows[1:3])
    assert large[2] == "1" + "0" * 24
    assert small[2:] == [" " * 24 + "1x.x", "cut towards 0", "2^-24", "+3.73e-08"]


def test_the_exact_answer_has_the_scales():
    inputs = random_inputs(SCALED, 3)
    a = emu.dequantize(inputs["a"], inputs["scale_a"])
    b = emu.dequantize(inputs["b"], inputs["scale_b"], axis=-2)
    explanation = SCALED.explain(**inputs, row=9, col=4)
    assert explanation.exact == Fraction(a[9] @ b[:, 4]) + Fraction(float(inputs["c"][9, 4]))
    assert len(explanation.steps) == 4


@pytest.mark.parametrize(
    ("op", "keywords"),
    [
        (RDNA4, {"neg_lo": (1, 0, 1), "neg_hi": (0, 0, 1)}),
        (RDNA3, {"arithmetic": "fma"}),
        (emu.instruction("gfx942", "v_mfma_f32_4x4x4_16b_f16"), {"cbsz": 2, "abid": 3, "blgp": 3}),
        (emu.instruction("gfx942", "v_mfma_f64_16x16x4_f64"), {"neg": (0, 1, 1)}),
    ],
)
def test_modifiers_are_followed(op, keywords):
    for seed in range(4):
        explanation = explained(op, random_inputs(op, seed), seed, **keywords)
        assert (
            explanation.exact + sum(x.change for x in operations(explanation)) == explanation.value
        )


def test_integers_clamp_or_wrap():
    op, top = emu.instruction("gfx1100", "v_wmma_i32_16x16x16_iu8"), 2**31 - 1
    for clamp, action, value in [
        (True, "clamped", top - 12),
        (False, "wrapped to 32 bits", -top + 1),
    ]:
        explanation = op.explain([5, 0, -4], [3, 0, 3], top, clamp=clamp)
        assert [x.action for x in operations(explanation) if x.change] == [action]
        assert (explanation.value, explanation.exact) == (value, top + 3)


def test_products_that_cancel_are_not_called_zero():
    op = emu.instruction("gfx90a", "v_mfma_f32_16x16x16f16")
    titles = [table.title for table in op.explain([3, -2], [2, 3], 5).tables()]
    assert "Step 1: p0 to p3" in titles


def test_a_short_index_is_padded_with_legal_ones():
    op = emu.instruction("sm_80", "mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
    assert op.explain([5, -2], [1, 2, 3, 4], index=[1, 3]).value == 2


def test_an_infinite_answer_has_no_error():
    explanation = RDNA4.explain([math.inf, 2], [-1, 3])
    assert (explanation.value, explanation.exact, explanation.ulps) == (-math.inf, -math.inf, 0)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"row": 16}, "row of D is 16; it must be from 0 to 15"),
        ({"block": 1}, "from 0 to 0"),
        ({"a": [1] * 17, "b": [1]}, "at most 16"),
        ({"a": [1]}, "needs B"),
        ({"a": [0.1], "b": [1]}, "float16 cannot hold"),
        ({"a": np.ones((2, 16, 16)), "b": [1]}, "Pick one"),
        ({"clamp": True}, "no clamp"),
    ],
)
def test_errors(keywords, message):
    with pytest.raises(emu.EmuError, match=message):
        RDNA4.explain(**keywords)
