"""Mistakes in the loops around an instruction: ragged edges, K steps and whole matrices."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from emu.arrays import AnyArray, as_tiles
from emu.testing import values
from emu.testing.bounds import Expectation, Terms
from emu.testing.case import Case
from emu.testing.diagnosis import reproduces
from emu.testing.fitting import describe_weights, kind_of_weights, step_weights
from emu.testing.mistakes import (
    Mistake,
    Mistakes,
    flat_indices,
    having_terms,
    moving_input,
    moving_result,
)
from emu.testing.report import element, runs

_SAMPLE, _MOST_WEIGHTS, _FEWEST_VALUES = 48, 2048, 3
_TILE_SIZES = (16, 32, 64, 128, 256)


def of_whole_matrix(case: Case, got: AnyArray, wrong: AnyArray) -> list[Mistake]:
    """Each is tried on a sample of the wrong rows and columns first, since products are costly."""
    rows, columns = (np.flatnonzero(wrong.any(axis=axis))[:_SAMPLE] for axis in (1, 0))
    a, b, c, _ = case.terms
    corner = np.ix_(rows, columns)
    c = np.broadcast_to(c, got.shape)

    # A mistake may spare whole tiles, such as those that take a kernel's fast branch.
    touched = _whole_tiles(wrong, case.form.m, case.form.n)

    # The wrong dialect scales every product alike, which would also pass for a count of them.
    part = case.having(a=case.arrays["a"][rows], b=case.arrays["b"][:, columns], c=c[corner])
    if case.form.scaled:
        if fitting := list(filter(reproduces(case, got), _whole_scales(case))):
            return fitting
        of_a, of_b = case.arrays["scale_a"], case.arrays["scale_b"]
        part = part.having(scale_a=of_a[rows], scale_b=of_b[:, columns])
    formats = filter(reproduces(part, got[corner]), values.formats(case))
    if fitting := list(filter(reproduces(case, got), formats)):
        return fitting

    sample = Terms(a[rows], b[:, columns], c[corner])
    for kind, text, x, y in _products(case, sample, got[corner]):
        if case.summation.expect(Terms(x[rows], y[:, columns], sample.c)).wrong(got[corner]).any():
            continue
        mistake = having_terms(kind, text, Terms(x, y, c))
        if reproduces(case, got, touched)(mistake):
            return [mistake]
    fitting = list(filter(reproduces(case, got), chain(_border(case, got), _transposed(case, got))))
    return fitting or _unwritten_tiles(case, got, wrong)


def _whole_scales(case: Case) -> Mistakes:
    yield from values.block_scales(case)
    text = "{} was read transposed, as if it were column-major."
    for role in ("scale_a", "scale_b"):
        index = flat_indices(case.arrays[role].shape)
        for sources in index.reshape(index.shape[::-1]).T, index.T.reshape(index.shape):
            yield moving_input("block scale", text, role, sources)


def _products(
    case: Case, sample: Terms, got: AnyArray
) -> Iterator[tuple[str, str, AnyArray, AnyArray]]:
    """Kinds and texts, each with the A and B that would have been multiplied."""
    a, b, *_ = case.terms
    depth, step = len(b), case.form.k
    k = np.arange(depth)
    for size in (step << shift for shift in range(5) if (step << shift) < depth):
        text = f"Every K step used k 0-{size - 1} of {{}}, which never advanced."
        stuck_a, stuck_b = a[:, k % size], b[k % size]
        yield "tile edge", text.format("A"), stuck_a, b
        yield "tile edge", text.format("B"), a, stuck_b
        yield "tile edge", text.format("A and B"), stuck_a, stuck_b
    residual = got - sample.total()
    for size in (step, 1) if np.isfinite(residual).all() else ():
        if 0 < depth // size <= min(_MOST_WEIGHTS, residual.size // 2) or 0 < depth < size:
            weights = step_weights(sample.a, sample.b, residual, size)
            if weights.min() >= 0 and weights.any() and (weights != 1).any():
                text = f"{describe_weights(weights)} K is {depth}, and an instruction takes {step}."
                yield kind_of_weights(weights, step), text, a * weights, b
    text = "{} was read transposed, as if it were column-major."
    yield "input map", text.format("A"), a.reshape(a.shape[::-1]).T, b
    yield "input map", text.format("B"), a, b.reshape(b.shape[::-1]).T
    yield "input map", text.format("A"), a.T.reshape(a.shape), b
    yield "input map", text.format("B"), a, b.T.reshape(b.shape)


def _transposed(case: Case, got: AnyArray) -> Mistakes:
    if got.shape[0] > case.form.m or got.shape[1] > case.form.n:
        text = "D has the right values in the wrong places: the whole matrix is transposed."
        yield moving_result("output map", text, flat_indices(got.shape).T.reshape(got.shape))


def _border(case: Case, got: AnyArray) -> Mistakes:
    """The last rows or columns were never written. What they held before is unknown."""
    wrong, border = case.expectation.wrong(got), np.zeros(got.shape, bool)
    parts, is_ragged = [], True
    for axis, (name, own) in enumerate((("rows", case.form.m), ("columns", case.form.n))):
        length, spared = got.shape[axis], np.flatnonzero(wrong.mean(axis=1 - axis) < 0.75)
        start = spared[-1] + 1 if len(spared) else length
        if start < length and any(0 < length // x * x <= start for x in (own, *_TILE_SIZES)):
            np.moveaxis(border, axis, 0)[start:] = True
            parts.append(f"{name} {runs(range(start, length))}")
            is_ragged &= start >= length // own * own
    held = np.unique(got[border])
    if parts and (is_ragged or len(held) == 1):
        contents = f"were never written: all hold {held[0]:g}" if len(held) == 1 else "are wrong"
        place = " and ".join(parts)
        text = f"Only {place}, past the last whole tile, {contents}. Check their masks."
        stale = Expectation.exactly(got).where(border, case.expectation)
        yield Mistake("tile edge", text, lambda _: stale)


def _unwritten_tiles(case: Case, got: AnyArray, wrong: AnyArray) -> list[Mistake]:
    """Every tile that is wrong holds one and the same number, or C."""
    m, n = min(case.form.m, _TILE_SIZES[0]), min(case.form.n, _TILE_SIZES[0])
    tiles = _whole_tiles(wrong, m, n)
    held = np.unique(got[tiles])
    # Where the right results are all alike, so are those of most mistakes.
    is_varied = len(np.unique(case.expectation.value[tiles])) > _FEWEST_VALUES
    if len(held) == 1 and (is_varied or not (held[0] and np.isfinite(held[0]))):
        contents = f"all hold {held[0]:g}"
    elif (got == case.terms.c)[tiles].all():
        contents = "they still hold C"
    else:
        return []
    rows, columns = (runs(x) for x in np.nonzero(tiles))
    text = (
        f"{tiles[::m, ::n].sum()} of {tiles[::m, ::n].size} tiles of {m} x {n}, in rows {rows} and "
        f"columns {columns}, were never written: {contents}. Check the grid, and how a program finds "
        "its tile."
    )
    stale = Expectation.exactly(got).where(tiles, case.expectation)
    return [Mistake("tile edge", text, lambda _: stale)] if tiles.sum() > 1 else []


def _whole_tiles(marked: AnyArray, height: int, width: int) -> AnyArray:
    """Spreads each mark over its tile."""
    for axis, size in enumerate((height, width)):
        index = np.arange(marked.shape[axis])
        marked = np.logical_or.reduceat(marked, index[::size], axis).take(index // size, axis)
    return marked


def exchanged_tiles(case: Case, got: AnyArray, wrong: AnyArray) -> list[Mistake]:
    """Whole tiles that are right, but lie in each other's places."""
    m, n = case.form.m, case.form.n
    if got.shape[0] % m or got.shape[1] % n:
        return []
    index = as_tiles(flat_indices(got.shape), (m, n)).reshape(-1, m, n)
    index = index[wrong.take(index).any(axis=(1, 2))]
    probes, wanted = (x.take(index[:, 0, :4]) for x in (got, case.expectation.value))
    nearest = np.array([np.abs(wanted - probe).sum(axis=1).argmin() for probe in probes])
    if len(set(nearest)) < len(nearest):
        return []
    sources = np.arange(got.size)
    sources[index] = index[nearest]
    here, there = (divmod(int(x[0, 0, 0]), got.shape[1]) for x in (index, index[nearest]))
    text = (
        f"D has the right tiles in the wrong places: that at {element('D', here)} belongs at "
        f"{element('D', there)}."
    )
    mistake = moving_result("output map", text, sources.reshape(got.shape))
    return [mistake] if reproduces(case, got)(mistake) else []
