"""`like=` with block scales: one batch of instructions for each step along k."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emu.arrays import AnyArray, as_tiles
from emu.errors import EmuError
from emu.gemm.product import GemmArrays
from emu.isa.form import Form
from emu.matrix.call import ArrayCall
from emu.matrix.casts import convert


def multiply_scaled(
    form: Form,
    factors: tuple[AnyArray, AnyArray],
    scales: tuple[Any, Any],
    c: ArrayLike | None,
    out: AnyArray | None,
    threads: int | None,
) -> GemmArrays:
    operands = form.operands
    a, b = (convert(x.upper(), y, operands[x].format) for x, y in zip("ab", factors, strict=True))
    start = convert("C", 0 if c is None else c, operands["c"].format)
    product = GemmArrays(a, b, operands["d"].format.dtype, out, start)
    product.repeatable = False
    checked = checked_scales(form, factors, scales)
    tiles = {role: as_tiles(x, operands[role].shape, fill=1) for role, x in checked.items()}
    tiles |= {"a": as_tiles(a, (form.m, form.k)), "b": as_tiles(b, (form.k, form.n))}
    m, n = len(a), b.shape[1]
    d, call = as_tiles(np.broadcast_to(start, (m, n)), (form.m, form.n)), ArrayCall(form)
    for step in range(len(tiles["b"]) if d.size else 0):
        rows, scale_a = (tiles[role][:, step, None] for role in ("a", "scale_a"))
        inputs = rows, tiles["b"][step], d, None, scale_a, tiles["scale_b"][step]
        d = call.run(inputs, "auto", {}, threads)
    whole = d.swapaxes(1, 2).reshape(len(d) * form.m, d.shape[1] * form.n)
    product.target[...] = whole[:m, :n]
    return product


def checked_scales(
    form: Form, factors: tuple[AnyArray, AnyArray], scales: tuple[Any, Any]
) -> dict[str, AnyArray]:
    """The scales of a whole product, by role and in the instruction's types."""
    if not form.scaled:
        raise EmuError(f"{form} has no block scales. Pass a block-scaled instruction as like=.")
    if any(x.ndim != 2 for x in factors) or any(x is None for x in scales):
        raise EmuError("A block-scaled product takes two matrices, and both scale_a and scale_b.")
    (m, k), (_, n) = (x.shape for x in factors)
    block = form.k // form.operands["scale_a"].shape[-1]
    shapes, arrays = {"scale_a": (m, -(-k // block)), "scale_b": (-(-k // block), n)}, {}
    for (role, shape), given in zip(shapes.items(), scales, strict=True):
        arrays[role] = convert(role, given, form.operands[role].format)
        if arrays[role].shape != shape:
            raise EmuError(
                f"{role} has shape {arrays[role].shape}, but {form} has a scale for each {block} k. "
                f"Pass one of shape {shape}."
            )
    return arrays
