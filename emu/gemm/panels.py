"""Where a microkernel's panels of B lie, and which packer fills them."""

from dataclasses import dataclass
from functools import lru_cache

from emu.gemm.catalogue import Microkernel, default_microkernel
from emu.gemm.elements import Element
from emu.gemm.packing import Adjacent, Packer
from emu.gemm.problem import Operand
from emu.gemm.reading import Source
from emu.gemm.steps import Step
from emu.jit.context import on_host
from emu.jit.host import dot_needs_opposite_signs
from emu.jit.memory import CACHE_LINE, round_up

_ACROSS_LINE_BYTES = 2048
# What should stay in the first cache: a panel, and A's rows too if they meet several.
_ALONG_K_BYTES = 28 * 1024
_THIN = 16  # Columns.
LONGEST_PERIOD = 15  # With more lines, turning squares of them is as fast.


@dataclass(frozen=True, eq=False)
class Panels:
    """B is cut into blocks of `depth` rows, and each of those into panels.

    A column takes `pitch` bytes in a block. The first panel begins at `start`, after its excess.
    """

    kernel: Microkernel
    element: Element
    n: int
    k: int
    depth: int
    pitch: int
    start: int

    @property
    def block_bytes(self) -> int:
        return self.pitch * round_up(self.n, 1 if self.kernel.along_k else self.kernel.columns)

    @property
    def stride(self) -> int:
        kernel = self.kernel
        return self.pitch if kernel.along_k else kernel.columns * kernel.step.total.size

    @property
    def copy_bytes(self) -> int:
        """`emu.pack` puts a plain copy of a thin B before its panels, since some products are
        faster from that. It does not if the user has picked another kernel."""
        is_default = self.kernel.name == default_microkernel(self.element, self.n, self.k).name
        size = self.n * self.k * self.element.code.size
        return round_up(size, CACHE_LINE) if is_default and self.n <= _THIN else 0

    def packer(self, b: Operand) -> Packer:
        kernel, element = self.kernel, self.element
        step = signed_step(kernel.step, element, element)
        panel = 0 if kernel.along_k else kernel.columns
        return packer_for(b, self.k, Source(element), step, panel, step.has_excess)


@lru_cache(maxsize=1024)
def panels_for(kernel: Microkernel, element: Element, n: int, k: int) -> Panels:
    """Even blocks of k. They depend on nothing else, so packing B beforehand cuts no sum anew."""
    step, size = kernel.step, kernel.step.factor.size
    cached_lines = kernel.columns + kernel.rows * (n > kernel.columns)
    line_bytes = _ALONG_K_BYTES // cached_lines if kernel.along_k else _ACROSS_LINE_BYTES
    blocks = -(-k // (line_bytes // size)) or 1
    depth = round_up(-(-k // blocks) or 1, kernel.lanes * step.width)
    header = step.has_excess * step.total.size * (kernel.lanes if kernel.along_k else 1)
    start = header * (1 if kernel.along_k else kernel.columns)
    pitch = header + depth * size
    if kernel.along_k:
        pitch = staggered(pitch)
    return Panels(kernel, element, n, k, depth, pitch, start)


def staggered(pitch: int) -> int:
    """Padded, if lines so far apart would compete for a few sets of the first cache."""
    return pitch + CACHE_LINE * (pitch % 1024 == 0)


def adjacent(operand: Operand, element: Element, prefer: Adjacent = "k") -> Adjacent:
    """Which way a matrix's elements follow each other in memory."""
    size = element.code.size
    if operand.line_stride == size and operand.lines > 1:
        return prefer if operand.k_stride == size else "lines"
    return "k" if operand.k_stride == size else "neither"


def packer_for(
    operand: Operand, k: int, source: Source, step: Step, panel: int = 0, excess: bool = False
) -> Packer:
    size = source.element.code.size
    order = adjacent(operand, source.element, prefer="lines" if panel else "k")
    if panel:
        period, is_run = k, order == "k" and operand.line_stride == k * size
    else:
        period, rest = divmod(operand.k_stride, size)
        is_run = order != "k" and operand.line_stride == size and not rest
        is_run &= operand.lines <= period <= 4 * operand.lines
    is_dealt = is_run and period <= LONGEST_PERIOD
    return Packer(source, step, order, panel, excess, period if is_dealt else 0)


def signed_step(step: Step, a: Element, b: Element) -> Step:
    with on_host():
        return step.for_signs(a, b, dot_needs_opposite_signs())
