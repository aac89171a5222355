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

_TYPE, _DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = (
    object.__basicsize__ + 8 * field for field in range(-1, 7)
)
_WRITEABLE = 0x400
_PYARRAY_NEW = 93  # Its place in numpy's table.
_METH_FASTCALL = 0x80

_KEY_BYTES = 8 * 9 * (2 + 2 * 64)  # Nine arguments, were each an array with numpy's most axes.
_MOST_KNOWN = 512
_SCRATCH_BYTES = 1 << 20
_KEEP_GIL_NANOSECONDS = 5000


class _State(NamedTuple, Generic[Word]):
    """Addresses. The scratch space is `busy` while a call that has let go of the GIL uses it."""

    busy: Word
    latest: Word  # A reference of its own to the last value found in `known`, or 0.
    known: Word
    scratch: Word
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
    """A known call. Its key follows it, and then the result's shape."""

    key_bytes: Word
    driver: Word
    job: Word
    bounds: Word
    is_long: Word
    type_number: Word
    ndim: Word
    a_low: Word  # The offsets between which each array lies.
    a_high: Word
    b_low: Word
    b_high: Word
    c_low: Word
    c_high: Word


_BUSY, _LATEST, _KEY = 0, 8, 8 * len(_Entry._fields)


class _FastCall(NamedTuple):
    holder: Pointer
    arguments: Pointer
    number: Vec


def _data(array: Pointer) -> Pointer:
    return (array + _DATA).follow()


def _words_of(holder: Pointer) -> Pointer:
    """Those of the array that leads a tuple. The tuple's other items are what they point to."""
    return _data((holder + tuple.__basicsize__).follow())


def _call(function: Vec, *arguments: Pointer | Vec) -> Vec:
    return Pointer.from_address(function).call(arguments)


def _repeat(call: _FastCall) -> Vec:
    """It returns 0 only where Python has set an exception."""
    shared = _words_of(call.holder)
    state = _State(*read_words(shared, len(_State._fields)))
    key, size = _key(state, call)

    def decline_if(condition: Vec) -> None:
        with when(condition):
            leave(_call(state.PyBytes_FromStringAndSize, key, size))

    known = Pointer.from_address(_find(shared, state, key, size))
    decline_if((known.address == 0) | (state.busy != 0))
    entry = _Entry(*read_words(_words_of(known), len(_Entry._fields)))
    a, b, out = ((call.arguments + 8 * position).follow() for position in range(3))

    result = Variable(out.address)
    for allocates in branches(out.address == state.none):
        if allocates:
            array = state.ndarray, entry.ndim, _words_of(known) + _KEY + size, entry.type_number
            result.value = _call(state.new_array, *array, *[I64(0)] * 5)
            with when(result.value == 0):
                leave(0)
        else:
            for factor, low, high in (a, entry.a_low, entry.a_high), (b, entry.b_low, entry.b_high):
                distance = _data(factor).address - _data(out).address
                decline_if((distance + low < entry.c_high) & (entry.c_low < distance + high))
            _call(state.Py_IncRef, out)

    job, bounds, scratch, c = map(
        Pointer.from_address, (entry.job, entry.bounds, state.scratch, result.value)
    )
    arguments = Arguments(job, bounds, _data(a), _data(b), _data(c), scratch)
    status = Variable(I64(DONE))
    for is_long in branches(entry.is_long != 0):
        if is_long:
            (shared + _BUSY).store(I64(1))
            _call(state.Py_IncRef, known)
            thread = _call(state.PyEval_SaveThread)
        status.value = _call(entry.driver, *arguments)
        if is_long:
            _call(state.PyEval_RestoreThread, thread)
            (shared + _BUSY).store(I64(0))
            _call(state.Py_DecRef, known)
    with when(status.value != DONE):
        _call(state.Py_DecRef, result.value)
    decline_if(status.value != DONE)
    return result.value


