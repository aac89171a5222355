import _thread
import copy
import pickle
import threading

import numpy as np
import pytest

import emu
from emu_tests.helpers import assert_same_bits, loaded_wave, random_inputs

WIDE = emu.instruction("gfx1250", "v_wmma_f32_16x16x32_f16")
RDNA3 = emu.instruction("gfx1100", "v_wmma_f32_16x16x16_f16")
IU8 = emu.instruction("gfx1201", "v_wmma_i32_16x16x16_iu8")
ACCUMULATE = f"{IU8.name} v[0:7], v[8:9], v[10:11], v[0:7] neg_lo:[1,1,0]"


def noise(wave):
    return np.random.default_rng(1).integers(2**32, size=wave.v.shape, dtype=np.uint32)


def test_a_new_wave():
    wave = emu.Wave("rdna4", lanes=64)
    assert (wave.v.shape, wave.a.shape, wave.s.shape) == ((256, 64), (0, 64), (106,))
    assert (wave.exec, wave.v.any(), wave.v.ctypes.data % 64) == (2**64 - 1, False, 0)


@pytest.mark.parametrize("d", [0, 8, 12, 24, 26, 22, 254])
def test_d_may_overlap_any_input_and_nothing_else_changes(d, path):
    matrices = random_inputs(WIDE)
    wave = loaded_wave(WIDE, matrices)
    wave.v[32:] = noise(wave)[32:]
    expected = wave.v.copy()
    expected[d : d + 8] = WIDE.d.pack(WIDE(**matrices))
    wave.execute(f"{WIDE.name} v[{d}:{d + 7}], v[8:15], v[16:23], v[24:31]")
    np.testing.assert_array_equal(wave.v, expected)


@pytest.mark.parametrize("d", [0, 6, 8, 11])
def test_a_d_that_the_last_step_writes_may_overlap_any_input(d):
    op = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_f16")
    wave, matrices = emu.Wave("gfx1201"), random_inputs(op)
    wave.v[:16] = np.concatenate([getattr(op, role).pack(matrices[role]) for role in "abc"])
    wave.execute(f"{op.name} v[{d}:{d + 7}], v[0:3], v[4:7], v[8:15]")
    np.testing.assert_array_equal(wave.v[d : d + 8], op.d.pack(op(**matrices)))


@pytest.mark.parametrize("file", ["v", "a"])
def test_a_d_written_in_parts_may_overlap_a_and_b(file, path):
    op = emu.instruction("gfx942", "v_mfma_f32_32x32x4_2b_f16")
    wave, (a, b) = emu.Wave("gfx942"), (op.a.random(0), op.b.random(1))
    wave[f"{file}[2:3]"], wave[f"{file}[6:7]"], wave.exec = op.a.pack(a), op.b.pack(b), 1
    wave.execute(f"{op.name} {file}[0:31], {file}[2:3], {file}[6:7], -0.5")
    assert_same_bits(op.d.unpack(getattr(wave, file)[:32]), op(a, b, -0.5))


def test_an_inline_f64(path):
    op, wave = emu.instruction("gfx90a", "v_mfma_f64_4x4x4f64"), emu.Wave("gfx90a")
    for constant, code in [
        ("0.15915494309189532", 0x3FC45F306DC9C882),
        ("-2.0", 0xC << 60),
        ("7", 7),
    ]:
        wave.execute(f"{op.name} v[0:1], v[2:3], v[4:5], {constant}")
        np.testing.assert_array_equal(op.d.unpack(wave["v[0:1]"]).view(np.uint64), code)


@pytest.mark.parametrize("half", [0, 1])
def test_gfx1100_keeps_the_other_half_of_d(half, path):
    op = emu.instruction("gfx1100", "v_wmma_f16_16x16x16_f16", op_sel=half)
    matrices, kept = random_inputs(op), 0xFFFF0000 >> 16 * half
    wave = loaded_wave(op, matrices)
    wave.v[:8] = before = noise(wave)[:8]
    wave.execute(op.example)
    np.testing.assert_array_equal(wave.v[:8], before & kept | op.d.pack(op(**matrices)))


@pytest.mark.parametrize(("lines", "repeat"), [(1, 0), (1, 3000), (3, 700), (1500, 2), (0, 5)])
def test_run_repeats_every_line(lines, repeat, path):
    a, b = IU8.a.random(0), IU8.b.random(1)
    wave = loaded_wave(IU8, {"a": a, "b": b})
    wave.run(emu.assemble(f"{ACCUMULATE}\n" * lines, "gfx1201"), repeat=repeat)
    np.testing.assert_array_equal(IU8.d.unpack(wave.v[:8]), lines * repeat * (a.astype(int) @ b))


