"""Passes a sound sparse index in one native loop, where numpy would need several over a batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emu.api.casts import undefined_pairs
from emu.isa.form import SPARSITIES
from emu.jit.flow import leave, loop, when
from emu.jit.routines import Data, python_routine
from emu.jit.vector import U8, Type, Vec

_LANES = 64  # Every tile has a multiple of so many indices.


class _Index(NamedTuple):
    data: Data
    size: Vec


def index_screen(pattern: str, pairs: str) -> Callable[[object], bool]:
    """Whether `check_index` surely passes whole tiles of uint8. False says nothing."""
    screen = python_routine(_screen, pattern, pairs)

    def passes(index: object) -> bool:
        if type(index) is not np.ndarray or not index.flags.c_contiguous or index.nbytes % _LANES:
            return False
        return bool(screen(index, index.nbytes))

    return passes


def _screen(pattern: str, pairs: str, call: _Index) -> int:
    chunk, kept, unit = SPARSITIES[pattern]
    for at in loop(call.size, step=_LANES):
        index = (call.data + at).load(U8, _LANES)
        wrong = (index >= chunk // unit).any()
        wrong |= (index != index.shuffle(x - x % unit for x in range(_LANES))).any()
        if pairs != "any" and kept > 1:
            wrong |= undefined_pairs(index.view(Type("u", 8 * kept)), unit, pairs).any()
        with when(wrong):
            leave(0)
    return 1
