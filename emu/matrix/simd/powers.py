"""Powers of two, held as the bits of a float, so that integer operations scale and compare them."""

from dataclasses import dataclass

from emu.isa.formats import Format, number_format
from emu.jit.vector import I32, Type, Vec, maximum


@dataclass(frozen=True)
class PowerOfTwo:
    """One that is too small for the float has negative bits. It compares, but has no `value`."""

    bits: Vec

    @classmethod
    def of(cls, values: Vec) -> "PowerOfTwo":
        """The leading bit of each normal value."""
        return cls(values.view(Type("i", values.type.bits)) & format_of(values.type).infinity)

    @property
    def value(self) -> Vec:
        return self.bits.view(Type("f", self.bits.type.bits))

    @property
    def inverse(self) -> Vec:
        return PowerOfTwo(self._bits_of(0) * 2 - self.bits).value

    def __rshift__(self, binades: int) -> "PowerOfTwo":
        return PowerOfTwo(self.bits - (binades << format_of(self.bits.type).fraction_bits))

    def __lshift__(self, binades: int) -> "PowerOfTwo":
        return self >> -binades

    def __lt__(self, other: "PowerOfTwo") -> Vec:
        return self.bits < other.bits

    def exceeds(self, exponent: int) -> Vec:
        return self.bits > self._bits_of(exponent)

    def at_least(self, exponent: int) -> "PowerOfTwo":
        return greatest(self, PowerOfTwo(self.bits.type(self._bits_of(exponent), self.bits.lanes)))

    def binades_above(self, other: "PowerOfTwo") -> Vec:
        distance = (self.bits - other.bits).view(Type("u", self.bits.type.bits))
        return (distance >> format_of(self.bits.type).fraction_bits).to(I32)

    def _bits_of(self, exponent: int) -> int:
        format = format_of(self.bits.type)
        return (exponent + format.bias) << format.fraction_bits


def greatest(*powers: PowerOfTwo) -> PowerOfTwo:
    """The low half of an f64 power is zero, and few CPUs compare 64-bit lanes quickly."""
    return PowerOfTwo(maximum(*(x.bits.view(I32) for x in powers)).view(powers[0].bits.type))


def format_of(type: Type) -> Format:
    """The float format that is as wide as `type`."""
    return number_format(f"f{type.bits}")
