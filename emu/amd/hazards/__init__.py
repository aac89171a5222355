"""Pairs of instructions that software must keep apart. Start with `isa_specs/hazards.toml`."""
