"""What a launch prints.

A workgroup gets a buffer of its own when it first touches the addresses from `HOSTCALL` on. So a kernel
that prints nothing pays nothing, and no workgroup's output depends on how the others are timed.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from emu.errors import EmuError, shorten
from emu.simt.memory.regions import HOSTCALL, Region, region_table

if TYPE_CHECKING:
    from emu.simt.arena import KernelWave

_MOST_COMPLAINTS = 5


class HostBuffer(ABC):
    """`memory` is laid out as a front end's ABI says. `printed` has whether each text is for stderr."""

    def __init__(self, size: int) -> None:
        self.memory: NDArray[np.uint8] = np.zeros(size, np.uint8)
        self.printed: list[tuple[bool, bytes]] = []

    @abstractmethod
    def serve(self, wave: "KernelWave") -> None:
        """Answers the calls that waves are waiting on, now that this one has stopped."""

    @abstractmethod
    def drain(self) -> None:
        """Prints what is left in it when its workgroup has stopped."""


class Console:
    """A launch's output, which is written when it ends, by workgroup and then as it was printed."""

    def __init__(self, new_buffer: Callable[[], HostBuffer]) -> None:
        self._new_buffer = new_buffer
        self._open: dict[int, tuple[int, HostBuffer]] = {}  # By the address of its `Workgroup`.
        self._printed: dict[int, list[tuple[bool, bytes]]] = {}

    def serve(self, wave: "KernelWave") -> None:
        """For a wave that has stopped as `CALLING`."""
        place, workgroup = wave.header.workgroup, wave.arena.workgroup.number
        if place not in self._open or self._open[place][0] != workgroup:
            self._close(place)
            self._open[place] = workgroup, self._new_buffer()
        buffer = self._open[place][1]
        row = region_table([Region("the host's buffer", HOSTCALL, buffer.memory)])[0]
        wave.header.host_buffer[: len(row)] = row.tolist()
        buffer.serve(wave)

    def flush(self, failures: dict[int, EmuError]) -> None:
        """Nothing after the first workgroup that failed is shown. Its stderr joins its error instead."""
        for place in list(self._open):
            self._close(place)
        failed, complaints = min(failures, default=None), dict[str, None]()
        for workgroup, texts in sorted(self._printed.items()):
            for is_error, data in texts if failed is None or workgroup <= failed else ():
                text = data.decode(errors="backslashreplace")
                if is_error and workgroup == failed:
                    complaints[shorten(text.strip(), 2000)] = None
                else:
                    print(text, end="", file=sys.stderr if is_error else sys.stdout)
        if failed is not None and complaints:
            lines = [str(failures[failed]), *list(complaints)[:_MOST_COMPLAINTS]]
            if len(complaints) > _MOST_COMPLAINTS:
                lines.append(f"It has {len(complaints) - _MOST_COMPLAINTS:,} more such messages.")
            failures[failed].args = ("\n  ".join(lines),)

    def _close(self, place: int) -> None:
        if place in self._open:
            workgroup, buffer = self._open.pop(place)
            buffer.drain()
            self._printed[workgroup] = buffer.printed
