"""The SIMD path: one output column in each vector lane, and each factor decoded once."""
