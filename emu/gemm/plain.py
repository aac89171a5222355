"""Plans a product on the CPU's own arithmetic: which kernel, and what is packed."""

import math
from functools import lru_cache

from emu.gemm.catalogue import Microkernel, default_microkernel, tallest_tile
from emu.gemm.compiling import routine
from emu.gemm.driver import Side
from emu.gemm.elements import Element
from emu.gemm.microkernel import Shape, multiply, multiply_lines, multiply_scalars
from emu.gemm.packing import Packer, mirror, pack
from emu.gemm.panels import Panels, adjacent, panels_for, signed_step
from emu.gemm.plan import Plan, round_up, unpacked_side
from emu.gemm.problem import Operand, Problem
from emu.gemm.reading import Source
from emu.gemm.steps import Step
from emu.jit.cpu import chosen_cpu

_BLAS_DOT_LENGTH = 2**18
_BLAS_MULTIPLY_ADDS = 2**24
_SPAN_BYTES = 12 * 1024
_NARROW_ROW_BYTES = 512
_CACHED_BYTES = 1 << 23  # So small a B can be read in narrow columns with no wait for memory.
_UNCACHED_DEPTH = 64  # A larger one is read along its rows, so many at a time.
_SCATTER_COST = 24  # Writing one output of a transposed C costs as much as packing so many factors.
_FEW_LINES = 6  # With no more of one operand, packing the other costs more than it saves.


