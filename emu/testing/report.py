"""Formats failure messages and their maps of wrong elements."""

import textwrap
from collections.abc import Iterable

import numpy as np

from emu.arrays import AnyArray, as_tiles
from emu.isa.decode import label
from emu.isa.form import Form
from emu.isa.formats import codes_of
from emu.isa.layout import Layout

SAME_VALUES = "Only the signs of zeros or the bits of NaNs differ."
WITHIN_ROUNDING = "It is within rounding of the right result, so it passes without exact=True."

_WIDTH, _MOST_RUNS, _MOST_CELLS = 96, 8, 64


def failure(*paragraphs: str) -> AssertionError:
    """Wraps prose, and leaves drawings and lists, which span lines, as they are."""
    lines = (
        text if "\n" in text else textwrap.fill(text, _WIDTH, break_on_hyphens=False)
        for text in paragraphs
        if text
    )
    return AssertionError("\n".join(lines))


def misread_dialect(form: Form, role: str, given: AnyArray) -> AssertionError:
    return failure(
        f"fp8 dialect: {label(role)} is {given.dtype}, but {form} read its bits as "
        f"{form.operands[role].format.dtype}, which has another bias. Convert the values, not the bits."
    )


def runs(numbers: Iterable[int]) -> str:
    """Such as "0-3, 8, 12-15"."""
    values = np.unique(list(numbers))
    groups = np.split(values, np.flatnonzero(np.diff(values) > 1) + 1)
    texts = [f"{x[0]}-{x[-1]}" if len(x) > 1 else f"{x[0]}" for x in groups if len(x)]
    return ", ".join([*texts[:_MOST_RUNS], "..."] if len(texts) > _MOST_RUNS else texts)


def element(name: str, index: Iterable[int | np.intp]) -> str:
    return f"{name}[{', '.join(map(str, index))}]"


def location(layout: Layout, index: tuple[int, ...]) -> str:
    register, lane, bit = layout.locate(*index)[0]
    bits = f", bits {bit + layout.bits - 1}:{bit}" if layout.bits < 32 else ""
    return f"register {register}, lane {lane}{bits}"


def first_mismatch(
    got: AnyArray, expected: AnyArray, wrong: AnyArray, bound: AnyArray | None
) -> str:
    """The count and the first case. Without a `bound`, bits were compared."""
    at = np.unravel_index(wrong.argmax(), wrong.shape)
    values = [str(x[at]) for x in (got, expected)]
    if bound is None and got.dtype == expected.dtype and got.dtype.kind != "i":
        codes = (codes_of(x)[at] for x in (got, expected))
        values = [f"{value} ({code:#x})" for value, code in zip(values, codes, strict=True)]
    margin = f" ± {float(bound[at]):.2g}" if bound is not None and bound[at] else ""
    return (
        f"D is wrong at {wrong.sum()} of {wrong.size} places. {element('D', at)} is {values[0]}, "
        f"not {values[1]}{margin}."
    )


def drawing(wrong: AnyArray, form: Form | None = None) -> str:
    """Where the mismatches of one matrix, or of one instruction's blocks, lie."""
    axes = zip(("blocks", "rows", "columns")[-wrong.ndim :], np.nonzero(wrong), strict=True)
    places = dict(axes)
    if form and form.operands["d"].make_layout:
        layout = form.operands["d"].layout
        places |= {"lanes": layout.lane[0][wrong], "registers": layout.register[0][wrong]}
    lines = [f"  {name:<10}{runs(numbers)}" for name, numbers in places.items()]
    if wrong.all():
        return "\n".join(lines)

    cells = wrong.reshape(-1, wrong.shape[-1])
    height, width = (1 << ((size - 1) // _MOST_CELLS).bit_length() for size in cells.shape)
    if height * width > 1:
        lines.append(f"  Each mark stands for {height} x {width} elements.")
    for number, tiles in enumerate(as_tiles(cells, (height, width))):
        label = number * height % wrong.shape[-2]
        lines.append(f"  {label:>4} {''.join(np.where(tiles.any(axis=(1, 2)), 'x', '.'))}")
    return "\n".join(lines)
