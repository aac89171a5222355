"""Every feature gives the same result in any thread, process and floating-point mode."""

import ctypes
import multiprocessing
import os
import pickle
import platform
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import emu
from emu_tests.features import F16, FEATURES, outcome
from emu_tests.helpers import assert_same_bits, python

FLUSHING, DOWNWARDS, UPWARDS = 0x8040, 0x2000, 0x4000

sets_mxcsr = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="sets x86's MXCSR through glibc",
)


@contextmanager
def cpu_mode(flags):
    libm, mode = ctypes.CDLL(None), np.zeros(8, np.uint32)
    libm.fegetenv(mode.ctypes)
    odd = mode.copy()
    odd[7] |= flags
    libm.fesetenv(odd.ctypes)
    try:
        yield
        libm.fegetenv(odd.ctypes)
    finally:
        libm.fesetenv(mode.ctypes)
    assert odd[7] & flags == flags, "The caller's mode was not restored."


@pytest.fixture(scope="module")
def expected():
    return {name: outcome(name) for name in FEATURES}


@sets_mxcsr
@pytest.mark.parametrize("name", FEATURES)
def test_the_cpus_mode_changes_nothing(name, expected):
    for flags in FLUSHING, DOWNWARDS, UPWARDS:
        with cpu_mode(flags):
            got = outcome(name)
        assert got == expected[name]


@sets_mxcsr
def test_code_is_compiled_in_the_default_mode(tmp_path):
    code = f"""
import ctypes
from emu.jit.engine import native
from emu.jit.flow import function
from emu.jit.vector import F32, I32, I64
from emu_tests.test_hosts import cpu_mode
with cpu_mode({FLUSHING}):
    address = native("subnormal", function(lambda: F32(3 * 2.0**-149).view(I32).to(I64), 0))
print(ctypes.CFUNCTYPE(ctypes.c_int64)(address)())
"""
    assert python("-c", code, EMU_CACHE_DIR=str(tmp_path)).stdout == "3\n"


def test_threads(expected):
    names, filters, interval = [*FEATURES] * 4, list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(outcome, sorted(names))) == [expected[x] for x in sorted(names)]
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == filters


def test_two_threads_may_both_be_the_first_to_use_gemm():
    """One is held at the start of the package's import, until the other has asked for a module."""
    code = """
import sys, threading, time, emu
class Pause:
    def find_spec(self, name, *rest):
        if name == "emu.gemm":
            other.start()
            time.sleep(0.1)
other = threading.Thread(target=lambda: __import__("emu.gemm.plan"))
sys.meta_path.insert(0, Pause())
print("scalar" in emu.gemm.kernels("f16"))
"""
    result = python("-c", code)
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_a_thread_may_start_while_another_is_importing_numpy():
    code = """
import sys, threading, time, emu
class Pause:
    def find_spec(self, name, *rest):
        if name == "numpy._core":
            other.start()
other = threading.Thread(target=lambda: emu.instruction)
sys.meta_path.insert(0, Pause())
emu.quantize
other.join()
"""
    assert python("-c", code).stderr == ""


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes(method, expected):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"needs {method}")
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map_async(outcome, FEATURES).get(120) == list(expected.values())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_waits_for_another_threads_compilation(tmp_path):
    code = """
import os, signal, threading, time
from emu.jit.engine import native
from emu.jit.flow import function
started = threading.Event()
slow = function(lambda: started.set() or time.sleep(0.2) or 1, 0)
threading.Thread(target=native, args=("slow", slow)).start()
started.wait()
if not os.fork():
    signal.alarm(10)
    os._exit(not native("quick", function(lambda: 2, 0)))
print(os.wait()[1])
"""
    assert python("-c", code, EMU_CACHE_DIR=str(tmp_path)).stdout == "0\n"


def test_operands_and_results_pickle():
    op = emu.instruction("gfx1201", "v_swmmac_f32_16x16x32_f16", 64, index_key=1)
    index = op.index.random(0)
    assert_same_bits(pickle.loads(pickle.dumps(op.index)).pack(index), op.index.pack(index))
    for result in F16.explain(), emu.compare(targets=["gfx1201", "sm_90"]):
        assert pickle.loads(pickle.dumps(result)).as_json() == result.as_json()
