"""Imports from the `cuda` extra, which the rest of emu works without."""

from importlib import import_module
from typing import Any

from emu.errors import EmuError


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise EmuError(
            f"This needs the cuda extra ({error}). Run: pip install 'matrix-emu[cuda]'"
        ) from None
