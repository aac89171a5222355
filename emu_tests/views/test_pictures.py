"""What a notebook shows."""

from xml.etree import ElementTree

import pytest

import emu
from emu.cli.main import main
from emu_tests.helpers import ROOT

OP = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_f16")


def texts(thing, tag="text"):
    picture = ElementTree.fromstring(thing._repr_svg_())
    return [node.text for node in picture.iter(f"{{http://www.w3.org/2000/svg}}{tag}")]


def test_an_instruction_shows_each_operand():
    tips = texts(OP, "title")
    assert len(tips) == 1 + 3 * 256
    assert {"A[3,13]: v2 L19 31:16", "B[13,3]: v2 L19 31:16", "D[9,2]: v1 L18"} <= set(tips)


def test_an_operand_shows_copies_and_bits():
    words = texts(emu.instruction("gfx1100", OP.name).a)
    assert (words.count("L3,19"), words.count("v7"), words.count("31:16")) == (16, 32, 128)


@pytest.mark.parametrize(("part", "reason"), [("wmma", "no register layout"), ("wgmma", "shared")])
def test_an_operand_without_a_layout_says_why(part, reason):
    op = next(op for op in emu.instructions("sm_90") if op.name.startswith(part))
    assert reason in texts(op.b)[-1]
    assert texts(op.b)[-1] in texts(op)


def test_a_wave_shows_the_registers_in_use():
    wave = emu.Wave("gfx942")
    assert "Every vector register is zero." in texts(wave)
    wave.a[7, 63], wave.s[2] = 0xC0DE1234, 9
    assert texts(wave)[-4:-2] == ["c0de", "1234"]
    assert {"a7", "s2 = 0x00000009"} <= set(texts(wave))
    assert "v0" not in texts(wave)


def test_an_explanation_ends_in_its_result():
    assert texts(OP.explain([3, -8], [8, 4], 1))[-1] == "D[0,0] = -7.0 (f32 0xc0e00000)"


def test_the_picture_in_the_manual_is_current(capsys):
    main(["layout", OP.target, OP.name, "--svg"])
    stale = capsys.readouterr().out != (ROOT / "docs/layout.svg").read_text()
    assert not stale, f"Run: emu layout {OP.target} {OP.name} --svg > docs/layout.svg"
