"""The functions that the driver gives every kernel: vprintf and __assertfail."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from emu.errors import EmuError, shorten
from emu.jit.memory import round_up
from emu.jit.vector import Vec
from emu.ptx.registers import FIXED, LANES
from emu.simt.console import HostBuffer
from emu.simt.control import fail
from emu.simt.memory.regions import PRIVATE_APERTURE, SHARED_APERTURE, describe
from emu.simt.printf import argument_sizes, formatted
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Handler, Immediate, Step

if TYPE_CHECKING:
    from emu.simt.arena import KernelWave

_LOCAL, _PRINTING = PRIVATE_APERTURE << 32, -(2**62)


class _Thread:
    """Memory as one lane sees it, by generic addresses."""

    def __init__(self, wave: "KernelWave", lane: int) -> None:
        header, self._regions = wave.header, wave.regions
        own = wave.read(FIXED["own_shared"])
        self._spans = [
            (_LOCAL, header.scratch_size, header.scratch + lane * header.scratch_size),
            (SHARED_APERTURE << 32 | own, header.lds_size, header.lds),
            *((x.start, x.array.nbytes, x.array.ctypes.data) for x in wave.regions),
        ]

    def _host(self, address: int, size: int) -> int:
        for start, length, host in self._spans:
            if 0 <= address - start <= length - size:
                return host + address - start
        raise EmuError(
            f"It reads {size} bytes at address {address:#x}, {describe(self._regions, address, size)}."
        )

    def read(self, address: int, size: int) -> bytes:
        return ctypes.string_at(self._host(address, size), size)

    def number(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def string(self, address: int) -> bytes:
        text = bytearray()
        while address and (byte := self.read(address + len(text), 1)) != b"\0":
            text += byte
        return bytes(text) if address else b"(null)"

    def printf(self, result: int, template: int, arguments: int) -> bytes:
        """They are the places of its parameters. It returns the count of arguments, or -1 for no format."""
        template, address = self.number(template), self.number(arguments)
        text = self.string(template) if template else b""
        sizes = argument_sizes(text)
        ctypes.c_int32.from_address(self._host(result, 4)).value = len(sizes) if template else -1
        places = _laid_out(address, sizes)

        def take(is_string: bool) -> bytes:
            place, size = next(places)
            return self.string(self.number(place)) + b"\0" if is_string else self.read(place, size)

        return formatted(text, take)


def _laid_out(start: int, sizes: Sequence[int]) -> Iterator[tuple[int, int]]:
    """As the members of a struct are."""
    end = 0
    for size in sizes:
        end = round_up(end, size) + size
        yield start + end - size, size


def _threads(wave: "KernelWave") -> list[_Thread]:
    active = wave.read(FIXED["active"])
    return [_Thread(wave, lane) for lane in range(LANES) if (active >> lane) & 1]


class PrintfBuffer(HostBuffer):
    """It has no memory, since the host reads each call's arguments where the threads left them."""

    def __init__(self) -> None:
        super().__init__(0)

    def serve(self, wave: "KernelWave") -> None:
        *places, marker = wave.details
        if marker != _PRINTING:
            raise EmuError("It touches an address that belongs to no array.")
        wave.header.details[3] = 0
        self.printed += ((False, x.printf(*places)) for x in _threads(wave))

    def drain(self) -> None:
        """Each call has been printed whole."""


@Handler
def _call_printf(frame: Frame, result: Vec, template: Vec, arguments: Vec) -> None:
    frame.stop(WaveStatus.CALLING, result, template, arguments, _PRINTING)


def _explain_assertion(places: Sequence[int], wave: "KernelWave") -> str:
    threads, active = _threads(wave), wave.read(FIXED["active"])
    where = f"in lane {(active & -active).bit_length() - 1}"
    where += f" and {len(threads) - 1} more" if len(threads) > 1 else ""
    try:
        message, file, function = (
            shorten(threads[0].string(threads[0].number(places[n])).decode(errors="replace"), 2000)
            for n in (0, 1, 3)
        )
    except EmuError as error:
        return f"An assertion has failed {where}, and its text is lost. {error}"
    line = threads[0].number(places[2], 4)
    return f"An assertion has failed {where}.\n  {file}:{line}: {function}: Assertion `{message}` failed."


# By name: the bytes of each result and parameter, and what makes the step from their local addresses.
SYSTEM_CALLS: dict[str, tuple[list[int], Callable[[list[int]], Step]]] = {
    "vprintf": ([4, 8, 8], lambda places: _call_printf(*(Immediate(_LOCAL + x) for x in places))),
    "__assertfail": (
        [8, 8, 4, 8, 8],
        lambda places: fail().explained(partial(_explain_assertion, [_LOCAL + x for x in places])),
    ),
}
