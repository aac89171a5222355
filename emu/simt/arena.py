"""The memory in which one thread runs one workgroup at a time.

It holds the group's words, LDS and its planes, and each wave followed by its lanes' scratch. If a check
asks, a twin of all that comes after.
"""

import mmap
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from emu.amd.abi import Start, starting_state
from emu.isa.syntax import Registers
from emu.jit.memory import CACHE_LINE, round_up
from emu.simt.executable import Executable
from emu.simt.memory.regions import Region
from emu.simt.passes import MARGIN, Reset
from emu.simt.scheduler import Group
from emu.simt.state import SCALARS, VECTORS, Header, WaveState, byte_offset

_LARGEST_KEPT = 2**25  # Bytes of an arena that outlives its launch.


class Blueprint:
    """What all arenas have in common, for one size of workgroup and of LDS."""

    def __init__(self, linked: Executable, start: Start, lds: int) -> None:
        self.linked, self.start, self.lds_size = linked, start, lds
        program, layout = linked.program, linked.layout
        self.lds = round_up(8 * (Group.COUNTS + len(linked.blocks)), CACHE_LINE)
        self.scratch = round_up(program.scratch, 4)
        first = self.lds + layout.planes * layout.plane_pitch
        pitch = layout.wave_size + self.scratch * program.target.lanes + CACHE_LINE
        self.waves = range(first, first + pitch * len(start.v0), pitch)
        # Twins share no cache sets.
        self.mirror = self.waves.stop + (2048 - self.waves.stop) % 4096
        self.size = self.mirror * (1 + layout.mirrored)
        self._ids = np.array(start.ids, np.int64)
        # The rows hold only the addresses of the resets' sources.
        self._resets = [reset for reset in self._all_resets() if reset.size]
        self._reset_rows = np.array([reset.row for reset in self._resets], np.int64)

    def group_words(self) -> dict[Group, int]:
        return {
            Group.WAVES: len(self.waves),
            Group.FIRST_WAVE: self.waves.start,
            Group.WAVE_PITCH: self.waves.step,
            Group.ENTRY: self.linked.entry,
            Group.IDS: self._ids.ctypes.data,
            Group.RESETS: self._reset_rows.ctypes.data,
            Group.RESET_COUNT: len(self._resets),
            Group.RESET_COST: sum(reset.size // 128 + 2 for reset in self._resets),
        }

    def _all_resets(self) -> Iterator[Reset]:
        own = list(self._registers_and_memory())
        yield from (*own, *self._bookkeeping())
        for watcher in self.linked.watchers:
            for reset in watcher.mirror_resets(own, self.start, self.waves):
                yield reset._replace(offset=reset.offset + self.mirror)

    def _registers_and_memory(self) -> Iterator[Reset]:
        """All is cleared, so that a read of what was never written is the same on any thread."""
        program, layout = self.linked.program, self.linked.layout
        target, row = program.target, 4 * program.target.lanes
        yield Reset(self.lds, self.lds_size)
        for wave, scalars in zip(self.waves, self.start.scalars, strict=True):
            yield Reset(wave + SCALARS, scalars.nbytes, scalars)
            yield Reset(wave + layout.wave_size, self.scratch * target.lanes)
            for file, count in program.registers_used.items():
                yield Reset(wave + byte_offset(target, Registers(file, 0, 1)), count * row)

    def _bookkeeping(self) -> Iterator[Reset]:
        layout = self.linked.layout
        for plane in range(1, layout.planes):
            yield Reset(self.lds + plane * layout.plane_pitch, self.lds_size + MARGIN)
        for wave, v0 in zip(self.waves, self.start.v0, strict=True):
            yield Reset(wave + 8 * Header.STATUS, SCALARS - 8 * Header.STATUS)
            yield Reset(wave + VECTORS, v0.nbytes, v0)
            yield from (Reset(wave + offset, size) for offset, size in layout.cleared)


class Arena:
    """Each workgroup resets what it needs, so one arena can serve launch after launch."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, waves = blueprint, blueprint.waves
        # Most of it is never touched, and a fresh mapping costs nothing until it is.
        mapping = mmap.mmap(-1, blueprint.size, access=mmap.ACCESS_COPY)
        self.bytes = np.frombuffer(mapping, np.uint8)
        self.address: int = self.bytes.ctypes.data
        self.words = self.bytes[: blueprint.lds].view(np.int64)
        self.counts = self.words[Group.COUNTS :][: len(blueprint.linked.blocks)]
        for word, value in blueprint.group_words().items():
            self.words[word] = value
        each_wave = self.bytes[waves.start : waves.stop].view(np.int64).reshape(len(waves), -1)
        self._headers = headers = each_wave.T
        headers[Header.NUMBER] = range(len(waves))
        headers[Header.GROUP], headers[Header.MIRROR] = self.address, blueprint.mirror
        headers[Header.LDS] = self.address + blueprint.lds
        headers[Header.LDS_SIZE] = blueprint.lds_size
        headers[Header.SCRATCH] = np.add(waves, self.address + blueprint.linked.layout.wave_size)
        headers[Header.SCRATCH_SIZE] = blueprint.scratch

    def begin(self, table: NDArray[np.int64]) -> None:
        """Readies it for a launch, which keeps its table of regions alive."""
        self.words[Group.NUMBER], self.counts[:] = -1, 0
        self._headers[Header.REGIONS] = table.ctypes.data
        self._headers[Header.REGION_COUNT] = len(table)


class KernelWave(WaveState):
    """A wave that has stopped, as explanations see it."""

    def __init__(self, arena: Arena, number: int, regions: Sequence[Region]) -> None:
        blueprint = arena.blueprint
        super().__init__(blueprint.linked.program.target, arena.bytes[blueprint.waves[number] :])
        self.arena, self.number, self.regions = arena, number, regions
        self.lines = blueprint.linked.program.reach.lines

    @property
    def siblings(self) -> list["KernelWave"]:
        """All the workgroup's waves, this one too."""
        numbers = range(len(self.arena.blueprint.waves))
        return [KernelWave(self.arena, number, self.regions) for number in numbers]


class Arenas:
    """Those that no thread is using. Touching a fresh one's pages can take longer than a small kernel."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint, self._idle = blueprint, list[Arena]()

    def take(self) -> Arena:
        try:
            return self._idle.pop()
        except IndexError:
            return Arena(self._blueprint)

    def give_back(self, arena: Arena) -> None:
        if self._blueprint.size <= _LARGEST_KEPT:
            self._idle.append(arena)


@lru_cache(4)
def arenas_for(linked: Executable, block: tuple[int, ...], lds: int, preloaded: bytes) -> Arenas:
    """Only the latest few are kept, so that memory does not grow with the number of kernels."""
    return Arenas(Blueprint(linked, starting_state(linked.program, block, preloaded), lds))
