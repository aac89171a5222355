"""Conversions. Reading and writing an operand converts its format, so most only move values."""

from functools import partial
from itertools import chain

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
    where,
)
from emu.machine.opcodes.bits import shift_left, shift_right
from emu.machine.opcodes.elementary import clipped, power_of_two
from emu.machine.opcodes.integer import limits, saturated
from emu.machine.opcodes.table import define, opcode, same

_INTEGERS = {"i16": I16, "u16": U16, "i32": I32, "u32": U32}
_BYTES = "fp8 bf8"

define("v_cvt_f32_{t} s_cvt_f32_{t}", "f32 = {t}", same, t=f"f16 bf16 f64 {_BYTES}")
define("v_cvt_{t}_f32 s_cvt_{t}_f32", "{t} = f32", same, t="f16 f64")
define("v_cvt_f16_{t}", "f16 = {t}", same, t=_BYTES)
define("s_cvt_hi_f32_f16", "f32 = f16x2", lambda halves: halves[1])
define("v_cvt_pk_{w}_{t}", "{w}x2 = {t}x2", same, w="f16 f32", t=_BYTES)
define("v_cvt_pk_{t}_f16", "{t}x2 = f16x2", same, "keeps", t=_BYTES)
define("v_cvt_pk_{t}_f32", "{t}x2 = f32 f32", lambda a, b: [a, b], "keeps", t=f"f16 bf16 {_BYTES}")
define("v_cvt_u32_u16", "u32 = u16", same)

define("v_cvt_f16_{t}", "f16 = {t}", lambda x: x.to(F32), t="i16 u16")
define("v_cvt_f32_{t} s_cvt_f32_{t}", "f32 = {t}", lambda x: x.to(F32), t="i32 u32")
define("v_cvt_f64_{t}", "f64 = {t}", lambda x: x.to(F64), t="i32 u32")
define("v_cvt_off_f32_i4", "f32 = i4", lambda x: x.to(F32) / 16)
for _byte in range(4):
    define(f"v_cvt_f32_ubyte{_byte}", "f32 = u8x4", partial(lambda n, x: x[n].to(F32), _byte))


def to_integer(type: Type, x: Vec) -> Vec:
    """Rounds towards zero and saturates. A NaN gives 0."""
    x = where(x != x, 0.0, x).to(F64 if type.bits == 32 else x.type)
    x = clipped(x, *limits(type))
    if type != U32:
        return x.to(I32).to(type)
    return (floor(x) - 2.0**31).to(I32) ^ 1 << 31


def _pair(convert: partial[Vec], a: Vec, b: Vec) -> list[Vec]:
    return [convert(a), convert(b)]


def _normalised(type: Type, x: Vec) -> Vec:
    unit = where(x != x, 0.0, clipped(x, -1, 1)).to(F64)
    return to_integer(type, intrinsic("rint", unit * limits(type)[1]))


for _name, _type in _INTEGERS.items():
    _convert = partial(to_integer, _type)
    define(
        "v_cvt_{i}_{t} s_cvt_{i}_{t}",
        "{i} = {t}",
        _convert,
        i=_name,
        t="f16" if _type.bits == 16 else "f32 f64",
    )
    if _type.bits == 16:
        _normalise, _narrow = partial(_normalised, _type), partial(saturated, type=_type)
        define("v_cvt_pk_{i}_f32", "{i}x2 = f32 f32", partial(_pair, _convert), i=_name)
        define("v_cvt_pk_{s}16_{s}32", "{s}16x2 = {s}32 {s}32", partial(_pair, _narrow), s=_name[0])
        define("v_cvt_norm_{i}_f16", "{i} = f16", _normalise, i=_name)
        define(
            "v_cvt_pknorm_{i}_{t} v_cvt_pk_norm_{i}_{t}",
            "{i}x2 = {t} {t}",
            partial(_pair, _normalise),
            i=_name,
            t="f16 f32",
        )

define("v_cvt_flr_i32_f32 v_cvt_floor_i32_f32", "i32 = f32", lambda x: to_integer(I32, floor(x)))
define(
    "v_cvt_rpi_i32_f32 v_cvt_nearest_i32_f32",
    "i32 = f32",
    lambda x: to_integer(I32, floor(x.to(F64) + 0.5)),
)
define("v_sat_pk_u8_i16", "u8x2 = i16x2", lambda halves: [saturated(x, U8) for x in halves])


