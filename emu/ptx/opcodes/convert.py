"""Moves, conversions, and addresses between their spaces."""

from emu.jit.vector import F64, I64, U32, U64, Vec, intrinsic, maximum, minimum, where
from emu.ptx.opcodes.floats import ROUNDINGS, FloatRules
from emu.ptx.opcodes.packed import PACKED, to_packed
from emu.ptx.opcodes.table import BITS, INTEGERS, Built, builds, engine_type
from emu.ptx.syntax import Qualifiers
from emu.simt.elementary import clipped
from emu.simt.float_mode import FloatValue
from emu.simt.memory.regions import PARAMETERS, PRIVATE_APERTURE, RANK_SHIFT, SHARED_APERTURE
from emu.simt.numbers import element, limits
from emu.simt.rounding import Rounding, unrounded_fma

_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_INTEGERS, _FLOATS = f"s8 u8 {INTEGERS}", "f16 bf16 f32 f64"
APERTURES = {"shared": SHARED_APERTURE << 32, "local": PRIVATE_APERTURE << 32}
SPACES = "global const param param::entry param::func shared shared::cta shared::cluster local"


def space_of(word: str) -> str:
    return word.partition(":")[0]


@builds("mov")
def move(q: Qualifiers) -> Built:
    t = engine_type(q.need(f"pred {BITS} b128 {INTEGERS} f32 f64"))
    return f"{t} = {t}", lambda x: x


@builds("cvta")
def convert_address(q: Qualifiers) -> Built:
    """Global and constant memory and the parameters have the same addresses as generic ones."""
    inward, aperture = q.take("to"), APERTURES.get(space_of(q.need(SPACES)), 0)
    return f"{q.need('u64')} = u64", lambda x: x - aperture if inward else x + aperture


@builds("isspacep")
def is_in_space(q: Qualifiers) -> Built:
    if q.take("shared shared::cta"):  # Another block's shared memory is not in this space.
        return "mask = u64 u32@own_shared", _is_own_shared
    space = space_of(q.need("global shared::cluster local param param::entry"))

    def semantics(x: Vec) -> Vec:
        inside = {name: (x >> 32) == (start >> 32) for name, start in APERTURES.items()}
        if space == "param":
            return x - PARAMETERS < 2**15
        return inside[space] if space in inside else ~(inside["shared"] | inside["local"])

    return "mask = u64", semantics


def _is_own_shared(address: Vec, own: Vec) -> Vec:
    return ((address - APERTURES["shared"] - own.to(U64)) >> RANK_SHIFT) == 0


@builds("mapa")
def map_address(q: Qualifiers) -> Built:
    """A shared address has its block's rank in one byte, above its offset."""
    q.take("shared::cluster")
    t, field = q.need("u32 u64"), 255 << RANK_SHIFT
    return f"{t} = {t} u32", lambda x, n: (x & ~field) | ((n << RANK_SHIFT) & field).to(x.type)


@builds("getctarank")
def rank_of_address(q: Qualifiers) -> Built:
    q.take("shared::cluster")
    return f"u32 = {q.need('u32 u64')}", lambda x: x.to(U32) >> RANK_SHIFT


def _between_integers(q: Qualifiers, to: str, source: str) -> Built:
    type, saturates = element(to).type, q.take("sat")

    def semantics(x: Vec) -> Vec:
        if saturates:
            (low, high), (least, most) = limits(type), limits(x.type)
            x = minimum(maximum(x, max(low, least)), min(high, most))
        return x.to(type)

    return f"{to} = {source}", semantics


def _to_integer(q: Qualifiers, to: str, source: str) -> Built:
    rounded, type = _WHOLE[q.need(" ".join(_WHOLE))], element(to).type
    rules = FloatRules(source, flushes=bool(source == "f32" and q.take("ftz")))
    q.take("sat")  # It always saturates.

    def semantics(x: Vec) -> Vec:
        whole, (low, high) = intrinsic(rounded, rules.source(x)).to(F64), limits(type)
        is_upper = whole >= 2.0**63  # LLVM converts only to signed integers here.
        within = clipped(where(is_upper, whole - 2.0**64, whole), -(2.0**63), 2.0**63 - 1024)
        value = where(whole >= high, high, where(whole <= low, low, within.to(I64).to(type)))
        return where(x != x, 1 << (type.bits - 1) if 64 in (type.bits, x.type.bits) else 0, value)

    return f"{to} = {source}", semantics


