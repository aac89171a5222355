"""Which way to run a product on the CPU's own arithmetic. The thresholds are measured on Zen 5."""

from emu.gemm.catalogue import Microkernel, default_microkernel, tallest_tile
from emu.gemm.elements import Element
from emu.gemm.panels import LONGEST_PERIOD, Panels, adjacent
from emu.gemm.problem import Operand, Problem
from emu.gemm.steps import Step
from emu.jit.cpu import chosen_cpu
from emu.jit.memory import CACHE_LINE

_BLAS_DOT_LENGTH = 2**18
_BLAS_MULTIPLY_ADDS = 2**24
_FEW_LINES = 6  # With no more of one operand, packing the other costs more than it saves.
_MANY_LINES, _SHORT_LINE = 64, 12  # Such rows would each waste most of a vector.
_SCATTER_COST = 24  # Writing one output of a transposed C costs as much as packing so many factors.
_TYPICAL_DEPTH = 1024  # Each block of k writes C again.
_CACHE_WAY_BYTES = 4096  # Rows this far apart compete for one set of the first cache.
_NARROW_ROW_BYTES = 512  # So narrow a C is written nearly in order, however many rows are open.
_SPAN_BYTES = 12 * 1024  # Of A, in one call of the kernel.
_QUICK_TILES = 6  # In one call, if k is so short that calling takes as long as a tile.
_LONG_TILE_BYTES = 512  # With so long a line of A, prefetching C costs next to nothing.
_SHORT_RUN_BYTES = 2048  # The CPU does not prefetch a shorter row by itself.
_CACHED_BYTES = 1 << 23  # So small a B can be read in narrow columns with no wait for memory.
_UNCACHED_DEPTH = 64  # A larger one is read along its rows, so many at a time.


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
        return problem.k >= _BLAS_DOT_LENGTH and is_dot_product(problem, element)
    work = problem.a.lines * problem.b.lines * problem.k
    return chosen_cpu().vector_bits == 128 and work >= _BLAS_MULTIPLY_ADDS


def is_dot_product(problem: Problem, element: Element) -> bool:
    """Of two contiguous lines."""
    return all(x.lines == 1 and x.k_stride == element.code.size for x in (problem.a, problem.b))


def is_better_transposed(problem: Problem, element: Element) -> bool:
    """Whether a thin operand then meets the other in the order in which that lies."""
    if problem.symmetric:
        return False
    m, n = problem.a.lines, problem.b.lines
    thin, wide = sorted((m, n))
    is_dense = problem.a.line_stride == problem.k * element.code.size
    if n == 1 and m >= _MANY_LINES and problem.k <= _SHORT_LINE and is_dense:
        return True
    unpacked = (wide - thin) * min(problem.k, _TYPICAL_DEPTH)
    if unpacked and (thin <= _FEW_LINES or unpacked >= _SCATTER_COST * m * n):
        if m < n:
            return adjacent(problem.b, element, prefer="lines") == "k"
        return adjacent(problem.a, element) == "lines"
    return abs(problem.a.c_stride) < abs(problem.b.c_stride) and thin > 1


def on_plain_copy(problem: Problem, panels: Panels) -> Problem | None:
    """The product on the plain copy in a packed B, if that lets A be read where it lies."""
    if not panels.copy_bytes:
        return None
    element, size = panels.element, panels.element.code.size
    plain = problem._replace(b=problem.b._replace(line_stride=size, k_stride=panels.n * size))
    is_dot = is_dot_product(plain, element) and not panels.kernel.step.has_excess
    return plain if is_dot or is_better_transposed(plain, element) else None


def streaming_kernel(problem: Problem, b: Element, named: Microkernel | None) -> Microkernel | None:
    """One that reads B where it lies, if A has too few rows to pay for packing that."""
    kernel = named or default_microkernel(b, problem.b.lines, problem.k)
    most = min(_FEW_LINES, kernel.rows)
    if kernel.along_k:
        if named or problem.b.lines < kernel.lanes:
            return None
        most = _FEW_LINES if problem.b.lines <= LONGEST_PERIOD else tallest_tile()
    elif not named and _streams_well(problem.b, kernel.step):
        most = tallest_tile() * (1 if b.is_fp8 else 4)  # Each tile of rows converts B anew.
    if problem.a.lines > most or adjacent(problem.b, b, prefer="lines") != "lines":
        return None
    return named or kernel.widened(problem.a.lines)


def streamed_depth(problem: Problem, b: Element) -> tuple[int, bool]:
    """For a B that is read where it lies: the most rows in a block, and whether to prefetch."""
    if problem.b.lines * problem.k * b.code.size > _CACHED_BYTES:
        return _UNCACHED_DEPTH, True
    return problem.k, problem.a.lines > _FEW_LINES and problem.b.k_stride % _CACHE_WAY_BYTES == 0


def prefetches(problem: Problem, panels: Panels) -> bool:
    """For a packed B: whether C, or along k the next tile's A, is worth fetching early."""
    m, n, element = problem.a.lines, problem.b.lines, panels.element
    if not panels.kernel.along_k:
        is_uncached = problem.items * m * n * element.total.size > 2 * _CACHED_BYTES
        return is_uncached or panels.pitch >= _LONG_TILE_BYTES
    row_bytes = problem.k * element.code.size
    is_one_run = problem.a.line_stride == row_bytes and problem.k <= panels.depth
    is_unforeseen = row_bytes < _SHORT_RUN_BYTES or m * row_bytes > 2 * _CACHED_BYTES
    return n <= 2 and is_one_run and is_unforeseen


def rows_in_call(problem: Problem, panels: Panels) -> int:
    """Short tiles go several to a call of the kernel, if the rows of C that are then open stay in
    the cache."""
    kernel = panels.kernel
    if problem.symmetric:
        return kernel.rows
    if problem.b.lines * kernel.step.total.size <= _NARROW_ROW_BYTES:
        return max(_SPAN_BYTES // (panels.pitch * kernel.rows), 1) * kernel.rows
    shares_sets = (problem.a.c_stride + CACHE_LINE) % (_CACHE_WAY_BYTES // 2) < 2 * CACHE_LINE
    return kernel.rows * (1 if shares_sets or panels.pitch > 2 * CACHE_LINE else _QUICK_TILES)


def can_stream_a(problem: Problem, kernel: Microkernel, step: Step, a: Element) -> bool:
    if adjacent(problem.a, a) != "k":
        return False
    is_ready = a.code.size == step.factor.size and not (step.flip or step.flushes(a))
    if kernel.along_k:
        return is_ready or kernel.converts_a(problem.b.lines)
    return is_ready and problem.k % step.width == 0


def _streams_well(b: Operand, step: Step) -> bool:
    """A word of several rows reads them all at once, which fails if they share a few cache sets."""
    if step.total.kind == "i" and chosen_cpu().vector_registers == 16:
        return False  # Its products take a register that the sums need.
    return step.width == 1 or b.k_stride * step.width % (2 * _CACHE_WAY_BYTES) != 0
