"""What share of each K step's products a result holds, by least squares over all of its elements.

Rounding errors hardly correlate with any one step's products, so M * N elements measure a share about
sqrt(M * N) times as finely as one does. The noise is estimated from the result itself.
"""

import math
from typing import NamedTuple

import numpy as np

from emu.testing.bounds import Array

_LEAST_CENTRED, _MOST_STRETCHES = 4, 16


class Shares(NamedTuple):
    """Estimates, with their standard errors and the degrees of freedom behind those."""

    value: Array
    error: Array
    freedom: int

    def margin(self, chance: float) -> Array:
        """The error that each estimate exceeds with less than this chance, by Student's t."""
        if self.freedom < 1:
            return self.error + math.inf
        return self.error * math.sqrt(
            self.freedom * math.expm1(-2 * math.log(chance) / self.freedom)
        )


def step_norms(a: Array, b: Array, step: int) -> Array:
    """The Euclidean norm, over all elements, of what each `step` of k adds to a @ b."""
    x, y = _in_steps(a.T, step), _in_steps(b, step)
    norms: Array = np.sqrt(np.abs(((x @ x.mT) * (y @ y.mT)).sum(axis=(1, 2))))
    return norms


def share_of_whole(d: Array, exact: Array) -> Shares:
    power = np.vdot(exact, exact)
    value = np.vdot(d, exact) / power
    error = np.linalg.norm(d - value * exact) / np.sqrt(power * (d.size - 1))
    return Shares(np.asarray(value), error, d.size - 1)


def shares_of_steps(a: Array, b: Array, c: Array, d: Array, step: int) -> Shares:
    """Fits d to C and to stretches of a @ b, and what is left to each step in turn.

    Stretches get shares of their own because a sum that is cut again and again forgets its start.
    """
    # Terms of one sign are all cut the same way. That bias goes with the rows' and columns' means.
    rows, columns = d.shape
    if rows >= _LEAST_CENTRED:
        a, c, d = (x - x.mean(axis=0) for x in (a, c, d))
        rows -= 1
    if columns >= _LEAST_CENTRED:
        b, c, d = (x - x.mean(axis=1, keepdims=True) for x in (b, c, d))
        columns -= 1
    steps = -(-len(b) // step)
    count = max(min(steps // 4, d.size // 64, _MOST_STRETCHES), 1)
    stretches = [
        slice(x[0] * step, (x[-1] + 1) * step) for x in np.array_split(range(steps), count)
    ]
    parts = np.stack([*(a[:, ks] @ b[ks] for ks in stretches), c])
    flat = parts.reshape(len(parts), -1)
    gram = flat @ flat.T
    fitted = np.linalg.lstsq(gram, flat @ d.ravel())[0]
    rest = d - np.tensordot(fitted, parts, 1)

    def against_steps(ks: slice, matrix: Array) -> Array:
        sums: Array = _in_steps((a[:, ks].T @ matrix) * b[ks], step).sum(axis=(1, 2))
        return sums

    overlaps = list(map(against_steps, stretches, parts))
    stretch = np.repeat(range(count), [len(x) for x in overlaps])
    overlap, powers = np.concatenate(overlaps), step_norms(a, b, step) ** 2
    along = overlap / gram[stretch, stretch]
    apart = powers - along * overlap  # Of each step, the part that its stretch does not explain.
    apart = np.where(apart > 1e-6 * powers, apart, np.nan)
    extra, freedom = against_steps(slice(None), rest) / apart, rows * columns - len(parts) - 1
    noise = np.abs(np.vdot(rest, rest) - extra**2 * apart) / freedom
    value = fitted[stretch] + extra * (1 - along)
    return Shares(value, np.sqrt(noise / apart), freedom)


def _in_steps(rows: Array, step: int) -> Array:
    """[K, n] as [steps, step, n], padded with zeros."""
    return np.pad(rows, ((0, -len(rows) % step), (0, 0))).reshape(-1, step, rows.shape[1])
