"""The shape and strides of a product, which are all that its plan depends on."""

import math
from typing import NamedTuple

import numpy as np

from emu.arrays import AnyArray


class FactorLayout(NamedTuple):
    """A's rows or B's columns. Strides are in bytes."""

    lines: int
    line_stride: int
    k_stride: int
    c_stride: int  # From the outputs of one line to those of the next.


class GemmProblem(NamedTuple):
    """`axes` has a length and the strides of A, B and C for each batch axis, innermost first."""

    a: FactorLayout
    b: FactorLayout
    k: int
    axes: tuple[tuple[int, int, int, int], ...]
    accumulate: bool
    symmetric: bool
    swapped: bool = False

    @classmethod
    def of(
        cls, a: AnyArray, b: AnyArray, c: AnyArray, accumulate: bool, symmetric: bool
    ) -> "GemmProblem":
        """All three are matrices, and C has every batch axis. Any stride suits a length of 1."""
        a_row, a_k, b_k, b_column, c_row, c_column = (
            stride if length > 1 else x.itemsize
            for x in (a, b, c)
            for length, stride in zip(x.shape[-2:], x.strides[-2:], strict=True)
        )
        *batch, m, n = c.shape
        axes = []
        if batch:
            sa, sb, sc = (np.broadcast_to(x, (*batch, *x.shape[-2:])).strides for x in (a, b, c))
            axes = [axis for axis in zip(batch, sa, sb, sc, strict=False) if axis[0] > 1]
        while axes and not symmetric:  # Rows that share a B are one tall matrix.
            length, a_stride, b_stride, c_stride = axes[-1]
            if b_stride or (m > 1 and (a_stride, c_stride) != (m * a_row, m * c_row)):
                break
            m, a_row, c_row = m * length, a_stride // m, c_stride // m
            axes.pop()
        rows, columns = FactorLayout(m, a_row, a_k, c_row), FactorLayout(n, b_column, b_k, c_column)
        return cls(rows, columns, a.shape[-1], tuple(reversed(axes)), accumulate, symmetric)

    @property
    def items(self) -> int:
        return math.prod(axis[0] for axis in self.axes)

    def transposed(self) -> "GemmProblem":
        """The same product, as the transposes of B and A."""
        axes = tuple((length, b, a, c) for length, a, b, c in self.axes)
        return self._replace(a=self.b, b=self.a, axes=axes, swapped=not self.swapped)
