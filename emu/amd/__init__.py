"""AMD's front end: its assembly, opcodes, ABI and hazards, for CDNA and RDNA.

Start with `opcodes/integer.py` for what an instruction computes, and `decoder.py` for how a line becomes
a `MachineInstruction`. `kernel.py` makes a program of a compiler's whole output, and `wave.py` of a few
lines.
"""
