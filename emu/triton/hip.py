"""What Triton's and torch's AMD back ends expect of a device."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from emu.errors import EmuError
from emu.extras import require, triton_version
from emu.isa import specs
from emu.isa.targets import Target
from emu.simt.placement import ArrayPointer
from emu.triton.patching import patched
from emu.triton.vendor import Vendor

# The first bit and the width of a tensor descriptor's fields, from the innermost dimension out.
_SIZES = [(176, 32), (208, 32), (384, 32), (416, 32), (560, 32)]
_BLOCK = [(240, 16), (256, 16), (272, 16), (496, 16), (592, 16)]
_STRIDES = [(288, 48), (336, 48), (448, 48), (512, 48)]


class Hip(Vendor):
    backend = "hip"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        facts = specs.read("devices")["hip"]
        self.arch, self.capability = target.name, (target.machine.major, int(target.name[-2], 16))
        self.versions = {"hip": facts["version"], "cuda": None}
        self.shared_bytes = target.machine.lds
        self.registers, self.block = facts["registers"], facts["block"]

    @contextmanager
    def quick_compiler(self) -> Iterator[None]:
        from emu.triton.shortcuts import without_binaries

        backend = require("triton.backends.amd.compiler").HIPBackend
        is_small = backend.is_within_2gb

        def is_within_2gb(x: Any) -> Any:  # Triton's own imports torch, even for numpy's arrays.
            return x.ptr_range() < 2**31 if hasattr(x, "ptr_range") else is_small(x)

        with (
            patched(backend, is_within_2gb=staticmethod(is_within_2gb)),
            without_binaries(backend, "hsaco", "amdgcn"),
        ):
            yield

    def register_use(self, asm: dict[str, Any]) -> tuple[int, int]:
        metadata = asm["amdgcn"].rpartition(".amdgpu_metadata")[2]
        figures = dict(re.findall(r"\.(\w+): +(\d+)\n", metadata))
        return int(figures["vgpr_count"]), int(figures["private_segment_fixed_size"]) // 4

    def encode_descriptor(
        self, descriptor: Any, base: ArrayPointer, layout: dict[str, Any], waves: int
    ) -> Any:
        bits = layout["elem_bits"]
        fields = [((144, 2), (bits // 8).bit_length() - 1)]
        for interval, amount in layout.get("interval_padding_pairs", []):
            interval, amount = interval * bits // 32, amount * bits // 32
            if interval and amount:
                fields += ((148, 1), 1), ((150, 3), interval.bit_length() - 2)
                fields.append(((153, 7), amount - 1))
        fields += zip(_SIZES, descriptor.shape[::-1], strict=False)
        fields += zip(_BLOCK, _share_of_a_wave(layout["block_size"], waves)[::-1], strict=False)
        fields += zip(_STRIDES, descriptor.strides[-2::-1], strict=False)
        if any(not 0 <= value < 2**width for (_, width), value in fields):
            raise EmuError(
                f"A descriptor of {self.arch} cannot hold the shape {tuple(descriptor.shape)} with the "
                f"strides {tuple(descriptor.strides)} and the layout {layout}. Use smaller ones."
            )
        whole = sum(int(value) << first for (first, _), value in fields).to_bytes(80, "little")
        # Before 3.8 the kernel sets the bit that enables a copy. Two dimensions take 48 bytes.
        enabled, size = triton_version() >= (3, 8), 48 if len(descriptor.shape) <= 2 else 80
        return np.uint64(enabled), replace(base, offset=base.offset + 2**63), whole[16:size]


def _share_of_a_wave(block: list[int], waves: int) -> list[int]:
    """Waves split the outermost dimension first."""
    share = []
    for side in block:
        parts = min(waves, 1 << (side.bit_length() - 1))
        share.append(-(-side // parts))
        waves //= parts
    return share
