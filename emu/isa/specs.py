"""Reads the files of `isa_specs/`."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import isa_specs

FOLDER = Path(isa_specs.__file__).parent


@cache
def read(name: str) -> dict[str, Any]:
    return tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