@lru_cache(maxsize=256)
def plan_product(
    problem: Problem,
    elements: tuple[Element, Element],
    chosen: Microkernel | Panels | None,
    scalar: bool,
    keep_subnormals: bool = False,
) -> Plan:
    """`chosen` is the user's kernel, or the layout of a B that is already packed."""
    if chosen is None and _is_better_transposed(problem, elements):
        problem, elements = problem.transposed(), elements[::-1]
    a, b = elements
    kernel, streams_b = _choose(problem, b, chosen)
    if keep_subnormals:
        kernel = kernel.keeping_subnormals()
    is_uncached = streams_b and problem.b.lines * problem.k * b.code.size > _CACHED_BYTES
    prefetches = is_uncached or (streams_b and kernel.rows > _FEW_LINES and _aliases(problem.b))
    panels = panels_for(kernel, b, problem.b.lines, _UNCACHED_DEPTH if is_uncached else problem.k)
    streams_b &= not scalar  # It packs B, but in the same blocks.
    step = signed_step(kernel.step, a, b)
    time = _nanoseconds(problem, kernel, b, scalar)
    if _is_dot_product(problem, a) and kernel.along_k and not (chosen or scalar or step.flip):
        dot = routine(multiply_lines, step, (Source(a), Source(b)))
        row, column = (unpacked_side(x, 1, problem.k, panels.depth) for x in (problem.a, problem.b))
        return Plan(problem, (row, column), problem.k, lambda *_: dot, time)
    if flips_b := streams_b and step.flip:  # Only packing could find B's excess, but A's is cheap.
        step = step.with_b_flipped()

    source, streams_a = Source(a, step.flip), not scalar and _can_stream_a(problem, kernel, step, a)
    side_a = unpacked_side(problem.a, kernel.rows, panels.depth, problem.a.line_stride)
    side_a = side_a._replace(span=_span(problem, panels))
    if not streams_a:
        side_a = _packed_a(side_a, Packer(source, step, adjacent(problem.a, a)), panels)
    together = 1 if streams_b or scalar else kernel.panels_at_once(problem.a.lines)
    side_b = unpacked_side(problem.b, together * kernel.columns, panels.depth, problem.b.k_stride)
    if not streams_b:
        side_b = _packed_b(side_b, problem.b, panels, prepacked=isinstance(chosen, Panels))
    panel = kernel.columns if together > 1 else 0
    if panel:
        side_b = side_b._replace(stride=panel * panels.pitch)
    unpacked = source if streams_a and kernel.along_k else None
    if streams_b:
        unpacked = Source(b, flips_b)
    scattered = problem.b.c_stride != step.total.size

    def kernel_for(rows: int, columns: int) -> int:
        if scalar:
            return routine(multiply_scalars, step, kernel.along_k)
        vectors = columns if kernel.along_k else -(-columns // kernel.lanes)
        tile = step, rows, vectors, kernel.lanes, kernel.along_k
        return routine(multiply, Shape(*tile, unpacked, scattered, prefetches, panel))

    symmetry = (routine(mirror, step.total), kernel.lanes) if problem.symmetric else (0, 1)
    return Plan(problem, (side_a, side_b), panels.depth, kernel_for, time, symmetry)


def prefers_blas(problem: Problem, element: Element) -> bool:
    """Whether numpy's BLAS is the faster, for f32 and f64 in strides that it takes as they are.

    With AVX2 or AVX-512 that is only a long dot product. The other CPUs' kernels are untuned, and
    their BLAS may use units that these do not, such as SVE or a matrix engine.
    """
    size, sides = element.code.size, (problem.a, problem.b)
    strides = [sorted((side.line_stride, side.k_stride)) for side in sides]
    if element.code.kind != "f" or any(least != size or most % size for least, most in strides):
        return False
    if problem.a.lines == problem.b.lines == 1:
        return problem.k >= _BLAS_DOT_LENGTH and _is_dot_product(problem, element)
    work = problem.a.lines * problem.b.lines * problem.k
    return chosen_cpu().vector_bits == 128 and work >= _BLAS_MULTIPLY_ADDS


def _is_dot_product(problem: Problem, element: Element) -> bool:
    """Of two contiguous lines."""
    return all(x.lines == 1 and x.k_stride == element.code.size for x in (problem.a, problem.b))


def _is_better_transposed(problem: Problem, elements: tuple[Element, Element]) -> bool:
    """Whether a thin operand then meets the other in the order in which that lies."""
    if problem.symmetric:
        return False
    m, n = problem.a.lines, problem.b.lines
    thin, wide = sorted((m, n))
    saved, scattered = (wide - thin) * min(problem.k, 1024), m * n
    if saved and (thin <= _FEW_LINES or saved >= _SCATTER_COST * scattered):
        if m < n:
            return adjacent(problem.b, elements[1], prefer="lines") == "k"
        return adjacent(problem.a, elements[0]) == "lines"
    return abs(problem.a.c_stride) < abs(problem.b.c_stride) and thin > 1


def _choose(
    problem: Problem, b: Element, chosen: Microkernel | Panels | None
) -> tuple[Microkernel, bool]:
    """The kernel, and whether it reads B where that lies."""
    if isinstance(chosen, Panels):
        return chosen.kernel, False
    kernel = chosen or default_microkernel(b, problem.b.lines, problem.k)
    few = min(_FEW_LINES, kernel.rows)
    if kernel.along_k:
        few = 0 if chosen or problem.b.lines < kernel.lanes else _FEW_LINES
    # Each tile of rows converts B anew. Several rows to a word are too many for one cache set.
    elif not chosen and b.total.kind == "f" and not (kernel.step.width > 1 and _aliases(problem.b)):
        few = tallest_tile() * (1 if b.is_fp8 else 4)
    if problem.a.lines > few or adjacent(problem.b, b, prefer="lines") != "lines":
        return kernel, False
    return chosen or kernel.widened(problem.a.lines), True


def _aliases(b: Operand) -> bool:
    """Whether a column's elements all fall in the same set of the first cache."""
    return b.k_stride % 4096 == 0


def _can_stream_a(problem: Problem, kernel: Microkernel, step: Step, a: Element) -> bool:
    if adjacent(problem.a, a) != "k":
        return False
    is_ready = a.code.size == step.factor.size and not (step.flip or step.flushes(a))
    if kernel.along_k:
        return is_ready or kernel.converts_a(problem.b.lines)
    return is_ready and problem.k % step.width == 0


def _span(problem: Problem, panels: Panels) -> int:
    """Short tiles go several to a call, as long as C is still written nearly in order."""
    kernel = panels.kernel
    if problem.symmetric or problem.b.lines * kernel.step.total.size > _NARROW_ROW_BYTES:
        return kernel.rows
    return max(_SPAN_BYTES // (panels.pitch * kernel.rows), 1) * kernel.rows


def _packed_a(side: Side[int], packer: Packer, panels: Panels) -> Side[int]:
    block, pitch = side.span, panels.depth * packer.step.factor.size
    if packer.adjacent == "lines":  # It is turned a square of lanes at a time.
        block = round_up(block, math.lcm(side.tile, panels.kernel.lanes))
    block = min(block, side.block)
    return side._replace(packer=routine(pack, packer), block=block, pitch=pitch, stride=pitch)


def _packed_b(side: Side[int], b: Operand, panels: Panels, prepacked: bool) -> Side[int]:
    budget = (512 if chosen_cpu().vector_bits == 512 else 256) * 1024  # Half of a typical L2.
    blocks = -(-b.lines * panels.pitch // (budget + budget // 16))  # The slack is for excesses.
    block = round_up(-(-b.lines // blocks), side.tile)
    side = side._replace(block=block, pitch=panels.pitch, stride=panels.stride, start=panels.start)
    if prepacked:
        return side._replace(line_stride=panels.pitch, block_stride=panels.block_bytes)
    return side._replace(packer=routine(pack, panels.packer(b)))


def _nanoseconds(problem: Problem, kernel: Microkernel, element: Element, scalar: bool) -> float:
    m, n, k = problem.a.lines, problem.b.lines, problem.k
    multiply_adds = m * n * k / (2 if problem.symmetric else 1)
    per_nanosecond = 1 if scalar else 8 * kernel.lanes * kernel.step.width
    traffic = (m + n) * k * element.code.size + m * n * element.total.size
    return problem.items * (20 + multiply_adds / per_nanosecond + traffic / 100)
