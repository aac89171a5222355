"""Which lanes of a warp run.

When lanes part at a branch, each is parked with its place: the rank of the line that it is to run next.
The lanes with the lowest place run. Ranks put a loop before its exits and both sides of a branch before
their join, so lanes meet again as early as they can. A lane that waits for others of its warp, or that
polls, ranks behind all that do not.

The lanes of a mask may also meet from different lines of one kind. They are then `released`, and each runs
its own line before any lane comes to another meeting.
"""

from collections.abc import Mapping, Sequence

from emu.errors import EmuError
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, Variable, gather
from emu.jit.vector import BOOL, I64, U32, Vec, lowest, where
from emu.ptx.registers import LANES
from emu.simt.operands import BoundOperand
from emu.simt.steps import Frame, Handler, lane_numbers

_POLLING, _WAITING, _NOWHERE = 1 << 29, 1 << 30, 2**32 - 1
_MOST_NESTING = 2**22  # Blocks, each counted once for every loop around it.
_APART = (
    "Its lanes wait for others of their warp, which wait on another line. Lanes meet from different lines "
    "only at the same instruction with the same mask, and a block's barrier needs them on one line."
)


class _Warp:
    """`steps` has the address of the step at each rank."""

    def __init__(self, frame: Frame, state: Sequence[BoundOperand], steps: Vec) -> None:
        self._frame, self._steps = frame, Pointer.from_address(steps)
        self._parked, self._places = state
        self.parked = self._parked.read(frame)

    @property
    def places(self) -> Vec:
        return where(self.parked.view(BOOL), self._places.read(self._frame), _NOWHERE)

    def run_lowest(self, places: Vec, among: Vec | None = None) -> None:
        chosen = places if among is None else where(among, places, _NOWHERE)
        rank = lowest(chosen) & (_POLLING - 1)
        self.keep(places, (chosen & (_POLLING - 1)) == rank)
        self._frame.jump(self._steps.pointer(rank.to(I64)))

    def keep(self, places: Vec, running: Vec) -> None:
        _set_active(self._frame, running.packed)
        self._parked.write(self._frame, ((places != _NOWHERE) & ~running).packed, None)
        self._places.write(self._frame, places, None)


def _set_active(frame: Frame, mask: Vec) -> None:
    (frame.wave + frame.rules.active).store(mask)


@Handler
def mask_off(frame: Frame, predicate: BoundOperand, saved: BoundOperand, following: Vec) -> None:
    """Before a guarded instruction, which is passed over if no lane is left."""
    left = frame.active_mask & predicate.read(frame).packed
    frame.jump_if(left == 0, following)
    saved.write(frame, frame.active_mask, None)
    _set_active(frame, left)


@Handler
def unmask(frame: Frame, saved: BoundOperand) -> None:
    _set_active(frame, saved.read(frame))


@Handler
def branch(
    frame: Frame,
    state: Sequence[BoundOperand],
    steps: Vec,
    predicate: BoundOperand | None,
    target: Vec,
    ranks: Sequence[Vec],
    polls: bool,
) -> None:
    """`ranks` are the target's and the next line's. If it `polls`, it closes a loop that may wait."""
    warp, active = _Warp(frame, state, steps), frame.active_mask
    taken = active & predicate.read(frame).packed if predicate else active
    frame.jump_if((warp.parked == 0) & (taken == active), target)
    with when((warp.parked | taken) != 0):
        there, on = (x.to(U32) for x in ranks)
        places = where(frame.active, on, warp.places)
        if polls:  # Those that polled before have their turn first.
            is_poller = (places >= _POLLING) & (places < _WAITING)
            places, there = where(is_poller, places - _POLLING, places), there + _POLLING
        warp.run_lowest(where(taken.view(BOOL), there, places))


@Handler
def branch_by_index(
    frame: Frame,
    state: Sequence[BoundOperand],
    steps: Vec,
    index: BoundOperand,
    count: Vec,
    ranks: Vec,
) -> None:
    warp, chosen = _Warp(frame, state, steps), where(frame.active, index.read(frame), 0)
    frame.fail_if((chosen >= count.to(U32)).any(), "Its index lies beyond its list of labels.")
    places = gather(Pointer.from_address(ranks), U32, chosen * 2)
    warp.run_lowest(where(frame.active, places, warp.places))


@Handler
def leave(
    frame: Frame,
    state: Sequence[BoundOperand],
    steps: Vec,
    predicate: BoundOperand | None,
    end: Vec,
) -> None:
    warp = _Warp(frame, state, steps)
    left = frame.active_mask & ~predicate.read(frame).packed if predicate else U32(0)
    frame.jump_if((left | warp.parked) == 0, end)
    with when(left == 0):
        warp.run_lowest(warp.places)
    _set_active(frame, left)


