"""Loads whole compiled kernels, and launches them on arrays."""
