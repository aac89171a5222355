"""Whether a result is right, wrong, or beyond what its inputs can tell. docs/testing.md has the rules."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from emu.errors import EmuError
from emu.testing.bounds import Array, Expectation, Terms, error_rates
from emu.testing.case import Case
from emu.testing.fitting import describe_weights, kind_of_weights
from emu.testing.partial_sums import PartialSums, drift_when_sorted
from emu.testing.report import element, runs
from emu.testing.shares import share_of_whole, shares_of_steps, step_norms

_LONGEST_STEP, _LEAST_TERMS, _TILE = 32, 5, 16
_SLACK = 0.25  # By this much a step's share may always differ from 1.
_FALSE_ALARM, _MISS = 1e-7, 3e-4  # The chances that a statistical test may take.


class Finding(NamedTuple):
    """What is wrong with a result as a whole. `kind` is empty unless that names the mistake."""

    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}" if self.kind else self.text


class Ruling(NamedTuple):
    """`wrong` marks the elements beyond the bound of `case`, which may be a typical one.

    `finding` is about the matrix `at` that index of the batch.
    """

    case: Case
    wrong: Array
    finding: Finding | None = None
    at: tuple[int, ...] = ()
    is_open: bool = False

    @property
    def fails(self) -> bool:
        return bool(self.finding or self.wrong.any())

    @property
    def of_the_whole(self) -> list[str]:
        """Paragraphs for a failure in which no single element is wrong."""
        lead = "Rounding could explain each element of D, but not all of them together."
        return [lead, f"In {element('D', self.at)}:" if self.at else "", str(self.finding)]


def rule(case: Case, got: Array) -> Ruling:
    wrong = case.expectation.wrong(got)
    if case.form.integer or not got.size or not case.terms.a.size:
        return Ruling(case, wrong)
    doubtful = ~_is_close(case, got)
    if not doubtful.any():
        return Ruling(case, wrong)
    ruling, batch = Ruling(case, wrong), got.shape[:-2]
    a, b, c, _ = case.terms.dense()
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    for at in map(tuple, np.argwhere(doubtful)):
        trial = _Trial(case, Terms(a[at], b[at], np.broadcast_to(c, got.shape)[at]), got[at])
        if not trial.is_ordinary:
            continue
        wrong[at][trial.kept] |= trial.wrong
        finding = trial.finding()
        if finding or trial.wrong.any():
            return Ruling(case.summed(typical=True), wrong, finding, at)
        if not trial.shows_every_step():
            ruling = ruling._replace(is_open=True)
    return ruling


def step_of(case: Case) -> int:
    """The fewest k whose loss must show: an instruction's, or a quarter of a short sum."""
    return max(min(case.form.k, _LONGEST_STEP, case.terms.b.shape[-2] // 4), 1)


def cannot_tell(case: Case) -> EmuError:
    return EmuError(
        f"These inputs cannot tell whether D is right. Over K = {case.terms.b.shape[-2]}, the rounding of "
        f"{case.summation}, could hide {step_of(case)} lost products. Use a shorter K, a larger M "
        "and N, values of both signs, or a wider type for the sum and for D. "
        "emu.testing.exact_operands gives inputs that never round, and exact=True compares the bits "
        "of one order of k."
    )


def _is_close(case: Case, got: Array) -> Array:
    """For each matrix, whether every error is far below the products of one step."""
    a, b, *_ = case.terms
    rows, columns = np.einsum("...k,...k", a, a), np.einsum("...kj,...kj->...j", b, b)
    share = min(got.shape[-2] * got.shape[-1] / 64, 0.25)  # Few elements can be small by chance.
    allowed = rows[..., None] * columns[..., None, :] * (share**2 * step_of(case))
    errors = np.square((got - case.expectation.value) * b.shape[-2])
    close: Array = (errors <= allowed).all(axis=(-2, -1))
    return close


class _Trial:
    """The statistical tests of one matrix, over the rows and columns that hold finite products."""

    def __init__(self, case: Case, terms: Terms, got: Array) -> None:
        a, b, c, _ = terms
        rows = np.isfinite(a).all(axis=1) & a.any(axis=1) & np.isfinite(c).all(axis=1)
        columns = np.isfinite(b).all(axis=0) & b.any(axis=0)
        self.kept = np.ix_(rows, columns)
        self._a, self._b, self._c, self._got = a[rows], b[:, columns], c[self.kept], got[self.kept]
        self._case, self._step = case, step_of(case)
        self._rates = error_rates(case.summation, case.terms.a.shape[-1])
        self._exact = self._a @ self._b + self._c
        self._sums = PartialSums.of(self._a, self._b)

    @property
    def is_ordinary(self) -> bool:
        """Statistics need many terms of like size, well inside the range of the sum's type."""
        sums, c = self._sums, np.abs(self._c)
        has_many = (sums.size + c) ** 2 > _LEAST_TERMS * (sums.norm**2 + c**2)
        is_normal = sums.size > len(self._b) * max(self._rates.least, self._rates.floor)
        is_finite = 4 * (sums.reach + c) < self._rates.largest
        return bool(2 * (has_many & is_normal & is_finite).sum() > c.size)

    @cached_property
    def _sorted(self) -> PartialSums:
        """An order may be the worst one for some element, so it is taken to be for the worst."""
        errors = np.abs(self._got - self._exact) / np.where(self._sums.norm, self._sums.norm, 1)
        row, column = divmod(int(errors.argmax()), errors.shape[1])
        drift = drift_when_sorted(self._a, self._b, row, column)
        return self._sums._replace(drift=np.maximum(drift, self._sums.drift))

    @cached_property
    def _bound(self) -> Array:
        return self._rates.typical_bound(self._c, self._exact, self._sorted)

    @cached_property
    def wrong(self) -> Array:
        return Expectation(self._exact, self._bound).wrong(self._got) & np.isfinite(self._bound)

    @cached_property
    def _scaled(self) -> tuple[Array, Array, Array, Array]:
        """A, B, C and D with rows and columns of unit norm, so that all weigh alike."""
        rows, columns = np.linalg.norm(self._a, axis=1)[:, None], np.linalg.norm(self._b, axis=0)
        got, exact = self._got / self._scale, self._exact / self._scale
        # A few elements that may have been sorted, or have overflowed, would drown the others.
        is_sorted = self._sorted.drift > 2 * self._sums.reach
        is_kept = np.isfinite(got) & ~(is_sorted & (4 * is_sorted.sum() <= got.size))
        got = np.where(is_kept, got, exact * share_of_whole(got[is_kept], exact[is_kept]).value)
        return self._a / rows, self._b / columns, self._c / self._scale, got

    @cached_property
    def _scale(self) -> Array:
        return np.outer(np.linalg.norm(self._a, axis=1), np.linalg.norm(self._b, axis=0))

    def _norm(self, matrix: Array) -> float:
        return float(np.linalg.norm(matrix / self._scale))

    def finding(self) -> Finding | None:
        if not np.isfinite(self._got).all():
            return None
        exact, got = self._exact / self._scale, self._scaled[-1]
        # What is left of much larger partial sums can round to anything.
        if self._norm(self._sums.drift + np.abs(self._c)) < 3 * np.linalg.norm(exact):
            shares = share_of_whole(got, exact)
            if shares.value + shares.margin(_FALSE_ALARM) <= 0:
                text = (
                    f"D's closest multiple of the right result is {shares.value + 0:.2g} times it"
                )
                return Finding("", f"{text}, but every order of k gives a positive one.")
        whole = slice(None), slice(None)
        found = self._lost_steps(*whole, self._step) or self._lost_steps(*whole, 1)
        if found or max(got.shape) <= _TILE:
            return found
        errors = np.square(got - exact)
        for axis, length in enumerate(got.shape):
            errors = np.add.reduceat(errors, np.arange(0, length, _TILE), axis)
        corner = np.multiply(np.unravel_index(errors.argmax(), errors.shape), _TILE)
        tile = [slice(start, start + _TILE) for start in corner]
        if found := self._lost_steps(tile[0], tile[1], self._step):
            rows, columns = (runs(x.ravel()[part]) for x, part in zip(self.kept, tile, strict=True))
            return found._replace(
                text=f"{found.text} That shows in rows {rows}, columns {columns}."
            )
        return None

    def _lost_steps(self, rows: slice, columns: slice, step: int) -> Finding | None:
        a, b, c, got = self._scaled
        a, b, c, got = a[rows], b[:, columns], c[rows, columns], got[rows, columns]
        share, error, _ = shares = shares_of_steps(a, b, c, got, step)
        margin = shares.margin(_FALSE_ALARM / len(share))
        is_known = np.isfinite(share) & np.isfinite(error)
        if not is_known.any():
            return None
        # Steps that repeat each other pool their rounding errors, so one must also stand out.
        if is_known.sum() >= 8:
            known = error[is_known].clip(1e-12)
            scores = np.diff(share[is_known]) / np.hypot(known[1:], known[:-1])
            margin *= max(1.48 * np.median(np.abs(scores)), 1)
        # Products lose a part of themselves as they come near the last bit of the partial sums.
        reach = ((self._sums.reach + np.abs(self._c)) / self._scale)[rows, columns]
        slack = _SLACK + self._rates.grain * np.linalg.norm(reach) / _term_norms(a, b, step)
        least, most = self._rates.memory * (1 - slack), 1 + slack
        is_off = (slack < 1) & ((share + margin < least) | (share - margin > most))
        if not is_off.any():
            return None
        counts = np.where(is_off, np.rint(share), 1)
        weights = counts.repeat(step)[: len(b)]
        is_whole = (np.abs(share - counts) < 0.1 + shares.margin(_MISS)) & np.isin(counts, (0, 2))
        if is_whole[is_off].all() and 2 * is_off.sum() <= len(is_off):
            left = got - c - (a * weights) @ b
            if (np.abs(left) <= (self._bound / self._scale)[rows, columns]).all():
                return Finding(
                    kind_of_weights(weights, self._case.form.k), describe_weights(weights)
                )
        ks = runs(np.flatnonzero(is_off.repeat(step)[: len(b)]))
        return Finding(
            "", f"D holds the products of k {ks} about {share[is_off].mean():.2f} times."
        )

    def shows_every_step(self) -> bool:
        """Whether D is much closer to the right result than a lost step is, or holds each for sure."""
        if not np.isfinite(self._got).any():
            return False
        a, b, c, got = self._scaled
        norms = step_norms(a, b, self._step)
        counts = norms > np.median(norms[norms > 0]) / 4
        # Rounding both alike leaves their mean distance as it was, however coarse D's type is.
        summation = self._case.summation
        format = summation.stored or summation.form.operands["d"].format
        rounded = self._exact.astype(format.dtype).astype(np.float64) / self._scale
        distance = np.where(got == self._got / self._scale, np.abs(got - rounded), 0).mean()
        if 4 * distance * np.sqrt(got.size) < np.quantile(norms[counts], 0.1):
            return True
        shares = shares_of_steps(a, b, c, got, self._step)
        # A lost step's estimate keeps a little of its neighbours' shares.
        least = shares.margin(_MISS) + abs(np.median(shares.value[counts])) / 5
        return bool((shares.value > least)[counts].all())


def _term_norms(a: Array, b: Array, step: int) -> Array:
    """The root mean square of the norms of each step's single products."""
    powers = np.square(a).sum(axis=0) * np.square(b).sum(axis=1)
    starts = np.arange(0, len(powers), step)
    norms: Array = np.sqrt(np.add.reduceat(powers, starts) / np.diff([*starts, len(powers)]))
    return norms
