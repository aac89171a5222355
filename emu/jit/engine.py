"""Turns a function's IR into an address that can be called, at most once per key."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache

import llvmlite.binding as llvm

from emu.jit import cache as code_cache
from emu.jit.cpu import Cpu, chosen_cpu, compiling
from emu.jit.mode import in_default_mode

ENTRY = "entry"

ModuleMaker = Callable[[Cpu], llvm.ModuleRef]

_addresses: dict[str, int] = {}
_libraries: list[llvm.ResourceTracker] = []
_numbers = itertools.count()  # A library's name is taken even if it fails to link.


def symbol(number: int) -> str:
    """The name of a module's first function, its second, and so on."""
    return f"{ENTRY}{number or ''}"


def native(key: str, generate: ModuleMaker) -> int:
    """The address of the function `ENTRY` in the optimised module that `generate` makes.

    `key` must name everything that the code depends on, besides the package's source and the CPU.
    """
    with compiling:
        return find(key) or compile_module([key], generate)[0]


def find(*keys: str) -> int | None:
    """The address of a function that has been compiled under any of the keys, the first by preference."""
    names = [code_cache.name_of(key) for key in keys]
    with compiling:
        if address := next(filter(None, map(_addresses.get, names)), None):
            return address
        for name in names:
            if stored := code_cache.load_code(name):
                _link(*stored)
                return _addresses[name]
    return None


def compile_module(keys: Sequence[str], generate: ModuleMaker, quick: bool = False) -> list[int]:
    """The addresses of a module's functions, for each of which there is a key."""
    names = [code_cache.name_of(key) for key in keys]
    with compiling:
        code = compile_for(chosen_cpu().quickly if quick else chosen_cpu(), generate)
        code_cache.store_code(names, code)
        _link(names, code)
    return [_addresses[name] for name in names]


@in_default_mode
def compile_for(cpu: Cpu, generate: ModuleMaker) -> bytes:
    """An object file. Python, numpy and LLVM all work out constants in the thread's mode."""
    with compiling:
        return cpu.emit_object(generate(cpu))


def _link(names: Sequence[str], code: bytes) -> None:
    # ORC raises on a symbol that nothing defines, where MCJIT would end the process.
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for number in range(len(names)):
        builder.export_symbol(symbol(number))
    _libraries.append(library := builder.link(_linker(), f"emu{next(_numbers)}"))
    _addresses.update((name, int(library[symbol(n)])) for n, name in enumerate(names))


@cache
def _linker() -> llvm.LLJIT:
    return llvm.create_lljit_compiler(chosen_cpu().machine())
