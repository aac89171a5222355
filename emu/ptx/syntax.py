"""The parts of a PTX module: variables, scopes, functions, and statements with their operands."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import NamedTuple

from emu.errors import EmuError, one_of, shorten
from emu.ptx.expressions import evaluate
from emu.simt.cfg import SourceLine

NAME = r"[A-Za-z_$%][\w$]*"
_STATEMENT = re.compile(rf"(?:@\s*(!?)\s*({NAME})\s+)?([a-z][\w.:]*)(.*)", re.S)
_PARENTHESES = reduce(lambda inner, _: rf"\((?:[^()]++|{inner})*+\)", range(8), r"\([^()]*\)")
_OPERAND = re.compile(rf"(?:[^,\[\]{{}}()]++|\[[^\[\]]+\]|\{{[^{{}}]+\}}|{_PARENTHESES})++")
NO_COMMA = re.compile(r"[\w$] %?[\w$]")
_EXACT = re.compile(r"([-+]?)0(?:f([0-9a-f]{8})|d([0-9a-f]{16}))", re.I)
_VECTOR = re.compile(rf"(?<![\w$.%])({NAME})(\.[xyzwrgba]\b)?")
_PLACES = {f".{x}": number % 4 for number, x in enumerate("xyzwrgba")}


@dataclass(eq=False)
class PtxVariable:
    """`count` is for `%r<count>`. `length` is a vector's. An array with no size has `size` 0.

    `values` are those that it starts with, by their places.
    """

    name: str
    space: str
    type: str
    bits: int
    size: int
    alignment: int
    is_pointer: bool = False
    count: int = 0
    values: dict[int, str] = field(default_factory=dict)
    length: int = 1


@dataclass(eq=False)
class Scope:
    outer: "Scope | None" = None
    variables: dict[str, PtxVariable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)  # The number of the statement after each.
    tables: dict[str, list[str]] = field(default_factory=dict)  # From `.branchtargets`.
    has_vectors: bool = False  # In its own registers.
    _found: dict[str, tuple[PtxVariable, int] | None] = field(default_factory=dict)

    def chain(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def find(self, name: str) -> tuple[PtxVariable, int] | None:
        """With its number, if it is one of a range of registers or an element of a vector."""
        if name not in self._found:
            stem, dot, element = name.partition(".")
            found, place = self._declared(stem), _PLACES.get(dot + element, 4)
            if found and dot:
                is_element = found[0].space == "reg" and 1 < found[0].length > place
                found = (found[0], found[1] + place) if is_element else None
            self._found[name] = found
        return self._found[name]

    def _declared(self, name: str) -> tuple[PtxVariable, int] | None:
        stem = name.rstrip("0123456789")
        for scope in self.chain():
            if name in scope.variables:
                return scope.variables[name], 0
            for end in range(len(stem), min(len(name), len(stem) + 9)):
                several = scope.variables.get(f"{name[:end]}<>")
                if several and len(name) - end < 10 and int(name[end:]) < several.count:
                    return several, int(name[end:]) * several.length
        return None

    def spelt_out(self, text: str) -> str:
        """With each vector register as its elements."""

        def elements(name: re.Match[str]) -> str:
            found = self._declared(name[1])
            if not found or found[0].space != "reg" or found[0].length == 1:
                return name[0]
            if name[2]:
                return f"{name[1]}.{'xyzw'[_PLACES[name[2]]]}"
            return "{" + ",".join(f"{name[1]}.{x}" for x in "xyzw"[: found[0].length]) + "}"

        return _VECTOR.sub(elements, text) if any(x.has_vectors for x in self.chain()) else text


class PtxStatement(NamedTuple):
    source: SourceLine
    scope: Scope
    guard: str  # Such as "!%p1", or empty.
    mnemonic: str
    operands: tuple[str, ...]


@dataclass(eq=False)
class PtxFunction:
    name: str
    is_entry: bool
    results: list[PtxVariable]
    parameters: list[PtxVariable]
    directives: dict[str, tuple[int, ...]]
    scope: Scope = field(default_factory=Scope)
    statements: list[PtxStatement] = field(default_factory=list)
    variables: list[PtxVariable] = field(default_factory=list)  # Those of its body.

    @property
    def formals(self) -> list[PtxVariable]:
        return self.results + self.parameters


def operands_in(text: str) -> tuple[str, ...]:
    return tuple(_OPERAND.findall(text))


def parse_statement(text: str, scope: Scope, source: SourceLine) -> PtxStatement:
    if not (parts := _STATEMENT.fullmatch(text)):
        raise EmuError("This is no declaration, nor an instruction.")
    operands = operands_in(rest := scope.spelt_out(parts[4].replace(" ", "")))
    if ",".join(operands) != rest or NO_COMMA.search(parts[4]):
        raise EmuError("Its operands have a stray or missing comma, semicolon or bracket.")
    return PtxStatement(
        source, scope, f"{parts[1]}{parts[2]}" if parts[2] else "", parts[3], operands
    )


def members(operand: str) -> list[str]:
    """Of a vector such as {a,b}, or else the operand alone."""
    return [x for x in operand[1:-1].split(",") if x] if operand[0] == "{" else [operand]


@lru_cache(4096)
def literal(text: str, type: str, bits: int) -> int | None:
    """The bits of a constant, as an operand of that type has them. None if it is no constant."""
    exact = _EXACT.fullmatch(text)
    if exact and 4 * len(digits := exact[2] or exact[3]) == bits:  # A NaN keeps its payload.
        return int(digits, 16) ^ ((exact[1] == "-") << (bits - 1))
    if (value := evaluate(text)) is None:
        return None
    if isinstance(value, int) and type not in ("f32", "f64"):
        if value and type.startswith(("f16", "bf16")):
            raise EmuError(f"An operand of type {type} cannot be {text}. Move it to a register.")
        return int(value % 2**bits)
    if type not in ("f32", "f64", "b32", "b64"):
        raise EmuError(f"{text} is a float, which an operand of type {type} cannot be.")
    try:
        return int.from_bytes(struct.pack(">f" if bits == 32 else ">d", value))
    except OverflowError:
        raise EmuError(f"{shorten(text)} is too large for {type}.") from None


class Qualifiers:
    """The words after an instruction's name. Its decoder must take them all.

    `operands` has a word for each operand: a video instruction's sign and selector, or else an empty one.
    """

    def __init__(self, mnemonic: str, operands: tuple[str, ...] = ()) -> None:
        self.mnemonic, self.operands = mnemonic, operands
        self.name, *self._left = mnemonic.split(".")

    def take(self, choices: str) -> str:
        """The first word that is among `choices`, or an empty one."""
        known = choices.split()
        word = next((x for x in self._left if x in known), "")
        if word:
            self._left.remove(word)
        return word

    def need(self, choices: str) -> str:
        if not (word := self.take(choices)):
            wanted = one_of(f".{x}" for x in choices.split())
            raise EmuError(f"emu knows {shorten(self.mnemonic)} only with {wanted}.")
        return word

    def need_each(self, *groups: str) -> None:
        for choices in groups:
            self.need(choices)

    def take_all(self) -> None:
        """For a mnemonic that was found whole."""
        self._left = []

    def finish(self) -> None:
        for word in self._left:
            raise EmuError(
                f"emu does not know the qualifier .{shorten(word)} on this form of {self.name}."
            )
