"""Triton source. Importing a module of this package needs the `cuda` extra."""