def _exactly(x: Vec) -> FloatValue:
    """An integer."""
    if x.type.bits < 64:
        return x.to(F64)
    high, low = (x >> 32).to(F64), (x & (2**32 - 1)).to(F64)
    return unrounded_fma(high, F64(2.0**32, x.lanes), low, U32(Rounding.NEAREST))


def _to_float(q: Qualifiers, to: str, source: str) -> Built:
    is_float = element(source).is_float
    whole = _WHOLE.get(q.take(" ".join(_WHOLE))) if to == source else None
    is_exact = is_float and (to == source or element(to).bits > element(source).bits)
    named = (q.take if is_exact or {to, source} == {"f16", "bf16"} else q.need)(" ".join(ROUNDINGS))
    flushes = bool("f32" in (to, source) and q.take("ftz"))
    finite = bool(element(to).bits == 16 and q.take("satfinite"))
    rules = FloatRules(
        to, ROUNDINGS[named or "rn"], flushes and to == "f32", q.take("sat relu"), finite
    )
    if not (flushes or whole or rules.limit):  # ptxas only moves these, so a NaN keeps its bits.
        if (to, source) == ("f32", "bf16"):
            return "b32 = b16", lambda x: x.to(U32) << 16
        if to == source and to in ("f32", "f64"):
            return f"b{to[1:]} = {source}", lambda x: x.view(element(f"b{to[1:]}").type)

    def semantics(x: Vec) -> Vec:
        if not is_float:
            return rules.codes(_exactly(x))
        x = FloatRules(source, flushes=flushes and source == "f32").source(x)
        return rules.codes(intrinsic(whole, x) if whole else x, [x])

    return f"b{element(to).bits} = {source}", semantics


def _to_tf32(q: Qualifiers) -> Built:
    rounding, finite = q.need("rna rn rz"), q.take("satfinite")
    relu = rounding != "rna" and q.take("relu")

    def semantics(x: Vec) -> Vec:
        bits = x.view(U32)
        added = {"rna": U32(0x1000), "rn": ((bits >> 13) & 1) + 0xFFF, "rz": U32(0)}[rounding]
        magnitude = ((bits & 0x7FFF_FFFF) + added) & -0x2000
        codes = (minimum(magnitude, 0x7F7F_E000) if finite else magnitude) | (bits & 2**31)
        nan = bits & -0x2000 if rounding == "rna" else 0x7FFF_E000  # ptxas only masks for .rna.
        nan -= 0x2000 if finite and rounding == "rna" else 0  # It steps back, as from infinity.
        return where(x != x, nan, where(bits >= 2**31, 0, codes) if relu else codes)

    return f"b32 = {q.need('f32')}", semantics


def _pack(q: Qualifiers) -> Built:
    """The first source goes above the second, and a third fills what is left."""
    to = q.need("u16 s16 u8 s8 u4 s4 u2 s2")
    bits = int(to[1:])
    q.need_each("sat", "s32", *(["b32"] if bits < 16 else []))
    low = -(2 ** (bits - 1)) if to[0] == "s" else 0

    def semantics(a: Vec, b: Vec, *rest: Vec) -> Vec:
        a, b = (minimum(maximum(x, low), low + 2**bits - 1) & (2**bits - 1) for x in (a, b))
        pair: Vec = (a << bits) | b
        return pair | (rest[0] << (2 * bits)) if rest else pair

    return f"i32 = i32 i32{' i32' if bits < 16 else ''}", semantics


@builds("cvt")
def convert(q: Qualifiers) -> Built:
    if q.take("pack"):
        return _pack(q)
    to = q.need(f"{_INTEGERS} {_FLOATS} tf32 {PACKED}")
    if to == "tf32":
        return _to_tf32(q)
    if "x" in to:
        return to_packed(q, to)
    to, source = engine_type(to), engine_type(q.need(f"{_INTEGERS} {_FLOATS}"))
    if element(to).is_float:
        return _to_float(q, to, source)
    return (_to_integer if element(source).is_float else _between_integers)(q, to, source)
