"""A wave's registers, in one block of memory that compiled code can address."""

import numpy as np

from emu.isa.syntax import Registers
from emu.isa.targets import Target

# Offsets in 32-bit words. The vector registers start on a cache line, and the AGPRs follow them.
EXEC = 0
_SCALARS = 16
_VECTORS = 128
_CACHE_LINE = 64

# After the AGPRs comes room for copies of a matrix instruction's operands: file "t".
STAGING_REGISTERS = 32


class WaveState:
    def __init__(self, target: Target) -> None:
        self.target, files = target, target.registers
        count = files.v + files.a + STAGING_REGISTERS
        size = _VECTORS + count * target.lanes
        block = np.zeros(size + _CACHE_LINE // 4, np.uint32)
        self.words = block[-block.ctypes.data % _CACHE_LINE // 4 :][:size]
        self.address: int = self.words.ctypes.data
        vectors = self.words[_VECTORS:].reshape(count, target.lanes)
        self.v, self.a, _ = np.split(vectors, [files.v, files.v + files.a])
        self.s = self.words[_SCALARS : _SCALARS + files.s]
        self.exec = self.words[EXEC : EXEC + 2].view(np.uint64)
        self.exec[0] = (1 << target.lanes) - 1


def byte_offset(target: Target, registers: Registers) -> int:
    if registers.file == "s":
        return 4 * (_SCALARS + registers.first)
    before = {"v": 0, "a": target.registers.v, "t": target.registers.v + target.registers.a}
    return 4 * (_VECTORS + (before[registers.file] + registers.first) * target.lanes)
