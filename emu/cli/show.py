"""`emu show`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

from emu.api.instruction import Instruction, instruction_of
from emu.cli.arguments import add_instruction, modified_form
from emu.cli.output import print_json, print_table
from emu.errors import EmuError, one_of
from emu.isa.form import Modifiers
from emu.isa.formats import number_format


def add_arguments(parser: ArgumentParser) -> None:
    add_instruction(parser, "OPTION=VALUE", "such as a_format=fp4")


def main(arguments: Namespace) -> int:
    form, modifiers = modified_form(arguments)
    if modifiers != Modifiers():
        raise EmuError(
            "`emu show` takes only what changes an operand, as OPTION=VALUE. Give other modifiers "
            "to `emu layout` or `emu explain`."
        )
    op = instruction_of(form)
    facts = describe(op)
    if arguments.json:
        print_json(facts)
        return 0
    kind = f"{op.sparsity} sparse" if op.sparse else "block-scaled" if op.scaled else "dense"
    kind += f", in {op.blocks} blocks" if op.blocks > 1 else ""
    print(f"{form}: {op.m}x{op.n}x{op.k}, {kind}\n\n  {op.example}\n")
    rows = (
        (
            op.operands[role].name,
            "x".join(map(str, row["shape"])),
            row["format"],
            row["dtype"],
            row["registers"],
        )
        for role, row in facts["operands"].items()
    )
    print_table(("operand", "shape", "format", "dtype", "registers"), rows, numeric=["registers"])
    evidence = op.evidence
    notes = [
        ("modifiers", ", ".join(op.modifiers) or "none"),
        *((keyword, one_of(values)) for keyword, values in op.option_choices.items()),
        ("layout", f"{evidence.layout}: {evidence.layout.description}"),
        (
            "arithmetic",
            f"{op.arithmetic} ({evidence.arithmetic}: {evidence.arithmetic.description})",
        ),
        ("note", evidence.note),
    ]
    print()
    print_table(("", ""), (note for note in notes if note[1]))
    return 0


def describe(op: Instruction) -> dict[str, Any]:
    plain = ("target", "lanes", "name", "m", "n", "k", "blocks", "sparse", "scaled", "arithmetic")
    operands = {
        role: {
            "shape": operand.shape,
            "format": operand.format,
            "dtype": number_format(operand.format).dtype_name,
            "registers": operand.registers,
        }
        for role, operand in op.operands.items()
    }
    return {
        **{name: getattr(op, name) for name in (*plain, "options", "modifiers", "example")},
        "operands": operands,
        "evidence": asdict(op.evidence),
    }
