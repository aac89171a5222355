"""Roundings that leave a note in the plan's trace. Without a trace, the notes compile to nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba.extending import overload

from emu.jit.scalar import INNER_OPTIONS, compiled
from emu.matrix.scalar.numbers import chop, decode, down, encode, flush, nearest
from emu.matrix.scalar.plan import NO_GRID, Record
from emu.matrix.scalar.trace import CHOP, DOWN, FLUSH, NARROW, NEAREST, READ, STEP, SUM

Number = TypeVar("Number", int, float)
Rounding = Callable[[Record, int, float, int], float]


def record(plan: Record, *fields: Any) -> None:
    """Appends the fields of a `Note` to the trace."""
    raise TypeError("Only scalar code can record.")


@overload(record, jit_options=INNER_OPTIONS)
def _record_for(plan: Record, *fields: Any) -> Callable[..., None]:
    """Chooses by the plan's type, so once, as a rule is compiled."""

    def ignore(plan: Record, *fields: Any) -> None:
        pass

    def append(plan: Record, *fields: Any) -> None:
        notes, at = plan.trace, plan.noted
        notes[at, 0], notes[at, 1], notes[at, 2], notes[at, 3] = fields[:4]
        notes[at, 4], notes[at, 5], notes[at, 6] = fields[4:]
        plan.noted += 1

    return append if "trace" in plan.fields else ignore


@compiled
def note(plan: Record, term: int, action: int, value: float, kept: Number) -> Number:
    record(plan, term, action, value, 1.0, 0.0, kept, NO_GRID)
    return kept


def _noting(rounding: Callable[[float, int], float], action: int) -> Rounding:
    @compiled
    def to_grid(plan: Record, term: int, value: float, grid: int) -> float:
        kept = rounding(value, grid)
        record(plan, term, action, value, 1.0, 0.0, kept, grid)
        return kept

    return to_grid


chopped = _noting(chop, CHOP)
rounded_down = _noting(down, DOWN)
rounded = _noting(nearest, NEAREST)


@compiled
def begin_step(plan: Record, first: int) -> None:
    note(plan, STEP + first, READ, 0.0, 0.0)


@compiled
def flushed(plan: Record, term: int, value: float, least_exponent: int) -> float:
    return note(plan, term, FLUSH, value, flush(value, least_exponent))


@compiled
def encoded(plan: Record, total: float, action: int) -> int:
    """The code of a sum in D's format."""
    code = encode(total, plan.d.format)
    note(plan, SUM, action, total, decode(code, plan.d.format))
    return code


@compiled
def encoded_without_negative_zero(plan: Record, total: float) -> int:
    """A negative sum that rounds to zero gives +0 too."""
    code = encode(total, plan.d.format)
    code = code if code & plan.d.format.magnitude_mask else 0
    note(plan, SUM, NARROW, total, decode(code, plan.d.format))
    return code
