"""`emu run`."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from emu import checks
from emu.amd.wave import Listing
from emu.api.instruction import instruction_of
from emu.api.wave import Wave, assemble
from emu.arrays import AnyArray
from emu.cli import run_kernel
from emu.cli.arguments import add_arithmetic, add_target, refuse_options
from emu.cli.files import read_text, save_arrays
from emu.cli.operands import fill, operand_files
from emu.cli.output import print_json, print_table
from emu.errors import EmuError, shorten
from emu.isa.form import INPUTS
from emu.isa.formats import codes_of
from emu.isa.targets import find_target
from emu.matrix.path import force_scalar, scalar_forced

_OPERANDS = [f"--{role.replace('_', '-')}" for role in INPUTS]
_FOR_LINES = (*_OPERANDS, "--load", "--seed", "--repeat", "--lanes")


def add_arguments(parser: ArgumentParser) -> None:
    add_target(parser, "a target such as gfx1201, or the file of a whole kernel")
    help = "for a target, lines of assembly, their file or -; for a kernel, its arguments"
    parser.add_argument("source", nargs="*", help=help)
    for flag in _OPERANDS:
        help = f"the first line's {flag[2:]} operand (default: random)"
        parser.add_argument(flag, type=Path, metavar="FILE.npy", help=help)
    help = "any other operand that a line reads, such as 'v[8:15]=b.npy'"
    parser.add_argument("--load", action="append", default=[], metavar="VGPRS=FILE.npy", help=help)
    parser.add_argument("--seed", type=int, default=0, help="for random operands (default: 0)")
    parser.add_argument("--repeat", type=int, default=1, help="how often to run the lines")
    parser.add_argument("--scalar", action="store_true", help="use the scalar path")
    add_arithmetic(parser)
    help = "the .npy file for D, or the folder for the arrays that a kernel changes"
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help=help)
    run_kernel.add_arguments(parser)


def main(arguments: Namespace) -> int:
    if os.path.isfile(arguments.target) or Path(arguments.target).suffix[1:].isalpha():
        refuse_options(arguments, "a whole kernel", *_FOR_LINES)
        return run_kernel.main(arguments)
    if any(".amdhsa_kernel" in _source_text(x) for x in arguments.source[:1] if os.path.isfile(x)):
        raise EmuError(
            f"{arguments.source[0]} is a whole kernel. Put it first, without the target."
        )
    refuse_options(arguments, "lines on one wave", *run_kernel.OPTIONS)
    text = "\n".join(map(_source_text, arguments.source))
    nodes = Listing(text, find_target(arguments.target, arguments.lanes)).nodes
    if not (matrices := [node.instruction.matrix for node in nodes if node.instruction.matrix]):
        raise EmuError("There is no matrix instruction to run. `emu show` prints an example line.")
    wave = Wave(arguments.target, arguments.lanes, arguments.arithmetic)
    rng = np.random.default_rng(checks.whole_number("--seed", arguments.seed, 0))
    random = fill(wave, nodes, operand_files(arguments, matrices[0]), rng)
    scalar = arguments.scalar or scalar_forced.get()
    with force_scalar(scalar):
        wave.run(assemble(text, wave.target, wave.lanes), arguments.repeat)

    last = matrices[-1]
    op, registers = instruction_of(last.form), last.operands["d"]
    d = op.d.unpack(wave[str(registers)])
    with np.errstate(invalid="ignore"):
        plain = d if d.dtype.kind == "i" else d.astype(float)
    arithmetic = last.form.arithmetic_name(wave.arithmetic)
    path = "scalar" if scalar else "SIMD"
    if arguments.output:
        save_arrays({arguments.output: d if hasattr(np, d.dtype.name) else codes_of(d)})
    if arguments.json:
        values = np.where(np.isfinite(plain), plain.astype(object), plain.astype(str)).tolist()
        facts = {"target": op.target, "lanes": op.lanes, "arithmetic": arithmetic, "path": path}
        bits = codes_of(d).tolist()
        print_json({**facts, "random": random, "format": op.d.format, "d": values, "bits": bits})
        return 0
    print(f"D is {registers}, {op.d.format}, from {arithmetic} arithmetic on the {path} path.")
    if random:
        print(f"Random operands (seed {arguments.seed}): {shorten(', '.join(random))}.")
    if not arguments.output:
        _print_matrix(plain)
    return 0


def _print_matrix(matrix: AnyArray) -> None:
    """A row of a multi-block matrix is labelled block.row."""
    headers = ["", *map(str, range(matrix.shape[-1]))]
    spec = "d" if matrix.dtype.kind == "i" else ".5g"
    rows = (
        [".".join(map(str, at)), *(format(value, spec) for value in matrix[at].tolist())]
        for at in np.ndindex(matrix.shape[:-1])
    )
    print_table(headers, rows, numeric=headers)


def _source_text(source: str) -> str:
    if source == "-":
        return read_text(sys.stdin.fileno())
    is_file = os.path.exists(source) or (len(source.split()) == 1 and Path(source).suffix)
    return read_text(source) if is_file else source
