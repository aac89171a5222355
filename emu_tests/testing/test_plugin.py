"""Runs pytest as a user would, in a folder of its own."""

import pytest

from emu_tests.helpers import python


@pytest.fixture
def run(tmp_path):
    def run(source, *options):
        (path := tmp_path / "test_user.py").write_text(f"import sys, pytest\n{source}")
        flags = ["-v", "--strict-markers", "-p", "no:hypothesispytest", f"--rootdir={tmp_path}"]
        return python("-m", "pytest", path, *flags, *options, EMU_FORCE_SCALAR="").stdout

    return run


def test_the_marker_and_the_option(run):
    output = run(
        """
from concurrent.futures import ThreadPoolExecutor
from emu.matrix.path import scalar_forced

@pytest.mark.emu_targets("rdna3", "sm_90a")
def test_some(target):
    assert scalar_forced.get() and ThreadPoolExecutor().submit(scalar_forced.get).result()

@pytest.mark.emu_targets
def test_all(target): pass
""",
        "--emu-scalar",
    )
    for test in ("test_some[gfx1100]", "test_some[sm_90]", "test_all[gfx908]", "test_all[sm_120]"):
        assert f"{test} PASSED" in output


def test_a_run_that_does_not_use_it_loads_nothing_heavy(run):
    source = """
def test_modules():
    ours = {name for name in sys.modules if name.split(".")[0] in ("emu", "numpy", "llvmlite")}
    assert ours == {"emu", "emu.pytest_plugin"}
"""
    assert "1 passed" in run(source)


def test_a_marked_test_must_take_the_target(run):
    assert "no argument `target`" in run("@pytest.mark.emu_targets\ndef test_it(): pass")
