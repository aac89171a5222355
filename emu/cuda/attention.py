"""Sweeps prefill attention over query tile, split of KV and depth."""

from collections.abc import Iterable
from itertools import product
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
from emu.triton.launch import Launch, require_32_bit_offsets

SINK_TOKENS, RECENT_TOKENS, BLOCK = 4, 128, 32


def sweep_attention(
    queries: int = 128,
    heads: int = 16,
    kv_heads: int = 2,
    head_size: int = 256,
    depths: int | Iterable[int] = 8192,
    kv: str = "f16",
    query_tiles: int | Iterable[int] = (16, 32, 64, 128),
    splits: int | Iterable[int] = (1, 2, 4, 8, 16),
    *,
    kv_tile: int = 32,
    stages: int = 2,
    **options: Any,
) -> Sweep:
    """Sweeps the query tile and the split of the KV cache, for causal flash attention.

    Each depth has its own control: the first query tile with the first split.

    Args:
        queries: How many queries. They are the last tokens of the cache.
        heads: The number of query heads.
        kv_heads: The number of KV heads, which must divide `heads`.
        head_size: A power of two.
        depths: One or more lengths of the cache, in tokens.
        kv: The cache's format: "f16", or "q4" for 4-bit blocks.
        query_tiles: The numbers of queries in a block to try.
        splits: The numbers of parts to try splitting the cache into.
        kv_tile: The tokens in one step of the loop.
        stages: The pipeline's depth.
        **options: As for `sweep`.

    Raises:
        EmuError: A size or an option is invalid, or the extra `cuda` is missing.
    """
    queries = checks.whole_number("queries", queries, 1)
    heads = checks.whole_number("heads", heads, 1)
    if heads % (kv_heads := checks.whole_number("kv_heads", kv_heads, 1)):
        raise EmuError(f"{heads} heads do not share {kv_heads} KV heads evenly. Use a multiple.")
    kv = checks.choice("kv", kv, ("f16", "q4"))
    head_size = _power_of_two("head_size", head_size, BLOCK if kv == "q4" else 16)
    kv_tile = _power_of_two("kv_tile", kv_tile, 16)
    stages = checks.whole_number("stages", stages, 1)
    tiles = [_power_of_two("A query tile", x, 16) for x in _several("query_tiles", query_tiles)]
    parts, all_depths = _several("splits", splits), _several("depths", depths)
    if min(all_depths) < queries:
        raise EmuError(
            f"A depth of {min(all_depths)} cannot hold the {queries} queries' own tokens. Raise it."
        )

    arms = {f"tile {tile} split {split}": (tile, split) for tile, split in product(tiles, parts)}

    def small(depth: int, tile: int, splits: int) -> SmallProblem:
        """Just over one query tile, and steps for every split and for the pipeline to wrap round."""
        few, group = min(queries, tile + 3), heads // kv_heads
        tokens = max(splits, stages + 1) * kv_tile + 5
        tokens += SINK_TOKENS + RECENT_TOKENS if kv == "q4" else 0
        kept = min(kv_heads, 2 if group <= 2 else 1)
        sizes = few, group * kept, kept, head_size, min(depth, max(tokens, few))
        job = _Attention(*sizes, kv == "q4", splits)
        return SmallProblem(job.launches(tile, splits, kv_tile, stages), job.out, job.prepare)

    def case(depth: int) -> SweepCase:
        job = _Attention(queries, heads, kv_heads, head_size, depth, kv == "q4", max(parts))
        launches = {name: job.launches(*arm, kv_tile, stages) for name, arm in arms.items()}
        name = f"depth {depth} {kv}"
        return SweepCase(name, launches, job.out, job.prepare, lambda x: small(depth, *arms[x]))

    return run(lambda gpu: [case(depth) for depth in all_depths], options)


