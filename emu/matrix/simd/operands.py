"""What every arithmetic does with its operands: pair the factors, read C and write D."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from emu.jit.context import cpu
from emu.jit.flow import leave, when
from emu.jit.memory import Pointer, Variable
from emu.jit.vector import BOOL, I32, I64, U32, Type, Vec
from emu.matrix.simd.lines import Chunk, Index, Lines, Panel, Unpacker, unpack
from emu.matrix.simd.numbers import code_type
from emu.matrix.tile import COPIES_DIFFER, Tile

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

        self._a = unpack(lines_of(tile, at, "a"), partial(decode, "a"))
        self._index = unpack(lines_of(tile, at, "index"), row_offsets)[0] if tile.sparse else None
        self._b = Unpacker(lines_of(tile, at, "b"), partial(decode, "b"))
        self._sparsity = tile.sparsity
        self._lazy = lazy and not tile.sparse
        self.stride = self._b.lines.period if self._lazy else min(2, tile.depth)
        if not self._lazy:
            self._b.fill(self._b.lines)

    def decode_from(self, first: Vec) -> None:
        """Makes the next `stride` products ready."""
        if self._lazy:
            self._b.fill([self._b.lines.chunk(first // self.stride)])

    def pair(self, row: Index, first: Index, offset: int) -> tuple[list[Vec], list[Vec]]:
        """The scalars of A's stored element `first + offset`, and the row of B that it meets.

        If A is sparse, `first` starts a chunk.
        """
        a = [panel.at(row, first + offset) for panel in self._a]
        if self._index is None:
            return a, [panel.load(first + offset) for panel in self._b.panels]
        chunk, kept, unit = self._sparsity
        group = 2 * first + offset // kept * chunk + offset % unit
        skip = self._index.at(row, first + offset).to(I64)
        return a, [panel.load(group, skip=skip) for panel in self._b.panels]


def lines_of(tile: Tile, at: Addresses, role: str) -> Lines:
    """What goes with A is read one element at a time, so its lines may run either way."""
    return Lines(tile.operands[role], at[role], any_order=role in ("a", "index", "scale_a"))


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
        return [decode(codes ^ format.sign_mask if tile.negate_c else codes)]

    lines = lines_of(tile, at, "c")
    return Unpacker(lines, modified).fill(lines.unrolled() if unroll else lines)[0]


def write_d(
    tile: Tile, at: Addresses, totals: Panel, encode: Callable[[Vec], Vec], unroll: bool = False
) -> None:
    lines = lines_of(tile, at, "d")
    for chunk in lines.unrolled() if unroll else lines:
        chunk.write(encode(totals.load(chunk.first, len(chunk.offsets))))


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


def rows_in_registers(tile: Tile) -> int:
    """How many rows of sums fill half of the vector registers, leaving the rest for factors."""
    row_bits = tile.columns * max(32, tile.operands["d"].format.bits)
    fitting = cpu().vector_registers // 2 // max(1, row_bits // cpu().vector_bits)
    return min(max(1, fitting), tile.rows)
