"""`emu sweep attention`."""

from argparse import ArgumentParser, Namespace

from emu.cli.sweep import add_keywords, add_sweep_options, given, run_sweep
from emu.cuda import sweep_attention

_PROBLEM = {
    "queries": (int, "new tokens"),
    "heads": (int, "query heads"),
    "kv_heads": (int, "heads of the cache"),
    "head_size": (int, "elements in a head"),
    "depths": (list, "tokens in the cache"),
    "kv": (str, "the cache's type: f16 or q4"),
    "query_tiles": (list, "queries in a block"),
    "splits": (list, "parts of the cache"),
    "kv_tile": (int, "tokens in a step"),
    "stages": (int, "the pipeline's depth"),
}


def add_arguments(parser: ArgumentParser) -> None:
    add_keywords(parser, sweep_attention, _PROBLEM)
    add_sweep_options(parser)


def main(arguments: Namespace) -> int:
    return run_sweep(arguments, sweep_attention, **given(arguments, *_PROBLEM))
