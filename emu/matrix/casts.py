"""Turns what a user passes into arrays of an operand's type, and never changes a value."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emu.arrays import AnyArray, as_ndarray
from emu.errors import EmuError
from emu.isa.decode import label
from emu.isa.form import SPARSITIES, Form
from emu.isa.formats import Format, codes_of, spell_dtype
from emu.jit.mode import in_default_mode

_WIDE = ("float32", "float64", "int32", "int64")
_WORTH_COMPILING = 4096  # Elements.


def as_array(name: str, value: ArrayLike) -> AnyArray:
    array = as_ndarray(name, value)
    if not _is_real(array.dtype):
        raise EmuError(f"{name} must hold real numbers, but its type is {array.dtype}.")
    return array


@cache
def _is_real(dtype: np.dtype[Any]) -> bool:
    return np.can_cast(dtype, np.float64, "same_kind")


def as_matrices(form: Form, role: str, value: ArrayLike, format: Format | None = None) -> AnyArray:
    """One of a form's operands, with any batch axes, in its own format unless another is given."""
    name, operand = label(role), form.operands[role]
    array, shape = as_array(name, value), operand.shape
    if array.shape[-len(shape) :] != shape:
        fix = (
            "Transpose it" if array.shape[-2:] == shape[:-3:-1] != shape[-2:] else "Pad or slice it"
        )
        if form.blocks > 1:
            fix = f"Its {form.blocks} blocks go on the axis before the rows"
        if form.sparse and role == "a":
            fix = "Pass the stored elements, which emu.compress takes from a full matrix"
        raise EmuError(
            f"{name} of {form} has shape {shape} after any batch axes, but the array has shape "
            f"{array.shape}. {fix}."
        )
    if role == "index":
        check_index(array, form.sparsity, form.indices)
    return convert(name, array, format or operand.format)


def as_registers(name: str, value: ArrayLike) -> NDArray[np.uint32]:
    words = as_array(name, value)
    if (
        words.dtype.kind not in "iu"
        or words.itemsize < 4
        or (words.itemsize > 4 and (words >> 32).any())
    ):
        raise EmuError(
            f"Registers are 32-bit words, but these are {words.dtype}. Use .view(np.uint32)."
        )
    return words.astype(np.uint32, copy=False)


def is_unsigned(array: AnyArray) -> bool:
    return array.dtype.kind == "u" or array.dtype.type.__name__ == "uint4"


def convert(name: str, value: ArrayLike, format: Format) -> AnyArray:
    """`value` in the format's dtype, or in its unsigned form if it has one and `value` is unsigned."""
    array = as_array(name, value)
    if format.unsigned_dtype and is_unsigned(array):
        format = format.as_unsigned()
    if format.bits == 1 and array.size and (array.min() < 0 or array.max() > 1):
        wrong = (array < 0) | (array > 1)
        raise EmuError(f"{place(name, wrong)} is {array[wrong][0]}, but b1 is 0 or 1.")
    if format.name == "ue4m3" and (wrong := widened(array) < 0).any():
        raise EmuError(f"{place(name, wrong)} is {array[wrong][0]}, but ue4m3 has no sign.")
    if array.dtype == format.dtype:
        return array
    _check_convertible(name, array.dtype, format)
    if array.size >= _WORTH_COMPILING:
        # The catalogue works without loading LLVM.
        from emu.matrix.narrowing import narrowed_exactly

        if (result := narrowed_exactly(array, format)) is not None:
            return result
    return _without_change(name, array, format)


def widened(array: AnyArray, wide: type[np.floating] = np.float64) -> AnyArray:
    """`astype` with no needless copy, and several times as fast for ml_dtypes' bytes."""
    if array.itemsize > 1 or not array.ndim:
        return array.astype(wide, copy=False)
    return _byte_values(array.dtype, np.dtype(wide)).take(codes_of(array))


@cache
@in_default_mode
def _byte_values(dtype: np.dtype[Any], wide: np.dtype[Any]) -> AnyArray:
    return np.arange(256, dtype=np.uint8).view(dtype).astype(wide)


