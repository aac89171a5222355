"""One A/B method: `compare` checks its arms' results, then times them against a control.

Start at `method.py`. `arms.py` and `native.py` run an arm, and `results.py` compares what it gives.
"""

from emu.measure.arms import Arm
from emu.measure.method import compare
from emu.measure.report import Report, Timing, Verdict
from emu.measure.yardstick import yardstick

__all__ = ["Arm", "Report", "Timing", "Verdict", "compare", "yardstick"]
