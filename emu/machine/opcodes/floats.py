"""Float arithmetic. f16 and bf16 arrive as f32, and a result is rounded once when it is written."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from emu.isa.formats import Format, number_format
from emu.jit.memory import constant_table, gather
from emu.jit.vector import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Type,
    Vec,
    floor,
    fma,
    intrinsic,
    maximum,
    minimum,
    where,
)
from emu.machine.numbers import element, flushed
from emu.machine.opcodes import elementary
from emu.machine.opcodes.elementary import power_of_two
from emu.machine.opcodes.table import define, opcode, packed

_ALL = "f16 bf16 f32 f64"
_TWO, _THREE = "{t} = {t} {t}", "{t} = {t} {t} {t}"

define("v_add_{t} s_add_{t}", _TWO, lambda a, b: a + b, t=_ALL)
define("v_sub_{t} s_sub_{t}", _TWO, lambda a, b: a - b, t="f16 f32")
define("v_subrev_{t}", _TWO, lambda a, b: b - a, t="f16 f32")
define("v_mul_{t} s_mul_{t}", _TWO, lambda a, b: a * b, t=_ALL)


def _narrow_fma(a: Vec, b: Vec, c: Vec) -> Vec:
    return a.to(F64) * b.to(F64) + c.to(F64)


def _fma_rounding_to_odd(a: Vec, b: Vec, c: Vec) -> Vec:
    """Of f32 sources, in f64 with a sticky last bit, so that a 16-bit result is rounded only once."""
    product, addend = a.to(F64) * b.to(F64), c.to(F64)
    total = product + addend
    part = total - product
    error = (product - (total - part)) + (addend - part)
    truncated = total.view(I64) - (error * total < 0).to(I64)
    return (truncated | (abs(error) > 0).to(I64)).view(F64)


for _types, _fma in (("f16", _narrow_fma), ("bf16", _fma_rounding_to_odd), ("f32 f64", fma)):
    define("v_fma_{t} v_fmaak_{t} v_fmamk_{t} s_fmaak_{t} s_fmamk_{t}", _THREE, _fma, t=_types)
    define("v_fmac_{t} s_fmac_{t}", "{t} = {t} {t} {t}@0", _fma, t=_types)
define("v_fma_legacy_f16", "f16 = f16 f16 f16", _narrow_fma, "clears")
for _type, _suffix in (("f16", ""), ("bf16", "_bf16")):
    _sources = f"{_type} {_type} {_type}"
    define(f"v_fma_mix_f32{_suffix}", f"f32 = {_sources}", fma, "mixed")
    define(f"v_fma_mixlo_{_type}", f"{_type} = {_sources}", _fma_rounding_to_odd, "mixed")
    define(f"v_fma_mixhi_{_type}", f"{_type} = {_sources}", _fma_rounding_to_odd, "mixed high")


def _flush(x: Vec) -> Vec:
    return flushed(x, element("f32"), BOOL(True))


@opcode("v_mad_f32 v_madak_f32 v_madmk_f32", "f32 = f32 f32 f32")
@opcode("v_mac_f32", "f32 = f32 f32 f32@0")
def unfused_multiply_add(a: Vec, b: Vec, c: Vec) -> Vec:
    return _flush(_flush(_flush(a) * _flush(b)) + _flush(c))


@opcode("v_mul_legacy_f32 v_mul_dx9_zero_f32", "f32 = f32 f32")
def multiply_where_zero_wins(a: Vec, b: Vec) -> Vec:
    return where((a == 0) | (b == 0), 0.0, a * b)


@opcode("v_fma_legacy_f32 v_fma_dx9_zero_f32", "f32 = f32 f32 f32")
@opcode("v_fmac_legacy_f32 v_fmac_dx9_zero_f32", "f32 = f32 f32 f32@0")
def fma_where_zero_wins(a: Vec, b: Vec, c: Vec) -> Vec:
    return where((a == 0) | (b == 0), c, fma(a, b, c))


def _bits(x: Vec) -> Vec:
    return x.view(Type("i", x.type.bits))


def least(a: Vec, b: Vec) -> Vec:
    """A number beats a NaN, and -0 is less than +0."""
    return where(a == b, (_bits(a) | _bits(b)).view(a.type), where((a < b) | (b != b), a, b))


def greatest(a: Vec, b: Vec) -> Vec:
    return where(a == b, (_bits(a) & _bits(b)).view(a.type), where((a > b) | (b != b), a, b))


def _keeping_nans(choose: Callable[[Vec, Vec], Vec], a: Vec, b: Vec) -> Vec:
    return where((a != a) | (b != b), a + b, choose(a, b))


def _in_turn(first: Callable[..., Vec], then: Callable[..., Vec], a: Vec, b: Vec, c: Vec) -> Vec:
    return then(first(a, b), c)


_CHOICES: dict[str, Callable[..., Vec]] = {
    "min": least,
    "max": greatest,
    "minimum": partial(_keeping_nans, least),
    "maximum": partial(_keeping_nans, greatest),
}
for _name, _choose in _CHOICES.items():
    _other = _name.replace("min", "max") if "min" in _name else _name.replace("max", "min")
    _spellings = "v_{op}_{t} s_{op}_{t}" + " v_{op}_num_{t} s_{op}_num_{t}" * (len(_name) == 3)
    define(_spellings, _TWO, _choose, op=_name, t=_ALL)
    for _op, _then in ((f"{_name}3", _choose), (_name + _other, _CHOICES[_other])):
        define(_spellings, _THREE, partial(_in_turn, _choose, _then), op=_op, t="f16 f32")


@opcode("v_med3_{t} v_med3_num_{t}", _THREE, t="f16 f32")
def median(a: Vec, b: Vec, c: Vec) -> Vec:
    has_nan = (a != a) | (b != b) | (c != c)
    return where(has_nan, least(least(a, b), c), greatest(least(a, b), least(greatest(a, b), c)))


packed("v_pk_{op}_{t}", "v_{op}_{t}", op="add mul fma", t="f16 bf16 f32")
packed("v_pk_{op}_{t} v_pk_{op}_num_{t}", "v_{op}_{t}", op="min max", t="f16 bf16")
packed("v_pk_{op}_f16", "v_{op}_f16", op="fmac minimum maximum minimum3 maximum3 min3_num max3_num")

for _name, _rounding in {
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "rndne": "rint",
}.items():
    define(
        "v_{op}_{t} s_{op}_{t}",
        "{t} = {t}",
        partial(intrinsic, _rounding),
        op=_name,
        t="f16 f32 f64",
    )


def _fraction(format: Format, x: Vec) -> Vec:
    below_one = 1 - 2.0 ** -(format.fraction_bits + 1)
    return where(x - floor(x) > below_one, below_one, x - floor(x))


for _type in ("f16", "f32", "f64"):
    define(f"v_fract_{_type}", f"{_type} = {_type}", partial(_fraction, number_format(_type)))


@opcode("v_ldexp_f16", "f16 = f16 i16")
@opcode("v_ldexp_{t}", "{t} = {t} i32", t="f32 f64")
def scale(x: Vec, exponent: Vec) -> Vec:
    if x.type == F32:
        return x.to(F64) * power_of_two(maximum(minimum(exponent, 400), -400))
    # Only the last product can round, since the mantissa first goes to a normal number.
    mantissa, own = split(x)
    total = maximum(minimum(exponent, 2200), -2200) + own
    total = maximum(minimum(total, 1100), -1100)
    return mantissa * power_of_two(total >> 1) * power_of_two(total - (total >> 1))


def split(x: Vec) -> tuple[Vec, Vec]:
    """As frexp."""
    tiny = abs(x.to(F64)) < 2.0**-1000
    bits = where(tiny, x.to(F64) * 2.0**100, x.to(F64)).view(I64)
    exponent = (bits >> 52 & 0x7FF) - 1022
    ordinary = (x != 0) & (abs(x) < math.inf)
    mantissa = where(ordinary, (bits - (exponent << 52)).view(F64), x.to(F64))
    return mantissa, where(ordinary, exponent.to(I32) - tiny.to(I32) * 100, 0)


define("v_frexp_mant_{t}", "{t} = {t}", lambda x: split(x)[0], t="f16 f32 f64")
define("v_frexp_exp_i32_{t}", "i32 = {t}", lambda x: split(x)[1], t="f32 f64")
define("v_frexp_exp_i16_f16", "i16 = f16", lambda x: split(x)[1])


def _in_f64(function: Callable[[Vec], Vec], x: Vec) -> Vec:
    return function(x.to(F64))


def _without_subnormals(function: Callable[[Vec], Vec], x: Vec) -> Vec:
    return _flush(function(_flush(x)).to(F32))


# A device is within an ulp of these, which round the true value.
_TRANSCENDENTAL: dict[str, Callable[[Vec], Vec]] = {
    "rcp": lambda x: 1 / x,
    "sqrt": partial(intrinsic, "sqrt"),
    "rsq": partial(_in_f64, lambda x: 1 / intrinsic("sqrt", x)),
    "exp": partial(_in_f64, elementary.exp2),
    "log": partial(_in_f64, elementary.log2),
}
for _name, _function in _TRANSCENDENTAL.items():
    _narrow = "f16 bf16" + " f64" * (_name not in ("exp", "log"))
    define("v_{op}_{t}", "{t} = {t}", _function, "trans", op=_name, t=_narrow)
    define("v_s_{op}_f16", "f16! = f16!", _function, "trans", op=_name)
    _single = partial(_without_subnormals, _function)
    define(
        "v_{op}_f32" + " v_rcp_iflag_f32" * (_name == "rcp"),
        "f32 = f32",
        _single,
        "trans",
        op=_name,
    )
    define("v_s_{op}_f32", "f32! = f32!", _single, "trans", op=_name)
for _name, _function in {
    "sin": elementary.sin_of_turns,
    "cos": elementary.cos_of_turns,
    "tanh": elementary.tanh,
}.items():
    define(
        "v_{op}_{t}", "{t} = {t}", partial(_in_f64, _function), "trans", op=_name, t="f16 bf16 f32"
    )


@opcode("v_trig_preop_f64", "f64 = f64 u32")
def segment_of_two_over_pi(x: Vec, segment: Vec) -> Vec:
    """53 of its 1,201 bits, from where they matter to the reduction of a large angle."""
    field = (x.view(I64) >> 52 & 0x7FF).to(I32)
    shift = (segment & 31).view(I32) * 53 + maximum(field - 1077, 0)
    digits = elementary.two_over_pi(1201)
    table = [(digits << first >> 1201 - 53) % 2**53 for first in range(1202)]
    picked = gather(constant_table(np.array(table, float)), F64, minimum(shift, 1201))
    return scale(picked, (field >= 1968).to(I32) * 128 - 53 - shift)
