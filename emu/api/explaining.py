"""`op.explain`: checks its inputs as a call does, or makes some up, and traces one output."""

from typing import Any

import numpy as np

from emu.api.operand import Operand
from emu.arrays import AnyArray
from emu.errors import EmuError
from emu.isa.decode import label
from emu.isa.form import SPARSITIES, Form, check_arithmetic
from emu.jit.mode import in_default_mode
from emu.matrix.call import ArrayCall, Keywords, array_tile, checked_keywords, move_lanes
from emu.matrix.casts import as_array, convert
from emu.views.explanation import Explanation
from emu.views.places import Places


@in_default_mode
def explain(
    form: Form,
    given: dict[str, Any],
    output: tuple[int, int, int],
    arithmetic: str,
    keywords: Keywords,
) -> Explanation:
    """`output` is a row, a column and a block."""
    check_arithmetic(arithmetic)
    call, keywords = ArrayCall(form), checked_keywords(keywords)
    element = Places(form).element("d", *output)
    if built_in := given["a"] is None and given["b"] is None:
        example = _example(form, bool(keywords.get("clamp")))
        given = {role: example.get(role) if x is None else x for role, x in given.items()}
    arrays = call.arrays(_completed(form, given))
    for role, array in arrays.items():
        if array.ndim != len(element):
            raise EmuError(
                f"{label(role)} has shape {array.shape}, but an explanation follows one "
                f"product. Pick one of shape {form.operands[role].shape} from the batch."
            )
    modifiers = call.modifiers(arrays, keywords)
    move_lanes(form, modifiers, arrays)
    tile = array_tile(form, modifiers, arithmetic)
    explanation = Explanation(Places(form, modifiers), tile, arrays, element)
    explanation.built_in = built_in
    return explanation


def _completed(form: Form, given: dict[str, Any]) -> dict[str, Any]:
    """Lists become every row of A and every column of B, and one number every scale."""
    inputs = dict(given)
    for role, value in inputs.items():
        if value is None or role == "c" or role not in form.operands:
            continue
        line, shape = as_array(label(role), value), form.operands[role].shape
        if line.ndim > 1:
            continue
        if role == "a" and inputs["index"] is None:
            shape = (*shape[:-1], form.k)
        is_column = role in ("b", "scale_b")
        length = shape[-2 if is_column else -1]
        if line.size > length:
            raise EmuError(
                f"{label(role)} has {line.size} numbers, but {form} takes at most {length} along k. "
                "Drop some."
            )
        padded = np.zeros(length, line.dtype)
        if role == "index":  # The first columns of each chunk, which every form allows.
            _, kept, unit = SPARSITIES[form.sparsity]
            padded[:] = np.arange(length) % kept // unit
        elif role.startswith("scale") and line.size:
            padded[:] = line.flat[-1]
        padded[: line.size] = line
        inputs[role] = np.broadcast_to(padded[:, None] if is_column else padded, shape)
    return inputs


def _example(form: Form, clamp: bool) -> dict[str, AnyArray]:
    """Both signs and several binades, so that bits are lost. A clamped sum starts at the limit."""
    rng = np.random.default_rng(0)
    inputs = {role: Operand(form, role).random(rng) for role in form.operands if role != "d"}
    for role in "ab":
        format = form.operands[role].format
        if format.exponent_bits >= 4:
            binades = rng.integers(-6, 4, inputs[role].shape)
            inputs[role] = (inputs[role].astype(float) * 2.0**binades).astype(format.dtype)
    if form.integer and (clamp or form.model("auto").clamp):
        limits = np.iinfo(inputs["c"].dtype)
        edges = np.where(inputs["c"] < 0, limits.min, limits.max)
        inputs["c"] = convert("C", edges, form.operands["c"].format)
    return inputs
