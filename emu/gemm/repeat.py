"""The compiled side of `shortcut`: built-in functions that recognise a call and run its plan.

Like any extension module, they rely on Python's C API.
"""

from typing import Generic, NamedTuple

from emu.gemm.driver import Arguments, Word, read_words
from emu.gemm.reading import DONE
from emu.jit.flow import branches, leave, loop, when
from emu.jit.memory import Pointer, Variable, stack
from emu.jit.objects import (
    axis_of,
    data_of,
    dtype_of,
    is_writeable,
    item_of,
    length_of,
    ndim_of,
    type_of,
)
from emu.jit.vector import I32, I64, Vec

_SLOT = object.__basicsize__  # Of an object that has one.

_MOST_ARGUMENTS, _MOST_AXES = 8, 64
_KEY_BYTES = 8 * (2 + _MOST_ARGUMENTS * (4 + 2 * _MOST_AXES))


class State(NamedTuple, Generic[Word]):
    """Addresses. The scratch space is `busy` while a call that has let go of the GIL uses it."""

    busy: Word
    latest: Word  # A reference of its own to the last value found in `known`, or 0.
    known: Word
    fallback: Word
    scalar_forced: Word
    ndarray: Word
    packed: Word
    ellipsis: Word
    scratch: Word
    new_array: Word
    PyBytes_FromStringAndSize: Word
    PyContextVar_Get: Word
    PyDict_GetItem: Word
    PyEval_RestoreThread: Word
    PyEval_SaveThread: Word
    PyObject_SetItem: Word
    PyObject_Vectorcall: Word
    Py_DecRef: Word
    Py_IncRef: Word


class Entry(NamedTuple, Generic[Word]):
    """A known call. Its key follows it, and then the result's shape."""

    key_bytes: Word
    driver: Word
    job: Word
    bounds: Word
    is_long: Word
    type_number: Word
    ndim: Word
    a_position: Word  # Among the arguments.
    b_position: Word
    out_position: Word  # Or -1,
    c_position: Word  # and likewise.
    a_low: Word  # The offsets between which each array lies.
    a_high: Word
    b_low: Word
    b_high: Word
    out_low: Word
    out_high: Word


_BUSY, _LATEST, _KEY = 0, 8, 8 * len(Entry._fields)


class FastCall(NamedTuple):
    """The values of the keywords `names`, which may be null, follow the positional arguments."""

    owner: Pointer
    arguments: Pointer
    positional: Vec
    names: Pointer


def key_bytes(slot: int, call: FastCall) -> Vec:
    """`slot` is where the owner keeps its state."""
    state = State(*read_words(_words_of((call.owner + slot).follow()), len(State._fields)))
    return _call(state.PyBytes_FromStringAndSize, *_key(state, call))


def repeat(slot: int, call: FastCall) -> Vec:
    """It returns 0 only where Python has set an exception."""
    shared = _words_of((call.owner + slot).follow())
    state = State(*read_words(shared, len(State._fields)))

    def fall_back_if(condition: Vec) -> None:
        with when(condition):
            leave(_call(state.PyObject_Vectorcall, state.fallback, *call[1:]))

    fall_back_if((call.positional + _keywords(call) > _MOST_ARGUMENTS) | (state.busy != 0))
    key, size = _key(state, call)
    known = Pointer.from_address(_find(shared, state, key, size))
    fall_back_if(known.address == 0)
    entry = Entry(*read_words(_words_of(known), len(Entry._fields)))
    a, b = (data_of(_unwrap(state, call, at)[0]) for at in (entry.a_position, entry.b_position))

    result = Variable(I64(0))
    for allocates in branches(entry.out_position < 0):
        if allocates:
            array = state.ndarray, entry.ndim, _words_of(known) + _KEY + size, entry.type_number
            result.value = _call(state.new_array, *array, *[I64(0)] * 5)
            with when(result.value == 0):
                leave(0)
        else:
            result.value = call.arguments.word(entry.out_position)
            for factor, low, high in (a, entry.a_low, entry.a_high), (b, entry.b_low, entry.b_high):
                distance = factor.address - data_of(Pointer.from_address(result.value)).address
                fall_back_if((distance + low < entry.out_high) & (entry.out_low < distance + high))
            _call(state.Py_IncRef, result.value)

    addresses = entry.job, entry.bounds, result.value, state.scratch
    job, bounds, c, scratch = map(Pointer.from_address, addresses)
    arguments, status = Arguments(job, bounds, a, b, data_of(c), scratch), Variable(I64(DONE))
    for lets_go in branches((entry.is_long != 0) | (entry.c_position >= 0)):
        if not lets_go:
            status.value = _call(entry.driver, *arguments)
            continue
        (shared + _BUSY).store(I64(1))
        _call(state.Py_IncRef, known)
        with when(entry.c_position >= 0):  # numpy may let go of the GIL as it copies.
            start = call.arguments.word(entry.c_position)
            copied = _call(state.PyObject_SetItem, result.value, state.ellipsis, start)
            status.value = copied.to(I32).to(I64)
        with when(status.value == DONE):
            thread = _call(state.PyEval_SaveThread)
            status.value = _call(entry.driver, *arguments)
            _call(state.PyEval_RestoreThread, thread)
        (shared + _BUSY).store(I64(0))
        _call(state.Py_DecRef, known)
    with when(status.value != DONE):
        _call(state.Py_DecRef, result.value)
    with when(status.value < 0):
        leave(0)
    fall_back_if(status.value != DONE)
    return result.value


def _key(state: State[Vec], call: FastCall) -> tuple[Pointer, Vec]:
    """Words and their size. An array's start with a small number, which no object's address is."""
    words, size = stack(_KEY_BYTES), Variable(I64(8))

    def append(word: Vec) -> None:
        (words + size.value).store(word)
        size.value += 8

    _call(state.PyContextVar_Get, state.scalar_forced, I64(0), words)
    _call(state.Py_DecRef, words.word(0))
    keywords = _keywords(call)
    append(call.positional | keywords << 8)
    for position in loop(keywords):
        append(item_of(call.names, position).address)
    for position in loop(call.positional + keywords):
        argument, panels = _unwrap(state, call, position)
        for is_array in branches(type_of(argument) == state.ndarray):
            if is_array:
                append(ndim_of(argument) * 2 + is_writeable(argument).to(I64))
                append(dtype_of(argument))
                append(panels)
                for axis in loop(ndim_of(argument)):
                    for word in axis_of(argument, axis):
                        append(word)
            else:
                append(argument.address)
    return words, size.value


def _find(shared: Pointer, state: State[Vec], key: Pointer, size: Vec) -> Vec:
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


def _unwrap(state: State[Vec], call: FastCall, position: Vec) -> tuple[Pointer, Vec]:
    """An argument and 0, or a packed matrix's array and the address of its layout."""
    argument = (call.arguments + position * 8).follow()
    array, panels = Variable(argument.address), Variable(I64(0))
    with when(type_of(argument) == state.packed):
        parts = (argument + _SLOT).follow()
        with when(parts.address != 0):
            array.value, panels.value = (item_of(parts, index).address for index in range(2))
    return Pointer.from_address(array.value), panels.value


def _keywords(call: FastCall) -> Vec:
    count = Variable(I64(0))
    with when(call.names.address != 0):
        count.value = length_of(call.names)
    return count.value


def _words_of(holder: Pointer) -> Pointer:
    """Those of the array that leads a tuple. The tuple's other items are what they point to."""
    return data_of(item_of(holder, 0))


def _call(function: Vec, *arguments: Pointer | Vec) -> Vec:
    return Pointer.from_address(function).call(arguments)
