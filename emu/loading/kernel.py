"""Hands a kernel's text to its front end."""

import hashlib
import re
from collections.abc import Callable
from typing import TypeVar

from emu.errors import EmuError
from emu.jit.cache import memoised
from emu.simt.executable import without_gc
from emu.simt.parameters import TritonFacts
from emu.simt.program import KernelProgram

Program = TypeVar("Program", bound=KernelProgram)
_INCLUDES = re.compile(r'^[^;/\n]*?(?:\.inc(?:lude|bin)|#[ \t]*include)[ \t]*["<]', re.M)
_PTX = re.compile(r"(?:^|\*/)[ \t]*\.(?:version\s+\d+\.\d|target\s+sm_)", re.M)


def load(
    text: str, name: str | None, target: str | None, triton: TritonFacts | None, includes: str = ""
) -> KernelProgram:
    def read() -> KernelProgram:
        if _PTX.search(text):
            from emu.ptx.kernel import PtxKernel

            return PtxKernel(text, name, target, triton)
        if "amd" not in text + listing:
            raise EmuError(
                "This holds no kernel: it has neither PTX's .target nor AMD's .amdhsa_kernel. Pass a "
                "compiler's whole output, such as that of nvcc -ptx. Load a plain function with "
                "emu.load_function, and run bare AMD instructions on an emu.Wave."
            )
        from emu.amd.loader.descriptor import read_kernel

        return read_kernel(text, name, target, triton, listing)

    listing = with_included_files(text, target, includes)
    return cached_program(text, f"{name, target, triton} {listing}", read)


def cached_program(text: str, key: str, read: Callable[[], Program]) -> Program:
    """The cache spares a later process the decoding, and importing the decoder."""
    digest = hashlib.sha256(f"{key} {text}".encode(errors="surrogatepass")).hexdigest()
    with without_gc():
        program = memoised(digest, read)
    program.text, program.digest = text, digest
    return program


def with_included_files(text: str, target: str | None, folder: str) -> str:
    """The listing of text that includes files, which may have changed since it was cached."""
    may_include = ("include" in text and ".amd" in text) or ".inc" in text
    if not may_include or _PTX.search(text) or not _INCLUDES.search(text):
        return ""
    from emu.amd.loader.assembler import assemble

    return assemble(text, target, folder)
