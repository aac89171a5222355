"""A second account of the ALU, in Python's integers and fractions. It imports nothing from emu.

It follows the pseudocode of AMD's ISA manuals. Where devices were seen to differ from that, it follows
the devices, and a comment says so.
"""

from emu_tests.amd.reference import (
    bits,
    compare,
    convert,
    dot,
    floats,
    integer,
    scalar,
    stochastic,
)

__all__ = ["bits", "compare", "convert", "dot", "floats", "integer", "scalar", "stochastic"]
