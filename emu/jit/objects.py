"""Python's objects as generated code sees them. Like an extension module, it relies on their layout."""

from emu.jit.memory import Pointer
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
