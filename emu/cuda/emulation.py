"""Checks a sweep's arm without a GPU: its PTX runs on emu."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from emu.api.kernel import load_kernel
from emu.arrays import AnyArray, as_ndarray
from emu.cuda.arms import place
from emu.errors import EmuError
from emu.measure.results import mismatch
from emu.triton.compiler import compile_launch
from emu.triton.launch import Launch


class UncheckedError(Exception):
    """Why emu cannot say whether an arm is right."""


class SmallProblem(NamedTuple):
    """An arm's launches on other arrays. `prepare` fills those, and gives the right `output`."""

    launches: Sequence[Launch]
    output: AnyArray
    prepare: Callable[[], AnyArray]


def fault_on_emu(small: SmallProblem, sm: int, tolerance: float | None) -> str | None:
    """What is wrong with the arm's PTX, or None if it solves the problem."""
    try:
        binaries = [compile_launch(launch, sm) for launch in small.launches]
        kernels = [load_kernel(binary.ptx, target=f"sm_{sm}") for binary in binaries]
    except EmuError as error:
        raise UncheckedError(f"emu cannot run it: {error}") from None
    expected = as_ndarray("expected", small.prepare())
    arrays = [small.output, *(x for launch in small.launches for x in launch.arrays)]
    copies = {place(array): array.flatten("K") for array in arrays}
    memory = copies[place(small.output)]
    output = np.ndarray(small.output.shape, small.output.dtype, memory, 0, small.output.strides)
    passed_early = False
    for kernel, binary, launch in zip(kernels, binaries, small.launches, strict=True):
        passed_early = not mismatch([output], [expected], tolerance)
        values = [copies[place(x)] if isinstance(x, np.ndarray) else x for x in launch.parameters]
        rest = binary.threads, [*values, None, None], binary.shared_bytes
        try:
            kernel.launch(launch.grid, *rest)
        except EmuError as fault:
            try:
                kernel.launch(0, *rest)
            except EmuError:  # No thread has run, so the fault is not the kernel's.
                raise UncheckedError(f"emu cannot run it: {fault}") from None
            return str(fault)
    if (found := mismatch([output], [expected], tolerance)) or not passed_early:
        return found
    raise UncheckedError(
        "It passes the check even without its last kernel. Start the output with other values than "
        "the expected ones, such as NaN, or pass a smaller tolerance."
    )
