"""Assertions that say which mistake a lowering made, and inputs that bring mistakes out."""

from emu.testing.gemm import assert_gemm
from emu.testing.inputs import exact_operands, operands, scales
from emu.testing.layout import assert_layout
from emu.testing.mma import assert_mma

__all__ = ["assert_gemm", "assert_layout", "assert_mma", "exact_operands", "operands", "scales"]
