"""What a parameter's declared type says about the values that it can take."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from emu.errors import EmuError, shorten
from emu.isa import specs
from emu.isa.formats import dtype_named, spell_dtype

_QUALIFIER = re.compile(r" ?\b(const|volatile|restrict|AS[0-9]+)\b")
# Triton writes *fp32, or *kfp32 if it is constant. C++ also has references, and pointers to arrays.
_POINTER = re.compile(r"\*k?(\w+)|(.+?)(?:[*&]| \([*&]\) (?:\[[0-9]+\])+)")
_VECTOR = re.compile(r"(.+) vector\[([0-9]+)\]|HIP_vector_type<(.+), ([0-9]+)u?>|(.+?)(16|[2348])")
_NUMPYS_FLOATS = ("float16", "float32", "float64")


class _Declaration(NamedTuple):
    """`dtype` names the numbers that it is made of, or is None if it says nothing of them."""

    dtype: str | None
    length: int = 1
    is_pointer: bool = False


class _Number(NamedTuple):
    is_integer: bool
    is_unsigned: bool
    bits: int


def as_declared(name: str, type_name: str, size: int, value: Any) -> Any:
    """A value as a parameter of `size` bytes takes it. Tuples and bytes may stand for any raw bits."""
    wanted, length, is_pointer = _declaration(type_name)
    if not wanted or is_pointer or isinstance(value, bytes | np.void):
        return value
    if length == 1:
        return value if isinstance(value, tuple) else _converted(name, type_name, wanted, value)
    held = 8 * size // _number(wanted).bits  # A 3-vector usually has the size of 4.
    if not isinstance(value, tuple | np.ndarray) or len(value) not in (length, held):
        raise EmuError(f"{name} is {type_name}. Pass a tuple of {length} numbers, or its bytes.")
    members = [
        _converted(f"member {n} of {name}", type_name, wanted, x) for n, x in enumerate(value)
    ]
    return np.array(members, dtype_named(wanted)).tobytes().ljust(size, b"\0")


def as_float(name: str, dtype_name: str, number: int | float) -> Any:
    """A float may round, but not to zero or an infinity. An integer must be exact."""
    try:
        with np.errstate(all="ignore"):
            result = dtype_named(dtype_name).type(float(number))
    except OverflowError:
        result = math.inf
    held = float(result)
    is_rounded = isinstance(number, float) and math.isfinite(held) and held != 0
    if not (held == number or is_rounded or number != number):
        raise EmuError(
            f"{name} is {dtype_name}, which cannot hold {shorten(number)}: it would become {held}. "
            "Pass that if it is intended."
        )
    return result


def require_elements(name: str, type_name: str, given: np.dtype[Any]) -> None:
    if type_name and (wanted := _contradicted(type_name, given)):
        held = given.name if given.type is not np.void else "a type that its .npy file has lost"
        raise EmuError(
            f"{name} is declared {type_name}, but the array holds {held}. Convert it with "
            f".astype({spell_dtype(wanted)}), or pass .view(np.uint8) if its bytes are meant as they are."
        )


def _converted(name: str, type_name: str, wanted: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        raise EmuError(
            f"{name} is {type_name}, but an array of shape {value.shape} was passed. Pass a number, "
            "or the tuple (array,) if its address is meant."
        )
    is_numpy = isinstance(value, np.generic) and np.can_cast(value.dtype, float, "same_kind")
    if not (is_numpy or isinstance(value, int | float)):
        raise EmuError(f"{name} is {type_name}, but {shorten(repr(value))} is no real number.")
    if is_numpy and value.dtype.name == wanted:  # This keeps a NaN's payload.
        return value
    is_whole = _number(value.dtype.name).is_integer if is_numpy else isinstance(value, int)
    number, declared = int(value) if is_whole else float(value), _number(wanted)
    if not declared.is_integer:
        return as_float(name, wanted, number)
    if not is_whole:
        if (
            is_numpy
            and value.dtype.name not in _NUMPYS_FLOATS
            and 8 * value.itemsize == declared.bits
        ):
            # An integer carries the bits of a type that the language lacks.
            return value.view(wanted)
        raise EmuError(f"{name} is {type_name}, but {value} is a float. Pass an int.")
    low, high = _limits(wanted)
    if not low <= number <= high:
        raise EmuError(
            f"{name} is {type_name}, which cannot hold {shorten(number)}. Pass {low:,} to {high:,}."
        )
    return number


@lru_cache(256)
def _limits(integer: str) -> tuple[int, int]:
    return (0, 1) if integer == "bool" else (np.iinfo(integer).min, np.iinfo(integer).max)


@lru_cache(256)
def _declaration(type_name: str) -> _Declaration:
    tables: dict[str, dict[str, str]] = specs.read("machines")["parameter_types"]
    names = {name: dtype for table in tables.values() for name, dtype in table.items()}
    element, length = _QUALIFIER.sub("", type_name).strip(), "1"
    if pointer := _POINTER.fullmatch(element):
        element = pointer[1] or pointer[2]
    if element not in names and (vector := _VECTOR.fullmatch(element)):
        element, length = filter(None, vector.groups())
    is_raw = pointer and element.endswith("char")
    return _Declaration(None if is_raw else names.get(element), int(length), bool(pointer))


@lru_cache(256)
def _contradicted(type_name: str, given: np.dtype[Any]) -> str | None:
    """The dtype that a pointer is declared to have, if an array of `given` plainly is something else."""
    wanted, _, is_pointer = _declaration(type_name)
    if not (wanted and is_pointer):
        return None
    declared = _number(wanted)
    if given == np.dtype("V1"):  # What np.save leaves of any 8-bit float.
        return None if declared.is_integer else wanted
    name = f"float{4 * given.itemsize}" if given.kind == "c" else given.name  # Two floats.
    if name in (wanted, "uint8", "int8") or name.startswith(("void", "bytes", "record")):
        return None
    held = _number(name)
    if held.is_integer:  # Raw bits, or the other signedness.
        fits = held.bits == declared.bits and (held.is_unsigned or declared.is_integer)
        fits |= held.bits < 8 and declared.is_integer
    else:  # Integers often carry floats' bits, and must where the language lacks the type.
        carries = declared.is_unsigned or name not in _NUMPYS_FLOATS
        fits = declared.is_integer and carries and held.bits <= declared.bits
    return None if fits else wanted


@lru_cache(256)
def _number(dtype_name: str) -> _Number:
    bits = re.search("[0-9]+", dtype_name)
    is_integer = dtype_name.startswith(("int", "uint", "bool"))
    return _Number(is_integer, dtype_name.startswith("uint"), int(bits[0]) if bits else 8)
