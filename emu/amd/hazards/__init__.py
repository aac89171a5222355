"""Pairs of instructions that software must keep apart.

Start with `isa_specs/hazards.toml`. `uses.py` gives what its rules ask about an instruction, `gaps.py` what
counts between two, `search.py` the pairs that are too close on some path, and `check.py` watches those.
"""
