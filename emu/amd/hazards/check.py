"""Instructions that follow each other too closely, by the rules of `isa_specs/hazards.toml`.

A search of the code finds the pairs that are too close on some path. Correct code has none, and pays
nothing. Otherwise the instructions just after the first of a pair measure the gap, and a wave is
reported only if it really takes such a path.
"""

from collections import defaultdict
from collections.abc import Iterable

from emu.amd.hazards.search import HazardPair, HazardSearch, HazardWindow
from emu.amd.hazards.uses import lowest_register
from emu.analysis.check import Check
from emu.isa import specs
from emu.jit.vector import Vec, minimum, where
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.passes import ArenaLayout
from emu.simt.steps import Frame, Handler, Immediate, Step


class Hazards(Check):
    """Each window has a word in the wave, with how much of its gap is still missing."""

    name = "hazards"
    rules = tuple(dict.fromkeys(row["name"] for row in specs.read("hazards")["rules"]))

    def __init__(self, search: HazardSearch, layout: ArenaLayout) -> None:
        windows = list(search.windows())
        first = layout.in_each_wave(8 * len(windows)) if windows else 0
        checks, advances, openings = (defaultdict[int, list[Step]](list) for _ in range(3))
        for number, window in enumerate(windows):
            place, needed = Immediate(first + 8 * number), window.rule.needed
            for pair in window.pairs:
                step, row = _require_closed(place), window.rule.row
                warns = bool(pair.llvm or row.get("advisory"))
                step = self.reporting(step, _explain, window, pair, rule=row["name"], warns=warns)
                checks[pair.second.index].append(step)
            for index, (adds, closes_from, at_least) in window.steps.items():
                if adds or closes_from < needed:
                    amounts = adds, max(needed - closes_from, 0), needed - at_least
                    advances[index].append(_advance(place, *map(Immediate, amounts)))
            openings[window.first.index].append(_open(place, Immediate(needed)))
        self._steps = {
            index: checks[index] + advances[index] + openings[index]
            for index in {*checks, *advances, *openings}
        }

    def before(self, node: Node) -> Iterable[Step]:
        return self._steps.get(node.index, ())


def _explain(window: HazardWindow, pair: HazardPair, wave: KernelWave) -> str:
    rule, missing = window.rule, wave.details[0]
    short = f"must lie between the two, not {rule.needed - missing}"
    if rule.counts == "states":
        nops = " and ".join(f"s_nop {min(left, 16) - 1}" for left in range(missing, 0, -16))
        fix = f"{rule.needed} wait state(s) {short}. Put {nops} there."
    elif rule.counts == "valu":
        fix = f"{rule.needed} VALU instruction(s) {short}. Put {missing} v_nop there."
    else:
        fix = f"Put s_wait_alu depctr_{rule.counts}(0) between the two."
    if pair.llvm:
        fix += f"\n  A released LLVM {pair.llvm}, so a compiler may have emitted it."
    name = wave.registers.name(lowest_register(pair.registers))
    subject = "" if rule.row["second"][1] == "any" else f" on {name}"
    return f"This is a hazard{subject}: {rule.row['says']}, here:\n  {window.first.source}\n  {fix}"


@Handler
def _open(frame: Frame, place: Vec, needed: Vec) -> None:
    (frame.wave + place).store(needed)


@Handler
def _advance(frame: Frame, place: Vec, adds: Vec, forgiven: Vec, most: Vec) -> None:
    missing = (frame.wave + place).word(0)
    (frame.wave + place).store(where(missing > forgiven, minimum(missing - adds, most), 0))


@Handler
def _require_closed(frame: Frame, place: Vec) -> None:
    missing = (frame.wave + place).word(0)
    frame.report_if(missing > 0, missing)
