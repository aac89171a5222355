"""Comparisons and selections."""

import math
import operator
from collections.abc import Callable

from emu.errors import EmuError
from emu.isa.formats import number_format
from emu.jit.vector import U32, Vec, where
from emu.ptx.opcodes.floats import FloatRules
from emu.ptx.opcodes.table import BITS, FLOATS, INTEGERS, Built, builds, engine_type
from emu.ptx.syntax import Qualifiers

_Test = Callable[[Vec, Vec], Vec]
_ORDERED: dict[str, _Test] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_PLAIN = f"{BITS} {INTEGERS} f32 f64"


def _test(q: Qualifiers, type: str) -> _Test:
    if type not in FLOATS.split():
        choices = (
            "eq ne"
            if type[0] == "b"
            else " ".join([*_ORDERED, *(_UNSIGNED if type[0] == "u" else ())])
        )
        return _ORDERED[_UNSIGNED.get(name := q.need(choices), name)]
    name = q.need(" ".join([*_ORDERED, *(f"{x}u" for x in _ORDERED), "num", "nan"]))
    source = FloatRules(type.removesuffix("x2"), flushes=bool(q.take("ftz"))).source

    def test(a: Vec, b: Vec) -> Vec:
        unordered = (a != a) | (b != b)
        if name in ("nan", "num"):
            return unordered if name == "nan" else ~unordered
        holds = _ORDERED[name[:2]](source(a), source(b))
        return holds | unordered if name[2:] else holds & ~unordered

    return test


def _comparison(q: Qualifiers, type: str) -> tuple[str, Callable[..., list[Vec]]]:
    """Its sources, and a function for its two results: each half's, or the outcome and its opposite."""
    test, logic, t = _test(q, type), q.take("and or xor"), engine_type(type)

    def outcomes(a: Vec | list[Vec], b: Vec | list[Vec], *other: Vec) -> list[Vec]:
        if isinstance(a, list) and isinstance(b, list):
            both = list(map(test, a, b))
        else:
            assert isinstance(a, Vec) and isinstance(b, Vec)
            both = [holds := test(a, b), ~holds]
        return [getattr(operator, f"__{logic}__")(x, *other) for x in both] if logic else both

    return f"{t} {t}{' mask' if logic else ''}", outcomes


@builds("setp")
def set_predicate(q: Qualifiers) -> Built:
    sources, outcomes = _comparison(q, q.need(f"{_PLAIN} {FLOATS}"))
    return f"mask mask? = {sources}", outcomes


@builds("set")
def set_number(q: Qualifiers) -> Built:
    result, type = q.need(f"u16 s16 u32 s32 {FLOATS}"), q.need(f"{_PLAIN} {FLOATS}")
    if type.endswith("x2") != result.endswith("x2") and result not in ("u32", "s32"):
        raise EmuError(f"set cannot give .{result} from .{type}, as only one of them is a pair.")
    sources, outcomes = _comparison(q, type)
    true, bits = -1, 32 if result[0] not in "us" else int(result[1:])
    if result[0] not in "us":
        format = number_format(result.removesuffix("x2"))
        true, bits = format.bias << format.fraction_bits, format.bits
    if type.endswith("x2"):
        return f"b16x2 = {sources}", lambda *x: [where(y, U32(true), 0) for y in outcomes(*x)]
    return f"b{bits} = {sources}", lambda *x: where(outcomes(*x)[0], U32(true), 0)


@builds("selp")
def select(q: Qualifiers) -> Built:
    t = engine_type(q.need(_PLAIN))
    return f"{t} = {t} {t} mask", lambda a, b, condition: where(condition, a, b)


@builds("slct")
def select_by_sign(q: Qualifiers) -> Built:
    t, by = engine_type(q.need(_PLAIN)), engine_type(q.need("s32 f32"))
    source = FloatRules("f32", flushes=bool(by == "f32" and q.take("ftz"))).source
    return f"{t} = {t} {t} {by}", lambda a, b, c: where(source(c) >= 0, a, b)


@builds("testp")
def classify(q: Qualifiers) -> Built:
    t = q.need("f32 f64")
    least = number_format(t).least_normal
    tests: dict[str, Callable[[Vec], Vec]] = {
        "finite": lambda x: x < math.inf,
        "infinite": lambda x: x == math.inf,
        "number": lambda x: x == x,
        "notanumber": lambda x: x != x,
        "normal": lambda x: ((x >= least) & (x < math.inf)) | (x == 0),
        "subnormal": lambda x: (x > 0) & (x < least),
    }
    test = tests[q.need(" ".join(tests))]
    return f"mask = {t}", lambda x: test(abs(x))
