"""CPU time of Triton programs on emu, over that in Triton's interpreter, with warm caches.

python benches/triton_tests.py                    first calls of the sweeps' GEMM and attention
python benches/triton_tests.py --triton CHECKOUT  the tutorials' instead, and a sample of test_core.py

Each measurement is a new process. A call's time leaves out the imports and `emu.device` before it.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from tabulate import tabulate

import emu


class Sample:
    """A pytest plugin that runs every so many tests, and notes the time of those that pass."""

    def __init__(self, step):
        self.step, self.times = step, {}

    def pytest_collection_modifyitems(self, items):
        """By name, since the interpreter has other cases."""
        able = (x for x in items if x.get_closest_marker("interpreter"))
        items[:] = [x for x in able if zlib.crc32(x.name.encode()) % self.step == 0]

    def pytest_runtest_logstart(self):
        self.start = time.process_time()

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed:
            self.times[report.nodeid] = time.process_time() - self.start


def tutorial_call(work, options, device):
    import torch
    import triton

    pattern = {"matmul": "03-*.py", "attention": "06-*.py"}[work]
    (path,) = (options.triton / "python/tutorials").glob(pattern)
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        file.write(path.read_text().partition("\ntorch.manual_seed")[0])  # Without its own tests.
        file.flush()
        names = runpy.run_path(file.name)
    for value in names.values():
        if isinstance(value, triton.runtime.Autotuner):  # The interpreter cannot tune.
            del value.configs[1:]
    if work == "matmul":
        return partial(names[work], *torch.randn(2, 512, 512, device=device).half())
    return partial(
        names[work], *torch.randn(3, 1, 2, 1024, 64, device=device).half(), True, 0.5, False
    )


def own_call(work, device):
    import numpy as np
    import torch

    from emu.cuda.attention import _Attention
    from emu.cuda.gemm import _SweptGemm
    from emu.tiles import TileConfig
    from emu.triton import launch

    launch.Launch.__init__ = lambda self, *x, **keywords: setattr(self, "call", (x, keywords))
    if work == "matmul":
        problem, choice = (
            _SweptGemm(512, 512, 512, "f16", "row", "col", 1),
            [TileConfig(128, 128, 32, 2, 4)],
        )
    else:
        problem, choice = _Attention(1024, 2, 2, 64, 1024, False, 1), [128, 1, 64, 1]
    problem.prepare()
    (kernel, grid, *arguments), keywords = problem.launches(*choice)[0].call
    arguments = [
        torch.from_numpy(x).to(device) if isinstance(x, np.ndarray) else x for x in arguments
    ]
    return partial(kernel[grid], *arguments, **keywords)


def measure(work, options):
    """In a child process. Gives the time of each case."""
    import triton

    interprets = triton.knobs.runtime.interpret
    device = "cpu" if interprets else "cuda"
    with nullcontext() if interprets else emu.device(options.target):
        if work == "test_core.py":
            path, sample = options.triton / "python/test/unit/language" / work, Sample(options.step)
            pytest.main([str(path), f"--device={device}", "-p", "no:cacheprovider"], [sample])
            return sample.times
        if interprets:  # The tutorials ask for the target.
            target = triton.backends.compiler.GPUTarget("hip", options.target, 64)
            answers = {
                "get_current_target": lambda: target,
                "get_active_torch_device": lambda: device,
            }
            triton.runtime.driver.set_active(SimpleNamespace(**answers))
        call = tutorial_call(work, options, device) if options.triton else own_call(work, device)
        start = time.process_time()
        call()
        return {work: time.process_time() - start}


def in_child(work, interprets):
    command = [sys.executable, *sys.argv, "--child", work]
    variables = {"TRITON_INTERPRET": str(int(interprets)), "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(command, text=True, env=os.environ | variables)
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triton", type=Path, help="a checkout of Triton")
    parser.add_argument("--target", default="gfx942")
    parser.add_argument("--step", type=int, default=40, help="run one test of so many")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print("\n" + json.dumps(measure(options.child, options)))
        return
    rows = []
    for work in ["matmul", "attention", *(["test_core.py"] if options.triton else [])]:
        in_child(work, interprets=False)  # It warms the caches.
        emulated, interpreted = (in_child(work, interprets) for interprets in (False, True))
        cases = emulated.keys() & interpreted.keys()
        ours, theirs = (sum(times[x] for x in cases) for times in (emulated, interpreted))
        rows.append((work, len(cases), ours, theirs, ours / theirs))
    print(tabulate(rows, ["Work", "Cases", "emu, s", "Interpreter, s", "Ratio"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
