"""The device that host code sees: its kernels, and their launches."""

import ctypes
import math
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from emu import checks
from emu.api.kernel import Kernel
from emu.errors import EmuError, one_of, shorten
from emu.hostcode.memory import DeviceMemory
from emu.hostcode.properties import DEFAULT_SHARED
from emu.isa.targets import find_target
from emu.ptx.kernel import PtxKernel
from emu.ptx.symbols import FIRST_SHARED
from emu.simt.parameters import Parameter
from emu.simt.placement import BareAddress

_OPTIONS = ("threads", "arithmetic", "checks", "budget", "allow", "keep_going")
_OLDEST, _PORTABLE_CLUSTER = 70, 8


class HostLaunch(NamedTuple):
    """A launch that host code made.

    Attributes:
        kernel: The kernel, whose `text` has the PTX that errors refer to.
        grid: The number of blocks in x, y and z.
        block: The number of threads in each.
        cluster: The size of a cluster, if the launch gave one.
        lds: The bytes of dynamic shared memory.
        counts: How often each mnemonic ran.
    """

    kernel: Kernel
    grid: Sequence[int]
    block: Sequence[int]
    cluster: Sequence[int] | None
    lds: int
    counts: Counter[str]


class RegisteredKernel:
    """A kernel, with the attributes that host code may set."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.program = kernel, cast(PtxKernel, kernel._program)
        self.static_shared = self.program.lds - FIRST_SHARED
        self.most_dynamic = max(DEFAULT_SHARED - self.static_shared, 0)
        self.allows_large_clusters = False


class HostDevice:
    """`modules` are the PTX of one source file, for one architecture or several."""

    def __init__(
        self, modules: Sequence[str], target: str | None, options: Mapping[str, Any]
    ) -> None:
        for name in sorted(set(options) - set(_OPTIONS)):
            raise EmuError(f"There is no option {shorten(name)}. Pass {one_of(_OPTIONS)}.")
        modules = sorted(modules, key=_architecture, reverse=True)
        if target is None:
            target = f"sm_{max(_architecture(modules[0])[0], _OLDEST)}"
        self.target = find_target(checks.text("The target", target))
        if not self.target.is_nvidia:
            raise EmuError(f"CUDA's host code does not run on {self.target.name}.")
        fitting = (x for x in modules if _runs_on(x, self.target.facts["sm"]))
        self._text, self._options = next(fitting, modules[-1]), options
        self.memory = DeviceMemory(self._text, self.target)
        self.names: dict[int, str] = {}  # Of kernels and variables, by their handles.
        self._functions: dict[str, RegisteredKernel] = {}
        self.launches: list[HostLaunch] = []

    def name_of(self, handle: int) -> str:
        if handle not in self.names:
            raise EmuError(f"{handle:#x} is not a kernel or a device variable of this code.")
        return self.names[handle]

    def function(self, handle: int) -> RegisteredKernel:
        if (name := self.name_of(handle)) not in self._functions:
            self._functions[name] = RegisteredKernel(Kernel(self._text, name, self.target.name))
        return self._functions[name]

    def launch(
        self,
        handle: int,
        grid: Sequence[int],
        block: Sequence[int],
        pointers: int,
        lds: int,
        cluster: Sequence[int] | None = None,
    ) -> None:
        """`pointers` is the address of an array, which has the address of each argument."""
        function = self.function(handle)
        if lds > (most := function.most_dynamic):
            raise EmuError(
                f"The launch has {lds:,} bytes of dynamic shared memory, but the kernel may have "
                f"{most:,}. Set cudaFuncAttributeMaxDynamicSharedMemorySize first."
            )
        blocks = math.prod(cluster or function.program.cluster or ())
        if blocks > _PORTABLE_CLUSTER and not function.allows_large_clusters:
            raise EmuError(
                f"A cluster of {blocks} blocks needs cudaFuncAttributeNonPortableClusterSizeAllowed."
            )
        if 0 in grid:
            raise EmuError(f"The grid is {tuple(grid)}, but CUDA refuses an empty one.")
        args = [_argument(pointers + 8 * n, x) for n, x in enumerate(function.program.parameters)]
        ctypes.CDLL(None).fflush(None)  # The kernel prints through Python, and the host through C.
        options = {"cluster": cluster, "reachable": self.memory.regions(), **self._options}
        counts = function.kernel.launch(grid, block, args, lds, **options)
        sys.stdout.flush()
        self.launches.append(HostLaunch(function.kernel, grid, block, cluster, lds, counts))


def _argument(pointer: int, parameter: Parameter) -> BareAddress | tuple[bytes]:
    content = ctypes.string_at(ctypes.c_void_p.from_address(pointer), parameter.size)
    is_pointer = parameter.kind == "global_buffer"
    return BareAddress.from_bytes(content, "little") if is_pointer else (content,)


def _runs_on(module: str, sm: int) -> bool:
    own, suffix = _architecture(module)
    return own <= sm and {"": True, "f": own // 10 == sm // 10, "a": own == sm}[suffix]


def _architecture(module: str) -> tuple[int, str]:
    """Its number and its suffix. The driver prefers the latest, and then one with a suffix."""
    found = re.search(r"\.target\s+sm_(\d+)([af]?)", module)
    return (int(found[1]), found[2]) if found else (0, "")
