"""The fast path: each arithmetic as vector code, with the same bits as the scalar definition.

Start at `generate.py`, which picks a rule's kernel, and `fused.py`, the simplest. `panels.py` and
`operands.py` unpack the operands. `steps.py` is the loop that the devices' float rules share.
"""
