"""The arguments of every command. Each command's module is imported only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from emu import __version__
from emu.errors import EmuError

_TARGET = "an LLVM name such as gfx1201, or a product name such as rdna4"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        status: int = import_module(f"emu.cli.{arguments.command}").main(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # As in `emu list | head`. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (EmuError, OSError) as error:
        print(f"emu: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("emu", description="Run GPU matrix instructions on a CPU.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, help: str, lanes: bool = True, arithmetic: bool = False
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        sub.add_argument("--json", action="store_true", help="print JSON")
        if lanes:
            sub.add_argument("--lanes", type=int, help="the wave size, if not the target's default")
        if arithmetic:
            sub.add_argument("--arithmetic", default="auto", help="auto (default), hardware or fma")
        return sub

    command("demo", "run one real instruction on both paths", lanes=False)

    sub = command("list", "list matrix instructions")
    _add_selection(sub)

    sub = command("show", "describe one instruction")
    sub.add_argument("target", help=_TARGET)
    sub.add_argument("instruction", help="its mnemonic")
    sub.add_argument("options", nargs="*", metavar="OPTION=VALUE", help="such as a_format=fp4")

    sub = command("run", "run lines of assembly, and print the last one's D", arithmetic=True)
    sub.add_argument("target", help=_TARGET)
    sub.add_argument("source", nargs="+", help="a line of assembly, a file of them, or - for stdin")
    for name in ("a", "b", "c", "index", "scale-a", "scale-b"):
        help = f"the first line's {name} operand (default: random)"
        sub.add_argument(f"--{name}", type=Path, metavar="FILE.npy", help=help)
    help = "any other operand that a line reads, such as 'v[8:15]=b.npy'"
    sub.add_argument("--load", action="append", default=[], metavar="REGISTERS=FILE.npy", help=help)
    sub.add_argument("--seed", type=int, default=0, help="for the random operands (default: 0)")
    sub.add_argument("--repeat", type=int, default=1, help="how often to run the lines")
    sub.add_argument("--scalar", action="store_true", help="use the scalar path")
    sub.add_argument("-o", "--output", type=Path, metavar="FILE.npy", help="save D there instead")

    sub = command("bench", "time instructions on both paths", arithmetic=True)
    _add_selection(sub)
    help = "draw a chart as SVG, PNG or PDF (default: bench.svg)"
    sub.add_argument("--plot", nargs="?", const="bench.svg", type=Path, metavar="FILE", help=help)
    return parser


def _add_selection(parser: argparse.ArgumentParser) -> None:
    help = "targets, and parts of mnemonics or patterns such as 'v_wmma_*_f16'"
    parser.add_argument("selection", nargs="*", metavar="TARGET_OR_PATTERN", help=help)
