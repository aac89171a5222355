# mypy: disable-error-code="untyped-decorator"
"""Causal flash attention for prefill, with grouped KV heads, a 4-bit cache and split KV.

The cache is in two pieces. `exact` holds, as f16, the first SINK tokens and then the last ones.
`codes` and `scales` hold the tokens between. A softmax takes its terms in any order, so each split
walks its share of one piece and then of the other.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["queries", "exact_tokens", "packed_tokens"])
def attention(
    q: tl.tensor,  # [heads, queries, HEAD]
    exact: tl.tensor,  # [KV heads, 2, exact_tokens, HEAD]: K, then V.
    codes: tl.tensor,  # [KV heads, 2, packed_tokens, HEAD / 2], or None.
    scales: tl.tensor,  # [KV heads, 2, packed_tokens, HEAD / BLOCK], or None.
    parts: tl.tensor,  # [splits, heads, queries, HEAD]
    log_sums: tl.tensor,  # [splits, heads, queries]
    queries: tl.tensor,
    exact_tokens: tl.tensor,
    packed_tokens: tl.tensor,
    GROUP: tl.constexpr,
    HEAD: tl.constexpr,
    SINK: tl.constexpr,
    BLOCK: tl.constexpr,
    QUERY_TILE: tl.constexpr,
    KV_TILE: tl.constexpr,
) -> None:
    """The grid is (query tiles, heads, splits). The queries are the last tokens of the cache."""
    head, split = tl.program_id(1), tl.program_id(2)
    rows = tl.program_id(0) * QUERY_TILE + tl.arange(0, QUERY_TILE)
    columns = tl.arange(0, HEAD)[None, :]
    wanted = rows < queries
    query = tl.load(q + (head * queries + rows)[:, None] * HEAD + columns, wanted[:, None], 0.0)
    last_seen = (exact_tokens + packed_tokens - queries + rows)[:, None]
    k_piece = 2 * (head // GROUP)

    # A finite start: a row that sees no token of this split then gets weight 0 and not NaN.
    peak = tl.full((QUERY_TILE,), -1e30, tl.float32)
    total = tl.zeros((QUERY_TILE,), tl.float32)
    out = tl.zeros((QUERY_TILE, HEAD), tl.float32)
    first, end = _share(exact_tokens, KV_TILE)
    for start in range(first, end, KV_TILE):
        tokens = start + tl.arange(0, KV_TILE)
        held = tokens < end
        at = exact + (k_piece * exact_tokens + tokens)[:, None] * HEAD + columns
        k = tl.load(at, held[:, None], 0.0)
        v = tl.load(at + exact_tokens * HEAD, held[:, None], 0.0)
        places = tl.where(tokens < SINK, tokens, tokens + packed_tokens)
        seen = held[None, :] & (places[None, :] <= last_seen)
        peak, total, out = _attend(query, k, v, seen, peak, total, out, HEAD)
    if codes is not None:
        first, end = _share(packed_tokens, KV_TILE)
        for start in range(first, end, KV_TILE):
            tokens = start + tl.arange(0, KV_TILE)
            held = tokens < end
            k_rows = k_piece * packed_tokens + tokens
            k = _unpack(codes, scales, k_rows, held, HEAD, BLOCK, KV_TILE)
            v = _unpack(codes, scales, k_rows + packed_tokens, held, HEAD, BLOCK, KV_TILE)
            seen = held[None, :] & (tokens[None, :] + SINK <= last_seen)
            peak, total, out = _attend(query, k, v, seen, peak, total, out, HEAD)

    total = tl.maximum(total, 1.0)  # It is 0 for a row that saw nothing, and otherwise at least 1.
    out_rows = (split * tl.num_programs(1) + head) * queries + rows
    out = (out / total[:, None]).to(tl.float16)
    tl.store(parts + out_rows[:, None] * HEAD + columns, out, wanted[:, None])
    tl.store(log_sums + out_rows, peak + tl.log2(total), wanted)


@triton.jit(do_not_specialize=["splits"])
def combine(
    parts: tl.tensor, log_sums: tl.tensor, out: tl.tensor, splits: tl.tensor, HEAD: tl.constexpr
) -> None:
    """Weights each split's result by its share of the softmax. A block takes one row of one head."""
    row, rows, columns = tl.program_id(0), tl.num_programs(0), tl.arange(0, HEAD)
    peak = tl.load(log_sums + row)
    for split in range(1, splits):
        peak = tl.maximum(peak, tl.load(log_sums + split * rows + row))
    total, weighted = tl.zeros((), tl.float32), tl.zeros((HEAD,), tl.float32)
    for split in range(splits):
        weight = tl.exp2(tl.load(log_sums + split * rows + row) - peak)
        total += weight
        weighted += weight * tl.load(parts + (split * rows + row) * HEAD + columns).to(tl.float32)
    tl.store(out + row * HEAD + columns, (weighted / total).to(tl.float16))


@triton.jit
def _share(tokens: tl.tensor, KV_TILE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The tokens of this split, which start at a whole tile."""
    each = tl.cdiv(tokens, KV_TILE * tl.num_programs(2)) * KV_TILE
    first = tl.program_id(2) * each
    return first, tl.minimum(first + each, tokens)


@triton.jit
def _attend(
    query: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    seen: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
    out: tl.tensor,
    HEAD: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """One step of the running softmax, in powers of two."""
    LOG2_E: tl.constexpr = 1.4426950408889634
    scores = tl.where(seen, tl.dot(query, tl.trans(k)) * (LOG2_E / HEAD**0.5), -float("inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
    out = tl.dot(weights.to(tl.float16), v, out * fade[:, None])
    return new_peak, total * fade + tl.sum(weights, 1), out


@triton.jit
def _unpack(
    codes: tl.tensor,
    scales: tl.tensor,
    rows: tl.tensor,
    held: tl.tensor,
    HEAD: tl.constexpr,
    BLOCK: tl.constexpr,
    KV_TILE: tl.constexpr,
) -> tl.tensor:
    """A value is (code - 8) times its block's scale. A byte holds two codes, the first one low."""
    rows, held = rows[:, None], held[:, None]
    pairs = tl.load(codes + rows * (HEAD // 2) + tl.arange(0, HEAD // 2)[None, :], held, 0)
    scale = tl.load(
        scales + rows * (HEAD // BLOCK) + tl.arange(0, HEAD // BLOCK)[None, :], held, 0.0
    )
    levels = tl.reshape(tl.join(pairs & 15, pairs >> 4), (KV_TILE, HEAD // BLOCK, BLOCK))
    return tl.reshape((levels.to(tl.float16) - 8.0) * scale[:, :, None], (KV_TILE, HEAD))
