import io
import sys
from pathlib import Path

import pytest

from emu.cli.main import main


def test_demo(emu_command):
    assert "agree bit for bit in 256 of 256" in emu_command("demo")
    facts = emu_command("demo --json")
    assert facts["agree"]
    assert 0 < facts["error"] < 1e-4


def test_list(emu_command):
    assert len(emu_command("list gfx1250 --json")) == 43
    selected = emu_command("list RDNA4 'v_wmma*iu4' x64 --lanes 64 --json")
    assert [(op["k"], op["lanes"]) for op in selected] == [(16, 64), (32, 64), (64, 64)]
    text = emu_command("list")
    assert "gfx1151" in text
    assert "v_mfma_f32_4x4x1f32 " in emu_command("list 4x4x1")


def test_show(emu_command):
    line = "show gfx1250 v_wmma_scale_f32_16x16x128_f8f6f4 a_format=fp6 scale_b_row=1"
    facts = emu_command(f"{line} --json")
    assert facts["operands"]["a"] == {
        "shape": [16, 128],
        "format": "fp6",
        "dtype": "float6_e2m3fn",
        "registers": 12,
    }
    assert facts["example"].endswith("matrix_a_fmt:MATRIX_FMT_FP6 matrix_b_scale:MATRIX_SCALE_ROW1")
    assert facts["example"] in emu_command(line)
    spelt = line.replace("a_format=fp6", "matrix_a_fmt:MATRIX_FMT_FP6")
    assert emu_command(f"{spelt} --json") == facts
    assert "disputed" in emu_command("show gfx1250 v_swmmac_bf16f32_16x16x64_bf16")


def test_bench(emu_command):
    report = emu_command("bench gfx1201 v_wmma_f32_16x16x16_f16 --json --plot")
    [row] = report["instructions"]
    assert (row["multiply_adds"], row["agree"], row["arithmetic"]) == (4096, True, "hardware")
    assert row["share_of_r"] == pytest.approx(8192 / row["simd_ns"] / report["r_gflops"])
    assert "v_wmma_f32_16x16x16_f16" in Path("bench.svg").read_text()
    assert " yes" in emu_command("bench sm_80 m16n8k4.row.col.f32")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep 64 64 64", "`emu sweep gemm` or `emu sweep attention`"),
        ("list gfx1202", "Unknown target 'gfx1202'"),
        ("list gfx1100 fp8", "matches no instruction of gfx1100"),
        ("show gfx1100 v_wmma_f32_16x16x32_f16", "belongs to gfx1250"),
        ("show gfx1250 v_wmma_f32_16x16x32_f16 neg_lo:[0,0,1]", "OPTION=VALUE"),
        ("layout gfx1250 v_wmma_f32_16x16x128_f8f6f4 a_formt=fp4", "a_format"),
        ("bench --plot chart.txt", ".svg, .png or .pdf"),
        ("bench --plot missing/chart.png", "folder does not exist"),
        ("bench --arithmetic exact", "Unknown arithmetic"),
    ],
)
def test_errors(emu_command, line, message):
    assert message in emu_command(line, status=1)


def test_show_takes_the_lanes_of_a_warpgroup(emu_command):
    name = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
    assert emu_command(f"show sm_90 {name} --lanes 128 --json")["lanes"] == 128


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("run k.s", "--a=x.npy --scale-b=x.npy --load=v0=x.npy --seed=0 --repeat=1 --lanes=64"),
        ("run gfx942 -", "--grid=1 --block=1 --lds=0 --name=k --target=gfx942 --threads=1"),
        ("run gfx942 -", "--budget=1 --no-check=all"),
        ("list", "--lanes=64"),
        ("compare", "--round"),
        ("compare gfx1201 --json", "--title=x"),
        ("layout rdna4 v_wmma_f32_16x16x16_f16 -A --json", "--title=x --by=register --transpose"),
        ("layout rdna4 v_wmma_f32_16x16x16_f16 --csv", "--by=register --transpose"),
        ("explain rdna4 v_wmma_f32_16x16x16_f16 --json", "--round"),
        ("explain rdna4 v_wmma_i32_16x16x16_iu8 --a 1 --b 2", "--round"),
        ("bench gemm --list", "--shapes=1x1x1 --peers=none --unpacked --cold --rounds=5 --plot"),
    ],
)
def test_an_option_that_does_not_apply_is_an_error(emu_command, line, options):
    for option in options.split():
        assert f"{option.partition('=')[0]} does not apply" in emu_command(
            f"{line} {option}", status=1
        )


def test_output_that_is_ascii_only(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["tile", "512", "512", "512"]) == 0
    assert rb"predicted \xb5s" in sys.stdout.buffer.getvalue()
