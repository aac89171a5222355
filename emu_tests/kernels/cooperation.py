"""The kernels of sources/sync.hip, with their launches and their expected results."""

from functools import cache

import numpy as np

import emu
from emu_tests.kernels.tools import hip

TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"]
X = np.random.default_rng(0).permutation(np.r_[-256:0, 1:257]).astype("i4").reshape(4, 128) * 3 + 1


def _after_rounds(values):
    for _ in range(3):
        values = values + np.roll(values, -200)
    return values


def _padded(rows):
    return np.pad(rows, ((0, 0), (0, 128 - rows.shape[1])))


_HALVES = X.reshape(-1, 2).sum(0).astype("i2").view("i4")[0]
EXPECTED = {
    "atomics": [X.sum(), X.max(), np.bitwise_xor.reduce(X, None), _HALVES],
    "swap_loop": [X.sum()],
    "workgroup_lock": X.sum(0),
    "wave_lock": X.reshape(-1, 64).sum(0),
    "last_block": X.sum(0),
    "fix_up": X.sum(0),
    "look_back": X.cumsum(0),
    "packed_look_back": X.cumsum(0),
    "grid_rounds": _after_rounds(X),
    "generations": _after_rounds(X),
    "pipe_in_lds": _padded(6 * X[:, :63:-1]),
    "pipe_in_global": _padded(6 * X[:, :63:-1]),
    "flag_in_lds": _padded(X[:, 64:96]),
    "flag_in_lds_for_global": _padded(X[:, 64:96]),
    "flag_in_global": _padded(X[:, 64:96]),
    "flag_for_each_lane": _padded(X[:, 64:]),
    "lock_in_lds": X[:, 0] + X[:, 64],
    "halves_in_turn": np.roll(X, 64, 1),
    "exchange": X + 1,
    "equal_values": X[0, :32],
    "in_place": X,
    "neighbours": X.T.astype("i1").ravel().view("i4"),
    "unused_after": X[0, :4],
    "unused_before": X[0, :4],
    "scan_of_flags": np.roll(X, 64, 1),
}


@cache
def compiled(target, *flags):
    return hip("sync.hip", target, "-O2", *flags)


def launch(text, name, **options):
    y, work, flags = (np.zeros(size, "i4") for size in (512, 1024, 16))
    emu.load_kernel(text, name).launch(4, 128, [X, y, work, flags], budget=10**7, **options)
    return y
