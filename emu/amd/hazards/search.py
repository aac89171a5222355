"""Finds the pairs of instructions that follow each other too closely on some path through a kernel."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from emu.amd.hazards.rules import HazardFacts, HazardRule, facts_of, rules_after
from emu.amd.instruction import AmdGraph, AmdNode
from emu.isa import specs
from emu.isa.syntax import Registers

_FARTHEST = 512  # Instructions that a search visits, where most do not count as wait states.


class HazardPair(NamedTuple):
    first: AmdNode
    second: AmdNode
    registers: Registers
    rule: HazardRule


class HazardSearch:
    """Unless it `counts_all` instructions as wait states, it counts the VALU's."""

    def __init__(self, graph: AmdGraph, family: str, triple: str) -> None:
        table = specs.read("hazards")
        self._family, self.nodes = family, graph.nodes
        self._horizon = table["horizon"]
        self.counts_all = self._family not in table["only_valu_counts"]
        self._from_old_llvm = triple.startswith("amdgcn")
        entries = Counter(x for node in self.nodes.values() for x in node.successors)
        blind = self._from_old_llvm and self._family in table["old_at_joins"]
        self._barred = {index for index, count in entries.items() if count > 1 and blind}

    def wait_states(self, node: AmdNode) -> int:
        """LLVM counts a copy between memory and LDS among the VALU instructions."""
        if self.counts_all:
            return node.instruction.wait_states
        return node.instruction.unit in ("valu", "matrix") or node.instruction.is_copy

    def pairs_from(self, first: AmdNode) -> Iterator[HazardPair]:
        own = self._facts(first)
        if not (rules := rules_after(self._family, own)):
            return
        forks: list[tuple[AmdNode, int]] = []
        for node, gap, rewritten in self._followers(first, max(x.needed for x in rules)):
            other, by_matrix = (
                self._facts(node),
                first.instruction.matrix or node.instruction.matrix,
            )
            for rule in rules:
                for registers in rule.clashes(own, other) if gap < rule.needed else ():
                    sight = self._horizon if by_matrix else rule.needed + 1
                    detours = (
                        self._has_detour(x, node, rule.needed - at, sight) for x, at in forks
                    )
                    if not any(map(registers.overlaps, rewritten)) and not any(detours):
                        yield HazardPair(first, node, registers, rule)
            if len(node.successors) > 1:
                forks.append((node, gap + self.wait_states(node)))

    def _facts(self, node: AmdNode) -> HazardFacts:
        return facts_of(node.instruction, self._from_old_llvm)

    def _has_detour(self, fork: AmdNode, second: AmdNode, needed: int, horizon: int) -> bool:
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
            node = self.nodes[index]
            waiting += [
                (x, gap + self.wait_states(node)) for x in node.successors if node is not second
            ]
        return False

    def _followers(
        self, first: AmdNode, reach: int
    ) -> Iterator[tuple[AmdNode, int, tuple[Registers, ...]]]:
        """Those fewer than `reach` wait states on, with the accumulators of matrix instructions between.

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
                node = self.nodes[index]
                yield node, gap, rewritten
                if first.instruction.matrix and node.instruction.matrix:
                    uses = self._facts(node).uses
                    rewritten = (*rewritten, *uses["d"], *uses["c"])
                for successor in node.successors:
                    heapq.heappush(waiting, (gap + self.wait_states(node), successor, rewritten))