def check_index(index: AnyArray, pattern: str, pairs: str = "any") -> None:
    """`pairs` says what the two indices of a chunk must be: "any", "distinct" or "rising"."""
    chunk, kept, unit = SPARSITIES[pattern]
    last = chunk // unit - 1
    if index.size and (index.max() > last or (index.dtype.kind != "u" and index.min() < 0)):
        wrong = (index < 0) | (index > last)
        raise EmuError(
            f"{place('index', wrong)} is {index[wrong][0]}, but it must be from 0 to {last}."
        )
    if unit > 1 and (wrong := index != index[..., ::unit].repeat(unit, axis=-1)).any():
        raise EmuError(
            f"{place('index', wrong)} differs from the one before it, but 4-bit elements go in "
            "pairs that share an index."
        )
    if pairs != "any" and kept > 1:
        chunks = np.ascontiguousarray(index, np.uint8).view(f"<u{kept}")  # Faster than slices.
        first, second = chunks & 3, (chunks >> (8 * unit)) & 3
        if (wrong := first >= second if pairs == "rising" else first == second).any():
            raise EmuError(
                f"The chunk at {place('index', wrong.repeat(kept, axis=-1))} has indices "
                f"{first[wrong][0]} and {second[wrong][0]}, which is undefined. Make them {pairs}."
            )


@cache
def _check_convertible(name: str, source: np.dtype[Any], format: Format) -> None:
    whole = "int" in source.name or source.name == "bool"
    if source.name in (*_WIDE, format.dtype_name) or (whole and format.is_integer):
        return
    if not whole and format.dtype_name in _WIDE[:2]:
        return
    target = spell_dtype(format.dtype_name)
    raw = f", or .view({target}) if it holds raw bits" if source.itemsize == format.itemsize else ""
    dialects = {
        source.name.removesuffix("uz").removesuffix("fn"),
        format.dtype_name.removesuffix("uz").removesuffix("fn"),
    }
    if len(dialects) == 1:
        expected = "OCP" if format.has_negative_zero else "FNUZ"
        raise EmuError(
            f"{name} is {source.name}, but this target's 8-bit floats are {expected}: "
            f"{format.dtype_name}. The same bits differ by a factor of two. Convert the values, with "
            f".astype(np.float32).astype({target})."
        )
    raise EmuError(
        f"{name} is {source.name}, but the instruction takes {format.dtype_name} there, and "
        f"{source.name} never converts by itself. Use .astype({target}) to convert its values{raw}."
    )


@in_default_mode
def _without_change(name: str, array: AnyArray, format: Format) -> AnyArray:
    if array.dtype.kind == "V":
        array = array.astype(np.float32)  # ml_dtypes has no casts between some of its own types.
    with np.errstate(all="ignore"):
        result = array.astype(format.dtype)
        are_floats = array.dtype.kind == "f" and not format.is_integer
        if are_floats and result.astype(array.dtype).tobytes() == array.tobytes():
            return result
        back = result.astype(np.float64)
        changed = (back != array) & ~((back != back) & (array != array))
        if array.dtype.kind in "iu" and array.itemsize == 8:  # Comparing went through float64.
            changed |= back.astype(array.dtype) != array
    if changed.any():
        cast = (
            f".astype({spell_dtype(format.dtype_name)})"
            if array.ndim
            else f"{spell_dtype(format.dtype_name)}({array})"
        )
        fix = f"Use {cast} if that is intended"
        if format.unsigned_dtype and format.signed:
            fix += f", or .astype({spell_dtype(format.unsigned_dtype)}) for unsigned values"
        raise EmuError(
            f"{place(name, changed)} is {array[changed][0]}, which {format.dtype_name} cannot "
            f"hold: it would become {back[changed][0]:.10g}. {fix}."
        )
    return result


def place(name: str, wrong: NDArray[np.bool_]) -> str:
    """Names the first wrong element."""
    index = np.unravel_index(wrong.argmax(), wrong.shape)
    return f"{name}[{', '.join(map(str, index))}]" if index else name
