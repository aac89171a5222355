"""Plain text tables, the same in every package."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate


def format_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()
) -> str:
    """The columns named in `numeric` align to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    sides = ["right" if name in numeric else "left" for name in headers] if cells else None
    return tabulate(
        cells, headers if any(headers) else (), "plain", colalign=sides, disable_numparse=True
    )
