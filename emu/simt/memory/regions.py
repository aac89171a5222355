"""The global memory that a kernel may touch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.arrays import AnyArray
from emu.jit.struct import Integer, Struct
from emu.jit.vector import U64, Vec

HOSTCALL = 1 << 42  # Where each workgroup finds its buffer for messages to the host.
# A kernel's code and data both start here. They cannot be confused: code is only jumped to.
IMAGE = 1 << 43
# Where AMD's kernels and PTX find their arguments. PTX needs addresses of 32 bits.
KERNARG, DISPATCH, PARAMETERS = IMAGE + 2**40, IMAGE + 2**41, 0x7000_0000
# The upper halves of generic addresses that lie in LDS and in scratch.
SHARED_APERTURE, PRIVATE_APERTURE = 0x1000_0000, 0x2000_0000
# Where a cluster shares its LDS, an address has its workgroup's rank from this bit.
RANK_SHIFT = 24


class RegionRow(Struct):
    """A region, in the table that compiled code searches."""

    start = Integer(U64)
    size = Integer(U64)
    host = Integer(U64)
    writable = Integer()


class Region(NamedTuple):
    """An array's bytes, as the kernel sees them at `start`."""

    name: str
    start: int
    array: AnyArray

    def distance(self, address: int) -> int:
        return max(self.start - address, address - self.start - self.array.nbytes, 0)


def region_table(regions: Sequence[Region]) -> NDArray[np.int64]:
    rows = [
        (x.start, x.array.nbytes, x.array.ctypes.data, x.array.flags.writeable) for x in regions
    ]
    return RegionRow.array(rows)


def holds_arguments(addresses: Vec) -> Vec:
    first, second, third = (addresses - x < 2**20 for x in (KERNARG, DISPATCH, PARAMETERS))
    return first | second | third


def describe(regions: Sequence[Region], address: int, size: int) -> str:
    """Why an access is refused, from the nearest region."""
    if 0 <= address - HOSTCALL < 2**32:
        return "past the end of the buffer for what its workgroup prints. Print less"
    near = min(regions, key=lambda region: region.distance(address))
    offset, length = address - near.start, near.array.nbytes
    if 0 <= offset <= length - size:
        return f"in {near.name}, which is read-only. Pass a writable array"
    if near.distance(address) > 2**35 or 0 <= address < 2**28:  # PTX has its parameters low.
        cause = "a null pointer" if address < 2**32 else "no pointer to an array that was passed"
        return f"which is {cause}. The nearest is {near.name}, at {near.start:#x}"
    place = f"starting {-offset:,} bytes before the start"
    if offset >= 0:
        place = f"ending {offset + size - length:,} bytes past the end"
    return f"{place} of {near.name}, which has {length:,} bytes at {near.start:#x}"
