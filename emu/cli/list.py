"""`emu list`."""

from argparse import ArgumentParser, Namespace
from itertools import groupby

from emu.cli.arguments import add_selection
from emu.cli.output import print_json, print_table
from emu.cli.selection import select
from emu.cli.show import describe
from emu.isa.targets import family_by_target, find_target

_HEADERS = ("instruction", "m x n x k", "A B C D", "arithmetic", "evidence: layout, arithmetic")


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser)


def main(arguments: Namespace) -> int:
    selected = select(arguments.selection, arguments.lanes)
    if arguments.json:
        print_json([describe(op) for op in selected])
        return 0
    for target, group in groupby(selected, lambda op: find_target(op.target, op.lanes)):
        family = [name for name, base in family_by_target().items() if base == target.family]
        siblings = ", ".join(name for name in family if name != target.name)
        print(f"{target} ({target.generation})" + f"; siblings: {siblings}" * bool(siblings))
        rows = (
            (
                op.name,
                f"{op.m}x{op.n}x{op.k}",
                " ".join(operand.format for operand in (op.a, op.b, op.c, op.d)),
                op.arithmetic,
                f"{op.evidence.layout}, {op.evidence.arithmetic}",
            )
            for op in group
        )
        print_table(_HEADERS, rows)
        print()
    return 0
