"""Whether a result is right, wrong, or beyond what its inputs can tell. docs/testing.md has the rules."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from emu.arrays import AnyArray, as_tiles
from emu.errors import EmuError
from emu.testing.bounds import Expectation, error_rates
from emu.testing.case import Case
from emu.testing.fitting import describe_weights, kind_of_weights
from emu.testing.partial_sums import PartialSums, drift_when_sorted
from emu.testing.regression import are_independent, fit_steps, fit_whole, step_norms
from emu.testing.report import element, runs

_LONGEST_STEP, _LEAST_TERMS, _TILE = 32, 5, 16
_SLACK = 0.25  # By this much a step's weight may always differ from 1.
_FALSE_ALARM, _MISS = 1e-7, 3e-4  # The chances that a statistical test may take.


class SystematicError(NamedTuple):
    """What is wrong with a result as a whole. `kind` is empty unless that names the mistake."""

    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}" if self.kind else self.text


class Judgement(NamedTuple):
    """`wrong` marks the elements beyond the bound of `case`, which may be a typical one.

    `systematic` is about the matrix `at` that index of the batch. An inconclusive result neither
    passes nor fails, and `is_random` says whether statistics applied.
    """

    case: Case
    wrong: AnyArray
    systematic: SystematicError | None = None
    at: tuple[int, ...] = ()
    is_inconclusive: bool = False
    is_random: bool = False

    @property
    def fails(self) -> bool:
        return bool(self.systematic or self.wrong.any())

    @property
    def passes(self) -> bool:
        return not (self.fails or self.is_inconclusive)

    @property
    def systematic_message(self) -> list[str]:
        """Paragraphs for a failure in which no single element is wrong."""
        intro = "Rounding could explain each element of D, but not all of them together."
        return [intro, f"In {element('D', self.at)}:" if self.at else "", str(self.systematic)]


def judge(case: Case, got: AnyArray) -> Judgement:
    wrong = case.expectation.wrong(got)
    if case.form.integer or not got.size or not case.terms.a.size:
        return Judgement(case, wrong)
    is_unclear = ~_is_clear(case, got)
    if not is_unclear.any():
        return Judgement(case, wrong)
    batch, is_inconclusive, is_random = got.shape[:-2], False, False
    a, b, c, _ = case.terms.dense()
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    c = np.broadcast_to(c, got.shape)
    for at in map(tuple, np.argwhere(is_unclear)):
        tests = _StatisticalTests(case, a[at], b[at], c[at], got[at])
        if 2 * tests.has_many_terms.sum() <= tests.has_many_terms.size:
            continue
        if not tests.is_random:
            is_inconclusive = is_inconclusive or not tests.is_close()
            continue
        wrong[at][tests.kept] |= tests.wrong
        systematic = tests.systematic()
        if systematic or tests.wrong.any():
            return Judgement(case.summed(typical=True), wrong, systematic, at, is_random=True)
        if not (tests.is_close() or tests.shows_every_step()):
            is_inconclusive = is_random = True
    return Judgement(case, wrong, is_inconclusive=is_inconclusive, is_random=is_random)


def step_of(case: Case) -> int:
    """The fewest k whose loss must show: an instruction's, or a quarter of a short sum."""
    return max(min(case.form.k, _LONGEST_STEP, case.terms.b.shape[-2] // 4), 1)


def cannot_tell(case: Case) -> EmuError:
    return EmuError(
        f"These inputs cannot tell whether D is right. Over K = {case.terms.b.shape[-2]}, the rounding of "
        f"{case.summation}, could hide {step_of(case)} lost products. Use a shorter K, a larger M "
        "and N, random values of both signs, or a wider type for the sum and for D. "
        "emu.testing.exact_operands gives inputs that never round, and exact=True compares the bits "
        "of one order of k."
    )


def _is_clear(case: Case, got: AnyArray) -> AnyArray:
    """For each matrix, whether all errors, or most bounds, are far below the products of one step."""
    (a, b, *_), (value, bound, _) = case.terms, case.expectation
    rows, columns = np.einsum("...k,...k", a, a), np.einsum("...kj,...kj->...j", b, b)
    fraction = min(got.shape[-2] * got.shape[-1] / 64, 0.25)  # Few elements can be small by chance.
    rows = np.sqrt(rows * step_of(case)) * (fraction / b.shape[-2])
    allowed = rows[..., None] * np.sqrt(columns)[..., None, :]
    is_clear: AnyArray = 2 * (bound < allowed).sum(axis=(-2, -1)) > got.shape[-2] * got.shape[-1]
    if not is_clear.all():
        is_clear = is_clear | (np.abs(got - value) <= allowed).all(axis=(-2, -1))
    return is_clear


class _StatisticalTests:
    """The statistical tests of one matrix, over the rows and columns that hold finite products."""

    def __init__(self, case: Case, a: AnyArray, b: AnyArray, c: AnyArray, got: AnyArray) -> None:
        rows = np.isfinite(a).all(axis=1) & a.any(axis=1) & np.isfinite(c).all(axis=1)
        columns = np.isfinite(b).all(axis=0) & b.any(axis=0)
        self.kept = np.ix_(rows, columns)
        self._a, self._b, self._c, self._got = a[rows], b[:, columns], c[self.kept], got[self.kept]
        self._case, self._step = case, step_of(case)
        self._rates = error_rates(case.summation, case.terms.a.shape[-1])
        self._exact = self._a @ self._b + self._c
        self._sums = PartialSums.of(self._a, self._b)
        # Rows of A and columns of B are scaled to unit norm, so that all elements weigh alike.
        of_rows, of_columns = np.linalg.norm(self._a, axis=1), np.linalg.norm(self._b, axis=0)
        self._factors = self._a / of_rows[:, None], self._b / of_columns
        self._scale = np.outer(of_rows, of_columns)

    @cached_property
    def has_many_terms(self) -> AnyArray:
        """Statistics need many terms of like size, well inside the range of the sum's type."""
        sums, c = self._sums, np.abs(self._c)
        has_many: AnyArray = (sums.size + c) ** 2 > _LEAST_TERMS * (sums.norm**2 + c**2)
        has_many &= sums.size > len(self._b) * max(self._rates.least, self._rates.floor)
        has_many &= 4 * (sums.mean_sum + c) < self._rates.largest
        return has_many

    @property
    def is_random(self) -> bool:
        """Rounding errors that repeat with a pattern in the inputs add up as no statistics allow."""
        return are_independent(*self._factors)

    @cached_property
    def _sorted(self) -> PartialSums:
        """An order may be the worst one for some element, so it is taken to be for the worst."""
        errors = np.abs(self._got - self._exact) / np.where(self._sums.norm, self._sums.norm, 1)
        row, column = divmod(int(errors.argmax()), errors.shape[1])
        drift = drift_when_sorted(self._a, self._b, row, column)
        return self._sums._replace(drift=np.maximum(drift, self._sums.drift))

    @cached_property
    def _bound(self) -> AnyArray:
        return self._rates.typical_bound(self._c, self._exact, self._sorted)

    @cached_property
    def wrong(self) -> AnyArray:
        is_beyond = Expectation(self._exact, self._bound).wrong(self._got)
        return is_beyond & np.isfinite(self._bound) & self.has_many_terms

    @cached_property
    def _is_usual(self) -> AnyArray:
        """Leaves out a few elements that may have been sorted or overflowed, and would drown the rest."""
        is_odd = (self._sorted.drift > 2 * self._sums.mean_sum) | ~np.isfinite(self._got)
        usual: AnyArray = self.has_many_terms & (~is_odd | (4 * is_odd.sum() > is_odd.size))
        return usual

    @cached_property
    def _scaled(self) -> tuple[AnyArray, AnyArray, AnyArray, AnyArray]:
        """A, B, C and D on the scale of `_factors`."""
        got, exact = self._got / self._scale, self._exact / self._scale
        usual = self._is_usual
        got = np.where(usual, got, exact * fit_whole(got[usual], exact[usual]).value)
        return *self._factors, self._c / self._scale, got

    def systematic(self) -> SystematicError | None:
        exact, got = self._exact / self._scale, self._scaled[-1]
        if not np.isfinite(got).all():
            return None
        # What is left of much larger partial sums can round to anything.
        size, norm = np.abs(self._exact), self._sums.norm
        cancelled = self._sorted.drift + np.abs(self._c) - size
        if np.median(cancelled - 2 * norm) < 0 < np.median(size - norm / 4):
            fit = fit_whole(got, exact)
            if fit.value + fit.margin(_FALSE_ALARM) <= 0:
                text = f"D's closest multiple of the right result is {fit.value + 0:.2g} times it"
                return SystematicError("", f"{text}, but every order of k gives a positive one.")
        whole = slice(None), slice(None)
        found = self._lost_steps(*whole, self._step) or self._lost_steps(*whole, 1)
        if found or max(got.shape) <= _TILE:
            return found
        errors = as_tiles(np.square(got - exact), (_TILE, _TILE)).sum(axis=(2, 3))
        corner = np.multiply(np.unravel_index(errors.argmax(), errors.shape), _TILE)
        tile = [slice(start, start + _TILE) for start in corner]
        if found := self._lost_steps(tile[0], tile[1], self._step):
            rows, columns = (runs(x.ravel()[part]) for x, part in zip(self.kept, tile, strict=True))
            place = f"That shows in rows {rows}, columns {columns}."
            return SystematicError(found.kind, f"{found.text} {place}")
        return None

    def _lost_steps(self, rows: slice, columns: slice, step: int) -> SystematicError | None:
        a, b, c, got = self._scaled
        a, b, c, got = a[rows], b[:, columns], c[rows, columns], got[rows, columns]
        weight, error, _ = fit = fit_steps(a, b, c, got, step)
        margin = fit.margin(_FALSE_ALARM / len(weight))
        is_known = np.isfinite(weight) & np.isfinite(error)
        if not is_known.any():
            return None
        # Steps that repeat each other pool their rounding errors, so one must also stand out.
        if is_known.sum() >= 8:
            known = error[is_known].clip(1e-12)
            scores = np.diff(weight[is_known]) / np.hypot(known[1:], known[:-1])
            margin *= max(1.48 * np.median(np.abs(scores)), 1)
        # Products lose a part of themselves as they come near the last bit of the partial sums.
        mean_sum = ((self._sums.mean_sum + np.abs(self._c)) / self._scale)[rows, columns]
        loss = self._rates.half_ulp / 2 * np.linalg.norm(mean_sum) / _term_norms(a, b, step)
        slack = _SLACK + loss
        least, most = self._rates.retention * (1 - slack), 1 + slack
        is_off = (slack < 1) & ((weight + margin < least) | (weight - margin > most))
        if not is_off.any():
            return None
        counts = np.where(is_off, np.rint(weight), 1)
        weights = counts.repeat(step)[: len(b)]
        is_whole = (np.abs(weight - counts) < 0.1 + fit.margin(_MISS)) & np.isin(counts, (0, 2))
        if is_whole[is_off].all() and abs(np.median(weight[is_known]) - 1) < 0.5:
            left = got - c - (a * weights) @ b
            if (np.abs(left) <= (self._bound / self._scale)[rows, columns]).all():
                kind = kind_of_weights(weights, self._case.form.k)
                return SystematicError(kind, describe_weights(weights))
        ks, mean = runs(np.flatnonzero(is_off.repeat(step)[: len(b)])), weight[is_off].mean()
        return SystematicError("", f"D holds the products of k {ks} about {mean:.2f} times.")

    @cached_property
    def _step_norms(self) -> AnyArray:
        """NaN for a step that adds so much less than the others that nothing is asked of it."""
        norms = step_norms(*self._factors, self._step)
        return np.where(norms > np.median(norms[norms > 0]) / 4, norms, np.nan)

    def is_close(self) -> bool:
        """Whether D is on average much closer to the right result than a lost step leaves it."""
        # Rounding both alike leaves their mean distance as it was, however coarse D's type is.
        summation = self._case.summation
        format = summation.stored or summation.form.operands["d"].format
        distances = np.abs(self._got - self._exact.astype(format.dtype).astype(float)) / self._scale
        total = distances[self._is_usual].sum() / np.sqrt(max(self._is_usual.sum(), 1))
        return bool(4 * total < np.nanquantile(self._step_norms, 0.1))

    def shows_every_step(self) -> bool:
        fit, counts = fit_steps(*self._scaled, self._step), ~np.isnan(self._step_norms)
        # A lost step's estimate keeps a little of its neighbours' weights.
        least = fit.margin(_MISS) + abs(np.median(fit.value[counts])) / 5
        return bool((fit.value > least)[counts].all())


def _term_norms(a: AnyArray, b: AnyArray, step: int) -> AnyArray:
    """The root mean square of the norms of each step's single products."""
    powers = np.square(a).sum(axis=0) * np.square(b).sum(axis=1)
    starts = np.arange(0, len(powers), step)
    norms: AnyArray = np.sqrt(np.add.reduceat(powers, starts) / np.diff([*starts, len(powers)]))
    return norms
