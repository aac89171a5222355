"""Finds a tile's extreme and non-finite values, and gives each step that has the latter its result."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from operator import add, or_

from emu.isa.formats import Format
from emu.jit.flow import when
from emu.jit.memory import Variable
from emu.jit.vector import BOOL, F32, I32, U32, Vec, fma, where
from emu.matrix.simd.magnitudes import MagnitudeRange
from emu.matrix.simd.numbers import field_type, is_finite, to_float
from emu.matrix.simd.operands import (
    Addresses,
    FactorPair,
    FactorPanels,
    ScalePanels,
    chunks_of,
    each_row,
    read_factor,
    rows_in_vector,
)
from emu.matrix.simd.panels import Chunk, Panel
from emu.matrix.tile import Tile

# Within these exponents no step leaves the range of f32.
_ORDINARY = {"a": (-35, 38), "b": (-35, 38), "c": (-94, 120)}

_QUIET_NAN = 0x7FC00000


class SpecialValues:
    """`observe` is cheap, and sees every code. `classify` looks closer, if any was out of range."""

    def __init__(self, tile: Tile) -> None:
        self._tile, self._output = tile, tile.operands["d"].format
        self._non_finite = Variable(BOOL(0))
        self._ordinary = _ORDINARY | (_ordinary_scales(tile) if tile.scale_blocks else {})
        self._seen = {role: MagnitudeRange(tile.operands[role].format) for role in self._ordinary}

    def observe(self, role: str, codes: Vec) -> None:
        self._seen[role].include(codes)

    def any_seen(self) -> Vec:
        return self._any_outside(self._seen)

    def classify(self, at: Addresses, flushed: Callable[[Vec, Format], Vec]) -> Vec:
        """Prepares `overriding`, and tells whether any finite value is extreme."""
        tile, extreme = self._tile, Variable(BOOL(1))
        # A product of finite factors can be infinite only if one is above 2^63.
        most = 63 if self._products_can_overflow else 128
        above = (x.any_above(most if role in "ab" else 128) for role, x in self._seen.items())
        self._non_finite.value = reduce(or_, above)
        finite = {role: MagnitudeRange(tile.operands[role].format) for role in "abc"}

        def observe_finite(role: str, codes: Vec) -> None:
            finite[role].include(where(is_finite(codes, tile.operands[role].format), codes, 0))

        def decode(role: str, chunk: Chunk) -> list[Vec]:
            format = tile.operands[role].format
            codes = read_factor(tile, role, chunk, field_type(format))
            observe_finite(role, codes)
            value = to_float(flushed(codes, format), format)
            if format.exponent_bits == 8 and not self._products_can_overflow:
                large = (abs(value) > 1) & (abs(value) < math.inf)  # Only its sign matters.
                value = where(large, where(value < 0, F32(-1), 1.0), value)
            return [value, (value != value).to(I32)] if tile.model.nan_invalid else [value]

        def zero_or_nan(role: str, codes: Vec) -> Vec:
            return to_float(codes, tile.operands[role].format) * 0.0

        with when(self._non_finite.value):
            if self._possibly_non_finite:
                self._factors = FactorPanels(tile, at, decode)
            for chunk in chunks_of(tile, at, "c"):
                observe_finite("c", chunk.read(field_type(self._output)))
            if tile.scale_blocks:
                self._scales = ScalePanels(tile, at, zero_or_nan)
            extreme.value = self._any_outside(self._seen | finite)
        return extreme.value

    @contextmanager
    def overriding(self, first: Vec, before: Panel, totals: Panel) -> Iterator[None]:
        """Surrounds a step, which may make anything of a sum that has a non-finite term."""
        tile, count = self._tile, rows_in_vector(self._tile)
        outcomes = Panel.empty(F32, tile.rows, tile.columns)
        with when(self._non_finite.value):
            for row in each_row(tile):
                pairs = [self._factors.pair(row, first, k) for k in self._possibly_non_finite]
                c = before.load(row, count)
                if tile.scale_blocks:
                    c += add(*self._scales.pair(row, first, count))
                outcomes.store(row, self._outcome(pairs, c))
        yield
        with when(self._non_finite.value):
            for row in each_row(tile):
                outcome = outcomes.load(row, count)
                totals.store(row, where(abs(outcome) < math.inf, totals.load(row, count), outcome))

    def _outcome(self, pairs: list[FactorPair], c: Vec) -> Vec:
        """The step's result, or some finite value if all of its terms are finite."""
        model, products = self._tile.model, F32(0, c.lanes)
        for [a, *_], [b, *_] in pairs:
            # A product that overflows is to count as infinite, but a sum that would is not.
            x, y = (a * b, F32(2.0**-64)) if self._products_can_overflow else (a, b)
            products = fma(x, y, products)
        total = products + c
        invalid = nan_of(model.nan_invalid or model.nan, self._output)
        outcome = where(total != total, invalid, total)
        if model.keeps_nan:
            quiet = (c.view(U32) | _QUIET_NAN).view(F32)
            outcome = where((c != c) & (products == products), quiet, outcome)
        if model.nan_invalid:
            has_nan = reduce(or_, (a | b for [_, a], [_, b] in pairs)) != 0
            outcome = where(has_nan, nan_of(model.nan, self._output), outcome)
        return outcome

    @property
    def _possibly_non_finite(self) -> range:
        """Those of a step that can be non-finite. Formats below 8 bits have only numbers."""
        are_numbers = all(self._tile.operands[role].format.special == "none" for role in "ab")
        return range(0 if are_numbers else self._tile.step)

    @property
    def _products_can_overflow(self) -> bool:
        tile = self._tile
        return tile.model.products_overflow and tile.operands["a"].format.exponent_bits == 8

    def _any_outside(self, seen: Mapping[str, MagnitudeRange]) -> Vec:
        bounds = ((seen[role], low, high) for role, (low, high) in self._ordinary.items())
        return reduce(or_, (x.any_below(low) | x.any_above(high) for x, low, high in bounds))


def _ordinary_scales(tile: Tile) -> dict[str, tuple[int, int]]:
    """The exponents of the scales that leave every factor ordinary."""
    bounds = {}
    for role in "ab":
        format, (low, high) = tile.operands[role].format, _ORDINARY[role]
        bounds[f"scale_{role}"] = low - format.least_exponent, high - format.greatest_exponent
    return bounds


def nan_of(codes: Mapping[str, int], format: Format) -> Vec:
    """A model's NaN for that format, as f32."""
    payload = codes[format.name] & format.magnitude_mask & ~format.infinity
    sign = (codes[format.name] & format.sign_mask) << (32 - format.bits)
    return U32(sign | _QUIET_NAN | (payload << (23 - format.fraction_bits))).view(F32)
