"""The steps of a comparison: check, warm up, then time each arm straight after the control."""

import ctypes
import gc
import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from statistics import median
from typing import Any

import numpy as np

from emu import checks
from emu.arrays import is_tensor
from emu.errors import EmuError
from emu.measure.arms import Arm, ArmArguments, PythonArm
from emu.measure.report import Report, Timing, Verdict
from emu.measure.results import (
    ResultArrays,
    corrupted,
    effects_of,
    mismatch,
    misplaced_writes,
    restored,
)

InputSource = Iterable[Any] | Callable[[np.random.Generator], Any]

_GENERATED_INPUTS = 4
_SAMPLE_SECONDS = 0.003
_MOST_PASSES = 2**24
_LEAST_NOISE = 0.01  # Where code happens to lie in memory moves its time by about this much.


def compare(
    arms: Mapping[str, Callable[..., Any]],
    inputs: InputSource,
    reference: Callable[..., Any] | None = None,
    *,
    tolerance: float | None = None,
    rounds: int = 11,
) -> Report:
    """Checks and times the arms. The first is the control.

    An arm is a Python callable, a function of a `ctypes` library, or an `Arm`. `inputs` is a list of
    argument tuples, or a function that makes one from a numpy random generator. Results must match
    those of `reference`, or else of the control: floats within `tolerance`, and the rest exactly.
    """
    if not isinstance(arms, Mapping) or not arms:
        raise EmuError(
            "`arms` must map names to callables, the control first: {'old': f, 'new': g}."
        )
    check_tolerance(tolerance)
    rounds = checks.whole_number("rounds", rounds, 3)
    all_arms = {name: _as_arm(name, arm) for name, arm in arms.items()}
    control, rows = next(iter(all_arms)), _as_rows(inputs)
    oracle = all_arms[control] if reference is None else _as_arm("reference", reference)
    faults = _check(all_arms, oracle, rows, tolerance)
    if control in faults:
        against = "itself from one call to the next" if reference is None else "the reference"
        raise EmuError(f"The control {control!r} differs from {against}: {faults[control]}.")
    timings, noise = _time(
        {name: arm for name, arm in all_arms.items() if name not in faults}, rows, rounds
    )
    wrong = {name: Timing(Verdict.WRONG, mismatch=fault) for name, fault in faults.items()}
    return Report({name: (timings | wrong)[name] for name in all_arms}, noise)


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise EmuError(f"tolerance is {tolerance!r}. Use a number from 0 up, or None.")


def _as_arm(name: str, arm: object) -> Arm:
    if isinstance(arm, Arm):
        return arm
    if isinstance(arm, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        from emu.measure.native import CArm  # Python arms need no LLVM.

        return CArm(arm)
    if not callable(arm):
        raise EmuError(f"The arm {name!r} is {type(arm).__name__}. Pass the function itself.")
    return PythonArm(arm)


def _as_rows(inputs: InputSource) -> list[ArmArguments]:
    if callable(inputs):
        rng = np.random.default_rng(0)
        inputs = [inputs(rng) for _ in range(_GENERATED_INPUTS)]
    elif (
        isinstance(inputs, np.ndarray)
        or is_tensor(inputs)
        or (isinstance(inputs, tuple) and not all(isinstance(row, tuple) for row in inputs))
    ):
        inputs = [inputs]
    rows = list(inputs) if isinstance(inputs, Iterable) else []
    if not rows:
        raise EmuError(
            "There are no inputs. Pass a list of argument tuples, or [()] for no arguments."
        )
    return [row if isinstance(row, tuple) else (row,) for row in rows]


def _check(
    arms: Mapping[str, Arm], oracle: Arm, rows: list[ArmArguments], tolerance: float | None
) -> dict[str, str]:
    """The first mismatch of each wrong arm."""
    faults: dict[str, str] = {}
    for number, arguments in enumerate(rows):
        expected = effects_of(oracle, arguments)
        if number == 0:
            _prove_check_can_fail(expected.result, tolerance)
        control = None
        for name, arm in arms.items():
            if name in faults:
                continue
            effects = effects_of(arm, arguments)
            control = control or effects
            fault = misplaced_writes(effects.written, expected.written or control.written)
            fault = fault or mismatch(effects.result, expected.result, tolerance, control.result)
            if fault:
                faults[name] = f"on input {number}, {fault}{arm.caveat}"
                if effects is control:
                    return faults
    return faults


def _prove_check_can_fail(expected: ResultArrays, tolerance: float | None) -> None:
    if not any(array.size for array in expected):
        raise EmuError(
            "There is nothing to check: the control or the reference neither returns a result nor "
            "writes to an array of its first input. Make it do one of these."
        )
    if mismatch(corrupted(expected), expected, tolerance) is None:
        raise EmuError("A deliberately wrong arm passes the check. Pass a smaller tolerance.")


def _time(
    arms: Mapping[str, Arm], rows: list[ArmArguments], rounds: int
) -> tuple[dict[str, Timing], float]:
    control = next(iter(arms))
    times: dict[str, list[float]] = {name: [] for name in arms}
    ratios: dict[str, list[float]] = {name: [] for name in arms}
    collecting = gc.isenabled()
    gc.disable()
    try:
        with restored(rows) as restore:
            passes = {name: _warm_up(arm, rows) for name, arm in arms.items()}
            writes = bool(restore())

            def sample(name: str) -> float:
                seconds = arms[name].seconds(rows, passes[name])
                if writes:
                    restore()
                return 1e9 * seconds / (passes[name] * len(rows))

            for _ in range(rounds):
                for name in arms:  # The control follows itself too, which gives the noise floor.
                    before = sample(control)
                    times[name].append(sample(name))
                    ratios[name].append(before / times[name][-1])
    finally:
        if collecting:
            gc.enable()

    noise = max(float(np.quantile([max(r, 1 / r) - 1 for r in ratios[control]], 0.8)), _LEAST_NOISE)
    timings = {}
    for name, samples in times.items():
        ratio = 1.0 if name == control else median(ratios[name])
        verdict = Verdict.CONTROL if name == control else _verdict(ratio, noise)
        timings[name] = Timing(verdict, min(samples), median(samples), max(samples), ratio)
    return timings, noise


def _warm_up(arm: Arm, rows: list[ArmArguments]) -> int:
    """Runs an arm until a sample is long enough to time, and returns that sample's passes."""
    arm.seconds(rows, 1)
    passes = 1
    while (
        passes < _MOST_PASSES and min(arm.seconds(rows, passes) for _ in range(2)) < _SAMPLE_SECONDS
    ):
        passes *= 2
    return passes


def _verdict(ratio: float, noise: float) -> Verdict:
    if max(ratio, 1 / ratio) - 1 <= noise:
        return Verdict.TIE
    return Verdict.FASTER if ratio > 1 else Verdict.SLOWER
