"""The same microkernels as WebAssembly, run under wasmtime on panels that numpy packs."""

import atexit
import math
import os
import warnings
from functools import cache
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from emu.arrays import AnyArray
from emu.errors import EmuError, EmuWarning, one_of, shorten
from emu.gemm.catalogue import Microkernel
from emu.gemm.elements import FactorType, dtype_of
from emu.gemm.microkernel import MicrokernelCall, Shape, multiply
from emu.gemm.multiply_add import MultiplyAdd
from emu.gemm.packed import matrix_shape
from emu.gemm.reading import DONE
from emu.jit.cpu import Cpu, compiling
from emu.jit.engine import ENTRY, compile_for
from emu.jit.flow import loop
from emu.jit.memory import CACHE_LINE, Pointer, round_up
from emu.jit.routines import generator
from emu.jit.vector import F32, I8, I16, I32, I64, Vec

_PAGE = 1 << 16  # The first one is the stack.
_MOST_BYTES = 1 << 31
_BLOCK_BYTES, _BLOCK_SIDE = 1 << 19, 256

_FLOAT_MADDS = {
    "simd128": MultiplyAdd("muladd", F32, F32),
    "relaxed": MultiplyAdd("relaxed-fma", F32, F32),
}
_KERNELS = {
    "f32": [
        Microkernel(f"wasm-{rows}x{columns}-{name}", rows, columns, 4, False, madd)
        for rows, columns in ((8, 8), (16, 1), (32, 1))
        for name, madd in _FLOAT_MADDS.items()
    ],
    "int8": [
        Microkernel("wasm-4x4-scalar", 4, 4, 1, False, MultiplyAdd("widening", I32, I32)),
        Microkernel("wasm-4x4-widening", 4, 4, 4, False, MultiplyAdd("widening", I16, I32)),
        Microkernel("wasm-4x4-relaxed", 4, 4, 4, False, MultiplyAdd("relaxed-dot", I8, I32)),
    ],
}


def is_installed() -> bool:
    return find_spec("wasmtime") is not None


def wasm_kernels(element: FactorType) -> dict[str, Microkernel]:
    return {kernel.name: kernel for kernel in _KERNELS.get(element.family, ())}


def choose(name: str, element: FactorType, a: AnyArray, b: AnyArray) -> Microkernel:
    """The name "wasm" leaves the choice open, among kernels that every engine computes exactly."""
    known = wasm_kernels(element)
    if not known:
        raise EmuError(f"The wasm kernels take float32, int8 and uint8, not {element.dtype_name}.")
    if name != "wasm" and name not in known:
        choices = one_of(["wasm", *known])
        raise EmuError(f"There is no kernel {shorten(name)!r} for {element.name}. Use {choices}.")
    if element.family == "f32":
        tile = "16x1" if matrix_shape(b)[1] == 1 else "8x8"
        return known.get(name) or known[f"wasm-{tile}-simd128"]
    a_fits, b_fits = a.max(initial=0) <= 127, fits_seven_bits(b)
    kernel = known.get(name) or known[f"wasm-4x4-{'relaxed' if a_fits and b_fits else 'widening'}"]
    if kernel.madd.name == "relaxed-dot" and not a_fits:
        raise EmuError(f"{name} takes signed bytes as A, but A exceeds 127. Use kernel='wasm'.")
    if kernel.madd.name == "relaxed-dot" and not b_fits:
        message = f"B has values outside 0 to 127, so the result of {name} depends on the engine."
        warnings.warn(f"{message} Use kernel='wasm'.", EmuWarning, stacklevel=6)
    return kernel


def fits_seven_bits(b: AnyArray) -> bool:
    return bool(b.min(initial=0) >= 0 and b.max(initial=0) <= 127)


def multiply_all(kernel: Microkernel, a: AnyArray, b: AnyArray, c: AnyArray) -> None:
    """Batch axes broadcast to C's. The module's memory holds one block of C and its factors."""
    a, b = (np.broadcast_to(x, c.shape[:-2] + x.shape[-2:]) for x in (a, b))
    (m, k), n = a.shape[-2:], b.shape[-1]
    height, width = min(m, _BLOCK_SIDE), min(n, _BLOCK_SIDE)
    lines = max(height, width, kernel.rows)
    depth = math.ceil(k / math.ceil(k * lines * kernel.madd.factor.size / _BLOCK_BYTES))
    instance = Instance(kernel, height, width, depth)
    blocks = (
        [slice(start, start + size) for start in range(0, length, size)]
        for length, size in ((n, width), (k, depth), (m, height))
    )
    for item, columns, ks, rows in product(np.ndindex(c.shape[:-2]), *blocks):
        instance.load(a[*item, rows, ks], None if rows.start else b[*item, ks, columns])
        instance.run()
        if ks.start:
            c[*item, rows, columns] += instance.result()
        else:
            c[*item, rows, columns] = instance.result()


