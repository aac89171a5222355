"""One call of an instruction. A mistake is modelled as a change to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from emu.api.instruction import instruction_of
from emu.arrays import AnyArray
from emu.isa.form import SPARSITIES, Form, Modifiers
from emu.isa.formats import Format
from emu.matrix.call import ArrayCall, array_tile, checked_keywords, move_lanes
from emu.matrix.casts import widened
from emu.testing.bounds import Expectation, Summation, Terms


@dataclass(frozen=True)
class Case:
    """In a `chained` case, A, B and the indices have an axis of K steps before their rows.

    An `ideal` one keeps what the instruction drops of its inputs: subnormals, and tf32's low bits.
    """

    summation: Summation
    arrays: Mapping[str, AnyArray]
    modifiers: Modifiers = field(default_factory=Modifiers)
    keywords: Mapping[str, Any] = field(default_factory=dict)
    chained: bool = False
    ideal: bool = False

    @classmethod
    def of(
        cls, form: Form, given: dict[str, Any], arithmetic: str, keywords: Mapping[str, Any]
    ) -> "Case":
        """Checks and converts the arguments as the call itself does."""
        call = ArrayCall(form)
        arrays = call.arrays(given)
        modifiers = call.modifiers(arrays, checked_keywords(keywords))
        saturates = modifiers.clamp or form.model(arithmetic).clamp
        return cls(Summation(form, arithmetic, saturates), arrays, modifiers, keywords)

    @property
    def form(self) -> Form:
        return self.summation.form

    def having(self, **arrays: AnyArray) -> "Case":
        return replace(self, arrays={**self.arrays, **arrays})

    def summed(self, **changes: Any) -> "Case":
        return replace(self, summation=self.summation._replace(**changes))

    def only(self, row: int, column: int) -> "Case":
        """One element of a chained case, which has no modifier that moves lanes."""
        rows, columns = slice(row, row + 1), slice(column, column + 1)
        parts = {"b": (slice(None), columns), "c": (rows, columns)}
        arrays = {x: y[..., *parts.get(x, (rows, slice(None)))] for x, y in self.arrays.items()}
        return replace(self, arrays=arrays)

    def run(self) -> AnyArray:
        """The instruction's own bits."""
        op, arrays = instruction_of(self.form), dict[str, Any](self.arrays)
        if not self.chained:
            return op(**arrays, arithmetic=self.summation.arithmetic, **self.keywords)
        d: AnyArray = arrays.pop("c")
        for step in range(arrays["a"].shape[-3]):
            inputs = {role: x[..., step, :, :] for role, x in arrays.items()}
            d = op(**inputs, c=d, arithmetic=self.summation.arithmetic)
        return d.astype((self.summation.stored or op.d).dtype)

    @cached_property
    def expectation(self) -> Expectation:
        return self.summation.expect(self.terms, self._scales if self.form.scaled else None)

    @cached_property
    def _scales(self) -> tuple[AnyArray, AnyArray]:
        """The scale of each element of A and of B."""
        a, b = (self.arrays[role].astype(np.float64) for role in ("scale_a", "scale_b"))
        block = self.form.k // self.form.operands["scale_a"].shape[-1]
        stored = block // 2 if "index" in self.arrays else block
        of_a, of_b = a.repeat(stored, axis=-1), b.repeat(block, axis=-2)
        # A whole product may end within a block.
        return of_a[..., : self.arrays["a"].shape[-1]], of_b[..., : self.arrays["b"].shape[-2], :]

    @cached_property
    def terms(self) -> Terms:
        form, arrays, modifiers = self.form, dict(self.arrays), self.modifiers
        move_lanes(form, modifiers, arrays)
        a, b, c = (self._values(role, arrays[role]) for role in "abc")
        if not form.integer and (modifiers.neg or modifiers.neg_lo or modifiers.neg_hi):
            tile = array_tile(form, modifiers, self.summation.arithmetic)
            a = a * np.resize(np.where(tile.negate_products, -1, 1), a.shape[-1])
            c = (np.abs(c) if tile.absolute_c else c) * (-1 if tile.negate_c else 1)
        if form.scaled:
            a, b = a * self._scales[0], b * self._scales[1]
        index = arrays.get("index")
        if self.chained:
            a, b = _joined(a), b.reshape(*b.shape[:-3], -1, b.shape[-1])
            index = None if index is None else _joined(index)
        if form.hardware and form.hardware.xor:
            a, b = np.concatenate([a, 1 - a], axis=-1), np.concatenate([1 - b, b], axis=-2)
        return Terms(a, b, c, None if index is None else selected_rows(form, index))

    def _values(self, role: str, array: AnyArray) -> AnyArray:
        format = self.form.operands[role].format
        if self.ideal:
            return array.astype(np.float64)
        if format.ignored_bits:
            codes = (array.view(format.code_dtype) >> format.ignored_bits) << format.ignored_bits
            array = codes.view(array.dtype)
        values = widened(array)
        rule = self.form.model(self.summation.arithmetic).rule
        if self.summation.flushes and (format.name != "f16" or rule == "cdna2"):
            return flushed(values, format)
        return values


def _joined(steps: AnyArray) -> AnyArray:
    """[..., steps, m, k] as [..., m, steps * k]."""
    return steps.swapaxes(-3, -2).reshape(*steps.shape[:-3], steps.shape[-2], -1)


def flushed(values: AnyArray, format: Format) -> AnyArray:
    return np.where(np.abs(values) < format.least_normal, 0, values)


def selected_rows(form: Form, index: AnyArray) -> AnyArray:
    """The row of B that each stored element of a sparse A meets."""
    sparsity = SPARSITIES[form.sparsity]
    chunks = index.reshape(*index.shape[:-1], index.shape[-1] // sparsity.kept, sparsity.kept)
    return sparsity.columns(chunks).reshape(index.shape)
