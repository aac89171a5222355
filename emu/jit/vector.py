"""Values in generated code. `a * b + c` on them emits instructions, for any number of lanes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal, NoReturn, TypeAlias

from llvmlite import ir

from emu.jit.context import builder, call_intrinsic


@dataclass(frozen=True)
class Type:
    """The type of one lane: a signed or unsigned integer, or a float."""

    kind: Literal["i", "u", "f"]
    bits: int

    @property
    def size(self) -> int:
        return self.bits // 8

    def llvm(self, lanes: int = 1) -> ir.Type:
        return _llvm_type(self.kind == "f", self.bits, lanes)

    def __call__(self, value: float, lanes: int = 1) -> "Vec":
        """A constant, the same in every lane."""
        # As text, which tells -0 from 0.
        return _uniform(self, float(value).hex() if self.kind == "f" else int(value), lanes)


# Spelling out the same types and constants again and again would be a tenth of a compilation.
@cache
def _llvm_type(is_float: bool, bits: int, lanes: int) -> ir.Type:
    floats = {16: ir.HalfType, 32: ir.FloatType, 64: ir.DoubleType}
    element = floats[bits]() if is_float else ir.IntType(bits)
    return ir.VectorType(element, lanes) if lanes > 1 else element


@lru_cache(4096)
def _uniform(type: Type, value: int | str, lanes: int) -> "Vec":
    element = ir.Constant(type.llvm(), float.fromhex(value) if isinstance(value, str) else value)
    constant = _Literal(type.llvm(lanes), f"splat ({element})") if lanes > 1 else element
    return Vec(constant, type, lanes)


@lru_cache(4096)
def _integers(type: Type, values: tuple[int, ...]) -> "Vec":
    prefix = f"i{type.bits} "
    text = "<" + prefix + f", {prefix}".join(map(str, values)) + ">"
    return Vec(_Literal(type.llvm(len(values)), text), type, len(values))


class _Literal(ir.Constant):  # type: ignore[misc]
    """A vector constant as text. llvmlite would make an object of each lane."""

    def __init__(self, type: ir.Type, text: str) -> None:
        self.type, self._text = type, text

    def get_reference(self) -> str:
        return self._text


BOOL = Type("u", 1)
I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("f", bits) for bits in (16, 32, 64))

VecLike: TypeAlias = "Vec | float"
_VecOperator: TypeAlias = Callable[["Vec", VecLike], "Vec"]

# General code often shifts by 0 or scales by 1, and each instruction costs time to compile.
_IDENTITIES = {"add": 0, "sub": 0, "or_": 0, "xor": 0, "shl": 0, "ashr": 0, "mul": 1}


def _arithmetic(
    signed: str, unsigned: str = "", real: str = "", swap: bool = False
) -> _VecOperator:
    identity = None if swap else _IDENTITIES.get(signed)

    def operator(self: "Vec", other: VecLike) -> "Vec":
        if type(other) is int and other == identity and self.type.kind != "f":
            return self
        left, right = self, other if isinstance(other, Vec) else self.type(other, self.lanes)
        if right.type is not left.type or right.lanes != left.lanes:
            left, right = unify(left, right)
        if swap:
            left, right = right, left
        name = {"i": signed, "u": unsigned or signed, "f": real}[left.type.kind]
        return left.like(getattr(builder(), name)(left.value, right.value))

    return operator


def _comparison(symbol: str) -> _VecOperator:
    def operator(self: "Vec", other: VecLike) -> "Vec":
        left, right = unify(self, other)
        real = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"i": "icmp_signed", "u": "icmp_unsigned", "f": real}[left.type.kind]
        return Vec(getattr(builder(), name)(symbol, left.value, right.value), BOOL, left.lanes)

    return operator


class Vec:
    """`lanes` values of one type. One lane makes a scalar, which broadcasts as Python numbers do."""

    def __init__(self, value: ir.Value, type: Type, lanes: int = 1) -> None:
        self.value, self.type, self.lanes = value, type, lanes

    __add__ = __radd__ = _arithmetic("add", real="fadd")
    __mul__ = __rmul__ = _arithmetic("mul", real="fmul")
    __sub__ = _arithmetic("sub", real="fsub")
    __rsub__ = _arithmetic("sub", real="fsub", swap=True)
    __truediv__ = _arithmetic("sdiv", real="fdiv")
    __rtruediv__ = _arithmetic("sdiv", real="fdiv", swap=True)
    __floordiv__ = _arithmetic("sdiv", "udiv")
    __mod__ = _arithmetic("srem", "urem")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rlshift__ = _arithmetic("shl", swap=True)
    __rshift__ = _arithmetic("ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = (_comparison(symbol) for symbol in ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Vec":
        return self.like(builder().fneg(self.value)) if self.type.kind == "f" else 0 - self

    def __invert__(self) -> "Vec":
        return self ^ -1

    def __abs__(self) -> "Vec":
        return intrinsic("fabs", self) if self.type.kind == "f" else maximum(self, -self)

    def __bool__(self) -> NoReturn:
        raise TypeError("A Vec has no value until its code runs. Use `where` or `when`.")

    def __getitem__(self, lanes: slice) -> "Vec":
        return self.shuffle(range(self.lanes)[lanes])

    def at(self, lane: "Vec") -> "Vec":
        """One lane, which is chosen when the code runs and must exist. A scalar is in all lanes."""
        if self.lanes == 1:
            return self
        return Vec(builder().extract_element(self.value, lane.value), self.type)

    def like(self, value: ir.Value) -> "Vec":
        return Vec(value, self.type, self.lanes)

    def view(self, type: Type) -> "Vec":
        """The same bits as another type, as numpy's `view`."""
        lanes = self.lanes * self.type.bits // type.bits
        return Vec(builder().bitcast(self.value, type.llvm(lanes)), type, lanes)

    def to(self, type: Type) -> "Vec":
        """The same values as another type, as numpy's `astype`."""
        source, wider = self.type, type.bits > self.type.bits
        if (source.kind == "f") != (type.kind == "f"):
            name = {"if": "sitofp", "uf": "uitofp", "fi": "fptosi"}[source.kind + type.kind]
        elif source.bits == type.bits:
            return self.view(type)
        elif source.kind == "f":
            name = "fpext" if wider else "fptrunc"
        else:
            name = {"i": "sext", "u": "zext"}[source.kind] if wider else "trunc"
        return Vec(getattr(builder(), name)(self.value, type.llvm(self.lanes)), type, self.lanes)

    @property
    def widened(self) -> "Vec":
        """The same values in lanes of twice the width."""
        return self.to(Type(self.type.kind, 2 * self.type.bits))

    def shuffle(self, lanes: Iterable[int]) -> "Vec":
        return _shuffle(self, self, list(map(int, lanes)))

    def broadcast(self, lanes: int) -> "Vec":
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"{self.lanes} lanes meet {lanes}"
        blank = _Literal(self.type.llvm(lanes), "undef")
        first = builder().insert_element(blank, self.value, I32(0).value)
        zeros = constants(I32, [0] * lanes).value
        return Vec(builder().shuffle_vector(first, blank, zeros), self.type, lanes)

    @property
    def packed(self) -> "Vec":
        """All lanes as one unsigned integer, with lane 0 lowest."""
        return self.view(Type("u", self.lanes * self.type.bits))

    def any(self) -> "Vec":
        return self.packed != 0