class Instance:
    """A module with memory for a product of up to m x n x k. Runs take its `copies` in turn.

    It has a store of its own, which only one thread may use at a time.
    """

    def __init__(self, kernel: Microkernel, m: int, n: int, k: int, copies: int = 1) -> None:
        self._transposed = kernel.columns < kernel.lanes  # A GEMV kernel's lanes hold rows.
        self._tile = rows, columns = sorted((kernel.rows, kernel.columns))
        madd, self._shape = kernel.madd, [m, n]
        m, n, k = map(round_up, (*self._oriented(m, n), k), (rows, columns, madd.width))
        a_start = _PAGE + round_up(m * n * madd.total.size, CACHE_LINE)
        a_bytes, b_bytes = (round_up(x * k * madd.factor.size, CACHE_LINE) for x in (m, n))
        gap = a_bytes + b_bytes
        if a_start + copies * gap >= _MOST_BYTES:
            raise EmuError("The product does not fit WebAssembly's memory. Use a native kernel.")

        shape = Shape(madd, rows, columns // kernel.lanes, kernel.lanes, is_dot=False)
        self._store, self._entry, memory = _instantiate(shape, a_start + copies * gap)
        space = np.ndarray((copies, gap), np.uint8, memory, a_start).view(dtype_of(madd.factor))
        panels = space[:, a_bytes // space.itemsize :][:, : n * k]
        # Each is [copies, panels, lines of a panel, words, factors of a word].
        self._sides = self._oriented(
            space[:, : m * k].reshape(copies, m, 1, -1, madd.width),
            panels.reshape(copies, n // columns, -1, columns, madd.width).swapaxes(2, 3),
        )
        self._c = np.ndarray((m * n,), dtype_of(madd.total), memory, _PAGE)
        self._starts, self._rest = (a_start, a_start + a_bytes, _PAGE), (k, gap, copies)
        self._copies, self._turn = copies, 0

    def load(self, a: AnyArray, b: AnyArray | None) -> None:
        """Without `b`, the last one stays."""
        for side, lines in enumerate([a] if b is None else [a, b.T]):
            _, _, panel, words, width = (target := self._sides[side]).shape
            self._shape[side], count = len(lines), -(-len(lines) // panel)
            if lines.shape != (count * panel, words * width):
                padded = np.zeros((count * panel, words * width), lines.dtype)
                padded[: len(lines), : lines.shape[1]] = lines
                lines = padded
            target[:, :count] = lines.reshape(count, panel, words, width)

    def run(self, passes: int = 1) -> None:
        """The passes are a loop inside the module, so that timing them times no Python."""
        turns = self._turn, self._turn + passes
        self._entry(self._store, *self._starts, *self._padded_shape(), *self._rest, *turns)
        self._turn = turns[1] % self._copies

    def result(self) -> AnyArray:
        m, n = self._padded_shape()
        c = self._c[: m * n].reshape(m, n)
        return (c.T if self._transposed else c)[: self._shape[0], : self._shape[1]].copy()

    def _padded_shape(self) -> list[int]:
        return list(map(round_up, self._oriented(*self._shape), self._tile))

    def _oriented(self, first: Any, second: Any) -> tuple[Any, Any]:
        return (second, first) if self._transposed else (first, second)


class _Padded(NamedTuple):
    a: Pointer
    b: Pointer
    c: Pointer
    m: Vec
    n: Vec
    k: Vec
    gap: Vec
    copies: Vec
    first_turn: Vec
    stop_turn: Vec


def _tiles(shape: Shape, call: _Padded) -> int:
    columns, word = shape.vectors * shape.lanes, shape.madd.total.size
    pitch = call.k * shape.madd.factor.size
    for turn in loop(call.stop_turn, call.first_turn):
        a, b = (x + turn % call.copies * call.gap for x in (call.a, call.b))
        for column in loop(call.n, step=columns):
            for row in loop(call.m, step=shape.rows):
                tile = MicrokernelCall(
                    a=a + row * pitch,
                    b=b + column * pitch,
                    c=call.c + (row * call.n + column) * word,
                    a_stride=pitch,
                    b_stride=I64(columns * word),
                    depth=call.k,
                    c_row_stride=call.n * word,
                    columns=I64(columns),
                    accumulate=I64(0),
                    c_column_stride=I64(word),
                    rows=I64(shape.rows),
                )
                multiply(shape, tile)
    return DONE


def _module_bytes(shape: Shape) -> bytes:
    """It uses no proposal that its multiply-add does not need."""
    features = ["+simd128"] if shape.lanes > 1 else []
    if "relaxed" in shape.madd.name:
        features.append("+relaxed-simd")
    cpu = Cpu("wasm32-unknown-unknown", "generic", ",".join(features))
    return compile_for(cpu, generator(_tiles, shape))


@cache
def _module(shape: Shape, process: int) -> tuple[Any, Any]:
    """A forked child makes its own, since a thread of its parent may have held the engine's locks."""
    import wasmtime

    config = wasmtime.Config()
    config.parallel_compilation = False  # A forked child would wait for its parent's threads.
    engine = wasmtime.Engine(config)
    return engine, wasmtime.Module(engine, _module_bytes(shape))


atexit.register(_module.cache_clear)  # Later, wasmtime could no longer free them.


def _instantiate(shape: Shape, size: int) -> tuple[Any, Any, Any]:
    """A store, the module's function, and a view of its memory that lasts as long as the store.

    An object file runs without a linker, given the memory and stack pointer that it imports.
    """
    if not is_installed():
        raise EmuError("The wasm kernels need wasmtime. Run: pip install wasmtime")
    import wasmtime

    with compiling:  # wasmtime lists all code under one lock, so a fork must wait for it too.
        engine, module = _module(shape, os.getpid())
    store, linker, pages = wasmtime.Store(engine), wasmtime.Linker(engine), -(-size // _PAGE)
    try:  # It cannot grow, which could move it from under the view.
        memory = wasmtime.Memory(store, wasmtime.MemoryType(wasmtime.Limits(pages, pages)))
    except wasmtime.WasmtimeError:
        raise EmuError(
            "wasmtime could not reserve its 4 GB of addresses. Raise ulimit -v, or use a native kernel."
        ) from None
    top = wasmtime.Global(store, wasmtime.GlobalType(wasmtime.ValType.i32(), True), _PAGE)
    linker.define(store, "env", "__linear_memory", memory)
    linker.define(store, "env", "__stack_pointer", top)
    entry = linker.instantiate(store, module).exports(store)[ENTRY]
    return store, entry, memory.get_buffer_ptr(store)
