"""RDNA4's step, which rounds each group of products down to its own grid, and then to the step's.

Dense forms share work between a group's products. That depends on B's rows being neighbours, so
a sparse form takes its products one by one.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, or_
from typing import NamedTuple

from emu.jit.context import cpu
from emu.jit.flow import when
from emu.jit.host import dot_halves, floor_to_int, shift_up
from emu.jit.memory import Variable
from emu.jit.vector import (
    F32,
    F64,
    I8,
    I16,
    I32,
    U8,
    U16,
    U32,
    Type,
    Vec,
    interleave,
    intrinsic,
    maximum,
    minimum,
    shift_down,
    unify,
    where,
)
from emu.matrix.simd.fragments import finish
from emu.matrix.simd.operands import Addresses, FactorPanels, in_words, read_words
from emu.matrix.simd.panels import Chunk, pieces
from emu.matrix.simd.powers import PowerOfTwo
from emu.matrix.simd.shifted import ZERO, ShiftedSteps, exponent_field, fields, in_units
from emu.matrix.simd.steps import StepLoop
from emu.matrix.tile import Tile

_GroupSum = tuple[Vec, Vec]  # Its own grid, and its sum in units of that.

_POSITIVE = -2 * ZERO  # Added to an exponent, or to a difference of two, it leaves no sign.
_EXPONENT_LIMIT = 16  # Above every exponent of an 8-bit format.
_FIXED_BITS = {"a": 14, "b": 13}  # Of fraction. A sum of four products fits an i32.


def multiply(tile: Tile, at: Addresses) -> None:
    kind = _PerProduct if tile.sparse else {2: _PerPair, 4: _FixedPoint}[tile.model.group]
    kind.multiply(tile, at)


class _PerProduct(ShiftedSteps):
    signed_significands = is_pipelined = True

    def vectors_at_once(self) -> int:
        """Two, unless a row is several already."""
        return 2 if cpu().vector_bits == 512 and not self.wide else 1

    def observed(self, role: str, codes: Vec) -> Vec:
        if role == "c" and self.half:  # `in_units` would round -0 down.
            codes = where(codes == self.output.sign_mask, 0, codes)
        return super().observed(role, codes)

    def decode_factor(self, role: str, codes: Vec) -> Sequence[Vec]:
        """An element of B is one word, with the significand in its upper half. Taking A's second
        word from it clears that half, and leaves the sum of the exponents in the other."""
        significand, exponent = self.split(role, codes.to(U16))
        if role == "b":
            return [_words(_POSITIVE + exponent, significand)]
        return _words(I16(0), significand), _words(_POSITIVE - self._lift - exponent, I16(-1))

    def group(self, row: Vec, first: Vec, start: int) -> _GroupSum:
        pairs = [self.pair(row, first, start + k) for k in range(self.model.group)]
        products = [dot_halves(I32(0), a, b) for [a, _], [b] in pairs]
        grids = [_sub_sat(b, a, U16) for [_, a], [b] in pairs]
        own = maximum(*grids)
        total = reduce(add, map(shift_down, products, (own - grid for grid in grids)))
        return own - self._lift, total

    def products(self, row: Vec, first: Vec) -> Sequence[Vec]:
        starts = range(0, self.tile.step, self.model.group)
        return [part for start in starts for part in self.group(row, first, start)]

    def sum(self, products: Sequence[Vec], c: Vec) -> tuple[Vec, Vec]:
        grids, totals = products[::2], products[1::2]
        grid = maximum(*grids, self._grid_of(c))
        total = reduce(add, map(shift_down, totals, (grid - own for own in grids)))
        return total + self._units_of(c, grid), grid

    def to_f32(self, total: Vec, grid: Vec) -> Vec:
        value = total.to(self.real) * self.unit(grid)
        return value.to(F32) + 0.0 if self.wide else value

    @property
    def _lift(self) -> int:
        """The sum of the exponents stops at zero, which the wide pass's grids go below."""
        return -ZERO // 2 if self.wide else 0

    def _grid_of(self, c: Vec) -> Vec:
        bits = self.model.accumulator_bits
        if self.half or self.wide:
            return maximum(exponent_field(c), self.output.least_exponent + 127) - bits
        # One subtraction of bytes also clears the sign, and stops at a grid whose unit is zero.
        return _sub_sat(c.view(U32) >> 23, U32(0xFF00 | bits, c.lanes), U8)

    def _units_of(self, c: Vec, grid: Vec) -> Vec:
        """Rounded down, but less than a unit is dropped unless the grid is of the finest."""
        if not (self.half or self.wide):
            scaled = c * PowerOfTwo(grid << 23).inverse
            return where(scaled.view(I32) < F32(-1).view(I32), 0, floor_to_int(scaled))
        dropped = (exponent_field(c) < grid) & (grid > self.output.least_exponent + 127)
        scaled = c.to(F64) * self.unit(254 - grid) if self.wide else in_units(c, grid)
        return where(dropped, 0, floor_to_int(scaled))


