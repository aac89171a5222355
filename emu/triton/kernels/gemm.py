# mypy: disable-error-code="untyped-decorator"
"""A tiled GEMM, and the pass that sums its parts when k is split."""

import triton
import triton.language as tl


@triton.jit
def gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    A_STRIDES: tl.constexpr,
    B_STRIDES: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SPLIT_K: tl.constexpr,
    GROUP_M: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """c is [SPLIT_K, M, N]. The grid is (tiles, SPLIT_K)."""
    # Blocks walk down GROUP_M tile rows before moving across, so that neighbours share L2 lines.
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    tile, part = tl.program_id(0), tl.program_id(1)
    tile_m, tile_n = tl.swizzle2d(tile // tiles_n, tile % tiles_n, tiles_m, tiles_n, GROUP_M)
    rows = (tile_m * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (tile_n * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]

    STEPS: tl.constexpr = (K + BLOCK_K * SPLIT_K - 1) // (BLOCK_K * SPLIT_K)
    depths = tl.arange(0, BLOCK_K)
    if SPLIT_K > 1:
        depths += part * STEPS * BLOCK_K
    # Rows and columns past the edge wrap round, so that only k needs a mask.
    a += rows % M * A_STRIDES[0] + depths[None, :] * A_STRIDES[1]
    b += depths[:, None] * B_STRIDES[0] + columns % N * B_STRIDES[1]
    total = tl.zeros((BLOCK_M, BLOCK_N), ACCUMULATOR)
    for step in range(STEPS):
        if K % (BLOCK_K * SPLIT_K) == 0:
            a_tile, b_tile = tl.load(a), tl.load(b)
        else:
            inside = depths < K - step * BLOCK_K
            a_tile = tl.load(a, inside[None, :], 0.0)
            b_tile = tl.load(b, inside[:, None], 0.0)
        total = tl.dot(a_tile, b_tile, total, input_precision=PRECISION, out_dtype=ACCUMULATOR)
        a += BLOCK_K * A_STRIDES[1]
        b += BLOCK_K * B_STRIDES[0]
    c += part * M * N + rows * N + columns
    tl.store(c, total.to(c.dtype.element_ty), (rows < M) & (columns < N))


@triton.jit
def sum_parts(
    parts: tl.tensor, c: tl.tensor, SIZE: tl.constexpr, SPLIT_K: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), parts.dtype.element_ty)
    for part in range(SPLIT_K):
        total += tl.load(parts + part * SIZE + places, places < SIZE)
    tl.store(c + places, total.to(c.dtype.element_ty), places < SIZE)
