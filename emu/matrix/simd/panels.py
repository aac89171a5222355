"""Moves operands between their storage and panels of decoded values, a vector at a time.

On AMD's targets a row of B, C or D lies in consecutive lanes of one register, and so does a column
of A, which is therefore read transposed. One load and a shift fetch a row, and nothing is gathered.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from emu.arrays import AnyArray
from emu.isa.formats import number_format
from emu.jit.flow import loop
from emu.jit.memory import CACHE_LINE, Pointer, constant_table, stack
from emu.jit.vector import Type, Vec, concatenate
from emu.matrix.tile import STRIP, Storage

IntLike = Vec | int

_LEAST_CHUNK = 64  # Elements, so that even 8-bit codes fill a vector.
TILES_AHEAD = 2


@dataclass(frozen=True)
class Panel:
    """A matrix in scratch memory, as rows of `width`. If `transposed`, those are its columns.

    Loads and stores go in pieces of one size, so that LLVM can match them and keep it in registers.
    """

    start: Pointer
    type: Type
    width: int
    transposed: bool = False

    @classmethod
    def empty(cls, type: Type, rows: int, width: int, transposed: bool = False) -> "Panel":
        return cls(stack(rows * width * type.size), type, width, transposed)

    def at(self, row: IntLike, col: IntLike, count: int = 1) -> Vec:
        """An element, or those of `count` rows from `row` on, which must have been folded."""
        major, position = (col, row) if self.transposed else (row, col * count)
        return (self._address(major) + position * self.type.size).load(self.type, count)

    def load(self, row: IntLike, count: int = 1, skip: IntLike = 0) -> Vec:
        """`count` rows as one vector, from `skip` elements past the start of `row`."""
        start = self._address(row) + skip * self.type.size
        lanes = min(self._piece, count * self.width)
        places = (start + first * self.type.size for first in range(0, count * self.width, lanes))
        return concatenate([place.load(self.type, lanes) for place in places])

    def store(self, row: IntLike, values: Vec) -> None:
        lanes = min(self._piece, values.lanes)
        for first in range(0, values.lanes, lanes):
            (self._address(row) + first * self.type.size).store(values[first : first + lanes])

    @property
    def _piece(self) -> int:
        return max(STRIP, min(self.width, 2 * STRIP))

    def _address(self, row: IntLike) -> Pointer:
        return self.start + row * (self.width * self.type.size)


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of an operand, from row `first` on. `offsets` count bits from `base`."""

    storage: Storage
    base: Pointer
    offsets: NDArray[np.int64]
    first: IntLike
    transposed: bool

    def read(self, type: Type, bits: int = 0, further: int = 0) -> Vec:
        """The codes of all the rows, or else `bits` bits from `further` bits past each code."""
        bits = bits or self.storage.format.bits
        return self._read(self.offsets.ravel() + further, bits, type)

    def write(self, codes: Vec) -> None:
        """Stores codes, and keeps the bits around them."""
        width, mask = self.offsets.shape[1], (1 << self.storage.format.bits) - 1
        if len(self.offsets) > 1 and not np.diff(self.offsets.ravel(), 2).any():
            return replace(self, offsets=self.offsets.reshape(1, -1)).write(codes)
        if np.diff(self.offsets[0], 2).any():  # Each row lies in several pieces.
            return replace(self, offsets=self.offsets.reshape(-1, width // 2)).write(codes)
        cell = Type("u", int(self.offsets[0, 1] - self.offsets[0, 0]))
        if cell.bits < self.storage.format.bits:  # An f64, in two registers.
            half = replace(self, storage=replace(self.storage, format=number_format("i32")))
            half.write(codes)
            replace(half, base=self.base + self.storage.spill).write(codes >> 32)
            return
        cells: dict[int, tuple[Vec | int, int]] = {}
        for row, offset in enumerate(self.offsets[:, 0].tolist()):
            number, shift = divmod(offset, cell.bits)
            field = codes[row * width : (row + 1) * width].to(cell) << shift
            value, filled = cells.get(number, (0, 0))
            cells[number] = field | value, filled | (mask << shift)
        for number, (value, filled) in cells.items():
            place = self.base + number * cell.size
            place.store((place.load(cell, width) & ~filled) | value)

    def lookup(self, matrix: AnyArray, type: Type) -> Vec:
        """The entries of a constant matrix that go with these elements."""
        rows = (matrix.T if self.transposed else matrix).astype(f"{type.kind}{type.size}")
        table = Panel(constant_table(rows), type, rows.shape[1])
        return table.load(self.first, len(self.offsets))

    def _read(self, offsets: NDArray[np.int64], bits: int, type: Type) -> Vec:
        strides = np.diff(offsets)
        if (strides != strides[0]).any():
            ordered = np.sort(offsets)
            if type.bits < 32 and bits in (8, 16) and (np.diff(ordered) == bits).all():
                whole = (self.base + int(ordered[0]) // 8).load(Type("u", bits), len(offsets))
                return whole.shuffle(((offsets - ordered[0]) // bits).tolist()).to(type)
            return concatenate([self._read(half, bits, type) for half in np.split(offsets, 2)])
        cell = Type("u", int(strides[0]) or 32)
        number, shift = divmod(int(offsets[0]), cell.bits)
        place, lanes = self.base + number * cell.size, len(offsets) if strides[0] else 1
        codes = place.load(cell, lanes) >> shift
        if shift + bits > cell.bits:
            wide = Type("u", max(bits, cell.bits))
            rest = (place + self.storage.spill).load(cell, lanes).to(wide)
            codes = codes.to(wide) | (rest << (cell.bits - shift))
        return (codes & ((1 << bits) - 1)).to(type).broadcast(len(offsets))


class Chunks:
    """An operand's rows, or if `transposed` its columns, in chunks of `period`."""

    def __init__(
        self, storage: Storage, base: Pointer, transposed: bool = False, fold: int = 1
    ) -> None:
        offsets = storage.offsets[0]
        self.transposed = transposed
        self._storage, self._base = storage, base
        self._offsets = offsets.T if self.transposed else offsets
        self.period = _period(self._offsets, least=1 if self.transposed else fold)
        self._starts = (self._offsets[:: self.period, 0] - self._offsets[0, 0]) // 8

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.chunk, loop(len(self._starts)))

    def unrolled(self) -> Iterator[Chunk]:
        """Takes longer to compile than a loop, but lets LLVM keep a small panel in registers."""
        return map(self.chunk, range(len(self._starts)))

    def prefetch(self) -> None:
        """In place of visiting the chunks, which would do that."""
        for number in range(len(self._starts)):
            self.chunk(number)

    def chunk(self, number: IntLike) -> Chunk:
        base = self._base + constant_table(self._starts).word(number)
        offsets, first = self._offsets[: self.period], number * self.period
        if ahead := TILES_AHEAD * self._storage.next_tile:
            # Spread through the kernel like this, prefetches overlap the arithmetic.
            for cache_line in np.unique(offsets // (8 * CACHE_LINE)).tolist():
                (base + (ahead + cache_line * CACHE_LINE)).prefetch()
        return Chunk(self._storage, base, offsets, first, self.transposed)


class Unpacker:
    """Fills one panel for each of the vectors that `decode` makes of a chunk."""

    def __init__(self, chunks: Chunks, decode: Callable[[Chunk], Sequence[Vec]]) -> None:
        self.chunks, self._decode = chunks, decode
        self.panels: list[Panel] = []

    def fill(self, chunks: Iterable[Chunk]) -> list[Panel]:
        for chunk in chunks:
            fields = self._decode(chunk)
            self.panels = self.panels or [_panel_for(chunk, x) for x in fields]
            for panel, field in zip(self.panels, fields, strict=True):
                panel.store(chunk.first, field)
        return self.panels


def folded(rows: Vec, width: int, fold: int) -> Vec:
    """Interleaves each `fold` rows of `width`. Folding that by `width` undoes it."""
    if 1 in (width, fold):
        return rows
    return rows.shuffle(
        np.arange(rows.lanes).reshape(-1, fold, width).swapaxes(1, 2).ravel().tolist()
    )


def pieces(values: Vec, lanes: int) -> list[Vec]:
    """All the values, in vectors of that many lanes. Too few are repeated."""
    order = np.resize(np.arange(values.lanes), max(lanes, values.lanes)).reshape(-1, lanes)
    return [values.shuffle(piece) for piece in order.tolist()]


def unpack(chunks: Chunks, decode: Callable[[Chunk], Sequence[Vec]]) -> list[Panel]:
    return Unpacker(chunks, decode).fill(chunks)


def _panel_for(chunk: Chunk, field: Vec) -> Panel:
    rows = chunk.storage.offsets[0].size // chunk.offsets.shape[1]
    return Panel.empty(field.type, rows, field.lanes // len(chunk.offsets), chunk.transposed)


def _period(rows: NDArray[np.int64], least: int) -> int:
    """The fewest rows after which the pattern repeats, a whole number of words further on."""
    count = least
    while len(rows) % (2 * count) == 0:
        moves = rows.reshape(-1, count * rows.shape[1]) - rows[:count].ravel()
        if (
            moves.shape[1] >= _LEAST_CHUNK
            and (moves == moves[:, :1]).all()
            and not (moves % 32).any()
        ):
            break
        count *= 2
    return count
