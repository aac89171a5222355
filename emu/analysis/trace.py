"""Stops one wave before chosen lines, so that Python can look at it."""

from collections.abc import Callable, Collection, Iterable
from typing import Generic, TypeVar

from emu import checks
from emu.errors import EmuError, shorten
from emu.jit.flow import when
from emu.jit.vector import Vec
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.passes import AnalysisPass
from emu.simt.program import MachineProgram
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Handler, Immediate, Step

Seen = TypeVar("Seen")


def find_lines(program: MachineProgram, at: int | str | Iterable[int | str]) -> set[int]:
    """By their numbers, by text that they contain, or by their place in the source."""
    sources, chosen = [node.source for node in program.graph.nodes.values()], set()
    for wanted in at if isinstance(at, Iterable) and not isinstance(at, str) else [at]:
        if isinstance(wanted, str):
            text = " ".join(wanted.lower().split())
            found = [
                x.number for x in sources if text in x.text.lower() or text == x.origin.lower()
            ]
        else:
            number = checks.whole_number("A line's number", wanted, 0)
            found = [x.number for x in sources if x.number == number]
        if not found:
            raise EmuError(
                f"{shorten(repr(wanted))} names no instruction that {program.name} can reach. "
                "Lines count from 1 in kernel.text."
            )
        chosen.update(found)
    return chosen


class Tracer(AnalysisPass, Generic[Seen]):
    """`visits` has what `look` made of the wave's first `most` visits."""

    def __init__(
        self,
        lines: Collection[int],
        workgroup: int,
        wave: int,
        most: int,
        look: Callable[[KernelWave, Node], Seen],
    ) -> None:
        self._most, self._look, self.visits = most, look, list[Seen]()
        self._lines, self._step = lines, _observe(Immediate(workgroup), Immediate(wave))

    def start(self) -> Callable[[KernelWave, Node], None]:
        """For each run of the grid. It gives what to call when the wave stops as `OBSERVED`."""
        self.visits = []
        return self._record

    def _record(self, wave: KernelWave, node: Node) -> None:
        if len(self.visits) < self._most:
            self.visits.append(self._look(wave, node))

    def before(self, node: Node) -> Iterable[Step]:
        return [self._step] if node.source.number in self._lines and node.instruction.name else ()


@Handler
def _observe(frame: Frame, workgroup: Vec, wave: Vec) -> None:
    with when((frame.workgroup.number == workgroup) & (frame.header.number == wave)):
        frame.stop(WaveStatus.OBSERVED)
