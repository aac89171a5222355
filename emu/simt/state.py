"""A wave's state, in one block of memory that compiled code can address.

The block holds a header, two slots that describe a memory access, and the registers.
"""

import ctypes
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.arrays import AnyArray
from emu.isa.syntax import Registers
from emu.jit.struct import Address, Array, Integer, Struct
from emu.jit.vector import U64
from emu.simt.memory.regions import Region, RegionRow
from emu.simt.registers import RegisterFile
from emu.simt.sync import BARRIERS


class WaveHeader(Struct):
    """A launch sets the members before `status` once, and the others change as the wave runs."""

    number = Integer()
    rank = Integer()  # Its workgroup's place in the cluster.
    workgroup = Address()
    barriers = Address()  # Its workgroup's own.
    lds = Address()
    lds_size = Integer(U64)
    rank_bits = Integer(U64)  # Those of an LDS address that name a workgroup, if any do.
    window = Address()  # The first LDS that it can reach,
    window_size = Integer(U64)  # and how far the last one ends from there.
    first_peer = Integer()  # The first wave that can reach its LDS.
    own_memory = Address()  # Its workgroup's. See `KernelProgram`.
    scratch = Address()
    scratch_size = Integer(U64)
    regions = Address()
    region_count = Integer()
    shadow = Integer()  # The distance from the workgroup's memory to its shadow memory.
    status = Integer()
    resume = Address()  # The step at which it goes on.
    fuel = Integer()  # What is left of its turn.
    phases = Array(BARRIERS + 1)  # For each barrier, the phase whose end it would wait for.
    arrived_in = Integer()  # One more than the phase in which it last arrived at the workgroup's.
    arrived_at_cluster = Integer()  # The same for the cluster's.
    selected = Integer()  # The number of a barrier that is known only at run time.
    joined = Integer()  # The named barrier that it may wait at, or 0.
    barrier = Address()  # The one that it last waited at,
    phase = Integer()  # and for which phase to end.
    completing = Integer(U64)  # The lanes whose last arrival or test in LDS saw a phase end.
    piece = Integer()  # How far an instruction that repeats has come.
    issuers = Integer()  # The lanes that it has yet to serve,
    receivers = Integer()  # and the workgroups.
    completes_at = Integer()  # The LDS address of the barrier that counts the copy in progress.
    warned = Integer()
    host_buffer = Array(RegionRow.nbytes // 8)  # A region, once the wave has touched it.
    details = Array(4)  # What a handler notes about a fault.
    message = Address()  # A C string, for the status `ERROR`.


class WaveStatus(IntEnum):
    """Why a wave is not running. From `FAULT` on, Python deals with it."""

    READY = 0
    AT_BARRIER = auto()
    POLLING = auto()
    HELD = auto()  # It has a finding, whose cause the other waves may yet show.
    ENDED = auto()
    FAULT = auto()  # Its step's `explain` gives the cause.
    ERROR = auto()  # Its handler has left a message.
    FINDING = auto()  # A check has found something, after which the wave can go on.
    BLOCKED = auto()  # Until the earlier workgroups have ended.
    REQUEST = auto()  # For the launch's `Monitor`.
    OBSERVED = auto()
    CALLING = auto()  # It needs the host, as `console.py` describes.
    PREPARING = auto()  # It needs its program's `prepare`.
    DECLINED = auto()  # A quickly compiled handler has left its step to the optimised one.


# Where MODE's fields start. Of each pair for subnormals, one bit keeps inputs and the next results.
# Rounding has two bits for f32, and then two for f16 and f64.
ROUNDING, KEEPS_F32, KEEPS_F16_AND_F64, DX10_CLAMP, IEEE, SATURATES = 0, 4, 6, 8, 9, 23
FLOAT_MODES = 0xFF | (1 << SATURATES)  # Code heeds these bits only where they may be unusual.
USUAL_MODE = (3 << KEEPS_F32) | (3 << KEEPS_F16_AND_F64)

# Offsets in bytes. A lane that takes no part in an access reads ZEROS and writes SINK.
ZEROS, SINK, SLOTS, SLOT_SIZE = 896, 960, 1024, 1536


class WaveState:
    """Python's view of the block."""

    def __init__(self, registers: RegisterFile, block: NDArray[np.uint8]) -> None:
        self.regions: Sequence[Region] = ()
        self.registers, self.target, self.bytes = registers, registers.target, block
        self.address: int = block.ctypes.data
        self.header = WaveHeader.at(self.address)

    def __getitem__(self, registers: Registers) -> NDArray[np.uint32]:
        """A writable view: [registers, lanes], or [registers] of scalar ones."""
        file = self.registers
        words = self.array(file.offset(registers), np.uint32, file.nbytes(registers) // 4)
        is_scalar = file.banks[registers.file].scalar
        return words if is_scalar else words.reshape(registers.length, file.lanes)

    def read(self, registers: Registers) -> int:
        """Scalar registers as one number."""
        return int.from_bytes(self[registers].tobytes(), "little")

    def write(self, registers: Registers, value: int) -> None:
        self[registers][:] = np.frombuffer(value.to_bytes(4 * registers.length, "little"), "<u4")

    @property
    def details(self) -> list[int]:
        return list(self.header.details)

    @property
    def message(self) -> str:
        template = ctypes.string_at(self.header.message).decode()
        return template.format(*(detail % 2**64 for detail in self.details))

    def array(self, offset: int, dtype: Any, count: int) -> AnyArray:
        return np.frombuffer(self.bytes.data, dtype, count, offset)
