"""The table of reference semantics.

A signature such as "u32 mask = u32 u32" lists the results and then the sources, in assembly's order.
"f16x2" is a list of two elements. After a type, `@scc` names an operand that assembly leaves out, `@0`
means the first result's register, and `#` marks a literal.

A function takes one lane's sources and gives its exact results, which are then wrapped or rounded to
their types. If it has a parameter `line`, that is the instruction, with its modifiers and MODE.
"""

import re
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from emu_tests.amd.reference.formats import FORMATS


class Semantics(NamedTuple):
    """The traits:

    packed        the signature and the function are those of each half
    mixed_f16     op_sel_hi says which sources are f16; likewise mixed_bf16
    flushes       subnormals are flushed whatever MODE says
    reads_all, writes_all    MODE flushes no source, or no result
    rounds_first  a result is flushed only if it is still subnormal when rounded
    nearest       MODE's rounding does not apply
    splats        from gfx11 on, an inline constant fills both halves of a factor
    e5m3          on gfx1250, clamp puts that format in fp8's place
    keeps         on gfx9 a 16-bit result keeps the register's other half, as it always does later
    high          the result goes to the upper half
    whole         assembly names whole registers, though a type is narrower
    exact         its inputs are so few bits that no sum of products rounds
    shares_scales    lanes 16 to 31 take their scales from lanes 0 to 15
    moves_source, moves_result    M0 is added to that register's number
    """

    family: str
    signature: str
    function: Callable
    traits: frozenset
    directed: tuple


class Parameter(NamedTuple):
    format: object
    count: int
    place: str  # "" if assembly names it, "#" for a literal, or what follows "@".

    @property
    def bits(self):
        return self.format.bits * self.count


def parameters(signature):
    """The results, and the sources."""
    return [
        [
            Parameter(FORMATS[name], int(count or 1), place.lstrip("@"))
            for name, count, place in re.findall(r"(\w+?)(?:x(\d+))?(#|@\w+|) ", f"{side} ")
        ]
        for side in signature.split(" = ")
    ]


SEMANTICS = {}


def family(name):
    def define(names, signature, function, traits="", directed=(), **choices):
        """With `t="u16 u32"`, "{t}" stands for each in turn. `directed` are more inputs to try."""
        for values in product(*(text.split() for text in choices.values())):
            fields = dict(zip(choices, values, strict=True))
            own = frozenset(traits.format(**fields).split())
            row = Semantics(name, signature.format(**fields), function, own, tuple(directed))
            for opcode in names.format(**fields).split():
                assert opcode not in SEMANTICS, opcode
                SEMANTICS[opcode] = row

    return define


def same(value):
    return value
