"""A CUDA driver whose memory is the host's, and whose GPU is Triton's interpreter.

It reads a launch's parameters as the PTX declares them, so a wrong order, count or width gives a
wrong result. Work waits in its stream until the host waits for it, and a call needs a context and
live handles. Its clock is made up: see `FakeDriver.microseconds` and `CALL_MICROSECONDS`.
"""

import ctypes
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytest
import triton
import triton.language as tl
from cuda.bindings import driver as real
from triton.language import core  # noqa: F401  The interpreter patches what a function can see.
from triton.runtime import interpreter

from emu.cuda.driver import why_no_gpu
from emu.tiles import occupancy

ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 8,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 108,
    "CLOCK_RATE": 1_410_000,
    "MEMORY_CLOCK_RATE": 1_593_000,
    "GLOBAL_MEMORY_BUS_WIDTH": 5120,
    "L2_CACHE_SIZE": 40 * 2**20,
}
REGISTERS, LOCAL_BYTES = 41, 24  # No compiler gives these, so a report of them came from here.
CALL_MICROSECONDS = 20  # What each call takes the host.
HANDLES = {
    "cuDevicePrimaryCtxRetain": real.CUcontext,
    "cuStreamCreate": real.CUstream,
    "cuEventCreate": real.CUevent,
}
NEEDS_LIFE = (
    real.CUstream,
    real.CUevent,
    real.CUmodule,
    real.CUfunction,
    real.CUgraph,
    real.CUgraphExec,
)
NO_RESULT = "Init$|Push|Destroy|Free|Unload|Release|Set|Memcpy|Launch|Begin|Record|Synchronize"
NO_DRIVER = why_no_gpu() == "No NVIDIA driver is installed."


class RefusedError(Exception):
    pass


@dataclass
class Kernel:
    source: Any
    compiled: Any
    most_shared: int = 48 * 1024


