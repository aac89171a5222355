"""2:4 sparse matrices: at most two non-zeros in each four columns."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emu.api.casts import as_array, convert, place
from emu.errors import EmuError
from emu.isa.formats import number_format

_TOO_MANY = 4


def _kept_columns(occupied: int) -> list[int]:
    """Two rising columns that include those whose bits are set in `occupied`."""
    if occupied.bit_count() > 2:
        return [_TOO_MANY] * 2
    return sorted(sorted(range(4), key=lambda column: not occupied >> column & 1)[:2])


_KEPT = np.array([_kept_columns(occupied) for occupied in range(16)], np.uint8)


def compress(matrix: ArrayLike) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Splits a 2:4 matrix [..., K] into its stored elements and their indices, both [..., K/2].

    Indices rise within each pair. A group with fewer than two non-zeros keeps its first zeros.
    """
    full = as_array("The matrix", matrix)
    if full.ndim == 0 or full.shape[-1] % 4:
        raise EmuError(f"A 2:4 matrix has a multiple of 4 columns, but the shape is {full.shape}.")
    groups = full.reshape(-1, 4)
    with np.errstate(invalid="ignore"):
        occupied = np.ascontiguousarray(groups != np.zeros((), full.dtype)).view("<u4")[:, 0]
    index = _KEPT.take(occupied * np.uint32(0x01020408) >> 24, axis=0)  # Four flags into four bits.
    if index.size and index.max() == _TOO_MANY:
        crowded = (index[:, 0] == _TOO_MANY).repeat(4).reshape(full.shape)
        raise EmuError(
            f"The four elements from {place('A', crowded)} on hold more than two non-zeros. Prune "
            "each group of four columns to two."
        )
    shape = (*full.shape[:-1], full.shape[-1] // 2)
    return groups.take(_flat_columns(index)).reshape(shape), index.reshape(shape)


def expand(stored: ArrayLike, index: ArrayLike) -> NDArray[Any]:
    """The full matrix [..., K] of stored elements and indices [..., K/2]. It undoes `compress`."""
    values = as_array("The stored matrix", stored)
    columns = convert("index", index, number_format("index"))
    if values.shape != columns.shape or values.ndim == 0 or values.shape[-1] % 2:
        raise EmuError(
            "The stored matrix and its index need one shape, with an even number of columns, but "
            f"have {values.shape} and {columns.shape}."
        )
    pairs = columns.reshape(-1, 2)
    if (equal := pairs[:, 0] == pairs[:, 1]).any():
        first = place("index", equal.repeat(2).reshape(columns.shape))
        raise EmuError(
            f"{first} and the next pick the same column, so no full matrix holds both. Make them "
            "differ, or pass the stored matrix and its index to the instruction."
        )
    full = np.zeros(2 * values.size, values.dtype)
    full[_flat_columns(pairs)] = values.reshape(-1, 2)
    return full.reshape(*values.shape[:-1], 2 * values.shape[-1])


def _flat_columns(pairs: NDArray[np.uint8]) -> NDArray[np.intp]:
    return pairs + np.arange(0, 4 * len(pairs), 4)[:, None]
