"""What a compiled Triton kernel knows beyond its assembly."""

from typing import Any

from emu.errors import EmuError
from emu.simt.parameters import TritonFacts


def is_compiled(source: object) -> bool:
    return hasattr(source, "asm") and hasattr(source, "metadata")


def unpack(compiled: Any) -> tuple[str, TritonFacts]:
    """Its assembly, and the rest."""
    if not (text := compiled.asm.get("amdgcn") or compiled.asm.get("ptx")):
        raise EmuError("This Triton kernel is compiled for neither an AMD nor an NVIDIA target.")
    signature = _signature(getattr(compiled, "src", None))
    return text, TritonFacts(compiled.metadata.shared, signature)


def _signature(source: Any) -> tuple[tuple[str, str], ...]:
    """Empty for a kernel from IR, and for one with tuples or descriptors, which take several places."""
    names = getattr(getattr(source, "fn", None), "arg_names", ())
    types = [
        (x, source.signature.get(x)) for n, x in enumerate(names) if (n,) not in source.constants
    ]
    if not all(isinstance(type, str) and "<" not in type for _, type in types):
        return ()
    return tuple((name, type) for name, type in types if type != "constexpr")
