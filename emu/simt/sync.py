"""How instructions synchronise: they issue, commit, wait and arrive, on a queue or a barrier."""

from dataclasses import dataclass
from typing import NamedTuple

QUEUES = 8  # The most that a target may have.


class Queue(NamedTuple):
    """Asynchronous work of one wave, in groups.

    If it is `in_order`, groups end in the order of their commits, and more than `capacity` stall the
    wave. `wait` spells the instruction that waits on it, with {} for how many may stay in flight.
    """

    number: int
    in_order: bool
    capacity: int
    wait: str


@dataclass(frozen=True, slots=True)
class Barrier:
    """All of a workgroup's waves take part in it, until they end."""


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


Effect = Issue | Commit | Wait | Arrive
