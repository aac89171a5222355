"""Arguments that several commands take."""

from argparse import ArgumentParser
from pathlib import Path


def add_target(parser: ArgumentParser) -> None:
    parser.add_argument("target", help="a name such as gfx1201, or a product such as rdna4")
    _add_lanes(parser)


def add_selection(parser: ArgumentParser) -> None:
    help = "targets, and parts of mnemonics or patterns such as 'v_wmma_*_f16'"
    parser.add_argument("selection", nargs="*", metavar="TARGET_OR_PATTERN", help=help)
    _add_lanes(parser)


def add_arithmetic(parser: ArgumentParser) -> None:
    parser.add_argument("--arithmetic", default="auto", help="auto (default), hardware or fma")


def add_plot(parser: ArgumentParser, default: str) -> None:
    help = f"draw a chart as SVG, PNG or PDF (default: {default})"
    parser.add_argument("--plot", nargs="?", const=default, type=Path, metavar="FILE", help=help)


def _add_lanes(parser: ArgumentParser) -> None:
    parser.add_argument("--lanes", type=int, help="the wave size, if not the target's default")
