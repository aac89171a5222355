"""A loaded PTX kernel: its parameters, the sizes that a launch may have, and what a warp starts with."""

import math
import re
import struct
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from emu.errors import EmuError, shorten
from emu.isa.syntax import Registers
from emu.isa.targets import Target, find_target
from emu.jit.memory import round_up
from emu.ptx.calls import CallGraph
from emu.ptx.parameters import as_parameter, first_uses
from emu.ptx.parser import Module
from emu.ptx.registers import BULK_STORES, FIXED, FIXED_BANKS, LANES, WarpRegisters, bank_sizes
from emu.ptx.symbols import FIRST_SHARED, PtxSymbols
from emu.ptx.system import PrintfBuffer
from emu.simt.console import HostBuffer
from emu.simt.executable import without_gc
from emu.simt.memory.regions import IMAGE, PARAMETERS, RANK_SHIFT, Region
from emu.simt.names import choose_name
from emu.simt.parameters import TritonFacts
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.program import KernelProgram, StartingState
from emu.simt.sync import BARRIERS, NAMED, Arrive, MemoryModel

if TYPE_CHECKING:
    from emu.simt.arena import ArenaPool, KernelWave
    from emu.simt.cfg import Graph

_OF_CLUSTERS = r"::cluster|\.cluster|mapa\.|getctarank|cta_group::2"
_LARGEST_CLUSTER = 16
_MOST_LOCAL, _MOST_PARAMETERS = 2**19, 2**15


