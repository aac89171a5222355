"""Whole matrix products: on the CPU's own arithmetic, or with a GPU instruction's bits."""

import numpy as np
from numpy.typing import ArrayLike

from emu import checks
from emu.api.casts import convert
from emu.api.instruction import Instruction
from emu.api.like import chainable, form_like, multiply_like
from emu.api.product import Array, Product, as_factor, strips
from emu.arrays import as_numpy, within_memory
from emu.errors import EmuError
from emu.gemm import wasm
from emu.gemm.catalogue import Microkernel, default_microkernel, find_microkernel
from emu.gemm.choices import prefers_blas
from emu.gemm.elements import Element, check_pair, find_element
from emu.gemm.packed import Packed, matrix_shape, unwrap
from emu.gemm.panels import Panels
from emu.gemm.plain import plan_product
from emu.gemm.reading import DONE
from emu.gemm.shortcut import Outcome, with_shortcut
from emu.isa.formats import number_format
from emu.jit.mode import in_default_mode
from emu.matrix.path import scalar_forced


@with_shortcut
@in_default_mode
@within_memory
def matmul(
    a: ArrayLike,
    b: ArrayLike | Packed,
    out: Array | None = None,
    threads: int | None = None,
    *,
    kernel: str | None = None,
    like: Instruction | str | None = None,
    k_order: ArrayLike | None = None,
    c: ArrayLike | None = None,
) -> Outcome:
    """c + a @ b, with numpy's rules for shapes. Narrow floats give f32, and integers i32.

    `threads` is an upper limit, by default every core. `kernel` is a name from `emu.gemm.kernels`.

    `like` is an instruction, or a target, which means its dense form of largest K for these types.
    The result then has the bits of that instruction chained over k. `k_order` says which k goes
    into each of its positions: a permutation, or "triton" or "iree" for those compilers' order.
    """
    array, panels = unwrap(b)
    factors, threads = (as_factor("A", a), as_factor("B", array)), checks.thread_limit(threads)
    given_out, out, c = out, as_numpy("out", out, in_place=True), as_numpy("C", c)
    if like is not None:
        if panels or kernel is not None:
            raise EmuError(
                "like= runs the instruction's own kernel. Pass B as an array, and no kernel."
            )
        form = chainable(form_like(like, *(x.dtype for x in factors)))
        return multiply_like(form, k_order, factors, c, out, threads).outcome(given_out)
    if k_order is not None:
        raise EmuError("k_order is an order within a GPU instruction. Name one with like=.")
    if parts := strips(*factors, c, out, _keeps_c(factors[0], kernel)):
        for rows, columns, start, target in parts:
            _multiply((rows, columns), panels, start, target, threads, kernel).outcome(target)
        return Outcome(given_out, {}, None)
    return _multiply(factors, panels, c, out, threads, kernel).outcome(given_out)


@with_shortcut
@in_default_mode
@within_memory
def syrk(
    a: ArrayLike, out: Array | None = None, threads: int | None = None, *, kernel: str | None = None
) -> Outcome:
    """a @ a.T over the last two axes, for about half of the work. It fills both triangles."""
    rows, threads = as_factor("A", a), checks.thread_limit(threads)
    factors = rows, rows.mT if rows.ndim > 1 else rows
    target = as_numpy("out", out, in_place=True)
    return _multiply(factors, None, None, target, threads, kernel, symmetric=True).outcome(out)


def pack(b: ArrayLike, *, kernel: str | None = None) -> Packed:
    """A copy of B that `matmul` need not pack again, for the default microkernel or a named one."""
    array = as_factor("B", b)
    element = find_element("B", array.dtype)
    if kernel is not None and checks.text("kernel", kernel).startswith(("wasm", "blas")):
        raise EmuError(f"The kernel {kernel} packs for itself. Pass B to emu.matmul as an array.")
    k, n = matrix_shape(array)
    return Packed(array, element, _named(element, kernel) or default_microkernel(element, n, k))


def _named(element: Element, kernel: str | None) -> Microkernel | None:
    """The scalar reference works on the default's panels."""
    return None if kernel in (None, "scalar") else find_microkernel(element, str(kernel))


def _keeps_c(a: Array, kernel: str | None) -> bool:
    """BLAS and wasm add C last, and a bf16 product starts again if it meets tiny values."""
    return str(kernel).startswith(("blas", "wasm")) or find_element("A", a.dtype).name == "bf16"


def _multiply(
    factors: tuple[Array, Array],
    panels: Panels | None,
    c: ArrayLike | None,
    out: Array | None,
    threads: int | None,
    kernel: str | None,
    symmetric: bool = False,
) -> Product:
    a, b = factors
    elements = find_element("A", a.dtype), panels.element if panels else find_element("B", b.dtype)
    check_pair(*elements)
    name = "" if kernel is None else checks.text("kernel", kernel)
    if panels and name not in ("", "scalar", panels.kernel.name):
        raise EmuError(
            f"B is packed for {panels.kernel.name}, not {name}. Leave kernel= out, or pass an array."
        )
    total = elements[0].total
    start = None if c is None else convert("C", c, number_format(f"{total.kind}{total.bits}"))
    product = Product(a, b, elements[0].total_dtype, out, start, symmetric, _keeps_c(a, kernel))
    scalar = scalar_forced.get() or name == "scalar"
    if name == "blas" and elements[0].code.kind != "f":
        raise EmuError(f"BLAS takes float32 and float64, not {a.dtype}. Leave kernel= out.")
    in_wasm = wasm.choose(name, elements[0], a, b) if name.startswith("wasm") else None
    chosen = panels or (None if in_wasm or name == "blas" else _named(elements[1], kernel))
    if product.is_trivial():
        return product

    problem = product.problem()
    is_open = kernel is None and panels is None and threads is None and c is None
    if not scalar and (name == "blas" or (is_open and prefers_blas(problem, elements[0]))):
        with np.errstate(all="ignore"):
            np.matmul(product.a, product.b, out=product.d)
            product.add_c()
    elif not scalar and in_wasm:
        wasm.multiply_all(in_wasm, product.a, product.b, product.d)
        product.add_c()
    elif product.run(plan_product(problem, elements, chosen, scalar), threads) != DONE:
        product.run(plan_product(problem, elements, chosen, scalar, keep_subnormals=True), threads)
        product.repeatable = False  # The next values may suit the faster plan.
    return product
