"""A wave's state, in one block of memory that compiled code can address.

The block holds a header of int64 words, the scalar registers, two slots that describe a memory
access, and the vector registers.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.isa.syntax import Registers
from emu.isa.targets import Target
from emu.jit.memory import aligned_bytes
from emu.simt.memory.regions import Region


class Header(IntEnum):
    """Words that a launch sets once, and from `STATUS` on, words that change as the wave runs."""

    NUMBER = 0
    GROUP = auto()
    LDS = auto()
    LDS_SIZE = auto()
    SCRATCH = auto()
    SCRATCH_SIZE = auto()
    REGIONS = auto()
    REGION_COUNT = auto()
    MIRROR = auto()  # How far on the workgroup's twin lies, in which a check keeps shadows.
    STATUS = 16
    RESUME = auto()
    FUEL = auto()
    SIGNALS = auto()
    AWAITED = auto()
    PIECE = auto()
    DETAILS = auto()  # This word and the next three: what a handler notes about a fault.


class Status(IntEnum):
    """Why a wave is not running."""

    READY = 0
    AT_BARRIER = auto()
    ENDED = auto()
    FAULT = auto()
    OBSERVED = auto()


# Registers that assembly calls by name. Up to EXEC, their numbers are the hardware's.
VCC, TTMP, M0, EXEC, SCC, MODE, DISCARD = 106, 108, 125, 126, 128, 129, 130

# Where MODE's fields start. Of each pair for subnormals, one bit keeps inputs and the next results.
# Rounding has two bits for f32, and then two for f16 and f64.
ROUNDING, KEEPS_F32, KEEPS_F16_AND_F64, DX10_CLAMP, IEEE, SATURATES = 0, 4, 6, 8, 9, 23
FLOAT_MODES = 0xFF | (1 << SATURATES)  # Code heeds these bits only where they may be unusual.
USUAL_MODE = 3 << KEEPS_F32 | 3 << KEEPS_F16_AND_F64

# Offsets in bytes. A lane that takes no part in an access reads ZEROS and writes SINK.
SCALARS, ZEROS, SINK, SLOTS, VECTORS = 256, 896, 960, 1024, 4096
SLOT_SIZE = 1536

# After the AGPRs come registers for copies of operands: file "t".
STAGING_REGISTERS = 64


def vector_rows(target: Target) -> int:
    return target.registers.v + target.registers.a + STAGING_REGISTERS


def state_size(target: Target) -> int:
    return VECTORS + 4 * target.lanes * vector_rows(target)


def scalar_offset(number: int) -> int:
    return SCALARS + 4 * number


def byte_offset(target: Target, registers: Registers) -> int:
    if registers.file == "s":
        return scalar_offset(registers.first)
    before = {"v": 0, "a": target.registers.v, "t": target.registers.v + target.registers.a}
    return VECTORS + 4 * (before[registers.file] + registers.first) * target.lanes


class WaveState:
    """Views of a new block, whose lanes are all active, or of one that is given."""

    def __init__(self, target: Target, block: NDArray[np.uint8] | None = None) -> None:
        self.regions: Sequence[Region] = ()
        self.target, files = target, target.registers
        self.bytes = aligned_bytes((state_size(target),)) if block is None else block
        self.address: int = self.bytes.ctypes.data
        self.header = self.bytes[:SCALARS].view(np.int64)
        self.words = self.bytes[: state_size(target)].view(np.uint32)
        vectors = self.words[VECTORS // 4 :].reshape(-1, target.lanes)
        self.v, self.a = vectors[: files.v], vectors[files.v : files.v + files.a]
        self.scalars = self.words[SCALARS // 4 : ZEROS // 4]
        self.s = self.scalars[: files.s]
        self.exec = self.scalars[EXEC : EXEC + 2].view(np.uint64)
        if block is None:
            self.exec[0] = (1 << target.lanes) - 1

    @property
    def details(self) -> list[int]:
        return [int(word) for word in self.header[Header.DETAILS :][:4]]

    def array(self, offset: int, dtype: Any, count: int) -> NDArray[Any]:
        return np.frombuffer(self.bytes.data, dtype, count, offset)
