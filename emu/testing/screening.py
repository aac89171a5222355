"""A quick way to pass an ordinary tile: the bound in one native loop, with no temporary arrays."""

import math
from typing import NamedTuple

import numpy as np

from emu.gemm.elements import ELEMENTS
from emu.gemm.steps import steps_for
from emu.isa.formats import number_format
from emu.jit.context import cpu
from emu.jit.flow import leave, loop, when
from emu.jit.memory import Variable
from emu.jit.routines import Data, python_routine
from emu.jit.vector import F64, Vec
from emu.matrix.simd.numbers import code_type, to_float
from emu.testing.bounds import Array, error_rates
from emu.testing.case import Case

_MOST_ROWS, _MOST_LANES = 4, 16


class _Tile(NamedTuple):
    """Row-major arrays, in f64 except for `got`. `rates` are the first three of `Rates`."""

    a: Data
    b: Data
    c: Data
    got: Data
    rates: Data
    m: Vec
    n: Vec
    k: Vec


def surely_passes(case: Case, got: Array) -> bool:
    """False says nothing. The bound here is never wider than `Summation.expect` makes it."""
    form = case.form
    if form.integer or form.sparse or got.ndim > 2 or got.dtype not in (np.float32, np.float16):
        return False
    rates = np.array(error_rates(case.summation, form.k)[:3])
    arrays = map(np.ascontiguousarray, (*case.terms[:3], got, rates))
    block = math.gcd(form.m, _MOST_ROWS), math.gcd(form.n, _MOST_LANES)
    screen = python_routine(_screen, block, f"f{8 * got.itemsize}")
    return bool(screen(*arrays, form.m, form.n, form.k))


def _screen(block: tuple[int, int], result: str, call: _Tile) -> int:
    a, b, c, got, rates = call[:5]
    of_size, of_result, floor = ((rates + 8 * at).load(F64) for at in range(3))
    format, multiply_add = number_format(result), steps_for(ELEMENTS["f64"])[0].apply
    # Half of the registers hold sums: two vectors of values and two of sizes for each row.
    height, lanes = map(min, block, (cpu().vector_registers // 8, cpu().vector_bits // 32))
    for column in loop(call.n, step=lanes):
        for top in loop(call.m, step=height):
            rows = [top + row for row in range(height)]
            outputs = [row * call.n + column for row in rows]
            values = [Variable((c + 8 * at).load(F64, lanes)) for at in outputs]
            sizes = [Variable(abs(value.value)) for value in values]
            for k in loop(call.k):
                y = (b + 8 * (k * call.n + column)).load(F64, lanes)
                for row, value, size in zip(rows, values, sizes, strict=True):
                    x = (a + 8 * (row * call.k + k)).load(F64).broadcast(lanes)
                    value.value = multiply_add(value.value, x, y)
                    size.value = multiply_add(size.value, abs(x), abs(y))
            for at, value, size in zip(outputs, values, sizes, strict=True):
                codes = (got + format.itemsize * at).load(code_type(format), lanes)
                error = abs(to_float(codes, format).to(F64) - value.value)
                bound = size.value * of_size + abs(value.value) * of_result + floor
                with when((~(error < bound)).any()):  # An infinity or a NaN is never less.
                    leave(0)
    return 1