def unify(*operands: VecLike) -> list[Vec]:
    """Gives Python numbers and scalars the type and the lanes of the vectors beside them."""
    vectors = [operand for operand in operands if isinstance(operand, Vec)]
    type, lanes = vectors[0].type, max(vector.lanes for vector in vectors)
    assert all(vector.type == type for vector in vectors), [vector.type for vector in vectors]
    return [x.broadcast(lanes) if isinstance(x, Vec) else type(x, lanes) for x in operands]


def constants(type: Type, values: Iterable[int]) -> Vec:
    """An integer constant with its own value in each lane."""
    return _integers(type, tuple(map(int, values)))


def intrinsic(name: str, *operands: VecLike, flags: Sequence[bool] = ()) -> Vec:
    """A lane-wise LLVM intrinsic whose operands and result share one type."""
    vectors = unify(*operands)
    type, lanes = vectors[0].type, vectors[0].lanes
    suffix = f"{f'v{lanes}' if lanes > 1 else ''}{'f' if type.kind == 'f' else 'i'}{type.bits}"
    values = [vector.value for vector in (*vectors, *map(BOOL, flags))]
    return vectors[0].like(call_intrinsic(f"llvm.{name}.{suffix}", type.llvm(lanes), *values))


def leading_zeros(x: Vec) -> Vec:
    return intrinsic("ctlz", x, flags=[False])


