"""The files that commands read and write."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.errors import EmuError
from emu.isa.formats import Format
from emu.isa.syntax import MAX_TEXT_LENGTH


def read_text(file: str | int) -> str:
    """A path's or a descriptor's text, up to just past the length that the assembler refuses."""
    with open(
        file, encoding="utf-8-sig", errors="replace", closefd=isinstance(file, str)
    ) as stream:
        return stream.read(MAX_TEXT_LENGTH + 1)


def load_array(path: Path) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TypeError) as error:
        raise EmuError(
            f"{path} is not a readable .npy file ({error}). Write it with np.save, and narrow types "
            "as their unsigned raw bits."
        ) from None
    return array


def from_stored(array: NDArray[Any], format: Format) -> NDArray[Any]:
    """.npy files lose narrow types, so unsigned or untyped data of a format's width is raw bits."""
    if array.dtype.kind not in "uV" or array.itemsize != format.itemsize:
        return array
    codes = (
        array.view(format.code_dtype)
        if array.dtype.kind == "V"
        else array.astype(format.code_dtype)
    )
    if codes.size and int(codes.max()) >> format.bits:
        raise EmuError(f"{codes.max()} does not fit the {format.bits} bits of {format.name}.")
    return codes.view(format.dtype)


def save_array(path: Path, array: NDArray[Any]) -> None:
    with path.open("wb") as file:
        np.save(file, array if hasattr(np, array.dtype.name) else array.view(f"u{array.itemsize}"))
