"""What Triton's and torch's NVIDIA back ends expect of a device."""

import re
from contextlib import AbstractContextManager
from typing import Any

from emu.extras import require
from emu.isa import specs
from emu.isa.targets import Target
from emu.ptx import tensor_map
from emu.simt.placement import ArrayPointer
from emu.triton.vendor import Vendor


class Cuda(Vendor):
    backend = "cuda"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        facts, self.arch = specs.read("devices")["cuda"], target.facts["sm"]
        self.capability = divmod(self.arch, 10)
        self.versions = {"hip": None, "cuda": facts["version"]}
        self.shared_bytes = 1024 * target.device["block_shared_kib"]
        self.registers, self.block = facts["registers"], facts["block"]
        self._thread_registers: int = facts["thread_registers"]

    def quick_compiler(self) -> AbstractContextManager[None]:
        from emu.triton.shortcuts import without_binaries

        backend = require("triton.backends.nvidia.compiler").CUDABackend
        return without_binaries(backend, "cubin", "ptx", lambda target: [target.arch])

    def register_use(self, asm: dict[str, Any]) -> tuple[int, int]:
        """Only ptxas knows, so this is the most that it could give a thread, and no spills."""
        limits = {x: int(n) for x, n in re.findall(r"\.(reqntid|maxnreg)\s+(\d+)", asm["ptx"])}
        share = self.registers // limits.get("reqntid", self.block)
        return min(share, limits.get("maxnreg", self._thread_registers)), 0

    def encode_descriptor(
        self, descriptor: Any, base: ArrayPointer, layout: dict[str, Any], waves: int
    ) -> Any:
        type, rounds = tensor_map.REPLACED_TYPES[layout["elem_type"]]
        shape = list(descriptor.shape)
        strides = [x * layout["elem_size"] for x in descriptor.strides[:-1]]
        if layout.get("fp4_padded"):
            shape[-1] *= 2
        steps, corners = (), None
        if layout.get("is_im2col"):
            steps = descriptor.element_strides or ()
            corners = descriptor.pixel_box_lower_corner, descriptor.pixel_box_upper_corner
        fields = {"swizzle": layout["swizzle"], "nan_fill": descriptor.padding == "nan"}
        fields["tf32"] = rounds or getattr(descriptor, "round_f32_to_tf32", False)
        return base, tensor_map.encode(
            shape, strides, layout["block_size"], type, steps, corners, **fields
        )
