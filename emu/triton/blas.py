"""A stand-in for Triton's bindings of cuBLASLt and hipBLASLt, which its tutorials take as a reference."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from triton._C import libtriton

from emu.api.instruction import instruction
from emu.api.matmul import matmul
from emu.errors import EmuError
from emu.isa.formats import number_format
from emu.triton.patching import patched

# The type of the scales, and how many k share one.
_MXFP8, _NVFP4 = ("float8_e8m0fnu", 32), ("float8_e4m3fn", 16)
# Triton asks cuBLASLt for "fast accumulation" of fp8, which keeps the short sums of these.
_FAST_FP8 = {
    "sm_89": "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32",
    "sm_90": "wgmma.mma_async.sync.aligned.m64n64k32.f32.e4m3.e4m3",
}


class BlasLt:
    """It sums in float64, except for fast accumulation. B has a row for each column of the result."""

    def __init__(self, target: str, workspace: Any) -> None:
        self._target = target

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        out.copy_(self._product(a, b, out))

    def gemm(self, a: Any, b: Any, c: Any, out: Any, alpha: float, beta: float) -> None:
        out.copy_(alpha * self._product(a, b, out) + (beta * c.double() if beta else 0))

    def block_scaled_matmul_mxfp8(
        self, a: Any, b: Any, out: Any, scale_a: Any, scale_b: Any
    ) -> None:
        self.matmul(_scaled(a, scale_a, *_MXFP8), _scaled(b, scale_b, *_MXFP8), out)

    def block_scaled_matmul_nvfp4(
        self, a: Any, b: Any, out: Any, scale_a: Any, scale_b: Any
    ) -> None:
        a, b = _unpacked(a), _unpacked(b)
        self.matmul(_scaled(a, scale_a, *_NVFP4), _scaled(b, scale_b, *_NVFP4), out)

    def _product(self, a: Any, b: Any, out: Any) -> Any:
        if a.ndim != 2 or b.shape[1:] != a.shape[1:] or out.shape != (len(a), len(b)):
            raise EmuError(
                f"A, B and the result have the shapes {tuple(a.shape)}, {tuple(b.shape)} and "
                f"{tuple(out.shape)}, but need (M, K), (N, K) and (M, N)."
            )
        if a.dtype == torch.float8_e4m3fn and self._target in _FAST_FP8:
            like = instruction(self._target, _FAST_FP8[self._target])
            return torch.as_tensor(matmul(a.cpu(), b.cpu().T, like=like)).to(a.device).double()
        return a.double() @ b.double().T


def _unpacked(pairs: Any) -> Any:
    values = np.arange(16, dtype=np.uint8).view(number_format("fp4").dtype).astype(np.float32)
    return torch.tensor(values)[torch.stack([pairs & 15, pairs >> 4], -1).flatten(1).long()]


def _scaled(values: Any, scales: Any, dtype: str, block: int) -> Any:
    """The scales lie in tiles of 128 rows by 4 blocks, where rows that are 32 apart are neighbours."""
    rows, depth = values.shape
    down, along = -(-rows // 128), -(-depth // (4 * block))
    if scales.numel() != 512 * down * along:
        raise EmuError(
            f"A factor of {rows} x {depth} needs {512 * down * along} scales, not {scales.numel()}."
        )
    tiles = scales.view(getattr(torch, dtype)).double().reshape(down, along, 32, 4, 4)
    by_row = tiles.permute(0, 3, 2, 1, 4).reshape(128 * down, -1)
    return values.double() * by_row.repeat_interleave(block, 1)[:rows, :depth]


@contextmanager
def without_vendor_blas(target: str) -> Iterator[None]:
    with ExitStack() as stack:
        for vendor, name in ("nvidia", "CublasLt"), ("amd", "HipblasLt"):
            if module := getattr(getattr(libtriton, vendor, None), name[:-2].lower(), None):
                stack.enter_context(patched(module, **{name: partial(BlasLt, target)}))
        yield
