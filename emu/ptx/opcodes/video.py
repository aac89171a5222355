"""Video instructions on whole registers, as CUB and CUDA's SIMD intrinsics use them."""

import operator
from collections.abc import Callable

from emu.jit.vector import I32, I64, U32, Vec, maximum, minimum
from emu.ptx.opcodes.table import Built, builds, engine_type
from emu.ptx.syntax import Qualifiers
from emu.simt.numbers import element, saturated

_OPERATIONS: dict[str, Callable[[Vec, Vec], Vec]] = {
    "vadd": operator.add,
    "vsub": operator.sub,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": minimum,
    "vmax": maximum,
}


def _kind(q: Qualifiers) -> str:
    return engine_type(q.need("s32 u32"))[0]


@builds(" ".join([*_OPERATIONS, "vshl", "vshr"]))
def on_words(q: Qualifiers) -> Built:
    to, left, right = _kind(q), _kind(q), _kind(q) if q.name in _OPERATIONS else q.need("u32")[0]
    mode = "" if q.name in _OPERATIONS else q.need("clamp wrap")
    saturates, adds = q.name != "vshl" and q.take("sat"), q.take("add")

    def semantics(a: Vec, b: Vec, *rest: Vec) -> Vec:
        a, b = a.to(I64), b.to(I64)
        if mode:
            b = minimum(b, 32) if mode == "clamp" else b & 31
            result = a << b if q.name == "vshl" else a >> b
        else:
            result = _OPERATIONS[q.name](a, b)
        return sum(
            rest, (saturated(result, element(f"{to}32").type) if saturates else result).to(U32)
        )

    return f"u32 = {left}32 {right}32{' u32' if adds else ''}", semantics


@builds(" ".join(f"{name}{n}" for name in (*_OPERATIONS, "vavrg", "vset") for n in (2, 4)))
def on_parts(q: Qualifiers) -> Built:
    """With .add, the results are added to the third source, which is otherwise unused."""
    name, length = q.name[:-1], int(q.name[-1])
    to, left, right, bits = "" if name == "vset" else _kind(q), _kind(q), _kind(q), 32 // length
    test = q.need("eq ne lt le gt ge") if name == "vset" else ""
    option = q.take("add" if test else "add sat")

    def one(a: Vec, b: Vec) -> Vec:
        if name == "vavrg":  # Halves round away from zero.
            result = (a + b + (a + b >= 0).to(I32)) >> 1
        else:
            result = (getattr(operator, test) if test else _OPERATIONS[name])(a, b)
        return (saturated(result, element(f"{to}{bits}").type) if option == "sat" else result).to(
            I32
        )

    def semantics(a: list[Vec], b: list[Vec], c: Vec) -> Vec | list[Vec]:
        results = [one(x.to(I32), y.to(I32)) for x, y in zip(a, b, strict=True)]
        return sum(results, c) if option == "add" else results

    shape = f"{bits}x{length}"
    return (
        f"{'i32' if option == 'add' else f'b{shape}'} = {left}{shape} {right}{shape} i32",
        semantics,
    )
