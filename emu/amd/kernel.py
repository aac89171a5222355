"""One kernel of a file: its target, its descriptor and its decoded lines."""

import re
from functools import cached_property, reduce
from operator import or_

from emu.amd.constants import has_alu_feature
from emu.amd.loader.assembly import Assembly
from emu.amd.loader.metadata import MAX_ARGUMENT_BYTES
from emu.amd.loader.triton import TritonFacts
from emu.amd.loader.walk import Reach
from emu.amd.operands import DecodeContext
from emu.errors import EmuError, nearest, one_of, shorten
from emu.isa import specs
from emu.isa.targets import Target, find_target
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

# What a directive stands for when it is left out, if not 0.
_DEFAULTS = {
    "system_sgpr_workgroup_id_x": 1,
    "float_denorm_mode_16_64": 3,
    "dx10_clamp": 1,
    "ieee_mode": 1,
}
_DYNAMIC_STACK, _MOST_SCRATCH = 4096, 2**18  # Bytes for each lane.


class Program:
    def __init__(
        self, text: str, name: str | None, target: str | None, triton: TritonFacts | None
    ) -> None:
        self.assembly = assembly = Assembly(text)
        self.name = _choose(assembly, name)
        self.metadata, self.triton = assembly.kernels[self.name], triton
        if triton:
            described = triton.describe(self.metadata.parameters)
            self.metadata = self.metadata._replace(parameters=described)
        self.target = settle_target(assembly.target, target, self.metadata.lanes)
        self.lds = self.setting("group_segment_fixed_size", most=self.target.machine.lds)
        self.scratch = self.setting("private_segment_fixed_size", most=_MOST_SCRATCH)
        self.scratch += _DYNAMIC_STACK * self.setting("uses_dynamic_stack")
        self.mode = self._starting_mode()
        if not assembly.code_labels.get(self.name, len(assembly.code)) < len(assembly.code):
            raise EmuError(
                f"The file describes the kernel {shorten(self.name)}, but has no code for it."
            )
        self.entry = assembly.code_labels[self.name]
        context = DecodeContext(
            self.target, sram_ecc=":sramecc-" not in (assembly.triple or target or "")
        )
        modal = (self.mode ^ USUAL_MODE) & FLOAT_MODES
        self.reach = Reach(assembly, self.entry, context._replace(modal=modal))
        later = reduce(or_, (x.decoded.modal for x in self.reach.lines.values())) & FLOAT_MODES
        if later & ~modal:
            self.reach = Reach(assembly, self.entry, context._replace(modal=modal | later))

    def _starting_mode(self) -> int:
        for name in self.assembly.descriptors[self.name]:
            if name.startswith("exception_") and self.setting(name):
                raise EmuError(
                    f"{self.name} sets .amdhsa_{name}, but emu has no traps. Set it to 0."
                )
        mode = (
            (self.setting("float_round_mode_32", 3) << ROUNDING)
            | (self.setting("float_round_mode_16_64", 3) << (ROUNDING + 2))
            | (self.setting("float_denorm_mode_32", 3) << KEEPS_F32)
            | (self.setting("float_denorm_mode_16_64", 3) << KEEPS_F16_AND_F64)
            | (self.setting("fp16_overflow") << SATURATES)
        )
        if has_alu_feature(self.target, "ieee_mode"):
            mode |= (self.setting("dx10_clamp") << DX10_CLAMP) | (self.setting("ieee_mode") << IEEE)
        return mode

    @cached_property
    def registers_used(self) -> dict[str, int]:
        """How many VGPRs and AGPRs it can touch."""
        used = {"v": 1, "a": 0}
        for line in self.reach.lines.values():
            for operand in line.decoded.reads + line.decoded.writes:
                if (registers := operand.registers) and registers.file in used:
                    stop = (
                        getattr(self.target.registers, registers.file)
                        if operand.form.indexed
                        else registers.rows.stop
                    )
                    used[registers.file] = max(used[registers.file], stop)
        return used

    @cached_property
    def kernarg_size(self) -> int:
        ends = (x.offset + x.size for x in self.metadata.parameters + self.metadata.hidden)
        return max([self.setting("kernarg_size", MAX_ARGUMENT_BYTES), *ends])

    @cached_property
    def preloaded(self) -> range:
        """The bytes of the arguments that each wave starts with in SGPRs."""
        first = self.setting("user_sgpr_kernarg_preload_offset", 511)
        return range(4 * first, 4 * (first + self.setting("user_sgpr_kernarg_preload_length", 32)))

    def setting(self, name: str, most: int = 1) -> int:
        """The value of an `.amdhsa_` directive."""
        text = self.assembly.descriptors[self.name].get(name)
        value = _DEFAULTS.get(name, 0) if text is None else self.assembly.symbols.evaluate(text)
        if not 0 <= value <= most:
            raise EmuError(
                f".amdhsa_{name} is {value:,}, but on {self.target.name} it may be {most:,} at most."
            )
        return value


def settle_target(own: str | None, asked: str | None, lanes: int | None = None) -> Target:
    """A kernel may run as another target only if that can run its code."""
    if not (asked or own):
        raise EmuError("The kernel does not name its target. Pass one, such as gfx942.")
    target = find_target(asked or own or "")
    target.machine  # noqa: B018  It refuses a target that has no whole kernels.
    if own and asked:
        compiled = find_target(own)
        runs_on = (
            specs.read("targets")["portable"]
            .get(compiled.name, {})
            .get("runs_on", [compiled.family])
        )
        if target.family not in runs_on:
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
            "amdgcn-amd-amdhsa. Bare matrix instructions run on an emu.Wave."
        )
    if name in names:
        return str(name)
    # A C++ kernel also goes by its own name, which mangling precedes with its length.
    matching = [
        x
        for x in names
        if name is None
        or (x.startswith("_Z") and re.search(rf"(?<![0-9]){len(name)}{re.escape(name)}", x))
    ]
    if len(matching) != 1:
        problem = (
            "The file has several kernels"
            if matching
            else f"The file has no kernel {shorten(name)!r}"
        )
        raise EmuError(
            f"{problem}.{nearest(name or '', names)} Name {shorten(one_of(matching or names), 1000)}."
        )
    return matching[0]
