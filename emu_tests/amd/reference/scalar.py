"""What only the scalar unit has, with its effects on SCC and EXEC."""

from emu_tests.amd.reference.formats import ones, signed
from emu_tests.amd.reference.table import family, same

define = family("scalar")

LOGIC = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "andn2 and_not1": lambda a, b: a & ~b,
    "orn2 or_not1": lambda a, b: a | ~b,
    "andn1 and_not0": lambda a, b: ~a & b,
    "orn1 or_not0": lambda a, b: ~a | b,
}


def define_nonzero(names, result, sources, function, bits, **more):
    """SCC says whether the result is not zero."""

    def both(*values):
        return function(*values), function(*values) & ones(bits) != 0

    define(names, f"{result} bit@scc = {sources}", both, **more)


def define_logic(names, function, bits):
    def save(a, old):
        return old, function(a, old), function(a, old) & ones(bits) != 0

    def write(a, old):
        return function(a, old), *save(a, old)[1:]

    t = f"u{bits}"
    on_exec = f"{t} {t}@exec bit@scc = {t} {t}@exec"
    define(f"s_{{x}}_saveexec_b{bits}", on_exec, save, x=names)
    if names.startswith("andn"):
        define(f"s_{{x}}_wrexec_b{bits}", on_exec, write, x=names)
    if "not0" not in names:
        define_nonzero(f"s_{{x}}_b{bits}", t, f"{t} {t}", function, bits, x=names)


def define_width(bits):
    def field(a, control):
        return (a >> (control[0] % bits)) & ones(control[1] % 128)

    def signed_field(a, control):
        return signed(field(a, control), control[1] % 128) if control[1] % 128 else 0

    def quads(a):
        return [(a >> n) & 15 != 0 for n in range(0, bits, 4)]

    u, i = f"u{bits}", f"i{bits}"
    for names, function in LOGIC.items():
        define_logic(names, function, bits)
    for name, result, sources, function in (
        ("not_b", u, u, lambda a: ~a),
        ("lshl_b", u, f"{u} u32", lambda a, n: a << (n % bits)),
        ("lshr_b", u, f"{u} u32", lambda a, n: a >> (n % bits)),
        ("ashr_i", i, f"{i} u32", lambda a, n: a >> (n % bits)),
        ("bcnt1_i32_b", "i32", u, int.bit_count),
        ("bcnt0_i32_b", "i32", u, lambda a: bits - a.bit_count()),
        ("bfe_u", u, f"{u} u16x2", field),
        ("bfe_i", i, f"{i} u16x2", signed_field),
        ("quadmask_b", u, u, lambda a: sum(x << n for n, x in enumerate(quads(a)))),
        ("wqm_b", u, u, lambda a: sum(15 * x << (4 * n) for n, x in enumerate(quads(a)))),
    ):
        define_nonzero(f"s_{name}{bits}", result, sources, function, bits)
    define(f"s_cselect_b{bits}", f"{u} = {u} {u} bit@scc", select)
    define(f"s_cmov_b{bits}", f"{u} = {u} {u}@0 bit@scc", select)
    define(f"s_bitset0_b{bits}", f"{u} = u32 {u}@0", lambda n, a: a & ~(1 << (n % bits)))
    define(f"s_bitset1_b{bits}", f"{u} = u32 {u}@0", lambda n, a: a | (1 << (n % bits)))
    define(f"s_bitcmp0_b{bits}", f"bit@scc = {u} u32", lambda a, n: (~a >> (n % bits)) & 1)
    define(f"s_bitcmp1_b{bits}", f"bit@scc = {u} u32", lambda a, n: (a >> (n % bits)) & 1)


def select(a, b, scc):
    return a if scc else b


def replicate(a):
    return int("".join(2 * digit for digit in f"{a:b}"), 2)


define_width(32)
define_width(64)
define_nonzero("s_abs_i32", "i32", "i32", abs, 32)
define_nonzero("s_absdiff_i32", "i32", "i32 i32", lambda a, b: abs(signed(a - b, 32)), 32)
define("s_min_{t}", "{t} bit@scc = {t} {t}", lambda a, b: (min(a, b), a < b), t="u32 i32")
define("s_max_{t}", "{t} bit@scc = {t} {t}", lambda a, b: (max(a, b), a >= b), t="u32 i32")
define("s_movk_i32", "i32 = i16#", same)
define("s_cmovk_i32", "i32 = i16# i32@0 bit@scc", select)
define("s_sext_i32_{t}", "i32 = {t}", same, t="i8 i16")
define("s_bitreplicate_b64_b32", "u64 = u32", replicate)
define("s_pack_ll_b32_b16", "u16x2 = u16x2 u16x2", lambda a, b: [a[0], b[0]])
define("s_pack_lh_b32_b16", "u16x2 = u16x2 u16x2", lambda a, b: [a[0], b[1]])
define("s_pack_hl_b32_b16", "u16x2 = u16x2 u16x2", lambda a, b: [a[1], b[0]])
define("s_pack_hh_b32_b16", "u16x2 = u16x2 u16x2", lambda a, b: [a[1], b[1]])
