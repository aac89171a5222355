"""A function as a kernel: it starts in a caller of emu's own, and ends when it returns there."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emu.amd.barriers import GRANULE
from emu.amd.calls.caller import Caller, Convention, writers
from emu.amd.calls.convention import (
    RETURN_ADDRESS,
    STACK_POINTER,
    WORK_ITEM_IDS,
    AbiPlace,
    Placement,
)
from emu.amd.calls.signature import Signature
from emu.amd.instruction import AmdGraph, AmdInstruction
from emu.amd.kernel import AmdKernel
from emu.amd.loader import descriptor
from emu.amd.loader.assembly import Assembly
from emu.amd.loader.metadata import MOST_WORK_ITEMS, Metadata
from emu.amd.loader.walk import RETURNS, failing
from emu.amd.memory.rules import memory_rules
from emu.amd.operands import in_registers, operand_type
from emu.amd.registers import EXEC, MODE, TTMP
from emu.errors import EmuError
from emu.isa import specs
from emu.isa.syntax import Registers
from emu.isa.targets import Target
from emu.jit.memory import round_up
from emu.simt.cfg import CfgNode, ControlFlowGraph, SourceLine, reachable
from emu.simt.control import jump, stop
from emu.simt.executable import without_gc
from emu.simt.instruction import TARGET
from emu.simt.operands import MachineOperand
from emu.simt.parameters import Parameter
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.program import StartingState
from emu.simt.state import WaveStatus
from emu.simt.steps import Immediate

_PAST_THE_END = failing("The function has run off its end. Return with s_setpc_b64 s[30:31].")
_JUMP = AmdInstruction("", flow="jump", control=[jump(Immediate(TARGET))], wait_states=0)
_STACK_ALIGNMENT = 16
# The descriptor of a kernel that has all that a function can be passed.
_POINTERS = "private_segment_buffer dispatch_ptr queue_ptr kernarg_segment_ptr dispatch_id"
_SETTINGS = {f"user_sgpr_{name}": 1 for name in _POINTERS.split()}
_SETTINGS |= {f"system_sgpr_workgroup_id_{axis}": 1 for axis in "xyz"}
_SETTINGS |= {"system_vgpr_workitem_id": 2, "kernarg_size": 256}
_KEPT_SUBNORMALS = {"ieee": 1, "dynamic": 1, "preserve-sign": 0, "positive-zero": 0}


@dataclass(eq=False, kw_only=True)
class AmdFunction(AmdKernel):
    """The caller's own data lie in scratch below `stack_pointer`, which counts a lane's bytes.

    The register counts `stack_scale` times as many.
    """

    placement: Placement
    stack_pointer: int
    stack_scale: int
    return_address: int = 0
    spare_vgprs: tuple[Registers, ...] = ()  # Those that the function can touch.

    @cached_property
    def graph(self) -> AmdGraph:
        with without_gc():
            return self.decode(Assembly(self.listing or self.text))

    @property
    def inputs(self) -> list[AbiPlace]:
        """EXEC, the work-item ids where they are passed, and the arguments that lie in registers."""
        placement = self.placement
        places = [AbiPlace("s", EXEC + word) for word in range(self.target.lanes // 32)]
        if WORK_ITEM_IDS in placement.implicit:
            places.append(AbiPlace("v", WORK_ITEM_IDS.first))
        if placement.result_pointer:
            places.append(placement.result_pointer)
        return places + [x for words in placement.arguments for x in words if x.file in ("s", "v")]

    def decode(self, assembly: Assembly) -> AmdGraph:
        """The caller's two nodes follow the code: the call, and the place that it returns to."""
        own = descriptor.decode_kernel(self, assembly, _PAST_THE_END, is_function=True)
        nodes, call = dict(own.nodes), max(own.nodes) + 1
        if self.placement.is_shader:  # It runs on into an epilog, or ends the wave.
            for index, node in own.nodes.items():
                is_last = node.instruction.name == "s_endpgm" and not self.placement.results
                if is_last or node.instruction is _PAST_THE_END:
                    nodes[index] = CfgNode(index, node.source, _JUMP, call + 1)
        self.return_address = round_up(max(x.source.address for x in nodes.values()), 4) + 8
        first = nodes[own.entry].source._replace(address=self.return_address - 4)
        last = self._return_line(own)._replace(address=self.return_address)
        nodes[call] = CfgNode(call, first, _JUMP, own.entry)
        nodes[call + 1] = CfgNode(call + 1, last, self._after_return(own))
        used = [x for node in nodes.values() for x in node.instruction.registers]
        self.spare_vgprs = tuple(
            Registers(file, 0, max(stops))
            for file in "va"
            if (stops := [x.rows.stop for x in used if x.file == file])
        )
        return ControlFlowGraph(nodes, call, [call + 1, *(x[0].index for x in own.blocks)])

    def _return_line(self, own: AmdGraph) -> SourceLine:
        """The function's one return, or else its first line."""
        body = reachable(own.entry, lambda index: own.nodes[index].successors)
        ends = [own.nodes[x].source for x in body if own.nodes[x].instruction.flow == "return"]
        if len(ends) == 1 and RETURNS.fullmatch(ends[0].text):
            return ends[0]
        return SourceLine(own.nodes[own.entry].source.number, f"{self.name}, as it returns")

    def _after_return(self, own: AmdGraph) -> AmdInstruction:
        """A caller may use any register at once, so no load can be in flight."""
        written = [] if self.placement.is_shader else list(writers(own, self.registers))
        results = [self._operand(x.register, x.bits % 32) for x in self.placement.results]
        others = [self._operand(x) for x in written if x.file != "s" or x.first < TTMP]
        end = [stop(WaveStatus.ENDED)]
        return AmdInstruction("", reads=results + others, returns=results, flow="end", control=end)

    def _operand(self, register: Registers, width: int = 0) -> MachineOperand:
        form = operand_type(self.target, "u32")._replace(width=width)
        return in_registers(self.target, register, form)

    def own_checks(
        self, names: Collection[str], layout: ArenaLayout, earlier: Sequence[AnalysisPass]
    ) -> list[AnalysisPass]:
        graph, file = self.graph, self.registers
        passes: list[AnalysisPass] = [
            Caller(graph, file, self.inputs, self.placement.results, layout)
        ]
        if Convention.name in names:
            passes.append(Convention(graph, file, self.placement, layout))
        return passes + super().own_checks(names, layout, earlier)

    def own_rules(self) -> Collection[str]:
        return [*super().own_rules(), *Convention.rules]

    def start(
        self, block: Sequence[int], cluster: Sequence[int], preloaded: bytes
    ) -> StartingState:
        """Registers that are not passed hold noise, so that a change to one shows."""
        kernel, rng = super().start(block, cluster, preloaded), np.random.default_rng(0)
        (all_scalars, scalars), waves = kernel.values[0], len(kernel.values[0][1])
        passed = [x for x in self.placement.implicit if x.file == "s"]
        if not self.placement.is_shader:
            passed += [RETURN_ADDRESS, STACK_POINTER]
            scalars[:, RETURN_ADDRESS.rows] = divmod(self.return_address, 2**32)[::-1]
            scalars[:, STACK_POINTER.rows] = self.stack_pointer * self.stack_scale
        for number in range(TTMP):
            if not any(x.overlaps(Registers("s", number, 1)) for x in passed):
                scalars[:, number] = rng.integers(2**32)
        values = [(all_scalars, scalars)]
        for bank in self.spare_vgprs:
            noise = rng.integers(2**32, size=bank.length * self.target.lanes, dtype=np.uint32)
            values.append((bank, np.broadcast_to(noise, (waves, noise.size))))
        special = [x for x in kernel.defined if x.file == "s" and TTMP <= x.first <= MODE]
        return StartingState(values, passed + special, kernel.ids)


