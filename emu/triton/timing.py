"""emu does not know how long a GPU would take, so every timer gives NaN."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from emu.errors import EmuWarning


def unknown_time() -> float:
    warnings.warn(EmuWarning("emu cannot time a GPU, so this time is NaN."), stacklevel=3)
    return math.nan


def do_bench(
    fn: Callable[[], object],
    warmup: object = None,
    rep: object = None,
    grad_to_none: object = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Runs `fn` once."""
    fn()
    time = unknown_time()
    if quantiles is not None:
        return time if len(quantiles) == 1 else [time] * len(quantiles)
    return [time] if return_mode == "all" else time


def do_bench_cudagraph(fn: Callable[[], object], *arguments: Any, **keywords: Any) -> Any:
    return do_bench(fn, None, *arguments, **keywords)
