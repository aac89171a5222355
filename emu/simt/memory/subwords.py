"""LLVM widens an atomic of 8 or 16 bits to the aligned word that holds it, which may pass an array's end."""

from dataclasses import replace

from emu.simt.cfg import Graph, Node
from emu.simt.instruction import MachineInstruction
from emu.simt.memory import transfers
from emu.simt.memory.slots import resolve


def widen_first_loads(graph: Graph) -> None:
    """The load that starts a compare-and-swap loop may reach as far as the swap."""
    last: Node | None = None
    for node in graph.nodes.values():
        instruction = node.instruction
        if len(instruction.accesses) != 1 or (access := instruction.accesses[0]).space == "lds":
            continue
        if access.widened and instruction.is_compare_and_swap and last:
            last.instruction, last = _widened(last.instruction), None
        elif access.kind == "read" and access.size == 4 and not access.scalar:
            last = node


def _widened(load: MachineInstruction) -> MachineInstruction:
    access = load.accesses[0]._replace(ragged=True, widened=True)
    step = transfers.load(access._replace(space="global"), load.writes[0], None, None)
    return replace(
        load, accesses=[access], locate=[*load.locate[:-1], resolve(access)], steps=[step]
    )
