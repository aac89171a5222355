"""Checks of plain arguments, shared by every package."""

import math
import operator
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

from emu.errors import EmuError, one_of, shorten


def whole_number(name: str, value: Any, low: int, high: int | None = None) -> int:
    """`value` as an int, if it is one from `low` to `high` inclusive."""
    try:
        number = operator.index(value)
    except TypeError:
        raise EmuError(f"{name} must be an integer, not {shorten(repr(value))}.") from None
    if number < low or (high is not None and number > high):
        allowed = f"{low} or more" if high is None else f"from {low} to {high}"
        raise EmuError(f"{name} is {number}; it must be {allowed}.")
    return number


def thread_limit(threads: object) -> int | None:
    """None stands for every core."""
    return None if threads is None else whole_number("threads", threads, 1)


def flag(name: str, value: Any) -> bool:
    """A string such as "no" would count as true."""
    if getattr(value, "ndim", 0) or value not in (0, 1):
        raise EmuError(f"{name} must be True or False, not {shorten(repr(value))}.")
    return bool(value)


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise EmuError(f"{name} must be a string, not {type(value).__name__}.")
    return value


def optional_text(name: str, value: object) -> str | None:
    return None if value is None else text(name, value)


def sequence(name: str, value: object) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise EmuError(f"{name} must be a list or a tuple, not {type(value).__name__}.")
    return value


def amount(name: str, value: Any, wanted: str) -> None:
    """A finite number that is not negative."""
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise EmuError(f"{name} is {shorten(repr(value))}. Use {wanted}.")


def choice(name: str, value: object, choices: Collection[str]) -> str:
    """One of some names, which are in lower case. `value` may be in either."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise EmuError(f"{name} is {shorten(repr(value))}. Use {one_of(choices)}.")
    return value.lower()
