"""The rows of a family file that hold for one target, each with every key filled in."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from emu.isa import specs
from emu.isa.targets import Target

Row = Mapping[str, Any]


@cache
def rows_of(target: Target) -> dict[str, Row]:
    """By name. A row overrides its group, and that the defaults."""
    spec, rows = target.spec, {}
    for group in spec["groups"]:
        if target.family not in group.get("on", [target.family]):
            continue
        for template, own in group["instructions"].items():
            merged: dict[str, Any] = {"name": template}
            for level in (spec["defaults"], group, own):
                merged |= (
                    level | level.get(target.family, {}) | level.get(f"wave{target.lanes}", {})
                )
            del merged["instructions"]
            for row in _expand(merged, spec.get("values", {})):
                if row.get("from", 0) <= target.facts.get("sm", 0):
                    rows[row["name"]] = row
    portable = specs.read("targets")["portable"].get(target.name)
    return dict(_portable(rows, portable["without"])) if portable else rows


def _expand(row: dict[str, Any], named: Mapping[str, list[Any]]) -> Iterator[Row]:
    tables = row.pop("each", {})
    templated = {key: value for key, value in row.items() if _has_braces(value)}
    for table in tables if isinstance(tables, list) else [tables]:
        choices = (
            named[values] if isinstance(values, str) else values for values in table.values()
        )
        for chosen in itertools.product(*choices):
            names = dict(zip(table, chosen, strict=True))
            yield row | {key: _fill(value, names) for key, value in templated.items()}


def _has_braces(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_braces, value))
    return "by" in value if isinstance(value, dict) else isinstance(value, str) and "{" in value


def _fill(value: Any, names: Mapping[str, Any]) -> Any:
    """Fills braces. A table with the key `by` stands for the entry that this names."""
    if isinstance(value, list):
        return [_fill(item, names) for item in value]
    if isinstance(value, dict):
        return value[_fill(value["by"], names)]
    if isinstance(value, str):
        return names[value[1:-1]] if value[1:-1] in names else value.format_map(names)
    return value


def _portable(rows: Mapping[str, Row], without: list[str]) -> Iterator[tuple[str, Row]]:
    for name, row in rows.items():
        factor = row["types"].split()[0]
        if factor not in without:
            unknown = {"arithmetic": None} if row.get("arithmetic") != "integer" else {}
            yield name, {**row, **unknown}
