"""Scalar opcodes that have no vector form, most of which set or read SCC."""

from collections.abc import Callable
from functools import partial

from emu.amd.opcodes.bits import LOGIC, extract, popcount, shift_left, shift_right
from emu.amd.opcodes.table import define, opcode, same
from emu.jit.vector import BOOL, I32, U64, Vec, interleave, where

_BOTH = "b32 b64"


def _flagging(semantics: Callable[..., Vec]) -> Callable[..., tuple[Vec, Vec]]:
    """SCC says whether the result is other than 0."""

    def flagged(*sources: Vec) -> tuple[Vec, Vec]:
        result = semantics(*sources)
        return result, result != 0

    return flagged


def _changing_exec(
    logic: Callable[[Vec, Vec], Vec], save: bool, a: Vec, old: Vec
) -> tuple[Vec, ...]:
    new = logic(a, old)
    return old if save else new, new, new != 0


for _names, _logic in LOGIC.items():
    for _suffix in ("", "_saveexec", "_wrexec"):
        _spellings = " ".join(f"s_{name}{_suffix}_{{t}}" for name in _names.split())
        if _suffix == "_saveexec" or (_suffix and "andn" in _names):
            _semantics = partial(_changing_exec, _logic, _suffix == "_saveexec")
            define(_spellings, "{t} {t}@exec u1@scc = {t} {t}@exec", _semantics, t=_BOTH)
        elif not _suffix and "not0" not in _names:
            define(_spellings, "{t} u1@scc = {t} {t}", _flagging(_logic), t=_BOTH)

define("s_not_{t}", "{t} u1@scc = {t}", _flagging(lambda a: ~a), t=_BOTH)
define("s_lshl_{t}", "{t} u1@scc = {t} u32", _flagging(shift_left), t=_BOTH)
define("s_lshr_{t}", "{t} u1@scc = {t} u32", _flagging(shift_right), t=_BOTH)
define("s_ashr_{t}", "{t} u1@scc = {t} u32", _flagging(shift_right), t="i32 i64")
define("s_bcnt1_i32_{t}", "u32 u1@scc = {t}", _flagging(popcount), t=_BOTH)
define("s_bcnt0_i32_{t}", "u32 u1@scc = {t}", _flagging(lambda a: popcount(~a)), t=_BOTH)
define("s_abs_i32", "i32 u1@scc = i32", _flagging(abs))
define("s_absdiff_i32", "i32 u1@scc = i32 i32", _flagging(lambda a, b: abs(a - b)))
define("s_min_{t}", "{t} u1@scc = {t} {t}", lambda a, b: (where(a < b, a, b), a < b), t="u32 i32")
define("s_max_{t}", "{t} u1@scc = {t} {t}", lambda a, b: (where(a < b, b, a), a >= b), t="u32 i32")

define("s_cselect_{t}", "{t} = {t} {t} u1@scc", lambda a, b, scc: where(scc, a, b), t=_BOTH)
define("s_cmov_{t}", "{t} = {t} {t}@0 u1@scc", lambda a, b, scc: where(scc, a, b), t=_BOTH)
define("s_cmovk_i32", "i32 = i16 i32@0 u1@scc", lambda k, b, scc: where(scc, k.to(I32), b))
define("s_movk_i32 s_sext_i32_i16 v_cvt_i32_i16", "i32 = i16", same)
define("s_sext_i32_i8", "i32 = i8", same)
define("s_mulk_i32", "i32 = i16 i32@0", lambda k, a: k.to(I32) * a)

define("s_bitset0_{t}", "{t} = u32 {t}@0", lambda n, a: a & ~shift_left(a.type(1), n), t=_BOTH)
define("s_bitset1_{t}", "{t} = u32 {t}@0", lambda n, a: a | shift_left(a.type(1), n), t=_BOTH)
define("s_bitcmp0_{t}", "u1@scc = {t} u32", lambda a, n: (shift_right(a, n) & 1) == 0, t=_BOTH)
define("s_bitcmp1_{t}", "u1@scc = {t} u32", lambda a, n: (shift_right(a, n) & 1) != 0, t=_BOTH)
define("s_bitreplicate_b64_b32", "b64 = b32", lambda a: interleave([a.view(BOOL)] * 2).view(U64))
define("s_pack_ll_b32_b16", "b16x2 = b16x2 b16x2", lambda a, b: [a[0], b[0]])
define("s_pack_lh_b32_b16", "b16x2 = b16x2 b16x2", lambda a, b: [a[0], b[1]])
define("s_pack_hl_b32_b16", "b16x2 = b16x2 b16x2", lambda a, b: [a[1], b[0]])
define("s_pack_hh_b32_b16", "b16x2 = b16x2 b16x2", lambda a, b: [a[1], b[1]])


@opcode("s_add_i32 s_add_co_i32", "i32 u1@scc = i32 i32")
@opcode("s_addk_i32 s_addk_co_i32", "i32 u1@scc = i16 i32@0")
def add_with_overflow(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    total = a.to(I32) + b
    return total, ((total ^ a.to(I32)) & (total ^ b)) < 0


@opcode("s_sub_i32 s_sub_co_i32", "i32 u1@scc = i32 i32")
def subtract_with_overflow(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    return a - b, ((a ^ b) & (a ^ (a - b))) < 0


def _shift_and_add(count: int, a: Vec, b: Vec) -> tuple[Vec, Vec]:
    total = (a.to(U64) << count) + b.to(U64)
    return total, (total >> 32) != 0


for _count in range(1, 5):
    define(f"s_lshl{_count}_add_u32", "u32 u1@scc = u32 u32", partial(_shift_and_add, _count))


@opcode("s_bfe_{t}", "{t} u1@scc = {t} u32", t="u32 i32 u64 i64")
@_flagging
def extract_field(x: Vec, field: Vec) -> Vec:
    width = (field >> 16) & 127
    return where(width < x.type.bits, extract(x, field, width), shift_right(x, field))


def _live_quads(x: Vec) -> Vec:
    nibbles = x | (x >> 1)
    return (nibbles | (nibbles >> 2)).view(BOOL)[::4]


@opcode("s_quadmask_{t}", "{t} u1@scc = {t}", t=_BOTH)
@_flagging
def quad_mask(x: Vec) -> Vec:
    return _live_quads(x).packed.to(x.type)


@opcode("s_wqm_{t}", "{t} u1@scc = {t}", t=_BOTH)
@_flagging
def whole_quads(x: Vec) -> Vec:
    return interleave([_live_quads(x)] * 4).packed
