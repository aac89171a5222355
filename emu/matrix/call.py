"""`op(a, b, c)`: checks the arrays, and runs the form's kernel over them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from emu import checks
from emu.arrays import AnyArray, allocate, as_numpy, is_tensor, within_memory
from emu.errors import EmuError, nearest, shorten
from emu.isa.decode import label
from emu.isa.form import INPUTS, Form, Modifiers, check_arithmetic
from emu.matrix.casts import as_array, as_matrices, check_index, convert, is_unsigned
from emu.matrix.path import scalar_forced
from emu.matrix.sparsity import compress
from emu.matrix.tile import Storage, Tile

if TYPE_CHECKING:
    from emu.jit.repeats import KnownCalls
    from emu.matrix.batch import Batch

_BITS = {"neg", "neg_lo", "neg_hi"}
_LABELS = tuple(map(label, INPUTS))

Inputs = tuple[Any, ...]  # In the order of INPUTS, with None for what is absent.
Keywords = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class _Prepared:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    batch: "Batch"
    converted: tuple[str, ...] = ()  # The roles whose type or order is not the kernel's.


class ArrayCall:
    """Remembers the calls that passed its checks, so that a repeat skips them."""

    def __init__(self, form: Form) -> None:
        self._form, self._tile_axes = form, len(form.operands["d"].shape)
        self._known: KnownCalls | None = None
        self._find: Callable[..., _Prepared | None] = lambda *_, **__: None

    def run(
        self, inputs: Inputs, arithmetic: str, keywords: Keywords, threads: int | None
    ) -> AnyArray:
        if threads is not None:
            threads = checks.thread_limit(threads)
        a, b, c, index, scale_a, scale_b = inputs
        if type(c) is not np.ndarray:
            c = self._zero_c if c is None else self._c(c)
        scalar = scalar_forced.get()
        if keywords:  # Unpacking takes time even when there are none.
            prepared = self._find(a, b, c, index, scale_a, scale_b, arithmetic, scalar, **keywords)
        else:
            prepared = self._find(a, b, c, index, scale_a, scale_b, arithmetic, scalar)
        if prepared is None:
            inputs = a, b, c, index, scale_a, scale_b
            if any(map(is_tensor, inputs)):  # As arrays they may be known.
                inputs = tuple(map(as_numpy, _LABELS, inputs))
                return self.run(inputs, arithmetic, keywords, threads)
            inputs, prepared = self._prepare(inputs, arithmetic, scalar, keywords)
            a, b, c, index, scale_a, scale_b = inputs
        elif prepared.converted:
            inputs = self._converted((a, b, c, index, scale_a, scale_b), prepared.converted)
            a, b, c, index, scale_a, scale_b = inputs
        if index is not None:
            check_index(index, self._form.sparsity, self._form.indices)
        d = np.empty(prepared.shape, prepared.dtype)
        prepared.batch.run((a, b, c, d, index, scale_a, scale_b), threads)
        return d

    def _c(self, given: Any) -> AnyArray:
        """One number fills it, and the default is 0."""
        c = as_array("C", 0 if given is None else given)
        return c if c.ndim else _filled_c(self._form, c.dtype, c.tobytes())

    @cached_property
    def _zero_c(self) -> AnyArray:
        return self._c(0)

    @within_memory
    def _prepare(
        self, inputs: Inputs, arithmetic: str, scalar: bool, keywords: Keywords
    ) -> tuple[Inputs, _Prepared]:
        from emu.jit.repeats import KnownCalls  # The catalogue works without loading LLVM.
        from emu.matrix.batch import Batch
        from emu.matrix.kernel import compile_tile

        if self._known is None:
            known = KnownCalls(__name__)
            self._known, self._key_of, self._find = known, *known.finder()
        form, checked = self._form, checked_keywords(keywords)
        check_arithmetic(arithmetic)
        given = dict(zip(INPUTS, inputs, strict=True))
        arrays = self.arrays(given)
        modifiers = self.modifiers(arrays, checked)
        moved = move_lanes(form, modifiers, arrays)
        ready, tile = tuple(map(arrays.get, INPUTS)), array_tile(form, modifiers, arithmetic)
        if (prepared := self._find(*ready, tile, scalar)) is None:
            d = allocate(self._result_shape(arrays), form.operands["d"].format.dtype)
            batch = Batch(compile_tile(tile, scalar), {**arrays, "d": d}, self._tile_axes)
            prepared = _Prepared(d.shape, d.dtype, batch)
            self._remember(prepared, *ready, tile, scalar)
        converted = tuple(role for role in arrays if arrays[role] is not given[role])
        # No later call may skip a check or a move of values, or trust a setting that can change.
        is_fixed = all(isinstance(x, int | tuple) for x in keywords.values())
        has_values_to_check = moved or any(
            x.format.is_part_of_dtype for x in form.operands.values()
        )
        if is_fixed and not has_values_to_check and all(_is_matrix(given[x]) for x in converted):
            repeat = replace(prepared, converted=converted)
            self._remember(repeat, *inputs, arithmetic, scalar, **keywords)
        return ready, prepared

    def _remember(self, prepared: _Prepared, /, *arguments: Any, **keywords: Any) -> None:
        assert self._known is not None
        held = (*arguments, *keywords, *keywords.values())
        self._known.remember(self._key_of(*arguments, **keywords), prepared, held)

    def _converted(self, inputs: Inputs, roles: tuple[str, ...]) -> Inputs:
        pairs = zip(INPUTS, inputs, strict=True)
        return tuple(self._matrices(role, x) if role in roles else x for role, x in pairs)

    def arrays(self, given: dict[str, Any]) -> dict[str, AnyArray]:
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

    def _matrices(self, role: str, value: Any) -> AnyArray:
        return _row_major(as_matrices(self._form, role, value), self._tile_axes)

    def modifiers(self, arrays: dict[str, AnyArray], keywords: Keywords) -> Modifiers:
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

    def _result_shape(self, arrays: dict[str, AnyArray]) -> tuple[int, ...]:
        batches = {label(role): array.shape[: -self._tile_axes] for role, array in arrays.items()}
        try:
            return (*np.broadcast_shapes(*batches.values()), *self._form.operands["d"].shape)
        except ValueError:
            listed = ", ".join(f"{name} {shape}" for name, shape in batches.items())
            raise EmuError(
                f"The batch axes do not broadcast: {listed}. Make their lengths equal, or 1."
            ) from None


@lru_cache(256)
def _filled_c(form: Form, dtype: np.dtype[Any], number: bytes) -> AnyArray:
    """The number comes as bytes, which tell -0 from 0."""
    accumulator, value = form.operands["c"], np.frombuffer(number, dtype).reshape(())
    c = np.full(accumulator.shape, convert("C", value, accumulator.format))
    c.flags.writeable = False
    return c


def _is_matrix(value: object) -> bool:
    return type(value) is np.ndarray and value.ndim > 0


@cache
def array_tile(form: Form, modifiers: Modifiers, arithmetic: str) -> Tile:
    storage = {role: Storage.in_array(operand) for role, operand in form.operands.items()}
    return Tile.of(form, storage, modifiers, arithmetic)


def _row_major(array: AnyArray, tile_axes: int) -> AnyArray:
    """Batch axes may keep any strides."""
    contiguous = array.size and array[(0,) * (array.ndim - tile_axes)].flags.c_contiguous
    return array if contiguous else np.ascontiguousarray(array)


def move_lanes(form: Form, modifiers: Modifiers, arrays: dict[str, AnyArray]) -> bool:
    """Replaces the operands that `cbsz` or `blgp` take from other lanes, and says if there are any."""
    sources = form.lane_sources(modifiers)
    for role, lanes in sources.items():
        array, operand = arrays[role], form.operands[role]
        layout, code_dtype = operand.layout, operand.format.code_dtype
        codes = layout.unpack(layout.pack(array.view(code_dtype))[..., lanes])
        arrays[role] = np.ascontiguousarray(codes.reshape(array.shape), code_dtype).view(
            array.dtype
        )
    return bool(sources)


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
