import pytest

from benches import tile_sweeps
from emu.tiles import oxicuda


@pytest.mark.parametrize(
    ("query", "tile", "warp_tile"),
    [
        ((4096, 4096, 4096, "sm_90"), "128x128x64s3w4", (64, 64)),
        ((1, 4096, 4096, "sm_90"), "64x256x64s2w8", (32, 64)),
        ((4096, 64, 512, "sm_80"), "256x64x32s3w8", (64, 32)),
        ((32, 1, 20, "sm_90"), "32x32x20s4w4", (16, 16)),
        ((64, 33, 3, "sm_75"), "64x64x8s2w4", (32, 32)),
        ((511, 100, 64, "sm_80", False), "128x64x16s2w4", (64, 32)),
        ((100, 511, 15, "sm_80", False), "64x128x8s2w4", (32, 64)),
        ((1400, 1000, 64, "sm_89"), "256x128x32s2w8", (64, 64)),
        ((1000, 1400, 64, "sm_75"), "128x256x32s1w8", (64, 64)),
        ((127, 128, 64, "sm_86"), "64x64x32s3w4", (32, 32)),
    ],
)
def test_rules(query, tile, warp_tile):
    chosen = oxicuda.select(*query)
    assert (str(chosen), chosen.warp_tile) == (tile, warp_tile)
    assert chosen in oxicuda.candidates(*query[2:])


def test_score():
    tile = oxicuda.select(300, 100, 64, "sm_75")  # 128x64, so 3 by 2 blocks.
    terms = 0.35 * 30000 / (384 * 128), 0.2 * (1 - 0.375), 0.25 / 1.5, 0.02 * 6**0.5
    assert oxicuda.score(tile, 300, 100, "sm_75") == pytest.approx(sum(terms))


def test_the_rules_get_the_datas_reference_score(conformance):
    sweeps = tile_sweeps.read(conformance / "tiles" / "inductor_mm.csv", "h100")
    chosen = [sweeps.nearest(oxicuda.select(p["m"], p["n"], p["k"])) for p in sweeps.problems]
    assert round(tile_sweeps.geometric_mean(sweeps.efficiency(chosen)), 3) == 0.758


@pytest.mark.parametrize(
    ("inside", "outside", "shape"),
    [
        ((32, 32), (33, 32), (32, 32)),
        ((32, 32), (32, 33), (32, 32)),
        ((64, 1), (65, 1), (64, 64)),
        ((1, 64), (1, 65), (64, 64)),
        ((512, 127), (512, 128), (256, 64)),
        ((512, 127), (511, 127), (256, 64)),
        ((257, 128), (256, 128), (128, 64)),
        ((127, 512), (128, 512), (64, 256)),
        ((127, 512), (127, 511), (64, 256)),
        ((128, 257), (128, 256), (64, 128)),
        ((1301, 1000), (1300, 1000), (256, 128)),
        ((800, 513), (800, 512), (256, 128)),
        ((769, 1000), (770, 1000), (128, 256)),
        ((513, 800), (512, 800), (128, 256)),
        ((128, 128), (128, 127), (128, 128)),
    ],
)
def test_each_rule_ends_at_its_threshold(inside, outside, shape):
    first, second = (oxicuda.select(*sizes, 64) for sizes in (inside, outside))
    assert (first.m, first.n) == shape != (second.m, second.n)


def test_each_shape_has_its_warps_and_as_many_stages_as_fit():
    tiles = [
        f"{tile} {tile.warp_tile[0]}x{tile.warp_tile[1]}"
        for tile in oxicuda.candidates(99, "sm_90")
    ]
    assert ", ".join(tiles) == (
        "32x32x64s4w4 16x16, 64x64x64s4w4 32x32, 256x64x64s2w8 64x32, 128x64x64s4w4 64x32, "
        "64x256x64s2w8 32x64, 64x128x64s4w4 32x64, 256x128x64s2w8 64x64, 128x256x64s2w8 64x64, "
        "128x128x64s3w4 64x64"
    )
    assert [oxicuda.select(32, 32, k, tensor_cores=False).k for k in (15, 16)] == [8, 16]


@pytest.mark.parametrize(
    ("gpu", "budget"), [("sm_80", 163_840), ("sm_89", 101_376), ("sm_90", 232_448)]
)
def test_a_large_grids_score_differs_only_by_shared_memory(gpu, budget):
    score = oxicuda.score(oxicuda.select(128, 128, 64), 2048, 4096, gpu)
    assert score == pytest.approx(0.35 + 0.2 * (1 - 32768 / budget) + 0.125 + 0.2, rel=1e-12)
