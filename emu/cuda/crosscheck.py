"""Runs one launch on a GPU and on emu, and compares every bit of its arrays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.api.kernel import Kernel, Size, load_kernel
from emu.cuda.driver import Device
from emu.cuda.snapshot import FinalMemory, Snapshot, take_snapshot
from emu.isa.formats import dtype_named
from emu.measure.results import with_bits

# Where a device may differ from emu, although both follow the manual.
_LEFT_OPEN = {
    "approximate functions": r"\.(approx|full)\.",
    "a float mul that ptxas may fuse with an add": r"(?s)\A(?=.*?\b(add|sub){0}).*?\bmul{0}".format(
        r"(\.ftz|\.sat)*\.b?f\d"
    ),
    "float atomics, whose order varies": r"\b(atom|red)\.[\w.:]*add[\w.:]*\.b?f\d",
    "clocks or the chip's ids": r"%(clock|globaltimer|n?smid|n?warpid)",
}


@dataclass(frozen=True)
class CrossCheck:
    """The result of `cross_check`. It is true if the GPU and emu agree in every bit.

    Attributes:
        kernel: The kernel's name.
        device: The GPU's name.
        compared_bytes: How many bytes were compared.
        difference: Describes the first element whose bits differ, or is None if there is none.
        left_open: What the kernel has whose bits PTX leaves to ptxas or to the device.
    """

    kernel: str
    device: str
    compared_bytes: int
    difference: str | None
    left_open: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.difference is None

    def __str__(self) -> str:
        start = f"{self.kernel} on {self.device}"
        if self.difference is None:
            return f"{start} has emu's bits in all {self.compared_bytes:,} bytes."
        causes = f" The kernel has {'; '.join(self.left_open)}." if self.left_open else ""
        return f"{start} differs from emu. {self.difference}{causes}"


def cross_check(
    kernel: Any,
    grid: Size,
    block: Size,
    args: Sequence[Any],
    lds: int = 0,
    *,
    device: int = 0,
    **options: Any,
) -> CrossCheck:
    """Runs one PTX launch on emu and on a GPU, from the same inputs, and compares every bit.

    The arrays end with emu's results.

    Args:
        kernel: A `Kernel`, or what `emu.load_kernel` takes.
        grid: As for `Kernel.launch`.
        block: As for `Kernel.launch`.
        args: As for `Kernel.launch`.
        lds: As for `Kernel.launch`.
        device: The index of the local GPU.
        **options: Other keywords of `Kernel.launch`.

    Raises:
        EmuError: There is no such GPU, or the launch fails. One that fails on emu never reaches the
            GPU.
    """
    kernel = kernel if isinstance(kernel, Kernel) else load_kernel(kernel)
    placement = {name: options[name] for name in ("reachable", "cluster") if name in options}
    snapshot, on_emu = take_snapshot(kernel, grid, block, args, lds, **placement)
    with Device(device) as gpu:
        as_that_gpu = Kernel(kernel.text, kernel.name, f"sm_{gpu.sm}", kernel._program.triton)
        as_that_gpu.launch(grid, block, args, lds, **options)
        return compare_outcomes(snapshot, gpu.name, snapshot.run_on_device(gpu), on_emu)


def compare_outcomes(
    snapshot: Snapshot, device: str, on_device: FinalMemory, on_emu: FinalMemory
) -> CrossCheck:
    compared, differing, difference = 0, [], None
    for number, buffer in enumerate(snapshot.buffers):
        if buffer.is_scratch:
            continue
        ours, dtype = on_emu.memory[number], dtype_named(buffer.dtype)
        theirs = _at_emus_addresses(snapshot, number, on_device, on_emu)
        compared += ours.size
        if (wrong := (theirs != ours).reshape(-1, dtype.itemsize).any(axis=1)).any():
            first = int(wrong.argmax())
            at = [int(x) for x in np.unravel_index(first, buffer.shape)]
            values = [with_bits(x.view(dtype)[first]) for x in (theirs, ours)]
            differing.append(buffer.name)
            difference = difference or (
                f"In {buffer.name}, {wrong.sum():,} of {wrong.size:,} elements differ; at {at} "
                f"the device has {values[0]}, and emu {values[1]}."
            )
    if others := differing[1:]:
        difference = f"{difference} Others differ in {', '.join(others)}."
    code = re.sub(r"//.*", "", snapshot.ptx)
    left_open = tuple(name for name, pattern in _LEFT_OPEN.items() if re.search(pattern, code))
    return CrossCheck(snapshot.name, device, compared, difference, left_open)


def _at_emus_addresses(
    snapshot: Snapshot, number: int, on_device: FinalMemory, on_emu: FinalMemory
) -> NDArray[np.uint8]:
    """The device's bytes, with emu's pointer wherever both point to the same element."""
    result, ours = on_device.memory[number].copy(), on_emu.memory[number]
    their_words, our_words = (x[: x.size // 8 * 8].view(np.uint64) for x in (result, ours))
    places = np.flatnonzero(their_words != our_words)
    runs = zip(snapshot.memory, on_device.addresses, on_emu.addresses, strict=False)
    for content, (start,), aliases in runs:
        offsets = their_words[places] - np.uint64(start)
        for alias in aliases:
            is_same = (offsets <= content.size) & (our_words[places] - np.uint64(alias) == offsets)
            their_words[places[is_same]] = our_words[places[is_same]]
    return result
