"""Turns whatever a compiler produced into assembly text."""

import os
import re
from typing import Any, TypeGuard

from emu.errors import EmuError, shorten
from emu.isa.syntax import MAX_TEXT_LENGTH, plain_text
from emu.simt.parameters import TritonFacts

_MLIR_STRING = re.compile(r'\bassembly = "([^"]*)"')
_LLVM_IR = re.compile(r"^[ \t]*define\s[^\n@]*@", re.M)


def assembly_of(source: Any, target: str | None) -> tuple[str, TritonFacts | None]:
    """With what a compiled Triton kernel knows beyond its assembly."""
    if hasattr(source, "asm") and hasattr(source, "metadata"):
        if not (text := source.asm.get("amdgcn") or source.asm.get("ptx")):
            raise EmuError(
                "This Triton kernel is compiled for neither an AMD nor an NVIDIA target."
            )
        return text, TritonFacts(source.metadata.shared, _signature(getattr(source, "src", None)))
    if is_ir(text := text_of(source, target)):
        from emu.loading.llvm_ir import machine_of, run_child

        text = run_child(text, *machine_of(text, target))
    return text, None


def _signature(source: Any) -> tuple[tuple[str, str], ...]:
    """Empty for a kernel from IR, and for one with tuples or descriptors, which take several places."""
    names = getattr(getattr(source, "fn", None), "arg_names", ())
    types = [
        (x, source.signature.get(x)) for n, x in enumerate(names) if (n,) not in source.constants
    ]
    if not all(isinstance(type, str) and "<" not in type for _, type in types):
        return ()
    return tuple((name, type) for name, type in types if type != "constexpr")


def is_ir(text: str) -> bool:
    return bool(_LLVM_IR.search(text))


def text_of(source: object, target: str | None) -> str:
    """Assembly or LLVM IR. `source` is text of several lines, a path, or a file's bytes."""
    if _is_path(source):
        source = _read(source)
    if isinstance(source, bytes | bytearray | memoryview):
        source = _decoded(bytes(source), target)
    if not isinstance(source, str):
        raise EmuError(
            "A kernel comes from a path, assembly, LLVM IR, a code object or a compiled Triton "
            f"kernel, not from {type(source).__name__}."
        )
    text = plain_text(source)
    if embedded := _MLIR_STRING.findall(text):
        if len(embedded) > 1:
            raise EmuError("This MLIR holds several GPU objects. Pass one.")
        return re.sub(
            r"\\(\\|[0-9A-F]{2})",
            lambda x: x[1] if x[1] == "\\" else chr(int(x[1], 16)),
            embedded[0],
        )
    return text


def folder_of(source: object) -> str:
    """Where the files that it includes lie."""
    return os.path.abspath(os.path.dirname(os.fsdecode(source)) if _is_path(source) else "")


def _is_path(source: object) -> TypeGuard["str | os.PathLike[str]"]:
    return isinstance(source, os.PathLike) or (
        isinstance(source, str) and "\n" not in source and "\r" not in source
    )


def _read(path: "str | os.PathLike[str]") -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_TEXT_LENGTH + 1)
    except (OSError, ValueError) as error:
        raise EmuError(
            f"Cannot read the kernel {shorten(path)!r}: {getattr(error, 'strerror', error)}."
        ) from None


def _decoded(content: bytes, target: str | None) -> str:
    if len(content) > MAX_TEXT_LENGTH:
        raise EmuError(
            f"The kernel's file is over the limit of {MAX_TEXT_LENGTH:,} bytes. Split it."
        )
    if content.startswith((b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB")):
        from emu.amd.loader.code_object import unbundle

        content = unbundle(content, target)
    if content.startswith(b"\x7fELF"):
        from emu.amd.loader.code_object import disassemble

        return disassemble(content)
    if content.startswith(b"BC\xc0\xde"):
        raise EmuError("This is bitcode. Compile with --cuda-device-only -S, or run llvm-dis.")
    if b"\0" in content:
        raise EmuError(
            "The kernel's file is neither a code object nor UTF-8 text. Save it as UTF-8."
        )
    return content.decode("utf-8-sig", "replace")
