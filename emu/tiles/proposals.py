"""The tiles that are considered when the user gives none."""

from functools import cache
from itertools import product

from emu.tiles.config import TileConfig

_SIDES = (16, 32, 64, 128, 256)
# The bytes of k in a step, and the stages. Before sm_80 no copy can run ahead.
_PIPELINES = ((64, 3), (64, 4), (128, 3), (128, 5), (256, 3), (256, 4), (256, 5))
_SHALLOW_PIPELINES = ((32, 2), (64, 2), (128, 2))


@cache
def proposals(element_bytes: int, copies_ahead: bool) -> tuple[TileConfig, ...]:
    pipelines = _PIPELINES if copies_ahead else _SHALLOW_PIPELINES
    tiles = (
        TileConfig(m, n, max(16, depth // element_bytes), stages, warps)
        for m, n in product(_SIDES, repeat=2)
        if m * n <= 128 * 256 and max(m, n) <= 8 * min(m, n)
        for warps in _warps(m * n)
        for depth, stages in pipelines
    )
    return tuple(dict.fromkeys(tiles))


def _warps(area: int) -> tuple[int, ...]:
    if area <= 512:
        return (2,)
    return (4,) if area < 128 * 128 else (4, 8) if area == 128 * 128 else (8,)
