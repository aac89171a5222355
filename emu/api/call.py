"""`op(a, b, c)`: checks the arrays, and runs the form's kernel over them."""

from collections.abc import Callable, Hashable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.api.casts import as_array, as_matrices, check_index, convert, is_unsigned
from emu.api.sparsity import compress
from emu.errors import EmuError, shorten
from emu.isa.decode import label
from emu.isa.form import Form, Modifiers, check_arithmetic
from emu.matrix.path import scalar_forced
from emu.matrix.tile import Storage, Tile

_INPUTS = ("a", "b", "c", "index", "scale_a", "scale_b")
_MOST_PREPARED = 256

Inputs = tuple[Any, ...]  # In the order of _INPUTS, with None for what is absent.
Settings = tuple[Any, Any, Any, Any]  # clamp, neg_lo, neg_hi and arithmetic, as a user gave them.


class _Prepared(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    batch: Callable[[tuple[NDArray[Any], ...]], None]


class MatrixCall:
    """Remembers the types, shapes and strides that passed its checks, so a repeat skips them."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._prepared: dict[Hashable, _Prepared] = {}

    def run(self, inputs: Inputs, settings: Settings) -> NDArray[Any]:
        scalar = scalar_forced.get()
        if inputs[2] is None:
            inputs = (*inputs[:2], self._zero_c, *inputs[3:])
        try:
            prepared = self._prepared.get(_signature(inputs, settings, scalar))
        except TypeError:  # A setting is a list.
            prepared = None
        if prepared is None:
            inputs, prepared = self._prepare(inputs, settings, scalar)
        a, b, c, index, scale_a, scale_b = inputs
        if index is not None:
            check_index(index)
        shape, dtype, batch = prepared
        d = np.empty(shape, dtype)
        batch((a, b, c, d, index, scale_a, scale_b))
        return d

    @cached_property
    def _zero_c(self) -> NDArray[Any]:
        accumulator = self._form.operands["c"]
        return np.zeros(accumulator.layout.shape, accumulator.format.dtype)

    def _prepare(
        self, inputs: Inputs, settings: Settings, scalar: bool
    ) -> tuple[Inputs, _Prepared]:
        from emu.matrix.batch import Batch  # The catalogue works without loading LLVM.
        from emu.matrix.kernel import compile_tile

        clamp, neg_lo, neg_hi, arithmetic = settings
        check_arithmetic(arithmetic)
        settings = bool(clamp), _bits("neg_lo", neg_lo), _bits("neg_hi", neg_hi), arithmetic
        arrays = self._arrays(dict(zip(_INPUTS, inputs, strict=True)))
        inputs = tuple(arrays.get(role) for role in _INPUTS)
        signature = _signature(inputs, settings, scalar)
        prepared = self._prepared.get(signature)
        if prepared is None:
            tile = _tile(self._form, self._modifiers(arrays, *settings[:3]), arithmetic)
            d = np.empty(self._result_shape(arrays), self._form.operands["d"].format.dtype)
            batch = Batch(compile_tile(tile, scalar), {**arrays, "d": d})
            if len(self._prepared) >= _MOST_PREPARED:
                self._prepared.clear()
            prepared = self._prepared[signature] = _Prepared(d.shape, d.dtype, batch.run)
        return inputs, prepared

    def _arrays(self, given: dict[str, Any]) -> dict[str, NDArray[Any]]:
        form = self._form
        c = as_array("C", given["c"])
        if c.ndim == 0:
            accumulator = form.operands["c"]
            c = np.full(accumulator.layout.shape, convert("C", c, accumulator.format))
        given["c"] = c
        if form.sparse and given["index"] is None:
            full = as_array("A", given["a"])
            if full.shape[-2:] != (form.m, form.k):
                raise EmuError(
                    f"{form} takes a full 2:4 matrix of shape {(form.m, form.k)} as A, or its stored "
                    f"elements with index=. The array has shape {full.shape} and no index."
                )
            given["a"], given["index"] = compress(full)
        for role, value in given.items():
            if value is None and role in form.operands:
                raise EmuError(f"{form} needs {label(role)}. Pass it as `{role}`.")
            if value is not None and role not in form.operands:
                raise EmuError(f"{form} has no {role} operand. Leave it out.")
        present = [role for role in _INPUTS if role in form.operands]
        return {role: _row_major(as_matrices(form, role, given[role])) for role in present}

    def _modifiers(
        self, arrays: dict[str, NDArray[Any]], clamp: bool, *negations: tuple[int, ...]
    ) -> Modifiers:
        low, high = (
            "".join(x for x, bit in zip("abc", bits, strict=False) if bit) for bits in negations
        )
        if self._form.integer:
            if low:
                raise EmuError("In a call, signedness follows the arrays' dtypes. Drop neg_lo.")
            low = "".join(role for role in "ab" if not is_unsigned(arrays[role]))
        modifiers = Modifiers(low, high, clamp)
        self._form.check(modifiers)
        return modifiers

    def _result_shape(self, arrays: dict[str, NDArray[Any]]) -> tuple[int, ...]:
        batches = {label(role): array.shape[:-2] for role, array in arrays.items()}
        try:
            return (*np.broadcast_shapes(*batches.values()), self._form.m, self._form.n)
        except ValueError:
            listed = ", ".join(f"{name} {shape}" for name, shape in batches.items())
            raise EmuError(
                f"The batch axes do not broadcast: {listed}. Make their lengths equal, or 1."
            ) from None


def _signature(inputs: Inputs, settings: Settings, scalar: bool) -> Hashable:
    """Only true arrays match, since compiled code reads their data pointers."""
    arrays = [(x.dtype, x.shape, x.strides) if type(x) is np.ndarray else x is None for x in inputs]
    return (*arrays, settings, scalar)


@cache
def _tile(form: Form, modifiers: Modifiers, arithmetic: str) -> Tile:
    storage = {role: Storage.in_array(operand) for role, operand in form.operands.items()}
    return Tile.of(form, storage, modifiers, arithmetic)


def _row_major(array: NDArray[Any]) -> NDArray[Any]:
    """Batch axes may keep any strides."""
    contiguous = array.strides[-2:] == (array.shape[-1] * array.itemsize, array.itemsize)
    return array if contiguous else np.ascontiguousarray(array)


def _bits(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or len(value) > 3 or any(x not in (0, 1) for x in value):
        raise EmuError(
            f"{name} takes a bit each for A, B and C, such as (0, 0, 1), not {shorten(value)}."
        )
    return tuple(value)
