"""CDNA1's and CDNA2's steps, which add whole products. Floats handle their special values."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import or_

from emu.jit.context import cpu
from emu.jit.flow import branches, loop, when
from emu.jit.host import ieee_mode
from emu.jit.memory import Variable
from emu.jit.vector import BOOL, F32, F64, U32, U64, Vec, where
from emu.matrix.simd.magnitudes import MagnitudeRange
from emu.matrix.simd.numbers import field_type, to_float, two_sum, with_sticky_bit
from emu.matrix.simd.operands import (
    Addresses,
    FactorPanels,
    each_row,
    opaque,
    read_c,
    read_factor,
    rows_in_vector,
    write_d,
)
from emu.matrix.simd.panels import Chunk, pieces
from emu.matrix.simd.powers import format_of
from emu.matrix.tile import Tile

_MOST_SWEEPS = 1000  # A handful always suffice.
# Without a factor of a lower exponent, products are multiples of 2^-100, and no sum can be subnormal.
_TINY = -43


class _WholeProducts:
    """The decoded operands, and a loop over their steps."""

    def __init__(self, tile: Tile, at: Addresses, decode: Callable[[str, Vec], Vec]) -> None:
        def decode_factor(role: str, chunk: Chunk) -> list[Vec]:
            return [
                decode(role, read_factor(tile, role, chunk, field_type(tile.operands[role].format)))
            ]

        self._tile, self._at, self._factors = tile, at, FactorPanels(tile, at, decode_factor)
        self._totals = read_c(tile, at, partial(decode, "c"))

    def run(self, step: Callable[[list[Vec], Vec], Vec]) -> None:
        """`step` takes the products and the accumulator."""
        tile, totals = self._tile, self._totals
        for first in loop(tile.depth, step=tile.step):
            for row in each_row(tile):
                pairs = (self._factors.pair(row, first, k) for k in range(tile.step))
                c = totals.load(row, rows_in_vector(tile))
                totals.store(row, step([a * b for [a], [b] in pairs], c))
        write_d(tile, self._at, totals, lambda x: where(x != x, tile.model.nan["f32"], x.view(U32)))


def multiply_cdna1(tile: Tile, at: Addresses) -> None:
    def decode(role: str, codes: Vec) -> Vec:
        return to_float(codes, tile.operands[role].format).to(F32 if role == "c" else F64)

    _WholeProducts(tile, at, decode).run(_rounded_once)


def multiply_cdna2(tile: Tile, at: Addresses) -> None:
    """Products, then pairs, then the accumulator, each rounded to f32 and flushed."""
    factors = MagnitudeRange(tile.operands["a"].format)

    def decode(role: str, codes: Vec) -> Vec:
        format = tile.operands[role].format
        codes = where((codes & format.infinity) == 0, 0, codes)
        if role != "c":
            factors.include(codes)
        return to_float(codes, format)

    operands = _WholeProducts(tile, at, decode)
    for flushing in branches(factors.any_below(_TINY)):
        if flushing:
            with ieee_mode(flush=True):
                _WholeProducts(tile, opaque(at), decode).run(_in_pairs)
        else:
            operands.run(_in_pairs)


def _in_pairs(products: list[Vec], c: Vec) -> Vec:
    terms = products
    while len(terms) > 1:
        terms = [x + y for x, y in zip(terms[::2], terms[1::2], strict=True)]
    return c + terms[0]


def _rounded_once(products: list[Vec], c: Vec) -> Vec:
    terms = [*products, c.to(F64)]
    total, differing = terms[0], U64(0)
    for term in terms[1:]:
        before, total = total, total + term
        # The sum is exact if taking away either term leaves the other, but for the sign of a zero.
        for x, y in ((before, term), (term, before)):
            differing |= (total - x).view(U64) ^ y.view(U64)
    result, differing = Variable(total), differing & format_of(F64).magnitude_mask
    with when(_any_nonzero(differing)):
        finite = abs(total) < math.inf
        with when(_any_nonzero(where(finite, differing, 0))):
            result.value = where(finite, _sum_rounding_to_odd(terms, finite), total)
    return (result.value + 0.0).to(F32)


def _sum_rounding_to_odd(values: Sequence[Vec], wanted: Vec) -> Vec:
    """With a sticky last bit, so that rounding it to f32 rounds only once."""
    terms, settled = [Variable(x) for x in values], Variable(BOOL(0))
    # A sweep keeps the exact sum, and moves its weight towards the last term.
    for _ in loop(_MOST_SWEEPS, unless=lambda: settled.value):
        moved = U64(0)
        for below, above in pairwise(terms):
            x = above.value
            above.value, below.value = two_sum(x, below.value)
            moved |= above.value.view(U64) ^ x.view(U64)
        # The last two terms are a rounded sum and its error, so only the others can need more.
        others = reduce(or_, (term.value.view(U64) for term in terms[:-2]))
        settled.value = ~_any_nonzero(where(wanted & ((others << 1) != 0), moved, 0))
    return with_sticky_bit(terms[-1].value, terms[-2].value)


def _any_nonzero(bits: Vec) -> Vec:
    return (reduce(or_, pieces(bits, cpu().vector_bits // 64)) != 0).any()