def _key(state: _State[Vec], call: _FastCall) -> tuple[Pointer, Vec]:
    """Words and their size. An array's start with a small number, which no object's address is."""
    words, size = stack(_KEY_BYTES), Variable(I64(0))

    def append(word: Vec) -> None:
        (words + size.value).store(word)
        size.value += 8

    for position in loop(call.number):
        argument = (call.arguments + position * 8).follow()
        for is_array in branches((argument + _TYPE).load(I64) == state.ndarray):
            if is_array:
                ndim = (argument + _NDIM).load(I32)
                append((ndim | (argument + _FLAGS).load(I32) & _WRITEABLE).to(I64))
                append((argument + _DTYPE).load(I64))
                for axis in loop(ndim.to(I64)):
                    append((argument + _SHAPE).follow().word(axis))
                    append((argument + _STRIDES).follow().word(axis))
            else:
                append(argument.address)
    return words, size.value


def _find(shared: Pointer, state: _State[Vec], key: Pointer, size: Vec) -> Vec:
    """Most calls are like the one before, and hashing would be a quarter of their time."""
    found, differences = Variable(state.latest), Variable(I64(1))
    with when(state.latest != 0):
        latest = _words_of(Pointer.from_address(state.latest))
        differences.value = latest.word(0) ^ size
        with when(differences.value == 0):
            for at in loop(size, step=8):
                differences.value |= (key + at).load(I64) ^ (latest + _KEY + at).load(I64)
    with when(differences.value != 0):
        as_bytes = _call(state.PyBytes_FromStringAndSize, key, size)
        with when(as_bytes == 0):
            leave(0)
        found.value = _call(state.PyDict_GetItem, state.known, as_bytes)
        _call(state.Py_DecRef, as_bytes)
        with when(found.value != 0):
            _call(state.Py_IncRef, found.value)
            (shared + _LATEST).store(found.value)
            _call(state.Py_DecRef, state.latest)
    return found.value


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _make_state() -> NDArray[np.int64]:
    words = ctypes.POINTER(ctypes.c_int64)
    open_capsule = _python_api("PyCapsule_GetPointer", words, ctypes.py_object, ctypes.c_char_p)
    table = open_capsule(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    functions = [
        ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        for name in _State._fields
        if name.startswith("Py")
    ]
    objects = id(_known), _scratch.ctypes.data, id(np.ndarray), id(None)
    return np.array([0, 0, *objects, table[_PYARRAY_NEW], *functions], np.int64)


_known: dict[bytes, tuple[Any, ...]] = {}
_scratch = aligned_bytes((_SCRATCH_BYTES,))
_name = ctypes.create_string_buffer(b"repeat")
_method = np.array([ctypes.addressof(_name), routine(_repeat), _METH_FASTCALL, 0], np.int64)

# `repeat(a, b, out, *settings)` returns the product, or else the bytes to `remember` it by.
repeat: Callable[..., Any] = _python_api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(_method.ctypes.data, (_make_state(), _known, _scratch, _method, _name), None)


def remember(
    key: bytes, plan: Plan, arrays: Sequence[NDArray[Any]], settings: object, threads: int | None
) -> None:
    """`arrays` are A, B and C. `settings` holds the other objects in the key, which cannot change."""
    tasks = plan.tasks(plan.workers(threads))
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    if key in _known or len(tasks) > 1 or plan.scratch_bytes > _SCRATCH_BYTES or not has_gil:
        return
    c, is_long = arrays[2], plan.nanoseconds > _KEEP_GIL_NANOSECONDS
    spans = [end - x.ctypes.data for x in arrays for end in byte_bounds(x)]
    code = routine(drive), plan.job.ctypes.data, tasks.ctypes.data
    entry = _Entry(len(key), *code, is_long, c.dtype.num, c.ndim, *spans)
    words = np.array([*entry, *np.frombuffer(key, np.int64), *c.shape], np.int64)
    # Holding the objects whose addresses are in the key keeps others from taking their place.
    _known.setdefault(key, (words, plan, tasks, [x.dtype for x in arrays], settings))
    if len(_known) > _MOST_KNOWN:
        _known.clear()
