"""Settles the tile selector's shortlist on a GPU."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from emu import checks
from emu.arrays import AnyArray
from emu.cuda.emulation import SmallProblem
from emu.cuda.results import Sweep
from emu.cuda.runner import SweepCase
from emu.cuda.sweeps import run
from emu.errors import EmuError
from emu.extras import require
from emu.tiles import Gpu, TileConfig, explain
from emu.tiles.gpus import find_data_type
from emu.tiles.selector import require_a_fit
from emu.triton.launch import Launch, require_32_bit_offsets

_GROUP_M = 8
_SUM_BLOCK = 1024
# Where the default for C's type is too tight: long sums, tf32's cut inputs, fp8's short accumulator.
_TOLERANCES = {"f32": 1e-3, "tf32": 1e-2, "fp8": 0.05, "bf8": 0.05}


def sweep_gemm(
    m: int,
    n: int,
    k: int,
    dtype: object = "f16",
    a_layout: str = "row",
    b_layout: str = "row",
    candidates: Iterable[TileConfig] | None = None,
    *,
    top: int | None = None,
    **options: Any,
) -> Sweep:
    """Sweeps the best tiles of a Triton GEMM. The tile model's first choice is the control.

    Args:
        m: The rows of A.
        n: The columns of B.
        k: The columns of A and the rows of B.
        dtype: The type of A and B.
        a_layout: "row" or "col" major.
        b_layout: "row" or "col" major.
        candidates: The tiles to choose among, by default the selector's own.
        top: How many to sweep: by default 8, or all of `candidates`.
        **options: As for `sweep`.

    Raises:
        EmuError: An argument is invalid, no tile fits, or the extra `cuda` is missing.
    """
    given = list(candidates) if isinstance(candidates, Iterable) else candidates
    count = checks.whole_number("top", top, 1) if top is not None else None if given else 8

    def small(tile: TileConfig) -> SmallProblem:
        """Two tiles each way, and steps for the pipeline to wrap round. The edges are the same."""
        steps = ((m, tile.m, 1), (n, tile.n, 1), (k, tile.k * tile.split_k, tile.stages + 1))
        rows, columns, depth = (
            min(x, whole * step + (x - 1) % step + 1) for x, step, whole in steps
        )
        product = _SweptGemm(rows, columns, depth, dtype, a_layout, b_layout, tile.split_k)
        return SmallProblem(product.launches(tile), product.c, product.prepare)

    def build(gpu: Gpu) -> list[SweepCase]:
        tensor_cores = None if gpu.sm >= 80 else False  # Triton uses none before sm_80.
        scores = explain(m, n, k, dtype, gpu, a_layout, b_layout, given, tensor_cores=tensor_cores)
        require_a_fit(scores, gpu)
        shortlist = [(x.tile, x.prediction) for x in scores if x.prediction][:count]
        tiles = {str(tile): tile for tile, _ in shortlist}
        most_parts = max(tile.split_k for tile, _ in shortlist)
        product = _SweptGemm(m, n, k, dtype, a_layout, b_layout, most_parts)
        reasons = dict.fromkeys(reason for tile, _ in shortlist for reason in tile.uncalibrated)
        notes = [f"The predictions are uncalibrated: {', '.join(reasons)}."] if reasons else []
        case = SweepCase(
            f"{m}x{n}x{k} {product.element.factor.name}",
            {name: product.launches(tile) for name, tile in tiles.items()},
            product.c,
            product.prepare,
            lambda name: small(tiles[name]),
            _TOLERANCES.get(product.element.factor.name),
            {str(tile): prediction.predicted_us for tile, prediction in shortlist},
            {str(x.tile): f"{x.ruled_out}." for x in scores if given and x.ruled_out},
            notes,
        )
        return [case]

    return run(build, options)


class _SweptGemm:
    """The arrays of a GEMM. They stay untouched, and so take no memory, until `prepare`."""

    def __init__(
        self, m: int, n: int, k: int, dtype: object, a_layout: str, b_layout: str, most_parts: int
    ) -> None:
        self.element = element = find_data_type(dtype)
        if element.factor.name == "fp4":
            raise EmuError("The sweep's kernel takes no fp4. Sweep a kernel of your own instead.")
        require_32_bit_offsets(m * k, k * n, m * n * most_parts)
        self.a = np.empty((m, k), element.factor.dtype, "C" if a_layout.lower() == "row" else "F")
        self.b = np.empty((k, n), element.factor.dtype, "C" if b_layout.lower() == "row" else "F")
        self.c = np.empty((m, n), element.output.dtype)
        parts = most_parts if most_parts > 1 else 0
        self.parts = np.empty((parts, m, n), element.accumulator.dtype)

    def launches(self, tile: TileConfig) -> list[Launch]:
        language = require("triton.language")
        from emu.triton.kernels.gemm import gemm, sum_parts

        (m, k), n = self.a.shape, self.b.shape[1]
        first = Launch(
            gemm,
            (-(-m // tile.m) * -(-n // tile.n), tile.split_k),
            self.a,
            self.b,
            self.parts if tile.split_k > 1 else self.c,
            M=m,
            N=n,
            K=k,
            A_STRIDES=tuple(stride // self.a.itemsize for stride in self.a.strides),
            B_STRIDES=tuple(stride // self.b.itemsize for stride in self.b.strides),
            BLOCK_M=tile.m,
            BLOCK_N=tile.n,
            BLOCK_K=tile.k,
            SPLIT_K=tile.split_k,
            GROUP_M=_GROUP_M,
            ACCUMULATOR=getattr(language, self.element.accumulator.dtype_name),
            PRECISION="tf32" if self.element.factor.name == "tf32" else "ieee",
            num_warps=tile.warps,
            num_stages=tile.stages,
        )
        if tile.split_k == 1:
            return [first]
        grid = (-(-m * n // _SUM_BLOCK),)
        return [first, Launch(sum_parts, grid, self.parts, self.c, m * n, tile.split_k, _SUM_BLOCK)]

    def prepare(self) -> AnyArray:
        rng, integers = np.random.default_rng(0), self.element.accumulator.is_integer
        for factor in (self.a, self.b):
            shape = factor.shape
            factor[...] = rng.integers(-128, 128, shape) if integers else rng.standard_normal(shape)
        for written in (self.c, self.parts):
            written[...] = -(2**31) if integers else np.nan
        wide = np.float32 if self.element.output.itemsize == 2 else np.float64
        exact: AnyArray = self.a.astype(wide) @ self.b.astype(wide)
        return exact.astype(np.int64 if integers else wide).astype(self.c.dtype)
