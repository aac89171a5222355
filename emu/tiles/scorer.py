"""The model for one GPU, type and pair of layouts, ready to score tiles natively."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from emu import checks
from emu.errors import EmuError, one_of, shorten
from emu.isa import specs
from emu.jit.engine import native
from emu.tiles.config import TileConfig
from emu.tiles.gpus import Gpu, find_element, find_gpu
from emu.tiles.proposals import proposals
from emu.tiles.records import Constants, Machine, pack

# The sweeps that the constants were fitted on go no further than these.
_MEASURED_TYPES = ("f16", "bf16")
_LARGEST_MEASURED_TILE = 128
_LEAST_MEASURED_M, _LEAST_MEASURED_N_OR_K = 128, 72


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
        self.gpu, self.element = gpu, element = find_gpu(gpu), find_element(dtype)
        self.a_along_k = _is_row_major("a_layout", a_layout)
        self.b_along_k = not _is_row_major("b_layout", b_layout)
        tensor_rate = gpu.rates["tensor"].get(element.name)
        if tensor_cores and not tensor_rate:
            raise EmuError(
                f"The tensor cores of {gpu.name} do not take {element.name}. Use "
                f"{one_of(gpu.rates['tensor'])}, or leave tensor_cores out."
            )
        self.tensor_cores = bool(tensor_rate and (tensor_cores is None or tensor_cores))
        if self.tensor_cores:
            rate = tensor_rate * (gpu.float_share if element.accumulator == "f32" else 1)
        else:
            rate = gpu.rates["plain"][element.accumulator]
        warpgroups = self.tensor_cores and "warpgroups" in gpu.rates and element.name != "f64"
        self.machine = Machine(
            gpu.sm,
            gpu.sms,
            rate,
            gpu.gb_per_s / gpu.ghz,
            gpu.l2_mib * 2**20,
            self.tensor_cores,
            warpgroups,
            element.bytes,
            element.accumulator_bytes,
            element.output_bytes,
        )
        twin = "h100" if warpgroups else "a100"
        self.constants = constants or Constants(**specs.read("tile_constants")[twin])
        self.proposals = proposals(element.bytes, gpu.sm, self.tensor_cores)
        self._packed_proposals = b"".join(tile._packed for tile in self.proposals)
        self._records = tuple(map(pack, (self.machine, gpu.limits, self.constants)))
        doubts = {
            f"the GPU {gpu.name}": not gpu.measured,
            f"the type {element.name}": element.name not in _MEASURED_TYPES,
            "no tensor cores": not self.tensor_cores,
        }
        self._uncalibrated = tuple(reason for reason, holds in doubts.items() if holds)

    def score(
        self, m: int, n: int, k: int, candidates: Sequence[TileConfig] | None, may_split: bool
    ) -> tuple[int, Any]:
        """The best tile's index or -1, and a row of each tile's cycles, then of each one's split of k.

        A user's candidates keep their own split, and count even if narrow loads may make them spill.
        """
        if given := candidates is not None:
            count, tiles = len(candidates), b"".join([tile._packed for tile in candidates])
        else:
            count, tiles = len(self.proposals), self._packed_proposals
        scores = (ctypes.c_double * (2 * count))()
        options = (self.a_along_k, self.b_along_k, given, bool(may_split) and not given)
        return _compiled()(*self._records, tiles, count, m, n, k, *options, scores), scores

    def uncalibrated(
        self, m: int, n: int, k: int, tile: TileConfig, split_k: int
    ) -> tuple[str, ...]:
        reasons = self._uncalibrated
        if max(tile.m, tile.n, tile.k) > _LARGEST_MEASURED_TILE:
            reasons += (f"a tile over {_LARGEST_MEASURED_TILE}",)
        if split_k > 1:
            reasons += ("split-K",)
        if m < _LEAST_MEASURED_M:
            reasons += (f"m under {_LEAST_MEASURED_M}",)
        if min(n, k) < _LEAST_MEASURED_N_OR_K:
            reasons += (f"n or k under {_LEAST_MEASURED_N_OR_K}",)
        return reasons


def _is_row_major(name: str, layout: str) -> bool:
    if checks.text(name, layout).lower() not in ("row", "col"):
        raise EmuError(f"{name} is {shorten(layout)!r}. Use 'row' or 'col'.")
    return layout.lower() == "row"


@cache
def _compiled() -> Callable[..., int]:
    def generate(cpu: Any) -> Any:
        from emu.tiles.native import generate

        return generate(cpu)

    number, records = ctypes.c_int64, ctypes.c_char_p
    signature = ctypes.CFUNCTYPE(number, *[records] * 4, *[number] * 8, ctypes.c_void_p)
    return signature(native("tile scores", generate))
