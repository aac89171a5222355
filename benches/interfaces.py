"""Times each way to run an instruction, and numpy beside them: `python -m benches.interfaces`."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

import emu
from emu.bench.instructions import WaveArm, random_registers
from emu.cli.output import print_table
from emu.measure import compare, yardstick

INSTRUCTIONS = [
    ("gfx1250", "v_wmma_f32_16x16x32_f16"),
    ("gfx1250", "v_wmma_i32_16x16x64_iu8"),
    ("gfx1201", "v_wmma_f32_16x16x16_f16"),
    ("gfx942", "v_mfma_f32_16x16x16_f16"),
]
BATCHES = (1, 1000, 50_000)

FIRST_RESULT = """
import sys, time, numpy, ml_dtypes
start = time.perf_counter()
import emu
emu.Wave(sys.argv[1]).execute(emu.instruction(*sys.argv[1:]).example)
print(time.perf_counter() - start)
"""


def run_and_execute(op):
    """Nanoseconds for an instruction in `wave.run`, and for `wave.execute` of a line seen before."""
    registers = random_registers(op, np.random.default_rng(0))
    wave, arm = emu.Wave(op.target), WaveArm(op)
    for place, words in zip(op.example_registers.values(), registers, strict=True):
        wave[place] = words
    execute, line = wave.execute, arm.line
    wave.execute(line)
    after = wave[op.example_registers["d"]]
    report = compare({"run": arm, "execute": lambda *_: execute(line) or after}, [registers])
    return report["run"].median, report["execute"].median


def call_and_numpy(op, count):
    """Nanoseconds a tile for `op(a, b, c)`, and for numpy's inexact product in f32."""

    def with_numpy(a, b, c):
        return (a.astype(np.float32) @ b.astype(np.float32)).astype(c.dtype, copy=False) + c

    inputs = [tuple(x.random(seed, (count,)) for x in (op.a, op.b, op.c)) for seed in range(2)]
    emulated = partial(op, threads=1) if count > 1 else op
    report = compare({"emu": emulated, "numpy": with_numpy}, inputs, rounds=5)
    return report["emu"].median / count, report["numpy"].median / count


def call(op, count, threads, dtype=None):
    inputs = [tuple(np.asarray(x.random(0, (count,)), dtype) for x in (op.a, op.b, op.c))]
    return compare({"emu": partial(op, threads=threads)}, inputs, rounds=5)["emu"].median / count


def first_result(op):
    """Seconds in a new process beyond importing numpy and ml_dtypes: cold, then warm."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", FIRST_RESULT, op.target, op.name]
        settings = os.environ | {"EMU_CACHE_DIR": cache}
        cold, *warm = (float(subprocess.check_output(command, env=settings)) for _ in range(4))
    return cold, statistics.median(warm)


def main():
    rows = []
    for target, name in INSTRUCTIONS:
        op = emu.instruction(target, name)
        calls = ("{:.0f} ({:.0f})".format(*call_and_numpy(op, count)) for count in BATCHES)
        waves = (f"{ns:.0f}" for ns in run_and_execute(op))
        others = (f"{ns:.0f}" for ns in (call(op, BATCHES[-1], 2), call(op, 1000, 1, np.float64)))
        firsts = (f"{seconds:.2f}" for seconds in first_result(op))
        rows.append([target, name, *waves, *calls, *others, *firsts])
    batches = (f"{n} tiles (numpy)" for n in BATCHES)
    figures = ["run ns", "execute ns", *batches, "two threads", "1000 from f64", "cold s", "warm s"]
    print_table(["target", "instruction", *figures], rows, figures)
    print(f"\nR = {yardstick():.0f} GFLOP/s")


if __name__ == "__main__":
    main()
