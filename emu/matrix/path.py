"""The switch between the SIMD path and the scalar one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_OFF = ("", "0", "false", "no", "off")

scalar_forced = ContextVar(
    "scalar_forced", default=os.environ.get("EMU_FORCE_SCALAR", "").strip().lower() not in _OFF
)


@contextmanager
def force_scalar(enabled: bool = True) -> Iterator[None]:
    """Runs matrix instructions on the scalar definition, in this thread or task only.

    `EMU_FORCE_SCALAR=1` does so for a whole process, and `force_scalar(False)` overrides that.
    """
    token = scalar_forced.set(bool(enabled))
    try:
        yield
    finally:
        scalar_forced.reset(token)
