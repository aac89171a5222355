"""Moves operands between their storage and panels of decoded values, a vector at a time.

On AMD's targets a row of B, C or D, and a column of A, lies in consecutive lanes of one register.
So one load and a shift fetch such a line, and nothing is gathered.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.jit.flow import loop
from emu.jit.memory import Pointer, constant_table, stack
from emu.jit.vector import Type, Vec, concatenate
from emu.matrix.tile import Storage

Index = Vec | int

_LEAST_CHUNK = 64  # Elements, so that even 8-bit codes fill a vector.


@dataclass(frozen=True)
class Panel:
    """A matrix in scratch memory, as lines of `width`: its rows, or if transposed its columns."""

    start: Pointer
    type: Type
    width: int
    transposed: bool = False

    def at(self, row: Index, col: Index) -> Vec:
        line, position = (col, row) if self.transposed else (row, col)
        return (self._address(line) + position * self.type.size).load(self.type)

    def load(self, line: Index, count: int = 1, skip: Index = 0) -> Vec:
        """`count` lines as one vector, from `skip` elements past the start of `line`."""
        return (self._address(line) + skip * self.type.size).load(self.type, count * self.width)

    def store(self, line: Index, values: Vec) -> None:
        self._address(line).store(values)

    def _address(self, line: Index) -> Pointer:
        return self.start + line * (self.width * self.type.size)


@dataclass(frozen=True)
class Chunk:
    """Consecutive lines of an operand, from line `first` on. `offsets` count bits from `base`."""

    storage: Storage
    base: Pointer
    offsets: NDArray[np.int64]
    first: Vec
    transposed: bool

    def read(self, type: Type, bits: int = 0, further: int = 0) -> Vec:
        """The codes of all the lines, or else `bits` bits from `further` bits past each code."""
        bits = bits or self.storage.format.bits
        return self._read(self.offsets.ravel() + further, bits, type)

    def write(self, codes: Vec) -> None:
        """Stores codes, and keeps the bits around them."""
        width, mask = self.offsets.shape[1], (1 << self.storage.format.bits) - 1
        cell = Type("u", int(self.offsets[0, 1] - self.offsets[0, 0]))
        cells: dict[int, tuple[Vec | int, int]] = {}
        for line, offset in enumerate(self.offsets[:, 0].tolist()):
            number, shift = divmod(offset, cell.bits)
            field = codes[line * width : (line + 1) * width].to(cell) << shift
            value, filled = cells.get(number, (0, 0))
            cells[number] = field | value, filled | mask << shift
        for number, (value, filled) in cells.items():
            place = self.base + number * cell.size
            place.store(place.load(cell, width) & ~filled | value)

    def lookup(self, matrix: NDArray[Any], type: Type) -> Vec:
        """The entries of a constant matrix that go with these elements."""
        lines = (matrix.T if self.transposed else matrix).astype(f"{type.kind}{type.size}")
        table = Panel(constant_table(lines), type, lines.shape[1])
        return table.load(self.first, len(self.offsets))

    def _read(self, offsets: NDArray[np.int64], bits: int, type: Type) -> Vec:
        strides = np.diff(offsets)
        if (strides != strides[0]).any():
            return concatenate([self._read(half, bits, type) for half in np.split(offsets, 2)])
        cell = Type("u", int(strides[0]) or 32)
        number, shift = divmod(int(offsets[0]), cell.bits)
        place, lanes = self.base + number * cell.size, len(offsets) if strides[0] else 1
        codes = place.load(cell, lanes) >> shift
        if shift + bits > cell.bits:
            codes |= (place + self.storage.spill).load(cell, lanes) << (cell.bits - shift)
        return (codes & (1 << bits) - 1).to(type).broadcast(len(offsets))


def chunks(storage: Storage, base: Pointer, any_order: bool = False) -> Iterator[Chunk]:
    """A native loop over an operand's rows, or with `any_order` over whichever lines load best."""
    offsets = storage.offsets[0]
    transposed = any_order and bool(offsets[1, 0] - offsets[0, 0] <= 32)
    lines = offsets.T if transposed else offsets
    count = _period(lines)
    starts = constant_table((lines[::count, 0] - lines[0, 0]) // 8)
    for number in loop(len(lines) // count):
        yield Chunk(storage, base + starts.word(number), lines[:count], number * count, transposed)


def unpack(
    storage: Storage,
    base: Pointer,
    decode: Callable[[Chunk], Sequence[Vec]],
    any_order: bool = False,
) -> list[Panel]:
    """One panel for each of the vectors that `decode` makes of a chunk."""
    for chunk in chunks(storage, base, any_order):
        panels = []
        for values in decode(chunk):
            space = stack(storage.offsets[0].size * values.type.size)
            panels.append(Panel(space, values.type, chunk.offsets.shape[1], chunk.transposed))
            panels[-1].store(chunk.first, values)
    return panels


def _period(lines: NDArray[np.int64]) -> int:
    """The fewest lines after which the pattern repeats, a whole number of words further on."""
    count = 1
    while count < len(lines):
        moves = lines.reshape(-1, count * lines.shape[1]) - lines[:count].ravel()
        if moves.shape[1] >= _LEAST_CHUNK and (moves == moves[:, :1]).all() and not (moves % 32).any():
            break
        count *= 2
    return count
