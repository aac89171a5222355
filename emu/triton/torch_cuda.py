"""The stand-in for `torch.cuda`. Tensors for "cuda" live on the CPU, and are noted as the device's.

torch's own Python code is told the truth, since it would go on to call a GPU's libraries.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _device as default_device

from emu.errors import EmuError
from emu.triton import timing
from emu.triton.autocast import autocast_inputs, autocast_on_cpu
from emu.triton.driver import Driver
from emu.triton.patching import patched

_GPU, _Tensor = torch.device("cuda", 0), torch.Tensor
_is_on_gpu = WeakKeyDictionary[Any, bool]()  # By storage.
# What a tensor on the GPU answers.
_ANSWERS: dict[Any, Any] = {
    _Tensor.device.__get__: _GPU,
    _Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    _Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    _Tensor.get_device: 0,
}
_DESTINATIONS = str, int, torch.device, _Tensor
_CONVERSIONS = torch.as_tensor, torch.asarray
_WIDENING_PRODUCTS = torch.mm, torch.bmm, torch.addmm, torch.baddbmm
_PRODUCTS = {getattr(x, name) for x in (torch, _Tensor) for name in ("matmul", "mm", "bmm")}


@contextmanager
def stand_in(driver: Driver) -> Iterator[None]:
    run_backward = torch.autograd._engine_run_backward  # type: ignore[attr-defined]

    def backward(*arguments: Any, **keywords: Any) -> Any:
        with _placing(driver):  # torch leaves a mode while that handles `backward`.
            return run_backward(*arguments, **keywords)

    cuda = _cuda_answers(driver)
    accelerator = {name: x for name, x in cuda.items() if hasattr(torch.accelerator, name)}
    accelerator["current_accelerator"] = lambda check_available=False: torch.device("cuda")
    accelerator["current_device_index"] = cuda["current_device"]
    with (
        _answering(torch.cuda, cuda),
        _answering(torch.accelerator, accelerator),
        _answering(torch.version, driver.vendor.versions),
        patched(torch, Generator=_Generator),
        patched(torch.autograd, _engine_run_backward=backward),
        autocast_on_cpu(),
        _placing(driver),
    ):
        yield


def _placing(driver: Driver) -> Any:
    modes = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return nullcontext() if _PlacementMode in map(type, modes) else _PlacementMode(driver)


class _PlacementMode(TorchFunctionMode):
    """Makes every tensor on the CPU, and notes where a GPU's torch would have put it."""

    def __init__(self, driver: Driver) -> None:
        self._host_storages = driver.host_storages

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if torch.compiler.is_compiling():
            func, args, _ = _as_on_cpu(func, args, kwargs)
            args, kwargs = autocast_inputs(func, args, kwargs)
            return func(*args, **kwargs)
        if func in _ANSWERS:
            is_faked = _on_gpu(args[0]) and not _asked_by_torch()
            return _ANSWERS[func] if is_faked else func(*args)
        if func is torch.device or func is torch._C._nn._parse_to:
            return func(*args, **kwargs)
        if func is _Tensor.record_stream:
            return None
        is_pinned = kwargs.get("pin_memory")
        func, args, device = _as_on_cpu(func, args, kwargs)
        follows = any_on_gpu((*args, *kwargs.values()))
        wanted = follows if device is None else _is_gpu(device) or _on_gpu(device)
        if follows:
            args, kwargs = autocast_inputs(func, args, kwargs)
        if follows and not kwargs and _is_half_product(func, args):
            result = func(*(x.float() for x in args)).half()
        elif follows and func in _WIDENING_PRODUCTS and kwargs.get("out_dtype"):
            result = _widening_product(func, *args, **kwargs)
        else:
            result = func(*args, **kwargs)
        if device is not None and (func is _Tensor.to or func in _CONVERSIONS):
            # Between the host and a GPU there is always a copy.
            source = args[0] if args else None
            is_shared = _storage(result) is _storage(source) or not isinstance(source, _Tensor)
            if is_shared and wanted != _on_gpu(source):
                result = result.clone()
        if isinstance(device, str) and not (wanted or is_pinned or _asked_by_torch()):
            storage = _storage(result)
            if storage is not None and storage not in _is_on_gpu:
                self._host_storages.add(storage)
        place((result,), wanted)
        return result


def any_on_gpu(values: Any) -> bool:
    """It looks at all of them, so that none that is written in place is later taken for new."""
    return True in [_on_gpu(x) for x in _tensors(values)]


def place(values: Any, on_gpu: bool) -> None:
    """Notes where the new ones among these tensors are."""
    for tensor in _tensors(values):
        if (storage := _storage(tensor)) is not None:
            _is_on_gpu.setdefault(storage, on_gpu)


