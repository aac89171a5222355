"""How undefined bits pass through a matrix kernel, whose code is not shadowed.

An element of D is undefined if its own C is, or anything in its row of A or its column of B.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from emu.jit.flow import branches, loop
from emu.jit.memory import Pointer, Variable, stack
from emu.jit.struct import Address, Array, Integer, Struct
from emu.jit.vector import I64, U8, U32, Vec, where
from emu.matrix.tile import Storage, Tile
from emu.simt.code import External, Table
from emu.simt.matrix import MatrixCall
from emu.simt.steps import Frame, Handler, Immediate, Step

_CHUNK, _RUN, _MOST_FLAGS = 16, 64, 4608


class _RolePlan(Struct):
    """One operand. `masks` says which bits of each word belong to it."""

    masks = Address()
    mask_count = Integer()
    whole_count = Integer()  # The same if it fills whole words, which need no masks, or else 0.
    parts = Address()
    part_count = Integer()


class _ElementPart(Struct):
    """An element's bits in one word. An input sets one flag if they are undefined; D reads three."""

    offset = Integer()
    bits = Integer()
    flags = Array(3)


_plans: dict[tuple[str, str], tuple[NDArray[np.int64], object]] = {}


def shadow_step(call: MatrixCall, skip: int) -> Step:
    """If nothing is undefined, it skips `skip` bytes of steps."""
    tile = call.tile("auto")
    roles = [role for role, place in call.places.items() if isinstance(place, int)]
    rows = [
        word
        for role in sorted(roles, key=lambda role: role == "d")
        for word in (call.places[role], External(_role_plan, (tile, role)))
    ]
    return _follow(Immediate(len(roles) - 1), Immediate(Table(rows)), skip)


def _role_plan(tile: Tile, role: str, quick: bool) -> int:
    if (tile.key, role) not in _plans:
        masks, parts = _table(tile.operands[role], _flags(tile, role))
        whole = len(masks) if (masks == 2**32 - 1).all() and len(masks) % _RUN == 0 else 0
        plan = _RolePlan.array(
            [(masks.ctypes.data, len(masks), whole, parts.ctypes.data, len(parts))]
        )
        _plans.setdefault((tile.key, role), (plan, (masks, parts)))
    return int(_plans[tile.key, role][0].ctypes.data)


def _flags(tile: Tile, role: str) -> list[NDArray[np.int64]]:
    """There is a flag for each output, each row and each column."""
    outputs = tile.operands["d"].offsets[0].size
    block, row, column = np.indices((outputs // tile.rows // tile.columns, tile.rows, tile.columns))
    own = np.arange(outputs).reshape(block.shape)
    rows = outputs + block * tile.rows + row
    columns = rows.max() + 1 + block * tile.columns + column
    assert columns.max() < _MOST_FLAGS
    if role in ("b", "scale_b"):
        return [columns[:, :1]]
    return [own] if role == "c" else [own, rows, columns] if role == "d" else [rows[..., :1]]


def _table(
    storage: Storage, flags: list[NDArray[np.int64]]
) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    offsets = storage.offsets.reshape(len(storage.offsets), -1, *storage.offsets.shape[-2:])
    word, bit = np.divmod(offsets, 32)
    bits = np.uint64((1 << storage.format.bits) - 1) << bit.astype(np.uint64)
    halves = []
    for at, mask in (4 * word, bits & (2**32 - 1)), (4 * word + storage.spill, bits >> 32):
        columns = np.broadcast_arrays(at, mask.astype(np.int64), *(flags * 3)[:3])
        halves.append(np.stack(columns, -1).reshape(-1, 5))
    parts = np.concatenate(halves)
    parts = np.ascontiguousarray(parts[parts[:, 1] != 0])
    masks = np.zeros((parts[:, 0].max() // 4 // _CHUNK + 1) * _CHUNK, np.uint32)
    np.bitwise_or.at(masks, parts[:, 0] // 4, parts[:, 1].astype(np.uint32))
    return masks, parts


@Handler
def _follow(frame: Frame, inputs: Vec, address: Vec, skip: int) -> None:
    """The table has an offset in the wave and a `_RolePlan` for each input, and then for D."""
    table, shadow = Pointer.from_address(address), frame.shadow().wave

    def operand(number: Vec) -> tuple[Pointer, _RolePlan]:
        return shadow + table.word(number * 2), _RolePlan(table.pointer(number * 2 + 1))

    def chunks(number: Vec) -> Iterator[tuple[Pointer, Vec]]:
        start, plan = operand(number)
        masks = plan.masks
        for first in loop(plan.whole_count, step=_RUN):
            for word in range(0, _RUN, _CHUNK):
                yield start + (first + word) * 4, U32(-1, _CHUNK)
        for first in loop(plan.mask_count, plan.whole_count, _CHUNK):
            yield start + first * 4, (masks + first * 4).load(U32, _CHUNK)

    def parts(number: Vec) -> Iterator[tuple[Pointer, Vec, list[Pointer]]]:
        start, plan = operand(number)
        for part in (_ElementPart.row(plan.parts, row) for row in loop(plan.part_count)):
            own_flags = [flags + part.flags.word(n) for n in range(3)]
            yield start + part.offset, part.bits.to(U32), own_flags

    undefined, flags = Variable(U32(0, _CHUNK)), stack(_MOST_FLAGS)
    for number in loop(inputs):
        for place, mask in chunks(number):
            undefined.value |= place.load(U32, _CHUNK) & mask
    for some in branches(undefined.value.any()):
        if not some:
            for place, mask in chunks(inputs):
                place.store(place.load(U32, _CHUNK) & ~mask)
            frame.jump(frame.next + skip)
            continue
        flags.fill(U8(0), I64(_MOST_FLAGS))
        for number in loop(inputs):
            for place, mask, (flag, *_) in parts(number):
                flag.store(flag.load(U8) | ((place.load(U32) & mask) != 0).to(U8))
        for place, mask, (own, of_row, of_column) in parts(inputs):
            tainted = (own.load(U8) | of_row.load(U8) | of_column.load(U8)) != 0
            place.store(where(tainted, place.load(U32) | mask, place.load(U32) & ~mask))
