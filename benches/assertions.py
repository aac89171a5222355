"""Times the assertions of emu.testing: `python benches/assertions.py [pass] [diagnose] [gemm]`."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from contextlib import suppress

import numpy as np

import emu
from emu.cli.output import print_table
from emu.testing import assert_gemm, assert_mma

INSTRUCTIONS = [
    ("gfx1201", "v_wmma_f32_16x16x16_f16"),
    ("gfx1201", "v_swmmac_f32_16x16x32_f16"),
    ("gfx942", "v_mfma_f32_32x32x8_f16"),
    ("gfx1250", "v_wmma_scale_f32_16x16x128_f8f6f4"),
    ("sm_90", "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"),
    ("sm_90", "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16"),
]


def seconds(call, number=1):
    return statistics.median(timeit.repeat(call, number=number, repeat=5)) / number


def example(op):
    inputs = {role: x.random(seed) for seed, (role, x) in enumerate(op.operands.items())}
    del inputs["d"]
    return inputs, op(**inputs)


def passing():
    """With the model's own bits, and one unit off, so that the bound is computed."""

    def row(op):
        inputs, d = example(op)
        results = op.d.pack(d), op.d.pack(np.nextafter(d, np.float32(0)))
        times = (seconds(lambda x=x: assert_mma(op, x, **inputs), 300) for x in results)
        return [op.target, op.name, *(f"{1e6 * x:.0f}" for x in times)]

    figures = ["same bits, µs", "within the bound, µs"]
    rows = [row(emu.instruction(*names)) for names in INSTRUCTIONS]
    print_table(["target", "instruction", *figures], rows, figures)


def first_diagnosis(target, name, exact):
    """One element is off. Nothing explains that, so every mistake is tried."""
    op = emu.instruction(target, name)
    inputs, d = example(op)
    d[3, 5] = np.nextafter(d[3, 5], np.float32(0)) if exact else 0.5

    def diagnose():
        with suppress(AssertionError):
            assert_mma(op, d, **inputs, exact=bool(exact))
            raise SystemExit("It passed.")

    print(*(f"{x:.2f}" for x in timeit.repeat(diagnose, number=1, repeat=2)))


def diagnosing():
    def child(*arguments):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, "--first", *arguments]
            settings = os.environ | {"EMU_CACHE_DIR": cache}
            return subprocess.check_output(command, env=settings, text=True).split()

    rows = [[*names, *child(*names, ""), *child(*names, "exact")] for names in INSTRUCTIONS]
    figures = ["cold, s", "again, s", "exact: cold, s", "again, s "]
    print_table(["target", "instruction", *figures], rows, figures)


def gemm():
    a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024)).astype(np.float16)
    d = emu.matmul(a, b, like="gfx1201", k_order="triton")
    for exact in (False, True):
        taken = seconds(lambda exact=exact: assert_gemm(d, a, b, "gfx1201", exact))
        print(f"assert_gemm at 1024³, exact={exact}: {taken:.2f} s")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--first"]:
        first_diagnosis(*sys.argv[2:])
    else:
        parts = {"pass": passing, "diagnose": diagnosing, "gemm": gemm}
        for part in sys.argv[1:] or parts:
            parts[part]()
