"""Times whole kernels: `python -m benches.kernels [FOLDER_OF_CASES]`. It needs the extra `triton`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ml_dtypes  # noqa: F401  It gives numpy the narrow types' names.
import numpy as np

import emu
from emu.cli.output import print_table
from emu.cuda.gemm import _SweptGemm
from emu.measure import yardstick
from emu.tiles import TileConfig
from emu_tests.kernels.cases import Case

FIRST_LAUNCH = """
import pathlib, sys, time, numpy, ml_dtypes
start = time.perf_counter()
from emu_tests.kernels.cases import Case
Case(pathlib.Path(sys.argv[1])).launch(checks=sys.argv[2] == "True")
print(time.perf_counter() - start)
"""


def best_time(launch: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 4 or sum(times) < 1:
        start = time.perf_counter()
        launch()
        times.append(time.perf_counter() - start)
    return min(times)


def row(name: str, launch: Callable[..., object], operations: int | None, rate: float) -> list[str]:
    count = launch(checks=False).total()
    plain, checked, shared = (
        best_time(partial(launch, checks=checks, threads=threads))
        for checks, threads in ((False, 1), (True, 1), (False, 2))
    )
    cells = (
        f"{1e3 * x:.3g}" + (f" ({operations / x / rate:.3f} R)" if operations else "")
        for x in (plain, checked)
    )
    return [name, f"{count:,}", *cells, f"{plain / shared:.2f}"]


def triton_gemm(target: str, dtype: str, sides: tuple[int, int, int]) -> Callable[..., object]:
    product = _SweptGemm(*sides, dtype, "row", "col", 1)
    expected = product.prepare()
    (launch,) = product.launches(TileConfig(128, 128, 64, 2, 4))
    emulated = emu.emulate(launch.kernel, target)
    emulated[launch.grid](**launch.arguments, **launch.options)
    np.testing.assert_allclose(product.c.astype(float), expected.astype(float), 0.01, 0.1)
    return partial(
        emulated.kernel.launch, launch.grid, 4 * emulated.kernel.lanes, emulated.arguments
    )


def case_launch(folder: Path) -> Callable[..., object]:
    case = Case(folder)
    facts, (args, _) = case.facts, case.fresh_arguments()
    return partial(
        emu.load_kernel(case.text).launch, facts["grid"], facts["block"], args, facts["lds"]
    )


def first_launches(folder: Path) -> list[str]:
    """With an empty code cache and then a warm one, without the checks and with them."""
    cells = []
    for checks in (False, True):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_LAUNCH, folder, str(checks)]
            run = partial(
                subprocess.check_output, command, env={**os.environ, "EMU_CACHE_DIR": cache}
            )
            cells.append(f"{float(run()):.2f}, {float(run()):.2f}")
    return [folder.name, *cells]


def main(cases: Path | None) -> None:
    rate = 1e9 * yardstick()
    print(f"R is {rate / 1e9:.0f} GFLOP/s.")
    rows = []
    for sides in ((1024, 1024, 1024), (2560, 4096, 1024)):
        name = f"gfx950 Triton fp8 {'x'.join(map(str, sides))}"
        launch = triton_gemm("gfx950", "fp8", sides)
        rows.append(row(name, launch, 2 * int(np.prod(sides)), rate))
    for folder in sorted(cases.glob("timing/*")) if cases else ():
        rows.append(row(folder.name, case_launch(folder), 2 * 512**3, rate))
    kinds = ("gfx942*attention*", "gfx1201*bf16-ragged", "gfx1201*O0", "gfx1201*iree*")
    others = [folder for kind in kinds if cases for folder in cases.glob(kind)]
    rows += [row(folder.name, case_launch(folder), None, rate) for folder in others]
    print_table(["kernel", "instructions", "ms", "ms with checks", "two threads"], rows)
    print_table(["first launch", "s cold, warm", "with checks"], map(first_launches, others))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
