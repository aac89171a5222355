"""Operands: where they lie, and how generated code reads and writes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from emu.isa.syntax import Registers
from emu.isa.targets import Target
from emu.jit.memory import Pointer
from emu.jit.vector import BOOL, U32, U64, Type, Vec, interleave, trailing_zeros, where
from emu.simt.numbers import ElementType, decode, element, encode, extend, flushed
from emu.simt.state import KEEPS_F16_AND_F64, KEEPS_F32
from emu.simt.steps import Frame, Immediate


class OperandType(NamedTuple):
    """All that a handler is compiled to know about an operand: `length` elements from bit `shift`.

    A source may take only `width` bits there, and extend them with zeros or its sign. For a
    destination `fill` says what the rest of the register gets. `negated` has a bit for each element,
    and `order`, if given, says which stored element each one is.
    """

    file: Literal["vector", "scalar", "constant"]
    element: ElementType
    length: int = 1
    shift: int = 0
    width: int = 0
    fill: Literal["zero", "sign", "keep"] = "zero"
    absolute: bool = False
    negated: int = 0
    indexed: bool = False  # The index register is added to the register's number.
    modal: int = 0  # The bits of MODE that matter to it, and may be other than usual.
    order: tuple[int, ...] = ()

    @property
    def bits(self) -> int:
        return self.element.bits * self.length

    def registers(self, lanes: int) -> int:
        return -(-(lanes if self.element.name == "mask" else self.bits) // 32)

    def bind(self, word: Vec) -> "BoundOperand":
        return BoundOperand(self, word)


@dataclass(slots=True)
class MachineOperand(Immediate):
    """`value` is a constant's bits, or the offset of `registers` in the wave. Instructions share them."""

    form: OperandType
    registers: Registers | None = None

    def having(self, **changes: Any) -> "MachineOperand":
        return MachineOperand(self.value, self.form._replace(**changes), self.registers)

    def part(self, target: Target, first: int, length: int = 1) -> "MachineOperand":
        """Some of its 32-bit words."""
        form = OperandType(self.form.file, element("u32"), length, modal=self.form.modal)
        if self.registers is None:
            return MachineOperand(self.value >> (32 * first), form)
        registers = Registers(self.registers.file, self.registers.first + first, length)
        pitch = 4 * target.lanes if form.file == "vector" else 4
        return MachineOperand(self.value + pitch * first, form, registers)


def constant(value: object, name: str = "u32") -> MachineOperand:
    return MachineOperand(value, OperandType("constant", element(name)))