def _as_on_cpu(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The call for the CPU, with `kwargs` changed in place, and the device or tensor that it named."""
    kwargs.pop("pin_memory", None)
    device = kwargs.get("device")
    if func is _Tensor.pin_memory:
        return _Tensor.clone, args[:1], None
    if func is _Tensor.cuda or func is _Tensor.cpu:
        _is_gpu(args[1] if len(args) > 1 else kwargs.pop("device", None))
        return _Tensor.to, (args[0], "cpu"), _GPU if func is _Tensor.cuda else "cpu"
    if func is _Tensor.type_as and len(args) == 2:
        func = _Tensor.to
    if func is _Tensor.to and len(args) > 1 and isinstance(args[1], _DESTINATIONS):
        return func, (args[0], "cpu" if _is_gpu(args[1]) else args[1], *args[2:]), args[1]
    if device is None and (default := default_device.CURRENT_DEVICE):
        device = default if func in default_device._device_constructors() else None
    if _is_gpu(device):
        kwargs["device"] = "cpu"
    return func, args, device


def _is_half_product(func: Any, args: Any) -> bool:
    """Most CPUs' torch is a hundred times slower at these than in f32, which a GPU sums in too."""
    return (
        func in _PRODUCTS
        and all(isinstance(x, _Tensor) and x.dtype == torch.float16 for x in args)
        and not torch.is_autocast_enabled("cpu")
    )


def _widening_product(func: Any, *tensors: Any, out_dtype: torch.dtype, **kwargs: Any) -> Any:
    """Only a GPU's torch takes `out_dtype`."""
    with torch.autocast("cpu", enabled=False):
        return func(*(x.to(out_dtype) for x in tensors), **kwargs)


def _is_gpu(device: Any) -> bool:
    """A second GPU is an error."""
    if isinstance(device, str | torch.device):
        device = torch.device(device)
        if device.type != "cuda":
            return False
        device = device.index or 0
    if isinstance(device, int) and device > 0:
        raise EmuError(f"emu has one GPU, so there is no cuda:{device}. Use cuda:0.")
    return isinstance(device, int)


def _tensors(values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, _Tensor):
            yield value
        elif isinstance(value, list | tuple) and value and isinstance(value[0], _Tensor):
            yield from _tensors(value)


def _storage(tensor: Any) -> Any:
    with torch._C.DisableTorchFunction():
        has_one = isinstance(tensor, _Tensor) and torch._C._has_storage(tensor)
        return tensor.untyped_storage() if has_one else None


def _on_gpu(tensor: Any) -> bool:
    """Of the tensors that were made unseen, autograd's gradients are taken to be on the GPU."""
    storage, in_backward = _storage(tensor), torch._C._current_graph_task_id() >= 0
    return storage is not None and _is_on_gpu.setdefault(storage, in_backward)


def _asked_by_torch() -> bool:
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0] == "torch"


@contextmanager
def _answering(module: ModuleType, answers: dict[str, Any]) -> Iterator[None]:
    """The module's own attributes stay as they are. One that a test replaces is the test's."""
    attributes, before = vars(module), type(module)

    def answering(name: str, answer: Any) -> property:
        real = attributes.get(name)

        def get(_: object) -> Any:
            value = attributes.get(name)
            return answer if value is real and not _asked_by_torch() else value

        def put(_: object, value: Any) -> None:
            attributes[name] = real if value is answer else value

        return property(get, put, lambda _: attributes.pop(name))

    properties = {name: answering(name, answer) for name, answer in answers.items()}
    module.__class__ = type(before.__name__, (before,), properties)
    try:
        yield
    finally:
        module.__class__ = before


def _cuda_answers(driver: Driver) -> dict[str, Any]:
    vendor, product = driver.vendor, driver.vendor.product
    properties = SimpleNamespace(
        name=product.name,
        gcnArchName=vendor.target.name,
        major=vendor.capability[0],
        minor=vendor.capability[1],
        total_memory=product.memory_gib << 30,
        multi_processor_count=product.multiprocessors,
        max_threads_per_multi_processor=product.threads,
        max_threads_per_block=vendor.block,
        regs_per_multiprocessor=vendor.registers,
        shared_memory_per_block=vendor.shared_bytes,
        shared_memory_per_block_optin=vendor.shared_bytes,
        shared_memory_per_multiprocessor=vendor.shared_bytes,
        L2_cache_size=product.l2_mib << 20,
        warp_size=vendor.target.lanes,
        clock_rate=1000 * product.mhz,
        memory_clock_rate=1000 * product.memory_mhz,
        memory_bus_width=product.bus_bits,
        is_integrated=0,
    )
    constants = {
        "is_available is_initialized is_bf16_supported": True,
        "device_count": 1,
        "current_device": driver.get_current_device(),
        "get_device_name": product.name,
        "get_device_capability": vendor.capability,
        "get_device_properties": properties,
        "get_arch_list": [vendor.target.name],
        "mem_get_info": (properties.total_memory,) * 2,
        "current_stream default_stream": _Stream(),
        "is_current_stream_capturing": False,
        "memory_allocated max_memory_allocated memory_reserved max_memory_reserved": 0,
        "init synchronize empty_cache ipc_collect set_stream reset_peak_memory_stats": None,
        "reset_max_memory_allocated": None,
        "stream device_of": nullcontext(),
    }

    def returning(value: Any) -> Callable[..., Any]:
        return lambda *arguments, **keywords: value

    def set_device(device: Any) -> None:
        _is_gpu(device)

    def using(device: Any) -> Any:
        set_device(device)
        return nullcontext()

    return {
        **{name: returning(x) for names, x in constants.items() for name in names.split()},
        "set_device": set_device,
        "device": using,
        "manual_seed": torch.default_generator.manual_seed,
        "manual_seed_all": torch.default_generator.manual_seed,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
        "Stream": _Stream,
        "Event": _Event,
        "CUDAGraph": _Graph,
    }


class _Event:
    """Every launch has ended by the time that it returns, so there is nothing to wait for."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def synchronize(self, stream: object = None) -> None:
        pass

    record = wait = synchronize

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: object) -> float:
        return timing.unknown_time()


class _Stream(_Event):
    cuda_stream, device = 0, _GPU
    wait_stream = wait_event = _Event.synchronize

    def record_event(self, event: _Event | None = None) -> _Event:
        return event or _Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


class _Graph:
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise EmuError("emu cannot capture a CUDA graph. Call the kernels directly.")


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)

    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if _is_gpu(device) else device)


class _Generator(torch._C.Generator, metaclass=_AnyGenerator):
    pass
