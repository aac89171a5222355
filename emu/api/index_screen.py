"""Passes a sound sparse index in one native loop, where numpy would need several over a batch."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numpy.typing import NDArray

from emu.api.casts import undefined_pairs
from emu.gemm.compiling import routine
from emu.isa.form import SPARSITIES
from emu.jit.flow import leave, loop, when
from emu.jit.memory import Pointer
from emu.jit.objects import data_of
from emu.jit.vector import U8, Type, Vec

_LANES = 64  # Every tile has a multiple of so many indices.


class _Index(NamedTuple):
    array: Pointer
    size: Vec


@cache
def index_screen(pattern: str, pairs: str) -> Callable[[NDArray[Any]], bool]:
    """Whether `check_index` surely passes whole tiles of uint8. False says nothing."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64)
    screen = signature(routine(_screen, pattern, pairs))
    return lambda index: index.flags.c_contiguous and screen(index, index.size)


def _screen(pattern: str, pairs: str, call: _Index) -> int:
    (chunk, kept, unit), data = SPARSITIES[pattern], data_of(call.array)
    for at in loop(call.size, step=_LANES):
        index = (data + at).load(U8, _LANES)
        wrong = (index >= chunk // unit).any()
        wrong |= (index != index.shuffle(x - x % unit for x in range(_LANES))).any()
        if pairs != "any" and kept > 1:
            wrong |= undefined_pairs(index.view(Type("u", 8 * kept)), unit, pairs).any()
        with when(wrong):
            leave(0)
    return 1
