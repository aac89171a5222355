"""The index functions here are written from the vendors' manuals."""

import pytest

import emu
from emu.testing import assert_layout
from emu_tests.testing import forms
from emu_tests.testing.forms import message, on


def transposed(f):
    return lambda lane, e: f(lane, e)[::-1]


def gfx11_a(lane, e):
    return lane % 16, e


def gfx11_d(lane, e):
    return 2 * e + lane // 16, lane % 16


def gfx12_a(lane, e):
    return lane % 16, e % 4 + 4 * (lane // 16) + 8 * (e // 4)


def consecutive(lane, e):
    return lane % 16, 8 * (lane // 16) + e


def ampere_a(lane, e):
    return lane // 4 + 8 * (e // 2 % 2), 2 * (lane % 4) + e % 2 + 8 * (e // 4)


def ampere_b(lane, e):
    return 2 * (lane % 4) + e % 2 + 8 * (e // 2), lane // 4


def ampere_d(lane, e):
    return lane // 4 + 8 * (e // 2), 2 * (lane % 4) + e % 2


def test_right_layouts_pass():
    for op in (forms.RDNA3, forms.RDNA3_HALF):
        assert_layout(op, a=gfx11_a, b=transposed(gfx11_a), c=gfx11_d, d=gfx11_d)
    assert_layout(forms.RDNA4, a=gfx12_a, b=transposed(gfx12_a), d=transposed(consecutive))
    assert_layout(forms.AMPERE, a=ampere_a, b=ampere_b, d=ampere_d)


def test_blocks_are_checked_if_they_are_given():
    assert_layout(forms.CDNA3_BLOCKS, a=gfx11_a)
    assert_layout(forms.CDNA3_BLOCKS, a=lambda lane, e: (lane % 16, e, lane // 16))
    message("input map", assert_layout, forms.CDNA3_BLOCKS, a=lambda lane, e: (lane % 16, e, 0))


def test_a_k_order_passes_only_if_it_is_shared():
    op = forms.RDNA4
    assert_layout(op, a=consecutive, b=transposed(consecutive))
    text = message("input map", assert_layout, op, a=consecutive, b=transposed(gfx12_a))
    assert "A's k=8 meets B's k=4" in text
    assert "pass both" in message("input map", assert_layout, op, a=consecutive)


def test_a_sparse_order_must_move_whole_groups():
    def b(lane, e):
        return 16 * (lane // 16) + e, lane % 16

    assert_layout(forms.RDNA4_SPARSE, a=consecutive, b=b)
    message("input map", assert_layout, forms.RDNA4_SPARSE, a=gfx12_a, b=b)


def test_elements_loaded_twice_or_never_are_listed():
    text = message(
        "input map", assert_layout, forms.AMPERE, a=lambda lane, e: ampere_a(lane, e & ~2)
    )
    assert "lane 0, element 2 has A[0, 0], not A[8, 0]" in text
    assert "loaded twice: 128 from A[0, 0] on, in rows 0-7" in text
    assert "never loaded: 128 from A[8, 0] on, in rows 8-15" in text


@on(forms.RDNA4, forms.CDNA5)
def test_another_generations_result(op):
    assert "gfx1100 wave32" in message("output map", assert_layout, op, d=gfx11_d)


def test_the_other_kinds():
    def half_wave(lane, e):
        return gfx11_a(lane, e) if lane < 16 else None

    message("replication", assert_layout, forms.RDNA3, a=half_wave)
    message("wrong target", assert_layout, forms.RDNA4, a=gfx11_a)
    message("output map", assert_layout, forms.RDNA3, d=transposed(gfx11_d))
    message("packing", assert_layout, forms.AMPERE, a=ampere_a, b=lambda x, e: ampere_b(x, e ^ 1))
    message("half select", assert_layout, forms.AMPERE_HALF, d=lambda x, e: ampere_d(x, e ^ 1))


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        ({}, "nothing to check"),
        ({"a": 3}, "a function"),
        ({"d": lambda x, e: (x / 2, e)}, "integers"),
    ],
)
def test_misuse_is_rejected(functions, words):
    with pytest.raises(emu.EmuError, match=words):
        assert_layout(forms.RDNA4, **functions)
