"""Applies EXEC, operand modifiers, DPP, SDWA and packing around any opcode's semantics.

Start with `decode.py`, which turns a statement into operations.
"""
