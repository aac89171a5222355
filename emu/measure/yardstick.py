"""R, the rate that every other rate is a share of."""

import os
import subprocess
import sys

_SIZE = 1024
_THREAD_COUNTS = (
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_SLOW_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

_CHILD = f"""
import statistics, timeit, numpy
a, b = numpy.random.default_rng(0).standard_normal((2, {_SIZE}, {_SIZE}), numpy.float32)
print(statistics.median(timeit.repeat(lambda: a @ b, number=1, repeat=30)))
"""


def yardstick() -> float:
    """GFLOP/s of numpy's f32 1024x1024x1024 product on one thread.

    A child process takes it, since BLAS reads its settings only when it is loaded.
    """
    seconds = subprocess.check_output([sys.executable, "-P", "-c", _CHILD], env=blas_environment(1))
    return 2 * _SIZE**3 / float(seconds) / 1e9


def blas_environment(threads: int) -> dict[str, str]:
    """For a child process whose BLAS is to run at its best on that many threads."""
    kept = {name: value for name, value in os.environ.items() if name not in _SLOW_SETTINGS}
    return kept | dict.fromkeys(_THREAD_COUNTS, str(threads))
