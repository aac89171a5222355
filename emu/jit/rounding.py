"""Directed rounding, within `ieee_mode`."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from emu.jit.context import call_intrinsic
from emu.jit.vector import I32

_MODES = {"zero": 0, "nearest": 1, "up": 2, "down": 3}


@contextmanager
def rounding_towards(direction: str) -> Iterator[None]:
    """For functions called inside it: LLVM assumes that the code it can see rounds to nearest."""
    if direction == "nearest":
        yield
        return
    call_intrinsic("llvm.set.rounding", ir.VoidType(), I32(_MODES[direction]).value)
    yield
    call_intrinsic("llvm.set.rounding", ir.VoidType(), I32(_MODES["nearest"]).value)
