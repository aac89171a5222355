"""The functions of an object file from nvcc, to be called on numpy arrays."""

import ctypes
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from emu import checks
from emu.arrays import is_tensor
from emu.errors import EmuError, nearest, shorten
from emu.hostcode.device import HostDevice, HostLaunch
from emu.hostcode.memory import ALIGNMENT, Bytes, device_bytes
from emu.hostcode.runtime import HostExit, Runtime
from emu.simt.arguments import pointed_array


def load_library(
    path: str | os.PathLike[str], target: str | None = None, **options: Any
) -> "Library":
    """Loads an object file from nvcc, whose host code then launches its kernels on emu.

    That code runs natively, in this process, so load only files that you would run.

    Args:
        path: What `nvcc -c -Xcompiler -fPIC --no-compress` has made. It must hold PTX.
        target: The GPU to run it as, by default the latest that it has PTX for.
        **options: For each launch: `threads`, `arithmetic`, `checks`, `budget`, `allow` and
            `keep_going`, as for `Kernel.launch`.

    Raises:
        EmuError: The file cannot be read or linked, or has no PTX in plain text.
    """
    try:
        code = Path(path).read_bytes()
    except (OSError, TypeError, ValueError) as error:
        raise EmuError(f"The object file cannot be read: {shorten(str(error), 500)}") from None
    found = re.findall(rb"\.version \d+\.\d+\s+\.target [^\0]*", code)
    if not found:
        raise EmuError(
            f"{shorten(str(path), 200)} holds no PTX in plain text. Make an object file with nvcc -c "
            "-Xcompiler -fPIC --no-compress -arch=sm_90a, or the like."
        )
    return Library(code, HostDevice([x.decode(errors="replace") for x in found], target, options))


class Library:
    """Host code from `emu.load_library`. Each of its `extern "C"` functions is a method.

    Such a method takes C-contiguous numpy arrays or CPU tensors, integers, `np.float32`,
    `np.float64` and None, and returns the function's `int`. Its keyword `reachable` lists further
    arrays that kernels may touch, which keep their addresses.
    """

    def __init__(self, code: bytes, device: HostDevice) -> None:
        self._device, self._runtime = device, Runtime(code, device)

    @property
    def launches(self) -> list[HostLaunch]:
        """Those that the last call made."""
        return self._device.launches

    def main(self, *arguments: str) -> int:
        """Runs the program's `main`, and returns its exit status.

        Args:
            *arguments: The command line, without the program's name.

        Raises:
            EmuError: There is no `main`, or a launch or another call to CUDA fails.
        """
        self._require("main", EmuError)
        words = [os.fsencode(checks.text("An argument", x)) for x in ("program", *arguments)]
        buffers = [ctypes.create_string_buffer(x) for x in words]
        vector = (ctypes.c_void_p * (len(words) + 1))(*map(ctypes.addressof, buffers))
        try:
            return self._runtime.call("main", [len(words), ctypes.addressof(vector)], (), {})
        except HostExit as exit:
            return exit.status

    def __getattr__(self, name: str) -> Callable[..., int]:
        if "_runtime" not in vars(self):
            raise AttributeError(name)
        self._require(name, AttributeError)
        return partial(self._call, name)

    def _require(self, name: str, error: type[Exception]) -> None:
        if name not in (functions := self._runtime.code.functions):
            raise error(
                f'The library has no function {name}.{nearest(name, functions)} Is it extern "C"?'
            )

    def _call(self, name: str, *args: Any, reachable: Sequence[Any] = ()) -> int:
        integers, floats, arrays = dict[str, int](), list[np.floating](), dict[str, Bytes]()
        for number, value in enumerate(args):
            role = f"argument {number}"
            if isinstance(value, np.float32 | np.float64):
                floats.append(value)
            elif isinstance(value, float):
                raise EmuError(
                    f"{role} is a Python float, but an object file does not say whether {name} takes "
                    "a float or a double. Pass np.float32 or np.float64."
                )
            elif value is None or isinstance(value, int | np.integer | np.bool_):
                integers[role] = checks.whole_number(role, int(value or 0), -(2**63), 2**64 - 1)
            elif isinstance(value, np.ndarray) or is_tensor(value):
                arrays[role], integers[role] = _bytes_of(role, value), 0
            else:
                raise EmuError(
                    f"{role} must be an integer, np.float32, np.float64, None or an array."
                )
        further = reachable_bytes(reachable)
        copies = _aligned_copies(arrays, further)
        integers |= {role: x.ctypes.data for role, x in (arrays | copies).items()}
        try:
            return self._runtime.call(name, [*integers.values()], floats, arrays | copies | further)
        finally:
            for role in (x for x in copies if arrays[x].flags.writeable):
                arrays[role][:] = copies[role]


def _aligned_copies(arrays: Mapping[str, Bytes], kept: Mapping[str, Bytes]) -> dict[str, Bytes]:
    """Kernels count on cudaMalloc's alignment, which numpy's arrays have only by chance."""
    copies = {}
    for role, array in arrays.items():
        others = (x for name, x in {**arrays, **kept}.items() if name != role)
        if array.ctypes.data % ALIGNMENT and not any(np.may_share_memory(array, x) for x in others):
            copy = copies[role] = device_bytes(array.size)
            copy[:], copy.flags.writeable = array, array.flags.writeable
    return copies


def reachable_bytes(arrays: Sequence[Any]) -> dict[str, Bytes]:
    named = {f"reachable array {n}": x for n, x in enumerate(checks.sequence("reachable", arrays))}
    return {role: _bytes_of(role, x) for role, x in named.items()}


def _bytes_of(role: str, value: Any) -> Bytes:
    return pointed_array(role, value).reshape(-1).view(np.uint8)
