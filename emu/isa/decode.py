"""Decodes a matrix instruction's statement into a form, modifiers and checked operands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from emu.errors import EmuError, one_of, shorten
from emu.isa import specs
from emu.isa.catalogue import find_form, option_choices
from emu.isa.form import Form, Modifiers
from emu.isa.formats import Format
from emu.isa.modifiers import read_modifiers, spell_options
from emu.isa.syntax import (
    Registers,
    Statement,
    float_code,
    inline_floats,
    parse_number,
    parse_registers,
)
from emu.isa.targets import Target, families, find_target

LAST_ENCODABLE_REGISTER = 255


class Constant(NamedTuple):
    """An inline constant: the code that every element of the operand has."""

    code: int


@dataclass(frozen=True)
class MatrixInstruction:
    form: Form
    modifiers: Modifiers
    operands: Mapping[str, Registers | Constant]


def decode(statement: Statement, target: Target) -> MatrixInstruction:
    form, modifiers = read_modifiers(find_form(target, statement.mnemonic), statement.modifiers)
    roles = form.assembly_roles
    if len(statement.operands) != len(roles):
        raise EmuError(
            f"{form} takes {len(roles)} operands ({', '.join(map(label, roles))}), "
            f"not {len(statement.operands)}. For example: {example(form)}"
        )
    pairs = zip(roles, statement.operands, strict=True)
    operands = {role: _operand(form, role, text) for role, text in pairs}
    c, d = operands.setdefault("c", operands["d"]), operands["d"]
    if isinstance(c, Registers) and isinstance(d, Registers) and c.file != d.file:
        raise EmuError(f"D is {d} and C is {c}, but both must be VGPRs or both AGPRs. Move one.")
    return MatrixInstruction(form, modifiers, operands)


def label(role: str) -> str:
    """An operand's name in prose."""
    return role.upper() if len(role) == 1 else role


def example_registers(form: Form) -> dict[str, Registers]:
    """Legal registers for each operand, with no two overlapping."""
    ranges, first = {}, 0
    for role in form.assembly_roles:
        ranges[role] = Registers(_files(form, role)[0], first, form.operands[role].registers)
        first += ranges[role].length
        first += -first % form.target.registers.alignment
    return ranges


def example(form: Form) -> str:
    """A line of assembly that decodes to this form."""
    registers = ", ".join(map(str, example_registers(form).values()))
    return " ".join([form.name, registers, *spell_options(form)])


def _files(form: Form, role: str) -> str:
    rules = form.target.registers
    if role in "abcd":
        return rules.factors if role in "ab" else rules.accumulators
    return "v" if role == "index" else rules.scales


def _operand(form: Form, role: str, text: str) -> Registers | Constant:
    registers, number = parse_registers(text), parse_number(text)
    element, files = form.operands[role].format, _files(form, role)
    choices = [f"{file.upper()}GPRs" for file in files]
    if registers and registers.file in files:
        _check_range(form, role, registers)
        return registers
    if role == "c" and form.target.registers.inline_c:
        if number is not None:
            return Constant(_inline_code(number, element))
        choices.append("an inline constant")
    if "s" in files:
        if number == 0:
            return Constant(element.bias << element.fraction_bits)  # An inline 0 scales by one.
        choices.append("0")
    raise EmuError(
        f"On {form.target.name}, {label(role)} must be {one_of(choices)}, not {shorten(text)!r}. "
        f"For example: {example(form)}"
    )


def partial_overlap(instruction: MatrixInstruction) -> str | None:
    """Why an MFMA's D may not lie where it does, if that is so."""
    target, c, d = instruction.form.target, instruction.operands["c"], instruction.operands["d"]
    most = target.registers.overlapping
    if not (isinstance(c, Registers) and isinstance(d, Registers)) or most is None:
        return None
    if d.length <= most or c == d or not c.overlaps(d):
        return None
    return (
        f"D is {d}, which overlaps C, {c}, in part. On {target.name} a D of more than "
        f"{most} registers must be the same registers as C, or apart from them."
    )


def _check_range(form: Form, role: str, registers: Registers) -> None:
    target, name = form.target, f"{label(role)} is {registers}"
    needed = form.operands[role].registers
    if registers.length != needed:
        raise EmuError(
            f"{name}, but {form} takes {needed} register{'s' if needed > 1 else ''} there, not "
            f"{registers.length}. Write {registers._replace(length=needed)}."
            f"{_where_it_fits(form, role, registers.length)}"
        )
    size, alignment = getattr(target.registers, registers.file), target.registers.alignment
    last_start = min(size - needed, LAST_ENCODABLE_REGISTER)
    if registers.first > last_start:
        raise EmuError(
            f"{name}, which is out of range. On {target.name} it must start at "
            f"{registers.file}{last_start} or below."
        )
    if needed > 1 and registers.first % alignment:
        aligned = registers._replace(first=registers.first - registers.first % alignment)
        raise EmuError(
            f"{name}, which is misaligned. On {target.name} a range starts at an even register, "
            f"such as {aligned}."
        )


def _where_it_fits(form: Form, role: str, count: int) -> str:
    """Names the format, wave size or generation whose operand has `count` registers."""
    keyword = f"{role}_format"
    for choice in option_choices(form.target, form.name).get(keyword, []) if role in "ab" else []:
        other = find_form(form.target, form.name, {keyword: choice})
        if other.operands[role].registers == count and spell_options(other):
            return f" That count fits {choice}, which {spell_options(other)[0]} selects."
    for family in sorted(families(), key=lambda family: family != form.target.family):
        for lanes in find_target(family).wave_sizes:
            try:
                other = find_form(find_target(family, lanes), form.name)
            except EmuError:
                continue
            if other.operands[role].registers == count:
                return f" That count fits {other.target}."
    return ""


def _inline_code(number: int | float, element: Format) -> int:
    low, high = specs.read("amd_assembly")["inline"]["integers"]
    if (isinstance(number, int) and low <= number <= high) or str(number) == "0.0":
        return int(number) & ((1 << element.bits) - 1)
    if isinstance(number, int) or round(number, 8) not in inline_floats():
        raise EmuError(
            f"{shorten(number)} is no inline constant. C may be an integer from {low} to {high}, or "
            f"{one_of(inline_floats())}. Put any other value in registers."
        )
    return float_code(number, element.name, element.bits)
