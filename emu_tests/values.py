"""Inputs for the properties."""

import numpy as np
from hypothesis import strategies

from emu.api import probing
from emu_tests.helpers import NVIDIA

seeds = strategies.integers(0, 2**32 - 1)


def kinds(seed):
    """The kinds that find most, and now and then the others."""
    return [
        *("finite", "raw bits", "directed", "last step"),
        *[["ordinary"], ["zeros"], [], []][seed % 4],
    ]


def probing_inputs(op, kind, seed):
    matrices = probing.probing_inputs(op, kind, seed)
    if op.sparse and op.target not in NVIDIA:  # AMD's forms take equal and falling pairs too.
        matrices["index"] = np.random.default_rng(seed).integers(
            4, size=op.index.shape, dtype=np.uint8
        )
    return matrices
