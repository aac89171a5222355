"""`emu explain`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

from emu.api.instruction import instruction_of
from emu.cli import arguments as common
from emu.cli.files import read_values
from emu.cli.output import print_json, print_tables, wants_json
from emu.errors import EmuError
from emu.isa.decode import label
from emu.isa.form import INPUTS


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Typed numbers are the output's row of A and column of B. Without --a and --b it takes a "
        "built-in example."
    )
    common.add_instruction(parser)
    parser.add_argument("--element", default="0,0", metavar="ROW,COL", help="of D (default: 0,0)")
    common.add_block(parser)
    common.add_numbers(parser, *(role.replace("_", "-") for role in INPUTS))
    common.add_arithmetic(parser)
    common.add_styles(parser, csv=False)


def main(arguments: Namespace) -> int:
    form, modifiers = common.modified_form(arguments)
    row, col = common.coordinates("--element", arguments.element)
    keywords: dict[str, Any] = {
        name: tuple(role in value for role in "abc") if isinstance(value, str) else value
        for name, value in asdict(modifiers).items()
        if value
    }
    for role in INPUTS:
        if (text := getattr(arguments, role)) is None:
            continue
        if role not in form.operands:
            raise EmuError(f"{form} has no {role} operand. Leave it out.")
        keywords[role] = read_values(label(role), text, form.operands[role].format, arguments.round)
    if all(form.operands[role].format.is_integer for role in INPUTS if role in keywords):
        common.refuse_options(arguments, "integers or the built-in example", "--round")
    explanation = instruction_of(form).explain(
        row=row, col=col, block=arguments.block, arithmetic=arguments.arithmetic, **keywords
    )
    if wants_json(arguments):
        print_json(explanation.as_json())
    else:
        print_tables(explanation.tables(), arguments)
    return 0
