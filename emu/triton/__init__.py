"""Triton's side of emu. Importing it does not need Triton.

Start at `launch.py`, which types and specialises a call's arguments as Triton does. `compiler.py`
compiles that for a GPU that need not be present, and `emulated.py` runs the result on the CPU.
`kernels/` has the Triton kernels that `emu.cuda` sweeps.
"""
