"""How undefined bits pass through a matrix kernel, whose code is not shadowed.

An element of D is undefined if its own C is, or anything in its row of A or its column of B.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from emu.amd.matrix import MatrixCall
from emu.jit.flow import branches, loop
from emu.jit.memory import Pointer, Variable, stack
from emu.jit.vector import I64, U8, U32, Vec, where
from emu.matrix.tile import Storage, Tile
from emu.simt.state import Header
from emu.simt.steps import Frame, Handler, Immediate, Step

# A plan has a count of inputs, and then these words for each input and for D. Each part of an element
# is a row of `PARTS`: its offset, its bits, and the flags that it sets or, in D, the three that it reads.
_PLACE, _MASKS, _MASK_COUNT, _PARTS, _PART_COUNT, _ROW = range(6)
_CHUNK, _MOST_FLAGS = 16, 4096


def shadow_step(product: MatrixCall, skip: int, keep: list[object]) -> Step:
    """`keep` gets what the step points to. If nothing is undefined, it skips `skip` bytes of steps."""
    tables = _tables(product.tile("auto"))
    places = {role: place for role, place in product.places.items() if isinstance(place, int)}
    rows = []
    for role in sorted(places, key=lambda role: role == "d"):
        masks, parts = tables[role]
        rows += [places[role], masks.ctypes.data, len(masks), parts.ctypes.data, len(parts)]
    keep.append(tables)
    return _follow(Immediate(np.array([len(places) - 1, *rows], np.int64)), skip)


@lru_cache(256)
def _tables(tile: Tile) -> dict[str, tuple[NDArray[np.uint32], NDArray[np.int64]]]:
    """For each role: the bits that it has in each word, and its parts."""
    outputs = tile.operands["d"].offsets[0].size
    block, row, column = np.indices((outputs // tile.rows // tile.columns, tile.rows, tile.columns))
    own = np.arange(outputs).reshape(block.shape)
    rows = outputs + block * tile.rows + row
    columns = rows.max() + 1 + block * tile.columns + column
    assert columns.max() < _MOST_FLAGS
    flags = {
        "c": [own],
        "d": [own, rows, columns],
        "b": [columns[:, :1]],
        "scale_b": [columns[:, :1]],
    }
    return {role: _table(x, flags.get(role, [rows[..., :1]])) for role, x in tile.operands.items()}


def _table(
    storage: Storage, flags: list[NDArray[np.int64]]
) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    offsets = storage.offsets.reshape(len(storage.offsets), -1, *storage.offsets.shape[-2:])
    word, bit = np.divmod(offsets, 32)
    bits = np.uint64((1 << storage.format.bits) - 1) << bit.astype(np.uint64)
    halves = [
        (4 * word, bits & np.uint64(2**32 - 1)),
        (4 * word + storage.spill, bits >> np.uint64(32)),
    ]
    columns = (
        np.broadcast_arrays(at, mask.astype(np.int64), *(flags * 3)[:3]) for at, mask in halves
    )
    parts = np.concatenate([np.stack(x, -1).reshape(-1, 5) for x in columns])
    parts = np.ascontiguousarray(parts[parts[:, 1] != 0])
    masks = np.zeros((parts[:, 0].max() // 4 // _CHUNK + 1) * _CHUNK, np.uint32)
    np.bitwise_or.at(masks, parts[:, 0] // 4, parts[:, 1].astype(np.uint32))
    return masks, parts


@Handler
def _follow(frame: Frame, address: Vec, skip: int) -> None:
    plan, twin = Pointer.from_address(address), frame.wave + frame.wave.word(Header.MIRROR)
    inputs = plan.word(0)

    def row(number: Vec) -> Pointer:
        return plan + (number * _ROW + 1) * 8

    def chunks(role: Pointer) -> Iterator[tuple[Pointer, Vec]]:
        start, masks = twin + role.word(_PLACE), role.pointer(_MASKS)
        for word in loop(role.word(_MASK_COUNT), step=_CHUNK):
            yield start + word * 4, (masks + word * 4).load(U32, _CHUNK)

    def parts(role: Pointer) -> Iterator[tuple[Pointer, Vec, list[Pointer]]]:
        for number in loop(role.word(_PART_COUNT)):
            part = role.pointer(_PARTS) + number * 40
            yield (
                twin + role.word(_PLACE) + part.word(0),
                part.word(1).to(U32),
                [flags + part.word(n) for n in (2, 3, 4)],
            )

    undefined, flags = Variable(U32(0, _CHUNK)), stack(_MOST_FLAGS)
    for number in loop(inputs):
        for place, mask in chunks(row(number)):
            undefined.value |= place.load(U32, _CHUNK) & mask
    for some in branches(undefined.value.any()):
        if not some:
            for place, mask in chunks(row(inputs)):
                place.store(place.load(U32, _CHUNK) & ~mask)
            frame.jump(frame.next + skip)
            continue
        flags.fill(U8(0), I64(_MOST_FLAGS))
        for number in loop(inputs):
            for place, mask, (flag, *_) in parts(row(number)):
                flag.store(flag.load(U8) | (place.load(U32) & mask != 0).to(U8))
        for place, mask, (own, of_row, of_column) in parts(row(inputs)):
            spoilt = own.load(U8) | of_row.load(U8) | of_column.load(U8) != 0
            place.store(where(spoilt, place.load(U32) | mask, place.load(U32) & ~mask))
