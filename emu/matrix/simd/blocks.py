"""Many small blocks as one tile, since a kernel for each would spend its time on getting started."""

from dataclasses import dataclass, fields, replace

import numpy as np

from emu.jit.context import cpu
from emu.matrix.tile import Tile


@dataclass(frozen=True, eq=False)
class JoinedBlocks(Tile):
    """Each row of C and D is all the outputs of a few blocks, in the order of D's memory.

    A has every block's rows, and B every block's columns. A row of D takes the next `span` of each,
    and its columns meet them as `a_lanes` and `b_lanes` say.
    """

    span: int = 0
    a_lanes: tuple[int, ...] = ()
    b_lanes: tuple[int, ...] = ()

    @classmethod
    def joining(cls, tile: Tile) -> "JoinedBlocks":
        a, b, c, d = (tile.operands[role] for role in "abcd")
        count = max(1, cpu().vector_bits // 32 // tile.columns)  # Their factors fill a vector.
        order = np.argsort(d.offsets[0, :count].ravel())
        block, i, j = np.unravel_index(order, (count, tile.rows, tile.columns))
        operands = {
            "a": replace(a, offsets=a.offsets.reshape(1, -1, tile.depth)),
            "b": replace(b, offsets=b.offsets.swapaxes(1, 2).reshape(1, tile.depth, -1)),
            "c": replace(c, offsets=c.offsets.reshape(1, -1, len(order))[..., order]),
            "d": replace(d, offsets=d.offsets.reshape(1, -1, len(order))[..., order]),
        }
        joined = cls(
            **{field.name: getattr(tile, field.name) for field in fields(tile)},
            span=count * tile.columns,
            a_lanes=tuple(block * tile.rows + i),
            b_lanes=tuple(block * tile.columns + j),
        )
        return replace(joined, operands=operands)
