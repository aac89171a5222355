"""Waits and idle instructions, which change no value, and the queues of work that waits count."""

import re
from functools import cache

from emu.amd.instruction import AmdInstruction
from emu.amd.operands import DecodeContext
from emu.errors import EmuError, shorten
from emu.isa import specs
from emu.isa.syntax import integer
from emu.isa.targets import Target
from emu.simt.sync import Commit, Effect, Fence, Issue, Queue, Wait

_IDLE = frozenset(specs.read("machines")["idle"].split())
_CAPACITY = 63


@cache
def _queues(generation: str) -> dict[str, Queue]:
    table, found = specs.read("waits")[generation], {}
    for number, name in enumerate(dict.fromkeys(table["queues"].values())):
        counter = next(x for x, names in table["counters"].items() if name in names)
        if counter in table.get("packed", ()):
            wait = f"s_waitcnt {counter}({{}})"
        else:
            wait = next(
                f"{x} {{:#x}}" for x, own in table["instructions"].items() if counter in own
            )
        in_order = name not in specs.read("waits")["unordered"]
        found[name] = Queue(number, in_order, table.get("capacity", {}).get(name, _CAPACITY), wait)
    return found


def in_flight(target: Target, name: str, work: str, for_lds: bool = False) -> tuple[Effect, ...]:
    """The effects of the named instruction, which starts a kind of work. Each is a group of its own."""
    generation = target.machine.counters
    if not (own := specs.read("waits")[generation]["queues"].get(work)):
        raise EmuError(f"{target.name} has no {name}, nor a counter to wait for it with.")
    queue = _queues(generation)[own]
    return Issue(queue, for_lds), Commit(queue)


def flat_in_flight(target: Target, name: str, work: str) -> tuple[Effect, ...]:
    """A flat instruction takes a place in LDS's queue too."""
    prefix = "flat_" if "flat_lds" in specs.read("waits")[target.machine.counters]["queues"] else ""
    in_lds = in_flight(target, name, f"{prefix}lds", for_lds=True)
    return in_flight(target, name, f"{prefix}{work}") + in_lds


def writes_in_order(target: Target, effects: tuple[Effect, ...]) -> bool:
    """Whether an instruction with these effects writes its registers after earlier ones of its queue."""
    generation = target.machine.counters
    late = [_queues(generation)[x] for x in specs.read("waits")[generation].get("late_writes", ())]
    queues = [x.queue for x in effects if type(x) is Issue]
    return len(queues) == 1 and queues[0].in_order and queues[0] not in late


def decode(context: DecodeContext, name: str, rest: str) -> AmdInstruction | None:
    """None if it is no instruction of this kind."""
    generation = context.target.machine.counters
    table = specs.read("waits")[generation]
    if name == "s_waitcnt":
        counts = _counts(rest, table.get("packed", {}))
    elif name in table["instructions"]:
        code = integer(name, rest.rpartition(",")[2].strip() or "0", 0, 0xFFFF)
        counts = {counter: _field(code, *at) for counter, at in table["instructions"][name].items()}
    elif name in _IDLE:
        decoded = AmdInstruction(name, unit="valu" if name == "v_nop" else "control")
        if work := table.get("events", {}).get(name):
            decoded.effects = in_flight(context.target, name, work)
        fence = specs.read("machines")["fences"].get(name)
        if fence and re.search(fence.get("scope", ""), rest, re.IGNORECASE):
            decoded.effects += tuple(map(Fence, fence["kinds"]))
        if name == "s_nop":
            decoded.wait_states = 1 + integer(name, rest, 0, 0xFFFF) % 16
        elif name in ("s_wait_alu", "s_waitcnt_depctr"):
            decoded.alu_waits = _alu_counts(name, rest)
        return decoded
    else:
        return None
    queues = _queues(generation)
    waits = (
        Wait(queues[x], n) for counter, n in counts.items() for x in table["counters"][counter]
    )
    alu_waits = _alu_counts(name, "0") if name == "s_wait_idle" else None
    return AmdInstruction(name, effects=tuple(waits), alu_waits=alu_waits)


def _field(code: int, first: int, width: int) -> int:
    return (code >> first) & ((1 << width) - 1)


def _alu_counts(name: str, text: str) -> dict[str, int]:
    """As in `depctr_va_vdst(0)`, or as a number. A field that is all ones waits for nothing."""
    fields = specs.read("waits")["alu"]
    if named := re.findall(r"depctr_(\w+) ?\( ?(\w+) ?\)", text):
        counts = {field: integer(field, count, 0, 15) for field, count in named if field in fields}
    else:
        code = integer(name, text, -(2**15), 0xFFFF)
        counts = {field: _field(code, *at) for field, at in fields.items()}
    return {field: n for field, n in counts.items() if n < (1 << fields[field][1]) - 1}


def _counts(text: str, packed: dict[str, list[list[int]]]) -> dict[str, int]:
    """As in `vmcnt(0) & lgkmcnt(1)`, or as the number that encodes that."""
    if not packed:
        raise EmuError("This target has a wait for each counter, such as s_wait_loadcnt.")
    if text[:1].isdigit():
        code = integer("s_waitcnt", text, 0, 0xFFFF)
        return {
            name: sum(_field(code, first, width) << to for first, width, to in parts)
            for name, parts in packed.items()
        }
    named = re.findall(r"(\w+?)(?:_sat)? ?\( ?(\w+) ?\)", text)
    rest = re.sub(r"\w+ ?\( ?\w+ ?\)|[ ,&]", "", text)
    if rest or not named or {name for name, _ in named} - packed.keys():
        raise EmuError(
            f"s_waitcnt takes counts such as vmcnt(0) lgkmcnt(1), not {shorten(text)!r}."
        )
    return {name: integer(name, count, 0, 63) for name, count in named}
