"""Applies EXEC, operand modifiers, DPP, SDWA and packing around any opcode's semantics."""
