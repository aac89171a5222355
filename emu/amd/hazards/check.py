"""Instructions that follow each other too closely, by the rules of `isa_specs/hazards.toml`.

A search of the code finds the pairs that are too close on some path. Correct code has none, and pays
nothing. Otherwise the wave keeps a clock, and fails only if it really takes such a path.
"""

from collections import defaultdict
from collections.abc import Iterable

from emu.amd.hazards.search import HazardPair, HazardSearch
from emu.analysis.check import Check
from emu.jit.flow import when
from emu.jit.vector import Vec
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.passes import ArenaLayout
from emu.simt.steps import Frame, Handler, Immediate, Step


class Hazards(Check):
    name, rules = "hazards", ("hazard",)

    def __init__(self, search: HazardSearch, layout: ArenaLayout) -> None:
        self._search = search
        self._pairs: dict[int, list[HazardPair]] = defaultdict(
            list
        )  # By their second instructions.
        for node in search.nodes.values():
            for pair in self._search.pairs_from(node):
                self._pairs[pair.second.index].append(pair)
        firsts = sorted({x.first.index for pairs in self._pairs.values() for x in pairs})
        self._clock = layout.in_each_wave(8 + 8 * len(firsts)) if firsts else 0
        self._times = {index: self._clock + 8 + 8 * number for number, index in enumerate(firsts)}

    def before(self, node: Node) -> Iterable[Step]:
        for pair in self._pairs.get(node.index, ()):
            step = _require_gap(
                Immediate(self._clock),
                Immediate(self._times[pair.first.index]),
                Immediate(pair.rule.needed),
            )
            yield self.reporting(step, self._explain, pair)
        if self._times:
            time = self._times.get(node.index, self._clock)
            yield _tick(
                Immediate(self._clock),
                Immediate(self._search.wait_states(self._search.nodes[node.index])),
                Immediate(time),
            )

    def _explain(self, pair: HazardPair, wave: KernelWave) -> str:
        gap, missing = wave.details[0], pair.rule.needed - wave.details[0]
        unit = "wait state(s)" if self._search.counts_all else "VALU instruction(s)"
        fix = (
            f"s_nop {missing - 1}"
            if self._search.counts_all and missing <= 16
            else f"{missing} v_nop"
        )
        return (
            f"This is a hazard on {wave.registers.name(pair.registers)}: {pair.rule.row['says']}, here:\n "
            f" {pair.first.source}\n"
            f"  {pair.rule.needed} {unit} must lie between the two, not {gap}. Put {fix} there."
        )


@Handler
def _tick(frame: Frame, clock: Vec, states: Vec, time: Vec) -> None:
    now = (frame.wave + clock).word(0) + states
    (frame.wave + clock).store(now)
    (frame.wave + time).store(now)


@Handler
def _require_gap(frame: Frame, clock: Vec, time: Vec, needed: Vec) -> None:
    then = (frame.wave + time).word(0)
    gap = (frame.wave + clock).word(0) - then
    with when((then != 0) & (gap < needed)):
        frame.report(gap)
