"""The memory behind a kernel's pointers.

A tensor's address on the device is its `data_ptr()`, and a kernel may touch all of its storage.
"""

import gc
import sys
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from emu.arrays import AnyArray, is_tensor
from emu.errors import EmuError
from emu.isa import specs
from emu.isa.formats import dtype_named
from emu.simt.placement import ArrayPointer, BareAddress

DTYPES: dict[str, str] = specs.read("machines")["parameter_types"]["triton"]


@dataclass(frozen=True, eq=False)
class TensorPointer(ArrayPointer):
    """Its memory is bytes, since numpy's further types take long to import."""

    dtype: str = "uint8"
    storage: Any = None


@dataclass
class PlacedArray:
    """A numpy array, with all that Triton asks of a tensor."""

    pointer: ArrayPointer
    dtype: str
    address: int = 0

    def data_ptr(self) -> int:
        return self.address

    def ptr_range(self) -> int:
        """Where it is small, Triton's AMD back end takes every offset to be positive."""
        return 2**63 if self.pointer.offset else self.pointer.memory.nbytes


def pointer_to(name: str, value: Any) -> ArrayPointer | BareAddress | None:
    """What Triton's launcher takes for a pointer."""
    if isinstance(value, PlacedArray):
        return value.pointer
    if value is None or isinstance(value, int):
        return BareAddress(value % 2**64) if value else None
    if not hasattr(value, "data_ptr"):
        raise EmuError(f"{name} is a pointer, but it got {type(value).__name__}. Pass a tensor.")
    tensor = value
    while not is_tensor(tensor) and hasattr(tensor, "base"):  # As from triton.reinterpret.
        tensor = tensor.base
    if not is_tensor(tensor):
        return pointer_to(name, value.data_ptr())
    with sys.modules["torch"]._C.DisableTorchFunction():
        if tensor.device.type != "cpu":
            raise EmuError(f"{name} is a tensor on {tensor.device}. Pass tensor.cpu().")
        if tensor.is_neg() or tensor.is_conj():
            raise EmuError(
                f"{name} is a conjugate or negative view, whose memory does not hold its values. "
                "Pass tensor.resolve_conj().resolve_neg()."
            )
        storage, address = tensor.untyped_storage(), value.data_ptr()  # An empty one's is 0.
        return _pointer(storage, address - storage.data_ptr(), tensor.dtype) if address else None


def live_tensors() -> list[ArrayPointer]:
    """The storage of every tensor in the process, for a kernel that makes pointers of integers."""
    if not (torch := sys.modules.get("torch")):
        return []
    kinds, found = {torch.Tensor, torch.nn.Parameter}, {}
    with torch._C.DisableTorchFunction():
        for tensor in [x for x in gc.get_objects() if type(x) in kinds]:
            with suppress(RuntimeError):  # Sparse and wrapped tensors have no storage of their own.
                if tensor.is_cpu and (storage := tensor.untyped_storage()).data_ptr():
                    found[storage] = tensor.dtype
    return [_pointer(storage, 0, dtype) for storage, dtype in found.items()]


def _pointer(storage: Any, offset: int, dtype: Any) -> TensorPointer:
    """Unlike `Tensor.numpy`, this leaves the storage resizable."""
    interface = {
        "data": (storage.data_ptr(), False),
        "shape": (storage.nbytes(),),
        "typestr": "|u1",
    }
    memory = np.asarray(SimpleNamespace(__array_interface__=interface, storage=storage))
    return TensorPointer(memory, offset, True, str(dtype).removeprefix("torch."), storage)


def elements(pointer: ArrayPointer) -> AnyArray:
    """All of its memory, as the numbers that it holds where numpy has their type."""
    memory = pointer.memory.reshape(-1)
    if isinstance(pointer, TensorPointer) and pointer.dtype in DTYPES.values():
        dtype = dtype_named(pointer.dtype)
        return memory if memory.size % dtype.itemsize else memory.view(dtype)
    return memory
