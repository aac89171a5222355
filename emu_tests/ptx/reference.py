"""What each ALU instruction gives, from the PTX manual, in Python's integers and fractions.

A case's function takes one thread's sources as codes, and gives its result's code or a tuple of them.
None stands for a result that is left open. Cases that read across lanes take whole warps instead.
"""

# ruff: noqa: E731
import math
import operator
from fractions import Fraction
from functools import cache, partial, reduce
from itertools import product
from typing import NamedTuple

INTEGERS = ["s16", "u16", "s32", "u32", "s64", "u64"]
BITS = ["b16", "b32", "b64"]
HALVES = ["f16", "f16x2", "bf16", "bf16x2"]
DIRECTIONS = ["rn", "rz", "rm", "rp"]
# The bits of the exponent and of the fraction.
FORMATS = {"f16": (5, 10), "bf16": (8, 7), "tf32": (8, 10), "f32": (8, 23), "f64": (11, 52)}
FORMATS |= {"e4m3": (4, 3), "e5m2": (5, 2)}
ORDERS = {x: getattr(operator, x) for x in ("eq", "ne", "lt", "le", "gt", "ge")}
LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


class Case(NamedTuple):
    """`signature` is such as "b32 pred = b32 count". Codes may be `slack` apart."""

    mnemonic: str
    signature: str
    function: object
    slack: int = 0
    by_warp: bool = False


@cache
def width(type):
    name, _, length = type.partition("x")
    if name in FORMATS:
        return (32 if name == "tf32" else 1 + sum(FORMATS[name])) * int(length or 1)
    return int(name[1:]) * int(length or 1) if name[1].isdigit() else 1 if name == "pred" else 32


def number(code, type):
    code %= 2 ** width(type)
    return code - 2 ** width(type) if type[0] == "s" and code >> (width(type) - 1) else code


def clamp(x, type):
    low = -(2 ** (width(type) - 1)) if type[0] == "s" else 0
    return min(max(x, low), low + 2 ** width(type) - 1)


def spellings(*parts):
    """Every mnemonic with one choice from each list, and its set of qualifiers."""
    for words in product(*([x] if isinstance(x, str) else x for x in parts)):
        yield ".".join(filter(None, words)), set(words[1:])


def on_pairs(function, source, result):
    """Applied to each half, if `source` is a pair."""
    if "x" not in source:
        return function
    size, out = width(source) // 2, width(result) // 2
    return lambda *codes: sum(
        function(*((x >> (size * n)) % 2**size for x in codes)) % 2**out << (out * n)
        for n in (0, 1)
    )


def whole(mnemonic, signature, function):
    """`function` takes numbers, where a case's takes codes."""
    types = signature.split("=")[1].split()
    each = [x.removesuffix("x2") for x in types]
    numbers = lambda *codes: function(*map(number, codes, each))
    return Case(mnemonic, signature, on_pairs(numbers, types[0], types[0]))


def _quotient(a, b):
    return int(Fraction(a, b)) if b else -1


def _bit_field(t, a, first, length):
    first, length, top = first & 255, length & 255, width(t) - 1
    sign = (a >> min(first + length - 1, top)) & 1 if t[0] == "s" and length else 0
    bits = ((a >> (first + n)) & 1 if n < length and first + n <= top else sign for n in range(64))
    return sum(x << n for n, x in enumerate(bits))


def _insert(a, b, first, length):
    mask = (2 ** (length & 255) - 1) << (first & 255)
    return (b & ~mask) | ((a << (first & 255)) & mask)


def _nth_bit(mask, base, offset):
    places = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
    found, skipped = [x for x in places if (mask >> x) & 1], max(abs(offset) - 1, 0)
    return found[skipped] if skipped < len(found) else -1


