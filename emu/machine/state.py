"""A wave's registers, in one block of memory that compiled code can address."""

import numpy as np

from emu.isa.syntax import Registers
from emu.isa.targets import Target

# Offsets in 32-bit words. The vector registers start on a cache line, and the AGPRs follow them.
EXEC = 0
_SCALARS = 16
_VECTORS = 128
_CACHE_LINE = 64


class WaveState:
    def __init__(self, target: Target) -> None:
        self.target = target
        count = target.vector_registers + target.accumulator_registers
        size = _VECTORS + count * target.lanes
        block = np.zeros(size + _CACHE_LINE // 4, np.uint32)
        self.words = block[-block.ctypes.data % _CACHE_LINE // 4 :][:size]
        self.address: int = self.words.ctypes.data
        vectors = self.words[_VECTORS:].reshape(count, target.lanes)
        self.v, self.a = np.split(vectors, [target.vector_registers])
        self.s = self.words[_SCALARS : _SCALARS + target.scalar_registers]
        self.exec = self.words[EXEC : EXEC + 2].view(np.uint64)
        self.exec[0] = (1 << target.lanes) - 1


def byte_offset(target: Target, registers: Registers) -> int:
    if registers.file == "s":
        return 4 * (_SCALARS + registers.first)
    return 4 * (_VECTORS + registers.first * target.lanes)
