import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import emu
from emu.isa.form import ROLES, Modifiers
from emu.matrix import kernel
from emu.matrix.batch import Batch
from emu.matrix.path import scalar_forced
from emu.matrix.tile import Storage, Tile
from emu_tests.helpers import assert_same_bits, python, random_inputs
from emu_tests.values import kinds, probing_inputs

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
        NUMBA_BOUNDSCHECK="1",
        NUMBA_DEBUGINFO="1",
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


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100", "gfx1201", "gfx1250", "sm_90"])
def test_an_unoptimised_kernel_gives_the_same_bits(target, monkeypatch):
    monkeypatch.setattr(kernel, "find", lambda *keys: None)  # Or an optimised one would serve.
    op = next(op for op in emu.instructions(target) if (op.a.format, op.blocks) == ("bf16", 1))
    storage = {role: Storage.in_array(operand) for role, operand in op._form.operands.items()}
    quick = kernel.compile_tile(Tile.of(op._form, storage, Modifiers(), "auto"), False, quick=True)
    for seed in range(4):
        for kind in kinds(seed):
            inputs = probing_inputs(op, kind, seed)
            arrays = inputs | {"d": np.zeros(op.d.shape, op.d.dtype)}
            Batch(quick, arrays).run(tuple(map(arrays.get, ROLES)))
            assert_same_bits(arrays["d"], op(**inputs))
