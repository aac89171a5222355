"""Random LLVM IR functions that mean exactly the same on any CPU and GPU, with kernels that call them."""

import random
from typing import NamedTuple

INTEGERS = {"i8": 8, "i16": 16, "i32": 32, "i64": 64}
FLOATS = {"half": 16, "float": 32, "double": 64}
BITS = INTEGERS | FLOATS


class Value(NamedTuple):
    element: str
    lanes: int
    name: str = ""

    @property
    def type(self):
        return f"<{self.lanes} x {self.element}>" if self.lanes > 1 else self.element

    @property
    def suffix(self):
        element = self.element if self.element in INTEGERS else f"f{BITS[self.element]}"
        return f"v{self.lanes}" * (self.lanes > 1) + element

    def __str__(self):
        return f"{self.type} {self.name}"


class Function:
    """`i64 @name(i64, i64, i64)`. It has no poison, and hides the bits of every NaN."""

    def __init__(self, name, seed):
        self.random, self.lines = random.Random(seed), []
        self.values = [Value("i64", 1, f"%{letter}") for letter in "abc"]
        element = self.random.choice([*BITS, "i16", "i32", "i32", "float", "half"])
        self.usual = Value(element, self.random.choice([1, 1, 2]) if BITS[element] < 64 else 1)
        self.values += [self.from_bits(x, self.usual) for x in self.values]
        for _ in range(self.random.randint(1, 5)):
            x = (
                self.values[-1]
                if self.random.random() < 0.7
                else self.random.choice(self.values[3:])
            )
            make = self.random.choice(
                [self.integer if x.element in INTEGERS else self.real] * 4
                + [self.select, self.convert]
            )
            self.values.append(make(x))
        result = self.to_bits(self.values[-1])
        body = "\n  ".join([*self.lines, f"ret {result}"])
        self.text = f"define i64 @{name}(i64 %a, i64 %b, i64 %c) alwaysinline {{\n  {body}\n}}\n"

    def emit(self, like, text):
        self.lines.append(f"%t{len(self.lines)} = {text}")
        return like._replace(name=f"%t{len(self.lines) - 1}")

    def constant(self, like, number):
        text = f"{float(number):.10e}" if like.element in FLOATS else str(number)
        return like._replace(name=f"splat ({like.element} {text})" if like.lanes > 1 else text)

    def other(self, like):
        peers = [x for x in self.values if x[:2] == like[:2] and x != like]
        if peers and self.random.random() < 0.75:
            return self.random.choice(peers)
        numbers = (
            [0.5, -1, 2, 3.25, 0, -4, 100]
            if like.element in FLOATS
            else [1, -1, 3, 8, 15, 16, 24, 63, 100, -100, 127]
        )
        return self.constant(like, self.random.choice(numbers))

    def binary(self, operation, x, y):
        return self.emit(x, f"{operation} {x}, {y.name}")

    def call(self, name, x, *others):
        return self.emit(
            x, f"call {x.type} @llvm.{name}.{x.suffix}({', '.join(map(str, [x, *others]))})"
        )

    def cast(self, how, x, to):
        return x if x[:2] == to[:2] else self.emit(to, f"{how} {x} to {to.type}")

    def choose(self, test, yes, no):
        condition = self.emit(Value("i1", yes.lanes), test)
        return self.emit(yes, f"select {condition}, {yes}, {no}")

    def from_bits(self, word, like):
        raw = Value(f"i{BITS[like.element] * like.lanes}", 1)
        spare = range(0, 65 - int(raw.element[1:]), BITS[like.element])
        shifted = self.binary("lshr", word, self.constant(word, self.random.choice(spare)))
        value = self.cast("bitcast", self.cast("trunc", shifted, raw), like)
        return self.quiet(value) if like.element in FLOATS else value

    def quiet(self, x):
        return self.choose(f"fcmp uno {x}, {x.name}", x._replace(name=_nan(x)), x)

    def to_bits(self, x):
        if x.element in FLOATS:
            x = self.choose(f"fcmp uno {x}, {x.name}", self.constant(x, 77), x)
        raw = self.cast("bitcast", x, Value(f"i{BITS[x.element] * x.lanes}", 1))
        if BITS[x.element] * x.lanes > 64:
            high = self.binary("lshr", raw, self.constant(raw, 64))
            return self.cast("trunc", self.binary("sub", raw, high), self.values[0])
        return self.cast(self.random.choice(["zext", "sext"]), raw, self.values[0])

    def integer(self, x):
        y, pick, bits = self.other(x), self.random.choice, BITS[x.element]
        match pick(
            [
                "plain",
                "plain",
                "plain",
                "shift",
                "shift",
                "call",
                "call",
                "unary",
                "funnel",
                "high",
                "divide",
            ]
        ):
            case "plain":
                return self.binary(pick(["add", "sub", "mul", "and", "or", "xor"]), x, y)
            case "shift":
                return self.binary(
                    pick(["shl", "lshr", "ashr"]),
                    x,
                    self.binary("and", y, self.constant(x, bits - 1)),
                )
            case "call":
                return self.call(
                    pick(
                        [
                            "smin",
                            "smax",
                            "umin",
                            "umax",
                            "sadd.sat",
                            "ssub.sat",
                            "uadd.sat",
                            "usub.sat",
                        ]
                    ),
                    x,
                    y,
                )
            case "unary":
                name = pick(["ctpop", "bitreverse", "ctlz", "cttz", "abs", *["bswap"] * (bits > 8)])
                return self.call(name, x, *["i1 false"] * (name in ("ctlz", "cttz", "abs")))
            case "funnel":
                return self.call(pick(["fshl", "fshr"]), x, y, self.other(x))
            case "high":
                wide, how = x._replace(element=f"i{2 * bits}"), pick(["zext", "sext"])
                product = self.binary("mul", self.cast(how, x, wide), self.cast(how, y, wide))
                return self.cast(
                    "trunc", self.binary("lshr", product, self.constant(wide, bits)), x
                )
        even = self.binary("and", self.binary("or", y, self.constant(x, 2)), self.constant(x, -2))
        return self.binary(pick(["udiv", "sdiv", "urem", "srem"]), x, even)

    def real(self, x):
        y, pick = self.other(x), self.random.choice
        match pick(["plain", "plain", "plain", "unary", "unary", "choice", "fused", "scale"]):
            case "plain":
                return self.binary(pick(["fadd", "fsub", "fmul", "fdiv"]), x, y)
            case "unary":
                name = pick(["fneg", "fabs", "floor", "ceil", "trunc", "rint", "sqrt"])
                return self.emit(x, f"fneg {x}") if name == "fneg" else self.call(name, x)
            case "choice":
                return self.call(pick(["minimum", "maximum", "minimumnum", "maximumnum"]), x, y)
            case "fused" if x.element != "half":  # A host would round an f16 one twice.
                return self.call("fma", x, y, self.other(x))
        return self.binary("fmul", x, self.constant(x, pick([2, 4, 0.5])))

    def select(self, x):
        real = "oeq one olt ole ogt oge ueq une ult ule ugt uge ord uno"
        tests = real if x.element in FLOATS else "eq ne slt sle sgt sge ult ule ugt uge"
        kind = "fcmp" if x.element in FLOATS else "icmp"
        test = f"{kind} {self.random.choice(tests.split())} {x}, {self.other(x).name}"
        return self.choose(test, self.other(x), self.other(x))

    def convert(self, x):
        # A host has no instruction between f16 and 64 bits.
        pairs = [
            to
            for to in BITS
            if "half" not in (to, x.element) or max(BITS[to], BITS[x.element]) < 64
        ]
        to, sign = Value(self.random.choice(pairs), x.lanes), self.random.choice("su")
        wider = BITS[to.element] > BITS[x.element]
        if x.element in INTEGERS:
            how = (
                f"{sign}itofp"
                if to.element in FLOATS
                else {"s": "sext", "u": "zext"}[sign]
                if wider
                else "trunc"
            )
            return self.cast(how, x, to)
        if to.element in FLOATS:
            return self.cast("fpext" if wider else "fptrunc", x, to)
        return self.emit(to, f"call {to.type} @llvm.fpto{sign}i.sat.{to.suffix}.{x.suffix}({x})")


def _nan(like):
    text = "0x7FF8000000000000"
    return f"splat ({like.element} {text})" if like.lanes > 1 else text


def caller(name, functions, index, attributes, space=""):
    """Each function on the three words of row `index`, into that row of the results."""
    lines = [index, "%row = zext i32 %index to i64"]
    for number, letter in enumerate("abc"):
        lines.append(
            f"%at.{letter} = getelementptr [3 x i64], ptr {space} %in, i64 %row, i64 {number}"
        )
        lines.append(f"%{letter} = load i64, ptr {space} %at.{letter}")
    for number, function in enumerate(functions):
        lines.append(f"%r{number} = call i64 @{function}(i64 %a, i64 %b, i64 %c)")
        lines.append(
            f"%to{number} = getelementptr [{len(functions)} x i64], ptr {space} %out, i64 %row, i64 {number}"
        )
        lines.append(f"store i64 %r{number}, ptr {space} %to{number}")
    parameters = f"ptr {space} noalias %in, ptr {space} noalias %out" + ", i32 %index" * (not index)
    convention = "amdgpu_kernel" if space else ""
    body = "\n  ".join([*lines, "ret void"])
    return f"define {convention} void @{name}({parameters}) {attributes} {{\n  {body}\n}}\n"
