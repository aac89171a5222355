"""C's and OpenCL's printf formats, over arguments that a kernel has left in memory."""

import math
import re
from collections.abc import Callable

import numpy as np

_CONVERSION = re.compile(
    rb"%([-+ #0]*)(\*|\d{0,6})(\.\*|\.\d{0,6}|)(?:v(2|3|4|8|16))?(hh|hl|h|ll|[ljztL]|)"
    rb"([diouxXfFeEgGaAcsp%])"
)
_SIZES = {"hh": 1, "h": 2, "hl": 4, "": 4}  # Of an integer. All others have 8 bytes.
_MOST_COLUMNS = 10**6

# Gives the bytes of the next argument, which may be a string, or none if there is no more.
NextArgument = Callable[[bool], bytes]


def c_string(data: bytes) -> bytes:
    return data.partition(b"\0")[0]


def argument_sizes(template: bytes) -> list[int]:
    """The bytes of each argument that it takes, after C's promotions."""
    sizes = []
    for _, width, precision, _, length, kind in _CONVERSION.findall(template):
        if kind != b"%":
            is_int = kind == b"c" or (kind in b"diouxX" and length.decode() in _SIZES)
            sizes += [4 for x in (width, precision) if b"*" in x] + [4 if is_int else 8]
    return sizes


def formatted(template: bytes, take: NextArgument) -> bytes:
    """A conversion that C lacks, or that has no argument, stays as it is written."""

    def convert(match: re.Match[bytes]) -> bytes:
        flags, width, precision, count, length, kind = (x.decode() for x in match.groups(b""))
        if kind == "%":
            return b"%"
        columns, digits = _amount(width, take), _amount(precision[1:], take) if precision else -1
        if not (data := take(kind == "s")):
            return match[0]
        flags, size = flags + "-" if columns < 0 else flags, _SIZES.get(length, 8)
        parts = [data]
        if count:  # A vector of three takes the space of four.
            size = len(data) // (4 if count == "3" else int(count)) or 1
            parts = [data[n * size :][:size] for n in range(int(count))]
        texts = (
            _padded(*_converted(x, kind, flags, digits, size), flags, abs(columns)) for x in parts
        )
        return ",".join(texts).encode("latin-1")

    return _CONVERSION.sub(convert, template)


def _amount(text: str, take: NextArgument) -> int:
    """A width or a precision."""
    if text == "*":
        given = int.from_bytes(take(False)[:4], "little", signed=True)
        return max(min(given, _MOST_COLUMNS), -_MOST_COLUMNS)
    return int(text or 0)


def _converted(data: bytes, kind: str, flags: str, digits: int, size: int) -> tuple[str, str, bool]:
    """The sign and prefix, the rest, and whether zeros may go between them."""
    if kind == "s":
        return "", c_string(data)[: digits if digits >= 0 else None].decode("latin-1"), False
    if kind == "c":
        return "", chr(data[0]), False
    if kind == "p":
        address = int.from_bytes(data, "little")
        return "", f"{address:#x}" if address else "(nil)", False
    plus = "+" if "+" in flags else " " if " " in flags else ""
    if kind in "diouxX":
        number = int.from_bytes(data[:size], "little", signed=kind in "di")
        text = format(abs(number), kind if kind in "oxX" else "d") if number or digits else ""
        text, prefix = text.zfill(digits), ""
        if kind in "di":
            prefix = "-" if number < 0 else plus
        elif "#" in flags and kind == "o" and not text.startswith("0"):
            text = f"0{text}"
        elif "#" in flags and kind in "xX" and number:
            prefix = f"0{kind}"
        return prefix, text, digits < 0
    width = len(data) if len(data) in (2, 4) else 8
    value = np.frombuffer(data.ljust(8, b"\0"), f"<f{width}", 1).item()
    prefix, point = "-" if math.copysign(1, value) < 0 else plus, "#" if "#" in flags else ""
    if not math.isfinite(value):
        text = str(abs(value))
    elif kind in "aA":
        prefix, text = prefix + "0x", _hexadecimal(abs(value), digits, bool(point))
    else:
        text = format(abs(value), f"{point}.{digits if digits >= 0 else 6}{kind}")
    if kind.isupper():
        prefix, text = prefix.upper(), text.upper()
    return prefix, text, math.isfinite(value)


def _hexadecimal(value: float, digits: int, point: bool) -> str:
    significand, exponent = value.hex()[2:].split("p")
    whole, fraction = significand.split(".")
    if digits < 0:
        fraction = fraction.rstrip("0")
    elif digits < len(fraction):
        rounded = round(float.fromhex(significand) * 16**digits)
        whole, fraction = (text := f"{rounded:0{digits + 1}x}")[0], text[1:]
    fraction = fraction.ljust(digits, "0")
    return f"{whole}{'.' if fraction or point else ''}{fraction}p{exponent}"


def _padded(prefix: str, text: str, takes_zeros: bool, flags: str, columns: int) -> str:
    if "-" in flags:
        return (prefix + text).ljust(columns)
    if "0" in flags and takes_zeros:
        return prefix + text.rjust(columns - len(prefix), "0")
    return (prefix + text).rjust(columns)
