"""Integer arithmetic. Results are exact here, so that `clamp` can saturate them."""

from operator import add, mul, sub

from emu_tests.amd.reference.formats import clip, ones, signed
from emu_tests.amd.reference.table import family

define = family("integer")
WORD = ones(32)


def subrev(a, b):
    return b - a


def mad(a, b, c):
    return a * b + c


def with_carry(function):
    def result(*sources):
        exact = function(*sources)
        return exact, not 0 <= exact <= WORD

    return result


for name, function in {"add": add, "sub": sub, "subrev": subrev}.items():
    define(f"v_{name}_{{t}} v_{name}_nc_{{t}}", "{t} = {t} {t}", function, t="u16 u32")
    define(f"v_{name}_co_u32", "u32 mask = u32 u32", with_carry(function))
for name, function in {"add": add, "sub": sub}.items():
    define(f"v_{name}_{{t}} v_{name}_nc_{{t}}", "{t} = {t} {t}", function, "keeps", t="i16 i32")
    define(f"v_{name}_nc_u64 s_{name}_nc_u64", "u64 = u64 u64", function)
    define(f"v_pk_{name}_{{t}}", "{t} = {t} {t}", function, "packed", t="u16 i16")
    define(f"s_{name}_u32 s_{name}_co_u32", "u32 bit@scc = u32 u32", with_carry(function))

# The carry in alone decides the carry out of these.
RIPPLES = [(a, b, c) for a in (0, 5, WORD - 5, WORD) for b in (a, WORD - a) for c in (0, 1)]
for names, scalar_names, function in (
    ("v_addc_co_u32 v_add_co_ci_u32", "s_addc_u32 s_add_co_ci_u32", lambda a, b, c: a + b + c),
    ("v_subb_co_u32 v_sub_co_ci_u32", "s_subb_u32 s_sub_co_ci_u32", lambda a, b, c: a - b - c),
    ("v_subbrev_co_u32 v_subrev_co_ci_u32", "", lambda a, b, c: b - a - c),
):
    define(names, "u32 mask = u32 u32 mask", with_carry(function), directed=RIPPLES)
    define(scalar_names, "u32 bit@scc = u32 u32 bit@scc", with_carry(function), directed=RIPPLES)

define("v_mul_{s}32_{s}24", "{s}32 = {s}24 {s}24", mul, s="u i")
define("v_mul_hi_{s}32_{s}24", "{s}32 = {s}24 {s}24", lambda a, b: a * b >> 32, s="u i")
define("v_mul_hi_{t} s_mul_hi_{t}", "{t} = {t} {t}", lambda a, b: a * b >> 32, t="u32 i32")
define("v_mul_lo_{t}", "{t} = {t} {t}", mul, t="u16 u32 i32")
define("s_mul_i32", "i32 = i32 i32", mul)
define("v_mul_u64 s_mul_u64", "u64 = u64 u64", mul)
define("v_pk_mul_lo_u16", "u16 = u16 u16", lambda a, b: a * b % 2**16, "packed")  # Even with clamp.
define("v_mad_{t}", "{t} = {t} {t} {t}", mad, "keeps", t="u16 i16 u32")
define("v_mad_legacy_{t}", "{t} = {t} {t} {t}", mad, t="u16 i16")
define("v_pk_mad_{t}", "{t} = {t} {t} {t}", mad, "packed", t="u16 i16")
define("v_mad_{s}32_{s}{n}", "{s}32 = {s}{n} {s}{n} {s}32", mad, s="u i", n="16 24")
define("v_mad_nc_{s}64_{s}32", "{s}64 = {s}32 {s}32 {s}64", mad, s="u i")
define(
    "v_mad_{s}64_{s}32 v_mad_co_{s}64_{s}32",
    "{s}64 mask = {s}32 {s}32 {s}64",
    lambda a, b, c: (a * b + c, ((a * b + c) >> 64) & 1),
    directed=[(a, b, sign * a * b) for a in (0, 3, -3) for b in (5, -5) for sign in (1, -1)],
    s="u i",
)

