"""The table of opcodes.

A signature such as "u32 mask = u32 u32" gives the types of the results and then of the sources, in
the order of assembly. A type is an element (`emu.simt.numbers`), or "f16x2" for a list of two.
After it, `@vcc` names an operand that assembly leaves out, and `@0` the first result's register.
`?` marks a mask that assembly may leave out: a source is then vcc, and a result is dropped. `!` marks
the scalar operand of a vector opcode.

A semantics takes the sources and gives the results. Its keywords are the modifiers that it heeds,
and `mode` if it needs a `FloatMode`.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple, TypeVar

Semantics = Callable[..., Any]
SomeSemantics = TypeVar("SomeSemantics", bound=Semantics)


class Opcode(NamedTuple):
    """Its traits are words that others look for:

    packed          it is the opcode `semantics` names, on each half of its operands
    mixed           op_sel_hi says which sources are narrow
    signs           neg_lo says which sources are signed
    keeps, clears   what a 16-bit result does to the other half on gfx9, where opcodes of three
                    sources keep it and the rest clear it
    high            the result goes to the upper half
    every_lane      it ignores EXEC
    indexes_source, indexes_result    M0 is added to that register's number
    nearest, unknown_rounding         it ignores MODE's rounding, or refuses a direction
    flushes         its subnormal results are zeros in any MODE
    reads_subnormals, writes_subnormals     MODE does not flush its sources, or its result
    selects, quiets it treats signalling NaNs as MODE's IEEE bit says
    no_output_modifiers               what clamp and omod do to it is not known
    e5m3            where clamp selects that format, it stands for fp8
    halves, splats  op_sel picks its factors' halves; an inline constant fills both
    product         a matrix kernel works it out
    trans, dot, lane, swap, lds           the unit that runs it, for hazards and waits
    """

    name: str
    signature: str
    semantics: Any
    traits: frozenset[str]

    def __repr__(self) -> str:
        return self.name


OPCODES: dict[str, Opcode] = {}


def define(
    names: str, signature: str, semantics: Semantics | str, traits: str = "", **each: str
) -> None:
    """`names` are one opcode's. With `t="u16 u32"`, each "{t}" stands for each of those in turn."""
    for values in product(*(choices.split() for choices in each.values())):
        fields = dict(zip(each, values, strict=True))
        spellings = names.format(**fields).split()
        own = semantics.format(**fields) if isinstance(semantics, str) else semantics
        opcode = Opcode(spellings[0], signature.format(**fields), own, frozenset(traits.split()))
        assert not OPCODES.keys() & spellings, spellings
        OPCODES.update(dict.fromkeys(spellings, opcode))


def opcode(
    names: str, signature: str, traits: str = "", **each: str
) -> Callable[[SomeSemantics], SomeSemantics]:
    def register(semantics: SomeSemantics) -> SomeSemantics:
        define(names, signature, semantics, traits, **each)
        return semantics

    return register


def packed(names: str, half: str, **each: str) -> None:
    define(names, "", half, "packed", **each)


def same(value: Any) -> Any:
    return value
