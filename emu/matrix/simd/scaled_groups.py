"""The step of NVIDIA's 4-bit kinds. A group's sum is exact in f32, and all that follows in f64."""

from collections.abc import Callable
from functools import reduce
from operator import add, mul

from emu.jit.flow import loop, when
from emu.jit.memory import Variable
from emu.jit.vector import (
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    Vec,
    fma,
    intrinsic,
    maximum,
    minimum,
    where,
)
from emu.matrix.simd.numbers import code_type, power_of_two, to_float
from emu.matrix.simd.operands import (
    Addresses,
    FactorPanels,
    ScalePanels,
    each_row,
    read_c,
    read_factor,
    rows_in_vector,
    write_d,
)
from emu.matrix.simd.panels import Chunk
from emu.matrix.simd.shifted import exponent_field
from emu.matrix.tile import Tile

_ZERO = -400  # The exponent of a term that sets no grid.
_UNROLLED = 4  # A sparse chunk's products.
_FACTORS = ("a", "b", "scale_a", "scale_b")


def multiply(tile: Tile, at: Addresses) -> None:
    def factor(role: str, chunk: Chunk) -> list[Vec]:
        format = tile.operands[role].format
        return [to_float(read_factor(tile, role, chunk, code_type(format)), format)]

    def scale(role: str, codes: Vec) -> Vec:
        return to_float(codes, tile.operands[role].format).to(F64)

    def scale_exponent(role: str, codes: Vec) -> Vec:
        format = tile.operands[role].format
        field = (codes >> format.fraction_bits).to(I32)
        stored = maximum(field - format.bias, format.least_exponent)
        return where(codes == 0, _ZERO, stored) if format.subnormals else stored

    def group_sums(row: Vec, change: Callable[[Vec], Vec]) -> list[Vec]:
        """Side by side, since each is one long chain of multiply-adds."""
        sums = [Variable(F32(0, count * tile.columns)) for _ in starts]
        for k in loop(model.group, step=_UNROLLED):
            for offset in range(_UNROLLED):
                for first, total in zip(starts, sums, strict=True):
                    [a], [b] = factors.pair(row, first + k, offset)
                    total.value = fma(change(a), change(b), total.value)
        return [total.value for total in sums]

    model, count = tile.model, rows_in_vector(tile)
    starts = range(0, tile.depth, model.group)
    factors, totals = FactorPanels(tile, at, factor), read_c(tile, at, lambda x: x.view(F32))
    # How far below its exponent a group's last bit can lie.
    fraction_bits = sum(x.format.fraction_bits for r, x in tile.operands.items() if r in _FACTORS)
    if tile.scale_blocks:
        scales, exponents = (ScalePanels(tile, at, x) for x in (scale, scale_exponent))
    for row in each_row(tile):
        c, terms = totals.load(row, count), [x.to(F64) for x in group_sums(row, lambda x: x)]
        tops = [I32(0, c.lanes)] * len(terms)
        for number, first in enumerate(starts if tile.scale_blocks else ()):
            terms[number] *= mul(*scales.pair(row, I64(first), count))
            tops[number] = add(*exponents.pair(row, I64(first), count))
        terms.append(c.to(F64))
        own = where(c == 0, model.least_exponent["f32"], maximum(exponent_field(c), 1) - 127)
        last_bit = minimum(reduce(minimum, tops) - fraction_bits, where(c == 0, -_ZERO, own - 23))
        total = Variable(reduce(add, terms))
        with when((last_bit < maximum(own, *tops) - model.product_bits).any()):  # Few sums are cut.
            sizes = zip(group_sums(row, abs), tops, strict=True)
            top = maximum(own, *(where(size == 0, _ZERO, x) for size, x in sizes))
            total.value = _cut_sum(terms, top - model.product_bits)
        totals.store(row, _towards_zero(total.value))
    write_d(tile, at, totals, lambda x: where(x != x, model.nan["f32"], x.view(U32)))


def _cut_sum(terms: list[Vec], grid: Vec) -> Vec:
    unit, inverse = power_of_two(grid), power_of_two(-grid)
    return reduce(add, (intrinsic("trunc", term * inverse) for term in terms)) * unit


def _towards_zero(values: Vec) -> Vec:
    """As f32. From 2^128 on that is an infinity, and adding +0 turns -0 into it."""
    normal = (values.view(U64) & (-1 << 29)).view(F64)
    subnormal = intrinsic("trunc", values * 2.0**149) * 2.0**-149
    return where(abs(values) < 2.0**-126, subnormal, normal).to(F32) + 0.0
