"""A loaded kernel, and AMD's ABI: the sizes that a launch may have, and what a wave starts with."""

import math
import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from emu.amd.hostcall import PRINTF_BUFFER, HostcallBuffer
from emu.amd.registers import DISCARD, EXEC, MODE, TTMP, register_file
from emu.errors import EmuError
from emu.isa.syntax import Registers
from emu.isa.targets import Target
from emu.jit.memory import round_up
from emu.simt.executable import without_gc
from emu.simt.memory.regions import (
    DISPATCH,
    HOSTCALL,
    IMAGE,
    KERNARG,
    PRIVATE_APERTURE,
    SHARED_APERTURE,
    Region,
)
from emu.simt.parameters import Parameter, TritonFacts
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.program import KernelProgram, StartingState
from emu.simt.registers import RegisterFile
from emu.simt.sync import MemoryModel

if TYPE_CHECKING:
    from emu.amd.instruction import AmdGraph
    from emu.simt.arena import ArenaPool

_SIMDS = 4
_OVERSHOOT = 128  # Bytes after the arguments, which a wide load may read.


@dataclass(eq=False)
class AmdKernel(KernelProgram):
    """What its descriptor and metadata say. Waves get the `preloaded` bytes of the arguments in SGPRs."""

    name: str
    target: Target
    triple: str
    triton: TritonFacts | None
    parameters: list[Parameter]
    hidden: list[Parameter]
    printf_formats: list[str]
    block: tuple[int, ...] | None
    cluster: tuple[int, ...] | None
    most_work_items: int
    lds: int
    scratch: int
    kernarg_size: int
    preloaded: range
    mode: int
    user_sgprs: list[int]
    user_sgpr_count: int
    workgroup_ids: list[bool]
    workgroup_info: bool
    wave_offset: bool
    work_item_axes: int
    memory_model: MemoryModel
    lacking: dict[str, range]  # The registers that the descriptor does not give a wave, by bank.
    named_barriers: int = 0
    data: bytes = b""
    listing: str = ""  # What LLVM made of the text, if that needs an assembler.

    @property
    def registers(self) -> RegisterFile:
        return register_file(self.target)

    @property
    def most_lds(self) -> int:
        return self.target.machine.lds

    @cached_property
    def graph(self) -> "AmdGraph":
        from emu.amd.loader.descriptor import decode_kernel

        with without_gc():
            return decode_kernel(self)

    def own_checks(
        self, names: Collection[str], layout: ArenaLayout, earlier: Sequence[AnalysisPass]
    ) -> list[AnalysisPass]:
        from emu.amd.bounds import Bounds
        from emu.amd.hazards.check import Hazards
        from emu.amd.hazards.search import HazardSearch
        from emu.amd.matrix_checks import Overlaps, PartialExec, StaleLanes

        checks: list[AnalysisPass] = [
            check(self.graph.nodes) for check in (PartialExec, Overlaps) if check.name in names
        ]
        if StaleLanes.name in names and not self.target.registers.full_exec:
            checks.append(StaleLanes(self.graph))
        if Bounds.name in names:
            checks.append(Bounds(self.graph.nodes, self.lacking))
        if Hazards.name in names:
            checks.append(Hazards(HazardSearch(self.graph, self.target, self.triple), layout))
        return checks

    def own_rules(self) -> Collection[str]:
        from emu.amd.bounds import Bounds
        from emu.amd.hazards.check import Hazards
        from emu.amd.matrix_checks import Overlaps, PartialExec, StaleLanes

        checks = PartialExec, Overlaps, StaleLanes, Bounds, Hazards
        return [rule for check in checks for rule in check.rules]

    def most_resident(self, pool: "ArenaPool") -> int:
        """By the waves, the VGPRs and the LDS that a multiprocessor has."""
        device, shape = self.target.device, pool.shape
        used, lanes = pool.executable.code.registers_used, self.target.lanes
        vgprs = round_up(max(used["v"] + used["a"], 1), 8)
        by_vgprs = device["vgpr_kib"] * 256 // _SIMDS // (vgprs * lanes) * _SIMDS
        by_lds = device["lds_kib"] * 1024 // max(pool.lds_size, 1)
        each = min(min(device["threads"] // lanes, by_vgprs) // shape.workgroup_waves, by_lds)
        return int(max(max(each, 1) * device["multiprocessors"] // shape.workgroups, 1))

    def require_legal_sizes(
        self, grid: Sequence[int], block: Sequence[int], cluster: Sequence[int]
    ) -> None:
        if math.prod(cluster) > (most := self.target.machine.cluster):
            limit = f"clusters of at most {most} workgroups" if most > 1 else "no clusters"
            raise EmuError(f"The cluster is {cluster}, but {self.target.name} has {limit}.")
        super().require_legal_sizes(grid, block, cluster)
        if math.prod(block) > self.most_work_items:
            wanted = f"at most {self.most_work_items} work-items"
            raise EmuError(f"The block is {block}, but {self.name} is compiled for {wanted}.")
        # From gfx12 on, y and z share a register.
        across = 2**16 - 1 if self.target.machine.major >= 12 else 2**32 - 1
        clusters = max(grid[1] // cluster[1], grid[2] // cluster[2])
        if grid[0] >= 2**32 or clusters > across or math.prod(grid) >= 2**62:
            raise EmuError(
                f"The grid {grid} is over {self.target.name}'s limit of {2**32 - 1, across, across}. "
                "It counts workgroups."
            )

    def dispatch(
        self, grid: Sequence[int], block: Sequence[int], arguments: Sequence[bytes], lds: int
    ) -> tuple[list[Region], bytes]:
        kernarg = bytearray(max(self.kernarg_size + _OVERSHOOT, self.preloaded.stop))
        for parameter, content in zip(self.parameters, arguments, strict=True):
            kernarg[parameter.offset : parameter.offset + parameter.size] = content
        hidden = _hidden(grid, block, lds - self.lds) if self.hidden else {}
        for x in self.hidden:
            value = hidden.get(x.kind, 0) % 256**x.size
            kernarg[x.offset : x.offset + x.size] = value.to_bytes(x.size, "little")
        contents = (
            ("the arguments", KERNARG, bytes(kernarg)),
            ("the dispatch packet", DISPATCH, _packet(grid, block, self.scratch, lds)),
            ("the kernel's own data", IMAGE, bytearray(self.data)),
        )
        regions = [Region(name, start, np.frombuffer(x, np.uint8)) for name, start, x in contents]
        return regions, bytes(kernarg[self.preloaded.start : self.preloaded.stop])

    def host_buffer(self) -> HostcallBuffer:
        buffered = any(x.kind == "hidden_printf_buffer" for x in self.hidden)
        return HostcallBuffer(self.printf_formats if buffered else None)

    def start(
        self, block: Sequence[int], cluster: Sequence[int], preloaded: bytes
    ) -> StartingState:
        lanes, items = self.target.lanes, math.prod(block)
        waves = -(-items // lanes)
        user = [*self.user_sgprs, *np.frombuffer(preloaded, "<u4")]
        count = first_system = self.user_sgpr_count or len(user)
        scalars = np.zeros((waves, DISCARD), np.uint32)
        scalars[:, : len(user)], scalars[:, MODE] = user, self.mode
        defined = [(0, len(user)), (EXEC, 2), (MODE, 1)]
        ids = [(DISCARD, 0)] * 3
        if self.target.machine.major >= 12:
            ids[:2] = (TTMP + 9, 0), (TTMP + 7, 0)
            if self.workgroup_ids[2]:  # Otherwise the kernel reads y without a mask.
                ids[2] = (TTMP + 7, 16)
            scalars[:, TTMP + 8] = np.arange(waves) << 25
            defined.append((TTMP + 6, 4))
        else:
            for axis in np.flatnonzero(self.workgroup_ids).tolist():
                ids[axis], count = (count, 0), count + 1
        if self.workgroup_info:
            scalars[:, count], count = waves | (np.arange(waves) << 20), count + 1
        defined.append((first_system, count + self.wave_offset - first_system))

        item = np.arange(waves * lanes).reshape(waves, lanes)
        live = np.packbits(item < items, axis=1, bitorder="little").view(np.uint32)
        scalars[:, EXEC : EXEC + lanes // 32] = live
        v0, places = np.zeros((waves, lanes), np.uint32), np.unravel_index(item % items, block, "F")
        for axis, place in enumerate(places[: self.work_item_axes]):
            v0 |= place.astype(np.uint32) << (10 * axis)
        scalars, v0 = (np.tile(x, (math.prod(cluster), 1)) for x in (scalars, v0))
        scalars[:, TTMP + 6] = _places_in(cluster).repeat(waves)
        return StartingState(
            [(Registers("s", 0, DISCARD), scalars), (Registers("v", 0, 1), v0)],
            [Registers("v", 0, 1), *(Registers("s", *x) for x in defined)],
            [(Registers("s", number, 1), 1 << shift) for number, shift in ids],
        )


def _places_in(cluster: Sequence[int]) -> NDArray[np.int64]:
    """TTMP6 for each workgroup. In four bits each: its x, y and z, their greatest, and the last rank."""
    count = math.prod(cluster)
    own = np.unravel_index(np.arange(count), cluster, "F")
    fields = np.stack(np.broadcast_arrays(*own, *(side - 1 for side in cluster), count - 1), axis=1)
    return np.asarray(fields @ 16 ** np.arange(7))


def _dimensions(grid: Sequence[int], block: Sequence[int]) -> int:
    return 3 if grid[2] * block[2] > 1 else 2 if grid[1] * block[1] > 1 else 1


def _packet(grid: Sequence[int], block: Sequence[int], scratch: int, lds: int) -> bytes:
    """HSA's kernel dispatch packet, whose grid counts work-items."""
    sizes = (min(groups * items, 2**32 - 1) for groups, items in zip(grid, block, strict=True))
    dimensions = _dimensions(grid, block)
    return struct.pack("<2x4H2x5I8xQ16x", dimensions, *block, *sizes, scratch, lds, KERNARG)


def _hidden(grid: Sequence[int], block: Sequence[int], dynamic_lds: int) -> dict[str, int]:
    """The others are 0."""
    values = {
        "grid_dims": _dimensions(grid, block),
        "dynamic_lds_size": dynamic_lds,
        "hostcall_buffer": HOSTCALL,
        "printf_buffer": PRINTF_BUFFER,
        "private_base": PRIVATE_APERTURE,
        "shared_base": SHARED_APERTURE,
    }
    for axis, groups, items in zip("xyz", grid, block, strict=True):
        values |= {f"block_count_{axis}": groups, f"group_size_{axis}": items}
    return {f"hidden_{name}": value for name, value in values.items()}
