"""Which registers can still change what a loop does. A count of its rounds, for example, cannot."""

from collections.abc import Sequence

from emu.simt.cfg import Graph, reachable
from emu.simt.operands import MachineOperand
from emu.simt.registers import RegisterFile

Register = tuple[str, int]


def each_register(operands: Sequence[MachineOperand]) -> set[Register]:
    ranges = (x.registers for x in operands if x.registers)
    return {(file, first + number) for file, first, length in ranges for number in range(length)}


def live_in_loop(graph: Graph, file: RegisterFile, index: int) -> set[Register] | None:
    """Those whose values reach a branch or an access, anywhere in the loop around an instruction.

    None if that is not known.
    """
    ahead = reachable(index, lambda x: graph.nodes[x].successors if x in graph.nodes else ())
    nodes = [graph.nodes[x] for x in sorted(ahead & graph.nodes.keys(), reverse=True)]
    if any(x.instruction.flow in ("call", "return") for x in nodes):
        return None
    predecessors: dict[int, list[int]] = {}
    for node in nodes:
        for successor in node.successors:
            predecessors.setdefault(successor, []).append(node.index)
    inside = reachable(index, lambda x: predecessors.get(x, ()))
    active = {(file.active.file, file.active.first + n) for n in range(file.active.length)}
    live, changed = {x: set(active) for x in inside}, True
    while changed:
        changed = False
        for node in (x for x in nodes if x.index in inside):
            instruction, writes = node.instruction, each_register(node.instruction.writes)
            after = active.union(*(live.get(x, ()) for x in node.successors))
            before = {x for x in after if x not in writes or not file.banks[x[0]].scalar}
            if instruction.accesses or instruction.flow != "next" or writes & after:
                before |= each_register(instruction.reads)
            changed |= not before <= live[node.index]
            live[node.index] |= before
    return active.union(*live.values())
