"""Conversions. Reading and writing an operand converts its format, so most only move values."""

from collections.abc import Callable
from functools import partial
from itertools import chain

from emu.amd.opcodes.bits import prng, shift_left, shift_right
from emu.amd.opcodes.table import define, opcode, same
from emu.errors import EmuError, one_of
from emu.jit.host import float_to_half, half_to_float
from emu.jit.vector import (
    F32,
    F64,
    I8,
    I16,
    I32,
    U8,
    U16,
    U32,
    Type,
    Vec,
    constants,
    floor,
    intrinsic,
    maximum,
    minimum,
    where,
)
from emu.matrix.simd.numbers import power_of_two
from emu.simt.elementary import clipped
from emu.simt.float_mode import FloatMode
from emu.simt.numbers import limits, saturated, unless_nan
from emu.simt.rounding import rounded_stochastically, rounded_to_whole

_BYTES = "fp8 bf8"

define("v_cvt_f32_{t} s_cvt_f32_{t}", "f32 = {t}", same, t="f16 f64")
define("v_cvt_f32_bf16", "f32 = bf16", same, "writes_subnormals")
define("v_cvt_{t}_f32 s_cvt_{t}_f32", "{t} = f32", same, t="f16 f64")
define("s_cvt_hi_f32_f16", "f32 = f16x2", lambda halves: halves[1])
define("v_cvt_pk_{t}_f32", "{t}x2 = f32 f32", lambda a, b: [a, b], "nearest", t="f16 bf16")
define("v_cvt_u32_u16", "u32 = u16", same)


def _stochastic(values: list[Vec], random: Vec, *, mode: FloatMode) -> list[Vec]:
    """Each value after the first takes the number that v_prng_b32 would give next."""
    results = []
    for value in values:
        results.append(rounded_stochastically(value.to(F32), random, mode.format))
        random = prng(random)
    return results


for _byte, _traits in (("fp8", "keeps e5m3"), ("bf8", "keeps")):
    _widening = f"{_traits} no_output_modifiers"
    define(f"v_cvt_f32_{_byte}", f"f32 = {_byte}", same, _widening)
    define("v_cvt_pk_{t}_f16", "{t}x2 = f16x2", same, _traits, t=_byte)
    define("v_cvt_pk_{t}_f32", "{t}x2 = f32 f32", lambda a, b: [a, b], _traits, t=_byte)
    define("v_cvt_sr_{t}_{w}", "{t} = {w}x1 b32", _stochastic, _traits, t=_byte, w="f16 f32")
define("v_cvt_f16_{t}", "f16 = {t}", same, "no_output_modifiers", t=_BYTES)
define("v_cvt_pk_{w}_{t}", "{w}x2 = {t}x2", same, "no_output_modifiers", w="f16 f32", t=_BYTES)
_traits = "keeps nearest no_output_modifiers"
define("v_cvt_sr_{t}_f32", "{t} = f32x1 b32", _stochastic, _traits, t="f16 bf16")


@opcode("v_cvt_sr_pk_bf16_f32", "bf16x2 = f32 f32 b32", "no_output_modifiers")
def stochastic_pair(a: Vec, b: Vec, random: Vec, *, mode: FloatMode) -> list[Vec]:
    """Each takes its own half of the random bits."""
    return [rounded_stochastically(*pair, mode.format) for pair in ((a, random << 16), (b, random))]


@opcode("v_pack_b32_f16", "h16x2 = h16 h16", "quiets")
def pack_halves(*halves: Vec, mode: FloatMode) -> list[Vec]:
    """Flushes and quiets as arithmetic does, but changes no other bit."""
    flush, quiet = mode.flush_of("f16", result=False), mode.ieee.to(U16) << 9
    return [where((x & 0x7FFF) > 0x7C00, x | quiet, _flushed_half(x, flush)) for x in halves]


def _flushed_half(code: Vec, flush: Vec | None) -> Vec:
    return code if flush is None else where(flush & ((code & 0x7C00) == 0), code & 0x8000, code)


@opcode("v_cvt_f32_{t} s_cvt_f32_{t}", "f32 = {t}", t="i32 u32")
def from_integer(x: Vec, *, mode: FloatMode) -> Vec:
    return x.to(F32 if mode.rounding is None else F64)


define("v_cvt_f16_{t}", "f16 = {t}", lambda x: x.to(F32), t="i16 u16")
define("v_cvt_f64_{t}", "f64 = {t}", lambda x: x.to(F64), t="i32 u32")
define("v_cvt_off_f32_i4", "f32 = i4", lambda x: x.to(F32) / 16)
for _place in range(4):
    define(f"v_cvt_f32_ubyte{_place}", "f32 = u8x4", partial(lambda n, x: x[n].to(F32), _place))


