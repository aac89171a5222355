"""Integer forms, on the CPU's dot-product instructions."""

from emu.jit.flow import loop, when
from emu.jit.host import TOP_BITS, dot, dot_needs_opposite_signs, dot_widths
from emu.jit.memory import CACHE_LINE, Variable
from emu.jit.vector import I32, U32, Vec, saturating_add
from emu.matrix.simd.blocks import JoinedBlocks
from emu.matrix.simd.densify import densified
from emu.matrix.simd.fragments import finish
from emu.matrix.simd.operands import (
    Addresses,
    FactorPanels,
    in_words,
    read_c,
    read_words,
    rows_in_registers,
    rows_in_vector,
    write_d,
)
from emu.matrix.simd.panels import TILES_AHEAD, Chunk
from emu.matrix.tile import Tile


def multiply(tile: Tile, at: Addresses) -> None:
    if tile.sparse and tile.sparsity.unit == 1 and 4 in dot_widths():
        dense, addresses, failed = densified(tile, at)
        with when(~failed):
            _multiply(dense, addresses)
            finish()
    _multiply(tile, at)


def _multiply(tile: Tile, at: Addresses) -> None:
    step = tile.step if tile.clamp else tile.depth
    widths = (1,) if tile.sparse or tile.model.xor else dot_widths()
    width = next(x for x in widths if step % x == 0)
    a_signed, b_signed = (tile.operands[role].format.signed for role in "ab")
    # Flipping a byte's top bit swaps its signedness, and needs zero-point compensation.
    flip = width == 4 and (a_signed != b_signed) != dot_needs_opposite_signs()
    signed = a_signed != flip, b_signed

    def decode(role: str, chunk: Chunk) -> list[Vec]:
        words = read_words(tile, role, chunk, width)
        return [words ^ TOP_BITS if flip and role == "a" else words]

    factors = FactorPanels(in_words(tile, width), at, decode)
    totals = read_c(tile, at, lambda codes: codes.view(I32), unroll=True)
    count, fold = rows_in_registers(tile), rows_in_vector(tile)
    if flip and isinstance(tile, JoinedBlocks):  # Each row needs its own compensation.
        count = 1
    words, zero = step // width, I32(0, fold * tile.columns)
    unrolled = min(words, max(2, tile.sparsity.kept))
    for first_row in loop(tile.rows, step=count):
        rows = [first_row + row for row in range(0, count, fold)]
        for first in loop(tile.depth // width, step=words):
            sums, compensation = [Variable(zero) for _ in rows], Variable(zero)
            for k in loop(first + words, start=first, step=unrolled):
                _fetch_ahead(tile, at, k, unrolled, tile.depth // width)
                for offset in range(unrolled):
                    for row, total in zip(rows, sums, strict=True):
                        [a], [b] = factors.pair(row, k, offset)
                        if tile.model.xor:
                            total.value += a ^ b
                        else:
                            total.value = dot(total.value, a, b, width, signed)
                    if flip:
                        compensation.value = dot(
                            compensation.value, I32(TOP_BITS), b, width, signed
                        )
            for row, total in zip(rows, sums, strict=True):
                before, exact = totals.load(row, fold), total.value - compensation.value
                totals.store(row, saturating_add(before, exact) if tile.clamp else before + exact)
    write_d(tile, at, totals, lambda values: values.view(U32), unroll=True)


def _fetch_ahead(tile: Tile, at: Addresses, first: Vec, count: int, words: int) -> None:
    """These products are so quick that a batch waits for memory, unless that is never idle."""
    for role in "abc":
        storage = tile.operands[role]
        if storage.next_tile == storage.offsets.size * storage.format.itemsize:
            per_word = storage.next_tile // words
            start = at[role] + (TILES_AHEAD + 1) * storage.next_tile + first * per_word
            for line in range(count * per_word // CACHE_LINE):
                (start + line * CACHE_LINE).prefetch()
