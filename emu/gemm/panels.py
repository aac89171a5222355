"""Where a microkernel's panels of B lie, and a B that is packed once for many products."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from emu.errors import EmuError
from emu.gemm.catalogue import Microkernel, default_microkernel, microkernels
from emu.gemm.elements import Element, dtype_of, find_element
from emu.gemm.packing import Adjacent, Packer, pack_alone
from emu.gemm.plan import round_up
from emu.gemm.problem import Operand
from emu.gemm.reading import DONE, Source
from emu.gemm.steps import Step
from emu.isa.formats import number_format
from emu.jit.context import on_host
from emu.jit.host import dot_needs_opposite_signs
from emu.jit.memory import aligned_bytes
from emu.jit.mode import in_default_mode
from emu.jit.routines import python_routine
from emu.jit.vector import U16

_ACROSS_LINE_BYTES = 2048
# What should stay in the first cache: a panel, and A's rows too if they meet several.
_ALONG_K_BYTES = 28 * 1024
_LONGEST_PERIOD = 15  # With more lines, turning squares of them is as fast.


@dataclass(frozen=True, eq=False)
class Panels:
    """B is cut into blocks of `depth` rows, and each of those into panels.

    A column takes `pitch` bytes in a block. The first panel begins at `start`, after its excess.
    """

    kernel: Microkernel
    element: Element
    n: int
    k: int
    depth: int
    pitch: int
    start: int

    @property
    def block_bytes(self) -> int:
        return self.pitch * round_up(self.n, 1 if self.kernel.along_k else self.kernel.columns)

    @property
    def stride(self) -> int:
        kernel = self.kernel
        return self.pitch if kernel.along_k else kernel.columns * kernel.step.total.size

    def packer(self, b: Operand) -> Packer:
        kernel, element = self.kernel, self.element
        step = signed_step(kernel.step, element, element)
        panel = 0 if kernel.along_k else kernel.columns
        return packer_for(b, Source(element), step, panel, step.has_excess)


@lru_cache(maxsize=1024)
def panels_for(kernel: Microkernel, element: Element, n: int, k: int) -> Panels:
    """Even blocks of k. They depend on nothing else, so packing B beforehand cuts no sum anew."""
    step, size = kernel.step, kernel.step.factor.size
    cached_lines = kernel.columns + kernel.rows * (n > kernel.columns)
    line_bytes = _ALONG_K_BYTES // cached_lines if kernel.along_k else _ACROSS_LINE_BYTES
    blocks = -(-k // (line_bytes // size)) or 1
    depth = round_up(-(-k // blocks) or 1, kernel.lanes * step.width)
    header = step.has_excess * step.total.size * (kernel.lanes if kernel.along_k else 1)
    start = header * (1 if kernel.along_k else kernel.columns)
    return Panels(kernel, element, n, k, depth, header + depth * size, start)


def adjacent(operand: Operand, element: Element, prefer: Adjacent = "k") -> Adjacent:
    """Which way a matrix's elements follow each other in memory."""
    size = element.code.size
    if operand.line_stride == size and operand.lines > 1:
        return prefer if operand.k_stride == size else "lines"
    return "k" if operand.k_stride == size else "neither"


def packer_for(
    operand: Operand, source: Source, step: Step, panel: int = 0, excess: bool = False
) -> Packer:
    size = source.element.code.size
    order = adjacent(operand, source.element, prefer="lines" if panel else "k")
    period, rest = divmod(operand.k_stride, size)
    is_run = operand.line_stride == size and not rest and order != "k" and not panel
    is_thin = operand.lines <= period <= min(_LONGEST_PERIOD, 4 * operand.lines)
    return Packer(source, step, order, panel, excess, period if is_run and is_thin else 0)


def signed_step(step: Step, a: Element, b: Element) -> Step:
    with on_host():
        return step.for_signs(a, b, dot_needs_opposite_signs())