class FakeDriver:
    def __init__(self):
        self.images, self.live, self.launched = {}, {}, []
        self.recording, self.fault, self.refused = None, None, {}
        self.contexts, self.queue, self.count = [], [], 0
        self.now, self.busy_until, self.capture_failed = 0.0, 0.0, False
        self.microseconds = lambda constants, shared_bytes: 100.0
        self.before_launch = lambda constants: None

    def compile(self, source, *arguments, compile=triton.compile):
        compiled = compile(source, *arguments)
        self.images[compiled.asm["cubin"]] = source, compiled
        return compiled

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)

        def call(*arguments):
            if NO_DRIVER:
                # The real bindings convert every argument before they miss the driver.
                with pytest.raises(RuntimeError, match=r"driver library|not found"):
                    getattr(real, name)(*arguments)
            self.now += CALL_MICROSECONDS
            assert self.contexts or re.match("cuInit|cuDevice|cuCtxPush", name), "no context"
            assert all(int(x) in self.live for x in arguments if isinstance(x, NEEDS_LIFE))
            status, result = real.CUresult.CUDA_SUCCESS, None
            try:
                if error := self.fault or self.refused.get(name):
                    raise RefusedError(error)
                if self.recording is not None:
                    assert name in ("cuLaunchKernel", "cuStreamEndCapture")
                result = self.answer(name, *arguments)
            except RefusedError as error:
                status = getattr(real.CUresult, f"CUDA_ERROR_{error}")
                self.capture_failed = self.recording is not None
            return (status,) if re.search(NO_RESULT, name) else (status, result)

        return call

    def make(self, kind, value=None, number=None):
        self.count += 1
        self.live[number or self.count] = value
        return kind(number or self.count)

    def answer(self, name, *arguments):
        if name in HANDLES:
            handle = self.make(HANDLES[name])
            self.context = handle if "Ctx" in name else self.context
            return handle
        if re.search("Destroy|Free|Unload|Release", name):
            assert not self.queue and self.now >= self.busy_until, "the GPU may still use it"
            return self.live.pop(int(self.context if "Ctx" in name else arguments[0]))
        match name, *arguments:
            case ("cuDeviceGetCount",):
                return 1
            case "cuCtxPushCurrent", context:
                self.contexts.append(context)
            case ("cuCtxPopCurrent",):
                return self.contexts.pop()
            case "cuDeviceGet", index:
                return real.CUdevice(index)
            case "cuDeviceGetName" | "cuDeviceGetPCIBusId", length, _:
                return (b"Fake [A100]\0" if "Name" in name else b"0000:17:00.0\0").ljust(length)
            case "cuDeviceGetAttribute", which, _:
                return ATTRIBUTES[which.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]
            case "cuModuleLoadData", image:
                return self.make(real.CUmodule, Kernel(*self.images[image]))
            case "cuModuleGetFunction", module, entry:
                assert f".entry {entry.decode()}(" in self.live[int(module)].compiled.asm["ptx"]
                return real.CUfunction(int(module))
            case "cuFuncGetAttribute", which, function:
                return {
                    "NUM_REGS": REGISTERS,
                    "LOCAL_SIZE_BYTES": LOCAL_BYTES,
                    "SHARED_SIZE_BYTES": 0,
                    "MAX_DYNAMIC_SHARED_SIZE_BYTES": self.live[int(function)].most_shared,
                }[which.name.removeprefix("CU_FUNC_ATTRIBUTE_")]
            case "cuFuncSetAttribute", function, which, size:
                assert which.name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES") and size <= 163 * 1024
                self.live[int(function)].most_shared = size
            case "cuOccupancyMaxActiveBlocksPerMultiprocessor", _, threads, shared_bytes:
                return occupancy("a100", threads // 32, REGISTERS, shared_bytes).blocks_per_sm
            case "cuMemAlloc", size:
                assert size
                memory = np.full(size, 0x5A, np.uint8)
                return self.make(real.CUdeviceptr, memory, memory.ctypes.data)
            case "cuMemcpyHtoDAsync" | "cuMemcpyDtoHAsync", target, source, size, real.CUstream():
                assert size <= len(self.live[target if "toD" in name else source])
                self.queue.append(partial(ctypes.memmove, target, source, size))
            case "cuLaunchKernel", function, x, y, z, threads, 1, 1, shared_bytes, _, table, 0:
                self.launch(self.live[int(function)], (x, y, z), threads, shared_bytes, table)
            case "cuStreamBeginCapture", *_:
                self.recording = []
            case "cuStreamEndCapture", _:
                times, self.recording = self.recording, None
                if self.capture_failed:
                    raise RefusedError("STREAM_CAPTURE_INVALIDATED")
                return self.make(real.CUgraph, times)
            case "cuGraphInstantiate", graph, 0:
                return self.make(real.CUgraphExec, self.live[int(graph)])
            case "cuGraphLaunch", graph, _:
                self.busy_until = max(self.now, self.busy_until) + sum(self.live[int(graph)])
            case "cuEventRecord", event, _:
                self.live[int(event)] = max(self.now, self.busy_until)
            case "cuStreamSynchronize" | "cuEventSynchronize", _:
                self.now = max(self.now, self.busy_until)
                while self.queue:
                    self.queue.pop(0)()
            case "cuEventElapsedTime", start, end:
                assert self.live[int(end)] <= self.now, "the event is not ready"
                return (self.live[int(end)] - self.live[int(start)]) / 1e3
            case _:
                assert (name, *arguments) == ("cuInit", 0)

    def launch(self, kernel, grid, threads, shared_bytes, table):
        source, facts = kernel.source, kernel.compiled.metadata
        constants = {source.fn.arg_names[i]: value for (i,), value in source.constants.items()}
        assert threads == 32 * facts.num_warps and all(grid) and facts.num_ctas == 1
        assert facts.shared <= shared_bytes <= kernel.most_shared
        if self.recording is not None:
            self.recording.append(self.microseconds(constants, shared_bytes))
            return
        self.before_launch(constants)
        self.launched.append(constants)
        header = kernel.compiled.asm["ptx"].partition(".entry")[2].partition(")")[0]
        widths = [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", header)]
        addresses = (ctypes.c_uint64 * len(widths)).from_address(table)
        values = [ctypes.string_at(*pair) for pair in zip(addresses, widths, strict=True)]
        passed = {name: type for name, type in source.signature.items() if type != "constexpr"}
        assert values[len(passed) :] == [bytes(8)] * 2
        tensors = {name: _tensor(type, values.pop(0)) for name, type in passed.items()}
        self.queue.append(partial(_interpret, source.fn, grid, constants | tensors))


def _tensor(name, raw):
    type = tl.str_to_ty(name, None)
    value = np.frombuffer(raw, interpreter._get_np_dtype(type)).copy()
    return tl.tensor(interpreter.TensorHandle(value, type), type)


def _interpret(kernel, grid, arguments):
    """TRITON_INTERPRET would do this for a whole process, which could then compile nothing."""

    def call(function, *arguments, **keywords):
        return interpreter.InterpretedFunction(function.fn).rewrite()(*arguments, **keywords)

    language = interpreter._patch_lang(_interpret)
    try:
        with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
            patch.setattr(triton.JITFunction, "__call__", call)
            interpreter.InterpretedFunction(kernel.fn)[grid](**arguments)
    finally:
        language.restore()
