"""Python's objects as generated code sees them. Like an extension module, it relies on their layout."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.jit.flow import leave, loop, when
from emu.jit.memory import Pointer, Variable
from emu.jit.vector import I32, I64, Vec

_HEADER = object.__basicsize__
_TYPE = _HEADER - 8
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEADER, _HEADER + 7 * 8, 8)
_WRITEABLE = 0x400


def type_of(value: Pointer) -> Vec:
    """As its `id`."""
    return (value + _TYPE).load(I64)


def length_of(items: Pointer) -> Vec:
    """A tuple's."""
    return (items + _HEADER).load(I64)


def item_of(items: Pointer, index: Vec | int) -> Pointer:
    """A tuple's."""
    return (items + tuple.__basicsize__).pointer(index)


def data_of(array: Pointer) -> Pointer:
    """In Python, `array.ctypes.data` costs as much as five calls."""
    return (array + _DATA).follow()


def dtype_of(array: Pointer) -> Vec:
    """As its `id`."""
    return (array + _DTYPE).load(I64)


def ndim_of(array: Pointer) -> Vec:
    return (array + _NDIM).load(I32).to(I64)


def axis_of(array: Pointer, axis: Vec) -> tuple[Vec, Vec]:
    """Its length and its stride."""
    return (array + _SHAPE).follow().word(axis), (array + _STRIDES).follow().word(axis)


def is_writeable(array: Pointer) -> Vec:
    return (array + _FLAGS).load(I32) & _WRITEABLE != 0


class Likeness:
    """The types, dtypes, shapes and strides of some arrays, of which any may be None."""

    def __init__(self, arrays: Iterable[NDArray[Any] | None]) -> None:
        words, self._dtypes = [], []  # No other dtype can get the id of one that is held.
        for array in arrays:
            words.append(id(type(array)))
            if array is not None:
                self._dtypes.append(array.dtype)
                axes = zip(array.shape, array.strides, strict=True)
                words += [id(array.dtype), array.ndim, *(word for axis in axes for word in axis)]
        self._words = np.array([id(type(None)), *words], np.int64)
        self.address: int = self._words.ctypes.data


def leave_unless_like(likeness: Pointer, items: Pointer, result: int) -> None:
    """Returns from the function if a tuple's items differ. It has as many as the `Likeness`."""
    place = Variable(I64(1))

    def expect(*words: Vec) -> None:
        for word in words:
            with when(word != likeness.word(place.value)):
                leave(result)
            place.value += 1

    for item in (item_of(items, index) for index in loop(length_of(items))):
        expect(type_of(item))
        with when(type_of(item) != likeness.word(0)):
            expect(dtype_of(item), ndim_of(item))
            for axis in loop(ndim_of(item)):
                expect(*axis_of(item, axis))
