"""`op(a, b, c)`: checks the arrays, and runs the form's kernel over them."""

from collections.abc import Hashable, Mapping
from dataclasses import fields
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu import checks
from emu.arrays import allocate, as_numpy, is_tensor, within_memory
from emu.errors import EmuError, nearest, shorten
from emu.isa.decode import label
from emu.isa.form import INPUTS, Form, Modifiers, OperandForm, check_arithmetic
from emu.matrix.casts import as_array, as_matrices, check_index, convert, is_unsigned
from emu.matrix.path import scalar_forced
from emu.matrix.sparsity import compress
from emu.matrix.tile import Storage, Tile

if TYPE_CHECKING:
    from emu.matrix.batch import Batch

_BITS = {"neg", "neg_lo", "neg_hi"}
_MOST_PREPARED = 256
_LABELS = tuple(map(label, INPUTS))

Inputs = tuple[Any, ...]  # In the order of INPUTS, with None for what is absent.
Keywords = Mapping[str, Any]


class _Prepared(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    batch: "Batch"
    converted: tuple[str, ...] = ()  # The roles whose type or order is not the kernel's.


class MatrixCall:
    """Remembers the types, shapes and strides that passed its checks, so a repeat skips them."""

    def __init__(self, form: Form) -> None:
        self._form, self._tile_axes = form, len(form.operands["d"].shape)
        self._has_single_bits = form.operands["a"].format.bits == 1  # Their values need a check.
        self._prepared: dict[Hashable, _Prepared] = {}
        self._latest: dict[Hashable, Any] = {}  # For each arithmetic and path, a _Prepared.

    def run(
        self, inputs: Inputs, arithmetic: str, keywords: Keywords, threads: int | None
    ) -> NDArray[Any]:
        threads = checks.thread_limit(threads)
        a, b, c, index, scale_a, scale_b = inputs
        if type(c) is not np.ndarray:
            c = self._c(c)
        is_plain = not keywords and type(arithmetic) is str
        latest = is_plain and self._latest.get((arithmetic, scalar_forced.get()))
        if latest and index is None:
            # Most calls are like the last, and native code sees that in a tenth of Python's time.
            d = np.empty(latest.shape, latest.dtype)
            if not latest.batch.attempt((a, b, c, d, index, scale_a, scale_b)):
                return d
        return self._run_any((a, b, c, index, scale_a, scale_b), arithmetic, keywords, threads)

    def _run_any(
        self, inputs: Inputs, arithmetic: str, keywords: Keywords, threads: int | None
    ) -> NDArray[Any]:
        scalar = scalar_forced.get()
        try:
            prepared = self._prepared.get(
                _signature(inputs, (arithmetic, scalar, *keywords.items()))
            )
        except TypeError:  # A keyword's value is a list.
            prepared = None
        if prepared is None and any(map(is_tensor, inputs)):  # As arrays they may be known.
            arrays = tuple(map(as_numpy, _LABELS, inputs))
            return self._run_any(arrays, arithmetic, keywords, threads)
        if prepared is None:
            inputs, prepared = self._prepare(inputs, arithmetic, scalar, checked_keywords(keywords))
        elif prepared.converted:
            inputs = tuple(
                self._matrices(role, x) if role in prepared.converted else x
                for role, x in zip(INPUTS, inputs, strict=True)
            )
        a, b, c, index, scale_a, scale_b = inputs
        if index is not None:
            check_index(index, self._form.sparsity, self._form.indices)
        d = np.empty(prepared.shape, prepared.dtype)
        prepared.batch.run((a, b, c, d, index, scale_a, scale_b), threads)
        if prepared.batch.attempt and not (keywords or self._has_single_bits):
            self._latest[arithmetic, scalar] = prepared
        return d

    def _c(self, given: Any) -> NDArray[Any]:
        """One number fills it, and the default is 0."""
        c = as_array("C", 0 if given is None else given)
        return c if c.ndim else _filled_c(self._form, c.dtype, c.tobytes())

    @within_memory
    def _prepare(
        self, inputs: Inputs, arithmetic: str, scalar: bool, keywords: Keywords
    ) -> tuple[Inputs, _Prepared]:
        from emu.matrix.batch import Batch  # The catalogue works without loading LLVM.
        from emu.matrix.kernel import compile_tile

        form = self._form
        check_arithmetic(arithmetic)
        given = dict(zip(INPUTS, inputs, strict=True))
        arrays = self.arrays(given)
        modifiers = self.modifiers(arrays, keywords)
        moved = form.lane_sources(modifiers)
        for role, lanes in moved.items():
            arrays[role] = with_lanes_moved(form.operands[role], arrays[role], lanes)
        ready = tuple(arrays.get(role) for role in INPUTS)
        settings = arithmetic, scalar, *keywords.items()
        signature = _signature(ready, settings)
        # Where the values are checked or moved first, no later call may skip that.
        is_repeatable = not (moved or self._has_single_bits)
        if not is_repeatable:
            signature = "never found by run", signature
        prepared = self._prepared.get(signature)
        if prepared is None:
            tile = array_tile(form, modifiers, arithmetic)
            d = allocate(self._result_shape(arrays), form.operands["d"].format.dtype)
            batch = Batch(compile_tile(tile, scalar), {**arrays, "d": d}, self._tile_axes)
            prepared = _Prepared(d.shape, d.dtype, batch)
            self._remember(signature, prepared)
        converted = tuple(role for role in arrays if arrays[role] is not given[role])
        if is_repeatable and converted and all(_is_matrix(given[role]) for role in converted):
            self._remember(_signature(inputs, settings), prepared._replace(converted=converted))
        return ready, prepared

    def _remember(self, signature: Hashable, prepared: _Prepared) -> None:
        if len(self._prepared) >= _MOST_PREPARED:
            self._prepared.clear()
        self._prepared[signature] = prepared

    def arrays(self, given: dict[str, Any]) -> dict[str, NDArray[Any]]:
        form = self._form
        given = given | {"c": self._c(given["c"])}
        if form.sparse and given["index"] is None:
            full = as_array("A", given["a"])
            if full.shape[-2:] != (form.m, form.k):
                raise EmuError(
                    f"{form} takes a full {form.sparsity} matrix of shape {(form.m, form.k)} as "
                    "A, or its stored "
                    f"elements with index=. The array has shape {full.shape} and no index."
                )
            given["a"], given["index"] = compress(full, form.sparsity)
        for role, value in given.items():
            if value is None and role in form.operands:
                raise EmuError(f"{form} needs {label(role)}. Pass it as `{role}`.")
            if value is not None and role not in form.operands:
                raise EmuError(f"{form} has no {role} operand. Leave it out.")
        return {role: self._matrices(role, given[role]) for role in INPUTS if role in form.operands}

    def _matrices(self, role: str, value: Any) -> NDArray[Any]:
        return _row_major(as_matrices(self._form, role, value), self._tile_axes)

    def modifiers(self, arrays: dict[str, NDArray[Any]], keywords: Keywords) -> Modifiers:
        values = dict(keywords)
        for name in values.keys() & _BITS:
            values[name] = "".join(x for x, bit in zip("abc", values[name], strict=False) if bit)
        values["clamp"] = bool(values.get("clamp"))
        if self._form.operands["a"].format.unsigned_dtype:
            if values.get("neg_lo"):
                raise EmuError("In a call, signedness follows the arrays' dtypes. Drop neg_lo.")
            values["neg_lo"] = "".join(role for role in "ab" if not is_unsigned(arrays[role]))
        modifiers = Modifiers(**values)
        self._form.check(modifiers)
        return modifiers

    def _result_shape(self, arrays: dict[str, NDArray[Any]]) -> tuple[int, ...]:
        batches = {label(role): array.shape[: -self._tile_axes] for role, array in arrays.items()}
        try:
            return (*np.broadcast_shapes(*batches.values()), *self._form.operands["d"].shape)
        except ValueError:
            listed = ", ".join(f"{name} {shape}" for name, shape in batches.items())
            raise EmuError(
                f"The batch axes do not broadcast: {listed}. Make their lengths equal, or 1."
            ) from None


@lru_cache(_MOST_PREPARED)
def _filled_c(form: Form, dtype: np.dtype[Any], number: bytes) -> NDArray[Any]:
    """The number comes as bytes, which tell -0 from 0."""
    accumulator, value = form.operands["c"], np.frombuffer(number, dtype).reshape(())
    c = np.full(accumulator.shape, convert("C", value, accumulator.format))
    c.flags.writeable = False
    return c


def _is_matrix(value: object) -> bool:
    return type(value) is np.ndarray and value.ndim > 0


def _signature(inputs: Inputs, settings: Hashable) -> Hashable:
    """Only true arrays match, since compiled code reads their data pointers."""
    arrays = [(x.dtype, x.shape, x.strides) if type(x) is np.ndarray else x is None for x in inputs]
    return (*arrays, settings)


@cache
def array_tile(form: Form, modifiers: Modifiers, arithmetic: str) -> Tile:
    storage = {role: Storage.in_array(operand) for role, operand in form.operands.items()}
    return Tile.of(form, storage, modifiers, arithmetic)


def _row_major(array: NDArray[Any], tile_axes: int) -> NDArray[Any]:
    """Batch axes may keep any strides."""
    contiguous = array.size and array[(0,) * (array.ndim - tile_axes)].flags.c_contiguous
    return array if contiguous else np.ascontiguousarray(array)


def with_lanes_moved(
    operand: OperandForm, array: NDArray[Any], lanes: tuple[int, ...]
) -> NDArray[Any]:
    layout, code_dtype = operand.layout, operand.format.code_dtype
    codes = layout.unpack(layout.pack(array.view(code_dtype))[..., lanes])
    return np.ascontiguousarray(codes.reshape(array.shape), code_dtype).view(array.dtype)


def checked_keywords(keywords: Keywords) -> Keywords:
    checked: dict[str, Any] = {}
    names = [field.name for field in fields(Modifiers)]
    for name, value in keywords.items():
        if name not in names:
            raise EmuError(
                f"A call has no keyword {name}.{nearest(name, names)} Options such as a_format "
                "go to emu.instruction."
            )
        if name not in _BITS:
            number = bool(value) if isinstance(value, np.bool_) else value
            checked[name] = checks.whole_number(name, number, 0, 1 if name == "clamp" else None)
        elif (
            isinstance(value, list | tuple) and len(value) <= 3 and all(x in (0, 1) for x in value)
        ):
            checked[name] = tuple(value)
        else:
            raise EmuError(
                f"{name} takes a bit each for A, B and C, such as (0, 0, 1), not {shorten(value)}."
            )
    return checked
