"""The rules of `isa_specs/hazards.toml`, and the part that an instruction can play in them."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from emu.amd.hazards.uses import matrix_facts, tags_and_uses
from emu.amd.instruction import AmdInstruction
from emu.isa import specs
from emu.isa.targets import Target


class HazardRule(NamedTuple):
    """A row of the file, with the gap that it needs after one kind of instruction."""

    number: int
    row: Mapping[str, Any]
    needed: int
    counts: str


class HazardFacts(NamedTuple):
    """`firsts` and `seconds` have its registers that matter to each rule, the latter by its number."""

    instruction: AmdInstruction
    tags: frozenset[str]
    uses: Mapping[str, int]
    passes: int
    firsts: list[tuple[HazardRule, int]]
    seconds: dict[int, int]


@lru_cache(2**13)
def facts_of(decoded: AmdInstruction, target: Target, is_expert: bool = False) -> HazardFacts:
    own, uses = tags_and_uses(decoded, target)
    tags = frozenset(own | {"expert"} if is_expert else own)
    passes = matrix_facts(decoded.matrix.form)[0] if decoded.matrix else 0
    after, before = _rules_for(target.family, tags, passes)
    firsts = [(rule, uses[name]) for rule, name in after if uses.get(name)]
    seconds = {number: uses[name] for number, name in before if uses.get(name)}
    return HazardFacts(decoded, tags, uses, passes, firsts, seconds)


def applies(rule: HazardRule, first: HazardFacts, second: HazardFacts) -> bool:
    """For a pair whose registers overlap."""
    if "when" not in rule.row:
        return True
    names = {
        "same": first.uses[rule.row["first"][1]] == second.seconds[rule.number],
        "same_opcode": first.instruction.name == second.instruction.name,
        "same_passes": first.passes == second.passes,
    }
    return bool(specs.evaluate(rule.row["when"], names))


def kept_by_llvm(rule: HazardRule, first: HazardFacts, second: HazardFacts, is_old: bool) -> int:
    """How much of the gap a released LLVM sees to."""
    names = {"passes": first.passes, "second": second.tags, "old": is_old}
    return min(rule.needed, int(specs.evaluate(rule.row.get("llvm", str(rule.needed)), names)))


@cache
def _rules_for(
    family: str, tags: frozenset[str], passes: int
) -> tuple[list[tuple[HazardRule, str]], list[tuple[int, str]]]:
    """Those that it can be the first of, and the second of, each with the use that matters."""
    names, after, before = {"passes": passes, "on": family, "xdl": "xdl" in tags}, [], []
    for number, row, as_first, as_second in _rows(family):
        if _matches(as_first, tags) and (needed := specs.evaluate(row["states"], names)):
            rule = HazardRule(number, row, needed, row.get("counts", "states"))
            after.append((rule, row["first"][1]))
        if _matches(as_second, tags):
            before.append((number, row["second"][1]))
    return after, before


_Pattern = list[tuple[set[str], bool]]  # Tags, and whether all of them must be absent.


@cache
def _rows(family: str) -> list[tuple[int, Mapping[str, Any], _Pattern, _Pattern]]:
    def pattern(words: str) -> _Pattern:
        return [(set(word.lstrip("!").split("|")), word[0] == "!") for word in words.split()]

    return [
        (number, row, pattern(row["first"][0]), pattern(row["second"][0]))
        for number, row in enumerate(specs.read("hazards")["rules"])
        if family in row["on"].split()
    ]


def _matches(pattern: _Pattern, tags: frozenset[str]) -> bool:
    return all(tags.isdisjoint(choices) == absent for choices, absent in pattern)
