"""Moves, logic, shifts, bit fields and bit counts."""

from operator import and_, invert, or_, xor

from emu_tests.amd.reference.formats import ones, signed
from emu_tests.amd.reference.table import family, same

define = family("bits")

define("v_mov_b{n}", "u{n} = u{n}", same, n="16 32 64")
define("s_mov_b{n}", "u{n} = u{n}", same, n="32 64")
define("v_accvgpr_{x}_b32", "u32 = u32", same, x="mov read write")
define("v_movrels_b32 s_movrels_b32", "u32 = u32", same, "moves_source")
define("v_movreld_b32 s_movreld_b32", "u32 = u32", same, "moves_result")
define("v_movrelsd_b32", "u32 = u32", same, "moves_source moves_result")
define("s_movrels_b64", "u64 = u64", same, "moves_source")
define("s_movreld_b64", "u64 = u64", same, "moves_result")
define("v_swap_b{n}", "u{n} u{n} = u{n}@0 u{n}@1", lambda a, b: (b, a), n="16 32")
define("v_cndmask_b{n}", "u{n} = u{n} u{n} mask", lambda a, b, m: b if m else a, n="16 32")
define("v_pack_b32_f16", "f16x2 = f16 f16", lambda a, b: [a, b], "writes_all")


def pick_words(a, b, line):
    first, second = line.flags("op_sel", 0)[:2]
    return [a[first], b[second]]


define("v_pk_mov_b32", "u32x2 = u32x2 u32x2", pick_words)

for name, function in {"and": and_, "or": or_, "xor": xor, "xnor": lambda a, b: ~(a ^ b)}.items():
    define(f"v_{name}_b{{n}}", "u{n} = u{n} u{n}", function, n="16 32")
define("v_not_b{n}", "u{n} = u{n}", invert, n="16 32")
for name, function in {
    "v_or3_b32": lambda a, b, c: a | b | c,
    "v_xor3_b32": lambda a, b, c: a ^ b ^ c,
    "v_and_or_b32": lambda a, b, c: (a & b) | c,
    "v_bfi_b32": lambda a, b, c: (a & b) | (~a & c),
    "v_lshl_or_b32": lambda a, n, c: (a << (n % 32)) | c,
    "v_alignbit_b32": lambda a, b, n: ((a << 32) | b) >> (n % 32),
    "v_alignbyte_b32": lambda a, b, n: ((a << 32) | b) >> (n % 4 * 8),
    "v_bfe_u32": lambda a, first, n: (a >> (first % 32)) & ones(n % 32),
}.items():
    define(name, "u32 = u32 u32 u32", function)


def truth_table(a, b, c=0, *, line):
    table, result = line.number("bitop3"), 0
    for row in range(8):
        if (table >> row) & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


define("v_bitop3_b{n}", "u{n} = u{n} u{n} u{n}", truth_table, "keeps", n="16 32")
define("v_bitop2_b32", "u32 = u32 u32", truth_table)


def left(n, a, line):
    return a << (n % line.result_format.bits)


def right(n, a, line):
    return a >> (n % line.result_format.bits)


for name, s, function in (
    ("lshlrev_b", "u", left),
    ("lshrrev_b", "u", right),
    ("ashrrev_i", "i", right),
):
    define(f"v_{name}{{n}}", "{s}{n} = u{n} {s}{n}", function, s=s, n="16 32")
    define(f"v_{name}64", "{s}64 = u32 {s}64", function, s=s)
    define(f"v_pk_{name}16", "{s}16 = u16 {s}16", function, "packed", s=s)


def permute(a, b, selectors):
    data = b + a
    signs = [255 * (data[n] >> 7) for n in (1, 3, 5, 7)]
    return [[*data, *signs, 0, 255][min(selector, 13)] for selector in selectors]


def next_random(a):
    return ((a << 1) & ones(32)) ^ (197 if a >> 31 else 0)


def signed_field(a, first, n):
    return signed(a >> (first % 32), n % 32) if n % 32 else 0


define("v_perm_b32", "u8x4 = u8x4 u8x4 u8x4", permute)
define("v_bfe_i32", "i32 = i32 u32 u32", signed_field)
define("v_bfm_b32 s_bfm_b32", "u32 = u32 u32", lambda n, first: ones(n % 32) << (first % 32))
define("s_bfm_b64", "u64 = u32 u32", lambda n, first: ones(n % 64) << (first % 64))
define("v_bcnt_u32_b32", "u32 = u32 u32", lambda a, b: a.bit_count() + b)
define("v_prng_b32", "u32 = u32", next_random)


def on_digits(function, bits):
    """The function gets the source's binary digits, highest first."""
    return lambda a: function(f"{a:0{bits}b}")


for function, narrow, wide in (
    (
        lambda digits: digits.find("1"),
        "v_ffbh_u32 v_clz_i32_u32 s_flbit_i32_b32 s_clz_i32_u32",
        "s_flbit_i32_b64 s_clz_i32_u64",
    ),
    (
        lambda digits: digits[::-1].find("1"),
        "v_ffbl_b32 v_ctz_i32_b32 s_ff1_i32_b32 s_ctz_i32_b32",
        "s_ff1_i32_b64 s_ctz_i32_b64",
    ),
    (
        lambda digits: digits.find("0" if digits[0] == "1" else "1"),
        "v_ffbh_i32 v_cls_i32 s_flbit_i32 s_cls_i32",
        "s_flbit_i32_i64 s_cls_i32_i64",
    ),
    (lambda digits: digits[::-1].find("0"), "s_ff0_i32_b32", "s_ff0_i32_b64"),
):
    define(narrow, "i32 = u32", on_digits(function, 32))
    define(wide, "i32 = u64", on_digits(function, 64))
define("v_bfrev_b32 s_brev_b32", "u32 = u32", on_digits(lambda digits: int(digits[::-1], 2), 32))
define("s_brev_b64", "u64 = u64", on_digits(lambda digits: int(digits[::-1], 2), 64))
