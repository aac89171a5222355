import triton
import triton.language as tl


@triton.jit
def axpy(x, y, out, factor, count, stride, BLOCK: tl.constexpr, SKIP: tl.constexpr = 0):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    wanted = places < count - SKIP
    total = factor * tl.load(x + places * stride, wanted) + tl.load(y + places, wanted)
    tl.store(out + places, total, wanted)
