"""Finds the command. Its module, imported only then, has `add_arguments` and `main`."""

import io
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module

from emu import __version__
from emu.errors import EmuError, one_of

_COMMANDS = {
    "demo": "run one real instruction on both paths",
    "list": "list matrix instructions",
    "show": "describe one instruction",
    "layout": "show where an instruction's elements lie in registers",
    "explain": "follow one output element through its arithmetic",
    "compare": "run one product on many targets, side by side",
    "explore": "write a page on which to explore every layout",
    "run": "run a whole kernel on .npy files, or lines of assembly on one wave",
    "exec": "run a Python program in which Triton and torch find an emulated GPU",
    "bench": "time instructions on both paths",
    "bench gemm": "time GEMM kernels against each other and against installed peers",
    "probe": "hold the model against the mma.sync of the local NVIDIA GPU",
    "tile": "choose a GEMM tile for an NVIDIA GPU, and say why",
    "sweep gemm": "compile, check and time the tile selector's shortlist",
    "sweep attention": "compile, check and time variants of prefill flash attention",
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack µ.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        status: int = arguments.main(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # As in `emu list | head`. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (EmuError, OSError) as error:
        print(f"emu: {error}", file=sys.stderr)
        return 1
    except UnicodeError as error:
        print(f"emu: An argument is not UTF-8 text: {error}.", file=sys.stderr)
        return 1
    except MemoryError:
        print("emu: The arrays do not fit in memory. Use smaller sizes.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parse(words: list[str]) -> Namespace:
    length = 2 if " ".join(words[:2]) in _COMMANDS else 1  # A command's name may have two words.
    name = " ".join(words[:length])
    overview = ArgumentParser("emu", description="Run GPU matrix instructions on a CPU.")
    overview.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = overview.add_subparsers(required=True, metavar="COMMAND")
    parsers = {
        command: commands.add_parser(command, help=help, description=help, allow_abbrev=False)
        for command, help in _COMMANDS.items()
    }
    longer = [f"`emu {command}`" for command in _COMMANDS if command.startswith(f"{name} ")]
    if longer and name not in _COMMANDS:
        if {"-h", "--help"} & set(words):
            name = "--help"
        else:
            raise EmuError(f"`emu {name}` needs a second word: {one_of(longer)}.")
    overview.parse_args([name] if name else [])
    module = import_module(f"emu.cli.{name.replace(' ', '_')}")
    module.add_arguments(parsers[name])
    if name == "exec":  # What follows the target is the program's own.
        return parsers[name].parse_args(words[length:], Namespace(main=module.main))
    parsers[name].add_argument("--json", action="store_true", help="print JSON")
    # Before Python 3.14, argparse takes -1e-3 for an option.
    parsers[name]._negative_number_matcher = re.compile(r"-(\.?[0-9]|inf|nan)", re.I)
    flags = {word.partition("=")[0] for word in words if word.startswith("--")}
    known = Namespace(main=module.main, flags=flags)
    return parsers[name].parse_intermixed_args(words[length:], known)