def quantize(values: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Codes two to a byte, a scale for each block of the last axis, and the values that they mean."""
    blocks = values.astype(np.float32).reshape(*values.shape[:-1], -1, BLOCK)
    scales = (np.abs(blocks).max(axis=-1, keepdims=True) / 7).astype(np.float16)
    levels = np.clip(np.rint(blocks / np.where(scales, scales, 1)), -8, 7)
    codes = (levels + 8).astype(np.uint8).reshape(values.shape)
    meant = (levels.astype(np.float16) * scales).reshape(values.shape)
    return codes[..., 0::2] | (codes[..., 1::2] << 4), scales[..., 0], meant


def reference(q: AnyArray, cache: AnyArray) -> AnyArray:
    """q is [heads, queries, size], and the cache [KV heads, 2, depth, size]."""
    (heads, queries, size), depth = q.shape, cache.shape[2]
    unseen = np.arange(depth) > np.arange(depth - queries, depth)[:, None]
    out = np.empty_like(q)
    for head in range(heads):
        k, v = cache[head // (heads // len(cache))].astype(np.float32)
        scores = np.where(unseen, -np.inf, q[head].astype(np.float32) @ k.T / size**0.5)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        out[head] = weights @ v / weights.sum(axis=1, keepdims=True)
    return out


class _Attention:
    """The arrays for one depth. They stay untouched, and so take no memory, until `prepare`."""

    def __init__(
        self, queries: int, heads: int, kv_heads: int, size: int, depth: int, q4: bool, splits: int
    ) -> None:
        require_32_bit_offsets(2 * kv_heads * depth * size, splits * heads * queries * size)
        self.packed = max(0, depth - SINK_TOKENS - RECENT_TOKENS) if q4 else 0
        self.q = np.empty((heads, queries, size), np.float16)
        self.exact = np.empty((kv_heads, 2, depth - self.packed, size), np.float16)
        self.codes = np.empty((kv_heads, 2, self.packed, size // 2), np.uint8)
        self.scales = np.empty((kv_heads, 2, self.packed, size // BLOCK), np.float16)
        self.parts = np.empty((splits, heads, queries, size), np.float16)
        self.log_sums = np.empty((splits, heads, queries), np.float32)
        self.out = np.empty_like(self.q)

    def launches(self, tile: int, splits: int, kv_tile: int, stages: int) -> list[Launch]:
        require("triton")
        from emu.triton.kernels.attention import attention, combine

        heads, queries, size = self.q.shape
        first = Launch(
            attention,
            (-(-queries // tile), heads, splits),
            self.q,
            self.exact,
            *((self.codes, self.scales) if self.packed else (None, None)),
            self.parts if splits > 1 else self.out,
            self.log_sums,
            queries,
            self.exact.shape[2],
            self.packed,
            GROUP=heads // len(self.exact),
            HEAD=size,
            SINK=SINK_TOKENS,
            BLOCK=BLOCK,
            QUERY_TILE=tile,
            KV_TILE=kv_tile,
            num_warps=8 if tile >= 128 else 4,
            num_stages=stages,
        )
        if splits == 1:
            return [first]
        arguments = (self.parts, self.log_sums, self.out, splits, size)
        return [first, Launch(combine, (heads * queries,), *arguments, num_warps=1)]

    def prepare(self) -> AnyArray:
        rng, (kv_heads, _, tokens, size) = np.random.default_rng(0), self.exact.shape
        # Large queries make a few tokens stand out, so that a lost one shows in the result.
        self.q[...] = 2 * rng.standard_normal(self.q.shape)
        shape = (kv_heads, 2, tokens + self.packed, size)
        cache = rng.standard_normal(shape, np.float32).astype(np.float16)
        middle = np.s_[SINK_TOKENS : SINK_TOKENS + self.packed]
        self.exact[...] = np.delete(cache, middle, axis=2)
        if self.packed:
            self.codes[...], self.scales[...], cache[:, :, middle] = quantize(cache[:, :, middle])
        for written in (self.parts, self.log_sums, self.out):
            written[...] = np.nan
        return reference(self.q, cache)


def _several(name: str, values: int | Iterable[int]) -> list[int]:
    listed = list(values) if isinstance(values, Iterable) else [values]
    if not listed:
        raise EmuError(f"{name} is empty. Give at least one.")
    return list(dict.fromkeys(checks.whole_number(f"One of {name}", x, 1) for x in listed))


def _power_of_two(name: str, value: int, least: int) -> int:
    if (number := checks.whole_number(name, value, least, 1024)).bit_count() != 1:
        raise EmuError(f"{name} is {number}; Triton needs a power of two.")
    return number
