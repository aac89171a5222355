"""The definition of each arithmetic, one output at a time, compiled by numba.

Start at `product.py`. The rules are in `portable.py`, and, with `steps.py`, in a file for each vendor
architecture. `tracing.py` logs each rounding for `explain`.
"""
