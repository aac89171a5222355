"""Multiply-adds. One adds to each lane the products of the factors that fill one word of it."""

from dataclasses import dataclass, replace
from typing import Literal

from emu.gemm.elements import FactorType
from emu.jit import host
from emu.jit.context import cpu
from emu.jit.vector import F32, I8, I16, I32, U8, U16, U32, Type, Vec, fma


@dataclass(frozen=True)
class MultiplyAdd:
    """`factor` is the type of packed elements, where U16 stands for bf16.

    A CPU multiplies bytes only in certain pairs of signs. To `flip` A's top bits gives it the other
    sign, and moves A's zero point by 128. The compensation for that, the sum which a row of 0x80 would
    give, is stored with B's panel.
    """

    name: Literal["fma", "muladd", "dot", "pairs", "widening", "relaxed-fma", "relaxed-dot"]
    factor: Type
    total: Type
    signed: tuple[bool, bool] = (True, True)
    flip: bool = False

    @property
    def width(self) -> int:
        """Factors in a word."""
        return self.total.bits // self.factor.bits

    @property
    def needs_compensation(self) -> bool:
        return self.name == "dot" and self.factor == I8

    def flushes(self, element: FactorType) -> bool:
        """Whether it could drop a subnormal. No sum of fp8 products is small enough."""
        return self.name == "dot" and element.name == "bf16"

    def for_signs(self, a: FactorType, b: FactorType, opposite: bool) -> "MultiplyAdd":
        if not self.needs_compensation:
            return self
        a_signed, b_signed = a.code == I8, b.code == I8
        needed = b_signed != opposite
        return replace(self, signed=(needed, b_signed), flip=a_signed != needed)

    def with_b_flipped(self) -> "MultiplyAdd":
        """For the same factors, where B's top bits are flipped as it is read, and A's are not."""
        return replace(self, signed=(not self.signed[0], not self.signed[1]), flip=False)

    def apply(self, total: Vec, a: Vec, b: Vec) -> Vec:
        """On vectors of words, or on one word, which takes no vector instruction."""
        if self.name == "relaxed-fma":
            return host.relaxed_fma(total, a, b)
        if self.name == "muladd" or (self.total == I32 and self.width == 1):
            return total + a * b
        if self.name == "pairs" or total.lanes == 1 or self.width == 1:
            for x, y in zip(self._factors(a, 0), self._factors(b, 1), strict=True):
                total = total + x * y if self.total == I32 else fma(x, y, total)
            return total
        if self.name == "relaxed-dot":
            return host.relaxed_dot(total, a, b)
        if self.total == F32:
            return host.bf16_dot(total, a, b)
        return host.dot(total, a, b, self.width, self.signed)

    def _factors(self, word: Vec, side: int) -> list[Vec]:
        """A word's factors from the top down, which is the order of the bf16 dot product."""
        if self.width == 1:
            return [word]
        if self.factor == U16:
            return [(word.view(U32) & 0xFFFF0000).view(F32), (word.view(U32) << 16).view(F32)]
        bits, whole = self.factor.bits, word.view(I32 if self.signed[side] else U32)
        return [((whole << above) >> (32 - bits)).view(I32) for above in range(0, 32, bits)]


def multiply_adds_for(element: FactorType) -> list[MultiplyAdd]:
    """What the CPU being compiled for can do with a type, fastest first."""
    total = element.total
    if total == I32:
        widths = host.dot_widths()
        dots = [MultiplyAdd("dot", I8, I32)] if 4 in widths and element.code in (I8, U8) else []
        return [*dots, MultiplyAdd("widening", I16 if 2 in widths else I32, I32)]
    madds = [MultiplyAdd("muladd", total, total)]
    if not cpu().is_x86 or cpu().has("fma"):
        madds.insert(0, MultiplyAdd("fma", total, total))
    fits_bf16 = element.name == "bf16" or element.is_fp8
    if fits_bf16 and cpu().vector_bits == 512 and cpu().has("avx512bf16"):
        madds = [MultiplyAdd("dot", U16, F32), *madds, MultiplyAdd("pairs", U16, F32)]
    return madds
