import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import emu
from emu_tests.helpers import ROOT, bits, random_inputs
from emu_tests.kernels.snippets import source, with_pointer

BF16 = emu.instruction("gfx1201", "v_wmma_bf16_16x16x16_bf16")
IU4 = emu.instruction("gfx1201", "v_wmma_i32_16x16x16_iu4")
SCALED = emu.instruction("gfx1250", "v_wmma_scale_f32_16x16x128_f8f6f4", a_format="fp6")
SPARSE = emu.instruction("gfx1201", "v_swmmac_f32_16x16x32_bf8_fp8")


@pytest.mark.parametrize(
    "op",
    [BF16, SCALED, SPARSE, emu.instruction("gfx908", "v_mfma_f32_4x4x2bf16")],
    ids=lambda op: op.name,
)
@pytest.mark.parametrize("flag", ["", "--scalar"])
def test_operands_and_result_as_raw_bits(emu_command, op, flag):
    matrices = random_inputs(op)
    for role, matrix in matrices.items():
        np.save(role, bits(matrix))
    files = " ".join(f"--{role.replace('_', '-')} {role}.npy" for role in matrices)
    emu_command(f"run {op.target} '{op.example}' {files} {flag} -o d.npy")
    np.testing.assert_array_equal(bits(np.load("d.npy")), bits(op(**matrices)))


def test_a_file_of_lines_with_values_registers_and_a_repeat(emu_command):
    a, b, other = np.random.default_rng(0).integers(-8, 8, (3, 16, 16))
    np.save("a", a.astype(">f8"))
    np.save("b", IU4.b.pack(b))
    np.save("other", np.asfortranarray(other))
    first, second = "v[0:7], v8, v9, 0", "v[0:7], v8, v10, v[0:7]"
    text = "".join(f"{IU4.name} {operands} neg_lo:[1,1,0] ; é\r\n" for operands in (first, second))
    Path("two.s").write_bytes(text.encode("cp1252"))
    result = emu_command(
        "run rdna4 two.s --a a.npy --b b.npy --load V10=other.npy --repeat 2 --json"
    )
    assert (result["d"], result["random"]) == ((a @ (b + other)).tolist(), [])


def test_random_operands_follow_the_seed(emu_command):
    line = emu.instruction("gfx1100", "v_wmma_f32_16x16x16_f16").example
    first, again, other = (
        emu_command(f"run gfx1100 '{line}' --seed {n} --json") for n in (1, 1, 2)
    )
    assert first == again != other
    assert first["random"] == ["v[8:15]", "v[16:23]", "v[24:31]"]
    assert f"{first['d'][15][15]:.5g}" in emu_command(f"run gfx1100 '{line}' --seed 1")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--a missing.npy", "missing.npy"),
        ("--a text.npy", "not a readable .npy file"),
        ("--a objects.npy", "not a readable .npy file"),
        ("--a short.npy", "short.npy: A of"),
        ("--a negative.npy", "Set its bit of neg_lo"),
        ("--a wide.npy", "does not fit the 4 bits"),
        ("--index wide.npy", "holds no index"),
        ("--load v99=wide.npy", "would go unused"),
        ("--load wide.npy", "--load takes registers and a file"),
        ("--seed -1", "--seed is -1"),
        ("-o missing/d.npy", "missing/d.npy"),
        ("missing.s", "No such file"),
    ],
)
def test_errors(emu_command, flags, message):
    Path("text.npy").write_text("1 2 3")
    np.save("objects", np.array([{}]))
    np.save("short", np.arange(4).reshape(2, 2))
    np.save("negative", np.full((16, 16), -3))
    np.save("wide", np.full((16, 16), 16, np.uint8))
    assert message in emu_command(f"run gfx1201 '{IU4.example}' {flags}", status=1)


