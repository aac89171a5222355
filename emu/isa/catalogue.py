"""Builds forms from the rows of the family files."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from emu import checks
from emu.errors import EmuError, nearest, one_of, shorten
from emu.isa import specs
from emu.isa.evidence import ArithmeticEvidence, Evidence, LayoutEvidence
from emu.isa.form import Form, OperandForm, Option, arithmetic_model
from emu.isa.formats import number_format
from emu.isa.layout import Layout
from emu.isa.targets import Target, families, find_target

Row = Mapping[str, Any]

# The option that moves each operand within its registers: `select` in the layout formulas.
_SELECTED_BY = {
    "c": "op_sel",
    "d": "op_sel",
    "index": "index_key",
    "scale_a": "scale_a_row",
    "scale_b": "scale_b_row",
}


def mnemonics(target: Target) -> list[str]:
    return list(_rows(target.family, target.lanes))


def find_mnemonic(target: Target, spelling: str) -> str:
    name = checks.text("The instruction", spelling).strip().lower().removesuffix("_e64")
    if name in _rows(target.family, target.lanes):
        return name
    owners = [family for family in families() if name in mnemonics(find_target(family))]
    elsewhere = f" It belongs to {one_of(owners)}." if owners else ""
    raise EmuError(
        f"{target.name} has no matrix instruction {shorten(spelling)!r}.{elsewhere}"
        f"{nearest(name, mnemonics(target))} `emu list {target.name}` shows them all."
    )


def option_choices(target: Target, name: str) -> dict[str, list[Option]]:
    """The options that an instruction takes, each with its default value first."""
    row = _rows(target.family, target.lanes)[name]
    scales = specs.read(target.family)["scales"]["options"] if "scale_block" in row else {}
    own = row.get("options", {})
    return {**own, **scales, **own}  # The row's own come first, and win.


def find_form(target: Target, spelling: str, options: Mapping[str, object] | None = None) -> Form:
    name = find_mnemonic(target, spelling)
    choices = option_choices(target, name)
    chosen = {keyword: values[0] for keyword, values in choices.items()}
    for keyword, value in (options or {}).items():
        if keyword not in choices:
            takes = f"It takes {one_of(choices)}." if choices else "It takes none."
            raise EmuError(f"{name} on {target} has no option {keyword}. {takes}")
        value = value.lower() if isinstance(value, str) else value
        if not isinstance(value, str | int | np.integer) or value not in choices[keyword]:
            raise EmuError(
                f"{name} on {target} takes {keyword} {one_of(choices[keyword])}, "
                f"not {shorten(repr(value))}."
            )
        chosen[keyword] = value if isinstance(value, str) else int(value)
    return _form(target, name, tuple(chosen.items()))


@cache
def _rows(family: str, lanes: int) -> dict[str, Row]:
    """A row overrides its group, which overrides the defaults; a wave size overrides all three."""
    spec = specs.read(family)
    rows: dict[str, Row] = {}
    for group in spec["groups"]:
        for name, own in group["instructions"].items():
            row = spec["defaults"] | group | own
            rows[name] = row | row.get(f"wave{lanes}", {})
    return rows


@cache
def _form(target: Target, name: str, chosen: tuple[tuple[str, Option], ...]) -> Form:
    row, options = _rows(target.family, target.lanes)[name], dict(chosen)
    m, n, k = row["shape"]
    form = Form(
        target,
        name,
        m,
        n,
        k,
        blocks=1,
        operands=_operands(target, row, options),
        hardware=arithmetic_model(row["arithmetic"]) if "arithmetic" in row else None,
        evidence=_evidence(target, row),
        options=options,
        option_choices=option_choices(target, name),
        legal_bits={modifier: row.get(modifier, "") for modifier in ("neg_lo", "neg_hi")},
        flags=tuple(row.get("flags", ())),
    )
    if form.scaled:
        _check_scale_formats(form)
    return form


def _operands(target: Target, row: Row, options: Mapping[str, Any]) -> dict[str, OperandForm]:
    spec = specs.read(target.family)
    m, n, k = row["shape"]
    stored = k // 2 if "index_layout" in row else k
    types = dict(zip("abcd", row["types"].split(), strict=True), index="index")

    def operand(role: str, layout: str, shape: tuple[int, int]) -> OperandForm:
        element = number_format(options.get(f"{role}_format") or types[role])
        run = row.get("run", 0)
        run = run.get(element.name, 0) if isinstance(run, dict) else run
        return OperandForm(
            element,
            Layout.from_formulas(
                spec["layouts"][layout],
                shape,
                k_axis=0 if role in ("b", "scale_b") else 1,
                lanes=target.lanes,
                bits=element.bits,
                run=run * stored // k if role == "a" else run,
                select=options.get(_SELECTED_BY.get(role, ""), 0),
            ),
        )

    operands = {
        "a": operand("a", row["a_layout"], (m, stored)),
        "b": operand("b", row["b_layout"], (k, n)),
        "c": operand("c", row["d_layout"], (m, n)),
        "d": operand("d", row["d_layout"], (m, n)),
    }
    if "index_layout" in row:
        operands["index"] = operand("index", row["index_layout"], (m, stored))
    if "scale_block" in row:
        layout, count = spec["scales"]["layout"], k // row["scale_block"]
        operands["scale_a"] = operand("scale_a", layout, (m, count))
        operands["scale_b"] = operand("scale_b", layout, (count, n))
    return operands


def _evidence(target: Target, row: Row) -> Evidence:
    note = row.get("note", "")
    if target.name != target.family:
        note = f"{target.name} is assumed to behave as {target.family}. {note}".strip()
        return Evidence(LayoutEvidence.SIBLING, ArithmeticEvidence.SIBLING, note)
    layout, arithmetic = row["layout_evidence"], row["arithmetic_evidence"]
    return Evidence(LayoutEvidence(layout), ArithmeticEvidence(arithmetic), note)


def _check_scale_formats(form: Form) -> None:
    restricted = specs.read(form.target.family)["scales"].get("restricted", {})
    data = {role: form.operands[role].format.name for role in "ab"}
    scale = {role: form.operands[f"scale_{role}"].format.name for role in "ab"}
    for role, other in ("ab", "ba"):
        allowed = restricted.get(scale[role])
        if allowed and data[role] not in allowed:
            raise EmuError(
                f"{form}: {scale[role]} scales go only with {one_of(allowed)} data, and "
                f"{role.upper()} is {data[role]}. Use the default scale format."
            )
        if allowed and data[other] in allowed and scale[other] != scale[role]:
            raise EmuError(
                f"{form}: two {data[role]} operands need the same scale format, but A has "
                f"{scale['a']} and B has {scale['b']}. Set both."
            )
