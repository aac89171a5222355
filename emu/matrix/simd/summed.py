"""CDNA1's and CDNA2's steps, which add whole products. Floats handle their special values."""

import math
from collections.abc import Sequence
from itertools import pairwise

from emu.jit.flow import loop, when
from emu.jit.memory import Variable
from emu.jit.vector import BOOL, F32, F64, I64, U32, Vec, where
from emu.matrix.simd.lines import Chunk
from emu.matrix.simd.numbers import code_type, to_float
from emu.matrix.simd.operands import read_factor
from emu.matrix.simd.steps import Pairs, Steps

_MOST_SWEEPS = 1000  # A handful always suffice.


class _Summed(Steps):
    has_ordinary_pass = in_two_loops = False

    def round(self, parts: Sequence[Vec], c: Vec) -> Vec:
        return parts[0]

    def value(self, role: str, chunk: Chunk) -> Vec:
        format = self.tile.operands[role].format
        return to_float(read_factor(self.tile, role, chunk, code_type(format)), format)


class Cdna1(_Summed):
    """The exact sum, rounded once."""

    def decode_factor(self, role: str, chunk: Chunk) -> Sequence[Vec]:
        return [self.value(role, chunk).to(F64)]

    def sum(self, pairs: Pairs, c: Vec) -> Sequence[Vec]:
        terms = [*(a * b for [a], [b] in pairs), c.to(F64)]
        total, exact = terms[0], BOOL(1)
        for term in terms[1:]:
            before, total = total, total + term
            exact &= (total - before == term) & (total - term == before)
        result = Variable(total + 0.0)
        with when((~exact & (abs(total) < math.inf)).any()):
            finite = abs(total) < math.inf
            result.value = where(
                finite, _sum_rounding_to_odd([where(finite, x, 0.0) for x in terms]), total
            )
        return [result.value.to(F32)]


def _sum_rounding_to_odd(values: Sequence[Vec]) -> Vec:
    """With a sticky last bit, so that rounding it to f32 rounds only once."""
    terms, settled = [Variable(x) for x in values], Variable(BOOL(0))
    # A sweep keeps the exact sum, and moves its weight towards the last term.
    for _ in loop(_MOST_SWEEPS, unless=lambda: settled.value):
        moved = BOOL(0)
        for below, above in pairwise(terms):
            x, y = above.value, below.value
            above.value = x + y
            part = above.value - x
            below.value = (x - (above.value - part)) + (y - part)
            moved |= above.value != x
        settled.value = ~moved.any()
    total, rest = terms[-1].value.view(I64), terms[-2].value
    odd = total - ((total ^ rest.view(I64)) < 0).to(I64) | 1
    return where(rest != 0, odd, total).view(F64) + 0.0


class Cdna2(_Summed):
    """Products, then pairs, then the accumulator, each rounded to f32 and flushed."""

    def decode_factor(self, role: str, chunk: Chunk) -> Sequence[Vec]:
        value = self.value(role, chunk)
        return [where(abs(value) < 2.0 ** self.tile.least_exponent(role), 0.0, value)]

    def decode_c(self, codes: Vec) -> Vec:
        return where(codes & self.output.infinity == 0, 0, codes).view(F32)

    def sum(self, pairs: Pairs, c: Vec) -> Sequence[Vec]:
        terms = [self._flush(a * b) for [a], [b] in pairs]
        while len(terms) > 1:
            terms = [self._flush(x + y) for x, y in zip(terms[::2], terms[1::2], strict=True)]
        return [self._flush(c + terms[0])]

    def _flush(self, value: Vec) -> Vec:
        if self.tile.operands["a"].format.name == "f16":
            return value  # Every sum is zero, or C, or a multiple of 2^-72.
        bits = value.view(U32)
        return where(bits & self.output.infinity == 0, bits & self.output.sign_mask, bits).view(F32)
