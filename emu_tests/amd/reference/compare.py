"""Comparisons. Each is the set of outcomes for which it holds: less, equal, greater or unordered."""

from emu_tests.amd.reference.formats import FORMATS
from emu_tests.amd.reference.table import family

define = family("compare")

ORDERED = {"f": "", "lt": "<", "eq": "=", "le": "<=", "gt": ">", "lg": "<>", "ge": ">="}
INTEGER = ORDERED | {"ne": "<>", "t": "<=>", "tru": "<=>"}
FLOAT = ORDERED | {
    "o": "<=>", "u": "?", "nge": "<?", "nlg": "=?", "ngt": "<=?", "nle": ">?", "neq": "<>?",
    "nlt": ">=?", "t": "<=>?", "tru": "<=>?",
}  # fmt: skip


def holds(outcomes):
    return lambda a, b: ("<" if a < b else ">" if a > b else "=" if a == b else "?") in outcomes


def define_vector(name, sources, function, **choices):
    define(f"v_cmp_{name}", f"mask = {sources}", function, **choices)
    define(f"v_cmpx_{name}", f"mask@exec = {sources}", function, **choices)


def in_class(number_format):
    def test(code, classes):
        magnitude = code & ~number_format.sign
        if magnitude > number_format.infinity:
            return (classes >> (magnitude >= number_format.nan)) & 1
        rank = sum(magnitude >= x for x in (1, number_format.min_normal, number_format.infinity))
        return (classes >> (5 - rank if code & number_format.sign else 6 + rank)) & 1

    return test


def class_inputs(number_format):
    infinity, nan, normal = number_format.infinity, number_format.nan, number_format.min_normal
    codes = 0, 1, normal - 1, normal, infinity - 1, infinity, infinity + 1, nan - 1, nan
    return [(x | s, 1 << n) for x in codes for s in (0, number_format.sign) for n in range(10)]


for name, outcomes in INTEGER.items():
    define_vector(f"{name}_{{t}}", "{t} {t}", holds(outcomes), t="u16 i16 u32 i32 u64 i64")
    define(f"s_cmp_{name}_{{t}}", "bit@scc = {t} {t}", holds(outcomes), t="u32 i32 u64")
    define(f"s_cmpk_{name}_{{s}}32", "bit@scc = {s}32 {s}16#", holds(outcomes), s="u i")
for name, outcomes in FLOAT.items():
    define_vector(f"{name}_{{t}}", "{t} {t}", holds(outcomes), t="f16 f32 f64")
    define(f"s_cmp_{name}_{{t}}", "bit@scc = {t} {t}", holds(outcomes), t="f16 f32")
for bits, sources in {16: "u16 u16", 32: "u32 u32", 64: "u64 u32"}.items():
    tested = FORMATS[f"f{bits}"]
    define_vector(f"class_f{bits}", sources, in_class(tested), directed=class_inputs(tested))
