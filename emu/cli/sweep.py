"""`emu sweep`."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from emu.cli.arguments import add_plot
from emu.cli.output import print_json
from emu.cli.tile import add_problem, candidates_of
from emu.cuda import Status, Sweep, sweep_attention, sweep_gemm
from emu.cuda.runner import INTERRUPTED

_SHARED = {
    "gpu": (str, "compile for this GPU (default: the local one, or else h100)"),
    "device": (int, "which local GPU (default: 0)"),
    "rounds": (int, "how many times each arm follows the control (default: 11)"),
    "temperature": (int, "the °C to cool to before each arm (default: 3 over the start)"),
    "wait": (float, "the most seconds to wait for that; 0 turns the gate off (default: 30)"),
}
_ATTENTION = {
    "queries": "default: 128",
    "heads": "default: 16",
    "kv_heads": "default: 2",
    "head_size": "default: 256",
    "kv_tile": "tokens in a step (default: 32)",
    "stages": "default: 2",
}
_ATTENTION_LISTS = {
    "depths": "tokens in the cache (default: 8192)",
    "query_tiles": "default: 16 32 64 128",
    "splits": "parts of the cache (default: 1 2 4 8 16)",
}


def add_arguments(parser: ArgumentParser) -> None:
    kernels = parser.add_subparsers(required=True, dest="kernel", metavar="KERNEL")
    gemm = kernels.add_parser("gemm", help="the tile selector's shortlist", allow_abbrev=False)
    add_problem(gemm)
    gemm.add_argument("--top", type=int, help="how many tiles (default: 8, or all candidates)")
    attention = kernels.add_parser("attention", help="prefill flash attention", allow_abbrev=False)
    attention.add_argument("--kv", default="f16", help="the cache's type: f16 (default) or q4")
    for name, help in (_ATTENTION | _ATTENTION_LISTS).items():
        nargs = "+" if name in _ATTENTION_LISTS else None
        flag = f"--{name.replace('_', '-')}"
        attention.add_argument(flag, type=int, nargs=nargs, metavar="N", help=help)
    for kernel in (gemm, attention):
        for name, (type, help) in _SHARED.items():
            kernel.add_argument(f"--{name}", type=type, help=help)
        help = "time an arm (default: the first) again at each lower occupancy"
        kernel.add_argument("--dial", nargs="?", const=True, metavar="ARM", help=help)
        help = "keep the results there as JSON, after every arm"
        kernel.add_argument("-o", dest="save", type=Path, metavar="FILE", help=help)
        add_plot(kernel, "sweep.svg")
        kernel.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON")


def main(arguments: Namespace) -> int:
    if arguments.plot:
        from emu.views import plot  # matplotlib is slow to import.

        plot.check_plot_path(arguments.plot)
    try:
        result = _sweep(arguments)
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


def _sweep(arguments: Namespace) -> Sweep:
    def given(*names: str) -> dict[str, Any]:
        return {x: getattr(arguments, x) for x in names if getattr(arguments, x) is not None}

    options: dict[str, Any] = dict(given(*_SHARED, "dial", "save"), progress=_show_progress)
    if options.get("gpu", "").lower() == "local":
        del options["gpu"]
    if arguments.kernel == "attention":
        return sweep_attention(**given("kv", *_ATTENTION, *_ATTENTION_LISTS), **options)
    problem = given("m", "n", "k", "dtype", "a_layout", "b_layout", "top")
    return sweep_gemm(**problem, candidates=candidates_of(arguments), **options)


def _show_progress(step: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{step}", end="", file=sys.stderr, flush=True)
