"""The range of an operand's values, found as it is decoded and tested once."""

from emu.isa.formats import Format
from emu.jit.context import cpu
from emu.jit.memory import Variable
from emu.jit.vector import Vec, maximum, minimum, where
from emu.matrix.simd.numbers import is_finite, narrowest_type
from emu.matrix.simd.panels import pieces


class MagnitudeRange:
    """The greatest among some codes, and the least but for zero, lane by lane."""

    def __init__(self, format: Format) -> None:
        self._format, self._lane = format, narrowest_type(format)
        self._lanes = cpu().vector_bits // self._lane.bits
        self._greatest = Variable(self._lane(0, self._lanes))
        self._least = Variable(self._lane(-1, self._lanes))
        self._less = int(format.subnormals)  # Taken from each code, so that a zero wraps round.

    def include(self, codes: Vec) -> None:
        format, codes = self._format, codes.to(self._lane)
        magnitude = codes & format.magnitude_mask
        if format.special == "fnuz":
            magnitude = where(is_finite(codes, format), magnitude, format.largest_finite + 1)
        for piece in pieces(magnitude, self._lanes):
            self._greatest.value = maximum(self._greatest.value, piece)
            self._least.value = minimum(self._least.value, piece - self._less)

    def any_below(self, exponent: int) -> Vec:
        return (self._least.value < max(self._code(exponent) - self._less, 0)).any()

    def any_above(self, exponent: int) -> Vec:
        """Infinities and NaNs always are."""
        return (self._greatest.value > min(self._code(exponent), self._format.largest_finite)).any()

    def _code(self, exponent: int) -> int:
        return (exponent + self._format.bias) << self._format.fraction_bits
