"""RDNA3's step, which complements a negative product where it should negate it."""

from collections.abc import Sequence
from typing import NamedTuple

from emu.isa.formats import Format
from emu.jit.vector import F32, F64, I16, I32, U32, Vec, maximum, shift_down, where
from emu.matrix.simd.shifted import ZERO, ShiftedSteps, exponent_field, in_units


class _Factor(NamedTuple):
    significand: Vec
    exponent: Vec
    sign: Vec


class Rdna3(ShiftedSteps):
    signed_significands = False

    def flushed(self, codes: Vec, format: Format) -> Vec:
        if format.name == "f16":
            return codes
        return where((codes & format.infinity) == 0, codes & format.sign_mask, codes)

    def decode_factor(self, role: str, codes: Vec) -> Sequence[Vec]:
        return *super().decode_factor(role, codes), codes.to(I16).to(I32) >> 31

    def products(self, row: Vec, first: Vec) -> Sequence[Vec]:
        """Each one's magnitude, grid and sign."""
        parts: list[Vec] = []
        for k in range(self.tile.step):
            a, b = (_Factor(*fields) for fields in self.pair(row, first, k))
            parts += a.significand * b.significand, a.exponent + b.exponent, a.sign ^ b.sign
        return parts

    def sum(self, products: Sequence[Vec], c: Vec) -> tuple[Vec, Vec]:
        magnitudes, grids, signs = (products[part::3] for part in range(3))
        products_grid, field = maximum(*grids), exponent_field(c)
        leading = maximum(field, self.output.least_exponent + 127) if self.half else field
        # A zero c should set no grid, but where that would show, the sum is flushed anyway.
        grid = maximum(products_grid, leading - self.model.accumulator_bits)
        vanishes = field < (maximum(grid, 1) if self.wide else grid)
        total = where(vanishes, 0, in_units(c, grid).to(I32))
        # Each product is complemented if its own sign is set. Complementing it against c's sign and
        # then giving the sum c's sign differs from that by one unit a product when c is negative.
        total += (c.view(U32) >> 31).view(I32) * len(signs)
        for magnitude, own, sign in zip(magnitudes, grids, signs, strict=True):
            total += shift_down(magnitude, grid - own) ^ sign
        return where((products_grid < ZERO // 2) & (c == 0), 0, total), grid

    def to_f32(self, total: Vec, grid: Vec) -> Vec:
        if not self.wide:
            return total.to(F32) * self.unit(grid) + 0.0
        exact = total.to(F32).to(F64) * self.unit(grid)
        return where(abs(exact) < 2.0**-126, 0.0, exact).to(F32)
