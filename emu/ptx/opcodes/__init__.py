"""What each ALU instruction computes. `table.py` says how one is defined."""

from emu.ptx.opcodes import compare, convert, floats, integer, lanes, video  # noqa: F401
from emu.ptx.opcodes.table import find_opcode

__all__ = ["find_opcode"]
