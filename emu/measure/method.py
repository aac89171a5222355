"""A comparison: check each arm's results, then time the right ones beside the control."""

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emu import checks
from emu.api.instruction import Instruction
from emu.arrays import is_tensor
from emu.errors import EmuError
from emu.measure.arms import Arm, ArmArguments, PythonArm
from emu.measure.checking import Outputs, find_faults, named_outputs
from emu.measure.native import CArm
from emu.measure.registers import RegisterJob
from emu.measure.report import Report, Timing, Verdict
from emu.measure.results import EXACT, Tolerance
from emu.measure.timing import time_arms

InputSource = Iterable[Any] | Callable[[np.random.Generator], Any]

_GENERATED_INPUTS = 4


def compare(
    arms: Mapping[str, Callable[..., Any]],
    inputs: InputSource | None = None,
    reference: Callable[..., Any] | None = None,
    *,
    outputs: Outputs = None,
    exact: bool | None = None,
    tolerance: float | None = None,
    margin: float = 0.03,
    rounds: int = 11,
    seconds: float = 2.0,
) -> Report:
    """Checks that several implementations (arms) give the same result, and finds which is faster.

    Args:
        arms: Maps names to Python callables, functions of a `ctypes` library, or `Arm` objects. The
            first is the control, which the others are timed against.
        inputs: A list of argument tuples, or a function that makes one tuple from a numpy random
            generator.
        reference: What gives the right result, by default the control. If it is an instruction,
            `inputs` defaults to `register_inputs`: each arm takes the registers of D, A, B and C,
            and must leave the instruction's bits in D.
        outputs: The positions of the arguments that hold an arm's result.
        exact: Whether results must match in every bit.
        tolerance: The relative error that floats may have. The default allows another order of
            summing.
        margin: The fraction by which times must differ to count as faster or slower.
        rounds: The fewest times that each arm is timed beside the control.
        seconds: The longest to go on taking more rounds while a verdict is unsettled.

    Raises:
        EmuError: An argument is invalid, or the control is wrong. Any other wrong arm is reported
            in the result.
    """
    if not isinstance(arms, Mapping) or not arms:
        raise EmuError(
            "`arms` must map names to callables, the control first: {'old': f, 'new': g}."
        )
    check_tolerance(tolerance)
    checks.amount("margin", margin, "a share, such as 0.03")
    checks.amount("seconds", seconds, "a number from 0 up")
    rounds = checks.whole_number("rounds", rounds, 3)
    if exact is not None and checks.flag("exact", exact) and tolerance is not None:
        raise EmuError(
            "exact=True asks for the same bits, so it takes no tolerance. Pass one of them."
        )
    allowed: Tolerance = EXACT if exact else tolerance
    all_arms = {name: _as_arm(name, arm) for name, arm in arms.items()}
    control = next(iter(all_arms))
    rows = None if inputs is None else _as_rows(inputs)
    if job := _register_job(reference, rows):
        if outputs is not None:
            raise EmuError(
                "With an instruction as the reference, the output is D. Leave `outputs` out."
            )
        allowed = EXACT if exact is None and tolerance is None else allowed
        faults, rows = job.faults(all_arms, allowed), job.timed_rows
    else:
        rows = rows or _as_rows([])
        oracle = None if reference is None else _as_arm("reference", reference)
        faults = find_faults(all_arms, oracle, rows, named_outputs(outputs, rows), allowed)
    if control in faults:
        against = "itself from one call to the next" if reference is None else "the reference"
        raise WrongControlError(
            f"The control {control!r} differs from {against}: {faults[control]}."
        )
    right = {name: arm for name, arm in all_arms.items() if name not in faults}
    report = time_arms(right, rows, rounds, seconds, margin)
    wrong = {name: Timing(Verdict.WRONG, mismatch=fault) for name, fault in faults.items()}
    return replace(report, arms={name: (report.arms | wrong)[name] for name in all_arms})


class WrongControlError(EmuError):
    """Without a right control nothing can be timed."""


def assert_no_regression(
    arms: Mapping[str, Callable[..., Any]],
    inputs: InputSource | None = None,
    reference: Callable[..., Any] | None = None,
    *,
    slower_by: float = 0.05,
    seconds: float = 20.0,
    **options: Any,
) -> Report:
    """Fails a test if an arm is wrong, or is slower than the control.

    Args:
        arms: As for `compare`.
        inputs: As for `compare`.
        reference: As for `compare`.
        slower_by: An arm may take 1 + `slower_by` times as long as the control.
        seconds: The longest to spend on settling that.
        **options: Other keywords of `compare`, except `margin`.

    Raises:
        AssertionError: An arm is wrong or too slow.
        unittest.SkipTest: The machine is too noisy to tell. pytest then skips the test.
        EmuError: An argument is invalid.
    """
    __tracebackhide__ = True
    checks.amount("slower_by", slower_by, "a share, such as 0.05")
    if "margin" in options:
        raise EmuError("Here the margin is slower_by. Pass that instead.")
    try:
        report = compare(arms, inputs, reference, margin=slower_by, seconds=seconds, **options)
    except WrongControlError as error:
        raise AssertionError(str(error)) from None
    limit, failures, open_arms = f"more than {100 * slower_by:g}% slower than the control", [], []
    for name, arm in report.arms.items():
        if arm.verdict == Verdict.WRONG:
            failures.append(f"{name} is wrong.")
        elif arm.verdict == Verdict.SLOWER:
            failures.append(f"{name} is {limit}.")
        elif arm.verdict == Verdict.UNSETTLED and (arm.bounds or [0])[0] < 1 / (1 + slower_by):
            open_arms.append(str(name))
    if failures:
        raise AssertionError(f"{' '.join(failures)}\n{report}")
    if open_arms:
        from unittest import SkipTest  # pytest heeds it too.

        raise SkipTest(f"It is not settled whether {' or '.join(open_arms)} is {limit}.\n{report}")
    return report


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None:
        checks.amount("tolerance", tolerance, "a number from 0 up, or None")


def _register_job(reference: object, rows: Sequence[ArmArguments] | None) -> RegisterJob | None:
    """None unless the reference is an instruction, or a `partial` of one, and the arms take registers."""
    op = reference.func if isinstance(reference, partial) else reference
    takes_matrices = rows is not None and len(rows[0]) <= 3
    return (
        RegisterJob(op, reference, rows)
        if isinstance(op, Instruction) and not takes_matrices
        else None
    )


def _as_arm(name: str, arm: object) -> Arm:
    if isinstance(arm, Arm):
        return arm
    if isinstance(arm, ctypes._CFuncPtr):  # type: ignore[attr-defined]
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
