import asyncio
import ctypes
import ctypes.util
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import emu
from emu.matrix.path import scalar_forced
from emu_tests.helpers import assert_same_bits, on_registers, python, random_inputs

WHICH_PATHS_COMPILED = """
import sys, emu
op = emu.instruction("gfx1201", "v_wmma_i32_16x16x16_iu8")
op(op.a.random(), op.b.random())
emu.Wave("gfx1201").execute(op.example)
print("emu.matrix.simd.generate" in sys.modules, "numba" in sys.modules)
"""


@pytest.mark.parametrize(("forced", "compiled"), [("0", "True False"), ("1", "False True")])
def test_each_path_runs_without_the_other(forced, compiled, tmp_path):
    result = python(
        "-c",
        WHICH_PATHS_COMPILED,
        EMU_FORCE_SCALAR=forced,
        NUMBA_DISABLE_JIT="1",
        EMU_CACHE_DIR=str(tmp_path),
    )
    assert result.stdout.strip() == compiled, result.stderr


def test_force_scalar_nests_and_ends_with_its_block():
    with emu.force_scalar(False):
        with pytest.raises(KeyError), emu.force_scalar():
            assert scalar_forced.get()
            raise KeyError
        assert not scalar_forced.get()


def test_force_scalar_leaves_other_threads_and_tasks_alone():
    default = scalar_forced.get()

    async def read(forced):
        with emu.force_scalar(forced):
            await asyncio.sleep(0)
            return scalar_forced.get()

    async def both():
        return await asyncio.gather(read(True), read(False))

    with ThreadPoolExecutor() as pool, emu.force_scalar(not default):
        assert pool.submit(scalar_forced.get).result() == default
    assert asyncio.run(both()) == [True, False]


def test_threads_share_an_instruction(path):
    op = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_bf16")
    inputs = [random_inputs(op, seed, (8,)) for seed in range(16)]

    def run(matrices):
        with emu.force_scalar(path == "scalar"):
            return op(**matrices)

    with ThreadPoolExecutor(4) as pool:
        for matrices, d in zip(inputs, pool.map(run, inputs), strict=True):
            assert_same_bits(d, op(**matrices))


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="sets x86's MXCSR through glibc",
)
def test_a_cpu_left_flushing_and_rounding_down_changes_nothing(path):
    op = emu.instruction("gfx1250", "v_wmma_f32_16x16x4_f32")
    matrices = random_inputs(op)
    matrices["a"][:8] *= 2.0**-130
    matrices["c"][:8] = 0
    expected = op(**matrices)
    libm, mode = ctypes.CDLL(ctypes.util.find_library("m")), np.zeros(8, np.uint32)
    libm.fegetenv(mode.ctypes)
    hostile = mode.copy()
    hostile[7] |= 0xA040
    libm.fesetenv(hostile.ctypes)
    try:
        results = op(**matrices), on_registers(op, matrices)
        libm.fegetenv(hostile.ctypes)
    finally:
        libm.fesetenv(mode.ctypes)
    assert hostile[7] & 0xA040 == 0xA040
    for result in results:
        assert_same_bits(result, expected)
