"""`assert_gemm`: a whole product."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from emu.api.instruction import Instruction, instruction_of
from emu.api.matmul import form_like, matmul
from emu.arrays import AnyArray, as_tiles
from emu.errors import EmuError
from emu.gemm.scaled import checked_scales
from emu.isa.form import Form
from emu.isa.formats import Format, number_format
from emu.jit.mode import in_default_mode
from emu.matrix.casts import as_array, convert
from emu.matrix.sparsity import compress
from emu.testing import edges, report
from emu.testing.acceptance import Judgement, cannot_tell, judge, step_of
from emu.testing.bounds import Summation, differing_bits
from emu.testing.case import Case
from emu.testing.diagnosis import conclusion, diagnose, is_settled, reproduces
from emu.testing.mistakes import Mistake
from emu.testing.report import element, failure
from emu.testing.values import in_other_dialect

_MOST_TILES, _LEAST_CHANGED = 64, 16


@in_default_mode
def assert_gemm(
    d: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    like: Instruction | str = "gfx1201",
    exact: bool = False,
    *,
    c: ArrayLike | None = None,
    k_order: Sequence[int] | str | None = None,
    scale_a: ArrayLike | None = None,
    scale_b: ArrayLike | None = None,
) -> None:
    """Checks that `d` is c + a @ b as the instruction or target `like` sums it, in any order of k.

    Args:
        d: The result to check. One of a narrower float type may be rounded once more.
        a: The left factor, [..., M, K].
        b: The right factor, [..., K, N].
        like: An instruction or a target, as for `emu.matmul`.
        exact: Asks for the bits of `emu.matmul(a, b, like=like)`, in ascending order of k or in a
            known compiler's.
        c: The addend, which broadcasts to the result.
        k_order: With `exact`, the only order that passes.
        scale_a: With a block-scaled `like`, A's scales as [M, blocks of k].
        scale_b: B's scales, as [blocks of k, N].

    Raises:
        AssertionError: `d` is wrong.
        EmuError: The inputs do not go together, or rounding could hide a lost K step on these
            inputs.
    """
    __tracebackhide__ = True
    if k_order is not None and not exact:
        raise EmuError("k_order matters only to the last bits. Add exact=True, or leave it out.")
    got = as_array("D", d)
    with np.errstate(all="ignore"):
        factors = as_array("A", a), as_array("B", b)
        try:
            case, shape = _whole_case(got, *factors, c, like, (scale_a, scale_b))
        except EmuError:
            _check_dialect(got, factors, c, like, (scale_a, scale_b))
            raise
        if got.shape != shape:
            text = f"D has shape {got.shape}, but A @ B has shape {shape}."
            is_transposed = got.shape == (*shape[:-2], *shape[:-3:-1])
            raise failure(f"output map: {text} It is transposed." if is_transposed else text)
        if exact:
            expected, wrong = _closest_bits(case, got, k_order)
            if wrong.any():
                raise _explained(judge(case, got.astype(np.float64)), got, (expected, wrong))
            return
        judgement = judge(case, got.astype(np.float64))
        if judgement.passes:
            return
        if _has_own_bits(case, got):
            if not (judgement.is_random and _loses_steps(case, got)):
                return
        elif judgement.fails:
            raise _explained(judgement, got)
        raise cannot_tell(case)


def _has_own_bits(case: Case, got: AnyArray) -> bool:
    if case.expectation.wrong(got.astype(np.float64)).any():
        return False
    try:
        return not _closest_bits(case, got, None)[1].any()
    except EmuError:  # The form has no chain, or A is not sparse.
        return False


def _loses_steps(case: Case, got: AnyArray) -> bool:
    """Whether the device's result hardly changes without its first or its last K step."""
    a, step = case.arrays["a"], step_of(case)
    for ks in (slice(step), slice(-step, None)):
        short = a.copy()
        short[..., ks] = 0
        changed = _closest_bits(case.having(a=short), got, None)[1].sum()
        if case.terms.a[..., ks].any() and changed < min(_LEAST_CHANGED, got.size / 2):
            return True
    return False


def _check_dialect(
    got: AnyArray,
    factors: tuple[AnyArray, AnyArray],
    c: ArrayLike | None,
    like: object,
    scales: tuple[Any, Any],
) -> None:
    """Factors in the other 8-bit dialect are rejected, unless D shows that their bits were used."""
    __tracebackhide__ = True
    viewed = [in_other_dialect(x) for x in factors]
    for a, b in ((viewed[0], viewed[1]), (viewed[0], factors[1]), (factors[0], viewed[1])):
        with suppress(EmuError):
            case, shape = _whole_case(got, a, b, c, like, scales)
            if got.shape == shape and judge(case, got.astype(np.float64)).passes:
                role, given = ("a", factors[0]) if a is not factors[0] else ("b", factors[1])
                raise report.misread_dialect(case.form, role, given) from None


def _whole_case(
    got: AnyArray,
    a: AnyArray,
    b: AnyArray,
    c: ArrayLike | None,
    like: object,
    scales: tuple[Any, Any],
) -> tuple[Case, tuple[int, ...]]:
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        raise EmuError(f"A is {a.shape} and B is {b.shape}. Pass [..., M, K] and [..., K, N].")
    form = form_like(like, a.dtype, b.dtype)
    given = {"a": a, "b": b, "c": 0 if c is None else c}
    arrays = {x: convert(x.upper(), given[x], form.operands[x].format) for x in given}
    is_scaled = form.scaled or any(x is not None for x in scales)
    of_scales = checked_scales(form, (a, b), scales) if is_scaled else {}
    try:
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        np.broadcast_to(arrays["c"], shape)
    except ValueError:
        shapes = ", ".join(f"{role.upper()} {x.shape}" for role, x in arrays.items())
        raise EmuError(f"{shapes} do not broadcast. Make their lengths equal, or 1.") from None
    summation = Summation(form, "auto", form.model("auto").clamp, _stored(form, got))
    return Case(summation, arrays | of_scales), shape


