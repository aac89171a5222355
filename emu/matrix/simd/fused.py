"""The "fma" arithmetic: a chain of fused multiply-adds in f32."""

from collections.abc import Callable, Iterator

import numpy as np

from emu.jit.flow import loop
from emu.jit.memory import Variable
from emu.jit.vector import F32, F64, Vec, concatenate, fenced, fma, where
from emu.matrix.simd.numbers import code_type, from_float, saturated, to_float
from emu.matrix.simd.operands import (
    Addresses,
    FactorPanels,
    ScalePanels,
    chunks_of,
    codes_of_c,
    read_c,
    read_factor,
    rows_in_registers,
    rows_in_vector,
    write_d,
)
from emu.matrix.simd.panels import Chunk, Chunks, IntLike, Panel
from emu.matrix.tile import Tile

_QUAD = 4  # Shuffles among so many f32 are twice as fast as those across a vector.
_DEEPEST_IN_REGISTERS = 16


def multiply(tile: Tile, at: Addresses) -> None:
    formats = {role: storage.format for role, storage in tile.operands.items()}

    def decode(role: str, chunk: Chunk) -> list[Vec]:
        return [to_float(read_factor(tile, role, chunk, code_type(formats[role])), formats[role])]

    def decode_scale(role: str, codes: Vec) -> Vec:
        return to_float(codes, formats[role]).to(F64)

    def encode(values: Vec) -> Vec:
        if tile.clamp:
            values = saturated(values, formats["d"])
        quiet_nan = formats["d"].infinity | formats["d"].quiet_bit
        return where(values != values, quiet_nan, from_float(values, formats["d"]))

    if _fits_registers(tile, at):
        return _multiply_in_registers(tile, at, decode, encode)
    count, fold = rows_in_registers(tile), rows_in_vector(tile)
    one_pass = count == tile.rows
    factors = FactorPanels(tile, at, decode, lazy=one_pass)
    totals = read_c(tile, at, lambda codes: to_float(codes, formats["c"]), unroll=one_pass)
    scales = ScalePanels(tile, at, decode_scale) if tile.scale_blocks else None
    for first_row in loop(tile.rows, step=count):
        rows = [first_row + row for row in range(0, count, fold)]
        if scales:
            _add_scaled_blocks(tile, factors, rows, totals, scales)
        else:
            sums = chain(factors, rows, [totals.load(row, fold) for row in rows], 0, tile.depth)
            for row, total in zip(rows, sums, strict=True):
                totals.store(row, total)
    write_d(tile, at, totals, encode, unroll=one_pass)


def _fits_registers(tile: Tile, at: Addresses) -> bool:
    is_plain = tile.operands.keys() == {*"abcd"} and not chunks_of(tile, at, "a").transposed
    is_shallow = tile.depth in range(_QUAD, _DEEPEST_IN_REGISTERS + 1, _QUAD)
    return is_plain and is_shallow and rows_in_vector(tile) > 1


def _multiply_in_registers(
    tile: Tile,
    at: Addresses,
    decode: Callable[[str, Chunk], list[Vec]],
    encode: Callable[[Vec], Vec],
) -> None:
    """For a shallow tile of narrow rows, whose few products would not pay for folding them."""

    def chunks(role: str) -> Iterator[Chunk]:
        return Chunks(tile.operands[role], at[role]).unrolled()

    a, b = (concatenate([decode(role, chunk)[0] for chunk in chunks(role)]) for role in "ab")
    c = concatenate([codes_of_c(tile, chunk) for chunk in chunks("c")])
    total = to_float(c, tile.operands["c"].format)
    row, column = np.divmod(np.arange(total.lanes), tile.columns)
    for first in range(0, tile.depth, _QUAD):
        quads = fenced(a.shuffle(row * tile.depth + first + column % _QUAD))
        for k in range(_QUAD):
            of_a = quads.shuffle(np.arange(total.lanes) // _QUAD * _QUAD + k)
            total = fma(of_a, b.shuffle((first + k) * tile.columns + column), total)
    for chunk in chunks("d"):
        chunk.write(encode(total[chunk.first * tile.columns :][: chunk.offsets.size]))


def chain(
    factors: FactorPanels, rows: list[Vec], starts: list[Vec], first: IntLike, count: int
) -> list[Vec]:
    """Adds `count` products to each row's start, in ascending order."""
    sums = [Variable(start) for start in starts]
    for k in loop(first + count, start=first, step=factors.stride):
        factors.decode_from(k)
        for offset in range(factors.stride):
            for row, total in zip(rows, sums, strict=True):
                [a], [b] = factors.pair(row, k, offset)
                total.value = fma(a, b, total.value)
    return [total.value for total in sums]


def _add_scaled_blocks(
    tile: Tile, factors: FactorPanels, rows: list[Vec], totals: Panel, scales: ScalePanels
) -> None:
    size, fold = tile.depth // tile.scale_blocks, rows_in_vector(tile)
    for first in loop(tile.depth, step=size):
        sums = chain(factors, rows, [F32(0, fold * tile.columns)] * len(rows), first, size)
        for row, total in zip(rows, sums, strict=True):
            # Both products are exact in f64, so fusing the second changes nothing.
            of_a, of_b = scales.pair(row, first, fold)
            before = totals.load(row, fold).to(F64)
            totals.store(row, fma(total.to(F64) * of_a, of_b, before).to(F32))
