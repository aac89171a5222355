"""`emu.compare`: one product on many targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emu import checks
from emu.arrays import AnyArray
from emu.errors import EmuError
from emu.gemm.like import multiply_like
from emu.isa.catalogue import dense_form, warp_group_form
from emu.isa.form import Form
from emu.isa.targets import families, find_target
from emu.jit.mode import in_default_mode
from emu.matrix.casts import as_array
from emu.views.comparison import Comparison

FORMATS = ("f16", "bf16", "fp8", "bf8", "tf32", "f32", "f64")
_MOST_PRODUCTS = 64**3  # The exact answer takes some microseconds for each.

# Two large products cancel, so what is left shows which bits of the small ones a device kept.
# Every format holds these values.
_EXAMPLE = (
    [128, 1.25, -1 / 16, 3 / 128, -128, 1 / 16, 3 / 64, 7 / 256],
    [128, 1 / 64, 7 / 128, 3 / 128, 128, 1, 1.25, 3 / 128],
    1,
)


@in_default_mode
def compare(
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    c: ArrayLike | None = None,
    *,
    targets: Sequence[str] = (),
    format: str = "f16",
) -> Comparison:
    """C + A @ B on each target, beside the exact answer.

    Each target runs its dense instruction of largest K, padded with zeros and chained over k.
    Hopper also runs `wgmma`, and Blackwell `tcgen05.mma`, which are listed if their results differ.

    Args:
        a: A list or a matrix. Without `a` and `b` it takes an example on which devices differ.
        b: A list of the same length, or a matrix.
        c: One number or a matrix.
        targets: Names of targets, by default all that take `format`.
        format: Of A and B: "f16", "bf16", "fp8", "bf8", "tf32", "f32" or "f64".

    Raises:
        EmuError: The shapes do not match, there are over 262,144 products, the format cannot hold a
            value, or a named target lacks the format.
    """
    format = checks.choice("format", format, FORMATS)
    if a is None and b is None:
        a, b, c = *_EXAMPLE[:2], _EXAMPLE[2] if c is None else c
    if a is None or b is None:
        raise EmuError("A product needs both A and B. Give both, or neither for an example.")
    inputs = _matrices(as_array("A", a), as_array("B", b), as_array("C", 0 if c is None else c))
    results, skipped = {}, []
    names: Any = () if targets is None else targets
    targets = list(names) if np.iterable(names) and not isinstance(names, str) else [names]
    for name in targets or families():
        target = find_target(name)
        is_xf32 = format == "tf32" and not target.is_nvidia
        try:
            own_name = "xf32" if is_xf32 else target.number_format(format).name
            form = dense_form(target, own_name, own_name)
        except EmuError:
            if targets:
                raise
            skipped.append(target.name)
            continue
        results[form] = _chained(form, inputs)
        wide = warp_group_form(target, *(form.operands[role].format.name for role in "ab"))
        if wide and wide.hardware != form.hardware:
            d = _chained(wide, inputs)
            if d.tobytes() != results[form].tobytes():
                results[wide] = d
    return Comparison([x.astype(np.float64) for x in inputs], results, skipped)


def _matrices(a: AnyArray, b: AnyArray, c: AnyArray) -> list[AnyArray]:
    shapes = f"A has shape {a.shape}, B {b.shape} and C {c.shape}"
    a, b = np.atleast_2d(a), b.reshape(-1, 1) if b.ndim < 2 else b
    fitting = a.ndim == b.ndim == 2 and a.shape[1] == len(b) and a.size and b.size
    if not fitting or (c.size != 1 and c.shape != (len(a), b.shape[1])):
        raise EmuError(
            f"{shapes}. Give two lists of one length or matrices M x K and K x N, and as C one "
            "number or M x N."
        )
    if a.size * b.shape[1] > _MOST_PRODUCTS:
        raise EmuError(
            f"{shapes}, but the exact answer is worked out for at most {_MOST_PRODUCTS:,} "
            "products. Take fewer rows or columns."
        )
    return [a, b, np.broadcast_to(c.reshape(()) if c.size == 1 else c, (len(a), b.shape[1]))]


def _chained(form: Form, inputs: Sequence[AnyArray]) -> AnyArray:
    a, b, c = inputs
    try:
        return multiply_like(form, None, (a, b), c, out=None, threads=1).target
    except EmuError as error:
        raise EmuError(f"On {form.target.name}, {error}") from None
