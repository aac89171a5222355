"""`emu explore`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from emu.cli.output import print_json
from emu.files import write_files
from emu.views.explorer import TITLE, explorer_page


def add_arguments(parser: ArgumentParser) -> None:
    help = "where to write the page (default: explorer.html)"
    parser.add_argument(
        "-o", "--output", type=Path, default="explorer.html", metavar="FILE", help=help
    )
    parser.add_argument("--title", default=TITLE, help="a heading of your own")


def main(arguments: Namespace) -> int:
    page = explorer_page(arguments.title).encode()
    write_files({arguments.output: page})
    size, address = len(page), arguments.output.resolve().as_uri()
    if arguments.json:
        print_json({"path": str(arguments.output), "address": address, "bytes": size})
    else:
        print(f"Wrote {size / 1000:.0f} kB. Open {address}")
    return 0