@Handler
def await_released(
    frame: Frame, state: Sequence[BoundOperand], steps: Vec, released: BoundOperand, rank: Vec
) -> None:
    lanes = released.read(frame)
    with when((lanes != 0) & ((frame.active_mask & ~lanes) != 0)):
        warp = _Warp(frame, state, steps)
        warp.run_lowest(where(frame.active, rank.to(U32), warp.places), lanes.view(BOOL))


@Handler
def converge(
    frame: Frame,
    state: Sequence[BoundOperand],
    steps: Vec,
    meeting: Sequence[BoundOperand],
    members: BoundOperand,
    rank: Vec,
    kind: Vec,
) -> None:
    """Holds the active lanes until their `members` have come to a line of this `kind`, or have exited."""
    warp, (released, met, awaited, kinds) = _Warp(frame, state, steps), meeting
    wanted = members.read(frame).broadcast(LANES)
    is_left_out = frame.active & (((wanted >> lane_numbers(LANES)) & 1) == 0)
    frame.fail_if(is_left_out.any(), "A lane runs this, though its mask leaves it out.")
    with when(released.read(frame) != 0):
        released.write(frame, released.read(frame) & ~frame.active_mask, None)
        frame.jump(frame.next)
    met.write(frame, frame.active_mask, None)
    with when(warp.parked != 0):
        places, waiting = warp.places, rank.to(U32) + _WAITING
        others = (places != _NOWHERE) & (places != waiting)
        with when((frame.active & ((wanted & others.packed) != 0)).any()):
            awaited.write(frame, wanted, frame.active)
            kinds.write(frame, kind.to(U32), frame.active)
            is_stuck, parked = lowest(places) >= _WAITING, where(frame.active, waiting, places)
            with when(lowest(places) >= _POLLING):
                ready = _complete(parked, awaited.read(frame), kinds.read(frame))
                with when(ready != 0):
                    for word in (released, met):
                        word.write(frame, ready, None)
                    warp.run_lowest(
                        where(ready.view(BOOL), parked - _WAITING, parked), ready.view(BOOL)
                    )
            frame.fail_if(is_stuck, _APART)
            warp.run_lowest(parked)
        warp.keep(places, running := frame.active | (places == waiting))
        met.write(frame, running.packed, None)


def _complete(places: Vec, masks: Vec, kinds: Vec) -> Vec:
    """The waiting lanes whose members all wait for the same."""
    live, ready = places != _NOWHERE, Variable(U32(0))
    waits = live & (places >= _WAITING)
    for lane in loop(LANES):
        alike = waits & (masks == masks.at(lane)) & (kinds == kinds.at(lane))
        is_ready = waits.at(lane) & ((masks.at(lane) & (live & ~alike).packed) == 0)
        ready.value |= is_ready.to(U32) << lane.to(U32)
    return ready.value


def ranks(successors: Mapping[int, Sequence[int]], entries: Sequence[int]) -> dict[int, int]:
    """An order of the lines in which each loop is whole, and all other edges lead forward.

    Those that only a later entry reaches come first.
    """
    order, work = list[int](), 0
    left = components(successors, set(successors), entries)
    while left:
        inside, head = left.pop()
        order.append(head)
        if (work := work + len(inside)) > _MOST_NESTING:
            raise EmuError("Its loops are too many, and nest too deeply. Split the kernel.")
        left += components(successors, inside - {head}, successors[head])
    return {index: rank for rank, index in enumerate(order)}


def components(
    successors: Mapping[int, Sequence[int]], inside: set[int], starts: Sequence[int]
) -> list[tuple[set[int], int]]:
    """The strongly connected ones, last first, each with the line that it is entered by."""
    found, path, bounds, depths = [], list[int](), list[int](), dict[int, int]()
    visiting = [(-1, iter(starts))]
    while visiting:
        node, later = visiting[-1]
        if (following := next(later, None)) is None:
            visiting.pop()
            if node >= 0 and bounds[-1] == depths[node]:
                members = set(path[bounds.pop() :])
                del path[depths[node] :]
                depths.update(dict.fromkeys(members, len(successors)))
                found.append((members, node))
        elif following in depths:
            while bounds and depths[following] < bounds[-1]:
                bounds.pop()
        elif following in inside:
            depths[following] = len(path)
            bounds.append(len(path))
            path.append(following)
            visiting.append((following, iter(successors[following])))
    return found
