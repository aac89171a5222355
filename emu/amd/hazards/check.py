"""Instructions that follow each other too closely, by the rules of `isa_specs/hazards.toml`.

A search of the code finds the pairs that are too close on some path. Correct code has none, and pays
nothing. Otherwise the wave keeps a clock, and fails only if it really takes such a path.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from emu.amd.hazards.search import HazardPair, HazardSearch
from emu.amd.kernel import Program
from emu.amd.loader.walk import Line
from emu.amd.operands import name_of
from emu.analysis.check import Check
from emu.jit.flow import when
from emu.jit.vector import Vec
from emu.simt.arena import KernelWave
from emu.simt.passes import ArenaLayout
from emu.simt.steps import Frame, Handler, Immediate, Step


class Hazards(Check):
    name = "hazards"

    def __init__(self, program: Program, layout: ArenaLayout) -> None:
        self._search = HazardSearch(program)
        self._suspects: dict[int, list[HazardPair]] = defaultdict(list)  # By their second lines.
        for line in program.reach.lines.values():
            for suspect in self._search.suspects_after(line):
                self._suspects[suspect.second.index].append(suspect)
        firsts = sorted({x.first.index for suspects in self._suspects.values() for x in suspects})
        self._clock = layout.in_each_wave(8 + 8 * len(firsts)) if firsts else 0
        self._stamps = {index: self._clock + 8 + 8 * number for number, index in enumerate(firsts)}

    def before(self, line: Line) -> Iterable[Step]:
        for suspect in self._suspects.get(line.index, ()):
            step = _require_gap(
                Immediate(self._clock),
                Immediate(self._stamps[suspect.first.index]),
                Immediate(suspect.rule.needed),
            )
            yield self.reporting(step, partial(self._explain, suspect))
        if self._stamps:
            stamp = self._stamps.get(line.index, self._clock)
            yield _tick(
                Immediate(self._clock), Immediate(self._search.wait_states(line)), Immediate(stamp)
            )

    def _explain(self, suspect: HazardPair, wave: KernelWave) -> str:
        gap, missing = wave.details[0], suspect.rule.needed - wave.details[0]
        unit = "wait state(s)" if self._search.counts_all else "VALU instruction(s)"
        mend = (
            f"s_nop {missing - 1}"
            if self._search.counts_all and missing <= 16
            else f"{missing} v_nop"
        )
        return (
            f"This is a hazard on {name_of(suspect.registers)}: {suspect.rule.row['says']}, here:\n "
            f" {suspect.first.source}\n"
            f"  {suspect.rule.needed} {unit} must lie between the two, not {gap}. Put {mend} there."
        )


@Handler
def _tick(frame: Frame, clock: Vec, states: Vec, stamp: Vec) -> None:
    now = (frame.wave + clock).word(0) + states
    (frame.wave + clock).store(now)
    (frame.wave + stamp).store(now)


@Handler
def _require_gap(frame: Frame, clock: Vec, stamp: Vec, needed: Vec) -> None:
    then = (frame.wave + stamp).word(0)
    gap = (frame.wave + clock).word(0) - then
    with when((then != 0) & (gap < needed)):
        frame.fail(gap)
