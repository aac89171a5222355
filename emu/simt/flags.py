"""Which memory accesses may synchronise waves, as atomics and flags do.

Hardware has no instruction for a release or an acquire. Compilers write them as an atomic or a coherent
access beside waits and fences, and in LDS as a plain access. So the roles follow from how a value is used.
"""

from collections.abc import Iterable, Iterator, Sequence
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
    repeats until it changes, and a "flag" is a plain store that may be what ends such a wait. A
    "barrier" access is an arrival or a test, in a program whose tests have an instruction of their own.

    It `decides` if its value goes to a branch.
    """

    kind: Literal["atomic", "poll", "flag", "barrier"]
    acquires: bool = False
    releases: bool = False
    decides: bool = False

    @property
    def takes_flags(self) -> bool:
        return self.acquires and self.kind != "barrier"


class SyncRoles(NamedTuple):
    """By the instructions' indices."""

    in_lds: dict[int, SyncRole]
    in_global: dict[int, SyncRole]
    spins: bool  # Whether some loop polls global memory.

    def acquires(self, index: int) -> bool:
        return any(index in x and x[index].acquires for x in (self.in_lds, self.in_global))


def sync_roles(graph: Graph, active: Registers) -> SyncRoles:
    nodes = [
        x for x in graph.nodes.values() if x.instruction.accesses and not x.instruction.is_copy
    ]
    polls = set(_polls(graph, active))
    polls |= {x.index for x in nodes if _is_local_poll(graph, x, active)}
    in_lds = [x for x in nodes if x.instruction.accesses[0].may_be_lds]
    in_global = [x for x in nodes if x.instruction.accesses[0].space != "lds"]
    seeds = {x.index for x in nodes if _seeds_swap(graph, x)} if _has_swap(nodes) else set()
    roles = _roles(in_global, polls, seeds, unmarked=False)
    for index, role in roles.items():
        if role.acquires:
            decides = index in polls or _decides(_run(graph, index, _FARTHEST_BRANCH), active)
            roles[index] = role._replace(decides=decides or index in seeds)
    for node in graph.nodes.values():
        if node.instruction.is_copy and node.instruction.accesses[1][:2] == ("global", "atomic"):
            roles[node.index] = SyncRole("atomic")
    spins = any(x.index in polls for x in in_global)
    return SyncRoles(_roles(in_lds, polls, seeds, unmarked=True), roles, spins)


def _roles(
    nodes: Sequence[Node], polls: set[int], seeds: set[int], unmarked: bool
) -> dict[int, SyncRole]:
    """If `unmarked`, no load or store of this memory says that it is atomic."""
    roles, coherent_loads, may_raise = {}, {}, False
    has_tests = any(x.instruction.awaits_in_lds for x in nodes)
    for node in nodes:
        instruction, access = node.instruction, node.instruction.accesses[0]
        coherence = instruction.coherence if access.size <= _WIDEST else "cached"
        is_coherent = coherence == "coherent" and not unmarked
        if instruction.awaits_in_lds or (instruction.arrives_in_lds and has_tests):
            roles[node.index] = SyncRole("barrier", acquires=not instruction.arrives_in_lds)
        elif instruction.arrives_in_lds:  # It releases only when its phase ends.
            roles[node.index] = SyncRole("atomic", acquires=node.index in polls)
        elif access.kind == "atomic":
            roles[node.index] = SyncRole("atomic", bool(instruction.writes), releases=True)
        elif is_coherent and access.kind == "write":
            roles[node.index] = SyncRole("atomic", releases=True)
        elif access.kind == "write":
            may_raise |= coherence == "unmarked"
        elif is_coherent:
            coherent_loads[node.index] = SyncRole("atomic", acquires=True)
        elif node.index in polls:
            roles[node.index] = SyncRole("poll", acquires=True)
        elif node.index in seeds:
            roles[node.index] = SyncRole("atomic", decides=True)
    # Kernels also use coherent loads only to spare a cache.
    if roles or may_raise or polls & coherent_loads.keys():
        roles |= coherent_loads
    unmarked |= any(x.kind == "poll" for x in roles.values())
    for node in nodes if any(x.takes_flags for x in roles.values()) else ():
        access = node.instruction.accesses[0]
        is_narrow = access.kind == "write" and access.size <= _WIDEST and access.space != "private"
        if is_narrow and (unmarked or node.instruction.coherence != "cached"):
            roles.setdefault(node.index, SyncRole("flag", releases=True))
    return roles


