"""Integer arithmetic."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add as plus

from emu.amd.opcodes.table import define, opcode, packed
from emu.jit.vector import U32, U64, Vec, intrinsic, maximum, minimum, saturating_add, where
from emu.simt.numbers import saturated

_NARROW = "u16 i16 u32 i32"


@opcode("v_add_{t} v_add_nc_{t}", "{t} = {t} {t}", t="u16 u32 i32")
@opcode("v_add_i16 v_add_nc_i16", "i16 = i16 i16", "keeps")
@opcode("v_add_nc_u64 s_add_nc_u64", "u64 = u64 u64")
def add(a: Vec, b: Vec, *, clamp: bool = False) -> Vec:
    return saturating_add(a, b) if clamp else a + b


@opcode("v_sub_{t} v_sub_nc_{t}", "{t} = {t} {t}", t="u16 u32 i32")
@opcode("v_sub_i16 v_sub_nc_i16", "i16 = i16 i16", "keeps")
@opcode("v_sub_nc_u64 s_sub_nc_u64", "u64 = u64 u64")
def subtract(a: Vec, b: Vec, *, clamp: bool = False) -> Vec:
    return intrinsic("ssub.sat" if a.type.kind == "i" else "usub.sat", a, b) if clamp else a - b


@opcode("v_subrev_{t} v_subrev_nc_{t}", "{t} = {t} {t}", t="u16 u32")
def subtract_reversed(a: Vec, b: Vec, *, clamp: bool = False) -> Vec:
    return subtract(b, a, clamp=clamp)


@opcode("v_add_co_u32", "u32 mask = u32 u32")
@opcode("v_addc_co_u32 v_add_co_ci_u32", "u32 mask = u32 u32 mask")
@opcode("s_add_u32 s_add_co_u32", "u32 u1@scc = u32 u32")
@opcode("s_addc_u32 s_add_co_ci_u32", "u32 u1@scc = u32 u32 u1@scc")
def add_with_carry(
    a: Vec, b: Vec, carry: Vec | None = None, *, clamp: bool = False
) -> tuple[Vec, Vec]:
    total = a + b
    out = total < a
    if carry is not None:
        total, out = total + carry.to(U32), out | (carry & (total == 2**32 - 1))
    return where(out, 2**32 - 1, total) if clamp else total, out


@opcode("v_sub_co_u32", "u32 mask = u32 u32")
@opcode("v_subb_co_u32 v_sub_co_ci_u32", "u32 mask = u32 u32 mask")
@opcode("s_sub_u32 s_sub_co_u32", "u32 u1@scc = u32 u32")
@opcode("s_subb_u32 s_sub_co_ci_u32", "u32 u1@scc = u32 u32 u1@scc")
def subtract_with_borrow(
    a: Vec, b: Vec, borrow: Vec | None = None, *, clamp: bool = False
) -> tuple[Vec, Vec]:
    rest, out = a - b, a < b
    if borrow is not None:
        rest, out = rest - borrow.to(U32), out | (borrow & (a == b))
    return where(out, 0, rest) if clamp else rest, out


@opcode("v_subrev_co_u32", "u32 mask = u32 u32")
@opcode("v_subbrev_co_u32 v_subrev_co_ci_u32", "u32 mask = u32 u32 mask")
def reversed_with_borrow(
    a: Vec, b: Vec, borrow: Vec | None = None, *, clamp: bool = False
) -> tuple[Vec, Vec]:
    return subtract_with_borrow(b, a, borrow, clamp=clamp)


define("v_mul_lo_u32 v_mul_lo_i32 s_mul_i32", "u32 = u32 u32", lambda a, b: a * b)
define("v_mul_u64 s_mul_u64", "u64 = u64 u64", lambda a, b: a * b)
define("v_mul_lo_u16", "u16 = u16 u16", lambda a, b, *, clamp=False: a * b)  # It never saturates.


@opcode("v_mul_{s}32_{s}24", "{s}32 = {s}24 {s}24", s="u i")
def multiply(a: Vec, b: Vec, *, clamp: bool = False) -> Vec:
    return saturated(a.widened * b.widened, a.type) if clamp else a * b


@opcode("v_mul_hi_{s}32 s_mul_hi_{s}32", "{s}32 = {s}32 {s}32", s="u i")
@opcode("v_mul_hi_{s}32_{s}24", "{s}32 = {s}24 {s}24", s="u i")
def multiply_high(a: Vec, b: Vec) -> Vec:
    return (a.widened * b.widened) >> 32


@opcode("v_mad_{t}", "{t} = {t} {t} {t}", t="u16 i16")
@opcode("v_mad_legacy_{t}", "{t} = {t} {t} {t}", "clears", t="u16 i16")
@opcode("v_mad_{s}32_{s}{n}", "{s}32 = {s}{n} {s}{n} {s}32", s="u i", n="16 24")
@opcode("v_mad_u32", "u32 = u32 u32 u32")
def multiply_add(a: Vec, b: Vec, c: Vec, *, clamp: bool = False) -> Vec:
    total = c.widened if clamp else c
    total += a.to(total.type) * b.to(total.type)
    return saturated(total, c.type) if clamp else total


@opcode("v_mad_{s}64_{s}32 v_mad_co_{s}64_{s}32", "{s}64 mask = {s}32 {s}32 {s}64", s="u i")
def multiply_add_wide(a: Vec, b: Vec, c: Vec, *, clamp: bool = False) -> tuple[Vec, Vec]:
    """The mask is bit 64 of the exact sum."""
    product = a.widened * b.widened
    carry = (product + c).view(U64) < c.view(U64)
    if c.type.kind == "i":
        carry ^= (product ^ c) < 0
    return add(product, c, clamp=clamp), carry


@opcode("v_mad_nc_{s}64_{s}32", "{s}64 = {s}32 {s}32 {s}64", s="u i")
def multiply_add_wide_without_carry(a: Vec, b: Vec, c: Vec, *, clamp: bool = False) -> Vec:
    return add(a.widened * b.widened, c, clamp=clamp)


@opcode("v_lshl_add_u64", "u64 = u64 u32 u64")
def shift_and_add(a: Vec, count: Vec, c: Vec) -> Vec:
    """Three bits count, and 5 to 7 act as 0. A table in a word is cheapest for a constant count."""
    return (a << ((U32(0o43210) >> (3 * (count & 7))) & 7).to(U64)) + c


define("v_add3_u32", "u32 = u32 u32 u32", lambda a, b, c: a + b + c)
define("v_xad_u32", "u32 = u32 u32 u32", lambda a, b, c: (a ^ b) + c)
define("v_lshl_add_u32", "u32 = u32 u5 u32", lambda a, n, c: (a << n.to(U32)) + c)
define("v_add_lshl_u32", "u32 = u32 u32 u5", lambda a, b, n: (a + b) << n.to(U32))

define("v_min_{t}", "{t} = {t} {t}", minimum, t=f"{_NARROW} u64 i64")
define("v_max_{t}", "{t} = {t} {t}", lambda a, b: maximum(a, b), t=f"{_NARROW} u64 i64")
_OF_THREE: dict[str, Callable[[Vec, Vec, Vec], Vec]] = {
    "min3": lambda a, b, c: minimum(minimum(a, b), c),
    "max3": lambda a, b, c: maximum(a, b, c),
    "med3": lambda a, b, c: maximum(minimum(a, b), minimum(maximum(a, b), c)),
    "minmax": lambda a, b, c: maximum(minimum(a, b), c),
    "maxmin": lambda a, b, c: minimum(maximum(a, b), c),
    "add_min": lambda a, b, c: minimum(saturating_add(a, b), c),
    "add_max": lambda a, b, c: maximum(saturating_add(a, b), c),
}
for _name, _semantics in _OF_THREE.items():
    define(f"v_{_name}_{{t}}", "{t} = {t} {t} {t}", _semantics, t=_NARROW)

packed(
    "v_pk_{op}_{t}", "v_{op}_{t}", op="add sub mad min max min3 max3 add_min add_max", t="u16 i16"
)
packed("v_pk_mul_lo_u16", "v_mul_lo_u16")


def _distance(a: Vec, b: Vec) -> Vec:
    return (maximum(a, b) - minimum(a, b)).to(U32)


@opcode("v_sad_u8", "u32 = u8x4 u8x4 u32")
@opcode("v_sad_u16", "u32 = u16x2 u16x2 u32")
@opcode("v_sad_u32", "u32 = u32x1 u32x1 u32")
def sad(a: list[Vec], b: list[Vec], c: Vec, *, clamp: bool = False) -> Vec:
    return add(reduce(plus, map(_distance, a, b)), c, clamp=clamp)


@opcode("v_sad_hi_u8", "u32 = u8x4 u8x4 u32")
def sad_high(a: list[Vec], b: list[Vec], c: Vec, *, clamp: bool = False) -> Vec:
    return add(reduce(plus, map(_distance, a, b)) << 16, c, clamp=clamp)


@opcode("v_msad_u8", "u32 = u8x4 u8x4 u32")
def masked_sad(a: list[Vec], b: list[Vec], c: Vec, *, clamp: bool = False) -> Vec:
    terms = (where(y == 0, 0, _distance(x, y)) for x, y in zip(a, b, strict=True))
    return add(reduce(plus, terms), c, clamp=clamp)


def _of_four_windows(
    distance: Callable[..., Vec],
    a: list[Vec],
    b: list[Vec],
    sums: list[Vec],
    *,
    clamp: bool = False,
) -> list[Vec]:
    totals = (distance(a[first : first + 4], b, U32(0)) for first in range(4))
    return [add(x.to(c.type), c, clamp=clamp) for x, c in zip(totals, sums, strict=True)]


define("v_qsad_pk_u16_u8", "u16x4 = u8x8 u8x4 u16x4", partial(_of_four_windows, sad))
define("v_mqsad_pk_u16_u8", "u16x4 = u8x8 u8x4 u16x4", partial(_of_four_windows, masked_sad))
define("v_mqsad_u32_u8", "u32x4 = u8x8 u8x4 u32x4", partial(_of_four_windows, masked_sad))


@opcode("v_lerp_u8", "u8x4 = u8x4 u8x4 u8x4")
def average(a: list[Vec], b: list[Vec], up: list[Vec]) -> list[Vec]:
    return [
        (x.widened + y.widened + (z & 1).widened) >> 1 for x, y, z in zip(a, b, up, strict=True)
    ]
