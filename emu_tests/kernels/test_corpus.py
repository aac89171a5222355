"""Compilers' output, with every check on."""

import shutil
from contextlib import nullcontext

import pytest

import emu
from emu_tests.kernels.cases import Case

# A wave with no row to store overwrites an MFMA's result after 10 of the 11 wait states.
SHORT_PATH = "gfx942-clang-lds-f16-32x32"


def test_a_case_gives_its_expected_result_in_silence(folder):
    warns = folder.name == SHORT_PATH
    with pytest.warns(emu.EmuWarning, match="longer path") if warns else nullcontext():
        run_case(folder)


def run_case(folder):
    case = Case(folder)
    case.assert_right(
        case.launch(emu.load_kernel(folder / "kernel.s", case.facts["kernel"], case.facts["arch"]))
    )
    if (folder / "kernel.hsaco").exists():
        if not shutil.which("llvm-objdump-22"):
            pytest.skip("llvm-objdump-22 is not installed")
        counts = case.counts
        case.assert_right(case.launch(emu.load_kernel(folder / "kernel.hsaco")))
        assert case.counts.total() == counts.total()
