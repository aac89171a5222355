"""`emu sweep attention`."""

from argparse import ArgumentParser, Namespace

from emu.cli.sweep import add_sweep_options, given, run_sweep
from emu.cuda import sweep_attention

_SIZES = {
    "queries": "default: 128",
    "heads": "default: 16",
    "kv_heads": "default: 2",
    "head_size": "default: 256",
    "kv_tile": "tokens in a step (default: 32)",
    "stages": "default: 2",
}
_LISTS = {
    "depths": "tokens in the cache (default: 8192)",
    "query_tiles": "default: 16 32 64 128",
    "splits": "parts of the cache (default: 1 2 4 8 16)",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--kv", default="f16", help="the cache's type: f16 (default) or q4")
    for name, help in (_SIZES | _LISTS).items():
        flag, nargs = f"--{name.replace('_', '-')}", "+" if name in _LISTS else None
        parser.add_argument(flag, type=int, nargs=nargs, metavar="N", help=help)
    add_sweep_options(parser)


def main(arguments: Namespace) -> int:
    return run_sweep(arguments, sweep_attention, **given(arguments, "kv", *_SIZES, *_LISTS))
