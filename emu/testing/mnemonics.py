"""The right registers, given to another instruction."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from emu.isa.form import Form, Modifiers
from emu.isa.formats import Format, codes_of
from emu.testing.bounds import Array
from emu.testing.case import Case
from emu.testing.relatives import forms_with_same_registers
from emu.testing.suspects import Suspect, Suspects


def other_instructions(case: Case) -> Suspects:
    for other in forms_with_same_registers(case.form):
        if not (case.chained and other.blocks > 1):
            text = f"The result is that of {other.name} on the same registers."
            yield Suspect("wrong instruction", text, lambda _: None, partial(_fits, other))


def _fits(other: Form, case: Case, got: Array, known: Array | bool) -> bool:
    """Compares in the other's elements, since its roundings may lie anywhere in this one's bits."""
    own = case.form
    dtype = own.operands["d"].format.dtype
    codes = codes_of(got.astype(dtype))
    result = _reread(own, other, "d", codes).astype(np.float64)
    # A NaN may have lost its bits on the way here, and a ragged tile's padding never had any.
    is_lost = ~np.broadcast_to(known, got.shape) | np.isnan(got)
    is_judged = codes_of(_reread(own, other, "d", (is_lost * ~codes.dtype.type(0)))) == 0
    if 2 * np.isnan(got).sum() > got.size:
        return False
    arrays = {role: _reread(own, other, role, codes_of(x)) for role, x in case.arrays.items()}
    summation = case.summation._replace(
        form=other, arithmetic="auto", saturates=other.model("auto").clamp
    )
    base = replace(case, summation=summation, arrays=arrays, modifiers=Modifiers(), keywords={})
    for a, b in product(*(_signs(other.operands[x].format, arrays[x]) for x in "ab")):
        expectation = base.having(a=a, b=b).expectation
        # Where the other's result could be anything, a fit says nothing.
        is_sharp = expectation.bound <= np.abs(expectation.value) / 4
        if (
            not (expectation.wrong(result) & is_judged).any()
            and (is_sharp & is_judged).sum() > is_judged.sum() / 4
        ):
            return True
    return False


def _reread(own: Form, other: Form, role: str, codes: Array) -> Array:
    written, read = own.operands[role], other.operands[role]
    words = written.layout.pack(codes.astype(written.format.code_dtype))
    first_copy: Array = read.layout.unpack(words).take(0, axis=-1 - len(read.shape))
    return first_copy.astype(read.format.code_dtype).view(read.format.dtype)


def _signs(format: Format, array: Array) -> list[Array]:
    """AMD's integer forms take each factor's sign from a modifier."""
    return [array, array.view(format.as_unsigned().dtype)] if format.unsigned_dtype else [array]
