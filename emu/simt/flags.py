"""Which memory accesses may synchronise waves, as atomics and flags do.

Hardware has no instruction for a release or an acquire. Compilers write them as an atomic or a coherent
access beside waits and fences, and in LDS as a plain access. So the roles follow from how a value is used.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from emu.isa.syntax import Registers
from emu.simt.cfg import Graph, Node
from emu.simt.instruction import MachineInstruction
from emu.simt.liveness import each_register
from emu.simt.sync import is_at_barrier

_WIDEST = 8  # Bytes of an atomic access.
_LONGEST_LOOP, _FARTHEST_BRANCH = 64, 24  # In instructions.


class SyncRole(NamedTuple):
    """An "atomic" access races with no other that has a role. A "poll" is a plain load that a loop
    repeats until it changes, and a "flag" is a plain store that may be what ends such a wait.

    It `decides` if its value goes to a branch.
    """

    kind: Literal["atomic", "poll", "flag"]
    acquires: bool = False
    releases: bool = False
    decides: bool = False


class SyncRoles(NamedTuple):
    """By the instructions' indices."""

    in_lds: dict[int, SyncRole]
    in_global: dict[int, SyncRole]
    spins: bool  # Whether some loop polls global memory.


def sync_roles(graph: Graph, active: Registers) -> SyncRoles:
    nodes = [
        x for x in graph.nodes.values() if x.instruction.accesses and not x.instruction.is_copy
    ]
    polls = set(_polls(graph, active))
    in_lds = [x for x in nodes if x.instruction.accesses[0].may_be_lds]
    in_global = [x for x in nodes if x.instruction.accesses[0].space != "lds"]
    roles = _roles(in_global, polls, unmarked=False)
    for index, role in roles.items():
        if role.acquires:
            after = (graph.nodes.get(index + n) for n in range(_FARTHEST_BRANCH))
            decides = index in polls or _decides([x for x in after if x], active)
            roles[index] = role._replace(decides=decides)
    spins = any(x.index in polls for x in in_global)
    return SyncRoles(_roles(in_lds, polls, unmarked=True), roles, spins)


def _roles(nodes: Sequence[Node], polls: set[int], unmarked: bool) -> dict[int, SyncRole]:
    """If `unmarked`, no access of this memory says that it is atomic."""
    roles, coherent_loads = {}, {}
    for node in nodes:
        instruction, access = node.instruction, node.instruction.accesses[0]
        is_coherent = (
            instruction.coherence == "coherent" and access.size <= _WIDEST and not unmarked
        )
        if instruction.arrives_in_lds:  # It releases only when its phase ends.
            roles[node.index] = SyncRole("atomic", acquires=node.index in polls)
        elif access.kind == "atomic":
            roles[node.index] = SyncRole("atomic", bool(instruction.writes), releases=True)
        elif is_coherent and access.kind == "write":
            roles[node.index] = SyncRole("atomic", releases=True)
        elif is_coherent:
            coherent_loads[node.index] = SyncRole("atomic", acquires=True)
        elif node.index in polls:
            roles[node.index] = SyncRole("poll", acquires=True)
    # Kernels also use coherent loads only to spare a cache.
    may_write = any(x.instruction.coherence == "unmarked" for x in nodes)
    if roles or may_write or polls & coherent_loads.keys():
        roles |= coherent_loads
    acquires, unmarked = (
        any(x.acquires for x in roles.values()),
        unmarked or any(x.kind == "poll" for x in roles.values()),
    )
    for node in nodes if acquires else ():
        access = node.instruction.accesses[0]
        is_narrow = access.kind == "write" and access.size <= _WIDEST and access.space != "private"
        if is_narrow and (unmarked or node.instruction.coherence == "unmarked"):
            roles.setdefault(node.index, SyncRole("flag", releases=True))
    # A stale value in the load that starts a compare-and-swap loop only costs that loop a round.
    for load, swap in pairwise(nodes):
        first, second = load.instruction.accesses[0], swap.instruction.accesses[0]
        if swap.instruction.is_compare_and_swap and (first.kind, first.size) == (
            "read",
            second.size,
        ):
            roles.setdefault(load.index, SyncRole("atomic"))
    return roles


def _polls(graph: Graph, active: Registers) -> Iterator[int]:
    """Accesses in a short loop without a barrier, whose address stays and whose value ends the loop."""
    for last in (block[-1] for block in graph.blocks):
        if last.target is None or not 0 <= last.index - last.target <= _LONGEST_LOOP:
            continue
        body = [graph.nodes[x] for x in range(last.target, last.index + 1) if x in graph.nodes]
        if any(is_at_barrier(x) for node in body for x in node.instruction.effects):
            continue
        varying = each_register([x for node in body for x in node.instruction.writes])
        for number, node in enumerate(body):
            instruction = node.instruction
            stays = _may_poll(instruction) and not varying & each_register(instruction.controls)
            if stays and _decides(body[number:] + body[:number], active):
                yield node.index
            if instruction.accesses or varying & each_register(instruction.reads):
                varying |= each_register(instruction.writes)
            else:
                varying -= each_register(instruction.writes)


def _may_poll(instruction: MachineInstruction) -> bool:
    if len(instruction.accesses) != 1 or not instruction.writes:
        return False
    access, is_coherent = instruction.accesses[0], instruction.coherence == "coherent"
    return access.size <= _WIDEST and (
        is_coherent or not (access.scalar or access.space == "private")
    )


def _decides(nodes: Sequence[Node], active: Registers) -> bool:
    """Whether the first one's result flows through the others to a branch, or to the active lanes."""
    derived = each_register(nodes[0].instruction.writes)
    for instruction in (node.instruction for node in nodes[1:]):
        if not derived & each_register(instruction.reads):
            derived -= each_register(instruction.writes)
            continue
        derived |= each_register(instruction.writes)
        if instruction.flow == "branch" or (active.file, active.first) in derived:
            return True
    return False
