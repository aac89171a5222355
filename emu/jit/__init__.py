"""Vector code written as Python arithmetic, compiled through llvmlite and cached on disk."""
