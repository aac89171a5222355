"""A form: one matrix instruction, on one target, with its types and layouts fixed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from emu.errors import EmuError, one_of, shorten
from emu.isa import specs
from emu.isa.evidence import Evidence
from emu.isa.formats import Format
from emu.isa.layout import Layout
from emu.isa.targets import Target

ARITHMETICS = ("auto", "hardware", "fma")
ROLES = ("a", "b", "c", "d", "index", "scale_a", "scale_b")

Option = int | str


@dataclass(frozen=True)
class Model:
    """A row of `isa_specs/arithmetic.toml`: how products are summed."""

    rule: Literal["fma", "integer", "rdna3", "rdna4"]
    products: int = 0
    group: int = 0
    product_bits: int = 0
    accumulator_bits: int = 0
    nan_factor: Mapping[str, int] = field(default_factory=dict)
    nan_invalid: Mapping[str, int] = field(default_factory=dict)


@cache
def arithmetic_model(name: str) -> Model:
    return Model(**specs.read("arithmetic")[name])


def check_arithmetic(arithmetic: object) -> None:
    if not isinstance(arithmetic, str) or arithmetic not in ARITHMETICS:
        choices = one_of(map(repr, ARITHMETICS))
        raise EmuError(f"Unknown arithmetic {shorten(repr(arithmetic))}. Use {choices}.")


@dataclass(frozen=True)
class Modifiers:
    """The modifiers that change values. `neg_lo` and `neg_hi` hold the letters of their set bits.

    On floats they negate the even and the odd k of A and B; on C, `neg_hi` takes the absolute value
    and then `neg_lo` negates. On integers `neg_lo` marks A or B as signed.
    """

    neg_lo: str = ""
    neg_hi: str = ""
    clamp: bool = False


@dataclass(frozen=True)
class OperandForm:
    format: Format
    layout: Layout


@dataclass(frozen=True, eq=False)
class Form:
    """The catalogue makes each form once, so forms compare by identity."""

    target: Target
    name: str
    m: int
    n: int
    k: int
    blocks: int
    operands: Mapping[str, OperandForm]
    hardware: Model | None
    evidence: Evidence
    options: Mapping[str, Option]
    option_choices: Mapping[str, list[Option]]
    legal_bits: Mapping[str, str]
    flags: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name} on {self.target}"

    @property
    def sparse(self) -> bool:
        return "index" in self.operands

    @property
    def scaled(self) -> bool:
        return "scale_a" in self.operands

    @property
    def integer(self) -> bool:
        return self.operands["d"].format.is_integer

    @property
    def assembly_roles(self) -> tuple[str, ...]:
        """The operands in the order of assembly. A sparse form accumulates in D, and names no C."""
        scales = ("scale_a", "scale_b") if self.scaled else ()
        return ("d", "a", "b", "index" if self.sparse else "c", *scales)

    def model(self, arithmetic: str) -> Model:
        check_arithmetic(arithmetic)
        if self.hardware and (self.integer or arithmetic != "fma"):
            return self.hardware
        if arithmetic == "hardware":
            raise EmuError(
                f"{self} has no hardware arithmetic, because no measurement of its rounding is "
                "public. Use arithmetic='fma' or 'auto'."
            )
        return arithmetic_model("fma")

    def check(self, modifiers: Modifiers) -> None:
        if modifiers.clamp and "clamp" not in self.flags:
            raise EmuError(f"{self} has no clamp: only integer forms saturate. Remove it.")
        for name, legal in self.legal_bits.items():
            for letter in getattr(modifiers, name):
                if letter not in legal:
                    where = f"only on {one_of(legal.upper())}" if legal else "on no operand"
                    raise EmuError(
                        f"{self} takes {name} {where}. Clear its bit for {letter.upper()}, or "
                        "prepare that operand beforehand."
                    )