def _permute(mode, a, b, c):
    given, result = (a | (b << 32)).to_bytes(8, "little"), 0
    for n in range(4):
        own, s = (c >> (4 * n)) & 15, c & 3
        index = {"f4e": s + n, "b4e": (s - n) % 8, "rc8": s, "ecl": max(s, n), "ecr": min(s, n)}
        byte = given[(index | {"rc16": 2 * (s & 1) + n % 2, "": own & 7})[mode]]
        result |= ((byte >> 7) * 255 if own & 8 and not mode else byte) << (8 * n)
    return result


def _lookup(a, b, c, table):
    rows = (4 * ((a >> n) & 1) + 2 * ((b >> n) & 1) + ((c >> n) & 1) for n in range(32))
    return sum(((table >> row) & 1) << n for n, row in enumerate(rows))


def _dot(kinds, size, first, a, b, c):
    x, y = kinds
    return c + sum(
        number(a >> (size * n), f"{x}{size}") * number(b >> (8 * (first + n)), f"{y}8")
        for n in range(32 // size)
    )


def _multiplications(t):
    n, wide = width(t), f"{t[0]}{2 * width(t)}"
    products = {"mul.lo": operator.mul, "mul.hi": lambda a, b: (a * b) >> n}
    if n < 64:
        products["mul.wide"] = operator.mul
    if n == 32:
        short = lambda a, b: number(a, f"{t[0]}24") * number(b, f"{t[0]}24")
        products |= {"mul24.lo": short, "mul24.hi": lambda a, b: short(a, b) >> 16}
    for name, f in products.items():
        r, mad = wide if "wide" in name else t, name.replace("mul", "mad")
        yield whole(f"{name}.{t}", f"{r} = {t} {t}", f)
        yield whole(f"{mad}.{t}", f"{r} = {t} {t} {r}", lambda a, b, c, f=f: f(a, b) + c)
        if t == "s32" and "hi" in name:
            saturating = lambda a, b, c, f=f: clamp(number(f(a, b), t) + c, t)
            yield whole(f"{mad}.sat.{t}", f"{t} = {t} {t} {t}", saturating)


def _with_carry(name, t, cc, *codes):
    """The flag comes and goes as a last operand. A device's is the opposite of a borrow."""
    *codes, flag = codes
    top, comes_in = 2 ** width(t), name[3:4] == "c"
    if name.startswith("sub"):
        total = codes[0] - codes[1] - (comes_in and not flag)
        return total, total >= 0 if cc else flag
    if name.startswith("mad"):
        both = number(codes[0], t) * number(codes[1], t)
        codes = (both // top if "hi" in name else both) % top, codes[2]
    total = sum(codes) + (comes_in and flag)
    return total, total >= top if cc else flag


def _of_integers(t):
    n, one, two = width(t), f"{t} = {t}", f"{t} = {t} {t}"
    binary = {"add": operator.add, "sub": operator.sub, "min": min, "max": max, "div": _quotient}
    for name, f in (binary | {"rem": lambda a, b: a - b * _quotient(a, b) if b else -1}).items():
        yield whole(f"{name}.{t}", two, f)
        if n == 16 and name in ("add", "min", "max"):
            yield whole(f"{name}.{t}x2", two.replace(t, f"{t}x2"), f)
        if t == "s32" and name in ("add", "sub"):
            yield whole(f"{name}.sat.{t}", two, lambda a, b, f=f: clamp(f(a, b), t))
        if t in ("s16", "s32") and name in ("min", "max"):
            r = "s16x2" if n == 16 else t
            yield whole(f"{name}.relu.{r}", two.replace(t, r), lambda a, b, f=f: max(f(a, b), 0))
    yield from _multiplications(t)
    yield whole(f"sad.{t}", f"{two} {t}", lambda a, b, c: abs(a - b) + c)
    yield whole(f"shr.{t}", f"{one} count", lambda a, b: a >> min(b, 64))
    if t[0] == "s":
        yield whole(f"abs.{t}", one, abs)
        yield whole(f"neg.{t}", one, operator.neg)
    if n == 16:
        return
    top = lambda a: max(a, ~a).bit_length() - 1
    yield whole(f"bfind.{t}", f"u32 = {t}", top)
    yield whole(f"bfind.shiftamt.{t}", f"u32 = {t}", lambda a: -1 if top(a) < 0 else n - 1 - top(a))
    yield whole(f"bfe.{t}", f"{one} count count", partial(_bit_field, t))
    for name in ("add", "sub", "mad.lo", "mad.hi", "addc", "subc", "madc.lo", "madc.hi"):
        for cc in ("", ".cc") if "c" in name else (".cc",):
            signature = f"{t} carry = {f'{t} ' * (2 + ('mad' in name))} carry"
            yield Case(f"{name}{cc}.{t}", signature, partial(_with_carry, name, t, cc))


def _of_bits(t):
    n, one = width(t), f"{t} = {t}"
    for name, f in LOGIC.items():
        yield Case(f"{name}.{t}", f"{one} {t}", f)
    yield Case(f"not.{t}", one, operator.invert)
    if n > 1:
        yield Case(f"cnot.{t}", one, operator.not_)
        yield Case(f"shl.{t}", f"{one} count", lambda a, b: a << min(b, 64))
        yield Case(f"shr.{t}", f"{one} count", lambda a, b: a >> min(b, 64))
    if n > 16:
        yield Case(f"popc.{t}", f"u32 = {t}", int.bit_count)
        yield Case(f"clz.{t}", f"u32 = {t}", lambda a: n - a.bit_length())
        yield Case(f"brev.{t}", one, lambda a: int(f"{a:0{n}b}"[::-1], 2))
        yield Case(f"bfi.{t}", f"{one} {t} count count", _insert)


def _of_counts(mode):
    count = (lambda x: min(x, 32)) if mode == "clamp" else (lambda x: x % 32)
    funnel = "b32 = b32 b32 count"
    yield Case(f"shf.l.{mode}.b32", funnel, lambda a, b, c: ((b << 32) | a) << count(c) >> 32)
    yield Case(f"shf.r.{mode}.b32", funnel, lambda a, b, c: ((b << 32) | a) >> count(c))
    yield Case(f"bmsk.{mode}.b32", "b32 = count count", lambda a, b: 2 ** count(b) - 1 << count(a))
    for kind in "su":
        extended = lambda a, b, kind=kind: number(a, f"{kind}{count(b)}") if count(b) else 0
        yield Case(f"szext.{mode}.{kind}32", "b32 = b32 count", extended)


def integer_cases():
    for t in INTEGERS:
        yield from _of_integers(t)
    for t in ["pred", *BITS]:
        yield from _of_bits(t)
    for mode in ("clamp", "wrap"):
        yield from _of_counts(mode)
    three = "b32 = b32 b32 b32"
    for mode in ("", "f4e", "b4e", "rc8", "ecl", "ecr", "rc16"):
        yield Case(f"prmt.b32.{mode}".rstrip("."), three, partial(_permute, mode))
    for x, y in product("su", repeat=2):
        for name, size, first in (("dp4a", 8, 0), ("dp2a.lo", 16, 0), ("dp2a.hi", 16, 2)):
            yield Case(f"{name}.{x}32.{y}32", three, partial(_dot, (x, y), size, first))
    yield whole("fns.b32", "b32 = b32 lane s32", _nth_bit)
    yield Case("lop3.b32", f"{three} b32", _lookup)
    for name in ("and", "or"):
        both = lambda *x, f=LOGIC[name]: (_lookup(*x[:4]), f(_lookup(*x[:4]) != 0, x[4]))
        yield Case(f"lop3.{name}.b32", "b32 pred = b32 b32 b32 b32 pred", both)


@cache
def real(code, type, flushes=False):
    """Python's floats hold every format's numbers."""
    exponent_bits, fraction_bits = FORMATS[type]
    field, fraction = (code >> fraction_bits) % 2**exponent_bits, code % 2**fraction_bits
    if field == 2**exponent_bits - 1 and (type != "e4m3" or fraction == 7):
        size = math.nan if fraction else math.inf
    else:
        significand = fraction + 2**fraction_bits if field else 0 if flushes else fraction
        size = math.ldexp(significand, max(field, 1) + 1 - 2 ** (exponent_bits - 1) - fraction_bits)
    return -size if code >> (exponent_bits + fraction_bits) else size


def rounded(x, type, words=()):
    """The code of a fraction or a float, under an instruction's qualifiers."""
    exponent_bits, fraction_bits = FORMATS[type]
    sign, bias = 2 ** (exponent_bits + fraction_bits), 2 ** (exponent_bits - 1) - 1
    infinity = sign - (1 if type == "e4m3" else 2**fraction_bits)
    if x != x:
        return 0 if "sat" in words else None if type == "f64" else sign - 1
    is_negative = x < 0 or (x == 0 and math.copysign(1, x) < 0)
    if is_negative and ("sat" in words or "relu" in words):
        return 0
    size = min(abs(x), 1) if "sat" in words else abs(x)
    code = infinity if size else 0
    if size and size != math.inf:
        size, cuts = Fraction(size), "rz" in words or ("rp" if is_negative else "rm") in words
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        exponent = max(exponent - (size < Fraction(2) ** exponent), 1 - bias)
        units = size * Fraction(2) ** (fraction_bits - exponent)
        if "rna" in words:
            units = math.floor(units + Fraction(1, 2))
        cut = math.floor if cuts else math.ceil if "rp" in words or "rm" in words else round
        code = min(((exponent + bias - 1) << fraction_bits) + cut(units), infinity - cuts)
    if "satfinite" in words:
        code = min(code, infinity - 1)
    return sign * is_negative + (0 if "ftz" in words and code < 2**fraction_bits else code)


def _fused(words, a, b, c):
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    signs = math.copysign(1, a) * math.copysign(1, b), math.copysign(1, c)
    zero = 0.0 * (min if "rm" in words else max)(signs)
    return Fraction(a) * Fraction(b) + Fraction(c) or zero


def _product(a, b):
    return Fraction(a) * Fraction(b) if a and b and math.isfinite(a + 0 * b) else a * b


def _ratio(a, b):
    if a and b and math.isfinite(a + 0 * b):
        return Fraction(a) / Fraction(b)
    return a / b if b else a * math.copysign(math.inf, b)


def _root(x):
    """A last odd bit stands for those that follow."""
    if not 0 < x < math.inf:
        return math.nan if x < 0 else x
    root = math.isqrt(scaled := int(Fraction(x) * 4**600))
    return Fraction(2 * root + (root * root != scaled), 2**601)


def _extreme(choose, words, a, b):
    sign = math.copysign(1, a) * math.copysign(1, b)
    numbers = [abs(x) if "xorsign.abs" in words else x for x in (a, b) if x == x]
    if len(numbers) < 1 + ("NaN" in words):
        return math.nan
    chosen = choose(numbers, key=lambda x: (x, math.copysign(1, x)))
    return chosen * sign if "xorsign.abs" in words else chosen


def _float(mnemonic, words, t, count, function, slack=0):
    each = t.removesuffix("x2")
    one = lambda *x: rounded(function(*(real(y, each, "ftz" in words) for y in x)), each, words)
    return Case(mnemonic, f"{t} = {f'{t} ' * count}", on_pairs(one, t, t), slack)


def _of_floats(t):
    ftz, sat = (["", x] if t[:3] in ("f32", "f16") else [""] for x in ("ftz", "sat"))
    roundings = ["rn"] if t in HALVES else DIRECTIONS
    for name in ("add", "sub", "mul"):
        for mnemonic, words in spellings(name, ["", *roundings], ftz, sat, t):
            plus = partial(_fused, words, 1 if name == "add" else -1)
            f = _product if name == "mul" else lambda a, b, plus=plus: plus(b, a)
            yield _float(mnemonic, words, t, 2, f)
    names, limits = ("fma", [*sat, "relu"]) if t in HALVES else (["fma", "mad"], sat)
    for mnemonic, words in spellings(names, roundings, ftz, limits, t):
        yield _float(mnemonic, words, t, 3, partial(_fused, words))
    for name, f in (("abs", abs), ("neg", operator.neg)):
        for mnemonic, words in spellings(name, ftz, t):
            yield _float(mnemonic, words, t, 1, f)
    more = [] if t == "f64" else [["", "NaN"], ["", "xorsign.abs"]]
    for f in (min, max):
        for mnemonic, words in spellings(f.__name__, ftz, *more, t):
            yield _float(mnemonic, words, t, 2, partial(_extreme, f, words))
    if t in HALVES:
        return
    sign, rough = 2 ** (width(t) - 1), ["approx"] if t == "f32" else []
    yield Case(f"copysign.{t}", f"{t} = {t} {t}", lambda a, b: (a & sign) | (b & ~sign))
    for mnemonic, words in spellings("div", [*roundings, "full"] if rough else roundings, ftz, t):
        yield _float(mnemonic, words, t, 2, _ratio)
    for name, f in (("rcp", partial(_ratio, 1.0)), ("sqrt", _root)):
        for mnemonic, words in spellings(name, roundings + rough, ftz, t):
            yield _float(mnemonic, words, t, 1, f)


def _of_high_word(function, code):
    result = rounded(function(real(code >> 32 << 32, "f64", True)), "f64", {"ftz"})
    return (2**63 - 1 if result is None else result) >> 32 << 32


def _approximations():
    periodic = lambda f, x: f(x) if math.isfinite(x) else math.nan
    inverse_root = lambda x: _ratio(1.0, float(_root(x)))
    functions = {
        "rsqrt": inverse_root,
        "sin": partial(periodic, math.sin),
        "cos": partial(periodic, math.cos),
        "lg2": lambda x: math.log2(x) if x > 0 else -math.inf if x == 0 else math.nan,
        "ex2": lambda x: 2.0 ** min(x, 999),
        "tanh": math.tanh,
    }
    for name, f in functions.items():
        for mnemonic, words in spellings(
            name, "approx", "" if name == "tanh" else ["", "ftz"], "f32"
        ):
            case = _float(mnemonic, words, "f32", 1, f, 1)
            yield case._replace(signature="f32 = angle") if name in ("sin", "cos") else case
    for name, t in product(("ex2", "tanh"), HALVES):
        ftz = "ftz" if name == "ex2" and t[0] == "b" else ""
        yield _float(*next(spellings(name, "approx", ftz, t)), t, 1, functions[name])
    yield _float("rsqrt.approx.f64", (), "f64", 1, inverse_root, 1)
    for name, f in (("rcp", partial(_ratio, 1.0)), ("rsqrt", inverse_root)):
        yield Case(f"{name}.approx.ftz.f64", "f64 = f64", partial(_of_high_word, f))
    quotient = lambda a, b: a * math.copysign(0, b) if abs(b) > 2.0**126 else _ratio(a, b)
    for mnemonic, words in spellings("div.approx", ["", "ftz"], "f32"):
        yield _float(mnemonic, words, "f32", 2, quotient)


def float_cases():
    for t in ("f32", "f64", *HALVES):
        yield from _of_floats(t)
    yield from _approximations()


def _holds(name, t, words, a, b):
    if t not in FORMATS:
        name = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(name, name)
        return ORDERS[name](number(a, t), number(b, t))
    a, b = (real(x, t, "ftz" in words) for x in (a, b))
    if math.isnan(a) or math.isnan(b):
        return name == "nan" or name.endswith("u")
    return name == "num" or (name != "nan" and ORDERS[name[:2]](a, b))


def _set_predicates(name, t, words, a, b, other=None):
    first = _holds(
        name, each := t.removesuffix("x2"), words, *(x % 2 ** width(each) for x in (a, b))
    )
    both = first, _holds(name, each, words, a >> 16, b >> 16) if "x" in t else not first
    if other is not None:
        both = tuple(LOGIC[(words & set(LOGIC)).pop()](x, other) for x in both)
    return both[0] if t in ("f16", "bf16") else both


def _comparisons(t):
    each, names, ftz = t.removesuffix("x2"), list(ORDERS), ["", "ftz"] if t[:3] in "f16 f32" else ""
    if each in FORMATS:
        names += [*(f"{x}u" for x in ORDERS), "num", "nan"]
    names = names[:2] if t in BITS else [*names, "lo", "ls", "hi", "hs"] if t[0] == "u" else names
    results = "pred" if t in ("f16", "bf16") else "pred pred"
    for name in names:
        for mnemonic, words in spellings(
            "setp", name, ["", *LOGIC] if name == "ne" else "", ftz, t
        ):
            signature = f"{results} = {t} {t}{' pred' if words & set(LOGIC) else ''}"
            yield Case(mnemonic, signature, partial(_set_predicates, name, t, words))
    results = [t, "u32"] if "x" in t else ["u16", "s32"] if t in HALVES else ["u32", "f32", "f16"]
    for r in results:
        true = -1 if r[0] in "us" else rounded(1, r.removesuffix("x2"))
        f = lambda a, b, true=true: true * _holds(names[-1 if t in BITS else 2], each, (), a, b)
        yield Case(
            f"set.{names[-1 if t in BITS else 2]}.{r}.{t}", f"{r} = {t} {t}", on_pairs(f, t, r)
        )


def _is_of_class(name, t, code):
    x, is_tiny = real(code, t), real(code, t) != 0 and real(code, t, True) == 0
    classes = {"finite": math.isfinite(x), "infinite": math.isinf(x), "number": x == x}
    classes |= {"notanumber": x != x, "normal": math.isfinite(x) and not is_tiny}
    return classes.get(name, is_tiny)


def comparison_cases():
    for t in (*BITS, *INTEGERS, "f32", "f64", *HALVES):
        yield from _comparisons(t)
    for t in (*BITS, *INTEGERS, "f32", "f64"):
        yield Case(f"selp.{t}", f"{t} = {t} {t} pred", lambda a, b, c: a if c else b)
        for mnemonic, words in (
            *spellings("slct", t, "s32"),
            *spellings("slct", ["", "ftz"], t, "f32"),
        ):
            f = lambda a, b, c, by=mnemonic[-3:], words=words: (
                a if _holds("ge", by, words, c, 0) else b
            )
            yield Case(mnemonic, f"{t} = {t} {t} {mnemonic[-3:]}", f)
    classes = ("finite", "infinite", "number", "notanumber", "normal", "subnormal")
    for name, t in product(classes, ("f32", "f64")):
        yield Case(f"testp.{name}.{t}", f"pred = {t}", partial(_is_of_class, name, t))


def _convert(to, source, words, code):
    flushes = "ftz" in words and source == "f32"
    x = real(code, source, flushes) if source in FORMATS else number(code, source)
    for name, f in {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}.items():
        if name in words and math.isfinite(x):
            x = math.copysign(f(x), x)
    if (to, source) == ("f32", "bf16") and not words & {"ftz", "sat"}:
        return code << 16
    if to == "tf32":
        masked = (code >> 13) - ("satfinite" in words)  # What ptxas's code makes of a NaN.
        return (masked if x != x and "rna" in words else rounded(x, to, words)) << 13
    if to in FORMATS:
        return rounded(x, to, words if to == "f32" else words - {"ftz"})
    if x != x:
        return number(2 ** (width(to) - 1), to) if 64 in (width(to), width(source)) else 0
    return int(clamp(x, to)) if source in FORMATS or "sat" in words else number(x, to)


def _conversions(to, source):
    ftz = ["", "ftz"] if "f32" in (to, source) else ""
    sat = "" if "bf16" in (to, source) else ["", "sat"]
    if source not in FORMATS and to not in FORMATS:
        is_narrower = any(
            clamp(clamp(x, source), to) != clamp(x, source) for x in (-(2**64), 2**64)
        )
        return spellings("cvt", sat if is_narrower else "", to, source)
    if to not in FORMATS or to == source:
        return spellings(
            "cvt", ["rni", "rzi", "rmi", "rpi"], ftz, sat if to == source else "", to, source
        )
    is_exact = source in FORMATS and width(to) > width(source)
    return spellings("cvt", "" if is_exact else DIRECTIONS, ftz, sat, to, source)


def _packed(to, a, b, c=0):
    size = width(to)
    return reduce(lambda x, y: (x << size) | (clamp(number(y, "s32"), to) % 2**size), (a, b), c)


def conversion_cases():
    for t in ("pred", *BITS, *INTEGERS, "f32", "f64"):
        yield Case(f"mov.{t}", f"{t} = {t}", lambda x: x)
    for to, source in product(("s8", "u8", *INTEGERS, "f16", "bf16", "f32", "f64"), repeat=2):
        if "bf16" not in (to, source) or 8 not in (width(to), width(source)):
            # A narrow integer fills its wider register.
            register = "b32" if to not in FORMATS and width(to) < 32 else to
            for mnemonic, words in _conversions(to, source):
                yield Case(mnemonic, f"{register} = {source}", partial(_convert, to, source, words))
    relu, finite = ["", "relu"], ["", "satfinite"]
    for to in ("f16", "bf16", "tf32", "e4m3", "e5m2"):
        options = ("rn", "satfinite") if to[0] == "e" else (["rn", "rz"], finite)
        for start, words in spellings("cvt", *options, relu):
            one = partial(_convert, to, "f32", words)
            if to[0] != "e" and (to == "tf32" or words & {"relu", "satfinite"}):
                yield Case(f"{start}.{to}.f32", f"{to} = f32", one)
            if to != "tf32":
                both = lambda a, b, one=one, to=to: (one(a) << width(to)) | one(b)
                yield Case(f"{start}.{to}x2.f32", f"{to}x2 = f32 f32", both)
    for t in ("e4m3", "e5m2"):
        for to, source, limit in ((t, "f16", "satfinite"), ("f16", t, "")):
            for mnemonic, words in spellings("cvt", "rn", limit, relu, f"{to}x2", f"{source}x2"):
                f = on_pairs(partial(_convert, to, source, words), f"{source}x2", f"{to}x2")
                yield Case(mnemonic, f"{to}x2 = {source}x2", f)
    for mnemonic, words in spellings("cvt", "rna", finite, "tf32", "f32"):
        yield Case(mnemonic, "tf32 = f32", partial(_convert, "tf32", "f32", words))
    for to in (f"{kind}{size}" for kind in "su" for size in (2, 4, 8, 16)):
        more = "" if width(to) == 16 else "b32"
        yield Case(
            f"cvt.pack.sat.{to}.s32.{more}".rstrip("."),
            f"b32 = s32 s32 {more}",
            partial(_packed, to),
        )


def _shuffle(mode, lane, a, b, c):
    by, last, segment = b[lane] & 31, c[lane] & 31, (c[lane] >> 8) & 31
    first = lane & segment
    last = first | (last & ~segment)
    j = {"up": lane - by, "down": lane + by, "bfly": lane ^ by, "idx": first | (by & ~segment)}[
        mode
    ]
    is_inside = j >= last if mode == "up" else j <= last
    return a[j if is_inside else lane], is_inside


def _among_members(function, lane, *sources):
    """`function` takes a lane's own value, and its members' by their numbers."""
    x, members = sources[0], sources[-1][lane]
    return function(x[lane], {n: x[n] for n in range(32) if (members >> n) & 1})


def lane_cases():
    def case(mnemonic, signature, function):
        return Case(
            mnemonic, f"{signature} members", partial(_among_members, function), by_warp=True
        )

    for mode in ("up", "down", "bfly", "idx"):
        f = lambda lane, *x, mode=mode: _shuffle(mode, lane, *x[:3])
        yield Case(f"shfl.sync.{mode}.b32", "b32 pred = b32 count b32 warp", f, by_warp=True)
    for name, f in {"all": all, "any": any, "uni": lambda x: len(set(x)) == 1}.items():
        yield case(f"vote.sync.{name}.pred", "pred = pred", lambda _, x, f=f: f(x.values()))
    yield case("vote.sync.ballot.b32", "b32 = pred", lambda _, x: sum(x[n] << n for n in x))
    for name, f in ({"add": operator.add, "min": min, "max": max} | LOGIC).items():
        for t in ["b32"] if name in LOGIC else ["s32", "u32"]:
            total = lambda _, x, f=f, t=t: reduce(f, (number(y, t) for y in x.values()))
            yield case(f"redux.sync.{name}.{t}", f"{t} = {t}", total)
    same = lambda own, x: sum(1 << n for n in x if x[n] == own)
    agree = lambda own, x: (same(own, x), True) if len(set(x.values())) == 1 else (0, False)
    for t in ("b32", "b64"):
        yield case(f"match.any.sync.{t}", f"b32 = {t}", same)
        yield case(f"match.all.sync.{t}", f"b32 pred = {t}", agree)
    yield Case("elect.sync", "b32 pred = warp", lambda lane, _: (0, lane == 0), by_warp=True)
    yield Case("activemask.b32", "b32 =", lambda lane: -1, by_warp=True)


def _video(f, types, words, length, a, b, c=0):
    size = 32 // length
    to, left, right = (f"{x[0]}{size}" for x in types)
    each = [f(number(a >> n, left), number(b >> n, right)) for n in range(0, 32, size)]
    each = [clamp(x, to) for x in each] if "sat" in words else each
    return (
        c + sum(each)
        if "add" in words
        else sum(x % 2**size << (size * n) for n, x in enumerate(each))
    )


def video_cases():
    functions = {"vadd": operator.add, "vsub": operator.sub, "vmin": min, "vmax": max}
    functions |= {
        "vabsdiff": lambda a, b: abs(a - b),
        "vavrg": lambda a, b: a + b - int((a + b) / 2),
    }
    for types, length in product(product(("s32", "u32"), repeat=3), (1, 2, 4)):
        forms = [
            (f"{x}{length}".rstrip("1"), *types, ["", "sat", "add"], f)
            for x, f in functions.items()
        ]
        if length == 1:
            forms.pop()  # Only parts are averaged.
        if length == 1 and types[2] == "u32":
            for mode, count in {"clamp": partial(min, 32), "wrap": lambda x: x % 32}.items():
                for name, f in {"vshl": operator.lshift, "vshr": operator.rshift}.items():
                    forms.append(
                        (name, *types, mode, ["", "add"], lambda a, b, f=f, n=count: f(a, n(b)))
                    )
        if length > 1 and types[0] == "u32":
            forms += [(f"vset{length}", *types[1:], x, ["", "add"], f) for x, f in ORDERS.items()]
        for *parts, f in forms:
            for mnemonic, words in spellings(*parts):
                second, third = (
                    "count" if "vsh" in mnemonic else "b32",
                    length > 1 or "add" in words,
                )
                signature = f"b32 = b32 {second} {'b32' * third}"
                yield Case(mnemonic, signature, partial(_video, f, types, words, length))


GROUPS = [video_cases, integer_cases, float_cases, comparison_cases, conversion_cases, lane_cases]
