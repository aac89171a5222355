"""Lets a tile's first step read C where it lies, and its last step write D, with no copy of either."""

from dataclasses import dataclass, field

import numpy as np

from emu.jit.memory import Pointer, constant_table, stack
from emu.jit.vector import F32, Vec, concatenate, where
from emu.matrix.simd.operands import Addresses, rows_in_vector
from emu.matrix.simd.panels import IntLike, Panel, pieces
from emu.matrix.tile import Tile


@dataclass(frozen=True)
class _IndirectPanel(Panel):
    """Its rows begin so many bytes from its start."""

    places: Pointer = field(kw_only=True)

    def load(self, row: IntLike, count: int = 1, skip: IntLike = 0) -> Vec:
        load = super().load
        return concatenate([load(row + n, 1, skip) for n in range(count)])

    def store(self, row: IntLike, values: Vec) -> None:
        for n, part in enumerate(pieces(values, self.width)):
            super().store(row + n, part)

    def _address(self, row: IntLike) -> Pointer:
        return self.start + self.places.word(row)


def can_be_in_place(tile: Tile) -> bool:
    """D may overlap C, so the caller must also read all of C before it writes any of D."""
    c, d = tile.operands["c"], tile.operands["d"]
    is_as_given = not (tile.absolute_c or tile.negate_c or tile.model.through_f16)
    has_whole_rows = rows_in_vector(tile) == 1 and bool((np.diff(d.offsets) == F32.bits).all())
    are_alike = c.format.bits == d.format.bits == F32.bits and np.array_equal(c.offsets, d.offsets)
    return is_as_given and has_whole_rows and are_alike


def before_and_after(tile: Tile, at: Addresses, first: Vec) -> tuple[Panel, Panel]:
    """The accumulators of the step that starts at product `first`."""
    offsets = tile.operands["d"].offsets[0] // 8
    places, between = constant_table(offsets[:, 0]), stack(int(offsets.max()) + F32.size)

    def panel(role: str, is_end: Vec) -> Panel:
        start = Pointer.from_address(where(is_end, at[role].address, between.address))
        return _IndirectPanel(start, F32, tile.columns, places=places)

    return panel("c", first == 0), panel("d", first == tile.depth - tile.step)
