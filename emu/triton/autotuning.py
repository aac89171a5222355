"""Triton's autotuner without a clock: it takes the first configuration that fits."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from triton.runtime import Autotuner

from emu.arrays import AnyArray
from emu.errors import EmuError
from emu.simt.placement import ArrayPointer
from emu.triton.driver import Driver
from emu.triton.launcher import Dispatch
from emu.triton.patching import patched
from emu.triton.pointers import elements

_run = Autotuner.run
_BEST, _WORST = [0.0] * 3, [math.inf] * 3
# Other tiles sum in another order, and round their 16-bit intermediates elsewhere.
_TOLERANCE = 0.01


@contextmanager
def untimed_autotuners(driver: Driver, compare: bool) -> Iterator[None]:
    seen: set[Any] = set()

    def run(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        if tuner not in seen:  # A real GPU must not find these choices, in memory or on disk.
            seen.add(tuner)
            stack.enter_context(patched(tuner, cache={}, cache_results=False))
        tuning, known = _Tuning(driver, tuner, compare), dict(tuner.cache)
        with patched(tuner, _bench=tuning.bench, do_bench=tuning.attempt):
            result = _run(tuner, *arguments, **keywords)
        if report := tuning.report():
            tuner.cache = known  # So that the next call fails too.
            raise EmuError(report)
        return result

    with ExitStack() as stack, patched(Autotuner, run=run):
        yield


class _Tuning:
    """With `compare` every configuration runs, each on the memory as it was before."""

    def __init__(self, driver: Driver, tuner: Any, compare: bool) -> None:
        self._driver, self._tuner, self._compare = driver, tuner, compare
        self._is_chosen = False
        self._groups: list[tuple[dict[str, AnyArray], list[Any]]] = []
        self._failures: list[str] = []

    def bench(self, *arguments: Any, config: Any, **keywords: Any) -> Any:
        if self._is_chosen and not self._compare:
            return _WORST
        self._config = config
        return type(self._tuner)._bench(self._tuner, *arguments, config=config, **keywords)

    def attempt(self, call: Callable[[], None], quantiles: object) -> list[float]:
        """Triton raises, and then catches, what a configuration that does not fit gives."""
        with patched(self._driver, dispatch=self._try_out if self._compare else lambda _: None):
            call()
        time, self._is_chosen = _WORST if self._is_chosen else _BEST, True
        return time

    def _try_out(self, dispatch: Dispatch) -> None:
        memory = {name: x for name, x in _memory_by_name(dispatch) if x.flags.writeable}
        before = {name: x.copy() for name, x in memory.items()}
        try:
            self._driver.run(dispatch)
        except EmuError as error:
            self._failures.append(f"- {self._config}\n  fails: {error}")
            return
        else:
            after = {name: x.copy() for name, x in memory.items()}
        finally:
            for name, x in memory.items():
                x[...] = before[name]
        for results, configs in self._groups:
            if not _difference(results, after):
                configs.append(self._config)
                return
        self._groups.append((after, [self._config]))

    def report(self) -> str:
        """The largest group of configurations that agree is taken to be right."""
        if len(self._groups) <= 1 and not self._failures:
            return ""
        groups = sorted(self._groups, key=lambda group: -len(group[1]))
        lines = [
            f"- {config}\n  {_difference(groups[0][0], results)}"
            for results, configs in groups[1:]
            for config in configs
        ]
        others = f" with the {len(groups[0][1])} like {groups[0][1][0]}" if groups else ""
        name = self._tuner.base_fn.__name__
        return "\n".join(
            [f"These configurations of {name} disagree{others}:", *lines, *self._failures]
        )


def _memory_by_name(dispatch: Dispatch) -> Iterator[tuple[str, AnyArray]]:
    named = [*zip(dispatch.names, dispatch.arguments, strict=False)]
    named += ((f"the tensor at {x.memory.ctypes.data:#x}", x) for x in dispatch.reachable)
    for name, argument in named:
        for member in argument if isinstance(argument, tuple) else (argument,):
            if isinstance(member, ArrayPointer):
                yield name, elements(member)


def _difference(results: dict[str, AnyArray], others: dict[str, AnyArray]) -> str:
    """Says where they first disagree, or nothing if they agree."""
    for name, expected in results.items():
        got = others.get(name, expected)
        if got.shape != expected.shape or got.tobytes() == expected.tobytes():
            continue
        if (wrong := np.flatnonzero(~_agree(expected, got))).size:
            return (
                f"differs in {wrong.size:,} of the {got.size:,} elements of {name}: element "
                f"{wrong[0]} is {got[wrong[0]]}, not {expected[wrong[0]]}."
            )
    return ""


def _agree(expected: AnyArray, got: AnyArray) -> Any:
    if expected.dtype.kind in "biu":
        return expected == got
    from ml_dtypes import finfo

    tolerance = max(_TOLERANCE, 2 * float(finfo(expected.dtype).eps))
    with np.errstate(all="ignore"):
        a, b = expected.astype(float), got.astype(float)
        sizes = np.abs(a[np.isfinite(a) & (a != 0)])
        typical = np.median(sizes) if sizes.size else 0
        return np.isclose(b, a, tolerance, 2 * tolerance * typical, equal_nan=True)
