"""Sparse matrices, in which half of each chunk of columns is zero.

Most forms are "2:4". NVIDIA's tf32 is "1:2", and its 4-bit integers are "4:8": two pairs of four.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emu import checks
from emu.arrays import AnyArray, within_memory
from emu.errors import EmuError
from emu.isa.form import SPARSITIES, TOO_MANY, indices_by_flags
from emu.isa.formats import codes_of, magnitude_bits, number_format
from emu.jit.mode import in_default_mode
from emu.matrix.casts import as_array, check_index, convert, place


@in_default_mode
@within_memory
def compress(matrix: ArrayLike, pattern: str = "2:4") -> tuple[AnyArray, NDArray[np.uint8]]:
    """Splits a sparse matrix [..., K] into its stored elements and their indices, both [..., K/2].

    Indices rise within each group. A group with too few non-zeros also stores its first zeros.

    Args:
        matrix: The full matrix, with any batch axes.
        pattern: "2:4", "1:2" or "4:8", as `op.sparsity` gives it.

    Raises:
        EmuError: The pattern is unknown, K is no multiple of its group, or a group has too many
            non-zeros.
    """
    full = as_array("The matrix", matrix)
    sparsity = SPARSITIES[checks.choice("pattern", pattern, SPARSITIES)]
    chunk, kept, _ = sparsity
    if full.ndim == 0 or full.shape[-1] % chunk:
        raise EmuError(
            f"A {pattern} matrix has a multiple of {chunk} columns, but the shape is {full.shape}."
        )
    with np.errstate(invalid="ignore"):
        is_narrow = full.itemsize <= 2  # Comparing these as numbers is slow.
        nonzero = (codes_of(full) & magnitude_bits(full.dtype) if is_narrow else full) != 0
    flags = np.packbits(nonzero, axis=None, bitorder="little")
    index = indices_by_flags(sparsity).take(flags, axis=0).reshape(-1, kept)[: full.size // chunk]
    if index.size and index.max() == TOO_MANY:
        too_dense = (index[:, 0] == TOO_MANY).repeat(chunk).reshape(full.shape)
        raise EmuError(
            f"The {chunk} elements from {place('A', too_dense)} on have too many non-zeros for "
            f"{pattern} sparsity. Prune half of each such chunk."
        )
    shape = (*full.shape[:-1], full.shape[-1] // 2)
    return full.take(sparsity.columns(index)).reshape(shape), index.reshape(shape)


@within_memory
def expand(stored: ArrayLike, index: ArrayLike, pattern: str = "2:4") -> AnyArray:
    """The full matrix [..., K] of a compressed one. It undoes `compress`.

    Args:
        stored: The stored elements, [..., K/2].
        index: Each one's position in its group, in the same shape.
        pattern: "2:4", "1:2" or "4:8", as `op.sparsity` gives it.

    Raises:
        EmuError: The pattern is unknown, the shapes differ, or an index is out of range or repeated
            within a group.
    """
    values = as_array("The stored matrix", stored)
    sparsity = SPARSITIES[checks.choice("pattern", pattern, SPARSITIES)]
    columns = as_array("index", index)
    if values.shape != columns.shape or values.ndim == 0 or values.shape[-1] % sparsity.kept:
        raise EmuError(
            f"The stored matrix and its index need one shape, with a multiple of {sparsity.kept} "
            f"columns, but have {values.shape} and {columns.shape}."
        )
    check_index(columns, pattern)
    chunks = convert("index", columns, number_format("index")).reshape(-1, sparsity.kept)
    check_index(chunks.reshape(columns.shape), pattern, pairs="distinct")
    full = np.zeros(2 * values.size, values.dtype)
    full[sparsity.columns(chunks)] = values.reshape(chunks.shape)
    return full.reshape(*values.shape[:-1], 2 * values.shape[-1])
