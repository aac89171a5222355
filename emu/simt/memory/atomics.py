"""Atomic updates, which lanes make in turn."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from emu.jit.flow import when
from emu.jit.memory import Pointer
from emu.jit.vector import U32, Type, Vec, maximum, minimum, where
from emu.simt.instruction import Access
from emu.simt.memory.regions import SHARED_APERTURE, describe
from emu.simt.memory.slots import Slot
from emu.simt.numbers import decode, element, encode
from emu.simt.operands import BoundOperand
from emu.simt.state import WaveState
from emu.simt.steps import Frame, Handler

# What memory gets, from what it held and the data.
UPDATES: dict[str, Callable[..., Vec]] = {
    "swap": lambda old, x: x,
    "add": lambda old, x: old + x,
    "pk_add": lambda old, x: old + x,
    "sub": lambda old, x: old - x,
    "rsub": lambda old, x: x - old,
    "min": lambda old, x: minimum(old, x),
    "max": lambda old, x: maximum(old, x),
    "and": lambda old, x: old & x,
    "or": lambda old, x: old | x,
    "xor": lambda old, x: old ^ x,
    "inc": lambda old, x: where(old >= x, 0, old + 1),
    "dec": lambda old, x: where((old == 0) | (old > x), x, old - 1),
    "cond_sub": lambda old, x: where(old >= x, old - x, old),
    "sub_clamp": lambda old, x: where(old >= x, old - x, 0),
    "cmpswap": lambda old, x, expected: where(old == expected, x, old),
    "cmpst": lambda old, expected, x: where(old == expected, x, old),
    "mskor": lambda old, mask, x: (old & ~mask) | x,
}


class FloatUpdate(Protocol):
    def changed(self, frame: Frame, old: Vec, given: Sequence[Vec]) -> Vec:
        """All are codes."""


@Handler
def update(
    frame: Frame,
    access: Access,
    name: str,
    type: str,
    floats: Sequence[FloatUpdate],
    data: Sequence[BoundOperand],
    result: BoundOperand | None,
) -> None:
    """Integers have no `floats`. A second is for the lanes that point into LDS."""
    slot, raw, kind = Slot(frame, access), Type("u", 8 * access.size), element(type)

    def changed(old: Vec, given: Sequence[Vec], lane: Vec) -> Vec:
        if not floats:
            return encode(UPDATES[name](*(decode(x, kind) for x in (old, *given))), kind).to(raw)
        part = Type("u", kind.bits)  # A packed word has two, which run side by side.
        held, *own = (x.view(part).to(raw) for x in (old, *given))
        codes = floats[0].changed(frame, held, own)
        if len(floats) > 1:
            in_lds = (slot.addresses.word(lane) >> 32) == SHARED_APERTURE
            codes = where(in_lds, floats[1].changed(frame, held, own), codes)
        return codes.to(part).view(raw)

    def changed_within(old: Vec, given: Sequence[Vec], lane: Vec) -> Vec:
        owned = _owned_bits(slot, lane)
        new = changed(old & owned, given, lane)
        with when((new & ~owned) != 0):
            frame.fail(lane, slot.addresses.word(lane), access.size)
        return new | (old & ~owned)

    def update_one(lane: Vec, pointer: Pointer) -> Vec:
        own = [x.at(lane) for x in given]
        change = partial(changed_within if access.widened else changed, given=own, lane=lane)
        old = pointer.update_atomically(raw, change)
        return old & _owned_bits(slot, lane) if access.widened else old

    frame.fail_if(
        slot.is_misaligned(access.size),
        "An atomic's address must be a multiple of its size, and so must its array's.",
    )
    given = [x.read(frame) for x in data]
    found = slot.in_turn(raw, update_one)
    if result:
        result.write(frame, found, None if access.scalar else frame.active)


def _owned_bits(slot: Slot, lane: Vec) -> Vec:
    """Those of a lane's word that lie in its array."""
    return ((1 << (8 * slot.length(lane))) - 1).to(U32)


def explain(state: WaveState) -> str:
    lane, address, size, *_ = state.details
    place = describe(state.regions, address, size)
    return f"In lane {lane} it updates {size} bytes at address {address:#x}, {place}."
