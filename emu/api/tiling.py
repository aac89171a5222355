"""A matrix as a grid of tiles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_tiles(matrix: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """[rows of tiles, columns of tiles, height, width], padded with zeros."""
    rows, columns = -(-matrix.shape[0] // height), -(-matrix.shape[1] // width)
    padded = np.zeros((rows * height, columns * width), matrix.dtype)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded.reshape(rows, height, columns, width).swapaxes(1, 2)
