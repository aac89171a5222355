"""Turns a function's IR into an address that can be called, at most once per key."""

import os
import threading
from collections.abc import Callable
from functools import cache

import llvmlite.binding as llvm

from emu.jit import cache as code_cache
from emu.jit.cpu import Cpu, chosen_cpu

ENTRY = "entry"

Generator = Callable[[Cpu], llvm.ModuleRef]

_lock = threading.RLock()
_libraries: dict[str, llvm.ResourceTracker] = {}

if hasattr(os, "register_at_fork"):  # A child must not inherit a half-finished compilation.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def native(key: str, generate: Generator) -> int:
    """The address of the function `ENTRY` in the optimised module that `generate` makes.

    `key` must name everything that the code depends on, besides the package's source and the CPU.
    """
    with _lock:
        if key not in _libraries:
            code = code_cache.load(key)
            if code is None:
                cpu = chosen_cpu()
                code = cpu.emit_object(generate(cpu))
                code_cache.store(key, code)
            # ORC raises on a symbol that nothing defines, where MCJIT would end the process.
            library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            _libraries[key] = library.export_symbol(ENTRY).link(_linker(), f"emu{len(_libraries)}")
        return int(_libraries[key][ENTRY])


@cache
def _linker() -> llvm.LLJIT:
    return llvm.create_lljit_compiler(chosen_cpu().machine())
