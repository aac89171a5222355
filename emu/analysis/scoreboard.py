"""Which of a wave's loads and stores are still in flight. `isa_specs/waits.toml` has the rules.

Each gets a *ticket*: its place in its queue, its line's index and its queue's number, in one word.
"""

from collections.abc import Iterable
from typing import NamedTuple

from emu.amd.kernel import Program
from emu.amd.loader.walk import Line
from emu.isa import specs
from emu.jit.memory import Pointer
from emu.jit.vector import I64, Vec, maximum
from emu.simt.arena import KernelWave
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.steps import Frame, Handler, Immediate, Step

QUEUES, _CAPACITY = 8, 63
_PLACE = 1 << 28
LINES = _PLACE - 1  # The bits below a ticket's place.


class Queues(NamedTuple):
    """Where a wave keeps, for each queue, the last ticket issued and the last that is done."""

    offset: int

    def issued(self, wave: Pointer) -> Pointer:
        return wave + self.offset

    def done(self, wave: Pointer) -> Pointer:
        return wave + (self.offset + 8 * QUEUES)

    def newest(self, wave: Pointer, stamp: Vec) -> Vec:
        """The ticket of the line that has just joined a queue."""
        return self.issued(wave).word(stamp & QUEUES - 1) + stamp


def is_after(ticket: Vec, marks: Pointer) -> Vec:
    """Whether it lies beyond its queue's mark."""
    return ticket >= marks.word(ticket & QUEUES - 1) + _PLACE


def line_of(ticket: int, wave: KernelWave) -> Line:
    return wave.lines[ticket % _PLACE // QUEUES]


class Scoreboard(AnalysisPass):
    def __init__(self, program: Program, layout: ArenaLayout) -> None:
        self._rules = specs.read("waits")[program.target.machine.counters]
        self._names = list(dict.fromkeys(self._rules["queues"].values()))
        self.queues = Queues(layout.in_each_wave(16 * QUEUES))

    def queue(self, event: str) -> int:
        return self._names.index(self._rules["queues"][event])

    def joined(self, line: Line) -> list[int]:
        """A flat access takes a place in LDS's queue too."""
        events = [line.decoded.event, "lds" if line.decoded.name.startswith("flat_") else None]
        return [self.queue(event) for event in events if event] if line.decoded.event else []

    def stamp(self, line: Line, event: str | None = None) -> Immediate:
        return Immediate(line.index * QUEUES + self.queue(event or line.decoded.event or ""))

    def retired(self, line: Line) -> list[tuple[int, int]]:
        """Each queue that the line waits on, and how much it leaves in flight there."""
        unordered = specs.read("waits")["unordered"]
        return [
            (self._names.index(name), count)
            for counter, count in line.decoded.waits.items()
            for name in self._rules["counters"][counter]
            if count == 0 or name not in unordered
        ]

    def before(self, line: Line) -> Iterable[Step]:
        for queue in self.joined(line):
            name = self._names[queue]
            capacity = self._rules.get("capacity", {}).get(name, _CAPACITY)
            yield _issue(
                self.queues, queue, None if name in specs.read("waits")["unordered"] else capacity
            )
        for queue, count in self.retired(line):
            yield _retire(self.queues, queue, Immediate(count * _PLACE))

    def mend(self, ticket: int, wave: KernelWave, now: bool = True) -> str:
        """The weakest wait that would cover it `now`, or else one that would at any time."""
        name = self._names[ticket % QUEUES]
        counter = next(x for x, queues in self._rules["counters"].items() if name in queues)
        issued = int(wave.array(self.queues.offset, "i8", QUEUES)[ticket % QUEUES])
        in_order = now and name not in specs.read("waits")["unordered"]
        count = min(issued // _PLACE - ticket // _PLACE, _CAPACITY - 1) if in_order else 0
        if counter in self._rules.get("packed", ()):
            return f"s_waitcnt {counter}({count})"
        instruction = next(
            x for x, fields in self._rules["instructions"].items() if counter in fields
        )
        return f"{instruction} {count:#x}"


@Handler
def _issue(frame: Frame, queues: Queues, queue: int, capacity: int | None) -> None:
    issued = queues.issued(frame.wave)
    issued.set_word(queue, issued.word(queue) + _PLACE)
    if capacity:
        _leave_in_flight(frame, queues, queue, I64(capacity * _PLACE))


def _leave_in_flight(frame: Frame, queues: Queues, queue: int, left: Vec) -> None:
    done = queues.done(frame.wave)
    done.set_word(queue, maximum(done.word(queue), queues.issued(frame.wave).word(queue) - left))


_retire = Handler(_leave_in_flight)
