"""Waits and idle lines, which change no value, and whose operands have a syntax of their own."""

import re

from emu.amd.operands import DecodeContext
from emu.errors import EmuError, shorten
from emu.isa import specs
from emu.isa.syntax import integer
from emu.simt.instruction import AmdInstruction

_IDLE = frozenset(specs.read("machines")["idle"].split())


def decode(context: DecodeContext, name: str, rest: str) -> AmdInstruction | None:
    """None if it is no instruction of this kind."""
    table = specs.read("waits")[context.target.machine.counters]
    decoded = AmdInstruction(name, "valu" if name == "v_nop" else "control")
    if name == "s_waitcnt":
        decoded.waits = _counts(rest, table.get("packed", {}))
    elif name in table["instructions"]:
        fields = table["instructions"][name]
        count = integer(name, rest.rpartition(",")[2].strip() or "0", 0, 0xFFFF)
        decoded.waits = {
            counter: count >> first & (1 << width) - 1 for counter, (first, width) in fields.items()
        }
    elif name in _IDLE:
        decoded.event = table.get("events", {}).get(name)
        if name == "s_nop":
            decoded.wait_states = 1 + integer(name, rest, 0, 0xFFFF) % 16
    else:
        return None
    return decoded


def _counts(text: str, packed: dict[str, list[list[int]]]) -> dict[str, int]:
    """As in `vmcnt(0) & lgkmcnt(1)`, or as the number that encodes that."""
    if not packed:
        raise EmuError("This target has a wait for each counter, such as s_wait_loadcnt.")
    if text[:1].isdigit():
        code = integer("s_waitcnt", text, 0, 0xFFFF)
        return {
            name: sum((code >> first & (1 << width) - 1) << to for first, width, to in parts)
            for name, parts in packed.items()
        }
    named = re.findall(r"(\w+?)(?:_sat)? ?\( ?(\w+) ?\)", text)
    if (
        not named
        or re.sub(r"\w+ ?\( ?\w+ ?\)|[ ,&]", "", text)
        or {name for name, _ in named} - packed.keys()
    ):
        raise EmuError(
            f"s_waitcnt takes counts such as vmcnt(0) lgkmcnt(1), not {shorten(text)!r}."
        )
    return {name: integer(name, count, 0, 63) for name, count in named}
