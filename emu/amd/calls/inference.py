"""The types of a function that has no signature, from a call's arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emu.amd.calls.call import Addresses
from emu.amd.calls.signature import Field, Formal, ValueType, field_of
from emu.arrays import as_numpy
from emu.errors import EmuError, shorten


def typed(value: Any) -> Any:
    """Python's numbers have 32 bits."""
    if isinstance(value, tuple):
        return tuple(map(typed, value))
    is_plain_float = isinstance(value, float) and not isinstance(value, np.generic)
    return np.float32(value) if is_plain_float else value


def formals_of(arguments: Sequence[Any]) -> tuple[Formal, ...]:
    return tuple(_formal(f"argument {n}", x) for n, x in enumerate(arguments))


def _formal(name: str, value: Any) -> Formal:
    """Narrow integers are extended as C has it, which suits a function that does not expect that too."""
    type = _type_of(name, value)
    is_integer = isinstance(type, Field) and not type.length and type.kind in ("int", "uint")
    extension = "signext" if isinstance(type, Field) and type.kind == "int" else "zeroext"
    return Formal(type, attributes=(extension,) if is_integer else ())


def _type_of(name: str, value: Any) -> ValueType:
    if isinstance(value, tuple):
        return tuple(_type_of(f"member {n} of {name}", x) for n, x in enumerate(value))
    if value is None or isinstance(value, Addresses):
        return Field("pointer", 64)
    value = as_numpy(name, value)
    if isinstance(value, int):
        return Field("uint", 1) if isinstance(value, bool) else Field("int", 32)
    if not isinstance(value, np.ndarray | np.generic):
        raise EmuError(
            f"{name} is {type(value).__name__}, which does not show its type. Pass a numpy array."
        )
    return field_of(name, value.dtype, value.shape[1:])


def result_type(returns: Any) -> ValueType:
    if isinstance(returns, tuple):
        return tuple(map(result_type, returns))
    try:
        dtype = np.dtype(returns)
    except (TypeError, ValueError):
        raise EmuError(
            f"returns has {shorten(repr(returns))}, which is no dtype. Pass one such as np.float32, "
            'or "4f4" for a vector, or a tuple of them.'
        ) from None
    return field_of("The result", dtype.base, dtype.shape)
