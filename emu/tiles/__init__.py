"""Chooses the tile of a GEMM for an NVIDIA GPU from a physical model, with no GPU.

`selector.py` has what users call. The model is `resources.py`, for what a tile takes from an SM, and
`model.py`, for its time. `scorer.py` runs it over the candidates.
"""

from emu.tiles import oxicuda
from emu.tiles.config import TileConfig
from emu.tiles.gpus import Gpu, find_gpu
from emu.tiles.occupancy import Occupancy, occupancy
from emu.tiles.selector import Prediction, Score, explain, rank, select

__all__ = [
    "Gpu",
    "Occupancy",
    "Prediction",
    "Score",
    "TileConfig",
    "explain",
    "find_gpu",
    "occupancy",
    "oxicuda",
    "rank",
    "select",
]
