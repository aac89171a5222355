"""Times commands with an empty code cache and a warm one: `python -m benches.commands`."""

import os
import subprocess
import sys
import tempfile
import time

from emu.cli.output import print_table

WMMA = "gfx1201 v_wmma_f32_16x16x16_f16"
COMMANDS = [
    "list gfx1201",
    f"show {WMMA}",
    f"layout {WMMA}",
    f"explain {WMMA}",
    "compare",
    "demo",
    "tile 4096 4096 4096",
    "explore -o page.html",
]


def cold_and_warm(command):
    with tempfile.TemporaryDirectory() as folder:
        settings, seconds = os.environ | {"EMU_CACHE_DIR": folder}, []
        for _ in range(4):
            start = time.perf_counter()
            words = [sys.executable, "-m", "emu", *command.split()]
            subprocess.check_output(words, env=settings, cwd=folder)
            seconds.append(time.perf_counter() - start)
    return f"{seconds[0]:.2f}", f"{min(seconds[1:]):.2f}"


if __name__ == "__main__":
    rows = [(f"emu {command}", *cold_and_warm(command)) for command in COMMANDS]
    print_table(["command", "cold s", "warm s"], rows, ["cold s", "warm s"])
