"""The "fma" arithmetic: a chain of fused multiply-adds in f32."""

from emu.jit.flow import loop
from emu.jit.memory import Variable
from emu.jit.vector import F32, F64, Vec, fma, where
from emu.matrix.simd.lines import Chunk, Index, Panel, unpack
from emu.matrix.simd.numbers import code_type, from_float, to_float
from emu.matrix.simd.operands import (
    Addresses,
    Factors,
    lines_of,
    read_c,
    read_factor,
    rows_in_registers,
    rows_in_vector,
    write_d,
)
from emu.matrix.tile import Tile


def multiply(tile: Tile, at: Addresses) -> None:
    formats = {role: storage.format for role, storage in tile.operands.items()}

    def decode(role: str, chunk: Chunk) -> list[Vec]:
        return [to_float(read_factor(tile, role, chunk, code_type(formats[role])), formats[role])]

    def encode(values: Vec) -> Vec:
        quiet_nan = formats["d"].infinity | formats["d"].quiet_bit
        return where(values != values, quiet_nan, from_float(values, formats["d"]))

    count, fold = rows_in_registers(tile), rows_in_vector(tile)
    one_pass = count == tile.rows
    factors = Factors(tile, at, decode, lazy=one_pass)
    totals = read_c(tile, at, lambda codes: to_float(codes, formats["c"]), unroll=one_pass)
    scales = [_scales(tile, at, role) for role in ("scale_a", "scale_b") if role in formats]
    for first_row in loop(tile.rows, step=count):
        rows = [first_row + row for row in range(0, count, fold)]
        if scales:
            _add_scaled_blocks(tile, factors, rows, totals, *scales)
        else:
            sums = chain(factors, rows, [totals.load(row, fold) for row in rows], 0, tile.depth)
            for row, total in zip(rows, sums, strict=True):
                totals.store(row, total)
    write_d(tile, at, totals, encode, unroll=one_pass)


def chain(
    factors: Factors, rows: list[Vec], starts: list[Vec], first: Index, count: int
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


def _scales(tile: Tile, at: Addresses, role: str) -> Panel:
    storage = tile.operands[role]

    def decode(chunk: Chunk) -> list[Vec]:
        return [to_float(chunk.read(code_type(storage.format)), storage.format).to(F64)]

    return unpack(lines_of(tile, at, role), decode)[0]


def _add_scaled_blocks(
    tile: Tile, factors: Factors, rows: list[Vec], totals: Panel, scale_a: Panel, scale_b: Panel
) -> None:
    size = tile.depth // tile.scale_blocks
    for block in loop(tile.scale_blocks):
        sums = chain(factors, rows, [F32(0, tile.columns)] * len(rows), block * size, size)
        for row, total in zip(rows, sums, strict=True):
            # Both products are exact in f64, so fusing the second changes nothing.
            scaled = total.to(F64) * scale_a.at(row, block)
            totals.store(row, fma(scaled, scale_b.load(block), totals.load(row).to(F64)).to(F32))
