"""Assertions that say which mistake a lowering made, and inputs that bring mistakes out.

Start at `mma.py`. `bounds.py` and `acceptance.py` decide whether a result is right. If it is not,
`diagnosis.py` tries each known `Mistake`, which predicts a result from a changed `Case`.
"""

from emu.testing.gemm import assert_gemm
from emu.testing.inputs import exact_operands, operands, scales
from emu.testing.layout import assert_layout
from emu.testing.mma import assert_mma

__all__ = ["assert_gemm", "assert_layout", "assert_mma", "exact_operands", "operands", "scales"]
