import ctypes
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import pytest

from emu.jit import cache
from emu.jit.context import call_intrinsic
from emu.jit.cpu import chosen_cpu
from emu.jit.engine import native
from emu.jit.flow import function
from emu.jit.vector import I64, Vec
from emu_tests.helpers import python

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")

IS_RIGHT = """
import emu
op = emu.instruction("gfx1201", "v_wmma_i32_16x16x16_iu8")
a, b = op.a.random(0), op.b.random(1)
print((op(a, b) == a.astype(int) @ b).all())
"""


def store(name, code):
    cache.store_code([name], code)


def load(name):
    found = cache.load_code(name)
    return found and found[1]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_DIR", str(tmp_path))
    store("key", b"object code")
    [file] = tmp_path.glob("*/*")
    return file


def test_code_comes_back_under_its_own_key(stored):
    assert (load("key"), load("other")) == (b"object code", None)


def test_one_file_serves_all_its_functions_and_no_others(stored):
    cache.store_code(["first", "key"], b"two functions")
    assert cache.load_code("key") == (["first", "key"], b"two functions")
    shutil.copy(stored, stored.with_name("third.o"))
    assert (load("first"), load("third")) == (b"two functions", None)


def test_values_that_share_a_file_are_not_confused(stored, monkeypatch):
    monkeypatch.setattr(cache, "_SLOT_DIGITS", 0)
    calls = [("a", 1), ("a", 2), ("b", -3), ("a", 4)]
    assert [cache.memoised(key, Mock(return_value=x)) for key, x in calls] == [1, 1, -3, 4]
    assert len(list(stored.parent.glob("*.pickle"))) == 1


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[:-1] + b"!", lambda _: b""]
)
def test_a_damaged_file_is_ignored(stored, damage):
    stored.write_bytes(damage(stored.read_bytes()))
    assert load("key") is None


@posix_only
@pytest.mark.parametrize("level", range(3), ids=["file", "folder", "root"])
@pytest.mark.parametrize("mode", [0o770, 0o707], ids=["group", "others"])
def test_a_place_that_others_can_write_is_ignored(stored, level, mode):
    [stored, *stored.parents][level].chmod(mode)
    assert load("key") is None


@posix_only
def test_another_users_cache_is_left_alone_and_reported_once(stored, monkeypatch, caplog):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    for key in "second", "third":
        store(key, b"more code")
    assert load("key") is None
    assert list(stored.parent.iterdir()) == [stored]
    assert caplog.text.count("another user can write") == 1


@posix_only
def test_a_sticky_root_or_a_generous_umask_does_no_harm(stored, monkeypatch):
    stored.parents[1].chmod(0o1777)
    assert load("key") == b"object code"
    monkeypatch.setenv("EMU_CACHE_DIR", str(stored.parents[1] / "new"))
    umask = os.umask(0)
    store("key", b"more code")
    os.umask(umask)
    assert load("key") == b"more code"


def test_only_the_versions_used_last_stay(stored):
    root, kept = stored.parents[1], cache._MOST_VERSIONS
    old = [root / f"emu-{number:016x}" for number in range(kept + 3)]
    for age, folder in enumerate([root / "emu-notes", stored.parent, *old]):
        folder.mkdir(exist_ok=True)
        os.utime(folder, (age, age))
    load("key")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "_version", lambda: "f" * 16)
        store("key", b"newer code")
    others = {root / "emu-notes", root / f"emu-{'f' * 16}", stored.parent}
    assert set(root.iterdir()) == {*old[2 - kept :], *others}


def test_a_file_of_another_version_is_ignored_even_in_this_ones_folder(stored, monkeypatch):
    monkeypatch.setattr(cache, "_version", lambda: "f" * 16)
    shutil.copytree(stored.parent, stored.parent.with_name(f"emu-{'f' * 16}"))
    assert load("key") is None


def test_the_version_follows_the_source_the_specs_the_tools_and_the_cpu(tmp_path, monkeypatch):
    files = [tmp_path / x for x in ("emu/jit/host.py", "isa_specs/cdna.toml", "numba/_version.py")]
    monkeypatch.setattr(
        cache, "find_spec", lambda name: Mock(submodule_search_locations=[tmp_path / name])
    )
    versions = [cache._version.__wrapped__()]
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text(file.name)
        versions.append(cache._version.__wrapped__())
    changes = {
        "llvmlite.__version__": "0",
        "numpy.__version__": "0",
        "sys.version": "0",
        "emu.jit.cache.chosen_cpu": lambda: replace(chosen_cpu(), features="-avx2"),
    }
    for name, value in changes.items():
        monkeypatch.setattr(name, value)
        versions.append(cache._version.__wrapped__())
    assert len(set(versions)) == len(versions)


@posix_only
def test_a_full_disk_leaves_no_file_and_no_error(tmp_path):
    no_space = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    result = python("-B", "-c", no_space + IS_RIGHT, EMU_CACHE_DIR=str(tmp_path))
    assert (result.stdout, result.stderr) == ("True\n", "")
    assert [list(folder.iterdir()) for folder in tmp_path.iterdir()] == [[]]


def test_eight_processes_fill_one_cache_at_once(tmp_path):
    def run(_):
        result = python("-c", IS_RIGHT, EMU_CACHE_DIR=str(tmp_path / "new"))
        return result.stdout + result.stderr

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(8))) == ["True\n"] * 8
    assert {file.suffix for file in tmp_path.glob("new/*/*")} == {".o"}


def test_code_that_cannot_be_linked_spoils_no_other(stored):
    def calls_nothing():
        return Vec(call_intrinsic("defined_nowhere", I64.llvm()), I64)

    with pytest.raises(RuntimeError, match="materialize"):
        native("unlinkable", function(calls_nothing, 0))
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(native("minus 7", function(lambda: -7, 0)))() == -7


def test_a_cache_that_cannot_be_written_is_no_error(stored, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_DIR", str(stored))
    store("key", b"more code")
    assert load("key") is None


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
