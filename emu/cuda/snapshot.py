"""A launch as bytes, with the place of each pointer, so that it can run at any addresses."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu import checks
from emu.api.kernel import Kernel, Size, sides
from emu.arrays import AnyArray
from emu.cuda.driver import Device
from emu.errors import EmuError
from emu.ptx.tensor_map import SIZE as MAP_BYTES
from emu.ptx.tensor_map import MapFields
from emu.simt.arguments import Arguments
from emu.simt.memory.regions import Region
from emu.simt.parameters import SCRATCH_POINTERS, Parameter
from emu.simt.placement import ArrayPointer, host_regions, place_arrays

ALIGNMENT = 256  # Of what the driver allocates.
Memory = list[NDArray[np.uint8]]


class LaunchBuffer(NamedTuple):
    """An array, or several that overlap. It starts `skew` bytes after an aligned address.

    What a kernel leaves in `is_scratch` memory is no result.
    """

    name: str
    dtype: str
    shape: Sequence[int]
    skew: int
    is_scratch: bool


class Relocation(NamedTuple):
    """At byte `at` of `holder` lies the address of byte `offset` of buffer `target`.

    Holders count the buffers, and then the parameters. With `is_map` a tensor map starts there.
    """

    holder: int
    at: int
    target: int
    offset: int
    is_map: bool


class FinalMemory(NamedTuple):
    """Each buffer's bytes after a run, and its addresses in that run."""

    memory: Memory
    addresses: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Snapshot:
    """`memory` has the bytes of each buffer before the launch, and then those of each parameter."""

    ptx: str
    name: str
    grid: Sequence[int]
    block: Sequence[int]
    cluster: Sequence[int]
    shared_bytes: int
    buffers: Sequence[LaunchBuffer]
    relocations: Sequence[Relocation]
    memory: Memory

    def run_on_device(self, device: Device) -> FinalMemory:
        with device.scope():
            function = device.load(self.ptx, self.name, self.shared_bytes)
            starts = [
                device.allocate(buffer.skew + content.size) + buffer.skew
                for buffer, content in zip(self.buffers, self.memory, strict=False)
            ]
            memory = self.relocated([x.copy() for x in self.memory], starts)
            for holder, at, *_, is_map in self.relocations:
                if is_map:
                    content = memory[holder][at : at + MAP_BYTES]
                    content[:] = np.frombuffer(device.tensor_map(content.tobytes()), np.uint8)
            buffers = list(zip(starts, memory, strict=False))
            for start, content in buffers:
                device.upload(start, content)
            if all(self.grid):  # The driver refuses an empty grid.
                values = [x.tobytes() for x in memory[len(starts) :]]
                sizes = self.grid, self.block
                device.launch(function, *sizes, values, self.shared_bytes, self.cluster)
            device.synchronize()
            for start, content in buffers:
                device.download(start, content)
        return FinalMemory(memory[: len(starts)], [[x] for x in starts])

    def relocated(self, memory: Memory, starts: Sequence[int]) -> Memory:
        for holder, at, target, offset, _ in self.relocations:
            memory[holder][at : at + 8].view(np.uint64)[0] = (starts[target] + offset) % 2**64
        return memory


