"""Vector code written as Python arithmetic, compiled through llvmlite and cached on disk.

Start at `vector.py` for values, `memory.py` for pointers and `flow.py` for functions and loops.
`host.py` has what differs by CPU, `engine.py` compiles and links, and `scalar.py` brings in numba.
"""
