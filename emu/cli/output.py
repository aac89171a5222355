"""Printing, for people and for programs."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()
) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    sides = ["right" if name in numeric else "left" for name in headers] if cells else None
    print(
        tabulate(
            cells, headers if any(headers) else (), "plain", colalign=sides, disable_numparse=True
        )
    )
