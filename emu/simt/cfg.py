"""The control-flow graph of the instructions that a program can reach."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from emu.errors import EmuError, shorten
from emu.simt.instruction import MachineInstruction

_LONGEST_BLOCK = 256  # A wave's turn can end only between blocks.

Decoded = TypeVar("Decoded", bound=MachineInstruction, covariant=True)


class SourceLine(NamedTuple):
    """`origin` is the place in the compiler's input, from `.loc`. The next instruction is at `end`."""

    number: int
    text: str
    origin: str = ""
    address: int = 0
    end: int = 0

    def __str__(self) -> str:
        origin = f"  ({self.origin})" if self.origin else ""
        return f"line {self.number}: {shorten(self.text)}{origin}"

    def error(self, cause: object) -> EmuError:
        return EmuError(f"{self}\n  {cause}")


class CfgNode(Generic[Decoded]):
    """An instruction in its place. `index` counts all the file's, and `target` is that of its label.

    `successors` are the indices that are known, before it runs, to be able to follow.
    """

    __slots__ = ("index", "instruction", "source", "successors", "target")

    def __init__(
        self, index: int, source: SourceLine, instruction: Decoded, target: int | None = None
    ) -> None:
        self.index, self.source, self.instruction, self.target = index, source, instruction, target
        self.successors = [index + 1] if instruction.flow in ("next", "branch", "call") else []
        if target is not None:
            self.successors.append(target)


Node = CfgNode[MachineInstruction]


class ControlFlowGraph(Generic[Decoded]):
    """`nodes` and `blocks` are in the file's order. An indirect jump may go to any of `addressed`."""

    def __init__(
        self, nodes: Mapping[int, CfgNode[Decoded]], entry: int, addressed: Collection[int] = ()
    ) -> None:
        self.nodes, self.entry = dict(sorted(nodes.items())), entry
        leaders = {entry, *addressed}
        for index, node in self.nodes.items():
            if node.instruction.flow != "next" or (index + 1) % _LONGEST_BLOCK == 0:
                leaders.update([index + 1, *node.successors])
        self.blocks: list[list[CfgNode[Decoded]]] = []
        for index, node in self.nodes.items():
            if index in leaders or not self.blocks:
                self.blocks.append([])
            self.blocks[-1].append(node)


Graph = ControlFlowGraph[MachineInstruction]


def reachable(start: int, neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    reached, left = {start}, [start]
    while left:
        new = set(neighbours(left.pop())) - reached
        reached |= new
        left += new
    return reached
