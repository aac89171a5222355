"""Reads a matrix of any type and strides as vectors of a multiply-add's words.

A *line* is a row of A or a column of B, so that both run along k.
"""

from dataclasses import dataclass, replace

import numpy as np

from emu.gemm.elements import FactorType
from emu.gemm.multiply_add import MultiplyAdd
from emu.isa.formats import number_format
from emu.jit.context import cpu
from emu.jit.host import TOP_BITS, look_up_bytes
from emu.jit.memory import Pointer, Variable
from emu.jit.partial import load_first
from emu.jit.vector import F32, I64, U16, U32, Vec, interleave, minimum, where
from emu.matrix.simd.numbers import to_float

# What packers and microkernels return.
DONE = 0
MAY_FLUSH = 1
TOO_DENSE = 2  # A sparse A has too many non-zeros.

# bf16 values from 2^-56 up are multiples of 2^-63, so no sum of their products is subnormal.
_LEAST_SAFE_BF16 = (127 - 56) << 7
_F16_BIAS = 15


@dataclass(frozen=True)
class StoredFactor:
    """An operand as it lies in memory. Reading it may `flip` the top bits of its bytes."""

    element: FactorType
    flip: bool = False


class Reader:
    """Converts what it loads, and notices values that the multiply-add could flush.

    If it `may_scale`, its words can be too small by the factor `scale`. That spares fp8 a
    multiplication, and changes no rounding, since its sums are far from the limits of f32.
    """

    def __init__(self, source: StoredFactor, madd: MultiplyAdd, may_scale: bool = False) -> None:
        self._element, self.flips, self._madd = source.element, source.flip, madd
        self.lanes = cpu().vector_bits // madd.total.bits
        self.element_size = source.element.code.size
        # It is best asked for so many vectors at once: fp8 fills a register only on its way to two.
        self.runs = 2 if source.element.is_fp8 else 1
        self.scale = 1
        if may_scale and source.element.is_fp8 and madd.factor == F32:
            self.scale = 2 ** max(_F16_BIAS - number_format(source.element.format).bias, 0)
        self._least = Variable(U16(0xFFFF, 2 * self.lanes))

    def one_line(
        self, at: Pointer, count: Vec | None, stride: Vec | None = None, runs: int = 1
    ) -> Vec:
        """`runs` vectors of consecutive words of one line, from `count` elements and then zeros."""
        lanes = runs * self.lanes * self._madd.width
        return self.words(load_first(at, self._element.code, lanes, count, stride))

    def adjacent_lines(
        self, at: Pointer, lines: Vec | None, k_stride: Vec, count: Vec | None, runs: int = 1
    ) -> Vec:
        """One word of each of some adjacent lines, from `count` elements of each and then zeros."""
        parts, lanes = [], runs * self.lanes
        for k in range(self._madd.width):
            present = lines
            if count is not None and k:
                present = where(count > k, I64(lanes) if lines is None else lines, 0)
            parts.append(load_first(at + k_stride * k, self._element.code, lanes, present))
        return self.words(interleave(parts))

    def status(self) -> Vec:
        return where((self._least.value < 2 * _LEAST_SAFE_BF16 - 1).any(), I64(MAY_FLUSH), DONE)

    def words(self, codes: Vec) -> Vec:
        element, madd = self._element, self._madd
        if madd.flushes(element):  # Doubling drops the sign, and zero then wraps round.
            self._least.value = minimum(self._least.value, codes + codes - 1)
        if not element.format or element.code == madd.factor:
            factors = codes.to(madd.factor)
        elif madd.factor == U16:
            factors = _fp8_to_bf16(codes, element)
        else:
            format = number_format(element.format)
            factors = to_float(codes, replace(format, bias=_F16_BIAS) if self.scale > 1 else format)
        words = factors.view(madd.total)
        return words ^ TOP_BITS if self.flips else words


def _fp8_to_bf16(codes: Vec, element: FactorType) -> Vec:
    if not cpu().has("avx512vbmi"):
        return (to_float(codes, number_format(element.format)).view(U32) >> 16).to(U16)
    values = np.arange(256, dtype=np.uint8).view(element.dtype).astype(np.float32)
    low, high = (look_up_bytes(values[:128].view(np.uint8)[byte::4], codes) for byte in (2, 3))
    halves = interleave([low, high | (codes & 0x80)]).view(U16)
    return where(codes == 0x80, 0x7FC0, halves) if np.isnan(values[0x80]) else halves