class _PerWord(_PerProduct):
    """Decodes each 32-bit word of A or B as a whole, since it holds one group."""

    def read_factors(self) -> FactorPanels:
        def decode(role: str, chunk: Chunk) -> Sequence[Vec]:
            words = read_words(self.tile, role, chunk, self.model.group)
            codes = words.view(Type("u", 32 // self.model.group))
            return self.decode_factor(role, self.observed(role, codes))

        return FactorPanels(in_words(self.tile, self.model.group), self.at, decode)

    def words(self, row: Vec, first: Vec, start: int) -> tuple[list[Vec], list[Vec]]:
        return self.pair(row, first // self.model.group, start // self.model.group)


class _PerPair(_PerWord):
    """Which product of a pair is shifted, and how far, follows from each side's exponent gap."""

    def decode_factor(self, role: str, codes: Vec) -> Sequence[Vec]:
        significands, exponents = (part.view(I32) for part in self.split(role, codes))
        positive = I32(_POSITIVE)
        if role == "a":
            gap = dot_halves(positive, exponents, I32(_halves(1, -1)))
            return significands, gap, (exponents & 0xFFFF) | _halves(0, 1)
        return (
            significands,
            dot_halves(positive, exponents, I32(_halves(-1, 1))),
            (exponents << 16) | 1,
        )

    def group(self, row: Vec, first: Vec, start: int) -> _GroupSum:
        [a, a_gap, a_exponent], [b, b_gap, b_exponent] = self.words(row, first, start)
        shifts = _sub_sat(b_gap, a_gap, U16), _sub_sat(a_gap, b_gap, U16)
        products = (dot_halves(I32(0), a, b & mask) for mask in (_halves(-1, 0), _halves(0, -1)))
        total = reduce(add, map(shift_down, products, shifts))
        # Each first exponent meets a 1, so that one operation adds both to the first shift.
        return dot_halves(shifts[0], a_exponent, b_exponent), total


class _FactorQuad(NamedTuple):
    """Four factors: their significands as two pairs, a byte each towards a product's grid, and the
    exponent that they have in common."""

    even: Vec
    odd: Vec
    grids: Vec
    scale: Vec


class _FixedPoint(_PerWord):
    """Gives each four 8-bit factors one exponent, their largest. If all of a tile's fit in the
    significand that goes with it, a group's exact sum is a dot product. Rounding that down gives
    the device's sum, as long as no two of its products have a bit to lose."""

    is_pipelined = False

    def vectors_at_once(self) -> int:
        return 4 if cpu().vector_bits == 512 else 1

    def read_factors(self) -> FactorPanels:
        self._lost = Variable(I16(0, cpu().vector_bits // 16))
        return super().read_factors()

    def wide_pass(self, at: Addresses) -> StepLoop:
        return _PerProduct(self.tile, at, self.special, wide=True)

    def run(self) -> None:
        with when((self._lost.value != 0).any()):
            _PerProduct(self.tile, self.at, self.special, wide=False).run()
            finish()
        super().run()

    def decode_factor(self, role: str, codes: Vec) -> Sequence[Vec]:
        format = self.tile.operands[role].format
        significands, exponents = fields(codes, format, signed=True)
        largest = _greatest_byte(exponents)
        gaps = largest.view(I8).shuffle(lane & -4 for lane in range(codes.lanes)) - exponents
        significands <<= _FIXED_BITS[role] - 8 - format.fraction_bits  # Each gets a byte below it.
        aligned, lost = [], I16(0)
        if role == "a":  # With any B that fits, only these can make a product that loses a bit.
            shallow = self.model.product_bits - _FIXED_BITS["b"] - format.fraction_bits
            deep = ((gaps > shallow) & (significands != 0)).to(U8).view(I32)
            lost = (deep & (deep - 1)).view(I16)
        for byte in (8, 0):
            whole = (significands.view(I16) << byte) & -0x100
            gap = minimum((gaps.view(U16) << byte) >> 8, 15).view(I16)
            aligned.append(whole >> gap)
            lost |= (aligned[-1] << gap) ^ whole
        self._lost.value |= reduce(or_, pieces(lost, self._lost.value.lanes))
        scale = maximum(largest, format.least_exponent) - _FIXED_BITS[role]
        # B's part of a product's grid is taken from A's, and the difference stops at zero.
        if role == "a":
            scale, part = scale + 127, exponents + (self.grid_bias + _EXPONENT_LIMIT)
        else:
            part = _EXPONENT_LIMIT - exponents
        part = where(significands == 0, 0 if role == "a" else -1, part)
        return [*(x.view(I32) for x in (*aligned, part)), scale]

    def step(self, first: Vec) -> None:
        def find_grid(row: Vec) -> list[Vec]:
            grids = (_sub_sat(a.grids, b.grids, U8).view(U8) for a, b in self._groups(row, first))
            return [_greatest_byte(maximum(*grids))]

        self._products_grid = self.in_own_loop(find_grid)
        super().step(first)

    def products(self, row: Vec, first: Vec) -> Sequence[Vec]:
        """Their grid, and then each group's exact sum and the grid that is its unit."""
        parts = self._products_grid(row)
        for a, b in self._groups(row, first):
            exact = dot_halves(dot_halves(I32(0), a.even, b.even), a.odd, b.odd)
            parts += exact, a.scale + b.scale
        return parts

    def sum(self, products: Sequence[Vec], c: Vec) -> tuple[Vec, Vec]:
        grid = maximum(products[0], self._grid_of(c))
        total = self._units_of(c, grid)
        for exact, scale in zip(products[1::2], products[2::2], strict=True):
            up, down = _sub_sat(scale, grid, U16), _sub_sat(grid, scale, U16)
            total += shift_down(shift_up(exact, up), down)
        return total, grid

    def _groups(self, row: Vec, first: Vec) -> list[tuple[_FactorQuad, _FactorQuad]]:
        words = (self.words(row, first, k) for k in range(0, self.tile.step, self.model.group))
        return [(_FactorQuad(*a), _FactorQuad(*b)) for a, b in words]


def _halves(low: int, high: int) -> int:
    return (high << 16) | (low & 0xFFFF)


def _words(low: Vec, high: Vec) -> Vec:
    return interleave(unify(low, high)).view(I32)


def _greatest_byte(values: Vec) -> Vec:
    """Of each word."""
    for distance in (16, 8):
        values = maximum(values, (values.view(I32) << distance).view(values.type))
    return (values.view(Type(values.type.kind, 32)) >> 24).view(I32)


def _sub_sat(x: Vec, y: Vec, lane: Type) -> Vec:
    """max(x - y, 0) in each narrow lane, which CPUs do in one operation."""
    return intrinsic("usub.sat", x.view(lane), y.view(lane)).view(I32)
