"""A sparse integer tile as a dense one, whose dot products are faster even with half of A zero."""

from dataclasses import replace

import numpy as np

from emu.jit.flow import loop
from emu.jit.memory import Variable, stack
from emu.jit.vector import BOOL, I32, Vec
from emu.matrix.simd.operands import Addresses, chunks_of, read_field
from emu.matrix.simd.panels import Chunk, Chunks, Panel, unpack
from emu.matrix.tile import Storage, Tile

_LANES = 16


def densified(tile: Tile, at: Addresses) -> tuple[Tile, Addresses, Vec]:
    """For 2:4 sparsity. A becomes bytes in scratch memory, with a word for each chunk.

    The last result says that this failed, since two elements of a chunk have the same index.
    """
    transposed, chunks = chunks_of(tile, at, "a").transposed, tile.depth // 2

    def first_and_second(role: str) -> list[Panel]:
        storage = tile.operands[role]
        distance = int(storage.offsets[0, 0, 1] - storage.offsets[0, 0, 0])

        def decode(chunk: Chunk) -> list[Vec]:
            return [read_field(chunk, 8, further) for further in (0, distance)]

        firsts = replace(storage, offsets=storage.offsets[:, :, ::2])
        return unpack(Chunks(firsts, at[role], transposed), decode)

    panels = [*first_and_second("a"), *first_and_second("index")]
    words, clashes = stack(4 * tile.rows * chunks), Variable(BOOL(0, _LANES))
    for place in loop(4 * tile.rows * chunks, step=4 * _LANES):
        x, y, i, j = ((panel.start + place).load(I32, _LANES) for panel in panels)
        (words + place).store((x << (8 * i)) | (y << (8 * j)))
        clashes.value |= i == j

    row, k = np.indices((1, tile.rows, 4 * chunks))[1:]
    word = k // 4 * tile.rows + row if transposed else row * chunks + k // 4
    a = Storage(replace(tile.operands["a"].format, bits=8), 32 * word + 8 * (k % 4))
    operands = {role: tile.operands[role] for role in "bcd"} | {"a": a}
    dense = replace(tile, operands=operands, model=replace(tile.model, products=2 * tile.step))
    return dense, {**at, "a": words}, clashes.value.any()
