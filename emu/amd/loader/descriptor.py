"""Picks a kernel from a file, and reads what its descriptor and metadata say."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from emu.amd.barriers import GRANULE
from emu.amd.constants import has_alu_feature
from emu.amd.instruction import AmdGraph, AmdInstruction
from emu.amd.kernel import AmdKernel
from emu.amd.loader.allotment import lacking_registers
from emu.amd.loader.assembly import LISTING, USES_PC, Assembly
from emu.amd.loader.metadata import MAX_ARGUMENT_BYTES, MOST_WORK_ITEMS, Metadata
from emu.amd.loader.symbols import NeedsAssemblerError
from emu.amd.loader.walk import failing, walk
from emu.amd.memory.rules import memory_rules
from emu.amd.operands import DecodeContext
from emu.amd.vskip import with_skips
from emu.errors import EmuError, one_of, shorten
from emu.isa import specs
from emu.isa.targets import Target, find_target
from emu.simt.memory.regions import DISPATCH, KERNARG
from emu.simt.memory.subwords import widen_first_loads
from emu.simt.names import NoSuchNameError, choose_name
from emu.simt.parameters import TritonFacts
from emu.simt.state import (
    DX10_CLAMP,
    FLOAT_MODES,
    IEEE,
    KEEPS_F16_AND_F64,
    KEEPS_F32,
    ROUNDING,
    SATURATES,
    USUAL_MODE,
)
from emu.simt.sync import MemoryModel

# What a directive stands for when it is left out, if not 0.
DEFAULTS = {
    "system_sgpr_workgroup_id_x": 1,
    "float_denorm_mode_16_64": 3,
    "dx10_clamp": 1,
    "ieee_mode": 1,
    "workgroup_processor_mode": 1,
}
DYNAMIC_STACK, MOST_SCRATCH = 4096, 2**18  # Bytes for each lane.
_SCRATCH_DESCRIPTOR = (1 << 63) | (1 << 119)  # Based at 0, and interleaved by lane.
_PAST_THE_END = failing("The wave has run off the end of the code. End it with s_endpgm.")

_INDIRECT = ("call", "return")
# A compiler adds both halves of a symbol's distance, with only lines of one word among them.
_WORDS = r"(?:s_(?:get_?pc|sext|wait|delay|nop).*\n)*"
_FINDS_SYMBOL = re.compile(rf"{_WORDS}s_add.*(?:rel64|- ?\.l|rel32@lo.*\n{_WORDS}s_add.*rel32@hi)")

Setting = Callable[..., int]
Program = TypeVar("Program", bound=AmdKernel)


def read_kernel(
    text: str, name: str | None, asked: str | None, triton: TritonFacts | None, listing: str = ""
) -> AmdKernel:
    return read_or_assemble(text, asked, lambda x: _read(x, name, asked, triton), listing)


def read_or_assemble(
    text: str, asked: str | None, read: Callable[[Assembly], Program], listing: str
) -> Program:
    """What emu cannot read for sure, LLVM assembles, unless its `listing` is given."""
    kernel, failure = None, None
    try:
        kernel = read(assembly := Assembly(listing or text))
        if assembly.is_listing or not (assembly.has_origins or _may_need_addresses(kernel.graph)):
            kernel.listing = listing
            return kernel
    except EmuError as error:
        if (listing or text).startswith(LISTING) or isinstance(error, NoSuchNameError):
            raise EmuError(str(error)) from None
        failure = error
    from emu.amd.loader.assembler import assemble
    from emu.amd.loader.tools import MissingToolError

    try:
        listing = assemble(text, asked)
    except MissingToolError as missing:
        if kernel and not any(x.instruction.flow in _INDIRECT for x in kernel.graph.nodes.values()):
            return kernel
        cause = failure or "The kernel computes where it jumps."
        raise EmuError(
            f"{cause}\nText that is not as a compiler writes it needs LLVM. {missing}"
        ) from None
    except EmuError as refusal:
        if kernel:  # emu takes more than LLVM does, such as one target's names on another.
            return kernel
        detail = f"\n{refusal}" if isinstance(failure, NeedsAssemblerError) else ""
        raise EmuError(f"{failure}{detail}") from None
    return read_or_assemble(text, asked, read, listing)


def _may_need_addresses(graph: AmdGraph) -> bool:
    """Whether it uses the program counter otherwise than a compiler does, to find a symbol."""
    texts = [node.source.text.lower() for node in graph.nodes.values()]
    return any(
        not _FINDS_SYMBOL.match("\n".join(texts[n : n + 12]))
        for n, text in enumerate(texts)
        if text.startswith(USES_PC)
    )


def _read(
    assembly: Assembly, name: str | None, asked: str | None, triton: TritonFacts | None
) -> AmdKernel:
    name = _choose(assembly, name)
    metadata = assembly.kernels[name]
    target = settle_target(assembly.target, asked, metadata.lanes)
    setting = partial(_setting, assembly, name, target)
    for directive in assembly.descriptors[name]:
        if directive.startswith("exception_") and setting(directive):
            raise EmuError(f"{name} sets .amdhsa_{directive}, but emu has no traps. Set it to 0.")
    if triton:
        metadata = metadata._replace(parameters=triton.describe(metadata.parameters))
    kernel = AmdKernel(
        **described_by(name, target, setting, metadata),
        triple=assembly.triple or asked or "",
        triton=triton,
        lacking=lacking_registers(assembly, name, target),
    )
    kernel.graph = decode_kernel(kernel, assembly)
    kernel.data = bytes(assembly.data)  # Decoding adds the global offset table to it.
    return kernel


def described_by(name: str, target: Target, setting: Setting, metadata: Metadata) -> dict[str, Any]:
    """The members of an `AmdKernel` that its descriptor and its metadata decide."""
    scratch = setting("private_segment_fixed_size", MOST_SCRATCH)
    scratch += DYNAMIC_STACK * setting("uses_dynamic_stack")
    ends = (x.offset + x.size for x in metadata.parameters + metadata.hidden)
    first = setting("user_sgpr_kernarg_preload_offset", 511)
    preloaded = setting("user_sgpr_kernarg_preload_length", 32)
    user, count = list(_user_sgprs(setting, scratch)), setting("user_sgpr_count", 32)
    if 0 < count < len(user) + preloaded:
        raise EmuError(
            f"{name} asks for {len(user) + preloaded} user SGPRs, but .amdhsa_user_sgpr_count is {count}."
        )
    barrier_groups = setting("named_barrier_count", target.machine.named_barriers // GRANULE)
    memory = memory_rules(target.family)
    # A workgroup's accesses stay in order where all its waves share one cache.
    shares_cache = bool(memory.split_by) and not setting(memory.split_by)
    return {
        "name": name,
        "target": target,
        "parameters": metadata.parameters,
        "hidden": metadata.hidden,
        "printf_formats": metadata.printf_formats,
        "block": metadata.block,
        "cluster": metadata.cluster,
        "named_barriers": GRANULE * barrier_groups,
        "most_work_items": min(metadata.most_work_items, MOST_WORK_ITEMS),
        "lds": setting("group_segment_fixed_size", target.machine.lds),
        "scratch": scratch,
        "kernarg_size": max([setting("kernarg_size", MAX_ARGUMENT_BYTES), *ends]),
        "preloaded": range(4 * first, 4 * (first + preloaded)),
        "mode": _starting_mode(setting, target),
        "user_sgprs": user,
        "user_sgpr_count": count,
        "workgroup_ids": [bool(setting(f"system_sgpr_workgroup_id_{axis}")) for axis in "xyz"],
        "workgroup_info": bool(setting("system_sgpr_workgroup_info")),
        "wave_offset": bool(setting("system_sgpr_private_segment_wavefront_offset")),
        "memory_model": MemoryModel(shares_cache, memory.needs_writeback),
        "work_item_axes": setting("system_vgpr_workitem_id", 2) + 1,
    }


def decode_kernel(
    kernel: AmdKernel,
    assembly: Assembly | None = None,
    after_last: AmdInstruction = _PAST_THE_END,
    is_function: bool = False,
) -> AmdGraph:
    assembly = assembly or Assembly(kernel.listing or kernel.text)
    if (entry := assembly.code_labels.get(kernel.name, len(assembly.code))) >= len(assembly.code):
        raise EmuError(
            f"The file describes the kernel {shorten(kernel.name)}, but has no code for it."
        )
    if kernel.preloaded and kernel.target.machine.major == 9:  # Later firmware always preloads.
        entry = assembly.preload_entry(entry)
    modal, sram_ecc = (kernel.mode ^ USUAL_MODE) & FLOAT_MODES, ":sramecc-" not in kernel.triple
    context = DecodeContext(kernel.target, modal, sram_ecc=sram_ecc)
    graph = with_skips(walk(assembly, entry, context, after_last, is_function).graph, context)
    widen_first_loads(graph)
    return graph


def default_mode(target: Target) -> int:
    """The MODE that compilers give a compute kernel."""
    return _starting_mode(lambda name, most=1: DEFAULTS.get(name, 0), target) | USUAL_MODE


def _setting(assembly: Assembly, kernel: str, target: Target, name: str, most: int = 1) -> int:
    """The value of an `.amdhsa_` directive."""
    text = assembly.descriptors[kernel].get(name)
    value = DEFAULTS.get(name, 0) if text is None else assembly.symbols.evaluate(text)
    if not 0 <= value <= most:
        raise EmuError(
            f".amdhsa_{name} is {value:,}, but on {target.name} it may be {most:,} at most."
        )
    return value


def _starting_mode(setting: Setting, target: Target) -> int:
    mode = (
        (setting("float_round_mode_32", 3) << ROUNDING)
        | (setting("float_round_mode_16_64", 3) << (ROUNDING + 2))
        | (setting("float_denorm_mode_32", 3) << KEEPS_F32)
        | (setting("float_denorm_mode_16_64", 3) << KEEPS_F16_AND_F64)
        | (setting("fp16_overflow") << SATURATES)
    )
    if has_alu_feature(target, "ieee_mode"):
        mode |= (setting("dx10_clamp") << DX10_CLAMP) | (setting("ieee_mode") << IEEE)
    return mode


def _user_sgprs(setting: Setting, scratch: int) -> Iterator[int]:
    for name, words, value in (
        ("private_segment_buffer", 4, _SCRATCH_DESCRIPTOR),
        ("dispatch_ptr", 2, DISPATCH),
        ("queue_ptr", 2, 0),
        ("kernarg_segment_ptr", 2, KERNARG),
        ("dispatch_id", 2, 0),
        ("flat_scratch_init", 2, 0),
        ("private_segment_size", 1, scratch),
    ):
        if setting(f"user_sgpr_{name}"):
            yield from ((value >> (32 * word)) % 2**32 for word in range(words))


def settle_target(own: str | None, asked: str | None, lanes: int | None = None) -> Target:
    """A kernel may run as another target only if that can run its code."""
    if not (asked or own):
        raise EmuError("The kernel does not name its target. Pass one, such as gfx942.")
    target = find_target(asked or own or "")
    if target.is_nvidia or not target.machine.kernels:
        families = specs.read("machines")["families"]
        able = [name for name, row in families.items() if row.get("kernels", True)]
        raise EmuError(
            f"Whole kernels run for {one_of(able)} and their siblings, not for {target.name}. "
            "Compile for one of those."
        )
    if own and asked:
        compiled = find_target(own)
        portable = specs.read("targets")["portable"].get(compiled.name, {})
        if target.family not in portable.get("runs_on", [compiled.family]):
            raise EmuError(
                f"The kernel is compiled for {own}, not for {target.name}. Leave `target` out, "
                "or compile it anew."
            )
    return find_target(target.name, lanes)


def _choose(assembly: Assembly, name: str | None) -> str:
    names = [symbol for symbol in assembly.descriptors if symbol in assembly.kernels]
    if not names:
        missing = ".amdgpu_metadata" if assembly.descriptors else ".amdhsa_kernel"
        raise EmuError(
            f"This holds no AMD kernel: it lacks {missing}. Pass the compiler's whole output for "
            "amdgcn-amd-amdhsa. Load a plain function with emu.load_function, and run bare "
            "instructions on an emu.Wave."
        )
    return choose_name(names, name, "kernel")