def _shift_and_saturate(type: Type, a: Vec, b: Vec, count: Vec) -> list[Vec]:
    return [saturated(shift_right(x, count), type) for x in (a, b)]


define("v_ashr_pk_i8_i32", "i8x2 = i32 i32 u32", partial(_shift_and_saturate, I8))
define("v_ashr_pk_u8_i32", "u8x2 = i32 i32 u32", partial(_shift_and_saturate, U8))


@opcode("v_cvt_pk_u8_f32", "u32 = f32 u32 u32")
def insert_byte(x: Vec, place: Vec, others: Vec) -> Vec:
    byte = to_integer(U8, intrinsic("rint", x)).to(U32)
    return others & ~shift_left(U32(255), place << 3) | shift_left(byte, place << 3)


@opcode("v_cvt_pkrtz_f16_f32 v_cvt_pk_rtz_f16_f32 s_cvt_pk_rtz_f16_f32", "b16x2 = f32 f32")
def halves_towards_zero(*values: Vec) -> list[Vec]:
    codes = [float_to_half(x) for x in values]
    pairs = zip(codes, values, strict=True)
    return [code - (abs(half_to_float(code)) > abs(x)).to(U16) for code, x in pairs]


def _scaled(sign: int, *sources: Vec | list[Vec]) -> list[Vec]:
    """Multiplies or divides by the power of two that is the last source's exponent field.

    The elements of several sources alternate.
    """
    *values, scale = sources
    assert isinstance(scale, Vec)
    field = (scale >> 23 & 255).view(I32)
    factor = where(field == 255, float("nan"), power_of_two((field - 127) * sign))
    columns = zip(*([x] if isinstance(x, Vec) else x for x in values), strict=True)
    return [x.to(F64) * factor for x in chain(*columns)]


_up, _down = partial(_scaled, 1), partial(_scaled, -1)
_WIDE, _SIXES, _SMALL = "f16 bf16 f32", "fp6 bf6", f"{_BYTES} fp4"
define("v_cvt_scalef32_{w}_{t}", "{w} = {t} b32", _up, "keeps", w="f16 f32", t=_BYTES)
define("v_cvt_scalef32_pk_{w}_{t}", "{w}x2 = {t}x2 b32", _up, w=_WIDE, t=_SMALL)
define("v_cvt_scalef32_pk32_{w}_{t}", "{w}x32 = {t}x32 b32", _up, w=_WIDE, t=_SIXES)
define("v_cvt_scalef32_pk_{t}_f32", "{t}x2 = f32 f32 b32", _down, "keeps", t=_SMALL)
define("v_cvt_scalef32_pk_{t}_{w}", "{t}x2 = {w}x2 b32", _down, "keeps", w="f16 bf16", t=_SMALL)
define("v_cvt_scalef32_pk8_{t}_{w}", "{t}x8 = {w}x8 b32", _down, w=_WIDE, t=_SMALL)
define("v_cvt_scalef32_pk{n}_{t}_{w}", "{t}x{n} = {w}x{n} b32", _down, n="16 32", w=_WIDE, t=_SIXES)
define("v_cvt_scalef32_2xpk16_{t}_f32", "{t}x32 = f32x16 f32x16 b32", _down, t=_SIXES)


def _scaled_by_rows(
    choices: dict[int, tuple[int, int]], values: list[Vec], scales: Vec, *, scale_sel: int = 0
) -> list[Vec]:
    """Lanes l and l + 16 hold one row. Each takes its own byte of lane l's scales."""
    if scale_sel not in choices:
        raise EmuError(f"Of scale_sel, emu knows only {one_of(choices)} for this format.")
    lanes = range(scales.lanes)
    byte = constants(U32, (8 * choices[scale_sel][lane // 16 % 2] for lane in lanes))
    return _up(values, scales.shuffle(lane % 16 for lane in lanes) >> byte << 23)


for _count, _formats, _choices in (
    ("8", _BYTES, {0: (0, 0), 8: (0, 1)}),
    ("8", "fp4", {0: (0, 1), 2: (2, 3)}),
    ("16", _SIXES, {0: (0, 1), 2: (2, 3)}),
):
    _meaning = partial(_scaled_by_rows, _choices)
    define(
        "v_cvt_scale_pk{n}_{w}_{t}",
        "{w}x{n} = {t}x{n} b32",
        _meaning,
        n=_count,
        w=_WIDE,
        t=_formats,
    )
