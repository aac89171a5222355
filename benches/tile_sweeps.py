"""Reads measured GEMM sweeps: a CSV with a problem in each row and a tile's microseconds in each column."""

import csv
from dataclasses import dataclass

import numpy as np

from emu.tiles import TileConfig


@dataclass
class Sweeps:
    """`problems` holds the keywords of `select`, and `times` is [problem, tile]."""

    tiles: list[TileConfig]
    problems: list[dict]
    suites: np.ndarray
    times: np.ndarray

    def where(self, mask):
        problems = [problem for problem, kept in zip(self.problems, mask, strict=True) if kept]
        return Sweeps(self.tiles, problems, self.suites[mask], self.times[mask])

    def efficiency(self, choices):
        """The best time over the time of each problem's chosen column."""
        return self.times.min(axis=1) / self.times[np.arange(len(self.times)), choices]

    def nearest(self, tile):
        """The column most like a tile: by m and n, then k, then stages, then warps."""

        def distance(other):
            m, n, k, warps = (
                abs(np.log2(getattr(tile, side) / getattr(other, side)))
                for side in ("m", "n", "k", "warps")
            )
            return m + n, k, abs(tile.stages - other.stages), warps

        return self.tiles.index(min(self.tiles, key=distance))


def read(path, gpu):
    try:
        return _read(path, gpu)
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise SystemExit(
            f"Cannot read {gpu} sweeps from {path} ({error!r}). It needs plain comma-separated columns "
            "gpu, suite, m, n, k, dtype, a_layout and b_layout, then one for each tile, as 64x64x32s3w4."
        ) from None


def _read(path, gpu):
    with open(path, newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["gpu"] == gpu]
    columns = [name for name in rows[0] if name[0].isdigit()]
    problems = [
        {key: int(row[key]) for key in "mnk"}
        | {key: row[key] for key in ("dtype", "gpu", "a_layout", "b_layout")}
        for row in rows
    ]
    return Sweeps(
        [TileConfig.parse(name) for name in columns],
        problems,
        np.array([row["suite"] for row in rows]),
        np.array([[float(row[name]) for name in columns] for row in rows]),
    )


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))
