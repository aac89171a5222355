"""What a compiled Triton kernel knows beyond its assembly."""

from typing import Any, NamedTuple

from emu.amd.loader.metadata import Parameter
from emu.errors import EmuError

SCRATCH_POINTERS = 2  # Triton adds them after the kernel's own arguments.


class TritonFacts(NamedTuple):
    """Its dynamic LDS, and the name and type of each parameter that is no constant."""

    lds: int
    signature: tuple[tuple[str, str], ...]

    def describe(self, parameters: list[Parameter]) -> list[Parameter]:
        """With their names and types, where each of the signature's is one of them."""
        if len(self.signature) != len(parameters) - SCRATCH_POINTERS:
            return parameters
        pairs = zip(parameters, self.signature, strict=False)
        own = [x._replace(name=name, type_name=type) for x, (name, type) in pairs]
        return own + parameters[len(own) :]


def is_compiled(source: object) -> bool:
    return hasattr(source, "asm") and hasattr(source, "metadata")


def unpack(compiled: Any) -> tuple[str, TritonFacts]:
    """Its assembly, and the rest."""
    if "amdgcn" not in compiled.asm:
        raise EmuError(
            "This Triton kernel is not compiled for an AMD target, and whole kernels run for those only."
        )
    signature = _signature(getattr(compiled, "src", None))
    return compiled.asm["amdgcn"], TritonFacts(compiled.metadata.shared, signature)


def _signature(source: Any) -> tuple[tuple[str, str], ...]:
    """Empty for a kernel from IR, and for one with tuples or descriptors, which take several places."""
    names = getattr(getattr(source, "fn", None), "arg_names", ())
    types = [
        (x, source.signature.get(x)) for n, x in enumerate(names) if (n,) not in source.constants
    ]
    if not all(isinstance(type, str) and "<" not in type for _, type in types):
        return ()
    return tuple((name, type) for name, type in types if type != "constexpr")
