"""Times loading kernels and launching each once: `python -m benches.first_launch --help`.

Each set of kernels runs in a new process with every check on, with an empty code cache and then a warm
one. Times are CPU seconds, and include importing emu but not numpy. Python has emu's bytecode, as it does
after an installation. It needs the extra `triton`.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

import emu
from emu.cli.output import print_table
from emu_tests.kernels.cases import Case
from emu_tests.kernels.zoo import ZOO

CHILD = """
import pickle, sys, time, numpy, ml_dtypes
launches = pickle.load(open(sys.argv[1], "rb"))
start = time.process_time()
import emu
for text, grid, block, args, lds in launches:
    emu.load_kernel(text).launch(grid, block, args, lds, threads=1)
print(time.process_time() - start)
"""
Launches = list[tuple[str, Any, Any, list[Any], int]]


def triton_launches(target: str, seeds: range) -> Launches:
    """Those of the tests' Triton kernels, less two whose launches cannot be replayed."""
    launches: Launches = []

    def run(function: Any, grid: Any, *arguments: Any, **keywords: Any) -> None:
        emulated = emu.emulate(function, target)
        emulated[grid](*arguments, **keywords)
        kernel = emulated.kernel
        assert kernel
        block, args = 4 * kernel.lanes, deepcopy(emulated.arguments)
        if all(kernel.text != text for text, *_ in launches):
            launches.append((kernel.text, grid, block, args, 32768))

    run.target = target  # type: ignore[attr-defined]
    for seed in seeds:
        for name in sorted(ZOO.keys() - {"grouped_gemm", "atomics"}):
            ZOO[name](run, np.random.default_rng(seed))
    return launches


def case_launches(folders: list[Path]) -> Launches:
    cases = map(Case, sorted(folders))
    return [
        (x.text, x.facts["grid"], x.facts["block"], x.fresh_arguments()[0], x.facts["lds"])
        for x in cases
    ]


def sets(cases: Path | None) -> Iterator[tuple[str, Launches]]:
    yield "Triton, gfx942", triton_launches("gfx942", range(2))
    yield "Triton, gfx1201", triton_launches("gfx1201", range(2, 4))
    yield "Triton, sm_89", triton_launches("sm_89", range(2))
    patterns = ("gfx950-*", "gfx1250-*", "gfx1100-*", "gfx942*attention*", "gfx1201*bf16-ragged")
    for pattern in patterns if cases else ():
        assert cases
        yield pattern, case_launches(list(cases.glob(pattern)))


def cold_and_warm(checkout: Path, launches: Launches) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "launches").write_bytes(pickle.dumps(launches))
        settings = os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": ""}
        settings["PYTHONPYCACHEPREFIX"] = f"{folder}/bytecode"

        def seconds(cache: str) -> float:
            command, env = [sys.executable, "-c", CHILD, "launches"], {"EMU_CACHE_DIR": cache}
            return float(subprocess.check_output(command, cwd=folder, env=settings | env))

        seconds("first")  # It writes the bytecode.
        return min(seconds(f"cold{n}") for n in range(3)), min(seconds("first") for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", type=Path, help="a folder of compiled cases")
    parser.add_argument("--against", type=Path, help="another checkout of emu")
    options, rows = parser.parse_args(), []
    for name, launches in sets(options.cases):
        times = cold_and_warm(Path(__file__).parent.parent, launches)
        cells = [f"{x:.3g}" for x in times]
        if options.against and ("sm_" not in name or (options.against / "emu/ptx").exists()):
            others = cold_and_warm(options.against.resolve(), launches)
            cells = [f"{x:.3g} ({other / x:.1f})" for x, other in zip(times, others, strict=True)]
        lines = sum(text.count("\n") for text, *_ in launches)
        rows.append(
            [name, str(len(launches)), f"{lines:,}", *cells, f"{1e6 * times[0] / lines:.0f}"]
        )
    print_table(
        ["kernels", "count", "lines", "s cold (times as fast)", "s warm", "µs a line, cold"], rows
    )


if __name__ == "__main__":
    main()
