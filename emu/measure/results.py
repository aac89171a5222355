"""Takes an arm's results, and compares them with the expected ones."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.arrays import AnyArray, as_ndarray, as_numpy, is_tensor
from emu.errors import EmuError, shorten
from emu.measure.arms import ArmArguments

ResultArrays = list[AnyArray]
EXACT: Final = "exact"
Tolerance = float | Literal["exact"] | None


class Effects(NamedTuple):
    """What one call gave, and the positions of the arguments that it changed or has as outputs."""

    result: ResultArrays
    written: frozenset[int]
    changed: frozenset[int]
    returned: bool


def memory_of(position: int, argument: Any) -> Any:
    """A CPU tensor as an array of the same memory. Any other tensor is for the arm alone."""
    if is_tensor(argument):
        with suppress(EmuError):
            return as_numpy("", argument, in_place=True)
        return argument
    return as_numpy(f"Argument {position}", argument)


@contextmanager
def restored(inputs: Sequence[ArmArguments]) -> Iterator[Callable[[], set[int]]]:
    """Undoes writes to the inputs' arrays. What it yields does so at once, and says where."""
    arrays = [
        (position, array, array.copy())
        for row in inputs
        for position, x in enumerate(row)
        if isinstance(array := memory_of(position, x), np.ndarray) and array.flags.writeable
    ]

    def restore() -> set[int]:
        changed = [
            (at, array, old) for at, array, old in arrays if array.tobytes() != old.tobytes()
        ]
        for _, array, old in changed:
            array[...] = old
        return {position for position, _, _ in changed}

    try:
        yield restore
    finally:
        restore()


def effects_of(
    arm: Callable[..., Any], arguments: ArmArguments, outputs: Sequence[int] = ()
) -> Effects:
    """The result is the arguments at the positions `outputs`, or without any what the arm returns."""
    with restored([arguments]) as restore:
        returned = arm(*arguments)
        if outputs:
            parts = tuple(memory_of(at, arguments[at]) for at in outputs)
        else:
            parts = (
                returned if isinstance(returned, tuple) else () if returned is None else (returned,)
            )
        result = [array for part in parts for array in _as_arrays(part)]
        changed = frozenset(restore())
        return Effects(result, frozenset(outputs) or changed, changed, returned is not None)


def misplaced_writes(written: frozenset[int], expected: frozenset[int]) -> str | None:
    """An arm that returns its result may do without an output argument, or use one as scratch."""
    if written - expected and expected - written:
        return f"it writes argument {min(written - expected)}, not {min(expected - written)}"
    return None


def mismatch(
    result: ResultArrays,
    expected: ResultArrays,
    tolerance: Tolerance,
    control: ResultArrays | None = None,
    where: Callable[[list[int]], str] = str,
) -> str | None:
    """Describes the first difference, if there is one.

    The default tolerance follows the types of `control`, so that no arm can widen its own.
    """
    if len(result) != len(expected):
        return f"it gives {len(result)} results, not {len(expected)}"
    for got, wanted, usual in zip(result, expected, control or result, strict=True):
        if got.shape != wanted.shape:
            return f"its result has shape {got.shape}, not {wanted.shape}"
        coarsest = max(usual, wanted, key=_epsilon)
        if tolerance is None and 0 < _epsilon(coarsest) < _epsilon(got):
            return (
                f"its result is {got.dtype}, which is narrower than {coarsest.dtype} (pass a "
                "tolerance if that is intended)"
            )
        if tolerance == EXACT and got.dtype != wanted.dtype and _epsilon(got) + _epsilon(wanted):
            return f"its result is {got.dtype}, so it cannot have the bits of {wanted.dtype}"
        allowed = _epsilon(coarsest) ** (2 / 3) if tolerance is None else tolerance
        if (wrong := _differences(got, wanted, allowed)).any():
            at = np.argwhere(wrong)[0].tolist()
            start = (
                f"{wrong.sum()} of {wrong.size} elements differ; at {where(at)} it has"
                if at
                else "it gives"
            )
            return f"{start} {with_bits(got[*at])}, not {with_bits(wanted[*at])}"
    return None


def with_bits(value: Any) -> str:
    """An element of an array. The bits follow a number, as they tell zeros and NaNs apart."""
    is_number = isinstance(value, np.generic) and re.search("float|int", value.dtype.name)
    if is_number and value.itemsize <= 8:
        return f"{value!s} ({int(value.view(f'u{value.itemsize}')):#0{2 + 2 * value.itemsize}x})"
    return shorten(value)


def corrupted(result: ResultArrays) -> ResultArrays:
    """The result of a deliberately wrong arm: one element is off."""
    copies = [array.copy() for array in result]
    array = next(array for array in reversed(copies) if array.size)
    if _is_inexact(array):
        value = _wide(array).flat[-1]
        change = (abs(value) + _typical(array) or 1) / 2
        array.flat[-1] = value - np.copysign(change, value.real) if np.isfinite(value) else 0
    else:
        array.flat[-1] = not array.flat[-1]
    return copies


def _as_arrays(value: Any) -> ResultArrays:
    """Copies of the arrays in a result. A mapping's keys and a ragged list's length come first."""
    if isinstance(value, Mapping):
        keys = sorted(value, key=repr)
        return [np.array(repr(keys)), *(x for key in keys for x in _as_arrays(value[key]))]
    if isinstance(value, list | tuple):
        with suppress(EmuError):
            if (array := as_ndarray("A result", value)).dtype != object:
                return [array]
        return [np.array(len(value)), *(x for part in value for x in _as_arrays(part))]
    return [as_ndarray("A result", value).copy()]


def _differences(
    got: AnyArray, wanted: AnyArray, tolerance: float | Literal["exact"]
) -> NDArray[np.bool_]:
    is_inexact = _is_inexact(got) or _is_inexact(wanted)
    if tolerance == EXACT:
        if got.dtype.kind == "c":
            return _other_bits(got.real, wanted.real) | _other_bits(got.imag, wanted.imag)
        if is_inexact:
            return _other_bits(got, wanted)
    elif is_inexact and got.dtype.kind not in "OSU" and wanted.dtype.kind not in "OSU":
        close = np.isclose(_wide(got), _wide(wanted), tolerance, tolerance * _typical(wanted), True)
        return np.asarray(~close)
    try:
        return np.asarray(got != wanted)
    except (ValueError, TypeError, RuntimeError) as error:
        raise EmuError(
            f"The results cannot be compared: {error} Return numbers or arrays, alone or in "
            "tuples, lists and dicts."
        ) from None


def _other_bits(got: AnyArray, wanted: AnyArray) -> NDArray[np.bool_]:
    """Any NaN is as good as another. Equal values have equal bits, but for the two zeros."""
    with np.errstate(invalid="ignore"):
        same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
        return np.asarray(~(same | (np.isnan(got) & np.isnan(wanted))))


def _is_inexact(array: AnyArray) -> bool:
    return "float" in array.dtype.name or "complex" in array.dtype.name


def _wide(array: AnyArray) -> AnyArray:
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _typical(array: AnyArray) -> float:
    """The size against which a sum that cancels is judged."""
    sizes = np.abs(_wide(array))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _epsilon(array: AnyArray) -> float:
    if not _is_inexact(array):
        return 0
    if issubclass(array.dtype.type, np.inexact):
        return float(np.finfo(array.dtype).eps)
    import ml_dtypes  # It is slow to import.

    return float(ml_dtypes.finfo(array.dtype).eps)
