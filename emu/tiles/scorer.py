"""The model for one GPU, type and pair of layouts, ready to score tiles."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from emu import checks
from emu.errors import EmuError, one_of
from emu.isa import specs
from emu.tiles import model, resources
from emu.tiles.config import TileConfig
from emu.tiles.gpus import Gpu, find_data_type, find_gpu
from emu.tiles.proposals import proposals
from emu.tiles.records import Constants, Machine, Workload, pack

# The sweeps that the constants were fitted on go no further than these.
_MEASURED_TYPES = ("f16", "bf16")
_LARGEST_MEASURED_TILE = 128
_LEAST_MEASURED_M, _LEAST_MEASURED_N_OR_K = 128, 72

_MOST_SHORTLISTS = 16


class Scorer:
    def __init__(
        self,
        gpu: str | Gpu,
        dtype: object,
        a_layout: str,
        b_layout: str,
        tensor_cores: bool | None = None,
        constants: Constants | None = None,
    ) -> None:
        self.gpu = gpu = find_gpu(gpu)
        factor, accumulator, output = find_data_type(dtype)
        self.a_along_k = checks.choice("a_layout", a_layout, ("row", "col")) == "row"
        self.b_along_k = checks.choice("b_layout", b_layout, ("row", "col")) == "col"
        tensor_rate = gpu.rates["tensor"].get(factor.name)
        if tensor_cores is not None:
            tensor_cores = checks.flag("tensor_cores", tensor_cores)
        if tensor_cores and not tensor_rate:
            raise EmuError(
                f"The tensor cores of {gpu.name} do not take {factor.name}. Use "
                f"{one_of(gpu.rates['tensor'])}, or leave tensor_cores out."
            )
        self.tensor_cores = bool(tensor_rate and (tensor_cores is None or tensor_cores))
        if self.tensor_cores:
            rate = tensor_rate * (gpu.float_share if accumulator.name == "f32" else 1)
        else:
            rate = gpu.rates["plain"][accumulator.name]
        warpgroups = self.tensor_cores and "warpgroups" in gpu.rates and factor.name != "f64"
        self.machine = Machine(
            gpu.sm,
            gpu.sms,
            rate,
            gpu.gb_per_s / gpu.ghz,
            gpu.l2_mib * 2**20,
            self.tensor_cores,
            warpgroups,
            factor.itemsize,
            accumulator.itemsize,
            output.itemsize,
        )
        fitted_on = "h100" if warpgroups else "a100"
        self.constants = constants or Constants(**specs.read("tile_constants")[fitted_on])
        self.proposals = Shortlist(self, proposals(factor.itemsize, gpu.sm, self.tensor_cores))
        self._shortlists: dict[tuple[int, ...], Shortlist] = {}
        self._records = tuple(map(pack, (self.machine, gpu.limits, self.constants)))
        self.uncalibrated = {
            f"the GPU {gpu.name}": not gpu.measured,
            f"the type {factor.name}": factor.name not in _MEASURED_TYPES,
            "no tensor cores": not self.tensor_cores,
        }

    def shortlist(self, candidates: Iterable[TileConfig] | None) -> "Shortlist":
        if candidates is None:
            return self.proposals
        tiles = tuple(candidates)
        key = tuple(map(id, tiles))  # Faster than their hashes, and the list keeps them alive.
        if (found := self._shortlists.get(key)) is None:
            if len(self._shortlists) >= _MOST_SHORTLISTS:
                self._shortlists.clear()
            found = self._shortlists[key] = Shortlist(self, tiles)
        return found

    def score(
        self, m: int, n: int, k: int, shortlist: "Shortlist", may_split: bool
    ) -> tuple[int, Any]:
        """The best tile's index or -1, and a row of each tile's cycles, then of each one's choice.

        A choice is one number for a tile and its split of k: `split_k * count + index`.
        """
        count, given = len(shortlist.tiles), shortlist is not self.proposals
        scores = (ctypes.c_double * (2 * count))()
        options = (self.a_along_k, self.b_along_k, given, may_split and not given)
        best = _compiled()(*self._records, shortlist.packed, count, m, n, k, *options, scores)
        return best, scores

    def score_in_python(
        self, m: int, n: int, k: int, shortlist: "Shortlist", may_split: bool
    ) -> tuple[int, Any]:
        """The same in milliseconds, but with no wait for a compiler."""
        count, given = len(shortlist.tiles), shortlist is not self.proposals
        setting = self.machine, self.gpu.limits, self.constants, self.problem(m, n, k)
        options = given, may_split and not given
        pairs = [model.score(*setting, tile._record, *options) for tile in shortlist.tiles]
        cycles, splits = np.transpose(pairs)
        best = int(cycles.argmin()) if cycles.min() < np.inf else -1
        return best, np.concatenate([cycles, splits * count + np.arange(count)])

    def problem(self, m: int, n: int, k: int) -> Workload:
        return model.describe(self.machine, m, n, k, self.a_along_k, self.b_along_k)


class Shortlist:
    """Tiles to choose among. Each result is made once, since that takes longer than scoring it."""

    def __init__(self, scorer: Scorer, tiles: Sequence[TileConfig]) -> None:
        self._scorer, self.tiles = scorer, tiles
        self.packed = b"".join([tile._packed for tile in tiles])
        self._results: dict[tuple[bool, bool], Callable[[float], TileConfig]] = {}

    def results(self, m: int, n: int, k: int) -> Callable[[float], TileConfig]:
        """A function from a choice to its tile, with the notes that hold for these sizes."""
        small = m < _LEAST_MEASURED_M, min(n, k) < _LEAST_MEASURED_N_OR_K
        if small not in self._results:
            self._results[small] = cache(partial(self._result, *small))
        return self._results[small]

    def _result(self, small_m: bool, small_n_or_k: bool, choice: float) -> TileConfig:
        scorer, (split_k, index) = self._scorer, divmod(int(choice), len(self.tiles))
        tile = self.tiles[index]
        warpgroups = resources.uses_warpgroups(scorer.machine, tile._record)
        rows, columns = resources.warp_tile(tile.m, tile.n, tile.warps, warpgroups)
        uncalibrated = scorer.uncalibrated | {
            f"a tile over {_LARGEST_MEASURED_TILE}": (
                max(tile.m, tile.n, tile.k) > _LARGEST_MEASURED_TILE
            ),
            "split-K": split_k > 1,
            f"m under {_LEAST_MEASURED_M}": small_m,
            f"n or k under {_LEAST_MEASURED_N_OR_K}": small_n_or_k,
        }
        return replace(
            tile,
            split_k=split_k,
            warp_tile=(int(rows), int(columns)),
            tensor_cores=scorer.tensor_cores,
            uncalibrated=tuple(reason for reason, holds in uncalibrated.items() if holds),
        )


@cache
def _compiled() -> Callable[..., int]:
    from emu.jit.engine import native  # `explain` needs no LLVM.

    def generate(cpu: Any) -> Any:
        from emu.tiles.native import generate

        return generate(cpu)

    number, records = ctypes.c_int64, ctypes.c_char_p
    signature = ctypes.CFUNCTYPE(number, *[records] * 4, *[number] * 8, ctypes.c_void_p)
    return signature(native("tile scores", generate))
