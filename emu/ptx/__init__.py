"""NVIDIA's front end: PTX text becomes a kernel for the engine.

Start with `kernel.py`. `syntax.py` parses, `walk.py` inlines calls and decodes each line, and
`divergence.py` decides which lanes of a warp run.
"""
