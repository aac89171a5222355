"""Integer arithmetic, logic and bit fields."""

import operator
from collections.abc import Callable
from functools import partial

from emu.jit.vector import (
    I32,
    U32,
    U64,
    Type,
    Vec,
    intrinsic,
    leading_zeros,
    maximum,
    minimum,
    where,
)
from emu.ptx.opcodes.table import BITS, INTEGERS, SIGNED, Built, builds, engine_type
from emu.ptx.syntax import Qualifiers
from emu.simt.numbers import extend, saturated

_WORDS, _PACKED = "s32 u32 s64 u64", "s16x2 u16x2 s8x4 u8x4"
# The selector that each mode of prmt stands for, by the low bits of its own.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _unsigned(x: Vec) -> Vec:
    return x.view(Type("u", x.type.bits))


def _on_each(t: str, function: Callable[[Vec, Vec], Vec]) -> Built:
    """Of two numbers, or of each part of two packed words."""
    return f"{t} = {t} {t}", (lambda a, b: list(map(function, a, b))) if "x" in t else function


def _with_carry(
    q: Qualifiers, t: str, sources: str, terms: Callable[..., tuple[Vec, Vec]]
) -> Built:
    """The sum or difference of two terms, with the carry coming in, going out, or both.

    Devices subtract as a + ~b + 1, so the flag is clear after a borrow, though the manual has it set.
    """
    comes_in, goes_out = q.name.endswith("c"), t[1:] != "16" and q.take("cc")
    subtracts = q.name.startswith("sub")

    def semantics(*values: Vec) -> Vec | tuple[Vec, Vec]:
        a, b = map(_unsigned, terms(*values[: len(sources.split())]))
        both = a + (~b if subtracts else b)
        total = both + (values[-1].to(a.type) if comes_in else int(subtracts))
        return (total, (both < a) | (total < both)) if goes_out else total

    results = f"{t} mask@carry" if goes_out else t
    return f"{results} = {sources}{' mask@carry' if comes_in else ''}", semantics


@builds("add sub addc subc")
def add(q: Qualifiers) -> Built:
    types = {"add": f"{INTEGERS} {_PACKED}", "sub": f"{INTEGERS} s8x4 u8x4"}
    t = engine_type(q.need(types.get(q.name, _WORDS)))
    if q.name in types and ("x" in t or t == "i32" or (t, q.name) == ("u32", "add")):
        if q.take("sat"):
            return _on_each(t, partial(intrinsic, f"{'s' if t[0] == 'i' else 'u'}{q.name}.sat"))
        if "x" in t:
            return _on_each(t, getattr(operator, q.name))
    return _with_carry(q, t, f"{t} {t}", lambda a, b: (a, b))


@builds("mul mad madc mul24 mad24")
def multiply(q: Qualifiers) -> Built:
    is_short = q.name.endswith("24")
    part = q.need("lo hi" if is_short else "lo hi wide")
    t = engine_type(
        q.need("s32 u32" if is_short else "s16 u16 s32 u32" if part == "wide" else INTEGERS)
    )
    result = f"{t[0]}{2 * int(t[1:])}" if part == "wide" else t

    def product(a: Vec, b: Vec) -> Vec:
        if is_short:
            a, b = (extend(x, 24, t == "i32") for x in (a, b))
        if part == "lo":
            return a * b
        whole = a.widened * b.widened
        return whole if part == "wide" else (whole >> (16 if is_short else a.type.bits)).to(a.type)

    if q.name.startswith("mul"):
        return f"{result} = {t} {t}", product
    if (part, t) == ("hi", "i32") and q.name != "madc" and q.take("sat"):
        return "i32 = i32 i32 i32", lambda a, b, c: saturated(
            product(a, b).widened + c.widened, I32
        )
    return _with_carry(q, result, f"{t} {t} {result}", lambda a, b, c: (product(a, b), c))


