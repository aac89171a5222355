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


@triton.jit
def specialised_gemm(a, b, c, n):
    left = tl.make_tensor_descriptor(a, [n, n], [n, 1], [128, 32])
    right = tl.make_tensor_descriptor(b, [n, n], [n, 1], [32, 128])
    out = tl.make_tensor_descriptor(c, [n, n], [n, 1], [128, 128])
    i, j, total = tl.program_id(0) * 128, tl.program_id(1) * 128, tl.zeros((128, 128), tl.float32)
    for k in tl.range(0, n, 32, warp_specialize=True):
        total = tl.dot(left.load([i, k]), right.load([k, j]), total)
    out.store([i, j], total)


def compile_specialised_gemm():
    signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "n": "i32"}
    source = triton.compiler.ASTSource(specialised_gemm, signature)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"enable_fp_fusion": True})
