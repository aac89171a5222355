import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import emu

# Nothing has imported numpy yet. Where workers share the cores, its BLAS threads mostly spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "quick",
    max_examples=12,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=300, derandomize=False
)
settings.load_profile("quick")


@pytest.fixture(params=["simd", "scalar"])
def path(request):
    """Runs a test on each path."""
    with emu.force_scalar(request.param == "scalar"):
        yield request.param


@pytest.fixture
def conformance():
    folder = os.environ.get("EMU_CONFORMANCE")
    if not folder:
        pytest.skip("EMU_CONFORMANCE does not name the folder of outside data")
    return Path(folder)
