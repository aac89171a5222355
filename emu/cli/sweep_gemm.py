"""`emu sweep gemm`."""

from argparse import ArgumentParser, Namespace

from emu.cli.sweep import add_sweep_options, given, run_sweep
from emu.cli.tile import add_problem, candidates_of
from emu.cuda import sweep_gemm


def add_arguments(parser: ArgumentParser) -> None:
    add_problem(parser)
    parser.add_argument("--top", type=int, help="how many tiles (default: 8, or all candidates)")
    add_sweep_options(parser)


def main(arguments: Namespace) -> int:
    problem = given(arguments, "m", "n", "k", "dtype", "a_layout", "b_layout", "top")
    return run_sweep(arguments, sweep_gemm, **problem, candidates=candidates_of(arguments))
