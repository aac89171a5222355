"""CDNA1's and CDNA2's steps, which add whole products. Floats handle their special values."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import add, or_

from emu.jit.flow import loop
from emu.jit.memory import Variable
from emu.jit.vector import BOOL, F32, F64, I64, U32, Vec, where
from emu.matrix.simd.lines import Chunk
from emu.matrix.simd.numbers import code_type, to_float
from emu.matrix.simd.operands import read_factor
from emu.matrix.simd.steps import Pairs, Steps

_MOST_SWEEPS = 1000  # A handful always suffice.


class _Summed(Steps):
    has_ordinary_pass = False

    def value(self, role: str, chunk: Chunk) -> Vec:
        format = self.tile.operands[role].format
        return to_float(read_factor(self.tile, role, chunk, code_type(format)), format)


class Cdna1(_Summed):
    """The exact sum, rounded once."""

    def decode_factor(self, role: str, chunk: Chunk) -> Sequence[Vec]:
        return [self.value(role, chunk).to(F64)]

    def step(self, pairs: Pairs, c: Vec) -> Vec:
        values = [*(a * b for [a], [b] in pairs), c.to(F64)]
        rough = reduce(add, values)
        finite = abs(rough) < math.inf
        terms, settled = [Variable(where(finite, x, 0.0)) for x in values], Variable(BOOL(0))
        # A sweep keeps the exact sum and moves its weight to the last term. One is nearly always
        # enough, since it leaves no error.
        for _ in loop(_MOST_SWEEPS, unless=lambda: settled.value):
            moved, inexact = [], []
            for below, above in pairwise(terms):
                x, y = above.value, below.value
                above.value = x + y
                part = above.value - x
                below.value = (x - (above.value - part)) + (y - part)
                moved.append(above.value != x)
                inexact.append(below.value != 0)
            settled.value = ~(reduce(or_, moved) & reduce(or_, inexact)).any()
        total, rest = terms[-1].value.view(I64), terms[-2].value
        # Rounding to odd first makes rounding to f32 a single rounding.
        odd = total - ((total ^ rest.view(I64)) < 0).to(I64) | 1
        return where(finite, where(rest != 0, odd, total).view(F64) + 0.0, rough).to(F32)


class Cdna2(_Summed):
    """Products, then pairs, then the accumulator, each rounded to f32 and flushed."""

    def decode_factor(self, role: str, chunk: Chunk) -> Sequence[Vec]:
        value = self.value(role, chunk)
        return [where(abs(value) < 2.0 ** self.tile.least_exponent(role), 0.0, value)]

    def decode_c(self, codes: Vec) -> Vec:
        return where(codes & self.output.infinity == 0, 0, codes).view(F32)

    def step(self, pairs: Pairs, c: Vec) -> Vec:
        terms = [self._flush(a * b) for [a], [b] in pairs]
        while len(terms) > 1:
            terms = [self._flush(x + y) for x, y in zip(terms[::2], terms[1::2], strict=True)]
        return self._flush(c + terms[0])

    def _flush(self, value: Vec) -> Vec:
        if self.tile.operands["a"].format.name == "f16":
            return value  # Every sum is zero, or C, or a multiple of 2^-72.
        bits = value.view(U32)
        return where(bits & self.output.infinity == 0, bits & self.output.sign_mask, bits).view(F32)
