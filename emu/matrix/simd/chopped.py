"""CDNA3's and NVIDIA's steps, which cut their products towards zero, as a conversion to int does."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from operator import add

from emu.jit.host import float_to_half, floor_to_int, half_to_float, to_float_rounding_to_odd
from emu.jit.vector import (
    F32,
    F64,
    I32,
    I64,
    U64,
    Vec,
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
    def finite_sum(self, pairs: Pairs, c: Vec) -> Sequence[Vec]: ...

    @abstractmethod
    def finite_round(self, parts: Sequence[Vec], c: Vec) -> Vec: ...

    def decode_factor(self, role: str, chunk: Chunk) -> Sequence[Vec]:
        format = self.tile.operands[role].format
        codes = read_factor(self.tile, role, chunk, code_type(format))
        self.note_unusual(codes, format, ORDINARY_FACTORS)
        value = to_float(codes, format)
        field = maximum(exponent_field(value), self.tile.least_exponent(role) + 127)
        return value, where(
            value == 0, ZERO, field - (self.model.product_bits if role == "a" else 127)
        )

    def sum(self, pairs: Pairs, c: Vec) -> Sequence[Vec]:
        parts = self.finite_sum(pairs, c)
        if not self.general:
            return parts
        products = [self.product(a, b) for (a, _), (b, _) in pairs]
        if self.model.products_overflow:
            products = [where(abs(x) < 2.0**128, x, x * math.inf) for x in products]
        return [*parts, reduce(add, products, c.to(F64))]

    def round(self, parts: Sequence[Vec], c: Vec) -> Vec:
        if self.general:
            *parts, rough = parts
            return where(abs(rough) < math.inf, self.finite_round(parts, c), rough.to(F32))
        result = self.finite_round(parts, c)
        return where(abs(c) < math.inf, result, c) if self.half else result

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
    def finite_sum(self, pairs: Pairs, c: Vec) -> Sequence[Vec]:
        count = -(-len(pairs) // self.model.group)
        groups = [pairs[first::count] for first in range(count)]
        grids = [self.products_grid(group) for group in groups]
        products_grid = maximum(*grids)
        sums = zip(groups, grids, strict=True)
        products = reduce(
            add, (shift_down(self.chopped_sum(*sum), products_grid - sum[1]) for sum in sums)
        )
        return products, products_grid

    def finite_round(self, parts: Sequence[Vec], c: Vec) -> Vec:
        (products, products_grid), model = parts, self.model
        field = maximum(exponent_field(c), 1)
        grid = maximum(products_grid, field - model.accumulator_bits)
        units = floor_to_int(self.in_units(c, grid))
        if not self.general:  # Scaling in f32 may have lost a tiny negative c, which costs a unit.
            units = where(field < grid, -(c < 0).to(I32), units)
        if model.reach:
            units = where(field < grid + (model.accumulator_bits - model.reach), 0, units)

        # The sum is wider than a lane: whole units, and `finer` bits of a fraction.
        finer, distance = model.sum_bits - model.accumulator_bits, grid - products_grid
        units += shift_down(products, distance)
        fraction = shift_down(
            products << maximum(finer - distance, 0), maximum(distance - finer, 0)
        )
        # Rounding down to `sum_bits` significant bits cuts only the fraction.
        cut = maximum(
            exponent_field(((units ^ units >> 31) >> model.accumulator_bits).to(F32)) - 126, 0
        )
        if self.general:  # A subnormal result is cut as if it had the least normal exponent.
            cut = maximum(cut, 2 - model.accumulator_bits - grid)
        low = (1 << finer) - 1
        high, rest = units & ~low, (units & low) << finer | fraction & I32(-1) << cut & low
        real = F64 if self.general else F32
        return (fma(rest.to(real), 2.0**-finer, high.to(real)) * unit_of(grid, real)).to(F32)


class Nvidia(_Chopped):
    def run(self) -> None:
        if not self.model.through_f16:
            return super().run()
        # C waits aside, and is added after the last step.
        self._c, self.totals = self.totals, Panel.empty(F32, self.tile.rows, self.tile.columns)
        self.totals.store(0, F32(0, self.tile.rows * self.tile.columns))
        super().run()

    def finish(self) -> None:
        if self.model.through_f16:
            rows = self.tile.rows
            self.totals.store(0, self.totals.load(0, rows) + self._c.load(0, rows))

    def finite_sum(self, pairs: Pairs, c: Vec) -> Sequence[Vec]:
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
        return *sums, grid

    def finite_round(self, parts: Sequence[Vec], c: Vec) -> Vec:
        """To nearest even for f16, and otherwise towards zero."""
        *sums, grid = parts
        kept = self.output.fraction_bits if self.half else self.model.result_bits
        if not self.general and (4 * self.tile.step + 2) << self.model.product_bits < 2**30:
            [total], unit = sums, unit_of(grid, F32)
            if self.half:
                return half_to_float(float_to_half(to_float_rounding_to_odd(total) * unit))
            nearest = total.to(F32)
            bits = nearest.view(I32) - (abs(nearest.to(I32)) > abs(total)).to(I32)
            return (bits & -1 << 23 - kept).view(F32) * unit
        exact = reduce(add, (part.to(F64) for part in sums)) * unit_of(grid, F64)
        if not (self.half or self.general):
            return (exact.view(I64) & -1 << 52 - kept).view(F64).to(F32)
        field = maximum(abs(exact).view(U64) >> 52, self.output.least_exponent + 1023) - kept
        units = exact * (2046 - field << 52).view(F64)
        value = (intrinsic("rint" if self.half else "trunc", units) * (field << 52).view(F64)).to(
            F32
        )
        return half_to_float(float_to_half(value)) if self.half else value