define("v_add3_u32", "u32 = u32 u32 u32", lambda a, b, c: a + b + c)
define("v_xad_u32", "u32 = u32 u32 u32", lambda a, b, c: (a ^ b) + c)
define("v_lshl_add_u32", "u32 = u32 u32 u32", lambda a, n, c: (a << (n % 32)) + c)
define("v_add_lshl_u32", "u32 = u32 u32 u32", lambda a, b, n: (a + b) << (n % 32))
define(
    "v_lshl_add_u64", "u64 = u64 u32 u64", lambda a, n, c: (a << (n % 8 if n % 8 < 5 else 0)) + c
)


def saturated_sum(a, b, line):
    return clip(a + b, line.result_format.low, line.result_format.high)


NARROW = "u16 i16 u32 i32"
for name, pick in {"min": min, "max": max}.items():

    def add_then(a, b, c, line, pick=pick):
        return pick(saturated_sum(a, b, line), c)

    define(f"v_{name}_{{t}}", "{t} = {t} {t}", pick, t=f"{NARROW} u64 i64")
    define(f"v_{name}3_{{t}}", "{t} = {t} {t} {t}", pick, "keeps", t=NARROW)
    define(f"v_add_{name}_{{t}}", "{t} = {t} {t} {t}", add_then, t=NARROW)
    define(f"v_pk_{name}_{{t}}", "{t} = {t} {t}", pick, "packed", t="u16 i16")
    define(f"v_pk_{name}3_{{t}}", "{t} = {t} {t} {t}", pick, "packed", t="u16 i16")
    define(f"v_pk_add_{name}_{{t}}", "{t} = {t} {t} {t}", add_then, "packed", t="u16 i16")
define("v_med3_{t}", "{t} = {t} {t} {t}", lambda *x: sorted(x)[1], "keeps", t=NARROW)
define("v_minmax_{t}", "{t} = {t} {t} {t}", lambda a, b, c: max(min(a, b), c), t=NARROW)
define("v_maxmin_{t}", "{t} = {t} {t} {t}", lambda a, b, c: min(max(a, b), c), t=NARROW)


def distance(a, b):
    return sum(abs(x - y) for x, y in zip(a, b, strict=True))


def masked_distance(a, b, c):
    return c + sum(abs(x - y) for x, y in zip(a, b, strict=True) if y)


def average(a, b, c):
    return [(x + y + (z & 1)) >> 1 for x, y, z in zip(a, b, c, strict=True)]


define("v_sad_u32", "u32 = u32 u32 u32", lambda a, b, c: abs(a - b) + c)
define("v_sad_u16", "u32 = u16x2 u16x2 u32", lambda a, b, c: distance(a, b) + c)
define("v_sad_u8", "u32 = u8x4 u8x4 u32", lambda a, b, c: distance(a, b) + c)
define("v_sad_hi_u8", "u32 = u8x4 u8x4 u32", lambda a, b, c: (distance(a, b) << 16) + c)
define("v_msad_u8", "u32 = u8x4 u8x4 u32", masked_distance)
for name, sums, function in (
    ("v_qsad_pk_u16_u8", "u16x4", lambda a, b, c: distance(a, b) + c),
    ("v_mqsad_pk_u16_u8", "u16x4", masked_distance),
    ("v_mqsad_u32_u8", "u32x4", masked_distance),
):
    define(
        name,
        f"{sums} = u8x8 u8x4 {sums}",
        lambda a, b, c, f=function: [f(a[n : n + 4], b, c[n]) for n in range(4)],
    )
define("v_lerp_u8", "u8x4 = u8x4 u8x4 u8x4", average)


def with_overflow(function):
    return lambda a, b: (function(a, b), function(a, b) != signed(function(a, b), 32))


define("s_add_i32 s_add_co_i32", "i32 bit@scc = i32 i32", with_overflow(add))
define("s_sub_i32 s_sub_co_i32", "i32 bit@scc = i32 i32", with_overflow(sub))
define("s_addk_i32 s_addk_co_i32", "i32 bit@scc = i32@0 i16#", with_overflow(add))
define("s_mulk_i32", "i32 = i32@0 i16#", mul)
for n in range(1, 5):
    shifted_sum = with_carry(lambda a, b, n=n: (a << n) + b)
    define(f"s_lshl{n}_add_u32", "u32 bit@scc = u32 u32", shifted_sum)
