"""Printing, for people and for programs."""

import json
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

from emu.errors import EmuError
from emu.tables import format_table
from emu.views.table import Table, as_csv, as_markup, as_text


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_tables(tables: Sequence[Table], arguments: Namespace) -> None:
    """In the style that the arguments of `add_styles` ask for."""
    tables = [*own_title(arguments), *tables]
    if arguments.style == "svg":
        from emu.views.svg import stacked

        print(stacked(tables))
    elif arguments.style == "csv":
        print(as_csv(tables))
    elif arguments.style:
        print(as_markup(tables, arguments.style))
    else:
        print(as_text(tables, *terminal()))


def terminal() -> tuple[str | None, int | None]:
    """The colour system and the width of standard output, each if it has one."""
    from rich.console import Console

    console = Console()
    colours = None if console.no_color else console.color_system
    return colours, console.width if console.is_terminal else None


def own_title(arguments: Namespace) -> list[Table]:
    return [Table(arguments.title)] if arguments.title else []


def wants_json(arguments: Namespace) -> bool:
    if arguments.json and arguments.style:
        raise EmuError(f"--json and --{arguments.style} exclude each other. Drop one.")
    return bool(arguments.json)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()
) -> None:
    print(format_table(headers, rows, numeric))
