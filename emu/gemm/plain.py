"""Plans a product on the CPU's own arithmetic: how A and B reach the kernel, and in what blocks."""

import math
from functools import lru_cache

from emu.gemm import choices
from emu.gemm.catalogue import Microkernel, default_microkernel
from emu.gemm.driver import Side
from emu.gemm.elements import Element
from emu.gemm.microkernel import Shape, multiply, multiply_lines, multiply_scalars
from emu.gemm.packing import Packer, mirror, pack
from emu.gemm.panels import Panels, packer_for, panels_for, signed_step, staggered
from emu.gemm.plan import Plan, unpacked_side
from emu.gemm.problem import Problem
from emu.gemm.reading import Source
from emu.jit.cpu import chosen_cpu
from emu.jit.memory import round_up
from emu.jit.routines import routine

_USED_ONCE_BYTES = 32 * 1024  # Panels that meet one tile of rows need not leave the first cache.


@lru_cache(maxsize=256)
def plan_product(
    problem: Problem,
    elements: tuple[Element, Element],
    chosen: Microkernel | Panels | None,
    scalar: bool,
    keep_subnormals: bool = False,
) -> Plan:
    """`chosen` is the user's kernel, or the layout of a B that is already packed."""
    if isinstance(chosen, Panels) and (plain := choices.on_plain_copy(problem, chosen)):
        problem, chosen = plain, None
    if chosen is None and choices.is_better_transposed(problem, elements[0]):
        problem, elements = problem.transposed(), elements[::-1]
    a, b = elements
    if isinstance(chosen, Panels):
        streaming, kernel = None, chosen.kernel
    else:
        streaming = choices.streaming_kernel(problem, b, chosen)
        kernel = streaming or chosen or default_microkernel(b, problem.b.lines, problem.k)
    if keep_subnormals:
        kernel = kernel.keeping_subnormals()
    depth, prefetches = choices.streamed_depth(problem, b) if streaming else (problem.k, False)
    panels = panels_for(kernel, b, problem.b.lines, depth)
    if not streaming:
        prefetches = choices.prefetches(problem, panels)
    step, time = signed_step(kernel.step, a, b), _nanoseconds(problem, kernel, b, scalar)
    if (
        choices.is_dot_product(problem, a)
        and kernel.along_k
        and not (chosen or scalar or step.flip)
    ):
        dot = routine(multiply_lines, step, (Source(a), Source(b)))
        row, column = (unpacked_side(x, 1, problem.k, panels.depth) for x in (problem.a, problem.b))
        return Plan(problem, (row, column), problem.k, lambda *_: dot, time)

    # The scalar reference packs both operands, in the blocks that its native kernel would take.
    unpacked, together = None, 1
    if streaming and not scalar:
        side_b = unpacked_side(problem.b, kernel.columns, panels.depth, problem.b.k_stride)
        unpacked = Source(b, step.flip)
        if step.flip:  # Only packing could find B's excess, but A's is cheap.
            step = step.with_b_flipped()
    else:
        together = 1 if scalar else kernel.panels_at_once(problem.a.lines)
        side_b = _packed_b(problem, panels, together, prepacked=isinstance(chosen, Panels))
    side_a = unpacked_side(problem.a, kernel.rows, panels.depth, problem.a.line_stride)
    side_a = side_a._replace(span=choices.rows_in_call(problem, panels))
    source = Source(a, step.flip)
    if scalar or not choices.can_stream_a(problem, kernel, step, a):
        side_a = _packed_a(side_a, packer_for(problem.a, problem.k, source, step), panels)
    elif kernel.along_k:
        unpacked = source
    scattered = problem.b.c_stride != step.total.size
    panel = kernel.columns if together > 1 else 0

    def kernel_for(rows: int, columns: int) -> int:
        if scalar:
            return routine(multiply_scalars, step, kernel.along_k)
        vectors = columns if kernel.along_k else -(-columns // kernel.lanes)
        tile = step, rows, vectors, kernel.lanes, kernel.along_k
        return routine(multiply, Shape(*tile, unpacked, scattered, prefetches, panel))

    symmetry = (routine(mirror, step.total), kernel.lanes) if problem.symmetric else (0, 1)
    return Plan(problem, (side_a, side_b), panels.depth, kernel_for, time, symmetry)


def _packed_a(side: Side[int], packer: Packer, panels: Panels) -> Side[int]:
    block, pitch = side.span, staggered(panels.depth * packer.step.factor.size)
    if packer.adjacent == "lines":  # It is turned a square of lanes at a time.
        block = round_up(block, math.lcm(side.tile, panels.kernel.lanes))
    block = min(block, side.block)
    return side._replace(packer=routine(pack, packer), block=block, pitch=pitch, stride=pitch)


def _packed_b(problem: Problem, panels: Panels, together: int, prepacked: bool) -> Side[int]:
    """A tile spans `together` panels."""
    b, columns = problem.b, panels.kernel.columns
    stride = columns * panels.pitch if together > 1 else panels.stride
    side = unpacked_side(b, together * columns, panels.depth, stride)
    budget = (512 if chosen_cpu().vector_bits == 512 else 256) * 1024  # Half of a typical L2.
    if problem.a.lines <= panels.kernel.rows and not prepacked:
        budget = _USED_ONCE_BYTES
    blocks = -(-b.lines * panels.pitch // (budget + budget // 16))  # The slack is for excesses.
    block = round_up(-(-b.lines // blocks), side.tile)
    side = side._replace(block=block, pitch=panels.pitch, start=panels.start)
    if prepacked:
        start = panels.copy_bytes + panels.start
        return side._replace(line_stride=panels.pitch, block_stride=panels.block_bytes, start=start)
    return side._replace(packer=routine(pack, panels.packer(b)))


def _nanoseconds(problem: Problem, kernel: Microkernel, element: Element, scalar: bool) -> float:
    m, n, k = problem.a.lines, problem.b.lines, problem.k
    multiply_adds = m * n * k / (2 if problem.symmetric else 1)
    per_nanosecond = 1 if scalar else 8 * kernel.lanes * kernel.step.width
    traffic = (m + n) * k * element.code.size + m * n * element.total.size
    return problem.items * (20 + multiply_adds / per_nanosecond + traffic / 100)
