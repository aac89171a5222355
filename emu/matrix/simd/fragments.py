"""NVIDIA's fragments, whose rows do not lie in even strides, as row-major copies in scratch memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from emu.jit.flow import leave
from emu.jit.memory import Pointer, stack
from emu.jit.vector import BOOL, Type, constants, where
from emu.matrix.simd.operands import Addresses
from emu.matrix.tile import DONE, Storage, Tile

_copy_of_d: ContextVar["RowMajorCopy | None"] = ContextVar("copy_of_d", default=None)


@contextmanager
def in_rows(tile: Tile, at: Addresses) -> Iterator[tuple[Tile, Addresses]]:
    """The same tile with no fragments. Each way out of its kernel must be `finish`."""
    copies = {role: RowMajorCopy(x, at[role]) for role, x in tile.operands.items() if x.is_fragment}
    for role in sorted(copies.keys() - {"d"}):
        copies[role].read()
    operands = {**tile.operands, **{role: x.storage for role, x in copies.items()}}
    starts = {**at, **{role: x.start for role, x in copies.items()}}
    token = _copy_of_d.set(copies.get("d"))
    try:
        yield replace(tile, operands=operands), starts
    finally:
        _copy_of_d.reset(token)


def finish() -> None:
    """Leaves the kernel, once it has written D."""
    if copy := _copy_of_d.get():
        copy.write()
    leave(DONE)


class RowMajorCopy:
    """`storage` describes it, at `start`. It has a cell of at least a byte for each element."""

    def __init__(self, fragments: Storage, base: Pointer) -> None:
        bits = max(8, 1 << (fragments.format.bits - 1).bit_length())
        self._cell, offsets = Type("u", min(bits, 32)), fragments.offsets.ravel()
        dense = bits * np.arange(offsets.size).reshape(fragments.offsets.shape)
        self.storage = replace(fragments, offsets=dense, spill=4, is_fragment=False)
        if bits == 64:
            offsets = np.add.outer(offsets, [0, 8 * fragments.spill]).ravel()
        cells, self._shifts = np.divmod(offsets, self._cell.bits)
        self._cells: NDArray[np.int64] = cells - cells.min()
        self._base = base + int(cells.min()) * self._cell.size
        self._span = int(self._cells.max()) + 1
        self.start = stack(cells.size * self._cell.size)

    def read(self) -> None:
        codes = self._base.load(self._cell, self._span).shuffle(self._cells)
        self.start.store(
            codes >> constants(self._cell, self._shifts) if self._shifts.any() else codes
        )

    def write(self) -> None:
        """For D, whose elements fill their cells."""
        sources = np.full(self._span, -1)
        sources[self._cells] = np.arange(self._cells.size)
        codes = self.start.load(self._cell, self._cells.size).shuffle(sources.clip(0))
        kept = self._base.load(self._cell, self._span)
        self._base.store(where(constants(BOOL, sources >= 0), codes, kept))
