"""Steps that multiply significands as integers, and align the products by shifts.

A grid of 2^g is kept as g + 127, so that it compares with an f32's exponent field, and a shift
makes it the f32 that is one unit.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

from emu.isa.formats import Format
from emu.jit.flow import SoftwarePipeline
from emu.jit.host import to_float_rounding_to_odd
from emu.jit.vector import F32, I32, U16, U32, Type, Vec, maximum, minimum, where
from emu.matrix.simd.numbers import chopped_to, power_of_two, rounded_to_half
from emu.matrix.simd.steps import StepLoop

# The exponent of a zero factor. Any product with one is as far out of range.
ZERO = -1000


class ShiftedSteps(StepLoop):
    signed_significands: bool
    is_pipelined = False  # Whether it pays to work out `products` a round early.

    @abstractmethod
    def products(self, row: Vec, first: Vec) -> Sequence[Vec]:
        """The part of a step that does not wait for the accumulator."""

    @abstractmethod
    def sum(self, products: Sequence[Vec], c: Vec) -> tuple[Vec, Vec]:
        """The step's sum as a count of units, and the grid that is the unit."""

    @abstractmethod
    def to_f32(self, total: Vec, grid: Vec) -> Vec: ...

    def step(self, first: Vec) -> None:
        products, ahead = partial(self.products, first=first), self.is_pipelined and not self.wide
        rows = SoftwarePipeline(self.tile.rows, self.rows_at_once, products, ahead)

        def sum(row: Vec) -> tuple[Vec, Vec]:
            return self.sum(rows.ready, self.c(row))

        def rounded(parts: Sequence[Vec]) -> Vec:
            return chopped_to(self.to_f32(*parts), self.output)

        if self.half:  # An overflow lasts by itself, through `in_units`.
            odd = self.in_own_loop(lambda row: [self._to_odd(*sum(row))], rows)
            self.update(lambda row: rounded_to_half(*odd(row)) + 0.0, keep_infinite=False)
        elif self.wide:
            parts = self.in_own_loop(sum, rows)
            self.update(lambda row: rounded(parts(row)), keep_infinite=True)
        else:
            self.update(lambda row: rounded(sum(row)), keep_infinite=False, rows=rows)

    def decode_factor(self, role: str, codes: Vec) -> Sequence[Vec]:
        return [part.to(I32) for part in self.split(role, codes.to(U16))]

    def split(self, role: str, codes: Vec) -> tuple[Vec, Vec]:
        """Significands and exponents in 16-bit lanes. A product of two significands counts units of
        the grid that is the sum of their exponents."""
        format = self.tile.operands[role].format
        significand, exponent = fields(codes, format, self.signed_significands)
        spare = self.model.product_bits // 2 - format.fraction_bits
        return significand << spare, exponent + (self.grid_bias if role == "a" else 0)

    @property
    def grid_bias(self) -> int:
        """From the exponent of a product to its grid."""
        return 127 - self.model.product_bits

    def unit(self, grid: Vec) -> Vec:
        return power_of_two(grid - 127) if self.wide else (grid << 23).view(F32)

    def _to_odd(self, total: Vec, grid: Vec) -> Vec:
        """An f16's grid stays far inside the range of f32, so scaling is exact."""
        return to_float_rounding_to_odd(total) * self.unit(grid)


def fields(codes: Vec, format: Format, signed: bool) -> tuple[Vec, Vec]:
    """Whole significands and unbiased exponents, in lanes as wide as the codes'."""
    lane = Type("i", codes.type.bits)
    magnitude, one = codes & format.magnitude_mask, 1 << format.fraction_bits
    significand = minimum(magnitude, (codes & (one - 1)) | one).view(lane)
    if signed:
        significand = where((codes & format.sign_mask) != 0, -significand, significand)
    exponent = maximum(magnitude >> format.fraction_bits, 1).view(lane) - format.bias
    return significand, where(magnitude == 0, max(ZERO, -1 << (lane.bits - 1)), exponent)


def exponent_field(values: Vec) -> Vec:
    return (abs(values).view(U32) >> 23).view(I32)


def in_units(c: Vec, grid: Vec) -> Vec:
    """For a normal c of about a unit or more. An infinity counts as 2^128, so an overflow lasts."""
    return (c.view(I32) + (127 << 23) - (grid << 23)).view(F32)