def test_a_kernel_runs_on_files_and_leaves_them_alone(emu_command):
    shutil.copy(ROOT / "docs/examples/gemm.s", "gemm.s")
    a = np.random.default_rng(0).normal(size=(32, 48)).astype("f2")
    np.save("a.npy", a)
    np.save("c.npy", np.full((32, 32), -77, "f4"))
    line = "run gemm.s --block 128 a.npy a.npy c.npy 32"
    assert emu_command(f"{line} 48 -o out --json")["changed"] == {"c.npy": "out/c.npy"}
    assert np.array_equal(np.load("out/c.npy"), emu.matmul(a, a.T, like="gfx1201"))
    assert np.all(np.load("c.npy") == -77)
    assert "past the end of argument 0" in emu_command(f"{line} 64", status=1)
    Path("hasty.s").write_text(Path("gemm.s").read_text().replace("s_wait_dscnt 0x0", ""))
    assert "--no-check races" in emu_command(f"{line} 48".replace("gemm", "hasty"), status=1)
    assert "c.npy changed" in emu_command(f"{line} 48 --no-check all".replace("gemm", "hasty"))


@pytest.fixture
def negate(emu_command):
    """A kernel that flips the sign bit of its array's first word."""
    body = """v_mov_b32 v0, 0
        global_load_dword v1, v0, s[2:3]
        s_waitcnt vmcnt(0)
        v_xor_b32 v1, 0x80000000, v1
        global_store_dword v0, v1, s[2:3]"""
    Path("negate.s").write_text(source("gfx942", with_pointer("gfx942", body)))
    return "run negate.s --block 1"


@pytest.mark.parametrize(
    "dtype", ["f4,f4", "f4,f4,f4,f4", ">f4", np.dtype("f4,i1", align=True), "complex64"], ids=str
)
def test_a_changed_array_keeps_its_dtype(emu_command, negate, dtype):
    x = np.arange(1, 5).astype(dtype)
    np.save("x", x)
    emu_command(f"{negate} x.npy -o .")
    (x["f0"] if x.dtype.names else x)[0] *= -1
    assert (np.load("x.npy").dtype, np.load("x.npy").tolist()) == (x.dtype, x.tolist())


def test_untyped_files_are_bf16_or_refused(emu_command, negate):
    a = BF16.a.random(0)
    np.save("a", a)
    emu_command(f"{negate} a.npy -o out")
    assert np.load("out/a.npy").dtype == np.load("a.npy").dtype
    assert np.load("out/a.npy").view(a.dtype)[0, :3].tolist() == [a[0, 0], -a[0, 1], a[0, 2]]
    emu_command(f"run gfx1201 '{BF16.example}' --a a.npy")
    np.save("b", SPARSE.b.random(0).astype(ml_dtypes.float8_e4m3fnuz))
    for line in (f"run gfx1201 '{SPARSE.example}'", f"explain gfx1201 {SPARSE.name} --a 1"):
        assert "does not say which type" in emu_command(f"{line} --b b.npy", status=1)


def test_a_failed_save_changes_no_file(emu_command):
    body = "s_load_dwordx4 s[4:7], s[0:1], 0\ns_waitcnt lgkmcnt(0)\nv_mov_b32 v0, 0\n"
    body += "global_store_dword v0, v0, s[4:5]\nglobal_store_dword v0, v0, s[6:7]"
    text = source("gfx942", body).replace(
        "8, .value_kind: global_buffer", "16, .value_kind: by_value"
    )
    Path("clear.s").write_text(text)
    Path("out/y.npy").mkdir(parents=True)
    for name in ("x", "y", "out/x"):
        np.save(name, np.int32([-7]))
    assert "out/y.npy" in emu_command("run clear.s --block 1 (x.npy,y.npy) -o out", status=1)
    assert np.load("out/x.npy") == -7
    assert sorted(x.name for x in Path("out").iterdir()) == ["x.npy", "y.npy"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("-1e-3", "-0.001 was passed"),
        ("-inf", "-inf was"),
        ("1e999", "range"),
        ("010", "no argument"),
    ],
)
def test_numbers_are_read_as_typed(emu_command, negate, word, message):
    assert message in emu_command(f"{negate} {word}", status=1)


def test_utf16_is_named(emu_command):
    Path("wide.s").write_text(BF16.example, "utf-16")
    assert "not UTF-8" in emu_command("run gfx1201 wide.s", status=1)
