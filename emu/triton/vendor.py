"""All that the driver and the stand-in for torch need to know of a GPU's vendor."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

from emu.isa.targets import Target
from emu.simt.placement import ArrayPointer


class Vendor(ABC):
    """`backend` and `arch` are as in Triton's `GPUTarget`, and `versions` as in `torch.version`.

    `shared_bytes`, `registers` and `block` are the most that one workgroup can have, and `product` is
    the target's row of `isa_specs/devices.toml`.
    """

    backend: str
    arch: int | str
    capability: tuple[int, int]
    versions: dict[str, str | None]
    shared_bytes: int
    registers: int
    block: int

    def __init__(self, target: Target) -> None:
        self.target, self.product = target, SimpleNamespace(**target.device)

    @abstractmethod
    def quick_compiler(self) -> AbstractContextManager[None]:
        """Spares Triton's compiler the work whose output emu does not need."""

    @abstractmethod
    def register_use(self, asm: dict[str, Any]) -> tuple[int, int]:
        """A thread's registers, and the words that it spills."""

    @abstractmethod
    def encode_descriptor(
        self, descriptor: Any, base: ArrayPointer, layout: dict[str, Any], waves: int
    ) -> Any:
        """A host-side `TensorDescriptor` as a kernel's argument. `layout` is from the compiler."""
