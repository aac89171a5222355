"""Kernels with one wait, barrier, pause or fence dropped or weakened, or with one atomic made plain."""

import re

_COUNT = re.compile(r"(?<=cnt\()\d+|(?<=cnt )0x\w+")
_WAIT = re.compile(r"s_waitcnt |s_wait_(load|ds|km|async|tensor|storecnt_ds)cnt")
_FENCES = {
    "dropped store wait": r"s_wait_storecnt |s_waitcnt_vscnt ",
    "dropped write-back": r"buffer_wbl2|global_wb ",
    "dropped invalidate": r"buffer_(inv|wbinvl1|gl1_inv)|global_inv scope:SCOPE_(DEV|SYS)",
}
_ATOMIC = re.compile(r"(global|buffer|flat)_atomic_(?!cmpswap)(\w+) (.*)")
_MARKS = re.compile(r" (glc|sc0|sc1|th:TH_ATOMIC_RETURN|scope:\w+)\b")
KINDS_OF_ORDERING = {*_FENCES, "atomic made plain"}


def _plain(atomic, is_gfx9):
    """A store of its operand. One that returns a value then loads it."""
    space, operation, rest = atomic.groups()
    size = ("dword", "dwordx2") if is_gfx9 else ("b32", "b64")
    size, operands = size[operation.endswith(("64", "x2"))], _MARKS.sub("", rest).split(", ")
    if not re.search(r" (glc|sc0|th:TH_ATOMIC_RETURN)", rest):
        return f"{space}_store_{size} {', '.join(operands)}"
    stored = operands if space == "buffer" else operands[1:]
    loaded = operands if space == "buffer" else operands[:2] + operands[3:]
    return f"{space}_store_{size} {', '.join(stored)}\n{space}_load_{size} {', '.join(loaded)}"


def mutants(text):
    """Each one's kind, the number of its line, and its text."""
    lines = text.split("\n")

    def replaced(changes):
        return "\n".join(changes.get(number, line) for number, line in enumerate(lines))

    for number, line in enumerate(lines):
        code = line.strip()
        if _WAIT.match(code):
            yield "dropped wait", number + 1, replaced({number: ""})
            weaker = _COUNT.sub(lambda count: str(min(int(count[0], 0) + 1, 63)), code, count=1)
            yield "weakened wait", number + 1, replaced({number: weaker})
        elif re.match(r"s_barrier(_signal)?\b", code):
            waits = (n for n in range(number, len(lines)) if "s_barrier_wait" in lines[n])
            partner = next(waits) if "signal" in code else number
            yield "dropped barrier", number + 1, replaced({number: "", partner: ""})
        elif code.startswith(("s_nop", "v_nop")):
            yield f"dropped {code[:5]}", number + 1, replaced({number: ""})
        elif atomic := _ATOMIC.match(code):
            yield (
                "atomic made plain",
                number + 1,
                replaced({number: _plain(atomic, "gfx9" in text)}),
            )
        for kind in (kind for kind, pattern in _FENCES.items() if re.match(pattern, code)):
            yield kind, number + 1, replaced({number: ""})