def read_function(
    assembly: Assembly, name: str, target: Target, signature: Signature, frame: int, stack: int
) -> AmdFunction:
    """`frame` is the size of the caller's data in scratch. `stack` bytes are added to what it needs."""
    has_descriptor = memory_rules(target.family).scratch_in_buffers and not any(
        x.text.startswith("scratch_") for x in assembly.code
    )
    placement = Placement(signature, has_descriptor)
    stack_pointer = round_up(frame + 1, _STACK_ALIGNMENT)
    scratch = stack_pointer + placement.stack_size + _own_stack(assembly, name) + stack
    if scratch > descriptor.MOST_SCRATCH:
        raise EmuError(
            f"The call needs {scratch:,} bytes of scratch in each lane, and may have "
            f"{descriptor.MOST_SCRATCH:,}."
        )
    settings = descriptor.DEFAULTS | _SETTINGS | _mode_settings(placement)
    settings["private_segment_fixed_size"] = scratch
    settings["named_barrier_count"] = target.machine.named_barriers // GRANULE
    places = specs.read("amd_calls")["hidden"].items()
    hidden = [Parameter(f"hidden_{x}", at, size, "", "", 1) for x, (at, size) in places]
    most = placement.attributes.get("amdgpu-flat-work-group-size", f"1,{MOST_WORK_ITEMS}")
    metadata = Metadata(target.lanes, [], hidden, int(most.partition(",")[2]), None, None, [])
    function = AmdFunction(
        **descriptor.described_by(name, target, lambda x, most=1: settings.get(x, 0), metadata),
        triple=assembly.triple,
        triton=None,
        lacking={},
        placement=placement,
        stack_pointer=stack_pointer,
        stack_scale=target.lanes if has_descriptor else 1,
    )
    function.graph = function.decode(assembly)
    function.data = bytes(assembly.data)
    return function


def _own_stack(assembly: Assembly, name: str) -> int:
    """By the symbols that LLVM defines for each function, where they are."""
    with suppress(EmuError):
        facts = "private_seg_size", "has_dyn_sized_stack", "has_recursion", "has_indirect_call"
        size, *unbounded = (assembly.symbols.evaluate(f'"{name}.{x}"') for x in facts)
        return size + descriptor.DYNAMIC_STACK * any(unbounded)
    return descriptor.DYNAMIC_STACK


def _mode_settings(placement: Placement) -> dict[str, int]:
    """What the descriptor of a kernel with the function's attributes would say."""
    attributes = placement.attributes
    usual = attributes.get("denormal-fp-math", "ieee")
    ieee = attributes.get("amdgpu-ieee", "false" if placement.is_shader else "true")
    clamps = attributes.get("amdgpu-dx10-clamp", "true")
    settings = {"ieee_mode": int(ieee.lower() == "true"), "dx10_clamp": int(clamps == "true")}
    for widths, text in (("16_64", usual), ("32", attributes.get("denormal-fp-math-f32", usual))):
        results, inputs, *_ = (_KEPT_SUBNORMALS.get(x, 1) for x in f"{text},{text}".split(","))
        settings[f"float_denorm_mode_{widths}"] = inputs | (results << 1)
    return settings


def as_function_text(text: str, is_shader: bool) -> str:
    """Outside HSA another directive names the target, and nothing but a label marks a shader's end."""
    text = re.sub(
        r'(?m)^[ \t]*\.amd_amdgpu_isa[ \t]+"[^"\n]*?(gfx)',
        r'.amdgcn_target "amdgcn-amd-amdhsa--\1',
        text,
    )
    return re.sub(r"(?m)^\.Lfunc_end\d+:", r"\g<0> s_code_end", text) if is_shader else text
