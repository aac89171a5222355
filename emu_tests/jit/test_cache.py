import os

import pytest

from emu.jit import cache
from emu_tests.helpers import python


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_DIR", str(tmp_path))
    cache.store("key", b"object code")
    [file] = tmp_path.glob("*/*")
    return file


def test_code_comes_back_under_its_own_key(stored):
    assert (cache.load("key"), cache.load("other")) == (b"object code", None)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[:-1] + b"!", lambda _: b""]
)
def test_a_damaged_file_is_ignored(stored, damage):
    stored.write_bytes(damage(stored.read_bytes()))
    assert cache.load("key") is None


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_file_that_others_can_write_is_ignored(stored):
    stored.chmod(0o666)
    assert cache.load("key") is None


def test_a_cache_that_cannot_be_written_is_no_error(stored, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_DIR", str(stored))
    cache.store("key", b"more code")
    assert cache.load("key") is None


def test_a_warm_cache_compiles_nothing(tmp_path):
    code = """
import sys, emu
op = emu.instruction("gfx1201", "v_wmma_i32_16x16x16_iu8")
for scalar in (False, True):
    with emu.force_scalar(scalar):
        print(op(op.a.random(0), op.b.random(1)).sum(), end=" ")
print("numba" in sys.modules or "emu.matrix.simd.generate" in sys.modules)
"""
    cold, warm = (python("-c", code, EMU_CACHE_DIR=str(tmp_path)).stdout.split() for _ in range(2))
    assert cold[2] == "True"
    assert warm == [cold[0], cold[0], "False"]
