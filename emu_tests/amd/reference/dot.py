"""Dot products. How the float ones round is held against captures from devices, not here."""

from emu_tests.amd.reference.formats import Near, signed
from emu_tests.amd.reference.table import family

define = family("dot")


def dot(a, b, c):
    return c + sum(x * y for x, y in zip(a, b, strict=True))


def mixed_signs(a, b, c, line):
    """neg_lo says which sources are signed."""
    bits = 32 // len(a)
    a, b = (
        [signed(x, bits) for x in codes] if is_signed else codes
        for codes, is_signed in zip((a, b), line.flags("neg_lo", 0), strict=False)
    )
    return dot(a, b, c)


def signed_dot(a, b, c, line):
    """From gfx11 on, the assembler takes these names for the forms of mixed signs."""
    if line.setting.is_gfx9:
        return dot(a, b, c)
    return mixed_signs(*([x % (1 << (32 // len(a))) for x in y] for y in (a, b)), c, line)


def float_dot(a, b, c):
    return Near(dot(a, b, c), 2**-14)  # gfx11 is inexact even on small integers.


for n, bits in (2, 16), (4, 8), (8, 4):
    signed_sources, unsigned_sources = f"i{bits}x{n} i{bits}x{n}", f"u{bits}x{n} u{bits}x{n}"
    define(f"v_dot{n}_u32_u{bits}", f"u32 = {unsigned_sources} u32", dot)
    define(f"v_dot{n}_i32_i{bits}", f"i32 = {signed_sources} i32", signed_dot)
    define(f"v_dot{n}c_i32_i{bits}", f"i32 = {signed_sources} i32@0", dot)
    if n > 2:
        define(f"v_dot{n}_i32_iu{bits}", f"i32 = {unsigned_sources} i32", mixed_signs)
for names, signature in {
    "v_dot2_f32_{t}": "f32 = {t}x2 {t}x2 f32",
    "v_dot2c_f32_{t} v_dot2acc_f32_{t}": "f32 = {t}x2 {t}x2 f32@0",
    "v_dot2_{t}_{t}": "{t} = {t}x2 {t}x2 {t}",
}.items():
    for t in "f16", "bf16":
        splats = "" if names.format(t=t) == "v_dot2_f32_f16" else "splats"
        define(names, signature, float_dot, f"exact {splats}", t=t)
define("v_dot4_f32_{a}_{b}", "f32 = {a}x4 {b}x4 f32", float_dot, "exact", a="fp8 bf8", b="fp8 bf8")
