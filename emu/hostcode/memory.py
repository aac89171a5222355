"""The device's memory, which lies in the host's: allocations, a call's arrays, and module variables."""

from collections.abc import Mapping
from functools import cached_property
from itertools import count

import numpy as np
from numpy.typing import NDArray

from emu.errors import EmuError, shorten
from emu.isa.targets import Target
from emu.ptx.parser import Module
from emu.ptx.symbols import ModuleImage
from emu.simt.memory.regions import IMAGE, Region
from emu.simt.placement import host_regions

Bytes = NDArray[np.uint8]
ALIGNMENT = 256


def device_bytes(size: int) -> Bytes:
    """All ones, since a device's memory is not cleared either. A gap follows, so an overrun shows."""
    space = np.full(size + 2 * ALIGNMENT, 255, np.uint8)
    return space[-space.ctypes.data % ALIGNMENT :][:size]


class DeviceMemory:
    """`lent` has the arrays of the call that is running, by their names."""

    def __init__(self, text: str, target: Target) -> None:
        self._text, self._target, self._numbers = text, target, count()
        self._allocations: dict[int, tuple[str, Bytes]] = {}
        self.lent: Mapping[str, Bytes] = {}

    def allocate(self, size: int) -> int:
        if size > self._target.device["memory_gib"] << 30:
            raise EmuError(f"{size:,} bytes are more than {self._target.name} has.")
        if not size:
            return 0
        memory = device_bytes(size)
        self._allocations[memory.ctypes.data] = f"allocation {next(self._numbers)}", memory
        return memory.ctypes.data

    def free(self, address: int) -> None:
        if address and self._allocations.pop(address, None) is None:
            raise EmuError(f"{address:#x} was not allocated, or has been freed already.")

    def require(self, address: int, size: int, is_written: bool, may_be_hosts: bool) -> None:
        """What starts in the device's memory must end there too."""
        holders = [x for x in self._arrays().values() if 0 <= address - x.ctypes.data < x.size]
        if not size or (may_be_hosts and not holders):
            return
        if not any(
            address + size <= x.ctypes.data + x.size and (x.flags.writeable or not is_written)
            for x in holders
        ):
            raise EmuError(
                f"The {size:,} bytes at {address:#x} are not within one allocation, or one "
                f"{'writable ' if is_written else ''}array of this call."
            )

    def variable(self, name: str, offset: int, size: int) -> int:
        """The host's address of these bytes of it."""
        data, places = self._variables
        start, length = places.get(name, (0, 0))
        if offset + size > length:
            raise EmuError(f"{shorten(name)} has {length:,} bytes, not {offset + size:,}.")
        return data.ctypes.data + start + offset

    def regions(self) -> list[Region]:
        variables = Region("the module's variables", IMAGE, self._variables[0])
        return [*host_regions(self._arrays()), variables]

    def _arrays(self) -> dict[str, Bytes]:
        return {**self.lent, **dict(self._allocations.values())}

    @cached_property
    def _variables(self) -> tuple[Bytes, dict[str, tuple[int, int]]]:
        """Their bytes, which last from launch to launch, and each one's start and size."""
        image = ModuleImage(Module(self._text))
        places = {x.name: (image.address(x) - IMAGE, x.size) for x in image.variables if x.size}
        return np.frombuffer(image.data, np.uint8), places
