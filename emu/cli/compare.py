"""`emu compare`."""

from argparse import ArgumentParser, Namespace

from emu.api.comparing import FORMATS, compare
from emu.cli.arguments import add_numbers, add_styles, refuse_options
from emu.cli.files import read_values
from emu.cli.output import print_json, print_tables, wants_json
from emu.isa.formats import number_format


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Without --a and --b it takes a product on which devices differ."
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument(
        "--format", default="f16", choices=FORMATS, help="of A and B (default: f16)"
    )
    add_numbers(parser, "a", "b", "c")
    add_styles(parser, csv=False)


def main(arguments: Namespace) -> int:
    factors = arguments.format
    formats = {"a": factors, "b": factors, "c": "f64" if factors == "f64" else "f32"}
    inputs = {
        role: read_values(role.upper(), text, number_format(format), arguments.round)
        for role, format in formats.items()
        if (text := getattr(arguments, role)) is not None
    }
    if not inputs:
        refuse_options(arguments, "the built-in example", "--round")
    # As plain values, OCP's 8-bit floats also suit a target that has FNUZ ones.
    values = {role: array.astype(float) for role, array in inputs.items()}
    comparison = compare(**values, targets=arguments.targets, format=factors)
    if wants_json(arguments):
        print_json(comparison.as_json())
    else:
        print_tables(comparison.tables(), arguments)
    return 0