class BoundOperand(NamedTuple):
    """An operand in a handler. `word` is a constant's bits, or a register's offset in the wave."""

    form: OperandType
    word: Vec

    def read(self, frame: Frame) -> Vec:
        (value,) = self.read_each(frame)
        return value

    def read_first_lane(self, frame: Frame) -> Vec:
        """Its value in the first active lane."""
        return self.read(frame).at(trailing_zeros(frame.active_mask))

    def read_each(self, frame: Frame, words: Sequence[Vec] = ()) -> list[Vec]:
        """Each element's values. Those of a scalar or a constant have one lane, unless it is a mask."""
        element, words = self.form.element, words or self.read_words(frame)
        if element.name == "mask":
            bits = _joined(words) if frame.lanes == 64 else words[0]
            return [(~bits if self.form.negated else bits).view(BOOL)]
        flush = flush_bit(frame, self.form.modal, element, result=False)
        return [flushed(decode(codes, element), element, flush) for codes in self.codes_in(words)]

    def codes_in(self, words: Sequence[Vec]) -> list[Vec]:
        """Each element's codes, in the low bits of their lanes, after abs and neg."""
        form, element = self.form, self.form.element
        if form.width:
            words = [extend(words[0] >> form.shift, form.width, form.fill == "sign")]
        found = []
        for number, stored in enumerate(form.order or range(form.length)):
            word, bit = divmod((0 if form.width else form.shift) + stored * element.bits, 32)
            codes = (
                _joined(words[word:][: element.bits // 32])
                if element.bits >= 64
                else words[word] >> bit
            )
            if 32 - bit < element.bits < 64:
                codes |= words[word + 1] << (32 - bit)
            sign = 1 << (element.bits - 1)
            if form.absolute:
                codes &= sign - 1
            if (form.negated >> number) & 1:
                codes ^= sign
            found.append(codes)
        return found

    def read_words(self, frame: Frame) -> list[Vec]:
        count = self.form.registers(frame.lanes)
        if self.form.file == "constant":
            return [(self.word >> (32 * (number % 2))).to(U32) for number in range(count)]
        return [self._register(frame, n).load(U32, self._lanes(frame)) for n in range(count)]

    def write(self, frame: Frame, values: Vec | Sequence[Vec], active: Vec | None) -> None:
        """`LaneRules` says what lanes get that are not `active`."""
        values = [values] if isinstance(values, Vec) else values
        if self.form.element.name == "mask":
            bits = values[0].broadcast(frame.lanes)
            if active is not None:
                bits &= active
                if not frame.rules.clears_masks:
                    bits |= self.read(frame) & ~active
            self._register(frame, 0).store(bits.packed)
        else:
            self.write_codes(frame, [encode(x, self.form.element) for x in values], active)

    def write_codes(self, frame: Frame, codes: Sequence[Vec], active: Vec | None) -> None:
        form = self.form
        assert len(codes) == form.length, form
        words = _assembled([x.broadcast(self._lanes(frame)) for x in codes], form.element.bits)
        if (width := form.width or form.bits) < 32:
            word = extend(words[0], width, form.fill == "sign") << form.shift
            if form.fill == "keep":
                word |= self.read_words(frame)[0] & ~(((1 << width) - 1) << form.shift)
            words = [word]
        self.write_words(frame, words, active)

    def write_words(self, frame: Frame, words: Sequence[Vec], active: Vec | None) -> None:
        for number, word in enumerate(words):
            register = self._register(frame, number)
            if active is not None and self.form.file == "vector":
                word = where(active, word, register.load(U32, frame.lanes))
            register.store(word)

    def _lanes(self, frame: Frame) -> int:
        return frame.lanes if self.form.file == "vector" else 1

    def _register(self, frame: Frame, number: int) -> Pointer:
        first, pitch = frame.wave + self.word, 4 * self._lanes(frame)
        if self.form.indexed:
            first += (frame.index & 255) * pitch
        return first + number * pitch


def mode_bit(frame: Frame, bit: int) -> Vec:
    return ((frame.mode >> bit) & 1) != 0


def flush_bit(frame: Frame, modal: int, element: ElementType, result: bool) -> Vec | None:
    """Whether MODE flushes such sources or results. None if it surely does not."""
    bit = (KEEPS_F32 if element.bits == 32 else KEEPS_F16_AND_F64) + result
    if element.name in ("f16", "f32", "f64") and (modal >> bit) & 1:
        return ~mode_bit(frame, bit)
    return None


def _joined(words: Sequence[Vec]) -> Vec:
    if len(words) == 2 and words[0].lanes == 1:
        return words[0].to(U64) | (words[1].to(U64) << 32)
    return interleave(words).view(Type("u", 32 * len(words)))


def _assembled(codes: Sequence[Vec], bits: int) -> list[Vec]:
    """The 32-bit words that hold the codes end to end."""
    if bits >= 64:
        return [code.view(U32)[word :: bits // 32] for code in codes for word in range(bits // 32)]
    words = [U32(0, codes[0].lanes)] * -(-bits * len(codes) // 32)
    for number, code in enumerate(codes):
        word, bit = divmod(number * bits, 32)
        words[word] |= code << bit
        if bit + bits > 32:
            words[word + 1] |= code >> (32 - bit)
    return words
