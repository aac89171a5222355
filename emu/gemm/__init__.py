"""Packed GEMM on the CPU. `emu.matmul`, `emu.pack` and `emu.syrk` call it."""

from emu.gemm.listing import default_kernel, kernels
from emu.gemm.panels import Packed

__all__ = ["Packed", "default_kernel", "kernels"]
