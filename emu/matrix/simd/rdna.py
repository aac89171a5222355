"""RDNA3's and RDNA4's steps, which align their products by shifts and add them as integers."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from emu.isa.formats import Format
from emu.jit.host import float_to_half, floor_to_int, half_to_float, to_float_rounding_to_odd
from emu.jit.vector import (
    F32,
    F64,
    I16,
    I32,
    U32,
    Type,
    Vec,
    fma,
    maximum,
    minimum,
    shift_down,
    where,
)
from emu.matrix.simd.lines import Chunk
from emu.matrix.simd.numbers import from_float, is_finite, to_float
from emu.matrix.simd.operands import Addresses, read_factor
from emu.matrix.simd.steps import ORDINARY_FACTORS, ZERO, Pairs, Steps, exponent_field, unit_of
from emu.matrix.tile import Tile

_NAN = 4000  # The exponent of a NaN factor.


class Factor(NamedTuple):
    """A factor's panels. Only the general pass reads `kind`: 0, ±1, an infinity or a NaN."""

    significand: Vec
    exponent: Vec
    sign: Vec
    kind: Vec


Products = Sequence[tuple[Factor, Factor]]


class _Rdna(Steps):
    """The general pass carries codes, which keep a NaN's payload. The ordinary one carries f32."""

    signed_significands: bool

    def __init__(self, tile: Tile, at: Addresses, general: bool) -> None:
        super().__init__(tile, at, general)
        self.in_two_loops = self.half and not general

    @abstractmethod
    def finite_sum(self, products: Products, c: Vec) -> tuple[Vec, Vec]:
        """The step's sum as a count of units, and the grid that is the unit."""

    @abstractmethod
    def to_f32(self, total: Vec, grid: Vec) -> Vec: ...

    def flushed(self, codes: Vec, format: Format) -> Vec:
        return codes

    def decode_factor(self, role: str, chunk: Chunk) -> Factor:
        format = self.tile.operands[role].format
        signed = I16 if self.general else Type("i", format.bits)  # Narrow lanes do more at once.
        codes = read_factor(self.tile, role, chunk, Type("u", signed.bits))
        self.note_unusual(codes, format, ORDINARY_FACTORS)
        if self.general:
            codes = self.flushed(codes, format)
        magnitude, one = codes & format.magnitude_mask, 1 << format.fraction_bits
        negative = codes & format.sign_mask != 0
        significand = minimum(magnitude, codes & one - 1 | one).view(signed)
        if self.signed_significands:
            significand = where(negative, -significand, significand)
        significand = significand.to(I32)
        exponent = maximum(magnitude >> format.fraction_bits, 1).view(signed) - format.bias
        if role == "a":  # A brings each product to units of its own grid, and names that grid.
            fractions = format.fraction_bits + self.tile.operands["b"].format.fraction_bits
            significand <<= self.model.product_bits - fractions
            exponent += 127 - self.model.product_bits
        exponent = where(magnitude == 0, max(ZERO, -1 << signed.bits - 1), exponent)
        value = to_float(codes, format)
        if self.general:
            exponent = where(value != value, _NAN, exponent)
        unit = where(value == 0, 0.0, where(value < 0, F32(-1), 1.0))
        kind = where(is_finite(codes, format), unit, value)
        return Factor(significand, exponent.to(I32), -negative.to(I32), kind)

    def decode_c(self, codes: Vec) -> Vec:
        return codes.to(U32) if self.general else super().decode_c(codes)

    def encode(self, values: Vec) -> Vec:
        return values if self.general else self._narrowed(values)

    def sum(self, pairs: Pairs, c: Vec) -> Sequence[Vec]:
        products = [(Factor(*a), Factor(*b)) for a, b in pairs]
        return [self._general_step(products, c)] if self.general else self.finite_sum(products, c)

    def round(self, parts: Sequence[Vec], c: Vec) -> Vec:
        return parts[0] if self.general else self._round(*parts)

    def c_grid(self, c: Vec) -> Vec:
        field = exponent_field(c)
        if self.half or self.general:
            field = maximum(field, self.output.least_exponent + 127)
        return field - self.model.accumulator_bits

    def in_units(self, c: Vec, grid: Vec) -> Vec:
        if self.general:
            return c.to(F64) * unit_of(254 - grid, F64)
        # Scaling the exponent field takes an infinity for 2^128, so an overflow to f16 lasts.
        return (c.view(I32) + (127 << 23) - (grid << 23)).view(F32)

    def _general_step(self, products: Products, codes: Vec) -> Vec:
        output, nan = self.output, self.model.nan[self.output.name]
        c = to_float(self.flushed(codes, output), output)
        kinds = F32(0, c.lanes)
        for a, b in products:
            kinds = fma(a.kind, b.kind, kinds)
        outcome = kinds + c
        value = self._round(*self.finite_sum(products, where(abs(c) < math.inf, c, 0.0)))
        result = self._narrowed(where(abs(outcome) < math.inf, value, outcome))
        result = where(outcome != outcome, self.model.nan_invalid.get(output.name, nan), result)
        result = where((c != c) & (kinds == kinds), codes | output.quiet_bit, result)
        has_nan = maximum(*(a.exponent + b.exponent for a, b in products)) > _NAN // 2
        return where(has_nan, nan, result)

    def _round(self, total: Vec, grid: Vec) -> Vec:
        """A count of grid units as a value of the output format, in f32."""
        if self.half:  # The grid stays far inside the range of f32, so the product is exact.
            return (
                half_to_float(float_to_half(to_float_rounding_to_odd(total) * unit_of(grid, F32)))
                + 0.0
            )
        return (self.to_f32(total, grid).view(U32) & -1 << 32 - self.output.bits).view(F32)

    def _narrowed(self, values: Vec) -> Vec:
        if self.half:
            return from_float(values, self.output)
        return values.view(U32) >> 32 - self.output.bits


