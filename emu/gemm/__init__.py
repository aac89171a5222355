"""Packed GEMM on the CPU. `emu.matmul`, `emu.pack` and `emu.syrk` call it."""

import lazy_loader

# Other rooms import its modules too, so importing them here would let two threads deadlock.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
