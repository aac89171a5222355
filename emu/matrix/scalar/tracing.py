"""Roundings that log an event in the plan's trace. Without a trace, that compiles to nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba.extending import overload

from emu.jit.scalar import INNER_OPTIONS, compiled
from emu.matrix.scalar.numbers import chop, decode, down, encode, flush, nearest
from emu.matrix.scalar.plan import NO_GRID, Record
from emu.matrix.scalar.trace import CHOP, DOWN, FLUSH, NARROW, NEAREST, READ, STEP, SUM

_Kept = TypeVar("_Kept", int, float)
_GridRounding = Callable[[Record, int, float, int], float]


def record(plan: Record, *fields: Any) -> None:
    """Appends the fields of a `TraceEvent` to the trace."""
    raise TypeError("Only scalar code can record.")


@overload(record, jit_options=INNER_OPTIONS)
def _record_for(plan: Record, *fields: Any) -> Callable[..., None]:
    """Chooses by the plan's type, so once, as a rule is compiled."""

    def ignore(plan: Record, *fields: Any) -> None:
        pass

    def append(plan: Record, *fields: Any) -> None:
        events, at = plan.trace, plan.event_count
        events[at, 0], events[at, 1], events[at, 2], events[at, 3] = fields[:4]
        events[at, 4], events[at, 5], events[at, 6] = fields[4:]
        plan.event_count += 1

    return append if "trace" in plan.fields else ignore


@compiled
def log(plan: Record, term: int, action: int, value: float, kept: _Kept) -> _Kept:
    record(plan, term, action, value, 1.0, 0.0, kept, NO_GRID)
    return kept


def _traced(rounding: Callable[[float, int], float], action: int) -> _GridRounding:
    @compiled
    def to_grid(plan: Record, term: int, value: float, grid: int) -> float:
        kept = rounding(value, grid)
        record(plan, term, action, value, 1.0, 0.0, kept, grid)
        return kept

    return to_grid


chopped = _traced(chop, CHOP)
rounded_down = _traced(down, DOWN)
rounded = _traced(nearest, NEAREST)


@compiled
def begin_step(plan: Record, first: int) -> None:
    log(plan, STEP + first, READ, 0.0, 0.0)


@compiled
def flushed(plan: Record, term: int, value: float, least_exponent: int) -> float:
    return log(plan, term, FLUSH, value, flush(value, least_exponent))


@compiled
def encoded(plan: Record, total: float, action: int) -> int:
    """The code of a sum in D's format."""
    code = encode(total, plan.d.format)
    log(plan, SUM, action, total, decode(code, plan.d.format))
    return code


@compiled
def encoded_without_negative_zero(plan: Record, total: float) -> int:
    """A negative sum that rounds to zero gives +0 too."""
    code = encode(total, plan.d.format)
    code = code if code & plan.d.format.magnitude_mask else 0
    log(plan, SUM, NARROW, total, decode(code, plan.d.format))
    return code
