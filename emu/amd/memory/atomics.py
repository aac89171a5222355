"""What the names of AMD's atomics mean."""

import re

from emu.simt.memory.atomics import UPDATES

_ALIASES = {"wrxchg": "swap", "storexchg": "swap", "cmpstore": "cmpswap", "csub": "sub_clamp"}
_NAME = re.compile(
    r"(?:([su])(?=min|max))?([a-z_]+?)(?:_num)?(_rtn)?(?:_(x2|[iubf](?:32|64)|b?f16))?"
)


def find_atomic(name: str) -> tuple[str, str, int] | None:
    """From the end of a mnemonic: the update, its type, and how many data it takes."""
    if not (match := _NAME.fullmatch(name)):
        return None
    update, type = _ALIASES.get(match[2], match[2]), match[4]
    if type in (None, "x2"):
        type = f"{'i' if match[1] == 's' else 'u'}{64 if type else 32}"
    on_floats = update in ("add", "min", "max", "cmpswap", "cmpst")
    if update not in UPDATES or type.endswith("16") != (update == "pk_add"):
        return None
    if type in ("f32", "f64") and not on_floats:
        return None
    return update, type, UPDATES[update].__code__.co_argcount - 1
