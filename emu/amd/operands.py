"""Operands, from their text to where they lie and how they are read."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from emu.amd.constants import constant_bits, inline_value
from emu.amd.registers import DISCARD, NAMED_REGISTERS, TTMP, TTMP_COUNT, byte_offset
from emu.errors import EmuError, shorten
from emu.isa.syntax import Registers, parse_number, parse_registers
from emu.isa.targets import Target
from emu.simt.memory.regions import PRIVATE_APERTURE, SHARED_APERTURE
from emu.simt.numbers import element
from emu.simt.operands import MachineOperand, OperandType
from emu.simt.registers import STAGING

_NAMED_CONSTANTS = {
    "null": 0,
    "off": 0,
    "src_shared_base": SHARED_APERTURE << 32,
    "src_shared_limit": ((SHARED_APERTURE + 1) << 32) - 1,
    "src_private_base": PRIVATE_APERTURE << 32,
    "src_private_limit": ((PRIVATE_APERTURE + 1) << 32) - 1,
    "src_flat_scratch_base_lo": PRIVATE_APERTURE << 32,
    "src_flat_scratch_base_hi": PRIVATE_APERTURE,
}
_WRAPPED = re.compile(r"(neg|abs|sext|lit|lit64)\((.+)\)|\|(.+)\||-([a-z|].*)")
_LANE_FILES = "vat"
_REMEMBERED = 4096  # Operands. A kernel names the same few again and again.
DESTINATION = 3  # Its position in the fields of s_set_vgpr_msb and gpr_idx, after three sources.


class DecodeContext(NamedTuple):
    """What an instruction's semantics depend on, beside its text."""

    target: Target
    modal: int = 0  # The bits of MODE that may be other than usual.
    vgpr_msb: int = 0  # As s_set_vgpr_msb left it.
    indexed: int = 0  # As s_set_gpr_idx_on left it.
    sram_ecc: bool = True  # False in code that is built for devices with it turned off.

    def extended(self, registers: Registers, position: int | None) -> Registers:
        """With the upper bits of its number, which gfx1250 does not print."""
        if registers.file == "v" and position is not None and position <= DESTINATION:
            upper = (self.vgpr_msb >> (2 * position)) & 3
            registers = registers._replace(first=registers.first + 256 * upper)
        return registers


@cache
def operand_type(target: Target, name: str) -> OperandType:
    """The operand type such as "f32", or "fp8x4" for four elements."""
    single, _, length = name.partition("x")
    if single in ("fp8", "bf8"):
        single = target.number_format(single).name
    return OperandType("scalar", element(single), int(length or 1))


def in_registers(target: Target, registers: Registers, form: OperandType) -> MachineOperand:
    form = form._replace(file="vector" if registers.file in _LANE_FILES else "scalar")
    return MachineOperand(byte_offset(target, registers), form, registers)


def staging(target: Target, first: int, form: OperandType) -> MachineOperand:
    return in_registers(target, Registers(STAGING, first, form.registers(target.lanes)), form)


@lru_cache(_REMEMBERED)
def source(
    context: DecodeContext, text: str, form: OperandType, position: int | None = None
) -> MachineOperand:
    literal = ""
    while wrapped := _WRAPPED.fullmatch(text):
        wrapper = wrapped[1] or ("abs" if wrapped[3] else "neg")
        text = wrapped[2] or wrapped[3] or wrapped[4]
        if wrapper in ("neg", "abs") and form.length > 1:
            raise EmuError(f"{wrapper} does not apply to packed values. Use neg_lo and neg_hi.")
        literal = wrapper if wrapper.startswith("lit") else literal
        form = form._replace(
            negated=form.negated ^ (wrapper == "neg" and not form.absolute),
            absolute=form.absolute or wrapper == "abs",
            fill="sign" if wrapper == "sext" else form.fill,
        )
    number = _NAMED_CONSTANTS.get(text, parse_number(text))
    if number is None:
        return _register(context, text, form, position)
    if form.bits > 64 and number != 0:
        raise EmuError(f"{shorten(text)} stands where {form.bits // 32} registers belong.")
    if text in _NAMED_CONSTANTS:
        return MachineOperand(number, form._replace(file="constant"))
    bits = constant_bits(context.target, number, form.element, literal)
    return MachineOperand(bits, form._replace(file="constant"))


def is_inline(text: str, form: OperandType | None = None) -> bool:
    """Whether the operand is assembled as an inline constant. With `form`, a code may name one."""
    number = parse_number(text)
    return number is not None and inline_value(number, form.element if form else None) is not None


@lru_cache(_REMEMBERED)
def destination(
    context: DecodeContext, text: str, form: OperandType, position: int = DESTINATION
) -> MachineOperand:
    if text == "null" and form.bits <= 64:
        offset = byte_offset(context.target, Registers("s", DISCARD, 1))
        return MachineOperand(offset, form._replace(file="scalar"))
    return _register(context, text, form, position)


def _register(
    context: DecodeContext, text: str, form: OperandType, position: int | None
) -> MachineOperand:
    target, (name, dot, half) = context.target, text.partition(".")
    registers, needed = _find(target, name), form.registers(target.lanes)
    if registers is None or (dot and (half not in ("l", "h") or form.bits > 16)):
        raise EmuError(f"{shorten(text)!r} is no {form.bits}-bit operand that emu knows here.")
    if form.element.name == "mask" and name in ("vcc", "exec"):
        registers = registers._replace(length=needed)
    if registers.length != needed:
        raise EmuError(f"{name} is {registers.length} register(s), where {needed} belong.")
    if registers.file in _LANE_FILES:
        if form.element.name == "mask":
            raise EmuError(f"{name} stands where a mask of lanes belongs. Use SGPRs or vcc.")
        registers = context.extended(registers, position)
        require_in_range(target, registers)
        if position is not None and (context.indexed >> position) & 1:
            form = form._replace(indexed=True)
    if dot:
        form = form._replace(shift=16 * (half == "h"))
    return in_registers(target, registers, form)


def require_in_range(target: Target, registers: Registers) -> None:
    size = getattr(target.registers, registers.file)
    if registers.rows.stop > size:
        raise EmuError(f"{registers} is out of range: {target.name} has {size} such registers.")


def _find(target: Target, name: str) -> Registers | None:
    if name in NAMED_REGISTERS:
        return NAMED_REGISTERS[name]
    if name.startswith("ttmp"):
        found = parse_registers(f"s{name[4:]}")
        inside = found and found.rows.stop <= TTMP_COUNT
        return found._replace(first=TTMP + found.first) if found and inside else None
    found = parse_registers(name)
    if found and found.file == "s":
        require_in_range(target, found)
    return found


def scalar(context: DecodeContext, text: str, type: str, written: bool = False) -> MachineOperand:
    form = operand_type(context.target, type)
    operand = destination(context, text, form) if written else source(context, text, form)
    if operand.form.file == "vector":
        raise EmuError(f"{text} stands where a scalar belongs.")
    return operand
