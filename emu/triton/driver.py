"""The driver through which Triton finds emu's GPU, and loads and launches kernels on it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import RLock
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.compiler import CompiledKernel

from emu import checks
from emu.errors import EmuError
from emu.extras import require
from emu.triton import timing
from emu.triton.launcher import Dispatch, Launcher
from emu.triton.patching import patched
from emu.triton.pointers import TensorPointer
from emu.triton.shortcuts import remembered_fingerprint
from emu.triton.vendor import Vendor

if TYPE_CHECKING:
    from emu.api.profile import Profile

_init_handles = CompiledKernel._init_handles


class HostPointerError(EmuError, ValueError):
    """Triton's own launcher raises a ValueError for this."""


class DeviceIndex(int):
    """0, but a key of its own for each target, since Triton keeps its kernels by the device's index."""

    target: str

    def __hash__(self) -> int:
        return hash(self.target)


class Driver(DriverBase):  # type: ignore[misc]
    """The driver through which Triton launches on emu. `emu.device` gives one.

    Attributes:
        launches: The number of launches on each target, with those of nested devices.
        profiles: A `Profile` of each launch, with the option `profile=True`.
    """

    def __init__(self, vendor: Vendor, options: dict[str, Any]) -> None:
        self.vendor, self._options, self.utils = vendor, options, self
        self.launches = Counter({vendor.target.name: 0})
        self.dispatch: Callable[[Dispatch], object] = self.run  # It may be replaced for a while.
        self.profiles: list[Profile] = []
        self.host_storages = WeakSet[Any]()  # Those that the program has put there by name.
        self._index, self._loaded = DeviceIndex(), WeakSet[Any]()
        self._loading: Any = None
        self._one_load = RLock()
        self._index.target = vendor.target.name

    @contextmanager
    def active(self) -> Iterator[None]:
        if isinstance(outer := triton.runtime.driver._active, Driver):
            outer._unload()
        with ExitStack() as stack:
            if isinstance(outer, Driver):
                stack.callback(lambda: outer.launches.update(+self.launches))
            stack.enter_context(patched(triton.runtime.driver, _active=self, _default=self))
            stack.enter_context(patched(CompiledKernel, _init_handles=lambda x: self._load(x)))
            stack.enter_context(self.vendor.quick_compiler())
            stack.enter_context(remembered_fingerprint())
            stack.callback(self._unload)
            yield

    def run(self, dispatch: Dispatch) -> Counter[str]:
        kernel, grid, block, arguments, reachable, keywords, names = dispatch
        for name, argument in zip(names, arguments, strict=False):
            if isinstance(argument, TensorPointer) and argument.storage in self.host_storages:
                raise HostPointerError(
                    f"{name} is a tensor on the host, which a GPU cannot reach. Use .cuda()."
                )
        options = self._options | keywords
        if reachable:
            options["reachable"] = [*options.get("reachable", ()), *reachable]
        self.launches[self.vendor.target.name] += 1
        if checks.flag("profile", options.pop("profile", False)):
            self.profiles.append(
                kernel.profile(grid, block, arguments, **{"checks": True} | options)
            )
            return self.profiles[-1].counts
        return kernel.launch(grid, block, arguments, **options)

    def _load(self, compiled: Any) -> None:
        """Triton shows a driver only the binary, but emu runs the assembly."""
        if compiled.module is None:
            with self._one_load, patched(self, _loading=compiled):
                self._loaded.add(compiled)
                _init_handles(compiled)

    def _unload(self) -> None:
        """Otherwise Triton would later hand emu's modules to another driver."""
        for compiled in self._loaded:
            compiled.module = compiled.function = compiled._run = None
        self._loaded.clear()

    def _launch(self, launcher: Launcher, x: int, y: int, z: int, stream: int, *rest: Any) -> None:
        _, _, metadata, on_enter, on_exit, *values = rest
        if on_enter:
            on_enter(metadata)
        self.dispatch(launcher.prepare((x, y, z), stream, values))
        if on_exit:
            on_exit(metadata)

    # The rest is what Triton asks of a driver, and of its `utils`.

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        # It outlasts the `with`, so that a kernel is decoded once.
        kept, key = vars(self._loading), f"_emu_{self.vendor.target.name}"
        if key not in kept:
            kept[key] = Launcher(self.vendor, self._loading)
        return partial(self._launch, kept[key])

    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[Any, ...]:
        registers, spills = self.vendor.register_use(self._loading.asm)
        return name, id(self._loading), registers, spills, self.vendor.block

    def unload_module(self, module: object) -> None:
        """It holds nothing."""

    def get_device_properties(self, device: int | None = None) -> dict[str, Any]:
        vendor, product = self.vendor, self.vendor.product
        return {
            "max_shared_mem": vendor.shared_bytes,
            "max_num_regs": vendor.registers,
            "multiprocessor_count": product.multiprocessors,
            "sm_clock_rate": 1000 * product.mhz,
            "mem_clock_rate": 1000 * product.memory_mhz,
            "mem_bus_width": product.bus_bits,
            "arch": vendor.arch,
            "warpSize": vendor.target.lanes,
            "max_threads_per_sm": product.threads,
            "cooperativeLaunch": 1,
        }

    @classmethod
    def is_active(cls) -> bool:
        return isinstance(triton.runtime.driver._active, cls)

    def map_python_to_cpp_type(self, type: str) -> str:
        raise EmuError(
            "emu runs kernels from Python only. Compile ahead of time outside emu.device."
        )

    def get_current_target(self) -> Any:
        vendor = self.vendor  # Of Triton's own drivers, only AMD's heeds TRITON_OVERRIDE_ARCH.
        other = vendor.backend == "hip" and triton.knobs.runtime.override_arch
        return GPUTarget(vendor.backend, other or vendor.arch, vendor.target.lanes)

    def get_current_device(self) -> int:
        return self._index

    def set_current_device(self, device: Any) -> None:
        require("torch").cuda.set_device(device)

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return self.vendor.capability

    def get_active_torch_device(self) -> Any:
        return require("torch").device("cuda", 0)

    def get_device_interface(self) -> Any:
        return require("torch").cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return timing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        raise EmuError(
            "emu cannot tell how long a kernel takes on a GPU. Skip this benchmark, or call it as "
            "triton.testing.do_bench, which inside emu.device runs it once and gives NaN."
        )
