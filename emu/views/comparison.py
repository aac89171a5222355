"""One product on several targets, beside its exact answer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.arrays import AnyArray
from emu.isa.form import Form
from emu.isa.formats import codes_of
from emu.jit.mode import in_default_mode
from emu.views.exact import exact_sum, for_json, spell, ulps
from emu.views.svg import stacked
from emu.views.table import TableCell, TextTable, as_text

_MOST_TERMS_SHOWN = 16


class TargetResult(NamedTuple):
    """One target's result in a comparison.

    Attributes:
        instruction: The instruction that ran.
        arithmetic: "hardware" or "fma".
        d: The result.
        ulps: The signed error of each of its elements.
    """

    instruction: str
    arithmetic: str
    d: AnyArray
    ulps: NDArray[np.float64]


class Comparison:
    """One product on many targets. Print it, or show it in a notebook.

    Attributes:
        exact: The answer without any rounding, as a matrix of Fractions.
        outcomes: A `TargetResult` for each target. Where Hopper's `wgmma` gives another result than
            its `mma.sync`, that is under "sm_90 wgmma", and likewise "sm_100 tcgen05".
        element: The output on which the targets give the most different answers, which is the one
            that is printed.
        disputed: On how many outputs the targets differ.
        skipped: The targets that have no instruction for the format.
    """

    def __init__(
        self,
        inputs: Sequence[NDArray[np.float64]],
        results: Mapping[Form, AnyArray],
        skipped: Sequence[str] = (),
    ) -> None:
        self._a, self._b, self._c = a, b, c = inputs
        self._forms, self.skipped = list(results), list(skipped)
        self.exact = np.empty(c.shape, object)
        for row, col in np.ndindex(c.shape):
            products = zip(a[row].tolist(), b[:, col].tolist(), strict=True)
            self.exact[row, col] = exact_sum([[float(c[row, col])], *products])
        self.outcomes: dict[str, TargetResult] = {}
        for form, d in results.items():
            pairs = zip(d.ravel().tolist(), self.exact.flat, strict=True)
            errors = np.reshape([ulps(*pair, form.operands["d"].format) for pair in pairs], d.shape)
            name = form.target.name
            if name in self.outcomes:
                name += f" {form.name.partition('.')[0]}"
            self.outcomes[name] = TargetResult(form.name, form.arithmetic_name(), d, errors)
        codes = np.sort([codes_of(d) for d in results.values()], axis=0)
        answers = (codes[1:] != codes[:-1]).sum(axis=0)
        self.element = tuple(map(int, np.unravel_index(answers.argmax(), c.shape)))
        self.disputed = int(np.count_nonzero(answers))

    def __repr__(self) -> str:
        return as_text(self.tables())

    def _repr_svg_(self) -> str:
        return stacked(self.tables())

    @in_default_mode
    def tables(self) -> list[TextTable]:
        """The inputs and the results, as printed."""
        return [self._inputs(), self._results()]

    @in_default_mode
    def as_json(self) -> dict[str, Any]:
        """What `emu compare --json` prints. A number that JSON cannot hold is a string."""
        targets = [
            {"target": form.target.name, **outcome._asdict(), "bits": codes_of(outcome.d)}
            for form, outcome in zip(self._forms, self.outcomes.values(), strict=True)
        ]
        facts: dict[str, Any] = {"a": self._a, "b": self._b, "c": self._c, "exact": self.exact}
        facts |= {"element": self.element, "targets": targets, "skipped": self.skipped}
        return dict(for_json(facts))

    def _inputs(self) -> TextTable:
        (row, col), form = self.element, self._forms[0]
        factors, sums = (form.operands[role].format.name for role in "ad")
        title = f"c + a . b, with {factors} factors and {sums} sums"
        lines = [
            f"{name} = {', '.join(map(spell, values[:_MOST_TERMS_SHOWN].tolist()))}"
            + (", ..." if len(values) > _MOST_TERMS_SHOWN else "")
            for name, values in (("a", self._a[row]), ("b", self._b[:, col]))
        ]
        lines.append(f"c = {spell(float(self._c[row, col]))}")
        if self._c.size > 1:
            lines.append(f"Targets differ in {self.disputed} of {self._c.size} outputs.")
            title = f"D[{row},{col}] = {title}"
        return TextTable(title, notes=lines)

    def _results(self) -> TextTable:
        headers = ["target", "generation", "instruction", "arithmetic", "result", "bits"]
        headers += ["error in ulps", "worst in D"]
        exact = spell(self.exact[self.element])
        rows: list[list[TableCell | str]] = [["exact", "", "", "", exact, "", "", ""]]
        answers: dict[int, int] = {}
        for form, outcome in zip(self._forms, self.outcomes.values(), strict=True):
            code = int(codes_of(outcome.d)[self.element])
            colour = answers.setdefault(code, len(answers))
            names = form.target.name, form.target.generation, form.name, outcome.arithmetic
            result = TableCell(spell(float(outcome.d[self.element])), colour)
            bits = f"{code:#0{2 + 2 * outcome.d.itemsize}x}"
            error, worst = outcome.ulps[self.element], np.abs(outcome.ulps).max()
            rows.append([*names, result, bits, f"{error:+.2f}", f"{worst:.2f}"])
        if self._c.size == 1:
            headers, rows = headers[:-1], [row[:-1] for row in rows]
        count = len({form.target.name for form in self._forms})
        who = "1 target gives" if count == 1 else f"{count} targets give"
        notes = [f"{who} {len(answers)} different answers."]
        if len(answers) == 1:
            notes = ["Every target gives the same answer."]
        if any(outcome.arithmetic == "fma" for outcome in self.outcomes.values()):
            notes.append("fma stands in where the device's own rounding is not public.")
        if self.skipped:
            notes.append(f"No instruction for this format: {', '.join(self.skipped)}.")
        return TextTable("Results", headers, rows, notes)
