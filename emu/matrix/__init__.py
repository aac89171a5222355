"""Matrix instructions' arithmetic, and calling it on arrays.

Start at `tile.py`, which describes one product, and `kernel.py`, which compiles it on either path:
`scalar/` is the definition, and `simd/` the fast path. `call.py` and `batch.py` run it over arrays.
"""
