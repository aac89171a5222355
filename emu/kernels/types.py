"""What a parameter's declared type says about the values that it can take."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from emu.errors import EmuError
from emu.isa import specs
from emu.isa.formats import number_format, spell_dtype

# OpenCL writes float4* where Triton writes *fp32, or *kfp32 if it is constant.
_POINTER = re.compile(r"([a-z]+)[0-9]*\*|\*k?(\w+)")
_NUMPYS_FLOATS = ("float16", "float32", "float64")


class _Number(NamedTuple):
    is_integer: bool
    is_unsigned: bool
    bits: int


def as_declared(name: str, type_name: str, value: Any) -> Any:
    """A number as its parameter takes it, and anything else as it is."""
    wanted = _dtype_name(type_name)
    if not (wanted and isinstance(value, int | float | np.integer | np.floating)):
        return value
    if wanted == "bfloat16":
        return number_format("bf16").dtype.type(value)
    if wanted in _NUMPYS_FLOATS:
        return float(value) if isinstance(value, int | np.integer) else value
    if _number(wanted).is_integer and isinstance(value, float | np.floating):
        raise EmuError(f"{name} is {type_name}, but {value} is a float. Pass an int.")
    return value


def require_elements(name: str, type_name: str, given: np.dtype[Any]) -> None:
    if type_name and (wanted := _contradicted(type_name, given)):
        raise EmuError(
            f"{name} is declared {type_name}, but the array holds {given.name}. Convert it with "
            f".astype({spell_dtype(wanted)}), or pass .view(np.uint8) if its bytes are meant as they are."
        )


def _dtype_name(type_name: str) -> str | None:
    names: dict[str, dict[str, str]] = specs.read("machines")["parameter_types"]
    return names["opencl"].get(type_name) or names["triton"].get(type_name)


@lru_cache(256)
def _contradicted(type_name: str, given: np.dtype[Any]) -> str | None:
    """The dtype that a pointer is declared to have, if an array of `given` plainly is something else."""
    match = _POINTER.fullmatch(type_name)
    if not match or match[1] in ("char", "uchar"):
        return None
    if not (wanted := _dtype_name(match[1] or match[2])):
        return None
    name = f"float{4 * given.itemsize}" if given.kind == "c" else given.name  # Two floats.
    if name in (wanted, "uint8", "int8") or name.startswith(("void", "bytes", "record")):
        return None
    declared, held = _number(wanted), _number(name)
    if held.is_integer:  # Raw bits, or the other signedness.
        fits = held.bits == declared.bits and (held.is_unsigned or declared.is_integer)
        fits |= held.bits < 8 and declared.is_integer
    else:  # Integers often carry floats' bits, and must where the language lacks the type.
        carries = declared.is_unsigned or name not in _NUMPYS_FLOATS
        fits = declared.is_integer and carries and held.bits <= declared.bits
    return None if fits else wanted


def _number(dtype_name: str) -> _Number:
    bits = re.search("[0-9]+", dtype_name)
    is_integer = dtype_name.startswith(("int", "uint", "bool"))
    return _Number(is_integer, dtype_name.startswith("uint"), int(bits[0]) if bits else 8)