class Rdna3(_Rdna):
    signed_significands = False

    def flushed(self, codes: Vec, format: Format) -> Vec:
        if format.name == "f16":
            return codes
        return where(codes & format.infinity == 0, codes & format.sign_mask, codes)

    def finite_sum(self, products: Products, c: Vec) -> tuple[Vec, Vec]:
        grids = [a.exponent + b.exponent for a, b in products]
        products_grid = maximum(*grids)
        # A zero c should set no grid, but where that would show, the sum is flushed anyway.
        grid = maximum(products_grid, self.c_grid(c))
        # Each product is complemented if its own sign is set. Complementing it against c's sign and
        # then giving the sum c's sign differs from that by one unit a product when c is negative.
        total = where(exponent_field(c) < grid, 0, self.in_units(c, grid).to(I32))
        total += (c.view(U32) >> 31).view(I32) * len(products)
        for (a, b), own in zip(products, grids, strict=True):
            total += shift_down(a.significand * b.significand, grid - own) ^ a.sign ^ b.sign
        return where((products_grid < ZERO // 2) & (c == 0), 0, total), grid

    def to_f32(self, total: Vec, grid: Vec) -> Vec:
        if not self.general:
            return total.to(F32) * unit_of(grid, F32) + 0.0
        wide = total.to(F32).to(F64) * unit_of(grid, F64)
        return where(abs(wide) < 2.0**-126, 0.0, wide).to(F32)


class Rdna4(_Rdna):
    signed_significands = True

    def decode_c(self, codes: Vec) -> Vec:
        c = super().decode_c(codes)
        return c + 0.0 if self.half and not self.general else c  # `in_units` would round -0 down.

    def encode(self, values: Vec) -> Vec:
        # In the ordinary pass, terms that are all zero have no grid and may leave -0.
        return super().encode(values if self.general or self.half else values + 0.0)

    def finite_sum(self, products: Products, c: Vec) -> tuple[Vec, Vec]:
        size = self.model.group
        groups = [
            _group_sum(products[first : first + size]) for first in range(0, len(products), size)
        ]
        grid = maximum(*(own for _, own in groups), self.c_grid(c))
        # As unsigned, this also holds where all is zero and the grid negative.
        dropped = exponent_field(c).view(U32) < grid.view(U32)
        if self.half or self.general:
            dropped &= grid > self.output.least_exponent + 127
        total = where(dropped, 0, floor_to_int(self.in_units(c, grid)))
        return reduce(add, (shift_down(part, grid - own) for part, own in groups), total), grid

    def to_f32(self, total: Vec, grid: Vec) -> Vec:
        if not self.general:
            return total.to(F32) * unit_of(grid, F32)
        return (total.to(F64) * unit_of(grid, F64)).to(F32) + 0.0


def _group_sum(products: Products) -> tuple[Vec, Vec]:
    grids = [a.exponent + b.exponent for a, b in products]
    grid, terms = maximum(*grids), zip(products, grids, strict=True)
    aligned = (shift_down(a.significand * b.significand, grid - own) for (a, b), own in terms)
    return reduce(add, aligned), grid
