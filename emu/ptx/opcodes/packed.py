"""Conversions to and from words of two or four floats. The first source goes to the top."""

import math
from collections.abc import Callable

from emu.jit.vector import F64, I32, U32, Vec, intrinsic, maximum, minimum, where
from emu.ptx.opcodes.floats import ROUNDINGS, FloatRules
from emu.ptx.opcodes.table import Built
from emu.ptx.syntax import Qualifiers
from emu.simt.elementary import clipped
from emu.simt.numbers import decode, element
from emu.simt.rounding import rounded_stochastically

_NARROW = {"e4m3": "fp8", "e5m2": "bf8", "e2m3": "fp6", "e3m2": "bf6", "e2m1": "fp4"}
_PAIRS, _QUADS = (" ".join(f"{name}x{length}" for name in _NARROW) for length in (2, 4))
PACKED = f"f16x2 bf16x2 ue8m0x2 s2f6x2 {_PAIRS} {_QUADS}"
_SCALED = "scaled::n2::ue8m0"


def _place(type: str) -> str:
    """The bits that an element has in its word."""
    return "b16" if "f16" in type else "b4" if type == "e2m1" else "b8"


def _scale(code: Vec) -> Vec:
    return decode(code.to(U32), element("e8m0")).to(F64)


def _pair(to: str, source: str, scaled: bool, convert: Callable[..., Vec]) -> Built:
    """`convert` takes an element, and its scale if it has one."""
    sources = {"f32": "f32 f32", "f16": "f16x2", "bf16": "bf16x2"}.get(source)

    def semantics(*values: list[Vec]) -> list[Vec]:
        return list(map(convert, *values))

    def from_two(high: Vec, low: Vec, *scales: list[Vec]) -> list[Vec]:
        return semantics([low, high], *scales)

    return (
        f"{_place(to)}x2 = {sources or f'{_place(source)}x2'}{' b8x2' if scaled else ''}",
        from_two if source == "f32" else semantics,
    )


def _widen(q: Qualifiers, to: str, source: str) -> Built:
    q.need("rn")
    has_options = to == "bf16" and source != "ue8m0"
    limit = q.take("relu") if source != "ue8m0" else ""
    rules = FloatRules(to, limit=limit, finite=has_options and bool(q.take("satfinite")))

    def convert(code: Vec, scale: Vec | None = None) -> Vec:
        if source == "s2f6":
            x = decode(code.to(U32), element("i8")).to(F64) / 64
        else:
            x = decode(code.to(U32), element(_NARROW.get(source, "e8m0")))
        return rules.codes(x if scale is None else x.to(F64) * _scale(scale))

    return _pair(to, source, has_options and bool(q.take(_SCALED)), convert)


def _to_scales(q: Qualifiers, source: str) -> Built:
    """The sign is dropped. Code 0 is 2^-127, which f32 has as a subnormal."""
    is_up, largest = q.need("rz rp") == "rp", 254 if q.take("satfinite") else 255

    def convert(x: Vec) -> Vec:
        bits = abs(x).view(U32)
        code = (where(bits > 2**22, bits + (2**23 - 1), 0) if is_up else bits) >> 23
        return where(x != x, 255, minimum(code, largest))

    return _pair("ue8m0", source, False, convert)


def _to_fixed_point(q: Qualifiers, source: str) -> Built:
    q.need_each("rn", "satfinite")
    least = 0 if q.take("relu") else -128

    def convert(x: Vec, scale: Vec | None = None) -> Vec:
        x = x.to(F64) if scale is None else x.to(F64) / _scale(scale)
        units = clipped(where(x != x, math.inf, intrinsic("rint", x * 64)), -128.0, 127.0)
        return maximum(units.to(I32), least)

    return _pair("s2f6", source, bool(q.take(_SCALED)), convert)


def _stochastic(to: str, rules: FloatRules) -> Built:
    """Each of a pair has half of the random word. Of four, two share a half, which the upper reverses."""

    def semantics(*values: Vec) -> list[Vec]:
        *values_down, word = values
        halves = [word << 16, word & 0xFFFF_0000]
        if to == "e2m1":  # The even bytes, and the odd ones.
            halves = [((x << 8) & 0xFF00_0000) | ((x & 255) << 16) for x in (word, word >> 8)]
        if to in _NARROW:
            halves = [y for x in halves for y in (x, intrinsic("bitreverse", x) << 16)]
        return [
            rules.codes(rounded_stochastically(x, bits << (3 if to == "f16" else 0), rules.format))
            for x, bits in zip(reversed(values_down), halves, strict=True)
        ]

    length = 4 if to in _NARROW else 2
    return f"{_place(to)}x{length} = {'f32 ' * length} b32", semantics


def to_packed(q: Qualifiers, packed: str) -> Built:
    to, _, length = packed.partition("x")
    sources = {"f16": _PAIRS, "bf16": f"{_PAIRS} ue8m0x2 s2f6x2"}.get(to, "bf16x2")
    sources = "" if length == "4" else f"f16x2 {sources}" if to in _NARROW else sources
    source = q.need(f"f32 {sources}").removesuffix("x2")
    if to == "ue8m0":
        return _to_scales(q, source)
    if to == "s2f6":
        return _to_fixed_point(q, source)
    if to not in _NARROW and source != "f32":
        return _widen(q, to, source)
    rounding = q.need("rs" if length == "4" else "rn" if to in _NARROW else "rn rz rs")
    finite = bool((q.need if to in _NARROW else q.take)("satfinite"))
    direction = ROUNDINGS.get(rounding, ROUNDINGS["rn"])
    rules = FloatRules(_NARROW.get(to, to), direction, False, q.take("relu"), finite)
    return _stochastic(to, rules) if rounding == "rs" else _pair(to, source, False, rules.codes)
