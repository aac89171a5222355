"""Matrix arithmetic: the scalar definition, and the SIMD kernels that must equal it."""
