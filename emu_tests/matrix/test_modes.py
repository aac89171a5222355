"""What MODE does to the matrix instructions and dot products of a whole kernel."""

import ml_dtypes
import numpy as np
import pytest

import emu
from emu_tests import oracle
from emu_tests.helpers import assert_same_bits, bits, loaded_wave, name_of
from emu_tests.kernels.snippets import after, source, with_pointer
from emu_tests.values import probing_inputs

SET_FP16_OVFL = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1"
CLEAR_FP16_OVFL = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 0"
REGISTERS = 48
LARGEST = float(np.finfo("f4").max)


def in_kernel(op, mode, arithmetic="auto"):
    """A function like `op`, which runs it after the line `mode`."""
    load = f"global_load_dword v{{}}, v99, s[2:3]\nv_add_co_u32 v99, {{}}, {4 * op.lanes}, v99"
    loads = [load.format(n, "vcc" if op.lanes == 64 else "vcc_lo") for n in range(REGISTERS)]
    body = "\n".join(["v_lshlrev_b32 v99, 2, v0", *loads, mode, op.example])
    kernel = emu.load_kernel(source(op.target, with_pointer(op.target, body), op.lanes))

    def run(**matrices):
        data = loaded_wave(op, matrices).v[:REGISTERS].copy()
        (visit,) = kernel.trace(
            1, op.lanes, [data], "s_endpgm", checks=False, arithmetic=arithmetic
        )
        return op.d.unpack(visit.wave[op.example_registers["d"]])

    return run


@pytest.mark.parametrize(
    "op",
    [
        emu.instruction("gfx942", "v_mfma_f32_16x16x16_bf16"),
        emu.instruction("gfx942", "v_mfma_i32_16x16x32_i8"),
        emu.instruction("gfx950", "v_mfma_i32_16x16x32_i8"),
        emu.instruction("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4"),
        emu.instruction("gfx1100", "v_wmma_f16_16x16x16_f16"),
        emu.instruction("gfx1201", "v_wmma_f16_16x16x16_f16"),
    ],
    ids=name_of,
)
def test_fp16_ovfl_saturates_each_step(op):
    run, changed = in_kernel(op, SET_FP16_OVFL), 0
    for seed in range(12):
        matrices = probing_inputs(op, ("raw bits", "directed", "finite")[seed % 3], seed)
        d = run(**matrices)
        with emu.force_scalar():
            assert_same_bits(run(**matrices), d)
        places = np.argwhere(bits(d) != bits(op(**matrices)))
        for place in places[:: 1 + len(places) // 3]:
            assert bits(d)[*place] == oracle.element(op, matrices, place, "hardware", clamp=True)
        changed += len(places)
    assert changed


@pytest.mark.parametrize(
    ("mode", "arithmetic", "expected"),
    [
        (SET_FP16_OVFL, "hardware", [LARGEST - 2.0**127, 3, -LARGEST]),
        (SET_FP16_OVFL, "fma", [LARGEST, 0, -LARGEST]),
        (f"{SET_FP16_OVFL}\n{CLEAR_FP16_OVFL}", "hardware", [np.inf, np.nan, -np.inf]),
    ],
    ids=["after each step", "fma's only step", "cleared again"],
)
def test_a_later_step_adds_to_what_fp16_ovfl_left(mode, arithmetic, expected, path):
    op = emu.instruction("gfx950", "v_mfma_f32_16x16x16_bf16")
    a, b, c = np.zeros((16, 16)), np.ones((16, 16)), np.zeros((16, 16))
    a[:2, 0], a[:2, 8], c[2] = (np.inf, np.nan), (-(2.0**127), 3), -np.inf
    np.testing.assert_array_equal(in_kernel(op, mode, arithmetic)(a=a, b=b, c=c)[:3, 4], expected)


@pytest.mark.parametrize("arithmetic", ["hardware", "fma"])
def test_an_f16_dot_product_saturates_only_finite_sums(arithmetic, path):
    a = np.resize(np.array([300, 0, -300, 0, np.inf, 0, 2, 0], "f2"), 64)
    rows = a.view("u4"), np.full(64, 300, "f2").view("u4"), np.uint32(0)
    visit = after("gfx1201", f"{SET_FP16_OVFL}\nv_dot2_f16_f16 v3, v1, v2, v3", rows, arithmetic)
    assert visit.wave.v[3].view("f2")[:8:2].tolist() == [65504, -65504, np.inf, 600]


@pytest.mark.parametrize(
    ("target", "name"),
    [("gfx942", "v_mfma_f32_16x16x4_f32"), ("gfx1250", "v_wmma_f16_16x16x32_f16")],
)
def test_an_unmeasured_form_rejects_an_overflow_under_fp16_ovfl(target, name):
    op = emu.instruction(target, name)
    run, a, b = in_kernel(op, SET_FP16_OVFL), op.a.random(0), op.b.random(1)
    assert_same_bits(run(a=a, b=b), op(a, b))
    a[-1, 0] = b[0, -1] = np.finfo(a.dtype).max
    with pytest.raises(emu.EmuError, match=f"(?s){name}.*FP16_OVFL is set"):
        run(a=a, b=b)
    assert in_kernel(op, CLEAR_FP16_OVFL)(a=a, b=b)[-1, -1] == np.inf


@pytest.mark.parametrize("role", "abcd")
def test_an_f32_form_rejects_a_subnormal_that_mode_would_flush(role):
    op = emu.instruction("gfx950", "v_mfma_f32_16x16x4_f32")
    run = in_kernel(op, "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0")
    matrices = {x: getattr(op, x).random(0) for x in "abc"}
    assert_same_bits(run(**matrices), op(**matrices))
    if role == "d":
        matrices["a"][-1], matrices["b"][:, -1], matrices["c"][-1, -1] = 1e-20, 1e-20, 0
    else:
        matrices[role][-1, -1] = -1e-40
    with pytest.raises(emu.EmuError, match="MODE flushes f32 subnormals"):
        run(**matrices)


@pytest.mark.parametrize("name", ["v_dot2_f32_bf16 v3, v1, v2, v3", "v_dot2c_f32_bf16 v3, v1, v2"])
def test_gfx950s_bf16_dot_product_is_one_matrix_step(name, path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, 64, 2)) * 2.0 ** rng.integers(-12, 12, (3, 64, 2))
    (a, b), c = values[:2].astype(ml_dtypes.bfloat16), values[2, :, 0].astype("f4")
    rows = a.view("u4").ravel(), b.view("u4").ravel(), c
    visit = after("gfx950", name, rows, "hardware")
    assert visit.wave.v[3].tolist() == [
        oracle.cdna3(*lane, 4) for lane in zip(a, b, c, strict=True)
    ]