class Packed:
    """A copy of B in a microkernel's own layout. `emu.pack` makes one, for `emu.matmul`."""

    # Compiled code reads this one slot. Its array stands in for B: it has B's shape, and each of
    # its matrices starts where that matrix's panels do.
    __slots__ = ("_parts",)

    def __init__(self, b: NDArray[Any], element: Element, kernel: Microkernel) -> None:
        matrices = b[:, None] if b.ndim == 1 else b
        *batch, k, n = matrices.shape
        panels = panels_for(kernel, element, n, k)
        try:
            space = aligned_bytes((*batch, -(-k // panels.depth), panels.block_bytes))
        except (MemoryError, ValueError):
            raise EmuError(f"B of shape {b.shape} does not fit in memory. Split it.") from None
        if b.size and _fill(space, matrices, panels) != DONE:
            panels = panels_for(kernel.keeping_subnormals(), element, n, k)
        strides = (*space.strides[:-2], 0, 0)[: b.ndim]
        self._parts = as_strided(space, b.shape, strides), panels

    def __repr__(self) -> str:
        return f"<Packed {self.dtype.name} {self.shape} for {self.kernel}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """The panels suit only this CPU, so B travels as values and is packed anew."""
        return _restore, (values_of(*self._parts), self.kernel)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._parts[0].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._parts[1].element.dtype

    @property
    def kernel(self) -> str:
        """The name of the microkernel that it is packed for."""
        return self._parts[1].kernel.name


def unwrap(b: Any) -> tuple[Any, Panels | None]:
    """The array that stands in for a packed B, and its layout. Anything else is left as it is."""
    return b._parts if isinstance(b, Packed) else (b, None)


def _restore(b: NDArray[Any], kernel: str) -> Packed:
    element, (k, n) = find_element("B", b.dtype), matrix_shape(b)
    return Packed(
        b, element, microkernels(element).get(kernel) or default_microkernel(element, n, k)
    )


def matrix_shape(b: NDArray[Any]) -> tuple[int, ...]:
    """K and N. A vector is a column."""
    return b.shape[-2:] if b.ndim > 1 else (len(b), 1)


@in_default_mode
def values_of(stand_in: NDArray[np.uint8], panels: Panels) -> NDArray[Any]:
    """B itself, read back from its panels."""
    kernel, step, dtype = panels.kernel, panels.kernel.step, panels.element.dtype
    if not stand_in.size:
        return np.empty(stand_in.shape, dtype)
    columns, word = 1 if kernel.along_k else kernel.columns, step.total.size
    batch, blocks = stand_in.shape[:-2], -(-panels.k // panels.depth)
    space = as_strided(stand_in, (*batch, blocks * panels.block_bytes), (*stand_in.strides[:-2], 1))
    factor = number_format("bf16").dtype if step.factor == U16 else dtype_of(step.factor)
    along_k = blocks, panels.depth // step.width, step.width
    along_n = -(-panels.n // columns), columns
    gaps = panels.block_bytes, columns * word, step.factor.size, columns * panels.pitch, word
    codes = space[..., panels.start :].view(f"u{step.factor.size}")
    arranged = as_strided(codes, (*batch, *along_k, *along_n), (*codes.strides[:-1], *gaps))
    factors = arranged.reshape(*batch, blocks * panels.depth, -1)[..., : panels.k, : panels.n]
    with np.errstate(invalid="ignore"):
        return factors.view(factor).astype(dtype).reshape(stand_in.shape)


def _fill(space: NDArray[np.uint8], b: NDArray[Any], panels: Panels) -> int:
    k_stride, line_stride = b.strides[-2:]
    call = python_routine(pack_alone, panels.packer(Operand(panels.n, line_stride, k_stride, 0)))
    status = DONE
    for *item, block in np.ndindex(space.shape[:-1]):
        source = b[*item, block * panels.depth :][: panels.depth]
        addresses = source.ctypes.data, space[*item, block].ctypes.data + panels.start
        status |= call(*addresses, line_stride, k_stride, panels.n, len(source), panels.pitch)
    return status
