"""Stops one wave before chosen lines, so that Python can look at it."""

from collections.abc import Callable, Collection, Iterable

from emu import checks
from emu.amd.kernel import Program
from emu.amd.loader.walk import Line
from emu.errors import EmuError, shorten
from emu.jit.flow import when
from emu.jit.vector import Vec
from emu.simt.arena import KernelWave
from emu.simt.passes import AnalysisPass
from emu.simt.scheduler import Group
from emu.simt.state import Header, Status
from emu.simt.steps import Frame, Handler, Immediate, Step


def find_lines(program: Program, at: int | str | Iterable[int | str]) -> set[int]:
    """By their numbers, by text that they contain, or by their place in the source."""
    sources, chosen = [line.source for line in program.reach.lines.values()], set()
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


class Trace(AnalysisPass):
    def __init__(
        self,
        lines: Collection[int],
        workgroup: int,
        wave: int,
        observe: Callable[[KernelWave, Line], None],
    ) -> None:
        self.observe = observe
        self._lines, self._step = lines, _observe(Immediate(workgroup), Immediate(wave))

    def before(self, line: Line) -> Iterable[Step]:
        return [self._step] * (line.source.number in self._lines)


@Handler
def _observe(frame: Frame, workgroup: Vec, wave: Vec) -> None:
    number = frame.wave.pointer(Header.GROUP).word(Group.NUMBER)
    with when((number == workgroup) & (frame.wave.word(Header.NUMBER) == wave)):
        frame.stop(Status.OBSERVED)
