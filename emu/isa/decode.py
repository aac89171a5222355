"""Holds a statement against the catalogue, and says what it asks for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emu.errors import EmuError, nearest, one_of, shorten
from emu.isa import specs
from emu.isa.catalogue import find_form, find_mnemonic, option_choices
from emu.isa.form import Form, Modifiers, Option
from emu.isa.formats import Format, number_format
from emu.isa.syntax import Registers, Statement, parse_number, parse_registers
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
    form, modifiers = _form_and_modifiers(statement, target)
    roles = form.assembly_roles
    if len(statement.operands) != len(roles):
        raise EmuError(
            f"{form} takes {len(roles)} operands ({', '.join(map(label, roles))}), "
            f"not {len(statement.operands)}. For example: {example(form)}"
        )
    pairs = zip(roles, statement.operands, strict=True)
    operands = {role: _operand(form, role, text) for role, text in pairs}
    operands.setdefault("c", operands["d"])
    return MatrixInstruction(form, modifiers, operands)


def label(role: str) -> str:
    """An operand's name in prose."""
    return role.upper() if len(role) == 1 else role


def example_registers(form: Form) -> dict[str, Registers]:
    """Legal registers for each operand, with no two overlapping."""
    ranges, first = {}, 0
    for role in form.assembly_roles:
        ranges[role] = Registers("v", first, form.operands[role].layout.registers)
        first += ranges[role].length
        first += -first % form.target.alignment
    return ranges


def example(form: Form) -> str:
    """A line of assembly that decodes to this form."""
    words = [form.name, ", ".join(map(str, example_registers(form).values()))]
    changed = {
        key: value for key, value in form.options.items() if value != form.option_choices[key][0]
    }
    for name, row in specs.read("amd_assembly")["options"].items():
        if (value := changed.get(row["keyword"])) is not None:
            spellings = {meaning: spelling for spelling, meaning in _value_names(name).items()}
            words.append(f"{name}:{spellings.get(value, value)}")
    if "op_sel" in changed:
        words.append("op_sel:[0,0,1]")
    return " ".join(words)


def modifier_names(form: Form) -> list[str]:
    """The modifiers that a form takes, as assembly spells them."""
    rows = specs.read("amd_assembly")["options"]
    spelling = {row["keyword"]: name for name, row in rows.items()}
    options = [spelling.get(keyword, keyword) for keyword in form.option_choices]
    return [*options, *(name for name, legal in form.legal_bits.items() if legal), *form.flags]


def _form_and_modifiers(statement: Statement, target: Target) -> tuple[Form, Modifiers]:
    mnemonic = find_mnemonic(target, statement.mnemonic)
    plain = find_form(target, mnemonic)
    keywords = specs.read("amd_assembly")["options"]
    legal = modifier_names(plain)
    options: dict[str, Option] = {}
    bits = {}
    for name, value in statement.modifiers.items():
        if name not in legal:
            takes = f"It takes {one_of(legal)}." if legal else "It takes none."
            raise EmuError(
                f"{plain} has no modifier {shorten(name)!r}.{nearest(name, legal)} {takes}"
            )
        if name in plain.flags:
            if value is not None:
                raise EmuError(f"{name} takes no value. Write it alone.")
        elif name in keywords:
            options[keywords[name]["keyword"]] = _option_value(name, value)
        else:
            bits[name] = _set_bits(name, value)
    if selected := bits.pop("op_sel", ""):
        if selected != "c":
            raise EmuError("op_sel selects a half only for C and D. Write op_sel:[0,0,1].")
        options["op_sel"] = 1
    form = find_form(target, mnemonic, options)
    modifiers = Modifiers(**bits, clamp="clamp" in statement.modifiers)
    form.check(modifiers)
    return form, modifiers


def _value_names(modifier: str) -> dict[str, Option]:
    syntax = specs.read("amd_assembly")
    return dict(syntax["names"].get(syntax["options"][modifier].get("names"), {}))


