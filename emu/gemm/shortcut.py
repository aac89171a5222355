"""Repeats a short product with no Python in between.

Checking arguments and calling through ctypes take longer than a small product itself. `repeat` is
a built-in function, generated like the rest, that knows a call by its arrays' types, shapes and
strides and by the identity of its other arguments. Like any extension module, it relies on the
layout of numpy's arrays and on numpy's table of C functions.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from emu.gemm.compiling import routine
from emu.gemm.driver import Arguments, Word, drive, read_words
from emu.gemm.plan import Plan, aligned_bytes
from emu.gemm.reading import DONE
from emu.jit.flow import branches, leave, loop, when
from emu.jit.memory import Pointer, Variable, stack
from emu.jit.vector import I32, I64, Vec

_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(object.__basicsize__, 999, 8)[:7]
_WRITEABLE = 0x400
_PYARRAY_NEW = 93  # Its place in numpy's table.
_METH_FASTCALL = 0x80

_MOST_ARGUMENTS, _MOST_AXES = 9, 64
_MOST_KNOWN = 512
_SCRATCH_BYTES = 1 << 20
_KEEP_GIL_NANOSECONDS = 5000


class _State(NamedTuple, Generic[Word]):
    """Addresses. The scratch space is `busy` while a call that has let go of the GIL uses it."""

    busy: Word
    scratch: Word
    known: Word
    ndarray: Word
    none: Word
    new_array: Word
    PyBytes_FromStringAndSize: Word
    PyDict_GetItem: Word
    PyEval_SaveThread: Word
    PyEval_RestoreThread: Word
    Py_IncRef: Word
    Py_DecRef: Word


class _Entry(NamedTuple, Generic[Word]):
    """The least and greatest offsets of A, B and C follow it, and then C's shape."""

    driver: Word
    job: Word
    bounds: Word
    is_long: Word
    type_number: Word
    ndim: Word


class _FastCall(NamedTuple):
    state: Pointer
    arguments: Pointer
    number: Vec


def _data(array: Pointer) -> Pointer:
    return (array + _DATA).follow()


def _words_of(holder: Pointer) -> Pointer:
    """Those of the array that leads a tuple. The tuple's other items are what they point to."""
    return _data((holder + tuple.__basicsize__).follow())


def _call(function: Vec, *arguments: Pointer | Vec) -> Pointer:
    return Pointer.from_address(Pointer.from_address(function).call(arguments))


def _repeat(call: _FastCall) -> Vec:
    words = _words_of(call.state)
    state = _State(*read_words(words, len(_State._fields)))
    key = _key(state, call)
    known = _call(state.PyDict_GetItem, state.known, key)
    with when((known.address == 0) | (state.busy != 0)):
        leave(key.address)
    a, b, out = ((call.arguments + 8 * n).follow() for n in range(3))
    entry_words = _words_of(known)
    entry, rest = (
        _Entry(*read_words(entry_words, len(_Entry._fields))),
        entry_words + 8 * len(_Entry._fields),
    )

    result = Variable(out.address)
    for allocates in branches(out.address == state.none):
        if allocates:
            described = state.ndarray, entry.ndim, rest + 8 * 6, entry.type_number
            result.value = _call(state.new_array, *described, *[I64(0)] * 5).address
            with when(result.value == 0):
                _call(state.Py_DecRef, key)
                leave(0)
        else:
            spans = [
                [_data(x).address + end for end in read_words(rest, 2, 2 * n)]
                for n, x in enumerate((a, b, out))
            ]
            for low, high in spans[:2]:
                with when((low < spans[2][1]) & (spans[2][0] < high)):
                    leave(key.address)
            _call(state.Py_IncRef, out)

    arrays = _data(a), _data(b), _data(Pointer.from_address(result.value))
    job, bounds, scratch = map(Pointer.from_address, (entry.job, entry.bounds, state.scratch))
    status = Variable(I64(DONE))
    for is_long in branches(entry.is_long != 0):
        if is_long:
            words.store(I64(1))
            _call(state.Py_IncRef, known)
            thread = _call(state.PyEval_SaveThread)
        status.value = _call(entry.driver, *Arguments(job, bounds, *arrays, scratch)).address
        if is_long:
            _call(state.PyEval_RestoreThread, thread)
            words.store(I64(0))
            _call(state.Py_DecRef, known)
    with when(status.value != DONE):
        _call(state.Py_DecRef, result.value)
        leave(key.address)
    _call(state.Py_DecRef, key)
    return result.value


def _key(state: _State[Vec], call: _FastCall) -> Pointer:
    """New bytes. An array's words start with a small number, which no object's address is."""
    words, length = stack(8 * _MOST_ARGUMENTS * (2 + 2 * _MOST_AXES)), Variable(I64(0))

    def append(word: Vec) -> None:
        (words + length.value).store(word)
        length.value += 8

    for position in loop(call.number):
        argument = (call.arguments + position * 8).follow()
        for is_array in branches(
            (argument + (object.__basicsize__ - 8)).load(I64) == state.ndarray
        ):
            if is_array:
                ndim = (argument + _NDIM).load(I32)
                append((ndim | (argument + _FLAGS).load(I32) & _WRITEABLE).to(I64))
                append((argument + _DTYPE).load(I64))
                for axis in loop(ndim.to(I64)):
                    append((argument + _SHAPE).follow().word(axis))
                    append((argument + _STRIDES).follow().word(axis))
            else:
                append(argument.address)
    key = _call(state.PyBytes_FromStringAndSize, words, length.value)
    with when(key.address == 0):
        leave(0)
    return key


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _make_state() -> NDArray[np.int64]:
    open_capsule = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p
    )
    table = open_capsule(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    functions = [
        ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        for name in _State._fields
        if name.startswith("Py")
    ]
    objects = map(id, (_known, np.ndarray, None))
    return np.array([0, _scratch.ctypes.data, *objects, table[_PYARRAY_NEW], *functions], np.int64)


_known: dict[bytes, tuple[Any, ...]] = {}
_scratch = aligned_bytes((_SCRATCH_BYTES,))
_name = ctypes.create_string_buffer(b"repeat")
_method = np.array([ctypes.addressof(_name), routine(_repeat), _METH_FASTCALL, 0], np.int64)

repeat: Callable[..., Any] = _python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(_method.ctypes.data, (_make_state(), _known, _scratch, _method, _name), None)
"""`repeat(a, b, out, *settings)` returns the product, or else the bytes to `remember` it by."""


def remember(
    key: bytes,
    plan: Plan,
    arrays: Sequence[NDArray[Any]],
    settings: Sequence[object],
    threads: int | None,
) -> None:
    """`arrays` are A, B and C. What `settings` means must not change while it lives."""
    tasks = plan.tasks(plan.workers(threads))
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    if len(tasks) > 1 or plan.scratch_bytes > _SCRATCH_BYTES or not has_gil or key in _known:
        return
    c, is_long = arrays[2], plan.nanoseconds > _KEEP_GIL_NANOSECONDS
    entry = _Entry(
        routine(drive), plan.job.ctypes.data, tasks.ctypes.data, is_long, c.dtype.num, c.ndim
    )
    spans = [end - x.ctypes.data for x in arrays for end in byte_bounds(x)]
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    # Holding what the key has the addresses of keeps those from being used again.
    dtypes = [x.dtype for x in arrays]
    _known[key] = np.array([*entry, *spans, *c.shape], np.int64), plan, dtypes, settings
