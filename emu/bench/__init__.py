"""What `emu bench` times, by the method of `emu.measure`.

`instructions.py` times an instruction's SIMD path against its scalar one. `gemm.py` times
`emu.matmul` and its microkernels against the other libraries in `peers.py`.
"""
