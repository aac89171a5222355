"""Picks instructions by the words on a command line."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from emu.api.instruction import Instruction, instructions
from emu.errors import EmuError, nearest, one_of, shorten
from emu.isa.targets import families, find_target


def select(words: Sequence[str], lanes: int | None) -> list[Instruction]:
    """The instructions of the targets named, or of all, that match any of the other words."""
    targets, patterns = [], {}
    for word in words:
        try:
            targets.append(find_target(word).name)
        except EmuError as error:
            patterns[word.lower()] = error
    sized = [name for name in families() if lanes in find_target(name).wave_sizes]
    targets = list(dict.fromkeys(targets)) or sized or families()
    candidates = [op for target in targets for op in instructions(target, lanes)]
    for pattern, not_a_target in patterns.items():
        if not any(matches(op.name, pattern) for op in candidates):
            if pattern.startswith(("gfx", "sm_", "rdna", "cdna")):
                raise not_a_target
            raise EmuError(
                f"{shorten(pattern)!r} is no target, and matches no instruction of {one_of(targets)}."
                f"{nearest(pattern, (op.name for op in candidates))} `emu list` shows both."
            )
    return [op for op in candidates if not patterns or any(matches(op.name, p) for p in patterns)]


def matches(name: str, pattern: str) -> bool:
    return pattern in name or fnmatchcase(name, pattern)
