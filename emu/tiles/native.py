"""The model, compiled. Importing this loads numba, which only a cold code cache needs."""

import inspect
from math import inf
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable

from emu.jit.scalar import array_at, scalar_function
from emu.tiles import model, resources
from emu.tiles.records import Constants, Limits, Machine, Tiling

for _module in (resources, model):
    for _, _function in inspect.getmembers(_module, inspect.isfunction):
        if _function.__module__ == _module.__name__:
            register_jitable(error_model="numpy", forceinline=True, _nrt=False)(_function)


def _reader(record: Any) -> Any:
    """A compiled function that gives item `index` of the records at an address."""
    record_type = types.NamedUniTuple(types.float64, len(record._fields), record)

    def read(typing: Any, address: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = builder.inttoptr(arguments[0], context.get_value_type(record_type).as_pointer())
            return builder.load(builder.gep(first, [arguments[1]]))

        return record_type(types.int64, types.int64), emit

    return intrinsic(read)


_machine_at, _limits_at, _constants_at, _tile_at = map(
    _reader, (Machine, Limits, Constants, Tiling)
)


def _score(
    machine_address: int,
    limits_address: int,
    constants_address: int,
    tiles: int,
    count: int,
    m: int,
    n: int,
    k: int,
    a_along_k: int,
    b_along_k: int,
    given: int,
    may_split: int,
    scores_address: int,
) -> int:
    """Writes the scores that `Scorer.score` describes, and returns the best tile's index or -1."""
    machine, limits = _machine_at(machine_address, 0), _limits_at(limits_address, 0)
    fit = _constants_at(constants_address, 0)
    problem = model.describe(machine, m, n, k, a_along_k, b_along_k)
    scores = array_at(scores_address, (np.int64(2), count), np.float64)
    best, least = -1, inf
    for index in range(count):
        tile = _tile_at(tiles, index)
        cycles, split_k = model.score(machine, limits, fit, problem, tile, given, may_split)
        scores[0, index], scores[1, index] = cycles, split_k * count + index
        if cycles < least:
            best, least = index, cycles
    return best


generate = scalar_function(_score, [types.int64] * len(inspect.signature(_score).parameters))
