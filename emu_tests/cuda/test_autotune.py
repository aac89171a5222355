from types import SimpleNamespace

import pytest

from emu import EmuError
from emu.cuda import pruner
from emu.tiles import TileConfig, rank

TILES = [
    TileConfig(*sides) for sides in ((256, 256, 128), (32, 32, 32), (128, 128, 64), (64, 64, 64))
]


def tensor(*strides):
    return SimpleNamespace(data_ptr=lambda: 0, dtype="torch.float16", stride=lambda: strides)


def configs(make, prefix="BLOCK_SIZE_"):
    sizes = ({f"{prefix}M": x.m, f"{prefix}N": x.n, f"{prefix}K": x.k} for x in TILES)
    return [make(kwargs=kwargs, num_stages=3, num_warps=4) for kwargs in sizes]


def test_tritons_autotuner_keeps_the_best(triton):
    from emu_tests.cuda.user_kernels import axpy

    listed = configs(triton.Config)
    tuner = triton.autotune(listed, ["count"], prune_configs_by=pruner(2, gpu="a100"))(axpy)
    tuner.nargs = {"a": tensor(4096, 1), "b": tensor(1, 4096), "M": 4096, "N": 2048}
    best = rank(4096, 2048, 4096, gpu="a100", b_layout="col", candidates=TILES)[:2]
    assert tuner.prune_configs({"K": 4096}) == [listed[TILES.index(tile)] for tile in best]


def test_other_names_can_be_given():
    listed = configs(SimpleNamespace, "T")
    arguments = {"a": tensor(64, 1), "b": tensor(64, 1), "m": 64, "n": 64, "k": 64}
    with pytest.raises(EmuError, match=r"no BLOCK_M, .* names="):
        pruner(gpu="h100")["early_config_prune"](listed, arguments)
    names = {f"BLOCK_{side}": f"T{side}" for side in "MNK"}
    kept = pruner(9, gpu="h100", names=names)["early_config_prune"](listed, arguments)
    assert sorted(config.kwargs["TM"] for config in kept) == [32, 64, 128]
