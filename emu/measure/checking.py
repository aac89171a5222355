"""Holds each arm's results against the reference's."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from emu import checks
from emu.errors import EmuError
from emu.measure.arms import Arm, ArmArguments
from emu.measure.native import CArm
from emu.measure.results import (
    Effects,
    ResultArrays,
    Tolerance,
    corrupted,
    effects_of,
    memory_of,
    mismatch,
    misplaced_writes,
)

Outputs = int | Iterable[int] | None


def named_outputs(outputs: Outputs, rows: Sequence[ArmArguments]) -> list[int] | None:
    if outputs is None:
        return None
    last = min(map(len, rows)) - 1
    given = outputs if isinstance(outputs, Iterable) and not isinstance(outputs, str) else [outputs]
    positions = [checks.whole_number("An output's position", x, 0, last) for x in given]
    for at in positions:
        for row in rows:
            if not (isinstance(x := memory_of(at, row[at]), np.ndarray) and x.flags.writeable):
                raise EmuError(
                    f"Argument {at} is among the outputs, but is no writable array. Count from 0."
                )
    return positions


def find_faults(
    arms: Mapping[str, Arm],
    reference: Arm | None,
    rows: Sequence[ArmArguments],
    outputs: Sequence[int] | None,
    tolerance: Tolerance,
) -> dict[str, str]:
    """The first mismatch of each wrong arm. Without a reference, the control stands for one."""
    oracle = reference or next(iter(arms.values()))
    if isinstance(oracle, CArm):  # Otherwise all arms could be wrong alike.
        oracle.require_doubles(rows[0])
    places = {
        id(arm): _written_on_any(arm, rows) if outputs is None else outputs
        for arm in [*arms.values(), *filter(None, [reference])]
    }
    if reference and outputs is not None:
        probe = effects_of(reference, rows[0])
        if probe.returned and not (reference.may_be_void or probe.written & {*outputs}):
            places[id(reference)] = []
    faults: dict[str, str] = {}
    for number, arguments in enumerate(rows):
        expected = effects_of(oracle, arguments, places[id(oracle)])
        if number == 0:
            prove_check_can_fail(expected.result, tolerance)
        control: Effects | None = None
        for name, arm in arms.items():
            if name in faults:
                continue
            effects = effects_of(arm, arguments, places[id(arm)])
            control = control or effects
            fault = misplaced_writes(effects.written, expected.written or control.written)
            fault = fault or mismatch(effects.result, expected.result, tolerance, control.result)
            if fault:
                caveat = "" if places[id(arm)] else arm.caveat
                faults[name] = f"on input {number}, {fault}{caveat}"
                if effects is control:
                    return faults
    return faults


def prove_check_can_fail(expected: ResultArrays, tolerance: Tolerance) -> None:
    if not any(array.size for array in expected):
        raise EmuError(
            "There is nothing to check: the control or the reference neither returns a result nor "
            "changes an array. Make it do one of these, or name its `outputs`."
        )
    if mismatch(corrupted(expected), expected, tolerance) is None:
        raise EmuError("A deliberately wrong arm passes the check. Pass a smaller tolerance.")


def _written_on_any(arm: Arm, rows: Sequence[ArmArguments]) -> list[int]:
    """The outputs of an arm that returns nothing. On some input one may keep the value that it had."""
    written: set[int] = set()
    for row in rows:
        effects = effects_of(arm, row)
        if effects.returned and not arm.may_be_void:
            return []
        written |= effects.written
    return sorted(written)
