"""Float arithmetic. f16 and bf16 arrive as f32, and a result is rounded once when it is written."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from emu.amd.opcodes.table import define, opcode, packed
from emu.jit.memory import constant_table, gather
from emu.jit.vector import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Vec,
    floor,
    fma,
    intrinsic,
    maximum,
    minimum,
    where,
)
from emu.matrix.simd.numbers import power_of_two
from emu.simt import elementary
from emu.simt.elementary import maxnum, minnum
from emu.simt.float_mode import FloatMode, FloatValue
from emu.simt.numbers import element, flushed, frexp, unless_nan
from emu.simt.rounding import Unrounded, fma_for_narrowing, unrounded_fma

_ALL = "f16 bf16 f32 f64"
_TWO, _THREE = "{t} = {t} {t}", "{t} = {t} {t} {t}"
_FUSED = "v_fma_{t} v_fmaak_{t} v_fmamk_{t} s_fmaak_{t} s_fmamk_{t}"


@opcode("v_add_{t} s_add_{t}", _TWO, t="f16 f32 f64")
@opcode("v_add_{t}", _TWO, "unknown_rounding", t="bf16")
def add(a: Vec, b: Vec, *, mode: FloatMode) -> FloatValue:
    b, rounding = unless_nan(a, b), mode.rounding
    return a + b if rounding is None else unrounded_fma(a, a.type(1, a.lanes), b, rounding)


define("v_sub_{t} s_sub_{t}", _TWO, lambda a, b, *, mode: add(a, -b, mode=mode), t="f16 f32")
define("v_subrev_{t}", _TWO, lambda a, b, *, mode: add(b, -a, mode=mode), t="f16 f32")


@opcode("v_mul_{t} s_mul_{t}", _TWO, t="f16 f32 f64")
@opcode("v_mul_{t}", _TWO, "unknown_rounding", t="bf16")
def multiply(a: Vec, b: Vec, *, mode: FloatMode) -> FloatValue:
    b = unless_nan(a, b)
    if (rounding := mode.rounding) is not None:
        return unrounded_fma(a, b, intrinsic("copysign", 0.0, a * b), rounding)
    return mode.unless_tiny(a * b, lambda: (a + a) * b)


@opcode(_FUSED, _THREE, t="f32 f64")
@opcode(_FUSED, _THREE, "unknown_rounding", t="bf16")
@opcode("v_fmac_{t} s_fmac_{t}", "{t} = {t} {t} {t}@0", t="f32 f64")
@opcode("v_fma_mix_f32", "f32 = f16 f16 f16", "mixed")
@opcode("v_fma_mix_f32_bf16", "f32 = bf16 bf16 bf16", "mixed")
@opcode("v_fma_mixlo_{t}", _THREE, "mixed", t="f16")
@opcode("v_fma_mixhi_{t}", _THREE, "mixed high", t="f16")
@opcode("v_fma_mixlo_{t}", _THREE, "mixed unknown_rounding", t="bf16")
@opcode("v_fma_mixhi_{t}", _THREE, "mixed high unknown_rounding", t="bf16")
def multiply_add(a: Vec, b: Vec, c: Vec, *, mode: FloatMode) -> FloatValue:
    b = unless_nan(a, b)
    c = unless_nan(b, c)
    if (rounding := mode.rounding) is not None:
        return unrounded_fma(a, b, c, rounding)
    if mode.format.bits == 16:
        return fma_for_narrowing(unless_nan(c, a), b, c, mode.format)
    return mode.unless_tiny(fma(a, b, c), lambda: fma(a + a, b, c + c))


@opcode(_FUSED, _THREE, t="f16")
@opcode("v_fmac_f16 s_fmac_f16", "f16 = f16 f16 f16@0")
@opcode("v_fma_legacy_{t}", _THREE, "clears", t="f16")
def multiply_add_halves(a: Vec, b: Vec, c: Vec, *, mode: FloatMode) -> FloatValue:
    """Within f16's range, an f64 keeps all that decides the nearest result."""
    if mode.rounding is not None:
        return multiply_add(a, b, c, mode=mode)
    product = a.to(F64) * unless_nan(a, b).to(F64)
    return product + unless_nan(product, c.to(F64))


def _flush(x: Vec) -> Vec:
    return flushed(x, element("f32"), BOOL(True))


@opcode("v_mad_{t} v_madak_{t} v_madmk_{t}", _THREE, "flushes", t="f32")
@opcode("v_mad_{t}", _THREE, "flushes", t="f16")
@opcode("v_mad_legacy_{t} v_madak_{t} v_madmk_{t}", _THREE, "flushes clears", t="f16")
@opcode("v_mac_f32", "f32 = f32 f32 f32@0", "flushes")
@opcode("v_mac_f16", "f16 = f16 f16 f16@0", "flushes clears")
def unfused_multiply_add(a: Vec, b: Vec, c: Vec, *, mode: FloatMode) -> FloatValue:
    a, b, c = (flushed(x, mode.result.element, BOOL(True)) for x in (a, b, c))
    return add(mode.rounded(multiply(a, b, mode=mode)), c, mode=mode)