@builds("div rem")
def divide(q: Qualifiers) -> Built:
    t = engine_type(q.need(INTEGERS))

    def semantics(a: Vec, b: Vec) -> Vec:
        """A division by zero gives all ones. The host would trap on it, and on an overflow."""
        negates = (b == -1) if t[0] == "i" else (b != b)
        safe = where((b == 0) | negates, 1, b)
        return where(b == 0, -1, where(negates, -a, a // safe) if q.name == "div" else a % safe)

    return f"{t} = {t} {t}", semantics


@builds("abs neg")
def sign(q: Qualifiers) -> Built:
    t = engine_type(q.need(SIGNED if q.name == "abs" else f"{SIGNED} s8x4"))
    if "x" in t:
        return f"{t} = {t}", lambda parts: [-x for x in parts]
    return f"{t} = {t}", (lambda a: abs(a)) if q.name == "abs" else (lambda a: -a)


@builds("min max")
def extreme(q: Qualifiers) -> Built:
    t = engine_type(q.need(f"{INTEGERS} {_PACKED}"))
    choose = minimum if q.name == "min" else maximum
    relu = t in ("i32", "i16x2", "i8x4") and q.take("relu")
    return _on_each(t, lambda a, b: maximum(choose(a, b), 0) if relu else choose(a, b))


@builds("sad")
def absolute_difference(q: Qualifiers) -> Built:
    t = engine_type(q.need(INTEGERS))
    return f"{t} = {t} {t} {t}", lambda a, b, c: c + where(a < b, b - a, a - b)


@builds("dp4a dp2a")
def dot(q: Qualifiers) -> Built:
    first = 2 if q.name == "dp2a" and q.need("lo hi") == "hi" else 0
    a, b = (engine_type(q.need("s32 u32"))[0] for _ in range(2))

    def semantics(x: list[Vec], y: list[Vec], c: Vec) -> Vec:
        return sum((left.to(I32) * y[first + n].to(I32) for n, left in enumerate(x)), c)

    return f"i32 = {a}{'8x4' if q.name == 'dp4a' else '16x2'} {b}8x4 i32", semantics


@builds("and or xor")
def logic(q: Qualifiers) -> Built:
    t, combine = engine_type(q.need(f"pred {BITS}")), getattr(operator, f"__{q.name}__")
    return f"{t} = {t} {t}", lambda a, b: combine(a, b)


@builds("not cnot")
def complement(q: Qualifiers) -> Built:
    t = engine_type(q.need(f"pred {BITS}" if q.name == "not" else BITS))
    return f"{t} = {t}", (lambda a: ~a) if q.name == "not" else (lambda a: a == 0)


@builds("lop3")
def lookup(q: Qualifiers) -> Built:
    def semantics(a: Vec, b: Vec, c: Vec, table: Vec) -> Vec:
        rows = [-((table >> row) & 1) for row in range(8)]
        for x in (c, b, a):
            rows = [
                (low & ~x) | (high & x) | (low & high)
                for low, high in zip(rows[::2], rows[1::2], strict=True)
            ]
        return rows[0]

    def with_predicate(a: Vec, b: Vec, c: Vec, table: Vec, other: Vec) -> tuple[Vec, Vec]:
        result = semantics(a, b, c, table)
        return result, (result != 0) & other if joined == "and" else (result != 0) | other

    if joined := q.take("and or"):
        return f"{q.need('b32')} mask? = b32 b32 b32 b32 mask", with_predicate
    return f"{q.need('b32')} = b32 b32 b32 b32", semantics


def _shifted(x: Vec, count: Vec, left: bool) -> Vec:
    """Counts past the width shift everything out."""
    within = minimum(count, x.type.bits - 1).to(x.type)
    if not left and x.type.kind == "i":
        return x >> within
    return where(count < x.type.bits, x << within if left else x >> within, 0)


@builds("shl shr")
def shift(q: Qualifiers) -> Built:
    t = engine_type(q.need(BITS if q.name == "shl" else f"{BITS} {INTEGERS}"))
    return f"{t} = {t} u32", lambda x, count: _shifted(x, count, q.name == "shl")


def _count(q: Qualifiers) -> Callable[[Vec], Vec]:
    return (lambda x: minimum(x, 32)) if q.need("clamp wrap") == "clamp" else (lambda x: x & 31)


def _pair(low: Vec, high: Vec) -> Vec:
    return low.to(U64) | (high.to(U64) << 32)


@builds("shf")
def funnel_shift(q: Qualifiers) -> Built:
    left, count = q.need("l r") == "l", _count(q)

    def semantics(low: Vec, high: Vec, by: Vec) -> Vec:
        return (_pair(low, high) >> (32 - count(by) if left else count(by)).to(U64)).to(U32)

    return f"{q.need('b32')} = b32 b32 u32", semantics


@builds("popc clz")
def count_bits(q: Qualifiers) -> Built:
    return (
        f"u32 = {q.need('b32 b64')}",
        lambda x: leading_zeros(x) if q.name == "clz" else intrinsic("ctpop", x),
    )


@builds("brev")
def reverse(q: Qualifiers) -> Built:
    t = q.need("b32 b64")
    return f"{t} = {t}", lambda x: intrinsic("bitreverse", x)


@builds("bfind")
def find_bit(q: Qualifiers) -> Built:
    as_shift = q.take("shiftamt")

    def semantics(x: Vec) -> Vec:
        x = where(x < 0, ~x, x)
        return where(
            x == 0, -1, leading_zeros(x) if as_shift else x.type.bits - 1 - leading_zeros(x)
        )

    return f"u32 = {engine_type(q.need(_WORDS))}", semantics


def _ones(type: Type, count: Vec) -> Vec:
    return ~_shifted(type(-1, count.lanes), count, left=True)


@builds("fns")
def find_nth_bit(q: Qualifiers) -> Built:
    def semantics(mask: Vec, base: Vec, offset: Vec) -> Vec:
        """Upward from bit `base`, or downward if `offset` is negative."""
        is_down = offset < 0
        first = where(is_down, 31 - base, base)
        ahead = _shifted(where(is_down, intrinsic("bitreverse", mask), mask), first, left=False)
        ahead, wanted = where(offset == 0, ahead & 1, ahead), maximum(_unsigned(abs(offset)), 1)
        skipped = U32(0, mask.lanes)
        for step in (16, 8, 4, 2, 1):
            is_short = intrinsic("ctpop", ahead & _ones(U32, skipped + step)) < wanted
            skipped = where(is_short, skipped + step, skipped)
        found = where(is_down, base - skipped, base + skipped)
        return where(intrinsic("ctpop", ahead) < wanted, -1, found)

    return f"{q.need('b32')} = b32 u32 i32", semantics


@builds("bfe")
def extract(q: Qualifiers) -> Built:
    t = engine_type(q.need(_WORDS))

    def semantics(x: Vec, first: Vec, length: Vec) -> Vec:
        first, length = first & 255, length & 255
        mask, field = _ones(x.type, length), _shifted(x, first, left=False)
        if t[0] == "u":
            return field & mask
        is_negative = (length != 0) & ((_shifted(x, first + length - 1, left=False) & 1) != 0)
        return where(is_negative, field | ~mask, field & mask)

    return f"{t} = {t} u32 u32", semantics


@builds("bfi")
def insert(q: Qualifiers) -> Built:
    t = q.need("b32 b64")

    def semantics(field: Vec, base: Vec, first: Vec, length: Vec) -> Vec:
        mask, moved = (
            _shifted(x, first & 255, left=True) for x in (_ones(base.type, length & 255), field)
        )
        return (base & ~mask) | (moved & mask)

    return f"{t} = {t} {t} u32 u32", semantics


@builds("bmsk")
def bit_mask(q: Qualifiers) -> Built:
    count = _count(q)
    return f"{q.need('b32')} = u32 u32", lambda at, n: _shifted(
        _ones(U32, count(n)), count(at), left=True
    )


@builds("szext")
def extend_field(q: Qualifiers) -> Built:
    count, t = _count(q), engine_type(q.need("s32 u32"))

    def semantics(x: Vec, length: Vec) -> Vec:
        spare = 32 - count(length)
        return _shifted(_shifted(x, spare, left=True), spare, left=False)

    return f"{t} = {t} u32", semantics


@builds("prmt")
def permute(q: Qualifiers) -> Built:
    mode = q.take(" ".join(_PERMUTATIONS))

    def semantics(low: Vec, high: Vec, selector: Vec) -> Vec:
        if mode:
            table = sum(x << (16 * n) for n, x in enumerate(_PERMUTATIONS[mode]))
            selector = (U64(table) >> ((selector & 3) * 16).to(U64)).to(U32)
        result = U32(0)
        for place in range(4):
            own = selector >> (4 * place)
            byte = (where((own & 4) != 0, high, low) >> ((own & 3) * 8)) & 255
            result |= where((own & 8) != 0, (byte >> 7) * 255, byte) << (8 * place)
        return result

    return f"{q.need('b32')} = b32 b32 b32", semantics
