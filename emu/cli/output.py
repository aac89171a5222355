"""Printing, for people and for programs."""

import json
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from emu.cli.arguments import refuse_options
from emu.errors import EmuError
from emu.tables import format_table
from emu.views.table import TextTable, as_csv, as_markup, as_text

Item = TypeVar("Item")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_tables(tables: Sequence[TextTable], arguments: Namespace) -> None:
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


def own_title(arguments: Namespace) -> list[TextTable]:
    return [TextTable(arguments.title)] if arguments.title else []


def wants_json(arguments: Namespace) -> bool:
    if arguments.json and arguments.style:
        raise EmuError(f"--json and --{arguments.style} exclude each other. Drop one.")
    if arguments.json:
        refuse_options(arguments, "JSON", "--title")
    return bool(arguments.json)


def with_progress(items: Iterable[Item], title: str, total: int) -> Iterable[Item]:
    """Shows a bar on a terminal. No thread refreshes it, so it cannot disturb a timing."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    hidden = not console.is_terminal
    return track(
        items, title, total, auto_refresh=False, console=console, transient=True, disable=hidden
    )


def figure_cells(row: Mapping[str, Any], figures: Mapping[str, tuple[str, str]]) -> list[str]:
    """`figures` has the key and the format of each column."""
    return ["" if row[key] is None else format(row[key], spec) for key, spec in figures.values()]


def plot_rows(
    path: Path, rows: Sequence[Mapping[str, Any]], label: str, panels: Mapping[str, str]
) -> None:
    """`label` has keys of a row in braces, and `panels` the key that each title shows."""
    from emu.views.plot import save_bars  # matplotlib is slow to import.

    values = {title: [row[key] or 0 for row in rows] for title, key in panels.items()}
    save_bars(path, [label.format_map(row) for row in rows], values)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()
) -> None:
    print(format_table(headers, rows, numeric))
