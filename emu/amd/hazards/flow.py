"""What a wave may have done before it reaches an instruction."""

from collections.abc import Callable

from emu.amd.instruction import AmdGraph, AmdInstruction


def states_before(graph: AmdGraph, after: Callable[[AmdInstruction, int], int]) -> dict[int, int]:
    """For each instruction, the union over all paths of a set of bits that starts empty.

    `after(instruction, bits)` gives the set that follows it.
    """
    blocks = {block[0].index: block for block in graph.blocks}
    entering, waiting, states = dict.fromkeys(blocks, 0), dict.fromkeys(reversed(blocks)), {}
    while waiting:
        first, _ = waiting.popitem()
        bits = entering[first]
        for node in blocks[first]:
            states[node.index], bits = bits, after(node.instruction, bits)
        for successor in node.successors:
            if bits & ~entering[successor]:
                entering[successor] |= bits
                waiting.setdefault(successor)
    return states