def take_snapshot(
    kernel: Kernel,
    grid: Size,
    block: Size,
    args: Sequence[Any],
    lds: int = 0,
    *,
    reachable: Sequence[Any] = (),
    cluster: Size | None = None,
) -> tuple[Snapshot, FinalMemory]:
    """Of a launch that is about to run. The outcome shows the arrays themselves, as they change."""
    if not kernel.target.startswith("sm_"):
        raise EmuError(f"{kernel.name} is for {kernel.target}, so no NVIDIA GPU runs it. Pass PTX.")
    program = kernel._program
    grid, block = sides("grid", grid, 0), sides("block", block, 1)
    cluster, lds = kernel._cluster(cluster), checks.whole_number("lds", lds, 0)
    args, reachable = checks.sequence("args", args), checks.sequence("reachable", reachable)
    marked = _MarkedArguments(program, grid, block, args, lds, reachable)
    regions = marked.buffers()
    live = [x.array.reshape(-1).view(np.uint8) for x in regions]
    memory = [*(x.copy() for x in live), *(np.frombuffer(x, np.uint8) for x in marked.encoded)]
    relocations = list(marked.relocations(regions))
    if reachable:  # Tables and raw structs hold the host's addresses.
        relocations += _host_pointers(memory, regions)
    first_scratch = len(memory) - SCRATCH_POINTERS if program.triton else len(memory)
    results = {x.target for x in relocations if x.holder < first_scratch}
    scratch = {x.target for x in relocations} - results
    buffers = [_described(x, number in scratch) for number, x in enumerate(regions)]
    sizes = grid, block, cluster, marked.lds - program.lds
    snapshot = Snapshot(kernel.text, kernel.name, *sizes, buffers, relocations, memory)
    # Zeros in place of the marks, so that the same launch always gives the same snapshot.
    memory = snapshot.relocated([x.copy() for x in memory], [0] * len(regions))
    addresses = [[x.start, x.array.ctypes.data] for x in regions]
    return replace(snapshot, memory=memory), FinalMemory(live, addresses)


class _MarkedArguments(Arguments):
    """Lays the arguments out as a launch does, with a random mark in place of each pointer."""

    def __init__(self, *arguments: Any) -> None:
        self.encoded: list[bytes] = []
        self._pointers: dict[bytes, ArrayPointer] = {}
        self._maps: set[bytes] = set()
        super().__init__(*arguments)

    def buffers(self) -> list[Region]:
        """Those at the host's addresses are whole allocations, of which the others may be parts."""
        whole = host_regions(self._at_host)
        placed = place_arrays(self._arrays)[1]
        return whole + [x for x in placed if _holder(whole, x.array) is None]

    def relocations(self, regions: Sequence[Region]) -> Iterator[Relocation]:
        for mark, pointer in self._pointers.items():
            number, content = next(x for x in enumerate(self.encoded) if mark in x[1])
            target = _holder(regions, pointer.memory)
            assert target is not None
            offset = pointer.memory.ctypes.data + pointer.offset - regions[target].array.ctypes.data
            holder = len(regions) + number
            yield Relocation(holder, content.index(mark), target, offset, mark in self._maps)

    def _encode(self, name: str, parameter: Parameter, value: Any) -> bytes:
        self.encoded.append(super()._encode(name, parameter, value))
        return self.encoded[-1]

    def _member(self, name: str, value: Any) -> tuple[bytes, int]:
        if isinstance(value, MapFields) and self._pointers:
            self._maps.add(next(reversed(self._pointers)))
        if not isinstance(value, np.ndarray | ArrayPointer):
            return super()._member(name, value)
        mark = secrets.token_bytes(8)
        self._pointers[mark] = value if isinstance(value, ArrayPointer) else ArrayPointer(value)
        return mark, 8


def _holder(regions: Sequence[Region], array: AnyArray) -> int | None:
    for number, region in enumerate(regions):
        if 0 <= array.ctypes.data - region.array.ctypes.data <= region.array.nbytes - array.nbytes:
            return number
    return None


def _host_pointers(memory: Memory, regions: Sequence[Region]) -> Iterator[Relocation]:
    """A pointer may be one past an array's end, unless it is in another array."""
    for holder, content in enumerate(memory):
        words, found = content[: content.size // 8 * 8].view(np.uint64), dict[int, Relocation]()
        for slack in (0, 1):
            for target, (*_, array) in enumerate(regions):
                offsets = words - np.uint64(array.ctypes.data)
                for word in np.flatnonzero(offsets < array.nbytes + slack).tolist():
                    pointer = Relocation(holder, 8 * word, target, int(offsets[word]), False)
                    found.setdefault(word, pointer)
        yield from found.values()


def _described(region: Region, is_scratch: bool) -> LaunchBuffer:
    array = region.array
    if array.dtype.fields or array.dtype.kind in "SUMm" or array.dtype.name.startswith("void"):
        array = array.reshape(-1).view(np.uint8)
    skew = region.start % ALIGNMENT
    return LaunchBuffer(region.name, array.dtype.name, array.shape, skew, is_scratch)
