"""A B that is packed once for many products."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from emu.arrays import AnyArray
from emu.errors import EmuError
from emu.gemm.catalogue import Microkernel, default_microkernel, microkernels
from emu.gemm.elements import FactorType, dtype_of, find_element
from emu.gemm.packing import pack_alone
from emu.gemm.panels import Panels, panels_for
from emu.gemm.problem import FactorLayout
from emu.gemm.reading import DONE
from emu.isa.formats import number_format
from emu.jit.memory import aligned_bytes
from emu.jit.mode import in_default_mode
from emu.jit.routines import python_routine
from emu.jit.vector import U16


class Packed:
    """A copy of B in a microkernel's own layout. `emu.pack` makes one, for `emu.matmul`."""

    # Compiled code reads this one slot. Its array stands in for B: it has B's shape, and each of
    # its matrices starts where that matrix's bytes do.
    __slots__ = ("_parts",)

    def __init__(self, b: AnyArray, element: FactorType, kernel: Microkernel) -> None:
        matrices = b[:, None] if b.ndim == 1 else b
        *batch, k, n = matrices.shape
        panels = panels_for(kernel, element, n, k)
        blocks, first = -(-k // panels.kc), panels.copy_bytes
        try:
            space = aligned_bytes((*batch, first + blocks * panels.block_bytes))
        except (MemoryError, ValueError):
            raise EmuError(f"B of shape {b.shape} does not fit in memory. Split it.") from None
        if first:
            copy = space[..., :first].view(element.dtype)[..., : k * n].reshape(matrices.shape)
            copy[...] = matrices
        rest = space[..., first:].reshape(*batch, blocks, panels.block_bytes)
        if b.size and _fill(rest, matrices, panels) != DONE:
            panels = panels_for(kernel.keeping_subnormals(), element, n, k)
        strides = (*space.strides[:-1], 0, 0)[: b.ndim]
        self._parts = as_strided(space, b.shape, strides), panels

    def __repr__(self) -> str:
        return f"<Packed {self.dtype.name} {self.shape} for {self.kernel}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """The panels suit only this CPU, so B travels as values and is packed anew."""
        return _restore, (_values_of(*self._parts), self.kernel)

    @property
    def shape(self) -> tuple[int, ...]:
        """B's shape."""
        return self._parts[0].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """B's type."""
        return self._parts[1].element.dtype

    @property
    def kernel(self) -> str:
        """The name of the microkernel that it is packed for."""
        return self._parts[1].kernel.name


def unwrap(b: Any) -> tuple[Any, Panels | None]:
    """The array that stands in for a packed B, and its layout. Anything else is left as it is."""
    return b._parts if isinstance(b, Packed) else (b, None)


def _restore(b: AnyArray, kernel: str) -> Packed:
    element, (k, n) = find_element("B", b.dtype), matrix_shape(b)
    return Packed(
        b, element, microkernels(element).get(kernel) or default_microkernel(element, n, k)
    )


def matrix_shape(b: AnyArray) -> tuple[int, ...]:
    """K and N. A vector is a column."""
    return b.shape[-2:] if b.ndim > 1 else (len(b), 1)


@in_default_mode
def _values_of(stand_in: NDArray[np.uint8], panels: Panels) -> AnyArray:
    """B itself, read back from its panels."""
    madd, dtype = panels.kernel.madd, panels.element.dtype
    if not stand_in.size:
        return np.empty(stand_in.shape, dtype)
    batch, blocks = stand_in.shape[:-2], -(-panels.k // panels.kc)
    size = panels.copy_bytes + blocks * panels.block_bytes
    space = as_strided(stand_in, (*batch, size), (*stand_in.strides[:-2], 1))
    codes = _codes_in(space[..., panels.copy_bytes :].reshape(*batch, blocks, -1), panels)
    codes = codes.reshape(*batch, blocks * panels.kc, -1)[..., : panels.k, : panels.n]
    factor = number_format("bf16").dtype if madd.factor == U16 else dtype_of(madd.factor)
    with np.errstate(invalid="ignore"):
        values = codes.view(dtype if panels.widening > 1 else factor).astype(dtype)
    return values.reshape(stand_in.shape)


def _codes_in(blocks: NDArray[np.uint8], panels: Panels) -> AnyArray:
    """A view of each block's codes, by word along k, place in the word, panel and column."""
    kernel, width = panels.kernel, panels.kernel.madd.width
    columns = 1 if kernel.is_dot else kernel.columns
    size, pitch = kernel.madd.factor.size // panels.widening, panels.pitch // panels.widening
    shape = panels.kc // width, width, -(-panels.n // columns), columns
    gaps = columns * width * size, size, columns * pitch, width * size
    codes = blocks[..., panels.start :].view(f"u{size}")
    return as_strided(codes, (*blocks.shape[:-1], *shape), (*blocks.strides[:-1], *gaps))


def _fill(space: NDArray[np.uint8], b: AnyArray, panels: Panels) -> int:
    k_stride, line_stride = b.strides[-2:]
    status = DONE
    for *item, block in np.ndindex(space.shape[:-1]):
        source, target = b[*item, block * panels.kc :][: panels.kc], space[*item, block]
        if panels.widening > 1:
            _copy_codes(source, _codes_in(target, panels))
        else:
            packer = panels.packer(FactorLayout(panels.n, line_stride, k_stride, 0))
            addresses = source.ctypes.data, target.ctypes.data + panels.start
            sizes = line_stride, k_stride, panels.n, len(source), panels.pitch
            status |= python_routine(pack_alone, packer)(*addresses, *sizes)
    return status


def _copy_codes(block: AnyArray, target: AnyArray) -> None:
    words, width, panels, columns = target.shape
    missing = words * width - block.shape[0], panels * columns - block.shape[1]
    codes = block.view(target.dtype)
    if any(missing):
        codes = np.pad(codes, [(0, count) for count in missing])
    target[...] = codes.reshape(target.shape)
