"""Prunes the configurations of `triton.autotune` with the tile selector."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from emu import checks
from emu.cuda.local import local_gpu
from emu.errors import EmuError, one_of
from emu.tiles import Gpu, TileConfig, find_gpu, rank
from emu.tiles.gpus import find_data_type

_local_gpu = cache(local_gpu)


def pruner(
    keep: int = 4,
    *,
    gpu: str | Gpu | None = None,
    dtype: object = None,
    names: Mapping[str, str] | None = None,
) -> dict[str, Callable[..., list[Any]]]:
    """The value for `prune_configs_by`, which leaves the autotuner the `keep` best configurations.

    A and B are the kernel's first two tensors. They give the layouts and, by default, the type and
    the GPU. `names` maps any of M, N, K, BLOCK_M, BLOCK_N, BLOCK_K and SPLIT_K to the kernel's name.
    """
    keep = checks.whole_number("keep", keep, 1)
    named_gpu = None if gpu is None else find_gpu(gpu)

    def find(role: str, values: Mapping[str, Any], default: int | None = None) -> Any:
        usual = (role, role.lower(), role.replace("BLOCK_", "BLOCK_SIZE_"))
        spellings = [names[role]] if names and role in names else list(dict.fromkeys(usual))
        value = next((values[name] for name in spellings if name in values), default)
        if value is None:
            raise EmuError(
                f"The kernel has no {one_of(spellings)}. Pass names={{{role!r}: ...}} to the pruner."
            )
        return value

    def prune(configs: Sequence[Any], named: Mapping[str, Any], /, **keywords: Any) -> list[Any]:
        arguments = {**named, **keywords}
        factors = [value for value in arguments.values() if hasattr(value, "data_ptr")][:2]
        if len(factors) < 2:
            raise EmuError("The pruner takes A and B as the kernel's first two tensors. Pass both.")
        m, n, k = (find(role, arguments) for role in "MNK")
        by_tile: dict[TileConfig, list[Any]] = {}
        for config in configs:
            values = {**arguments, **config.kwargs}
            block_m, block_n, block_k = (find(f"BLOCK_{side}", values) for side in "MNK")
            stages, split_k = max(1, config.num_stages), find("SPLIT_K", values, 1)
            tile = TileConfig(block_m, block_n, block_k, stages, config.num_warps, split_k)
            by_tile.setdefault(tile, []).append(config)
        a, b = factors
        element = find_data_type(dtype or a.dtype).factor.name
        if element == "f32" and dtype is None:
            element = "tf32"  # As tl.dot takes it by default.
        target = named_gpu or _local_gpu(getattr(getattr(a, "device", None), "index", None) or 0)
        tiles = rank(m, n, k, element, target, _layout(a), _layout(b), by_tile)
        return [config for tile in tiles for config in by_tile[tile]][:keep]

    return {"early_config_prune": prune}


def _layout(tensor: Any) -> str:
    strides = list(tensor.stride()) if hasattr(tensor, "stride") else []
    return "col" if len(strides) > 1 and strides[-2] == 1 and strides[-1] != 1 else "row"
