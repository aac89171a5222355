"""Finds the pairs of lines that follow each other too closely on some path through a kernel."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from emu.amd.hazards.rules import HazardFacts, HazardRule, facts_of, rules_after
from emu.amd.kernel import Program
from emu.amd.loader.walk import Line
from emu.isa import specs
from emu.isa.syntax import Registers

_FARTHEST = 512  # Lines that a search visits, where most do not count as wait states.


class HazardPair(NamedTuple):
    first: Line
    second: Line
    registers: Registers
    rule: HazardRule


class HazardSearch:
    """Unless it `counts_all` instructions as wait states, it counts the VALU's."""

    def __init__(self, program: Program) -> None:
        table = specs.read("hazards")
        self._family, self._lines = program.target.family, program.reach.lines
        self._horizon = table["horizon"]
        self.counts_all = self._family not in table["only_valu_counts"]
        self._from_old_llvm = program.assembly.triple.startswith("amdgcn")
        entries = Counter(x for line in self._lines.values() for x in line.successors)
        blind = self._from_old_llvm and self._family in table["old_at_joins"]
        self._barred = {index for index, count in entries.items() if count > 1 and blind}
        self._known: dict[int, HazardFacts] = {}

    def wait_states(self, line: Line) -> int:
        """LLVM counts a copy between memory and LDS among the VALU instructions."""
        if self.counts_all:
            return line.decoded.wait_states
        return line.decoded.unit in ("valu", "matrix") or line.decoded.is_copy

    def suspects_after(self, first: Line) -> Iterator[HazardPair]:
        own = self._facts(first)
        if not (rules := rules_after(self._family, own)):
            return
        forks: list[tuple[Line, int]] = []
        for line, gap, rewritten in self._followers(first, max(x.needed for x in rules)):
            other, by_matrix = self._facts(line), first.decoded.matrix or line.decoded.matrix
            for rule in rules:
                for registers in rule.clashes(own, other) if gap < rule.needed else ():
                    sight = self._horizon if by_matrix else rule.needed + 1
                    detours = (
                        self._has_detour(x, line, rule.needed - at, sight) for x, at in forks
                    )
                    if not any(map(registers.overlaps, rewritten)) and not any(detours):
                        yield HazardPair(first, line, registers, rule)
            if len(line.successors) > 1:
                forks.append((line, gap + self.wait_states(line)))

    def _facts(self, line: Line) -> HazardFacts:
        if id(line.decoded) not in self._known:
            self._known[id(line.decoded)] = facts_of(line.decoded, self._from_old_llvm)
        return self._known[id(line.decoded)]

    def _has_detour(self, fork: Line, second: Line, needed: int, horizon: int) -> bool:
        """Whether a way from the fork is long enough, yet within LLVM's sight.

        LLVM visits each block once, so it may measure only that way, and its code must pass.
        """
        waiting, seen = [(index, 0) for index in fork.successors], set[tuple[int, int]]()
        while waiting and len(seen) < _FARTHEST * horizon:
            index, gap = waiting.pop()
            if gap >= horizon or index == fork.index or (index, gap) in seen:
                continue
            seen.add((index, gap))
            if index == second.index and needed <= gap:
                return True
            line = self._lines[index]
            waiting += [
                (x, gap + self.wait_states(line)) for x in line.successors if line is not second
            ]
        return False

    def _followers(
        self, first: Line, reach: int
    ) -> Iterator[tuple[Line, int, tuple[Registers, ...]]]:
        """Lines fewer than `reach` wait states on, with the accumulators of matrix instructions between.

        Of two matrix instructions that use a register, only the later one counts.
        """
        waiting: list[tuple[int, int, tuple[Registers, ...]]] = [
            (0, x, ()) for x in sorted(first.successors)
        ]
        seen: set[int] = set()
        while waiting and waiting[0][0] < reach and len(seen) < _FARTHEST:
            gap, index, rewritten = heapq.heappop(waiting)
            if index not in seen and index not in self._barred:
                seen.add(index)
                line = self._lines[index]
                yield line, gap, rewritten
                if first.decoded.matrix and line.decoded.matrix:
                    uses = self._facts(line).uses
                    rewritten = (*rewritten, *uses["d"], *uses["c"])
                for successor in line.successors:
                    heapq.heappush(waiting, (gap + self.wait_states(line), successor, rewritten))
