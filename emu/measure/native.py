"""C functions as arms, repeated in a native loop so that no Python call is timed."""

import ctypes
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from emu.arrays import as_numpy
from emu.errors import EmuError
from emu.jit.engine import native
from emu.jit.flow import function, loop
from emu.jit.memory import Pointer
from emu.jit.struct import Address, Array, Integer, Struct
from emu.jit.vector import Type
from emu.measure.arms import Arm, ArmArguments
from emu.measure.results import memory_of, restored


class _TimedLoop(Struct):
    function = Address()
    passes = Integer()
    inputs = Integer()
    arguments = Array()  # For each input, a word for each argument.


class CArm(Arm):
    """Arrays go as pointers. Numbers go as `argtypes` says, or else as numpy types them."""

    may_be_void = True  # ctypes takes an undeclared result for an int.

    def __init__(self, function: Any) -> None:
        self._function = function
        self._inputs: Sequence[ArmArguments] | None = None
        self._address = ctypes.cast(function, ctypes.c_void_p).value or 0
        if not self._address:
            raise EmuError("An arm is a null C function pointer. Take one from a loaded library.")

    def __call__(self, *arguments: Any) -> Any:
        values = self._values(arguments)
        types = [np.ctypeslib.as_ctypes_type(value.dtype) for value in values]
        call = ctypes.CFUNCTYPE(self._function.restype, *types)(self._address)
        result = call(*(value.item() for value in values))
        if self._function.restype is ctypes.c_int:
            self.caveat = " (read as an int: set restype if it is none, or name its `outputs`)"
        # As a Python float, it would be held to the tolerance of a double.
        return np.float32(result) if self._function.restype is ctypes.c_float else result

    def seconds(self, inputs: Sequence[ArmArguments], passes: int) -> float:
        if inputs is not self._inputs:
            self._inputs, self._packed = inputs, self._pack(inputs)
        words, repeat = self._packed
        header = _TimedLoop.pack(function=self._address, passes=passes, inputs=len(inputs))
        job = _TimedLoop.array([header]).tobytes() + words
        start = time.perf_counter()
        repeat(job)
        return time.perf_counter() - start

    def require_doubles(self, arguments: ArmArguments) -> None:
        """Refuses a double where the function reads a float, which is the low half of that register."""

        def outcome(at: int, bits: np.uint64) -> list[bytes]:
            with restored([arguments]):
                result = self(*arguments[:at], bits.view(np.float64), *arguments[at + 1 :])
                arrays = (memory_of(*x) for x in enumerate(arguments))
                parts = [] if self._function.restype is ctypes.c_int else [np.array(result or 0)]
                return [x.tobytes() for x in (*parts, *arrays) if isinstance(x, np.ndarray)]

        for at, value in enumerate(arguments if self._function.argtypes is None else ()):
            if isinstance(value, float):
                bits = np.float64(value).view(np.uint64)
                with np.errstate(over="ignore"):
                    as_float = ((bits >> 32) << 32) | np.float32(value).view(np.uint32)
                if outcome(at, bits ^ 2**32) == outcome(at, bits) != outcome(at, as_float):
                    raise EmuError(
                        f"Argument {at} goes as a double, but the C function reads a float. Pass "
                        f"np.float32({value}), or set its argtypes."
                    )

    def _pack(self, inputs: Sequence[ArmArguments]) -> tuple[bytes, Callable[[bytes], int]]:
        """A word for each argument, and the loop that passes them."""
        rows = [self._values(arguments) for arguments in inputs]
        dtypes = {tuple(value.dtype for value in row) for row in rows}
        if len(dtypes) > 1:
            raise EmuError("The inputs of a C function differ in their types. Make them alike.")
        words = b"".join(value.tobytes().ljust(8, b"\0") for row in rows for value in row)
        return words, _native_loop(dtypes.pop())

    def _values(self, arguments: ArmArguments) -> list[Any]:
        declared = self._function.argtypes
        if declared is not None and len(declared) != len(arguments):
            raise EmuError(
                f"The C function's argtypes list {len(declared)} arguments, but an input has "
                f"{len(arguments)}. Make them agree."
            )
        pairs = zip(arguments, declared or [None] * len(arguments), strict=True)
        return [_value(position, *pair) for position, pair in enumerate(pairs)]


def _value(position: int, argument: Any, declared: Any) -> Any:
    name = f"Argument {position} of a C function"
    argument = as_numpy(name, argument, in_place=True)
    takes_number = declared is not None and getattr(declared, "_type_", None) in tuple(
        "?bBhHiIlLqQfd"
    )
    if isinstance(argument, np.ndarray) and not takes_number:
        if not argument.flags.forc:
            raise EmuError(f"{name} is not contiguous. Use np.ascontiguousarray.")
        wanted = _pointee(declared)  # Integers may also carry the bits of a narrow float.
        if wanted is not None and wanted.itemsize != argument.itemsize:
            raise EmuError(f"{name} is {argument.dtype}, but argtypes says {wanted}. Use .astype.")
        return np.uint64(argument.ctypes.data)
    if argument is None and not takes_number:
        return np.uint64(0)
    value = np.asarray(argument)
    if value.ndim or value.dtype.char not in "?bBhHiIlLqQfd" or (declared and not takes_number):
        expected = declared.__name__ if declared else "an array, a number or None"
        raise EmuError(f"{name} is {type(argument).__name__}, but it must be {expected}.")
    number = value.astype(declared or value.dtype)[()]
    return number.astype(np.int32) if number.dtype.itemsize < 4 else number  # As C promotes it.


def _pointee(declared: Any) -> np.dtype[Any] | None:
    """The numbers that a `POINTER` or an `ndpointer` asks for. Bytes may stand for anything."""
    typed = getattr(declared, "_dtype_", None)
    with suppress(AttributeError, TypeError):
        dtype: np.dtype[Any] = np.dtype(declared._type_._type_ if typed is None else typed)
        if dtype.kind in "iuf" and dtype.itemsize > 1:
            return dtype
    return None


@cache
def _native_loop(dtypes: tuple[np.dtype[Any], ...]) -> Callable[[bytes], int]:
    types = [Type("f" if dtype.kind == "f" else "i", 8 * dtype.itemsize) for dtype in dtypes]

    def body(pointer: Pointer) -> int:
        job = _TimedLoop(pointer)
        target, count = job.function, job.inputs
        for _ in loop(job.passes):
            for number in loop(count):
                row = job.arguments + number * (8 * len(types))
                target.call([(row + 8 * n).load(type) for n, type in enumerate(types)])
        return 0

    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)
    return signature(native(f"repeat {types}", function(body, 1)))
