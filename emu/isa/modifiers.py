"""AMD's modifiers: from assembly to a form and what it does to values, and back."""

import re
from collections.abc import Mapping
from typing import Any

from emu.errors import EmuError, nearest, one_of, shorten
from emu.isa import specs
from emu.isa.catalogue import find_form
from emu.isa.form import Form, Modifiers, Option
from emu.isa.syntax import integer, parse_number, take_flag

_LANE_CONTROLS = ("cbsz", "abid", "blgp")


def modifier_names(form: Form) -> list[str]:
    """The modifiers that a form takes, as assembly spells them."""
    names = [name for keyword in form.option_choices for name in _spellings(form, keyword)]
    if "abid" in names:
        names.append("cbsz")
    names += [name for name in form.lane_controls if name == "blgp" or form.blocks > 1]
    names += [name for name, legal in form.legal_bits.items() if legal]
    return list(dict.fromkeys([*names, *form.flags]))


def read_modifiers(plain: Form, written: Mapping[str, str | None]) -> tuple[Form, Modifiers]:
    """`plain` is the instruction with its default options."""
    legal = modifier_names(plain)
    on_cdna = plain.target.registers.a > 0
    for name in written:
        # Range checks explain a wrong lane control better, and let a zero one pass as LLVM does.
        if name not in legal and not (on_cdna and name in _LANE_CONTROLS):
            takes = f"It takes {one_of(legal)}." if legal else "It takes none."
            raise EmuError(
                f"{plain} has no modifier {shorten(name)!r}.{nearest(name, legal)} {takes}"
            )
    rest = dict(written)
    flags = [name for name in plain.flags if take_flag(rest, name)]
    form = find_form(plain.target, plain.name, _take_options(plain, rest))
    values: dict[str, Any] = {"clamp": "clamp" in flags}
    for name, value in rest.items():
        if name in _LANE_CONTROLS:
            values[name] = integer(name, value, 0, 255)
        elif name in form.legal_bits:
            values[name] = "".join("abc"[position] for position in _set_bits(name, value))
    modifiers = Modifiers(**values)
    form.check(modifiers)
    return form, modifiers


def spell_options(form: Form) -> list[str]:
    """The modifiers that select a form's options, in the order that LLVM wants."""
    syntax, words = specs.read("amd_assembly"), []
    lists: dict[str, list[int]] = {}
    changed = {
        key: value for key, value in form.options.items() if value != form.option_choices[key][0]
    }
    for keyword, row in syntax["bit_options"].items():
        for bit, name in enumerate(row["modifiers"] if keyword in changed else ()):
            bits = lists.setdefault(name, [0, 0, 0])
            bits[row["position"]] = (int(changed[keyword]) >> bit) & 1
    for keyword in (keyword for keyword in syntax["options"] if keyword in changed):
        value, names = changed[keyword], _value_names(keyword)
        if names:
            position = list(names.values()).index(value)
            value = position if keyword in form.spellings else list(names)[position]
        words.append(f"{_spellings(form, keyword)[0]}:{value}")
    return [f"{name}:[{','.join(map(str, bits))}]" for name, bits in lists.items()] + words


def _spellings(form: Form, keyword: str) -> list[str]:
    syntax = specs.read("amd_assembly")
    if keyword in syntax["bit_options"]:
        return list(syntax["bit_options"][keyword]["modifiers"])
    return [form.spellings.get(keyword) or syntax["options"][keyword]["modifier"]]


def _take_options(plain: Form, written: dict[str, str | None]) -> dict[str, Option]:
    """Removes from `written` the modifiers that set options."""
    bit_options = specs.read("amd_assembly")["bit_options"]
    lists: dict[str, list[int]] = {
        name: _set_bits(name, written.pop(name))
        for name in ("op_sel", "op_sel_hi")
        if name in written
    }
    options: dict[str, Option] = {}
    for keyword, choices in plain.option_choices.items():
        names = _spellings(plain, keyword)
        if keyword in bit_options:
            position, value = bit_options[keyword]["position"], 0
            for bit, name in enumerate(names):
                if position in lists.get(name, ()):
                    lists[name].remove(position)
                    value |= 1 << bit
            options[keyword] = value
        elif names == ["abid"]:  # It picks a set of indices, unless cbsz turns that off.
            size = integer("cbsz", written.pop("cbsz", "0"), 0, 3)
            chosen = integer("abid", written.pop("abid", "0"), 0, 15)
            options[keyword] = 0 if size else chosen % len(choices)
        elif names[0] in written:
            options[keyword] = _option_value(keyword, names[0], written.pop(names[0]))
    for name, unused in lists.items():
        if unused:
            selects = "only for A and B" if plain.scaled else "only for C and D"
            raise EmuError(f"{name} selects {selects}. Clear its bit number {unused[0]}.")
    return options


def _value_names(keyword: str) -> dict[str, Option]:
    syntax = specs.read("amd_assembly")
    return dict(syntax["names"].get(syntax["options"][keyword].get("names"), {}))


def _option_value(keyword: str, modifier: str, text: str | None) -> Option:
    names = _value_names(keyword)
    for position, (name, value) in enumerate(names.items()):
        if text == name.lower() or str(parse_number(text or "")) == str(position):
            return value
    if names:
        choices = one_of(f"{name} ({position})" for position, name in enumerate(names))
        raise EmuError(f"{modifier} takes {choices} after a colon, not {text!r}.")
    return integer(modifier, text, 0, 255)


def _set_bits(modifier: str, text: str | None) -> list[int]:
    if not re.fullmatch(r"\[[01](,[01]){0,2}\]", text or ""):
        raise EmuError(f"{modifier} takes a bit each for A, B and C, as in {modifier}:[0,0,1].")
    return [position for position, bit in enumerate(re.findall("[01]", text or "")) if bit == "1"]
