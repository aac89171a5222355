"""CDNA3's and NVIDIA's steps, which cut their products towards zero, as a conversion to int does."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from emu.jit.host import floor_to_int, shift_up, to_float_rounding_to_odd, to_float_towards_zero
from emu.jit.vector import F32, F64, I32, U32, Vec, intrinsic, minimum, shift_down, where
from emu.matrix.simd.aligned import AlignedSteps, ProductGroup
from emu.matrix.simd.numbers import rounded_to_half
from emu.matrix.simd.operands import each_row, rows_in_vector
from emu.matrix.simd.panels import Panel
from emu.matrix.simd.powers import PowerOfTwo, greatest
from emu.matrix.simd.special import nan_of


class Cdna3(AlignedSteps):
    """CDNA4's steps too."""

    def grouping(self) -> Sequence[range]:
        step, size = self.tile.step, self.model.group
        if self._cuts_nothing or step <= size:
            return [range(step)]
        if self.model.interleaved:
            return [range(start, step, step // size) for start in range(step // size)]
        return [range(start, start + size) for start in range(0, step, size)]

    def sum(self, groups: Sequence[ProductGroup], c: Vec, scale: Vec | None) -> Sequence[Vec]:
        model, least = self.model, self.output.least_exponent
        products_grid = reduce(greatest, (group.grid for group in groups))
        if self._cuts_nothing:
            products = groups[0].exact_sum()
        else:
            products = reduce(add, (group.cut_sum(products_grid) for group in groups))
        products_grid = self.scaled(products_grid, scale)
        leading = PowerOfTwo.of(c).at_least(least) if self.wide else PowerOfTwo.of(c)
        # Only a grid that the products set can cut c, so a finer one than the device's does no harm.
        grid = greatest(products_grid, leading >> self._bits_in_lane)
        units = floor_to_int(c * grid.inverse)
        if model.reach:
            units = where(leading < (products_grid >> (model.reach - self.grid_bits)), 0, units)
        distance = grid.binades_above(products_grid)
        total = units + shift_down(products, distance)
        return total, shift_up(products, 32 - distance).view(U32), grid.bits

    def round(self, parts: Sequence[Vec]) -> Vec:
        least, in_lane = self.output.least_exponent, self._bits_in_lane
        total, fraction, grid = parts[0], parts[1], PowerOfTwo(parts[2])
        # The device keeps a few bits of the fraction, and one less for each binade that the sum has
        # gained. They lie far below the result's last bit, so all that counts is whether any is set.
        gained = abs(total).view(U32) | (abs(total).view(U32) >> 1)
        if self.wide:  # A subnormal result is cut as if it had the least normal exponent.
            gained |= where(grid.exceeds(least - in_lane), U32(0), 1 << in_lane)
        kept = fraction & ~gained & (-1 << (32 - self.model.sum_bits + in_lane))
        result = ((total | minimum(kept, 1).view(I32)).to(self.real) * grid.value).to(F32)
        return result + 0.0 if self.wide else result

    @property
    def _bits_in_lane(self) -> int:
        """Fraction bits of an accumulator with which it and a step's products fit in an i32."""
        return 29 if self.tile.step <= 16 else 26

    @property
    def _cuts_nothing(self) -> bool:
        """Most pairs of formats below 8 bits have too small a range for that."""
        formats = (self.tile.operands[role].format for role in "ab")
        places = sum(x.greatest_exponent - x.least_exponent + x.fraction_bits for x in formats)
        return places <= self.model.product_bits


class Nvidia(AlignedSteps):
    def grouping(self) -> Sequence[range]:
        return [range(self.tile.step)]

    def finest_grid(self) -> int:
        model, finest = self.model, super().finest_grid()
        return max(model.least_exponent.get(self.output.name, finest) - model.product_bits, finest)

    def take_steps(self) -> None:
        if not self.model.through_f16:
            return super().take_steps()
        # C waits aside, and is added after the last step.
        tile, count = self.tile, rows_in_vector(self.tile)
        c, self.totals = self.totals, Panel.empty(F32, tile.rows, tile.columns)
        self.totals.store(0, F32(0, tile.rows * tile.columns))
        super().take_steps()
        nan = nan_of(self.model.nan, self.output)
        for row in each_row(tile):
            total = self.totals.load(row, count) + c.load(row, count)
            self.totals.store(row, where(total != total, nan, total))

    def sum(self, groups: Sequence[ProductGroup], c: Vec, scale: Vec | None) -> Sequence[Vec]:
        [(factors, products_grid, _)], leading = groups, PowerOfTwo.of(c)
        if self.half or self.wide:
            leading = PowerOfTwo(
                where(c == 0, 0, leading.at_least(self.output.least_exponent).bits)
            )
        scaled = self.scaled(products_grid, scale)
        grid = cut = greatest(scaled, leading >> self.model.product_bits)
        if scale is not None:
            grid = grid.at_least(self.finest_grid())
            # The products are cut before they are scaled. Nothing of them is left 32 binades up.
            cut = PowerOfTwo(
                products_grid.bits + minimum(grid.bits, (scaled << 32).bits) - scaled.bits
            )
        units = (c * grid.inverse).to(I32)
        # Each product is below 4 * 2**product_bits units, and this many fit in an i32 with c.
        if len(factors) <= 2 ** (28 - self.model.product_bits):
            return ProductGroup(factors, cut).cut_sum(cut) + units, grid.value
        x, y = (ProductGroup(factors[half::2], cut).cut_sum(cut) for half in range(2))
        total, halved = _sum_or_half(x + units, y)
        return total, where(halved, grid.value * 2, grid.value)

    def round(self, parts: Sequence[Vec]) -> Vec:
        """To nearest even for f16, and otherwise towards zero. Adding +0 turns -0 into it."""
        (total, unit), kept = parts, self.model.result_bits
        if self.half:
            return rounded_to_half(to_float_rounding_to_odd(total) * unit) + 0.0
        units = (to_float_towards_zero(total).view(I32) & (-1 << (23 - kept))).view(F32)
        if not self.wide:
            return units * unit
        last = 2.0 ** (self.output.least_exponent - kept)  # A subnormal result keeps fewer bits.
        return (intrinsic("trunc", units.to(F64) * (unit * (1 / last))) * last).to(F32) + 0.0


def _sum_or_half(x: Vec, y: Vec) -> tuple[Vec, Vec]:
    """x + y, or where that is large half of it, rounded to odd so that no later rounding changes."""
    half = (x & y) + ((x ^ y) >> 1)
    large = abs(half) >= (1 << 28)
    return where(large, half | ((x ^ y) & 1), x + y), large
