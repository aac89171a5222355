"""Holds instructions against the rules of `isa_specs/hazards.toml`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from emu.amd.instruction import AmdInstruction
from emu.amd.registers import NAMED_REGISTERS
from emu.isa import specs
from emu.isa.form import Form
from emu.isa.syntax import Registers

_EXEC, _M0 = NAMED_REGISTERS["exec"], NAMED_REGISTERS["m0"]


class HazardFacts(NamedTuple):
    """What the rules may ask about an instruction. `uses` gives the registers under each name."""

    tags: frozenset[str]
    uses: Mapping[str, list[Registers]]
    passes: int


class HazardRule(NamedTuple):
    """A row of the file, with the wait states that it needs after one kind of instruction."""

    row: Mapping[str, Any]
    needed: int

    def clashes(self, first: HazardFacts, second: HazardFacts) -> Iterator[Registers]:
        """The second instruction's registers that it may not use so soon."""
        tags, name = self.row["second"]
        for registers in second.uses.get(name, ()) if _matches(tags, second.tags) else ():
            shared = [x for x in first.uses[self.row["first"][1]] if x.overlaps(registers)]
            same = registers in shared
            if shared and self.row.get("same", same) == same:
                yield registers


def rules_after(family: str, first: HazardFacts) -> list[HazardRule]:
    rules = _rules_for(family, first.tags, first.passes)
    return [rule for rule in rules if first.uses.get(rule.row["first"][1])]


@cache
def _rules_for(family: str, tags: frozenset[str], passes: int) -> list[HazardRule]:
    table = specs.read("hazards")
    names = {"passes": passes, "on": family, **{x: x in tags for x in ("xdl", "dgemm")}}
    return [
        HazardRule(row, min(specs.evaluate(row["states"], names), table["horizon"]))
        for row in table["rules"]
        if family in row["on"].split() and _matches(row["first"][0], tags)
    ]


@cache
def _matches(wanted: str, tags: frozenset[str]) -> bool:
    """Each word must hold. `!a` means that a does not, and `a|b` that either does."""
    return all(
        bool(tags & set(word.lstrip("!").split("|"))) != (word[0] == "!") for word in wanted.split()
    )


@lru_cache(2**13)
def facts_of(decoded: AmdInstruction, from_old_llvm: bool) -> HazardFacts:
    tags, passes = {decoded.unit, decoded.name, *decoded.traits}, 0
    if from_old_llvm and "dual" in tags:
        tags.add("old_dual")
    uses: dict[str, list[Registers]] = defaultdict(list)
    if decoded.guard and decoded.guard.registers:
        uses["exec"] = [decoded.guard.registers]
    for verb, operands in (("reads", decoded.reads), ("writes", decoded.writes)):
        for operand in operands:
            if operand.registers:
                uses[f"{operand.form.file} {verb}"].append(operand.registers)
    uses["m0"] = [x for x in uses["scalar reads"] if x == _M0]
    uses["sgpr reads"] = [x for x in uses["scalar reads"] if not x.overlaps(_EXEC)]
    is_delayed = "buffer" in tags and len(uses["scalar reads"]) > 1  # By reading an SGPR offset.
    uses["wide data"] = [x for x in uses["vector reads"] if x.length > 2 and not is_delayed]
    uses["lane select"] = [x.registers for x in decoded.reads[1:2] if x.registers]
    uses["implied vcc"] = [x.registers for x in decoded.reads[-1:] if x.registers]
    uses["reads but c"] = uses["vector reads"]
    uses["all but c"] = uses["vector reads"] + uses["vector writes"]
    if instruction := decoded.matrix:
        for role, registers in instruction.operands.items():
            name = role if role in ("c", "d") else "scales" if "scale" in role else "factors"
            if isinstance(registers, Registers):
                uses[name].append(registers)
        uses["all but c"] = uses["reads but c"] = uses["factors"] + uses["scales"]
        passes, kinds = _matrix_facts(instruction.form)
        tags |= kinds
    return HazardFacts(frozenset(tags), uses, passes)


def _matrix_facts(form: Form) -> tuple[int, set[str]]:
    """Its passes and its tags."""
    row = specs.read("hazards")["matrix"].get(form.target.family, {})
    names = {name: getattr(form, name) for name in ("m", "k", "blocks", "sparse")}
    names |= {role: form.operands[role].format for role in "ab"}
    tags = {tag for tag in ("xdl", "dgemm") if specs.evaluate(row.get(tag, "False"), names)}
    return specs.evaluate(row.get("passes", "0"), names), tags
