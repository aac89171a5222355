"""Reads the files of `isa_specs/`."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import isa_specs
from emu.errors import EmuError

FOLDER = Path(isa_specs.__file__).parent


@cache
def read(name: str) -> dict[str, Any]:
    return tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


def evaluate(formula: str, names: Mapping[str, object]) -> Any:
    """A formula of these files, which are the package's own, as a Python expression."""
    try:
        return eval(_compiled(formula), {"__builtins__": {}}, names)
    except (NameError, SyntaxError) as error:
        raise EmuError(f"Cannot evaluate {formula!r} in isa_specs: {error}. Correct it.") from None


@cache
def _compiled(formula: str) -> CodeType:
    return compile(formula, "<formula>", "eval")