def _legacy_factors(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """Factors whose product is +0 if either is a zero, whatever the other is."""
    has_zero = (a == 0) | (b == 0)
    return where(has_zero, 0.0, a), where(has_zero, 0.0, b)


@opcode("v_mul_legacy_f32 v_mul_dx9_zero_f32", "f32 = f32 f32")
def mul_legacy(a: Vec, b: Vec, *, mode: FloatMode) -> FloatValue:
    return multiply(*_legacy_factors(a, b), mode=mode)


@opcode("v_fma_legacy_f32 v_fma_dx9_zero_f32", "f32 = f32 f32 f32", "flushes")
@opcode("v_fmac_legacy_f32 v_fmac_dx9_zero_f32", "f32 = f32 f32 f32@0", "flushes")
def fma_legacy(a: Vec, b: Vec, c: Vec, *, mode: FloatMode) -> FloatValue:
    return multiply_add(*_legacy_factors(_flush(a), _flush(b)), _flush(c), mode=mode)


@opcode("v_mullit_f32", "f32 = f32 f32 f32")
def mullit(a: Vec, b: Vec, c: Vec, *, mode: FloatMode) -> Vec:
    lowest = -mode.format.largest_value
    product = mode.rounded(mul_legacy(a, b, mode=mode))
    return where((b > lowest) & (c > 0), product, lowest)


def _propagating_nans(choose: Callable[[Vec, Vec], Vec], a: Vec, b: Vec) -> Vec:
    return where((a != a) | (b != b), a + unless_nan(a, b), choose(a, b))


def _in_turn(choices: Sequence[Callable[[Vec, Vec], Vec]], *values: Vec, mode: FloatMode) -> Vec:
    """Before gfx12, in IEEE mode, a signalling NaN beats a number, and is then a quiet one."""
    result = values[0]
    for number, choose in enumerate(choices, start=1):
        chosen = choose(result, values[number])
        if mode.source_codes:
            signals = mode.signalling(number)
            if number == 1:
                signals |= mode.signalling(0)
            chosen = where(signals, result + unless_nan(result, values[number]), chosen)
        result = chosen
    return result


_CHOICES: dict[str, Callable[..., Vec]] = {
    "min": minnum,
    "max": maxnum,
    "minimum": partial(_propagating_nans, minnum),
    "maximum": partial(_propagating_nans, maxnum),
}
for _name, _choose in _CHOICES.items():
    _other = _name.replace("min", "max") if "min" in _name else _name.replace("max", "min")
    _spellings, _traits = "v_{op}_{t} s_{op}_{t}", "writes_subnormals"
    if _name in ("min", "max"):
        _spellings = f"{_spellings} v_{{op}}_num_{{t}} s_{{op}}_num_{{t}}"
        _traits = f"{_traits} selects"
    define(_spellings, _TWO, partial(_in_turn, [_choose]), _traits, op=_name, t=_ALL)
    for _op, _then in ((f"{_name}3", _choose), (_name + _other, _CHOICES[_other])):
        _both = partial(_in_turn, [_choose, _then])
        define(_spellings, _THREE, _both, _traits, op=_op, t="f16 f32")


@opcode("v_med3_{t} v_med3_num_{t}", _THREE, "writes_subnormals selects", t="f16 f32")
def median(a: Vec, b: Vec, c: Vec, *, mode: FloatMode) -> Vec:
    has_nan = (a != a) | (b != b) | (c != c)
    middle = maxnum(minnum(a, b), minnum(maxnum(a, b), c))
    return where(has_nan, _in_turn([minnum, minnum], a, b, c, mode=mode), middle)


packed("v_pk_{op}_{t}", "v_{op}_{t}", op="add mul fma", t="f16 bf16 f32")
packed("v_pk_{op}_{t} v_pk_{op}_num_{t}", "v_{op}_{t}", op="min max", t="f16 bf16")
packed("v_pk_{op}_f16", "v_{op}_f16", op="fmac minimum maximum minimum3 maximum3 min3_num max3_num")

for _name in ("floor", "ceil", "trunc", "rndne"):
    _round = partial(intrinsic, "rint" if _name == "rndne" else _name)
    define("v_{op}_{t} s_{op}_{t}", "{t} = {t}", _round, op=_name, t="f16 f32 f64")


@opcode("v_fract_{t}", "{t} = {t}", t="f16 f32 f64")
def fraction(x: Vec, *, mode: FloatMode) -> Vec:
    rest = x - floor(x)
    if mode.rounding is not None:  # Its zeros are positive in every direction.
        rest = where(rest == 0, 0.0, mode.rounded(add(x, -floor(x), mode=mode)))
    below_one = 1 - 2.0 ** -(mode.format.fraction_bits + 1)
    return where(rest > below_one, below_one, rest)


@opcode("v_ldexp_f16", "f16 = f16 i16")
@opcode("v_ldexp_{t}", "{t} = {t} i32", t="f32 f64")
def ldexp(x: Vec, exponent: Vec, *, mode: FloatMode) -> FloatValue:
    if x.type == F32:
        return x.to(F64) * power_of_two(maximum(minimum(exponent, 400), -400))
    exponent = maximum(minimum(exponent, 2200), -2200)
    if mode.rounding is not None:
        return Unrounded(x, exponent=exponent)
    # Only the last product can round, since the mantissa first goes to a normal number.
    mantissa, own = frexp(x)
    total = maximum(minimum(exponent + own, 1100), -1100)
    halfway, rest = mantissa * power_of_two(total >> 1), power_of_two(total - (total >> 1))
    return mode.unless_tiny(halfway * rest, lambda: (halfway + halfway) * rest)


define("v_frexp_mant_{t}", "{t} = {t}", lambda x: frexp(x)[0], t="f16 f32 f64")
define("v_frexp_exp_i32_{t}", "i32 = {t}", lambda x: frexp(x)[1], t="f32 f64")
define("v_frexp_exp_i16_f16", "i16 = f16", lambda x: frexp(x)[1])


def _in_f64(function: Callable[[Vec], Vec], x: Vec) -> Vec:
    return function(x.to(F64))


def _without_subnormals(function: Callable[[Vec], Vec], x: Vec) -> Vec:
    return function(_flush(x))


def _with_finite_poles(function: Callable[[Vec], Vec], x: Vec, *, mode: FloatMode) -> Vec:
    """Under FP16_OVFL, the infinity that a zero gives saturates as an overflow does."""
    result = function(x)
    if mode.saturate is None:
        return result
    is_pole = (x == 0) & (abs(result) == math.inf)
    return where(is_pole, intrinsic("copysign", 2.0**100, result), result)


# These round the true value, where a device approximates it.
_TRANSCENDENTAL: dict[str, Callable[[Vec], Vec]] = {
    "rcp": lambda x: 1 / x,
    "sqrt": partial(intrinsic, "sqrt"),
    "rsq": partial(_in_f64, lambda x: 1 / intrinsic("sqrt", x)),
    "exp": partial(_in_f64, elementary.exp2),
    "log": partial(_in_f64, elementary.log2),
}
for _name, _function in _TRANSCENDENTAL.items():
    _half, _single = partial(_with_finite_poles, _function), partial(_without_subnormals, _function)
    _others = "bf16" if _name in ("exp", "log") else "bf16 f64"
    _spellings = "v_rcp_f32 v_rcp_iflag_f32" if _name == "rcp" else "v_{op}_f32"
    define("v_{op}_{t}", "{t} = {t}", _function, "trans", op=_name, t=_others)
    define("v_{op}_f16", "f16 = f16", _half, "trans", op=_name)
    define("v_s_{op}_f16", "f16! = f16!", _half, "trans", op=_name)
    define(_spellings, "f32 = f32", _single, "trans flushes", op=_name)
    define("v_s_{op}_f32", "f32! = f32!", _single, "trans flushes", op=_name)

_cos = partial(_in_f64, elementary.cos_of_turns)
define("v_cos_{t}", "{t} = {t}", _cos, "trans", t="f16 bf16")
define("v_cos_f32", "f32 = f32", _cos, "trans flushes")
_sin, _tanh = partial(_in_f64, elementary.sin_of_turns), partial(_in_f64, elementary.tanh)
define("v_sin_{t}", "{t} = {t}", _sin, "trans", t="f16 bf16 f32")
define("v_tanh_{t}", "{t} = {t}", _tanh, "trans", t="f16 bf16 f32")

_TWO_OVER_PI_BITS = 1184  # As many as devices hold.


@opcode("v_trig_preop_f64", "f64 = f64 u32")
def trig_preop(x: Vec, segment: Vec) -> Vec:
    """53 bits of 2/pi, from where they matter to the reduction of a large angle."""
    field = ((x.view(I64) >> 52) & 0x7FF).to(I32)
    first = minimum((segment & 31).view(I32) * 53 + maximum(field - 1077, 0), _TWO_OVER_PI_BITS)
    digits, table = elementary.two_over_pi(_TWO_OVER_PI_BITS), []
    for start in range(_TWO_OVER_PI_BITS + 1):
        bits = ((digits << (start + 53)) >> _TWO_OVER_PI_BITS) % 2**53
        for exponent in (-53 - start, 75 - start):  # The largest angles get 2^128 times as much.
            lost = max(-1074 - exponent, 0)  # A subnormal is truncated.
            table.append(math.ldexp(bits >> lost, exponent + lost))
    return gather(constant_table(np.array(table)), F64, 2 * first + (field >= 1968).to(I32))
