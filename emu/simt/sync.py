"""How instructions synchronise: they issue, commit, wait and arrive, on a queue or a barrier."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

QUEUES, BARRIERS = 8, 17  # The most that a target may have.


class Queue(NamedTuple):
    """Asynchronous work of one wave, in groups.

    If it is `in_order`, groups end in the order of their commits, and more than `capacity` stall the
    wave, so with none all work is done at once.
    `wait` spells the instruction that waits on it, with {} for how many may stay in flight.
    So many `waves` in a row commit each group together, and it ends for all of them at once.
    """

    number: int
    in_order: bool
    capacity: int
    wait: str
    waves: int = 1


@dataclass(frozen=True, slots=True)
class Barrier:
    """One of a workgroup's `BARRIERS`, or the cluster's. None is the one that the wave has `selected`."""

    number: int | None


# All waves arrive at the first until they end, and so at the second if the program `shares_lds`.
# Otherwise one wave of each workgroup does.
WORKGROUP, CLUSTER = Barrier(0), Barrier(BARRIERS)
NAMED = Barrier(None)


@dataclass(frozen=True, slots=True)
class Issue:
    """The instruction's results and accesses stay in flight, as part of the queue's open group.

    If `for_lds`, that holds in place of the instruction's other issue when some lane accesses LDS.
    """

    queue: Queue
    for_lds: bool = False


@dataclass(frozen=True, slots=True)
class Commit:
    """Closes the queue's open group."""

    queue: Queue


@dataclass(frozen=True, slots=True)
class Wait:
    """Until at most `pending` groups of a queue are in flight, or until all have arrived at a barrier."""

    on: Queue | Barrier
    pending: int = 0


@dataclass(frozen=True, slots=True)
class Arrive:
    barrier: Barrier


@dataclass(frozen=True, slots=True)
class Fence:
    """It writes back the caches that other workgroups cannot see, or invalidates those that may be stale."""

    kind: Literal["writeback", "invalidate"]


@dataclass(frozen=True, slots=True)
class ProxyFence:
    """It shows earlier writes in LDS to the instructions that read it late."""


class MemoryModel(NamedTuple):
    """What orders accesses to global memory on a target, beside barriers, waits and atomics."""

    in_order: bool  # A workgroup's take effect as they are issued, so its barriers need no wait.
    needs_writeback: bool  # Other workgroups see a plain store only after such a fence.
    late_queue: int = -1  # The number of one whose stores need a wait all the same.


Effect = Issue | Commit | Wait | Arrive | Fence | ProxyFence


def awaits_barrier(effect: Effect) -> bool:
    return type(effect) is Wait and isinstance(effect.on, Barrier)


def is_at_barrier(effect: Effect) -> bool:
    return type(effect) is Arrive or awaits_barrier(effect)
