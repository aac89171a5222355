"""What float atomics make of subnormals and NaNs. All values here are codes, not floats."""

from collections.abc import Sequence
from typing import NamedTuple

from emu.amd.memory.rules import memory_rules
from emu.amd.operands import DecodeContext
from emu.jit.flow import when
from emu.jit.memory import Variable
from emu.jit.vector import BOOL, Type, Vec, where
from emu.simt.instruction import Access
from emu.simt.numbers import ElementType, decode, element, encode
from emu.simt.operands import mode_bit
from emu.simt.state import KEEPS_F16_AND_F64, KEEPS_F32
from emu.simt.steps import Frame


class FloatAtomic(NamedTuple):
    """An update in one kind of memory. `flushes` is "never", "always" (inputs only) or "mode"."""

    name: str
    element: ElementType
    flushes: str
    selects_unflushed: bool
    signalling_wins: bool

    def changed(self, frame: Frame, old: Vec, given: Sequence[Vec]) -> Vec:
        first, *others = (self._flushed(frame, x, result=False) for x in (old, *given))
        if self.name in ("cmpswap", "cmpst"):
            new, expected = (0, 1) if self.name == "cmpswap" else (1, 0)
            equal = decode(first, self.element) == decode(others[expected], self.element)
            return where(equal, given[new], old)
        if self.name in ("min", "max"):
            return self._selected(first, others[0], (old, given[0]))
        return self._flushed(frame, self._sum(first, others[0]), result=True)

    @property
    def _masks(self) -> tuple[int, int, int]:
        """The sign, the exponent, and the bit that makes a NaN quiet."""
        format = self.element.format
        assert format
        return format.sign_mask, format.largest_finite + 1, format.quiet_bit

    def _is_nan(self, x: Vec) -> Vec:
        sign, exponent, _ = self._masks
        return (x & (sign - 1)) > exponent

    def _flushed(self, frame: Frame, x: Vec, result: bool) -> Vec:
        if self.flushes == "never" or (self.flushes == "always" and result):
            return x
        bit = (KEEPS_F32 if self.element.bits == 32 else KEEPS_F16_AND_F64) + result
        flush = ~mode_bit(frame, bit) if self.flushes == "mode" else BOOL(True)
        sign, exponent, _ = self._masks
        return where(flush & ((x & exponent) == 0), x & sign, x)

    def _sum(self, old: Vec, x: Vec) -> Vec:
        sign, exponent, quiet = self._masks
        total = decode(old, self.element) + decode(x, self.element)
        code = Variable(encode(total, self.element))
        with when((total != total).any()):
            nan = where(self._is_nan(x), x, where(self._is_nan(old), old, sign | exponent))
            code.value = where(total != total, nan | quiet, code.value)
        return code.value

    def _selected(self, old: Vec, x: Vec, originals: tuple[Vec, Vec]) -> Vec:
        """A number beats a quiet NaN, and -0 is less than +0."""
        sign, _, quiet = self._masks
        a, b = (
            where((y & sign) != 0, y ^ (sign - 1), y).view(Type("i", y.type.bits)) for y in (old, x)
        )
        takes = self._is_nan(old) | (~self._is_nan(x) & (b < a if self.name == "min" else b > a))
        kept, offered = originals if self.selects_unflushed else (old, x)
        chosen = where(takes, offered, kept)
        if self.signalling_wins:
            for y in (old, x):
                chosen = where(self._is_nan(y) & ((y & quiet) == 0), y, chosen)
        return where(self._is_nan(chosen), chosen | quiet, chosen)


def float_rules(context: DecodeContext, name: str, type: str, access: Access) -> list[FloatAtomic]:
    """Integers have none. A second is for the lanes of a flat atomic that point into LDS."""
    rules, kind, found = memory_rules(context.target.family), element(type), []
    memories = ["lds" if access.space == "lds" else "global"]
    if (before_gfx12 := context.target.machine.major < 12) and access.may_be_scratch:
        memories.append("lds")
    for memory in memories if kind.is_float else ():
        flushes = "never"
        if memory == "lds" and (name, kind.bits) != ("add", 64):
            flushes = "mode"
        elif memory == "global" and kind.bits == 32:
            flushes = rules.global_subnormals.get(name, "never")
        if flushes == "mode" and not context.modal:
            flushes = "never"
        found.append(
            FloatAtomic(name, kind, flushes, memory in rules.selects_unflushed, before_gfx12)
        )
    return list(dict.fromkeys(found))
