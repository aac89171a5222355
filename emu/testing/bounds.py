"""What a sum of products can come to, in any order of k. docs/testing.md states the bound."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.isa.form import Form
from emu.isa.formats import Format, codes_of

Array = NDArray[Any]

_PLUS_INFINITY, _MINUS_INFINITY, _NAN = 1, 2, 4
_FLUSHING_RULES = ("cdna2", "rdna3")


class Terms(NamedTuple):
    """c + a @ b, in f64. If A is sparse, `rows` has the row of B that each element of it meets."""

    a: Array
    b: Array
    c: Array
    rows: Array | None = None

    def total(self) -> Array:
        a, b, c, rows = self
        total: Array = (a @ b if rows is None else (a[..., None, :] @ self.met())[..., 0, :]) + c
        return total

    def met(self) -> Array:
        """[..., m, stored k, n]: what each element of a sparse A is multiplied by."""
        *batch, k, n = self.b.shape
        starts = np.arange(0, k * math.prod(batch), k).reshape(*batch, 1, 1)
        return self.b.reshape(-1, n).take(self.rows + starts, axis=0)

    def each(self, change: Callable[[Array], Array]) -> "Terms":
        return Terms(change(self.a), change(self.b), change(self.c), self.rows)


class Expectation(NamedTuple):
    """A result lies within `bound` of `value`, or is a non-finite one that `escapes` allows."""

    value: Array
    bound: Array
    escapes: Array | None = None

    @classmethod
    def exactly(cls, result: Array) -> "Expectation":
        value = result.astype(np.float64)
        return cls(value, np.zeros_like(value), _kind(value))

    def wrong(self, got: Array) -> Array:
        right: Array = np.abs(got - self.value) <= self.bound
        if self.escapes is not None:
            right |= _kind(got) & self.escapes != 0
        return ~right

    def each(self, change: Callable[[Array], Array]) -> "Expectation":
        escapes = None if self.escapes is None else change(self.escapes)
        return Expectation(change(self.value), change(self.bound), escapes)

    def where(self, kept: Array, other: "Expectation") -> "Expectation":
        pairs = zip(self, other, strict=True)
        return Expectation(*(np.where(kept, *(0 if x is None else x for x in xs)) for xs in pairs))


class Summation(NamedTuple):
    """How a form adds up. `stored` is a narrower type that the result is cast to afterwards."""

    form: Form
    arithmetic: str
    saturates: bool = False
    stored: Format | None = None

    def __str__(self) -> str:
        return f"{self.form}, {self.form.arithmetic_name(self.arithmetic)} arithmetic"

    @property
    def flushes(self) -> bool:
        return self.form.model(self.arithmetic).rule in _FLUSHING_RULES

    def expect(self, terms: Terms) -> Expectation:
        if self.form.integer:
            return self._of_integers(terms)
        rates, value = error_rates(self, terms.a.shape[-1]), terms.total()
        size, bound = rates.size_and_bound(terms, value)
        if size.max(initial=0) + bound.max(initial=0) < rates.largest:
            return Expectation(value, bound)
        return self._near_infinity(terms, rates)

    def _near_infinity(self, terms: Terms, rates: "Rates") -> Expectation:
        """Whether a partial sum overflows can depend on the order, so both outcomes are right."""
        model = self.form.model(self.arithmetic)
        if self.form.operands["d"].format.bits == 64:
            terms = terms.each(lambda x: x.astype(np.longdouble))
        finite = terms.each(lambda x: np.nan_to_num(x, posinf=0, neginf=0))
        value, part = terms.total(), finite.total()
        size, bound = rates.size_and_bound(finite, part)
        rises, falls = ((size + x) / 2 + bound >= rates.largest for x in (part, -part))
        escapes = rises * _PLUS_INFINITY | falls * _MINUS_INFINITY
        if model.rule == "cdna2" or model.products_overflow:  # Opposite infinities can meet.
            escapes |= (rises & falls) * _NAN
        if model.rounding != "nearest":  # A sum can stick at the largest number.
            bound = np.where(rises | falls, size, bound)
        opposed = np.where(value > 0, falls, rises)
        escapes = np.where(np.isfinite(value), escapes, _kind(value) | opposed * _NAN)
        return Expectation(value, bound, escapes)

    def _of_integers(self, terms: Terms) -> Expectation:
        model, value = self.form.model(self.arithmetic), terms.total()
        if not self.saturates:
            wrapped = value.astype(np.int64).astype(np.int32)
            return Expectation(wrapped.astype(np.float64), np.zeros_like(value))

        def clamp(x: Array) -> Array:
            return x.clip(-(2**31), 2**31 - 1)

        if terms.a.shape[-1] <= (model.products or self.form.operands["a"].shape[-1]):
            return Expectation(clamp(value), np.zeros_like(value))
        # The extremes come of adding all the products of one sign first.
        size = terms._replace(c=np.zeros(())).each(np.abs).total()
        rise, fall = (size + value - terms.c) / 2, (size - value + terms.c) / 2
        low, high = clamp(clamp(terms.c + rise) - fall), clamp(clamp(terms.c - fall) + rise)
        return Expectation((low + high) / 2, (high - low) / 2)


class Rates(NamedTuple):
    """The error for each unit of the terms' size and of the result's, and what underflow adds."""

    of_size: float
    of_result: float
    floor: float
    largest: float
    least_factors: tuple[float, ...]

    def size_and_bound(self, terms: Terms, value: Array) -> tuple[Array, Array]:
        sizes = terms.each(np.abs)
        for factor, least in zip(sizes[:2], self.least_factors, strict=False):
            assert factor is not None
            np.maximum(factor, least * np.sign(factor), out=factor)
        size = sizes.total()
        return size, size * self.of_size + np.abs(value) * self.of_result + self.floor


@cache
def error_rates(summation: Summation, depth: int) -> Rates:
    form, arithmetic, _, stored = summation
    model, output = form.model(arithmetic), form.operands["d"].format
    own = form.operands["a"].shape[-1]
    step = min(model.products or own, own)
    steps = -(-depth // own) * 3 if model.through_f16 else max(-(-depth // step), 1)
    is_wide = output.bits == 64

    # One unit in the last place for a rounding that may cut, and half of one for f16's, to nearest.
    rounding = 2.0 ** -min(output.fraction_bits, 52 if is_wide else model.result_bits)
    rounding /= 2 if output.name == "f16" else 1
    of_partial, of_products = (steps - 1) * rounding, 0.0
    if model.product_bits:  # Aligning cuts a unit off each term, or off C and each group's sum.
        cuts = 3 if model.accumulator_bits else step + 1
        of_partial += steps * cuts * 2.0 ** -(model.accumulator_bits or model.product_bits)
        of_products = (step + 3) * 2.0**-model.product_bits * bool(model.accumulator_bits)
    # A chain of f32 additions is always allowed. In f64 the reference itself rounds as much.
    chain = (depth + 1) * (2.0**-51 if is_wide else 2.0**-24 if form.hardware else 2.0**-23)
    of_partial = max(of_partial, chain) if model.product_bits else of_partial + chain

    last = rounding + (2.0**-stored.fraction_bits if stored else 0)
    growth = math.exp(min(of_partial + last, 1))  # Earlier errors are rounded again.
    formats = [output, *filter(None, [stored])]
    tiny = max(x.least_normal for x in formats)
    return Rates(
        # No partial sum exceeds (size + |value|) / 2, the sum of the terms of one sign.
        of_size=(of_partial / 2 + of_products) * growth,
        of_result=(of_partial / 2 + last) * growth,
        floor=tiny * 2 * (of_partial + last) + 2.0**-125 * (depth + 1) * summation.flushes,
        largest=min(x.largest_value for x in formats),
        # A subnormal factor is aligned as if it were the least normal number.
        least_factors=tuple(
            form.operands[role].format.least_normal for role in "ab" if model.product_bits
        ),
    )


def differing_bits(got: Array, expected: Array) -> Array:
    """A result in another type is compared by value."""
    if got.dtype == expected.dtype:
        got, expected = codes_of(got), codes_of(expected)
    else:
        got, expected = got.astype(np.float64), expected.astype(np.float64)
    wrong: Array = (got != expected) & ((got == got) | (expected == expected))
    return wrong


def _kind(values: Array) -> Array:
    kinds: Array = (values == np.inf) * _PLUS_INFINITY | (values == -np.inf) * _MINUS_INFINITY
    kinds |= np.isnan(values) * _NAN
    return kinds
