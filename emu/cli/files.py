"""The files that commands read and write."""

import io
import math
import re
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from emu.arrays import AnyArray
from emu.errors import EmuError, shorten
from emu.files import write_files
from emu.isa.formats import Format
from emu.isa.syntax import MAX_TEXT_LENGTH
from emu.matrix.casts import as_array, convert


def read_text(file: str | int) -> str:
    """A path's or a descriptor's text, up to just past the length that the assembler refuses."""
    with open(
        file, encoding="utf-8-sig", errors="replace", closefd=isinstance(file, str)
    ) as stream:
        text = stream.read(MAX_TEXT_LENGTH + 1)
    if "\0" in text:
        name = file if isinstance(file, str) else "Standard input"
        raise EmuError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return text


def load_array(path: Path) -> AnyArray:
    try:
        array: AnyArray = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        raise EmuError(
            f"{path} is not a readable .npy file ({error}). Write it with np.save, and narrow types "
            "as their unsigned raw bits."
        ) from None
    return array


def from_stored(array: AnyArray, format: Format) -> AnyArray:
    """.npy files lose narrow types, so unsigned data of a format's width is raw bits.

    So is untyped data of two bytes, since bf16 is the only narrow type of that width.
    """
    if array.dtype.kind not in "uV" or array.itemsize != format.itemsize:
        return array
    if array.dtype.kind == "V" and (array.dtype.names or format.dtype_name != "bfloat16"):
        raise EmuError(
            f"The file does not say which type it holds, so it may not be {format.dtype_name}: np.save "
            "loses ml_dtypes' types. Save the values with .astype(np.float32), or the raw bits with "
            f".view(np.{format.code_dtype})."
        )
    codes = array.astype(array.dtype.newbyteorder("="), copy=False).view(format.code_dtype)
    if codes.size and int(codes.max()) >> format.bits:
        raise EmuError(f"{codes.max()} does not fit the {format.bits} bits of {format.name}.")
    return codes.view(format.dtype)


def read_values(name: str, text: str, format: Format, rounded: bool) -> AnyArray:
    """Numbers between commas, or a .npy file.

    iu8 and iu4 are unsigned if a file's type is, or if a typed number needs that.
    """
    if text.lower().endswith(".npy"):
        values = load_array(Path(text))
        unsigned = values.dtype.kind == "u"
    else:
        values = np.array([_number(word.strip()) for word in text.split(",")]).squeeze()
        unsigned = values.max() > format.magnitude_mask
    format = format.as_unsigned() if unsigned and format.unsigned_dtype else format
    try:
        values = as_array(name, from_stored(values, format))
    except EmuError as error:
        raise EmuError(f"{text}: {error}") from None
    if format.is_integer:
        return convert(name, values, format)
    if rounded:
        with np.errstate(all="ignore"):
            return values.astype(format.dtype)
    try:
        return convert(name, values, format)
    except EmuError as error:
        raise EmuError(f"{error} Here, --round does that.") from None


def _number(word: str) -> float:
    """In decimal, in hexadecimal as C writes it, or as a power of two."""
    power = re.fullmatch(r"([+-]?)2\^([+-]?[0-9]+)", word)
    try:
        if power or "0x" in word.lower():
            return float.fromhex(f"{power[1]}0x1p{power[2]}" if power else word)
        return parse_float(word)
    except (ValueError, OverflowError):
        raise EmuError(
            f"{shorten(word)!r} is no number. Write numbers such as -1.5,2^-12,0x1.8p3,inf, or "
            "name a .npy file."
        ) from None


def parse_float(word: str) -> float:
    number, digits = float(word), word.lower().partition("e")[0]
    if (math.isinf(number) or not number) and re.search("[1-9]", digits):
        raise EmuError(
            f"{shorten(word)} is outside the range of f64. Write {number} if that is meant."
        )
    return number


def save_arrays(arrays: Mapping[Path, AnyArray]) -> None:
    contents = {path: io.BytesIO() for path in arrays}
    for path, array in arrays.items():
        np.save(contents[path], array)
    write_files({path: content.getvalue() for path, content in contents.items()})
