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
