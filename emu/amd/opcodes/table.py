"""The table of opcodes.

`emu.simt.operation.Opcode` explains signatures and semantics. Beside its traits, AMD's opcodes have:

    packed          it is the opcode `semantics` names, on each half of its operands
    mixed           op_sel_hi says which sources are narrow
    signs           neg_lo says which sources are signed
    keeps, clears   what a 16-bit result does to the other half on gfx9, where opcodes of three
                    sources keep it and the rest clear it
    high            the result goes to the upper half
    indexes_source, indexes_result    M0 is added to that register's number
    no_output_modifiers               what clamp and omod do to it is not known
    e5m3            where clamp selects that format, it stands for fp8
    halves, splats  op_sel picks its factors' halves; an inline constant fills both
    product         a matrix kernel works it out
    trans, dot, lane, swap, lds           the unit that runs it, for hazards and waits
"""

from collections.abc import Callable
from itertools import product
from typing import Any, TypeVar

from emu.simt.operation import Opcode

Semantics = Callable[..., Any]
SomeSemantics = TypeVar("SomeSemantics", bound=Semantics)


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
