"""A pipelined GEMM of square matrices, for NVIDIA."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def gemm(a, b, c, n):
    i, j = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    total = tl.zeros((64, 64), c.dtype.element_ty)
    for first in range(0, n, 32):
        k = first + tl.arange(0, 32)
        left, right = tl.load(a + i[:, None] * n + k), tl.load(b + k[:, None] * n + j)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + i[:, None] * n + j, total)


def compile_gemm(sm, type):
    signature = {
        "a": f"*{type}",
        "b": f"*{type}",
        "c": "*i32" if type == "i8" else "*fp32",
        "n": "i32",
    }
    aligned = {(n,): [["tt.divisibility", 16]] for n in range(4)}
    source = triton.compiler.ASTSource(gemm, signature, {}, aligned)
    return triton.compile(source, GPUTarget("cuda", sm, 32), {"enable_fp_fusion": True})