def to_integer(type: Type, x: Vec) -> Vec:
    """Rounds towards zero and saturates. A NaN gives 0."""
    x = where(x != x, 0.0, x).to(F64 if type.bits == 32 else x.type)
    x = clipped(x, *limits(type))
    if type != U32:
        return x.to(I32).to(type)
    return (floor(x) - 2.0**31).to(I32) ^ (1 << 31)


def _normalised(type: Type, x: Vec) -> Vec:
    unit = where(x != x, 0.0, clipped(x, -1, 1)).to(F64)
    return to_integer(type, intrinsic("rint", unit * limits(type)[1]))


def _pair(convert: Callable[[Vec], Vec]) -> Callable[[Vec, Vec], list[Vec]]:
    return lambda a, b: [convert(a), convert(b)]


define("v_cvt_i32_{t} s_cvt_i32_{t}", "i32 = {t}", partial(to_integer, I32), t="f32 f64")
define("v_cvt_u32_{t} s_cvt_u32_{t}", "u32 = {t}", partial(to_integer, U32), t="f32 f64")
for _name, _type in ("i16", I16), ("u16", U16):
    _convert, _normalise = partial(to_integer, _type), partial(_normalised, _type)
    _narrow = partial(saturated, type=_type)
    define("v_cvt_{i}_f16 s_cvt_{i}_f16", "{i} = f16", _convert, i=_name)
    define("v_cvt_pk_{i}_f32", "{i}x2 = f32 f32", _pair(_convert), i=_name)
    define("v_cvt_pk_{s}16_{s}32", "{s}16x2 = {s}32 {s}32", _pair(_narrow), s=_name[0])
    define("v_cvt_norm_{i}_f16", "{i} = f16", _normalise, i=_name)
    _names = "v_cvt_pknorm_{i}_{t} v_cvt_pk_norm_{i}_{t}"
    define(_names, "{i}x2 = {t} {t}", _pair(_normalise), i=_name, t="f16 f32")


def _floor_to_integer(added: float, x: Vec) -> Vec:
    """A NaN saturates by its sign."""
    x = where(x != x, intrinsic("copysign", float("inf"), x), x)
    return to_integer(I32, floor(x.to(F64) + added))


define("v_cvt_flr_i32_f32 v_cvt_floor_i32_f32", "i32 = f32", partial(_floor_to_integer, 0))
define("v_cvt_rpi_i32_f32 v_cvt_nearest_i32_f32", "i32 = f32", partial(_floor_to_integer, 0.5))
define("v_sat_pk_u8_i16", "u8x2 = i16x2", lambda halves: [saturated(x, U8) for x in halves])
define("v_sat_pk4_i4_i8", "i4x4 = i8x4", lambda a: [minimum(maximum(x, -8), 7) for x in a])
define("v_sat_pk4_u4_u8", "u4x4 = u8x4", lambda a: [minimum(x, 15) for x in a])


def _shift_and_saturate(type: Type, a: Vec, b: Vec, count: Vec) -> list[Vec]:
    return [saturated(shift_right(x, count), type) for x in (a, b)]


define("v_ashr_pk_i8_i32", "i8x2 = i32 i32 u32", partial(_shift_and_saturate, I8))
define("v_ashr_pk_u8_i32", "u8x2 = i32 i32 u32", partial(_shift_and_saturate, U8))


@opcode("v_cvt_pk_u8_f32", "u32 = f32 u32 u32")
def insert_byte(x: Vec, place: Vec, others: Vec, *, mode: FloatMode) -> Vec:
    rounding = mode.rounding_of("f32")
    whole = intrinsic("rint", x) if rounding is None else rounded_to_whole(x, rounding)
    byte = to_integer(U8, whole).to(U32)
    return (others & ~shift_left(U32(255), place << 3)) | shift_left(byte, place << 3)


@opcode("v_cvt_pkrtz_f16_f32 v_cvt_pk_rtz_f16_f32 s_cvt_pk_rtz_f16_f32", "h16x2 = f32 f32")
def halves_towards_zero(*sources: Vec, mode: FloatMode) -> list[Vec]:
    flush = mode.flush_of("f16", result=True)
    codes = [float_to_half(x) for x in sources]
    pairs = zip(codes, sources, strict=True)
    codes = [code - (abs(half_to_float(code)) > abs(x)).to(U16) for code, x in pairs]
    return [_flushed_half(code, flush) for code in codes]


