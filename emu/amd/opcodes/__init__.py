"""What each arithmetic opcode means, as a function of lane vectors. One file holds one family."""

from emu.amd.opcodes import bits, compare, convert, division, dot, floats, integer, lanes, scalar
from emu.amd.opcodes.table import OPCODES, Opcode

__all__ = [
    "OPCODES",
    "Opcode",
    "bits",
    "compare",
    "convert",
    "division",
    "dot",
    "floats",
    "integer",
    "lanes",
    "scalar",
]
