"""From a float opcode's value to its result: MODE's rounding and flushing, then omod and clamp."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, log2
from typing import NamedTuple

from emu.isa.formats import Format
from emu.jit.vector import BOOL, F64, U32, Vec, minimum, where
from emu.simt.numbers import decode, element, encode, flushed
from emu.simt.operands import OperandType, flush_bit, mode_bit
from emu.simt.rounding import Rounding, Unrounded, overflow_code, rounded_codes
from emu.simt.state import DX10_CLAMP, IEEE, ROUNDING, SATURATES
from emu.simt.steps import Frame

FloatValue = Vec | Unrounded


class OutputRules(NamedTuple):
    """An instruction's output modifiers, and those facts of its target that matter to it."""

    factor: float = 1
    clamp: bool = False
    has_ieee_mode: bool = False  # MODE has the bits IEEE and DX10_CLAMP.
    saturates_infinity: bool = False


@dataclass
class FloatMode:
    """What a handler knows of MODE. A setting is None where the kernel leaves it as usual.

    `source_codes` are for opcodes that tell signalling NaNs from quiet ones.
    """

    frame: Frame
    result: OperandType
    traits: frozenset[str]
    rules: OutputRules
    source_codes: Sequence[Vec] = ()

    @property
    def format(self) -> Format:
        assert self.result.element.format
        return self.result.element.format

    def rounding_of(self, name: str) -> Vec | None:
        first = ROUNDING + 2 * (name != "f32")
        if name in ("f16", "f32", "f64") and (self.result.modal >> first) & 3:
            return (self.frame.mode >> first) & 3
        return None

    @property
    def rounding(self) -> Vec | None:
        if self.traits & {"nearest", "trans", "unknown_rounding"}:
            return None
        return self.rounding_of(self.format.name)

    @property
    def saturate(self) -> Vec | None:
        if (self.result.modal >> SATURATES) & 1 and self.format.bits in (8, 16):
            return mode_bit(self.frame, SATURATES)
        return None

    @property
    def ieee(self) -> Vec:
        return mode_bit(self.frame, IEEE) if self.rules.has_ieee_mode else BOOL(True)

    def flush_of(self, name: str, result: bool) -> Vec | None:
        return flush_bit(self.frame, self.result.modal, element(name), result)

    @property
    def flush(self) -> Vec | None:
        """Whether subnormal results become zeros, as they also do wherever omod acts."""
        if "flushes" in self.traits or (self.rules.factor != 1 and not self.rules.has_ieee_mode):
            return BOOL(True)
        if "writes_subnormals" in self.traits:
            return None
        return self.flush_of(self.format.name, result=True)

    def unless_tiny(self, nearest: Vec, doubled: Callable[[], Vec]) -> Vec:
        """Flushes what reached the least normal number only at a subnormal's precision."""
        if (flush := self.flush) is None or nearest.type.bits > self.format.bits:
            return nearest
        return where(flush & (abs(doubled()) < 2 * self.format.least_normal), nearest * 0, nearest)

    def signalling(self, number: int) -> Vec:
        """Where a source is a signalling NaN, and MODE heeds that."""
        format, codes = self.format, self.source_codes[number]
        payload = (codes & format.magnitude_mask) - (format.infinity + 1)
        return payload < where(self.ieee, codes.type(format.quiet_bit - 1), 0)

    def rounded(self, value: FloatValue) -> Vec:
        """For a step on the way to the result."""
        return decode(self._rounded_codes(value), self.result.element)

    def result_codes(self, value: FloatValue) -> Vec:
        codes = self._rounded_codes(value)
        if self.rules.factor != 1:
            codes = where(self._omod_acts(), self._scaled(codes), codes)
        return self._clamped(codes) if self.rules.clamp else codes

    def _rounded_codes(self, value: FloatValue) -> Vec:
        type = self.result.element
        rounding, flush, saturate = self.rounding, self.flush, self.saturate
        if isinstance(value, Vec):
            if rounding is None or value.type.bits <= type.bits:
                if saturate is not None:
                    with_infinity = self.rules.saturates_infinity
                    saturate &= value == value if with_infinity else abs(value) < inf
                return encode(flushed(value, type, flush), type, saturate)
            value = Unrounded(value.to(F64))
        assert rounding is not None
        return rounded_codes(value, self.format, rounding, flush, saturate)

    def _omod_acts(self) -> Vec:
        if not self.rules.has_ieee_mode:
            return BOOL(True)
        name = self.format.name
        flush = BOOL(True) if "flushes" in self.traits else self.flush_of(name, result=True)
        return BOOL(False) if flush is None else flush & ~self.ieee

    def _scaled(self, codes: Vec) -> Vec:
        """A zero or a subnormal gives +0, but what halving takes below the normals keeps its sign."""
        format, steps, rounding = self.format, int(log2(self.rules.factor)), self.rounding
        magnitude, sign = codes & format.magnitude_mask, codes & format.sign_mask
        binade = 1 << format.fraction_bits
        if steps < 0:
            scaled = where(magnitude < 2 * binade, 0, magnitude - binade)
        else:
            rounding = U32(Rounding.NEAREST) if rounding is None else rounding
            largest = overflow_code(format, sign != 0, rounding, self.saturate)
            scaled = minimum(magnitude + steps * binade, largest)
        scaled = where(magnitude < binade, 0, scaled | sign)
        return where(magnitude < format.infinity, scaled, codes)

    def _clamped(self, codes: Vec) -> Vec:
        """To [+0, 1]. A NaN gives 0, unless DX10_CLAMP is off."""
        format = self.format
        one = format.bias << format.fraction_bits
        clamped = where(codes > format.infinity, 0, minimum(codes, one))
        if not self.rules.has_ieee_mode:
            return clamped
        is_nan = (codes & format.magnitude_mask) > format.infinity
        return where(is_nan & ~mode_bit(self.frame, DX10_CLAMP), codes, clamped)
