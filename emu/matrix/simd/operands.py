"""What every arithmetic does with its operands: pair the factors, read C and write D."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from emu.jit.context import cpu
from emu.jit.flow import leave, when
from emu.jit.memory import Pointer, Variable
from emu.jit.vector import BOOL, I32, I64, U32, Type, Vec, concatenate
from emu.matrix.simd.lines import Chunk, Index, Lines, Panel, Unpacker, folded, unpack
from emu.matrix.simd.numbers import code_type
from emu.matrix.tile import COPIES_DIFFER, STRIP, Tile

Addresses = Mapping[str, Pointer]


class Factors:
    """A and B, each decoded into panels, and the index that pairs them if A is sparse.

    With `lazy`, B waits for `decode_from`. It then goes straight into registers, decoded by units
    that the arithmetic leaves idle.
    """

    def __init__(
        self,
        tile: Tile,
        at: Addresses,
        decode: Callable[[str, Chunk], Sequence[Vec]],
        lazy: bool = False,
    ) -> None:
        def row_offsets(chunk: Chunk) -> list[Vec]:
            return [chunk.read(U32) * (tile.columns * tile.sparsity.unit)]

        def decode_a(chunk: Chunk) -> list[Vec]:
            width, planes = chunk.offsets.shape[1], decode("a", chunk)
            return [x if chunk.transposed else folded(x, width, self._fold) for x in planes]

        self._fold, self._columns = rows_in_vector(tile), tile.columns
        self._a = unpack(lines_of(tile, at, "a"), decode_a)
        self._index = unpack(lines_of(tile, at, "index"), row_offsets)[0] if tile.sparse else None
        self._sparsity = tile.sparsity
        self._lazy = lazy and not tile.sparse
        piece = tile.columns if self._lazy else STRIP
        self._b = Unpacker(lines_of(tile, at, "b"), partial(decode, "b"), piece)
        self.stride = self._b.lines.period if self._lazy else min(2, tile.depth)
        if not self._lazy:
            self._b.fill(self._b.lines)

    def decode_from(self, first: Vec) -> None:
        """Makes the next `stride` products ready."""
        if self._lazy:
            self._b.fill([self._b.lines.chunk(first // self.stride)])

    def pair(self, row: Index, first: Index, offset: int) -> tuple[list[Vec], list[Vec]]:
        """A's stored element `first + offset`, and the row of B that it meets, for a vector of sums.

        If A is sparse, `first` starts a chunk.
        """
        fold, k = self._fold, first + offset
        a = [panel.at(row, k, fold) for panel in self._a]
        if fold > 1:
            a = [x.shuffle([*range(fold)] * self._columns) for x in a]
        if self._index is None:
            rows = [[panel.load(k)] * fold for panel in self._b.panels]
        else:
            chunk, kept, unit = self._sparsity
            group = 2 * first + offset // kept * chunk + offset % unit
            skips = [self._index.at(row + number, k).to(I64) for number in range(fold)]
            rows = [[panel.load(group, skip=skip) for skip in skips] for panel in self._b.panels]
        return a, [folded(concatenate(parts), self._columns, fold) for parts in rows]


def lines_of(tile: Tile, at: Addresses, role: str) -> Lines:
    """What goes with A is read one element at a time, so its lines may run either way."""
    fold = rows_in_vector(tile) if role in ("a", "c", "d") else 1
    return Lines(tile.operands[role], at[role], role in ("a", "index", "scale_a"), fold)


def read_factor(tile: Tile, role: str, chunk: Chunk, type: Type) -> Vec:
    """Float codes of A or B. A carries the signs of the negated products."""
    codes, storage = chunk.read(type), tile.operands[role]
    if role == "b" or not any(tile.negate_products):
        return codes
    negated = np.resize(tile.negate_products, storage.offsets.shape[1:])
    return codes ^ chunk.lookup(negated * np.uint64(storage.format.sign_mask), type)


def read_c(tile: Tile, at: Addresses, decode: Callable[[Vec], Vec], unroll: bool = False) -> Panel:
    format = tile.operands["c"].format

    def modified(chunk: Chunk) -> list[Vec]:
        codes = chunk.read(U32 if format.is_integer else code_type(format))
        if tile.absolute_c:
            codes &= format.magnitude_mask
        values = decode(codes ^ format.sign_mask if tile.negate_c else codes)
        return [folded(values, tile.columns, rows_in_vector(tile))]

    lines = lines_of(tile, at, "c")
    return Unpacker(lines, modified).fill(lines.unrolled() if unroll else lines)[0]


def write_d(
    tile: Tile, at: Addresses, totals: Panel, encode: Callable[[Vec], Vec], unroll: bool = False
) -> None:
    lines = lines_of(tile, at, "d")
    for chunk in lines.unrolled() if unroll else lines:
        values = totals.load(chunk.first, len(chunk.offsets))
        chunk.write(encode(folded(values, rows_in_vector(tile), tile.columns)))


def leave_if_copies_differ(tile: Tile, at: Addresses) -> None:
    for role in "ab":
        storage = tile.operands[role]
        if len(storage.offsets) == 1:
            continue
        per_word = 32 // storage.format.bits
        lines = storage.offsets.swapaxes(1, 2) if role == "a" else storage.offsets
        differ = Variable(BOOL(0))
        for chunk in Lines(replace(storage, offsets=lines[:, ::per_word]), at[role]):
            for distance in (lines[1:, 0, 0] - lines[0, 0, 0]).tolist():
                differ.value |= (chunk.read(I32, 32) != chunk.read(I32, 32, distance)).any()
        with when(differ.value):
            leave(COPIES_DIFFER)


def rows_in_vector(tile: Tile) -> int:
    """Narrow rows are folded: a vector holds a column of several, then the next column, and so on.

    In that order, A's factors for them are still one broadcast from memory.
    """
    return min(max(1, cpu().vector_bits // _row_bits(tile)), tile.rows)


def rows_in_registers(tile: Tile) -> int:
    """How many rows of sums fill half of the vector registers, leaving the rest for factors."""
    return min(
        max(1, cpu().vector_registers * cpu().vector_bits // 2 // _row_bits(tile)), tile.rows
    )


def _row_bits(tile: Tile) -> int:
    return tile.columns * max(32, tile.operands["d"].format.bits)