def _stored(form: Form, got: AnyArray) -> Format | None:
    """The type that a kernel cast its sums to, if it did."""
    for format in map(number_format, ("f16", "bf16", "f32")):
        if got.dtype.name == format.dtype_name and format.bits < form.operands["d"].format.bits:
            return None if form.integer else format
    return None


def _closest_bits(
    case: Case, got: AnyArray, k_order: Sequence[int] | str | None
) -> tuple[AnyArray, AnyArray]:
    form, arrays, orders = case.form, dict[str, Any](case.arrays), [k_order]
    if k_order is None and not (form.sparse or form.scaled or form.target.is_nvidia):
        orders.append("triton")  # IREE's order is the same.
    tried = []
    for order in orders:
        expected = matmul(**arrays, like=instruction_of(form), k_order=order)
        expected = expected.astype(got.dtype) if case.summation.stored else expected
        tried.append((expected, differing_bits(got, expected)))
        if not tried[-1][1].any():
            break
    return min(tried, key=lambda pair: pair[1].sum())


# It takes thousands of small products, over which BLAS's threads mostly wait on a busy machine.
@threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]
def _explained(
    judgement: Judgement, got: AnyArray, bits: tuple[AnyArray, AnyArray] | None = None
) -> AssertionError:
    """`bits` are the result that `exact` asked for, and where D differs from it."""
    case, systematic = judgement.case, judgement.systematic
    lines = [f"Like {case.summation}:"]
    dtype = case.form.operands["d"].format.dtype
    expected, wrong = bits or (case.expectation.value.astype(dtype), judgement.wrong)
    if not wrong.any():
        return failure(*lines, *judgement.systematic_message)
    bound = None if bits else case.expectation.bound
    lines.append(report.first_mismatch(got, expected, wrong, bound))
    if bits and np.array_equal(got.astype(float), expected.astype(float), equal_nan=True):
        return failure(*lines, report.SAME_VALUES)
    if batch := wrong.shape[:-2]:
        at = np.unravel_index(wrong.sum(axis=(-2, -1)).argmax(), batch)
        lines.append(f"In {element('D', at)}:")
        shapes = {x: batch + case.arrays[x].shape[-2:] for x in "ab"} | {"c": wrong.shape}
        arrays = {x: np.broadcast_to(case.arrays[x], shape)[at] for x, shape in shapes.items()}
        case, got, wrong = replace(case, arrays=arrays), got[at], wrong[at]
        systematic = systematic if at == judgement.at else None

    values = got.astype(np.float64)
    if not judgement.fails:
        lines.append(report.WITHIN_ROUNDING)
    mistakes = edges.of_whole_matrix(case, values, wrong) if judgement.fails else []
    if not mistakes and systematic and systematic.kind:
        return failure(*lines, str(systematic))
    if not mistakes:
        mistakes, scope = _of_tiles(case, values, wrong)
        if is_settled(mistakes):
            lines.append(scope)
    if not mistakes and judgement.fails:
        mistakes = edges.exchanged_tiles(case, values, wrong)
    if not mistakes and systematic:
        lines.append(str(systematic))
    picture = "" if is_settled(mistakes) else report.drawing(wrong)
    return failure(*lines, *conclusion(mistakes), picture)


def _of_tiles(case: Case, got: AnyArray, wrong: AnyArray) -> tuple[list[Mistake], str]:
    """Diagnoses the worst tile, and keeps what holds for the other wrong ones too."""
    form = case.form
    m, n, k = form.m, form.n, form.k
    if form.blocks > 1 or form.scaled or not case.arrays["a"].size:
        return [], ""
    counts = as_tiles(wrong, (m, n)).sum(axis=(-2, -1))
    places = np.argwhere(counts)
    chosen = places[np.unique(np.linspace(0, len(places) - 1, _MOST_TILES).astype(int))]
    a, b = as_tiles(case.arrays["a"], (m, k)), as_tiles(case.arrays["b"], (k, n)).swapaxes(0, 1)
    of_a = {"a": a}
    if form.sparse:
        try:
            of_a["a"], of_a["index"] = compress(a, form.sparsity)
        except EmuError:  # A kernel may order k so that a crowded A fits.
            return [], ""
    c = as_tiles(np.broadcast_to(case.arrays["c"], got.shape), (m, n))
    d, known = as_tiles(got, (m, n)), as_tiles(np.ones(got.shape, bool), (m, n))

    def at(i: AnyArray | np.intp, j: AnyArray | np.intp) -> tuple[Case, AnyArray, AnyArray]:
        arrays = {role: x[i] for role, x in of_a.items()} | {"b": b[j], "c": c[i, j]}
        return replace(case, arrays=arrays, chained=True), d[i, j], known[i, j]

    worst, others = at(*np.unravel_index(counts.argmax(), counts.shape)), at(*chosen.T)
    on_worst, on_others = reproduces(*worst), reproduces(*others)
    mistakes = diagnose(*worst[:2], lambda mistake: on_worst(mistake) and on_others(mistake))
    sample = f"all {len(chosen)} tried" if len(chosen) < len(places) else "each"
    return mistakes, f"{len(places)} of {counts.size} tiles of {m} x {n} are wrong. In {sample}:"
