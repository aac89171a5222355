"""Steps that multiply as floats, and cut each group of products at a grid that its largest sets.

A grid is the `PowerOfTwo` that is one unit. Its top 16 bits are a sum of two exponents, one from
each factor, so finding the grids takes lanes of only that width.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from emu.isa.formats import number_format
from emu.jit.host import float_to_half
from emu.jit.vector import (
    F32,
    I16,
    I32,
    Type,
    Vec,
    concatenate,
    fma,
    intrinsic,
    maximum,
    shift_down,
    where,
)
from emu.matrix.simd.numbers import to_float
from emu.matrix.simd.operands import FactorPanels, ScalePanels, rows_in_vector
from emu.matrix.simd.powers import PowerOfTwo, format_of
from emu.matrix.simd.steps import StepLoop

_FINEST_IN_F32 = -124
_CHAINS = 2  # Of fused multiply-adds, side by side.
_VALUES, _EXPONENTS = range(2)  # The panels of a factor.


class ProductGroup(NamedTuple):
    """Its products are cut `spare` binades above its grid."""

    factors: list[tuple[Vec, Vec]]
    grid: PowerOfTwo
    spare: int = 0

    def cut_sum(self, grid: PowerOfTwo) -> Vec:
        """Chops each product, and rounds their sum down to `grid`."""
        scale = self._in_units(self.spare)
        terms = [a * b * scale for a, b in self.factors]
        # One conversion for each f64 would cost more than the rest of the step.
        whole = (x.to(I32) if x.type == F32 else intrinsic("trunc", x) for x in terms)
        total = reduce(add, whole).to(I32) << self.spare
        return total if grid is self.grid else shift_down(total, grid.binades_above(self.grid))

    def exact_sum(self) -> Vec:
        """In units of its grid, where no product can have a bit to lose."""
        sums = [a * b for a, b in self.factors[:_CHAINS]]
        for k, (a, b) in enumerate(self.factors[_CHAINS:]):
            sums[k % _CHAINS] = fma(a, b, sums[k % _CHAINS])
        return (reduce(add, sums) * self._in_units(0)).to(I32)

    def _in_units(self, spare: int) -> Vec:
        """The factor that makes a product a count of units."""
        real = self.factors[0][0].type
        narrower = real.bits < self.grid.bits.type.bits
        grid = self.grid.at_least(_FINEST_IN_F32) if narrower else self.grid
        return (grid << spare).inverse.to(real)


class AlignedSteps(StepLoop):
    sums_all_rows_first = True

    @abstractmethod
    def grouping(self) -> Sequence[range]:
        """The products of a step that share each grid."""

    @abstractmethod
    def sum(self, groups: Sequence[ProductGroup], c: Vec, scale: Vec | None) -> Sequence[Vec]:
        """The first half of a step. Adding `scale` to a power's bits applies the block scales."""

    @abstractmethod
    def round(self, parts: Sequence[Vec]) -> Vec:
        """The second half: the next accumulator, from what `sum` gave."""

    @property
    def grid_bits(self) -> int:
        """How far a group's grid lies below its largest exponent."""
        return self.model.group_bits or self.model.product_bits

    def finest_grid(self) -> int:
        """Where all terms are zero, any grid serves whose unit and its inverse are numbers."""
        return -400 if self.wide else _FINEST_IN_F32

    def scaled(self, grid: PowerOfTwo, scale: Vec | None) -> PowerOfTwo:
        """Products that are all zero set no grid, whatever their block scales."""
        if scale is None:
            return grid
        return PowerOfTwo(where(grid.exceeds(self.finest_grid()), grid.bits + scale, grid.bits))

    def narrowest_lane(self) -> Type:
        return I32 if self.tile.sparse else I16  # Each sparse row meets its own rows of B.

    def vectors_at_once(self) -> int:
        """One vector of a short sparse step leaves the CPU idle."""
        return 2 if self.tile.sparse and self.tile.step <= 4 else super().vectors_at_once()

    def read_factors(self) -> FactorPanels:
        def exponent(role: str, codes: Vec) -> Vec:
            power = self.observed(role, codes).to(Type("i", self.real.bits))
            bias = self.tile.operands[role].format.bias
            return (power - bias) << format_of(self.real).fraction_bits

        self._scales = ScalePanels(self.tile, self.at, exponent) if self.tile.scale_blocks else None
        return super().read_factors()

    def decode_factor(self, role: str, codes: Vec) -> Sequence[Vec]:
        format, real = self.tile.operands[role].format, format_of(self.real)
        value = to_float(codes, format)
        if format.exponent_bits == 8:  # The products of any other format fit in f32.
            value = value.to(self.real)
        if self.model.through_f16:
            codes, format = float_to_half(value), number_format("f16")
        lane, magnitude = self.narrowest_lane(), codes & format.magnitude_mask
        field = maximum((magnitude >> format.fraction_bits).to(lane), 1)
        # Each side brings half of the real's bias, and A the distance from a product to its grid.
        bias = real.bias // 2 + (1 - self.grid_bits if role == "a" else 0) - format.bias
        exponent = (field + bias) << (lane.bits - 1 - real.exponent_bits)
        # A zero makes any sum negative, and two of them just do not wrap round.
        return value, where(magnitude == 0, -1 << (lane.bits - 2), exponent)

    def step(self, first: Vec) -> None:
        def pairs(row: Vec, panel: int) -> list[list[tuple[Vec, Vec]]]:
            def pair(k: int) -> tuple[Vec, Vec]:
                only = slice(panel, panel + 1)
                [a], [b] = self.factors.pair(row, first, k, self.rows_at_once, only)
                return a, b

            return [list(map(pair, group)) for group in self.grouping()]

        def find_grids(row: Vec) -> list[Vec]:
            return [self._grid([a + b for a, b in group]) for group in pairs(row, _EXPONENTS)]

        def add_terms(row: Vec) -> Sequence[Vec]:
            factors = pairs(row, _VALUES)
            spare = self.grid_bits - self.model.product_bits
            groups = [
                ProductGroup(x, PowerOfTwo(y), spare)
                for x, y in zip(factors, grids(row), strict=True)
            ]
            scale = add(*self._scales.pair(row, first, self.rows_at_once)) if self._scales else None
            return self.sum(groups, self.c(row).to(self.real), scale)

        grids = find_grids if self.tile.sparse else self.in_own_loop(find_grids)
        parts = self.in_own_loop(add_terms)
        self.update(lambda row: self.round(parts(row)), keep_infinite=self.half or self.wide)

    def _grid(self, tops: list[Vec]) -> Vec:
        lane, real = tops[0].type, format_of(self.real)
        while len(tops) > 1:  # A tree, for a short chain.
            tops = [maximum(*tops[start : start + 2]) for start in range(0, len(tops), 2)]
        top = maximum(
            tops[0], (self.finest_grid() + real.bias) << (lane.bits - 1 - real.exponent_bits)
        )
        # Each lane goes to its place among the sums, above zero bits that fill the width of a real.
        folds = rows_in_vector(self.tile, lane), rows_in_vector(self.tile)
        places = np.arange(top.lanes).reshape(-1, self.tile.columns, folds[0] // folds[1], folds[1])
        padding = [top.lanes] * (real.bits // lane.bits - 1)
        lanes: list[int] = places.swapaxes(1, 2).ravel().tolist()
        order = [source for place in lanes for source in (*padding, place)]
        padded = concatenate([top, lane(0, top.lanes)])
        return padded.shuffle(order).view(Type("i", real.bits))