def trailing_zeros(x: Vec) -> Vec:
    return intrinsic("cttz", x, flags=[False])


def where(condition: Vec, chosen: VecLike, otherwise: VecLike) -> Vec:
    yes, no = unify(chosen, otherwise)
    lanes = max(condition.lanes, yes.lanes)
    yes, no = yes.broadcast(lanes), no.broadcast(lanes)
    return yes.like(builder().select(condition.value, yes.value, no.value))


def maximum(first: Vec, *others: VecLike) -> Vec:
    for other in others:
        first = intrinsic({"i": "smax", "u": "umax"}[first.type.kind], first, other)
    return first


def minimum(first: Vec, second: VecLike) -> Vec:
    return intrinsic({"i": "smin", "u": "umin"}[first.type.kind], first, second)


def reduce_lanes(combine: Callable[[Vec, Vec], Vec], values: Vec) -> Vec:
    """Combines the halves, until one lane is left."""
    while half := values.lanes // 2:
        values = combine(values[:half], values[half:])
    return values


def lowest(values: Vec) -> Vec:
    return reduce_lanes(minimum, values)


def fma(a: VecLike, b: VecLike, c: VecLike) -> Vec:
    """a * b + c, rounded once."""
    return intrinsic("fma", a, b, c)


def fenced(x: Vec) -> Vec:
    """The same floats, but LLVM merges no later operation with the one that made them."""
    return intrinsic("arithmetic.fence", x)


def floor(x: Vec) -> Vec:
    return intrinsic("floor", x)


def saturating_add(a: Vec, b: Vec) -> Vec:
    return intrinsic({"i": "sadd.sat", "u": "uadd.sat"}[a.type.kind], a, b)


def shift_down(x: Vec, count: Vec) -> Vec:
    """floor(x / 2**count) for signed x and any count from 0 up; `>>` is undefined past the width."""
    return x >> minimum(count.view(Type("u", x.type.bits)), x.type.bits - 1).view(x.type)


def concatenate(parts: Sequence[Vec]) -> Vec:
    """Joins vectors of equal length, of which there are a power of two."""
    if len(parts) == 1:
        return parts[0]
    low, high = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    return _shuffle(low, high, list(range(2 * low.lanes)))


def interleave(parts: Sequence[Vec]) -> Vec:
    """The first lane of each part, then the second of each, and so on."""
    lanes = parts[0].lanes
    order = (part * lanes + lane for lane in range(lanes) for part in range(len(parts)))
    return concatenate(parts).shuffle(order)


def deinterleave(vectors: Sequence[Vec]) -> list[Vec]:
    """The parts whose lanes take turns in these vectors. There may be any number."""
    count, lanes = len(vectors), vectors[0].lanes
    if count % 2 == 0:
        pairs = [concatenate(vectors[at : at + 2]) for at in range(0, count, 2)]
        even, odd = (deinterleave([pair[first::2] for pair in pairs]) for first in range(2))
        return [part for both in zip(even, odd, strict=True) for part in both]
    # With an odd count, each part has every lane once. So blends gather it, and one shuffle sorts it.
    parts = [vectors[part * pow(lanes, -1, count) % count] for part in range(count)]
    for turn in (1 << bit for bit in range((count - 1).bit_length())):
        blend = [lane + lanes if (lane % count) & turn else lane for lane in range(lanes)]
        parts = [_shuffle(parts[part], parts[part - turn], blend) for part in range(count)]
    order = range(0, count * lanes, count)
    return [x.shuffle((at + part) % lanes for at in order) for part, x in enumerate(parts)]


def transpose(rows: Sequence[Vec]) -> list[Vec]:
    """The columns of a square."""
    size, result = len(rows), list(rows)
    for _ in range(size.bit_length() - 1):
        pairs = [interleave(result[row :: size // 2]) for row in range(size // 2)]
        result = [half for pair in pairs for half in (pair[:size], pair[size:])]
    return result


def _shuffle(low: Vec, high: Vec, lanes: list[int]) -> Vec:
    if len(lanes) == 1:
        source, lane = (low, high)[lanes[0] // low.lanes], I32(lanes[0] % low.lanes)
        return Vec(builder().extract_element(source.value, lane.value), low.type)
    if lanes == list(range(low.lanes)):
        return low
    mask = _integers(I32, tuple(lanes)).value
    return Vec(builder().shuffle_vector(low.value, high.value, mask), low.type, len(lanes))
