"""CDNA3's and NVIDIA's steps, which cut their products towards zero, as a conversion to int does."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from operator import add

from emu.jit.flow import loop
from emu.jit.host import float_to_half, floor_to_int, half_to_float
from emu.jit.vector import (
    F32,
    F64,
    I32,
    I64,
    U64,
    Vec,
    floor,
    fma,
    intrinsic,
    maximum,
    shift_down,
    where,
)
from emu.matrix.simd.lines import Chunk, Panel
from emu.matrix.simd.numbers import code_type, to_float
from emu.matrix.simd.operands import read_factor
from emu.matrix.simd.steps import (
    ORDINARY_FACTORS,
    ZERO,
    Pairs,
    Steps,
    exponent_field,
    unit_of,
)

# Where all terms are zero, any grid serves whose unit is a number.
_FINEST_ORDINARY_GRID = 1
_FINEST_GRID = -400


class _Chopped(Steps):
    """A factor is its value, and its share of a product's grid."""

    @abstractmethod
    def finite_step(self, pairs: Pairs, c: Vec) -> Vec: ...

    def decode_factor(self, role: str, chunk: Chunk) -> Sequence[Vec]:
        format = self.tile.operands[role].format
        codes = read_factor(self.tile, role, chunk, code_type(format))
        self.note_unusual(codes, format, ORDINARY_FACTORS)
        value = to_float(codes, format)
        field = maximum(exponent_field(value), self.tile.least_exponent(role) + 127)
        return value, where(
            value == 0, ZERO, field - (self.model.product_bits if role == "a" else 127)
        )

    def step(self, pairs: Pairs, c: Vec) -> Vec:
        result = self.finite_step(pairs, c)
        if not self.general:
            return where(abs(c) < math.inf, result, c) if self.half else result
        products = [self.product(a, b) for (a, _), (b, _) in pairs]
        if self.model.products_overflow:
            products = [where(abs(x) < 2.0**128, x, x * math.inf) for x in products]
        outcome = reduce(add, products, c.to(F64))
        return where(abs(outcome) < math.inf, result, outcome.to(F32))

    def product(self, a: Vec, b: Vec) -> Vec:
        return a.to(F64) * b.to(F64) if self.general else a * b

    def products_grid(self, pairs: Pairs) -> Vec:
        grids = [a + b for (_, a), (_, b) in pairs]
        while len(grids) > 1:  # A tree, for a short chain.
            grids = [maximum(*grids[first : first + 2]) for first in range(0, len(grids), 2)]
        return maximum(grids[0], _FINEST_GRID if self.general else _FINEST_ORDINARY_GRID)

    def in_units(self, value: Vec, grid: Vec) -> Vec:
        real = F64 if self.general else F32
        return value.to(real) * unit_of(254 - grid, real)

    def chopped_sum(self, pairs: Pairs, grid: Vec) -> Vec:
        terms = (self.in_units(self.product(a, b), grid).to(I32) for (a, _), (b, _) in pairs)
        return reduce(add, terms)


class Cdna3(_Chopped):
    def finite_step(self, pairs: Pairs, c: Vec) -> Vec:
        model, count = self.model, -(-len(pairs) // self.model.group)
        groups = [pairs[first::count] for first in range(count)]
        grids = [self.products_grid(group) for group in groups]
        products_grid = maximum(*grids)
        sums = zip(groups, grids, strict=True)
        products = reduce(
            add, (shift_down(self.chopped_sum(*sum), products_grid - sum[1]) for sum in sums)
        )

        field = maximum(exponent_field(c), 1)
        grid = maximum(products_grid, field - model.accumulator_bits)
        units = floor_to_int(self.in_units(c, grid))
        if not self.general:  # Scaling in f32 may have lost a tiny negative c, which costs a unit.
            units = where(field < grid, -(c < 0).to(I32), units)
        if model.reach:
            units = where(field < grid + (model.accumulator_bits - model.reach), 0, units)
        fine, coarse = grid - (model.sum_bits - model.accumulator_bits), units.to(F64)
        if self.general:  # A subnormal result is cut as if it had the least normal exponent.
            fine = maximum(fine, 2 - model.sum_bits)
        total = floor(products.to(F64) * unit_of(products_grid - fine + 127, F64))
        total = fma(coarse, unit_of(grid - fine + 127, F64), total)
        return (self._cut(total) * unit_of(fine, F64)).to(F32)

    def _cut(self, total: Vec) -> Vec:
        """Rounds down to `sum_bits` significant bits."""
        dropped = (1 << 53 - self.model.sum_bits) - 1
        bits = total.view(I64)
        return (bits + (bits >> 63 & dropped) & ~dropped).view(F64) + 0.0


class Nvidia(_Chopped):
    def run(self) -> None:
        if not self.model.through_f16:
            return super().run()
        # C waits aside, and is added after the last step.
        self._c, self.totals = self.totals, Panel.empty(F32, self.tile.rows, self.tile.columns)
        for row in loop(self.tile.rows):
            self.totals.store(row, F32(0, self.tile.columns))
        super().run()

    def finish(self) -> None:
        if self.model.through_f16:
            for row in loop(self.tile.rows):
                self.totals.store(row, self.totals.load(row) + self._c.load(row))

    def finite_step(self, pairs: Pairs, c: Vec) -> Vec:
        model, output = self.model, self.output
        field = maximum(exponent_field(c), output.least_exponent + 127)
        grid = maximum(self.products_grid(pairs), where(c == 0, ZERO, field - model.product_bits))
        if output.name in model.least_exponent:
            grid = maximum(grid, model.least_exponent[output.name] + 127 - model.product_bits)
        # Each product is below 4 * 2**product_bits units, and this many leave room for c in an i32.
        size = 2 ** (28 - model.product_bits)
        sums = [
            self.chopped_sum(pairs[first : first + size], grid)
            for first in range(0, len(pairs), size)
        ]
        sums[0] += self.in_units(c, grid).to(I32)
        return self._round(reduce(add, (part.to(F64) for part in sums)) * unit_of(grid, F64))

    def _round(self, exact: Vec) -> Vec:
        """To nearest even for f16, and otherwise towards zero."""
        kept = self.output.fraction_bits if self.half else self.model.result_bits
        if not (self.half or self.general):
            return (exact.view(I64) & -1 << 52 - kept).view(F64).to(F32)
        field = maximum(abs(exact).view(U64) >> 52, self.output.least_exponent + 1023) - kept
        units = exact * (2046 - field << 52).view(F64)
        value = (intrinsic("rint" if self.half else "trunc", units) * (field << 52).view(F64)).to(
            F32
        )
        return half_to_float(float_to_half(value)) if self.half else value