def _run(graph: Graph, first: int, length: int) -> list[Node]:
    return [graph.nodes[x] for x in range(first, first + length) if x in graph.nodes]


def _is_local_poll(graph: Graph, node: Node, active: Registers) -> bool:
    """A load that is marked as atomic within its workgroup needs no loop that can be recognised."""
    is_marked = node.instruction.coherence == "local" and _may_poll(node.instruction)
    return is_marked and _decides(_run(graph, node.index, _LONGEST_LOOP), active)


def _has_swap(nodes: Iterable[Node]) -> bool:
    return any(x.instruction.is_compare_and_swap for x in nodes)


def _seeds_swap(graph: Graph, node: Node) -> bool:
    """Whether it loads a compare-and-swap's first guess. A stale one only costs the loop a round."""
    access = node.instruction.accesses[0]
    if access.kind != "read" or access.space == "private" or access.size > _WIDEST:
        return False
    run = _run(graph, node.index, 2 * _LONGEST_LOOP)
    return _has_swap(run) and any(
        x.is_compare_and_swap and derived & each_register(x.data) for x, derived in _users(run)
    )


def _polls(graph: Graph, active: Registers) -> Iterator[int]:
    """Accesses in a short loop without a barrier, whose address stays and whose value ends the loop."""
    for last in (block[-1] for block in graph.blocks):
        if last.target is None or not 0 <= last.index - last.target <= _LONGEST_LOOP:
            continue
        body = _run(graph, last.target, last.index + 1 - last.target)
        if any(is_at_barrier(x) for node in body for x in node.instruction.effects):
            continue
        if not any(_may_poll(node.instruction) for node in body):
            continue
        varying = each_register([x for node in body for x in node.instruction.writes])
        for node in body:  # A scan of several flags may reset its index at the loop's end.
            _follow(varying, node.instruction)
        for number, node in enumerate(body):
            instruction = node.instruction
            stays = _may_poll(instruction) and not varying & each_register(instruction.controls)
            if stays and _decides(body[number:] + body[:number], active):
                yield node.index
                # Compilers often put a copy of the first round before the loop.
                before = _run(graph, last.target - _FARTHEST_BRANCH, _FARTHEST_BRANCH)
                same = [n for n, x in enumerate(before) if x.instruction.name == instruction.name]
                if same and _decides(before[same[-1] :], active):
                    yield before[same[-1]].index
            _follow(varying, instruction)


def _follow(varying: set[tuple[str, int]], instruction: MachineInstruction) -> None:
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
    return any(
        x.flow == "branch" or (active.file, active.first) in each_register(x.writes)
        for x, _ in _users(nodes)
    )


def _users(nodes: Sequence[Node]) -> Iterator[tuple[MachineInstruction, set[tuple[str, int]]]]:
    """Those that the first one's result flows to, each with the registers that it has reached by then."""
    derived, is_spilled = each_register(nodes[0].instruction.writes), False
    for instruction in (node.instruction for node in nodes[1:]):
        spills = {x.kind for x in instruction.accesses if x.may_be_scratch}
        if derived & each_register(instruction.reads) or (is_spilled and "read" in spills):
            yield instruction, derived
            derived |= each_register(instruction.writes)
            is_spilled |= "write" in spills
        else:
            derived -= each_register(instruction.writes)