class PtxKernel(KernelProgram):
    """A fence orders a thread's accesses for other blocks, and a barrier for its own."""

    memory_model = MemoryModel(in_order=True, needs_writeback=True, late_queue=BULK_STORES)

    def __init__(
        self, text: str, name: str | None, target: str | None, triton: TritonFacts | None
    ) -> None:
        module = Module(text)
        if not (entries := [x.name for x in module.functions.values() if x.is_entry]):
            raise EmuError("This PTX has no kernel, which would start with .entry.")
        entry = module.functions[choose_name(entries, name, "kernel")]
        self.text, self.name, self.triton = text, entry.name, triton
        self.target, self._sizes = _target(module, target), bank_sizes(module)
        self.has_async_proxy = bool(re.search(r"wgmma\.|tcgen05\.|async\.bulk", text))
        self.shares_lds = bool(re.search(_OF_CLUSTERS, text))
        self.graph, symbols = self._decode(module)
        if "tcgen05." in text:
            from emu.ptx.tensor_memory import TensorMemory

            self.own_memory = TensorMemory.nbytes
        uses = first_uses(entry)
        self.parameters = [
            as_parameter(x, symbols.address(x) - PARAMETERS, uses.get(x.name, ""))
            for x in entry.parameters
        ]
        if triton:
            self.parameters = triton.describe(self.parameters)
        self._parameter_bytes = symbols.ends["param"] - PARAMETERS
        self._data = bytes(symbols.image.data)
        self.lds, self.scratch = symbols.ends["shared"], symbols.ends["local"]
        if self.scratch > _MOST_LOCAL or self._parameter_bytes > _MOST_PARAMETERS:
            raise EmuError(
                f"{self.name} has {self.scratch:,} bytes of local memory and {self._parameter_bytes:,} of "
                f"parameters, but the limits are {_MOST_LOCAL:,} and {_MOST_PARAMETERS:,}."
            )
        sides = entry.directives.get("reqntid")
        self.block = (*sides, 1, 1)[:3] if sides else None
        self.most_threads = min(math.prod(entry.directives.get("maxntid") or [1024]), 1024)
        sides = entry.directives.get("reqnctapercluster")
        self.cluster = (*sides, 1, 1)[:3] if sides else None
        self._is_explicit = bool(sides) or "explicitcluster" in entry.directives
        most = _LARGEST_CLUSTER if self.target.facts["sm"] >= 90 else 1
        self._most_blocks = min([most, *entry.directives.get("maxclusterrank", ())])
        if "clusterlaunchcontrol.try_cancel" in text:
            from emu.ptx.launch_control import BATCH

            self.batch = BATCH
        counted = (x for node in self.graph.nodes.values() for x in node.instruction.effects)
        self.named_barriers = BARRIERS - 1 if Arrive(NAMED) in counted else 0

    def _decode(self, module: Module) -> tuple["Graph", PtxSymbols]:
        from emu.ptx.walk import KernelDecoder

        symbols = PtxSymbols(calls := CallGraph(module, module.functions[self.name]))
        symbols.has_ranks = self.shares_lds
        return KernelDecoder(calls, self.registers, symbols).graph, symbols

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in super().__getstate__().items() if name != "registers"}

    @cached_property
    def registers(self) -> WarpRegisters:
        return WarpRegisters(self.target, *self._sizes)

    @cached_property
    def graph(self) -> "Graph":
        with without_gc():
            return self._decode(Module(self.text))[0]

    @property
    def most_lds(self) -> int:
        return int(FIRST_SHARED + 1024 * self.target.device["block_shared_kib"])

    def own_rules(self) -> Collection[str]:
        from emu.ptx.proxy_fences import ProxyFences
        from emu.ptx.setup_checks import BarrierSetups, WgmmaFences
        from emu.ptx.tensor_checks import TensorLanes, TensorUses

        checks = ProxyFences, WgmmaFences, BarrierSetups, TensorLanes, TensorUses
        return [rule for check in checks for rule in check.rules]

    def own_checks(
        self, names: Collection[str], layout: ArenaLayout, earlier: Sequence[AnalysisPass]
    ) -> list[AnalysisPass]:
        from emu.analysis.scoreboard import Scoreboard
        from emu.ptx.proxy_fences import ProxyFences
        from emu.ptx.setup_checks import BarrierSetups, WgmmaFences
        from emu.ptx.tensor_checks import tensor_checks

        checks = tensor_checks(self, names, layout, earlier) if self.own_memory else []
        instructions = [x.instruction for x in self.graph.nodes.values()]
        for scoreboard in (x for x in earlier if isinstance(x, Scoreboard)):
            if "waits" in names and self.has_async_proxy:
                checks.append(ProxyFences(layout, scoreboard))
            if "waits" in names and any(x.accumulates for x in instructions):
                checks.append(WgmmaFences(self.graph, layout))
            if "races" in names and any(x.awaits_in_lds for x in instructions):
                checks.append(BarrierSetups(layout, scoreboard))
        return checks

    def prepare(self, wave: "KernelWave") -> None:
        from emu.ptx.tcgen05_mma import prepare

        prepare(wave)

    def blocks_per_multiprocessor(self, threads: int, lds: int) -> int:
        """PTX does not say how many registers a thread takes, so those set no limit."""
        device = self.target.device
        by_threads = device["threads"] // round_up(threads, LANES)
        return int(min(by_threads, device["blocks"], self.most_lds // lds))

    def most_resident(self, pool: "ArenaPool") -> int:
        each = self.blocks_per_multiprocessor(LANES * pool.shape.workgroup_waves, pool.lds_size)
        blocks: int = max(each, 1) * self.target.device["multiprocessors"]
        return max(blocks // pool.shape.workgroups, 1)

    def require_legal_sizes(
        self, grid: Sequence[int], block: Sequence[int], cluster: Sequence[int]
    ) -> None:
        if math.prod(cluster) > self._most_blocks:
            raise EmuError(
                f"The cluster is {cluster}, but on {self.target.name} one of {self.name} may have at "
                f"most {self._most_blocks} block(s)."
            )
        super().require_legal_sizes(grid, block, cluster)
        if math.prod(block) > self.most_threads or block[2] > 64:
            wanted = f"at most {self.most_threads} threads, 64 in z"
            raise EmuError(f"The block is {block}, but {self.name} takes {wanted}.")
        if grid[0] >= 2**31 or max(grid[1:]) >= 2**16:
            raise EmuError(
                f"The grid {grid} is over the limit of {2**31 - 1, 2**16 - 1, 2**16 - 1}."
            )

    def dispatch(
        self, grid: Sequence[int], block: Sequence[int], arguments: Sequence[bytes], lds: int
    ) -> tuple[list[Region], bytes]:
        values = bytearray(self._parameter_bytes)
        for parameter, content in zip(self.parameters, arguments, strict=True):
            values[parameter.offset : parameter.offset + parameter.size] = content
        regions = [
            Region("the arguments", PARAMETERS, np.frombuffer(bytes(values), np.uint8)),
            Region("the kernel's own data", IMAGE, np.frombuffer(bytearray(self._data), np.uint8)),
        ]
        return regions, struct.pack("4I", *grid, lds - self.lds)

    def host_buffer(self) -> HostBuffer:
        return PrintfBuffer()

    def start(
        self, block: Sequence[int], cluster: Sequence[int], preloaded: bytes
    ) -> StartingState:
        threads, lane = math.prod(block), np.arange(LANES)
        warps = -(-threads // LANES)
        thread = np.arange(warps * LANES).reshape(warps, LANES)
        *grid, dynamic = struct.unpack("4I", preloaded)
        blocks = math.prod(cluster)
        thread, rank = np.tile(thread, (blocks, 1)), np.arange(blocks).repeat(warps)
        known: dict[str, Any] = {
            "%cluster_ctarank": rank,
            "%cluster_nctarank": blocks,
            "all_ranks": 2**blocks - 1,
            "%is_explicit_cluster": -(self._is_explicit or blocks > 1),
            "own_shared": rank << RANK_SHIFT if self.shares_lds else 0,
            "active": (thread < threads) @ (1 << lane),
            "%warpid": thread[:, 0] // LANES,
            "%dynamic_smem_size": dynamic,
            "%laneid": lane,
            "%lanemask_eq": 1 << lane,
            "%lanemask_lt": (1 << lane) - 1,
            "%lanemask_le": (2 << lane) - 1,
            "%lanemask_gt": -(2 << lane),
            "%lanemask_ge": -(1 << lane),
        }
        ids = np.unravel_index(thread % threads, block, "F")
        within = np.unravel_index(rank, cluster, "F")
        by_axis: dict[str, Any] = {"%tid": ids, "%ntid": block, "%ctaid": within, "%nctaid": grid}
        by_axis |= {"%cluster_ctaid": within, "%cluster_nctaid": cluster}
        by_axis["%nclusterid"] = np.floor_divide(grid, cluster)
        for name, values in by_axis.items():
            known |= {f"{name}.{axis}": x for axis, x in zip("xyz", values, strict=True)}
        banks = {
            file: np.zeros((len(rank), bank.size, *([] if bank.scalar else [LANES])), np.uint32)
            for file, bank in FIXED_BANKS.items()
        }
        for name, value in known.items():
            banks[FIXED[name].file][:, FIXED[name].first] = np.asarray(value) % 2**32
        rows = [(Registers(file, 0, x.shape[1]), x) for file, x in banks.items()]
        factors = [(FIXED[f"%ctaid.{x}"], side) for x, side in zip("xyz", cluster, strict=True)]
        factors += [(FIXED[f"%clusterid.{x}"], 1) for x in "xyz"]
        defined = [rows[0][0], Registers("u", 0, FIXED["absent_lane"].first)]
        return StartingState(rows, defined, factors)


def _target(module: Module, wanted: str | None) -> Target:
    """PTX runs on its own target and on later ones, whose matrix instructions may round otherwise."""
    written = re.fullmatch(r"sm_(\d{2,3})[af]?", module.target)
    if not written:
        raise EmuError(f"The .target is {shorten(module.target)!r}. Write one such as sm_80.")
    target = find_target(wanted or f"sm_{max(int(written[1]), 70)}")
    if not target.is_nvidia or int(target.name[3:]) < int(written[1]):
        raise EmuError(f"This PTX is for {module.target}, so it does not run on {target.name}.")
    return target
