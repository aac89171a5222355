"""RDNA's arithmetic: steps that align their products to a common grid and add them as integers.

A grid of 2^g is kept as g + 127, so that it compares with an f32's exponent field, and a shift
makes it the f32 that is one unit.

Most tiles take the ordinary pass, which scales in f32. A tile with a non-finite or extreme value
takes the general one: the same steps scaled in f64, with the rules for special values laid over.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from emu.isa.formats import Format
from emu.jit.flow import leave, loop, when
from emu.jit.host import float_to_half, floor_to_int, half_to_float, to_float_rounding_to_odd
from emu.jit.memory import Variable
from emu.jit.vector import (
    BOOL,
    F32,
    F64,
    I16,
    I32,
    I64,
    U32,
    Type,
    Vec,
    fma,
    maximum,
    minimum,
    shift_down,
    where,
)
from emu.matrix.simd.lines import Chunk, Panel
from emu.matrix.simd.numbers import from_float, is_finite, to_float
from emu.matrix.simd.operands import Addresses, Factors, read_c, read_factor, write_d
from emu.matrix.tile import DONE, Tile

# Exponents that stand for a zero and a NaN factor. Any product with one is as far out of range.
_ZERO, _NAN = -1000, 4000

# Within these exponents no step leaves the normal range of f32.
_ORDINARY_FACTORS = -35, 50
_ORDINARY_ACCUMULATORS = -94, 120


class Factor(NamedTuple):
    """A factor's panels. Only the general pass has `kind`: 0, ±1, an infinity or a NaN."""

    significand: Vec
    exponent: Vec
    sign: Vec
    kind: Vec


Pairs = Sequence[tuple[Factor, Factor]]


def multiply(tile: Tile, at: Addresses) -> None:
    ordinary = _Pass(tile, at, general=False)
    with when(~ordinary.unusual.value):
        ordinary.run()
        leave(DONE)
    _Pass(tile, at, general=True).run()