def _scaled(sign: int, *sources: Vec | list[Vec], mode: FloatMode) -> list[Vec]:
    """Multiplies or divides by the power of two that is the last source's exponent field.

    The elements of several sources alternate.
    """
    *values, scale = sources
    assert isinstance(scale, Vec)
    field = ((scale >> 23) & 255).view(I32)
    factor = where(field == 255, float("nan"), power_of_two((field - 127) * sign))
    # An f32 will do, unless an overflow must saturate where an infinity does not.
    factor = factor.to(F32 if mode.saturate is None or mode.rules.saturates_infinity else F64)
    columns = zip(*([x] if isinstance(x, Vec) else x for x in values), strict=True)
    wide = (x.to(factor.type) for x in chain(*columns))
    return [x * unless_nan(x, factor) for x in wide]


_up, _down = partial(_scaled, 1), partial(_scaled, -1)
_WIDE, _SIXES, _SMALL = "f16 bf16 f32", "fp6 bf6", f"{_BYTES} fp4"
_UP = "unknown_rounding no_output_modifiers"
define("v_cvt_scalef32_{w}_{t}", "{w} = {t} b32", _up, f"keeps {_UP}", w="f16 f32", t=_BYTES)
define("v_cvt_scalef32_pk_{w}_{t}", "{w}x2 = {t}x2 b32", _up, _UP, w=_WIDE, t=_SMALL)
define("v_cvt_scalef32_pk32_{w}_{t}", "{w}x32 = {t}x32 b32", _up, _UP, w=_WIDE, t=_SIXES)
define("v_cvt_scalef32_pk_{t}_f32", "{t}x2 = f32 f32 b32", _down, "keeps", t=_SMALL)
define("v_cvt_scalef32_pk_{t}_{w}", "{t}x2 = {w}x2 b32", _down, "keeps", w="f16 bf16", t=_SMALL)
define("v_cvt_scalef32_pk8_{t}_{w}", "{t}x8 = {w}x8 b32", _down, w=_WIDE, t=_SMALL)
define("v_cvt_scalef32_pk{n}_{t}_{w}", "{t}x{n} = {w}x{n} b32", _down, n="16 32", w=_WIDE, t=_SIXES)
define("v_cvt_scalef32_2xpk16_{t}_f32", "{t}x32 = f32x16 f32x16 b32", _down, t=_SIXES)


def _down_stochastically(
    values: list[Vec], random: Vec, scale: Vec, *, mode: FloatMode
) -> list[Vec]:
    return _stochastic(_down(values, scale, mode=mode), random, mode=mode)


for _pack, _count, _formats in (
    ("", "1", _BYTES),
    ("pk_", "2", "fp4"),
    ("pk8_", "8", _SMALL),
    ("pk16_", "16", _SIXES),
    ("pk32_", "32", _SIXES),
):
    _names, _signature = f"v_cvt_scalef32_sr_{_pack}{{t}}_{{w}}", "{t}x{n} = {w}x{n} b32 b32"
    define(_names, _signature, _down_stochastically, "keeps", n=_count, w=_WIDE, t=_formats)


def _scaled_by_rows(
    choices: dict[int, tuple[int, int]],
    values: list[Vec],
    scales: Vec,
    *,
    mode: FloatMode,
    scale_sel: int = 0,
) -> list[Vec]:
    """Lanes l and l + 16 hold one row. Each takes its own byte of lane l's scales."""
    if scale_sel not in choices:
        raise EmuError(f"Of scale_sel, emu knows only {one_of(choices)} for this format.")
    lanes = range(scales.lanes)
    byte = constants(U32, (8 * choices[scale_sel][lane // 16 % 2] for lane in lanes))
    return _up(values, (scales.shuffle(lane % 16 for lane in lanes) >> byte) << 23, mode=mode)


for _count, _formats, _choices in (
    ("8", _BYTES, {0: (0, 0), 8: (0, 1)}),
    ("8", "fp4", {0: (0, 1), 2: (2, 3)}),
    ("16", _SIXES, {0: (0, 1), 2: (2, 3)}),
):
    _semantics = partial(_scaled_by_rows, _choices)
    _names, _signature = "v_cvt_scale_pk{n}_{w}_{t}", "{w}x{n} = {t}x{n} b32"
    define(_names, _signature, _semantics, f"{_UP} lane", n=_count, w=_WIDE, t=_formats)
