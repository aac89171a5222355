"""What the `emu sweep` commands share."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from emu.cli.arguments import add_plot, check_plot
from emu.cli.output import print_json
from emu.cuda import Status, Sweep
from emu.cuda.runner import INTERRUPTED

_SHARED = {
    "gpu": (str, "compile for this GPU (default: the local one, or else h100)"),
    "device": (int, "which local GPU (default: 0)"),
    "rounds": (int, "how many times each arm follows the control (default: 11)"),
    "temperature": (int, "the °C to cool to before each arm (default: 3 over the start)"),
    "wait": (float, "the most seconds to wait for that; 0 turns the gate off (default: 30)"),
}


def add_sweep_options(parser: ArgumentParser) -> None:
    for name, (type, help) in _SHARED.items():
        parser.add_argument(f"--{name}", type=type, help=help)
    help = "time an arm (default: the first) again at each lower occupancy"
    parser.add_argument("--dial", nargs="?", const=True, metavar="ARM", help=help)
    help = "keep the results there as JSON, after every arm"
    parser.add_argument("-o", dest="save", type=Path, metavar="FILE", help=help)
    add_plot(parser, "sweep.svg")


def given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {x: getattr(arguments, x) for x in names if getattr(arguments, x) is not None}


def run_sweep(arguments: Namespace, sweep: Callable[..., Sweep], **problem: Any) -> int:
    check_plot(arguments)
    options = given(arguments, *_SHARED, "dial", "save")
    if options.get("gpu", "").lower() == "local":
        del options["gpu"]
    try:
        result = sweep(**problem, **options, progress=_show_progress)
    finally:
        _show_progress("")
    if arguments.json:
        print_json(result.to_dict())
    else:
        print(result)
    if arguments.plot and result.arms:
        result.plot(arguments.plot)
    if result.stopped == INTERRUPTED:
        return 130
    statuses = {arm.status for arm in result.arms}
    return int(
        bool(result.stopped) or Status.WRONG in statuses or statuses == {Status.CANNOT_LAUNCH}
    )


def _show_progress(step: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{step}", end="", file=sys.stderr, flush=True)
