"""From whatever a compiler produced to a program that the engine runs.

`sources.py` gets the text, with `llvm_ir.py` for IR. `kernel.py` and `function.py` then hand it
to a front end.
"""