def _option_value(modifier: str, text: str | None) -> Option:
    names, number = _value_names(modifier), parse_number(text or "")
    if not names and isinstance(number, int):
        return number
    for position, (name, value) in enumerate(names.items()):
        if text == name.lower() or (isinstance(number, int) and number == position):
            return value
    raise EmuError(f"{modifier} takes {one_of(names or ['a number'])} after a colon, not {text!r}.")


def _set_bits(modifier: str, text: str | None) -> str:
    if not re.fullmatch(r"\[[01](,[01]){0,2}\]", text or ""):
        raise EmuError(f"{modifier} takes a bit each for A, B and C, as in {modifier}:[0,0,1].")
    bits = re.findall("[01]", text or "")
    return "".join(letter for letter, bit in zip("abc", bits, strict=False) if bit == "1")


def _operand(form: Form, role: str, text: str) -> Registers | Constant:
    is_scale = role.startswith("scale")
    registers, number = parse_registers(text), parse_number(text)
    element = form.operands[role].format
    if registers and (registers.file == "v" or (is_scale and registers.file == "s")):
        _check_range(form, role, registers)
        return registers
    if number is not None and role == "c":
        return Constant(_inline_code(number, element))
    if number == 0 and is_scale:
        return Constant(element.bias << element.fraction_bits)  # An inline 0 scales by one.
    others = {"c": " or an inline constant"}.get(role, ", SGPRs or 0" if is_scale else "")
    raise EmuError(
        f"{label(role)} must be VGPRs{others}, not {shorten(text)!r}. For example: {example(form)}"
    )


def _check_range(form: Form, role: str, registers: Registers) -> None:
    target, name = form.target, f"{label(role)} is {registers}"
    needed = form.operands[role].layout.registers
    if registers.length != needed:
        raise EmuError(
            f"{name}, but {form} takes {needed} register{'s' * (needed > 1)} there, not "
            f"{registers.length}. Write {registers._replace(length=needed)}."
            f"{_where_it_fits(form, role, registers.length)}"
        )
    size = target.vector_registers if registers.file == "v" else target.scalar_registers
    last_start = min(size - needed, LAST_ENCODABLE_REGISTER)
    if registers.first > last_start:
        raise EmuError(
            f"{name}, which is out of range. On {target.name} it must start at "
            f"{registers.file}{last_start} or below."
        )
    if needed > 1 and registers.first % target.alignment:
        aligned = registers._replace(first=registers.first - registers.first % target.alignment)
        raise EmuError(
            f"{name}, which is misaligned. On {target.name} a range starts at an even register, "
            f"such as {aligned}."
        )


def _where_it_fits(form: Form, role: str, count: int) -> str:
    """Names the format, wave size or generation whose operand has `count` registers."""
    keyword = f"{role}_format"
    for choice in option_choices(form.target, form.name).get(keyword, []) if role in "ab" else []:
        if (
            find_form(form.target, form.name, {keyword: choice}).operands[role].layout.registers
            == count
        ):
            return f" That count fits {choice}, which matrix_{role}_fmt selects."
    for family in sorted(families(), key=lambda family: family != form.target.family):
        for lanes in find_target(family).wave_sizes:
            try:
                other = find_form(find_target(family, lanes), form.name)
            except EmuError:
                continue
            if other.operands[role].layout.registers == count:
                return f" That count fits {other.target}."
    return ""


def _inline_code(number: int | float, element: Format) -> int:
    inline = specs.read("amd_assembly")["inline"]
    low, high = inline["integers"]
    if (isinstance(number, int) and low <= number <= high) or str(number) == "0.0":
        return int(number) & ((1 << element.bits) - 1)
    if isinstance(number, int) or round(number, 8) not in inline["floats"]:
        raise EmuError(
            f"{shorten(number)} is no inline constant. C may be an integer from {low} to {high}, or "
            f"{one_of(inline['floats'])}. Put any other value in registers."
        )
    if element == number_format("f16"):
        return int(np.float16(number).view(np.uint16))
    return int(np.float32(number).view(np.uint32)) >> (32 - element.bits)