class _Pass:
    """Decodes the operands when it is made, and `run` does the rest."""

    def __init__(self, tile: Tile, at: Addresses, general: bool) -> None:
        self.tile, self.at, self.general = tile, at, general
        self.model, self.output = tile.model, tile.operands["d"].format
        self.rdna3, self.half = tile.model.rule == "rdna3", self.output.name == "f16"
        self.unusual = Variable(BOOL(0))
        self.factors = Factors(tile, at, self._decode_factor)
        # The general pass carries codes, which keep a NaN's payload. The ordinary one carries f32.
        self.totals: Panel = read_c(
            tile, at, (lambda codes: codes.to(U32)) if general else self._decode_c
        )

    def run(self) -> None:
        tile, totals = self.tile, self.totals
        step = self._general_step if self.general else self._finite_step
        # Rows are independent and steps are not, so rows go innermost to keep the CPU busy.
        for first in loop(tile.depth, step=tile.step):
            if self.half and not self.general:
                self._step_in_two_loops(first)
            else:
                for row in loop(tile.rows):
                    totals.store(row, step(self._pairs(row, first), totals.load(row)))
        write_d(tile, self.at, totals, (lambda codes: codes) if self.general else self._encode)

    def _step_in_two_loops(self, first: Vec) -> None:
        """With rounding to f16, a row's chain is too long for the CPU to overlap with the next."""
        tile = self.tile
        sums, grids = (Panel.empty(I32, tile.rows, tile.columns) for _ in range(2))
        for row in loop(tile.rows):
            total, grid = self._sum(self._pairs(row, first), self.totals.load(row))
            sums.store(row, total)
            grids.store(row, grid)
        for row in loop(tile.rows):
            self.totals.store(row, self._round(sums.load(row), grids.load(row)))

    def _pairs(self, row: Vec, first: Vec) -> Pairs:
        panels = [self.factors.pair(row, first, k) for k in range(self.tile.step)]
        return [(Factor(*a), Factor(*b)) for a, b in panels]

    # Decoding

    def _decode_factor(self, role: str, chunk: Chunk) -> Factor:
        format = self.tile.operands[role].format
        signed = I16 if self.general else Type("i", format.bits)  # Narrow lanes do more at once.
        codes = read_factor(self.tile, role, chunk, Type("u", signed.bits))
        self._note_unusual(codes, format, _ORDINARY_FACTORS)
        if self.rdna3 and self.general:
            codes = _flush(codes, format)
        magnitude, one = codes & format.magnitude_mask, 1 << format.fraction_bits
        negative = codes & format.sign_mask != 0
        significand = minimum(magnitude, codes & one - 1 | one).view(signed)
        if not self.rdna3:
            significand = where(negative, -significand, significand)
        significand = significand.to(I32)
        exponent = maximum(magnitude >> format.fraction_bits, 1).view(signed) - format.bias
        if role == "a":  # A brings each product to units of its own grid, and names that grid.
            fractions = format.fraction_bits + self.tile.operands["b"].format.fraction_bits
            significand <<= self.model.product_bits - fractions
            exponent += 127 - self.model.product_bits
        exponent = where(magnitude == 0, max(_ZERO, -1 << signed.bits - 1), exponent)
        value = to_float(codes, format)
        if self.general:
            exponent = where(value != value, _NAN, exponent)
        unit = where(value == 0, 0.0, where(value < 0, F32(-1), 1.0))
        kind = where(is_finite(codes, format), unit, value)
        return Factor(significand, exponent.to(I32), -negative.to(I32), kind)

    def _decode_c(self, codes: Vec) -> Vec:
        self._note_unusual(codes, self.output, _ORDINARY_ACCUMULATORS)
        value = to_float(codes, self.output)
        if self.half and not self.rdna3:
            value += 0.0  # `_in_units` would round -0 down.
        return value

    def _encode(self, values: Vec) -> Vec:
        if self.half:
            return from_float(values, self.output)
        if not (self.general or self.rdna3):
            values += 0.0  # Terms that are all zero have no grid, and may leave -0.
        return values.view(U32) >> 32 - self.output.bits

    def _note_unusual(self, codes: Vec, format: Format, exponents: tuple[int, int]) -> None:
        low, high = (max(e + format.bias, 0) << format.fraction_bits for e in exponents)
        magnitude = codes & format.magnitude_mask
        unusual = magnitude > min(high, format.largest_finite)
        if low:
            unusual |= magnitude - 1 < low - 1  # Zero wraps round, and passes.
        self.unusual.value |= unusual.any()

    # Steps

    def _general_step(self, pairs: Pairs, codes: Vec) -> Vec:
        output = self.output
        c = to_float(_flush(codes, output) if self.rdna3 else codes, output)
        products = F32(0, c.lanes)
        for a, b in pairs:
            products = fma(a.kind, b.kind, products)
        outcome = products + c
        finite = abs(outcome) < math.inf
        value = self._finite_step(pairs, where(abs(c) < math.inf, c, 0.0))
        result = self._encode(where(finite, value, outcome))
        result = where(outcome != outcome, self.model.nan_invalid[output.name], result)
        result = where((c != c) & (products == products), codes | output.quiet_bit, result)
        has_nan = maximum(*(a.exponent + b.exponent for a, b in pairs)) > _NAN // 2
        return where(has_nan, self.model.nan_factor[output.name], result)

    def _finite_step(self, pairs: Pairs, c: Vec) -> Vec:
        return self._round(*self._sum(pairs, c))

    def _sum(self, pairs: Pairs, c: Vec) -> tuple[Vec, Vec]:
        """The step's sum as a count of units, and the grid that is the unit."""
        field = (abs(c).view(U32) >> 23).view(I32)
        return (self._rdna3_sum if self.rdna3 else self._rdna4_sum)(pairs, c, field)

    def _rdna3_sum(self, pairs: Pairs, c: Vec, field: Vec) -> tuple[Vec, Vec]:
        grids = [a.exponent + b.exponent for a, b in pairs]
        products_grid = maximum(*grids)
        # A zero c should set no grid, but where that would show, the sum is flushed anyway.
        grid = maximum(products_grid, self._c_grid(field))
        # Each product is complemented if its own sign is set. Complementing it against c's sign and
        # then giving the sum c's sign differs from that by one unit a product when c is negative.
        total = where(field < grid, 0, self._in_units(c, grid).to(I32))
        total += (c.view(U32) >> 31).view(I32) * len(pairs)
        for (a, b), own in zip(pairs, grids, strict=True):
            total += shift_down(a.significand * b.significand, grid - own) ^ a.sign ^ b.sign
        return where((products_grid < _ZERO // 2) & (c == 0), 0, total), grid

    def _rdna4_sum(self, pairs: Pairs, c: Vec, field: Vec) -> tuple[Vec, Vec]:
        size = self.model.group
        groups = [_group_sum(pairs[first : first + size]) for first in range(0, len(pairs), size)]
        grid = maximum(*(own for _, own in groups), self._c_grid(field))
        dropped = field.view(U32) < grid.view(U32)  # Also where all is zero, and grid negative.
        if self.half or self.general:
            dropped &= grid > self.output.least_exponent + 127
        total = where(dropped, 0, floor_to_int(self._in_units(c, grid)))
        return reduce(add, (shift_down(part, grid - own) for part, own in groups), total), grid

    def _c_grid(self, field: Vec) -> Vec:
        if self.half or self.general:
            field = maximum(field, self.output.least_exponent + 127)
        return field - self.model.accumulator_bits

    def _in_units(self, c: Vec, grid: Vec) -> Vec:
        if self.general:
            return c.to(F64) * _wide_power_of_two(254 - grid)
        # Scaling the exponent field takes an infinity for 2^128, so an overflow to f16 lasts.
        return (c.view(I32) + (127 << 23) - (grid << 23)).view(F32)

    def _round(self, total: Vec, grid: Vec) -> Vec:
        """A count of grid units as a value of the output format, in f32."""
        if self.half:
            # The grid stays far inside the range of f32, so the product is exact.
            exact = to_float_rounding_to_odd(total) * (grid << 23).view(F32)
            return half_to_float(float_to_half(exact)) + 0.0
        if not self.general:
            value = total.to(F32) * (grid << 23).view(F32)
            value = value + 0.0 if self.rdna3 else value
        elif self.rdna3:
            wide = total.to(F32).to(F64) * _wide_power_of_two(grid)
            value = where(abs(wide) < 2.0**-126, 0.0, wide).to(F32)
        else:
            value = (total.to(F64) * _wide_power_of_two(grid)).to(F32) + 0.0
        return (value.view(U32) & -1 << 32 - self.output.bits).view(F32)


def _group_sum(pairs: Pairs) -> tuple[Vec, Vec]:
    grids = [a.exponent + b.exponent for a, b in pairs]
    grid, terms = maximum(*grids), zip(pairs, grids, strict=True)
    aligned = (shift_down(a.significand * b.significand, grid - own) for (a, b), own in terms)
    return reduce(add, aligned), grid


def _flush(codes: Vec, format: Format) -> Vec:
    """RDNA3 keeps only the sign of an f32 or bf16 subnormal."""
    if format.name == "f16":
        return codes
    return where(codes & format.infinity == 0, codes & format.sign_mask, codes)


def _wide_power_of_two(grid: Vec) -> Vec:
    return ((grid + (1023 - 127)).to(I64) << 52).view(F64)
