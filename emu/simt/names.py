"""Picks a kernel or a function among those of a file."""

import re

from emu.errors import EmuError, nearest, one_of, shorten


class NoSuchNameError(EmuError):
    """The file was read, so no other reader would do better."""


def choose_name(names: list[str], name: str | None, kind: str) -> str:
    """A C++ function also goes by its plain name, which mangling precedes with its length."""
    if name in names:
        return str(name)
    plain = "" if name is None else rf"_Z.*(?<![0-9]){len(name)}{re.escape(name)}"
    matching = [x for x in names if re.match(plain, x)]
    if len(matching) != 1:
        problem = f"several {kind}s" if matching else f"no {kind} {shorten(name)!r}"
        raise NoSuchNameError(
            f"The file has {problem}.{nearest(name or '', names)} "
            f"Name {shorten(one_of(matching or names), 1000)}."
        )
    return matching[0]