@pytest.mark.parametrize("repeat", [0, 1, 2, 5])
@pytest.mark.parametrize("branch", ["", "s_cbranch_execz .Lon\n.Lon:"])
def test_each_round_starts_with_the_vgpr_msbs_that_the_last_one_left(repeat, branch):
    """From the second round on, the result and the source are v257."""
    wave, lines = emu.Wave("gfx1250"), f"v_add_nc_u32 v1, -3, v1\n{branch}\ns_set_vgpr_msb 0x44"
    wave.v[1], wave.v[257] = np.arange(32), np.arange(100, 132)
    wave.run(emu.assemble(lines, "gfx1250"), repeat=repeat)
    np.testing.assert_array_equal(wave.v[1].view("i4"), np.arange(32) - 3 * min(repeat, 1))
    np.testing.assert_array_equal(wave.v[257], np.arange(100, 132) - 3 * max(repeat - 1, 0))


def test_ctrl_c_ends_a_long_run(path):
    wave, program = emu.Wave("gfx1201"), emu.assemble(ACCUMULATE, "gfx1201")
    wave.run(program)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        wave.run(program, repeat=10**30)


def test_one_program_serves_each_arithmetic():
    matrices, program = random_inputs(RDNA3), emu.assemble(RDNA3.example, "gfx1100")
    wave, results = loaded_wave(RDNA3, matrices), []
    for wave.arithmetic in ("hardware", "fma"):
        wave.run(program)
        results.append(RDNA3.d.unpack(wave.v[:8]))
        assert_same_bits(results[-1], RDNA3(**matrices, arithmetic=wave.arithmetic))
    assert (results[0] != results[1]).any()


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize(("role", "register"), [("A", 15), ("B", 18)])
def test_unequal_copies_stop_the_run_at_their_line(role, register, lanes, path):
    op = emu.instruction("gfx1100", RDNA3.name, lanes)
    wave, rows = emu.Wave("gfx1100", lanes), op.d.registers
    wave.v[8:16] = wave.v[16:24] = wave.v[24:32] = op.a.pack(op.a.random(0))
    wave.v[register, lanes - 3] ^= 1 << 20
    good = f"{op.name} v[0:{rows - 1}], v[24:31], v[24:31], v[0:{rows - 1}]"
    bad = f"{op.name} v[40:{39 + rows}], v[8:15], v[16:23], 1.0"
    expected = copy.deepcopy(wave)
    expected.execute(good)
    message = f"(?s)line 2: .*copies of {role}.* v{register} .* lane 13 .* lane {lanes - 3}"
    with pytest.raises(emu.EmuError, match=message):
        wave.run(emu.assemble(f"{good}\n{bad}\n{good}", "gfx1100", lanes), repeat=5)
    np.testing.assert_array_equal(wave.v, expected.v)
    with pytest.raises(emu.EmuError, match=r"copies of .* differ"):
        op.a.unpack(wave.v[register // 8 * 8 :][:8])


@pytest.mark.parametrize(
    ("name", "lanes", "modifiers"),
    [
        ("v_wmma_f32_16x16x16_f16", 32, ""),
        ("v_wmma_bf16_16x16x16_bf16", 64, ""),
        ("v_wmma_i32_16x16x16_iu4", 32, "neg_lo:[1,1,0]"),
    ],
)
def test_each_group_of_lanes_sums_k_in_the_order_of_its_own_copy(name, lanes, modifiers, path):
    op, rng = emu.instruction("gfx1100", name, lanes), np.random.default_rng(0)
    a, b, c = random_inputs(op).values()
    wave, count = loaded_wave(op, {"a": a, "b": b, "c": c}), lanes // 16
    expected = np.empty_like(c)
    for group in range(count):
        k, own = rng.permutation(16), slice(16 * group, 16 * (group + 1))
        wave[op.example_registers["a"]][:, own] = op.a.pack(a[:, k])[:, own]
        wave[op.example_registers["b"]][:, own] = op.b.pack(b[k])[:, own]
        expected[group::count] = op(a[:, k], b[k], c)[group::count]
    if op.d.format == "bf16":
        wave.v[: op.d.registers] |= 0xABCD0000
    before = wave.v[: op.d.registers].copy()
    wave.execute(f"{op.example} {modifiers}")
    assert_same_bits(op.d.unpack(wave.v[: op.d.registers]), expected)
    if op.d.format == "bf16":
        np.testing.assert_array_equal(wave.v[: op.d.registers] >> 16, before >> 16)


@pytest.mark.parametrize(
    ("reordered", "modifiers"), [("a", ""), ("b", ""), ("ab", "neg_lo:[1,0,0]")]
)
def test_copies_in_an_order_that_changes_the_product_are_refused(reordered, modifiers):
    wave = loaded_wave(RDNA3, random_inputs(RDNA3))
    for role in reordered:
        upper = wave[RDNA3.example_registers[role]][:, 16:]
        upper[:] = (upper << 16) | (upper >> 16)
    with pytest.raises(emu.EmuError, match="Lanes 16 to 31 would give another product"):
        wave.execute(f"{RDNA3.example} {modifiers}")


def test_copies_may_differ_where_they_meet_only_zeros():
    a, b, c = random_inputs(RDNA3).values()
    b[14:] = 0
    wave = loaded_wave(RDNA3, {"a": a, "b": b, "c": c})
    wave[RDNA3.example_registers["a"]][7, 16:] ^= 0x01230321
    wave.execute(RDNA3.example)
    assert_same_bits(RDNA3.d.unpack(wave.v[:8]), RDNA3(a, b, c))


def test_scales_from_an_sgpr_and_from_an_inline_zero(path):
    op = emu.instruction("gfx1250", "v_wmma_scale16_f32_16x16x128_f8f6f4")
    matrices = random_inputs(op)
    wave = loaded_wave(op, matrices)
    wave.s[4:6] = 0x11223381, 0x44556677
    wave.execute(f"{op.example.rsplit(',', 2)[0]}, s[4:5], 0")
    uniform = {"scale_a": np.full(op.scale_a.shape, 4.0), "scale_b": np.ones(op.scale_b.shape)}
    assert_same_bits(op.d.unpack(wave.v[:8]), op(**(matrices | uniform)))


def test_a_partial_exec_masks_nothing_and_is_reported(path):
    matrices = random_inputs(WIDE)
    wave = loaded_wave(WIDE, matrices)
    wave.exec = 0xFFFF
    with pytest.warns(emu.EmuWarning, match="EXEC is 0xffff"):
        wave.execute(WIDE.example)
    assert_same_bits(WIDE.d.unpack(wave.v[:8]), WIDE(**matrices))


def test_waves_and_programs_pickle():
    wave, program = loaded_wave(IU8, random_inputs(IU8)), emu.assemble(ACCUMULATE, "gfx1201")
    wave.run(program)
    clone, clone_program = pickle.loads(pickle.dumps((wave, program)))
    clone.run(clone_program)
    np.testing.assert_array_equal(clone.v[:8], 2 * wave.v[:8])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (
            lambda wave: wave.run(emu.assemble(ACCUMULATE, "gfx1201")),
            "program is for gfx1201 wave32",
        ),
        (lambda wave: wave.__setitem__("v[0:3]", np.ones((8, 32), int)), r"has shape \(4, 32\)"),
        (lambda wave: wave.__setitem__("v[0:7]", np.full((8, 32), 1.5)), "32-bit words"),
        (lambda wave: wave["a[0:3]"], "gfx1250 has no registers 'a"),
        (lambda wave: wave.run(WIDE.example), "takes a Program"),
        (lambda wave: wave.run(emu.assemble(WIDE.example, "gfx1250"), -1), "repeat is -1"),
        (lambda wave: wave.run(emu.assemble(WIDE.example, "gfx1250"), 1e3), "must be an integer"),
        (lambda wave: wave.execute([WIDE.example]), "must be a string"),
        (lambda wave: wave.execute(WIDE.example), "(?s)line 1.*no hardware arithmetic"),
        (lambda wave: setattr(wave, "exec", 2**32), "EXEC is 4294967296"),
        (lambda wave: setattr(wave, "arithmetic", "fast"), "Unknown arithmetic"),
    ],
)
def test_an_error_changes_no_register(action, message):
    wave = emu.Wave("gfx1250", arithmetic="hardware")
    wave.v[:] = noise(wave)
    with pytest.raises(emu.EmuError, match=message):
        action(wave)
    np.testing.assert_array_equal(wave.v, noise(wave))
