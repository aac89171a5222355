"""Converts a large array in one native loop, where numpy's checked cast costs fifty products a tile."""

from typing import NamedTuple

import numpy as np

from emu.arrays import AnyArray
from emu.isa.formats import Format
from emu.jit.flow import loop
from emu.jit.host import ieee_mode
from emu.jit.memory import Variable
from emu.jit.routines import Data, python_routine
from emu.jit.vector import BOOL, F32, F64, I32, I64, Type, Vec, minimum, where
from emu.matrix.simd.numbers import from_float, to_float

_SOURCES = {np.dtype(f"{x.kind}{x.size}"): x for x in (F32, F64, I32, I64)}
_LANES = 16


class _Arrays(NamedTuple):
    values: Data
    codes: Data
    size: Vec


def narrowed_exactly(array: AnyArray, format: Format) -> AnyArray | None:
    """The same values in the format's dtype. None says nothing, and a NaN is enough to give it."""
    source = _SOURCES.get(array.dtype)
    if source is None or format.bits > 32 or array.size < _LANES:
        return None
    result, narrow = np.empty(array.shape, format.dtype), python_routine(_narrow, source, format)
    return result if narrow(np.ascontiguousarray(array), result, array.size) else None


def _narrow(source: Type, format: Format, call: _Arrays) -> Vec:
    changed, cell = Variable(BOOL(0, _LANES)), Type("u", 8 * format.itemsize)
    with ieee_mode():
        for start in loop(call.size, step=_LANES):
            at = minimum(start, call.size - _LANES)  # The last vector overlaps the one before.
            given = (call.values + at * source.size).load(source, _LANES)
            if source == I64:  # Nothing wider is safe to compare as f64.
                changed.value |= given.to(I32).to(I64) != given
                given = given.to(I32)
            if format.is_integer:
                found, back = _integer_codes(given.to(F64), format)
            else:
                found = from_float(given.to(F64).to(F32), format)
                back = to_float(found, format)
            changed.value |= back.to(F64) != given.to(F64)
            (call.codes + at * cell.size).store(found.to(cell))
    return (~changed.value.any()).to(I64)


def _integer_codes(values: Vec, format: Format) -> tuple[Vec, Vec]:
    """Codes that are right for whichever values the format holds, and the values that they mean."""
    fits = (values >= -format.sign_mask) & (values <= format.magnitude_mask)
    whole = where(fits, values, 0).to(I32)
    return whole & ((1 << format.bits) - 1), whole
