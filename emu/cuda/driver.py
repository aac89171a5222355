"""The CUDA driver: find a GPU, load code, move memory, launch and time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from emu import checks
from emu.errors import EmuError
from emu.extras import require


class DriverError(EmuError):
    """A call that the driver refused."""


@dataclass(frozen=True)
class Function:
    """A loaded kernel. `local_bytes` is a thread's stack and spills."""

    handle: Any
    registers: int
    local_bytes: int
    static_shared_bytes: int


def why_no_gpu() -> str | None:
    """None if a `Device` can be opened."""
    try:
        _call("cuInit", 0)
        return None if _call("cuDeviceGetCount") else "The CUDA driver sees no GPU."
    except EmuError as error:
        return str(error)


class Device:
    """A GPU and one stream, for the thread that opens it. Leaving a `with` frees all that it made."""

    def __init__(self, index: int = 0) -> None:
        if reason := why_no_gpu():
            raise EmuError(f"This needs an NVIDIA GPU. {reason}")
        index = checks.whole_number("The device", index, 0, _call("cuDeviceGetCount") - 1)
        self._device = _call("cuDeviceGet", index)
        self.name = _text(_call("cuDeviceGetName", 256, self._device))
        self.bus_id = _text(_call("cuDeviceGetPCIBusId", 32, self._device))
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.sm = 10 * major + minor
        with ExitStack() as self._made:  # A failure half way gives the caller's context back.
            context = _call("cuDevicePrimaryCtxRetain", self._device)
            self._on_close("cuDevicePrimaryCtxRelease", self._device)
            _call("cuCtxPushCurrent", context)
            self._on_close("cuCtxPopCurrent")
            # Copies go here too: what the default stream waits for depends on the environment.
            flags = int(_api().CUstream_flags.CU_STREAM_NON_BLOCKING)
            self._stream = self._make("cuStreamCreate", flags, undo="cuStreamDestroy")
            self._events = [self._make("cuEventCreate", 0, undo="cuEventDestroy") for _ in range(2)]
            self._made = self._made.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._free()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Frees, at its end, the memory, code and graphs that were made inside it."""
        outer, self._made = self._made, ExitStack()
        try:
            yield
        finally:
            self._free()
            self._made = outer

    def attribute(self, name: str) -> int:
        """By its name in cuda.h, less CU_DEVICE_ATTRIBUTE_."""
        which = getattr(_api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call("cuDeviceGetAttribute", which, self._device))

    def load(self, image: bytes | str, name: str, shared_bytes: int = 0) -> Function:
        """A kernel of a cubin or of PTX text, allowed that much dynamic shared memory."""
        data = image.encode() + b"\0" if isinstance(image, str) else image
        module = self._make("cuModuleLoadData", data, undo="cuModuleUnload")
        handle = _call("cuModuleGetFunction", module, name.encode())
        kinds = _api().CUfunction_attribute
        limit = kinds.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if shared_bytes > _call("cuFuncGetAttribute", limit, handle):
            _call("cuFuncSetAttribute", handle, limit, shared_bytes)
        figures = (
            _call("cuFuncGetAttribute", getattr(kinds, f"CU_FUNC_ATTRIBUTE_{figure}"), handle)
            for figure in ("NUM_REGS", "LOCAL_SIZE_BYTES", "SHARED_SIZE_BYTES")
        )
        return Function(handle, *figures)

    def blocks_per_sm(self, function: Function, threads: int, shared_bytes: int) -> int:
        query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        return int(_call(query, function.handle, threads, shared_bytes))

    def allocate(self, size: int) -> int:
        """The address of `size` bytes."""
        return int(self._make("cuMemAlloc", max(size, 1), undo="cuMemFree"))

    def upload(self, address: int, array: NDArray[Any]) -> None:
        _call("cuMemcpyHtoDAsync", address, _host_address(array), array.nbytes, self._stream)
        self.synchronize()  # The caller may now drop the array.

    def download(self, address: int, array: NDArray[Any]) -> None:
        """Fills `array`, once all that was launched has ended."""
        _call("cuMemcpyDtoHAsync", _host_address(array), address, array.nbytes, self._stream)
        self.synchronize()

    def launch(
        self,
        function: Function,
        grid: Sequence[int],
        threads: int,
        arguments: Sequence[np.generic],
        shared_bytes: int = 0,
    ) -> None:
        """Each argument is a numpy scalar of its parameter's type; a pointer is a uint64."""
        values = [np.array(argument) for argument in arguments]
        addresses = np.array([value.ctypes.data for value in values], np.uint64)
        shape = (*(*grid, 1, 1)[:3], threads, 1, 1)
        table = addresses.ctypes.data if values else 0
        _call("cuLaunchKernel", function.handle, *shape, shared_bytes, self._stream, table, 0)

    def synchronize(self) -> None:
        _call("cuStreamSynchronize", self._stream)

    def record(self, launches: Callable[[], None]) -> Any:
        """A graph of what `launches` launches. It replays with no Python between the kernels."""
        mode = _api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call("cuStreamBeginCapture", self._stream, mode)
        try:
            launches()
        except BaseException:
            with suppress(DriverError):  # It would only say that an earlier call had failed.
                self._make("cuStreamEndCapture", self._stream, undo="cuGraphDestroy")
            raise
        graph = self._make("cuStreamEndCapture", self._stream, undo="cuGraphDestroy")
        return self._make("cuGraphInstantiate", graph, 0, undo="cuGraphExecDestroy")

    def seconds(self, graph: Any) -> float:
        """The time of one replay, between two events on the device."""
        start, end = self._events
        # An idle GPU would stamp `start` at once, and so time the host's next call as well.
        _call("cuGraphLaunch", graph, self._stream)
        _call("cuEventRecord", start, self._stream)
        _call("cuGraphLaunch", graph, self._stream)
        _call("cuEventRecord", end, self._stream)
        _call("cuEventSynchronize", end)
        return float(_call("cuEventElapsedTime", start, end)) / 1e3

    def _free(self) -> None:
        self._on_close("cuStreamSynchronize", self._stream)  # First: Ctrl-C leaves kernels running.
        self._made.close()

    def _make(self, name: str, *arguments: Any, undo: str) -> Any:
        made = _call(name, *arguments)
        self._on_close(undo, made)
        return made

    def _on_close(self, name: str, *arguments: Any) -> None:
        def undo() -> None:
            with suppress(DriverError):  # After a kernel's fault, every call fails.
                _call(name, *arguments)

        self._made.callback(undo)


def _api() -> Any:
    return require("cuda.bindings.driver")


def _call(name: str, *arguments: Any) -> Any:
    try:
        status, *results = getattr(_api(), name)(*arguments)
    except RuntimeError:  # The bindings look for the driver's library at their first call.
        if name == "cuInit":
            raise EmuError("No NVIDIA driver is installed.") from None
        raise EmuError(
            f"The NVIDIA driver lacks {name}. Update it, or install the cuda-bindings of its version."
        ) from None
    if int(status):
        raise DriverError(f"{name} failed with {status.name}.")
    return results[0] if results else None


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode(errors="replace")


def _host_address(array: NDArray[Any]) -> int:
    if not array.flags.forc:
        raise EmuError("An array for the GPU is not contiguous. Use np.ascontiguousarray.")
    return array.ctypes.data
