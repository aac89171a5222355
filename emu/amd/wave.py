"""A few lines of assembly, and a lone wave that runs them."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from emu.amd import barriers
from emu.amd.instruction import AmdGraph, AmdInstruction
from emu.amd.loader.assembly import Assembly
from emu.amd.loader.descriptor import default_mode
from emu.amd.loader.walk import walk
from emu.amd.matrix_checks import PartialExec
from emu.amd.operands import DecodeContext
from emu.amd.registers import register_file
from emu.isa.decode import partial_overlap
from emu.isa.syntax import Registers
from emu.isa.targets import Target
from emu.jit.mode import in_default_mode
from emu.simt.control import stop
from emu.simt.executable import Executable
from emu.simt.program import MachineProgram
from emu.simt.registers import RegisterFile
from emu.simt.single_wave import SingleWave, run_loop
from emu.simt.state import FLOAT_MODES, USUAL_MODE, WaveStatus

_MOST_SEEN = 4096
_END = AmdInstruction("s_endpgm", flow="end", control=[stop(WaveStatus.ENDED)])


class Snippet(MachineProgram):
    """Lines that start in a given context. If `stateful`, they may leave the wave in another."""

    def __init__(self, assembly: Assembly, context: DecodeContext) -> None:
        self.name, self._target = "the program", context.target
        self.walk, self.stateful = walk(assembly, 0, context, _END), False
        for node in self.graph.nodes.values():
            instruction = node.instruction
            self.stateful |= bool(instruction.changes or instruction.modal)
            if instruction.accesses or instruction.name in (*barriers.DECODERS, "s_setvskip"):
                raise node.source.error(
                    "A Wave has only registers, and no memory or workgroup. Run this in a whole "
                    "kernel, with emu.load_kernel."
                )
            if instruction.matrix and (cause := partial_overlap(instruction.matrix)):
                raise node.source.error(cause)

    @property
    def registers(self) -> RegisterFile:
        return register_file(self._target)

    @property
    def graph(self) -> AmdGraph:
        return self.walk.graph


class LinkedSnippet(NamedTuple):
    snippet: Snippet
    executable: Executable


class Listing:
    """Assembled lines. They are decoded again for a wave whose MODE or indexing is not the usual."""

    @in_default_mode
    def __init__(self, text: str, target: Target) -> None:
        target.require_waves()
        self.target, self._assembly = target, Assembly(text)
        self._snippets = {DecodeContext(target): Snippet(self._assembly, DecodeContext(target))}
        self._linked: dict[tuple[DecodeContext, str, bool], LinkedSnippet] = {}
        self.nodes = [*self._snippets[DecodeContext(target)].graph.nodes.values()]

    def __len__(self) -> int:
        return len(self._assembly.code)

    def link(self, context: DecodeContext, arithmetic: str, scalar: bool) -> LinkedSnippet:
        if (context, arithmetic, scalar) not in self._linked:
            own = context._replace(target=self.target)
            snippet = self._snippets.get(own) or in_default_mode(Snippet)(self._assembly, own)
            passes = [PartialExec(snippet.graph.nodes, warns=True)]
            executable = Executable(snippet, lambda layout: passes, arithmetic, scalar)
            self._linked[context, arithmetic, scalar] = LinkedSnippet(snippet, executable)
        return self._linked[context, arithmetic, scalar]


# With the loop that runs it, and its first step unless it is stateful.
_SeenText = tuple[Callable[[int, int, int], int], int, LinkedSnippet]


class AmdWave(SingleWave):
    """Its `context` has what earlier instructions have done to the decoding of later ones."""

    def __init__(self, target: Target, arithmetic: str) -> None:
        super().__init__(register_file(target))
        self.banks = {x: self[Registers(x, 0, getattr(target.registers, x))] for x in "vas"}
        self.write(self.registers.mode, default_mode(target))
        self.configure(DecodeContext(target), arithmetic)

    def configure(self, context: DecodeContext, arithmetic: str) -> None:
        modal = (self.read(self.registers.mode) ^ USUAL_MODE) & FLOAT_MODES
        self.context = context._replace(target=self.target, modal=modal)
        self.arithmetic = arithmetic
        self._seen = _texts_seen(self.context, arithmetic)

    def execute(self, text: str, scalar: bool) -> None:
        """It calls no more Python than it must, since users call it in loops."""
        loop, entry, linked = self._seen[scalar].get(text) or self._link(text, scalar)
        if not entry:
            self._run_stateful(linked, 1)
        elif loop(self.address, entry, 1):
            self.go_on(linked.executable, 1)

    def _link(self, text: str, scalar: bool) -> _SeenText:
        if len(seen := self._seen[scalar]) >= _MOST_SEEN:
            seen.clear()
        linked = Listing(text, self.target).link(self.context, self.arithmetic, scalar)
        seen[text] = run_loop(), 0 if linked.snippet.stateful else linked.executable.entry, linked
        return seen[text]

    def run_listing(self, listing: Listing, rounds: int, scalar: bool) -> None:
        linked = listing.link(self.context, self.arithmetic, scalar)
        while rounds and linked.snippet.stateful:
            # Once a round ends in the context that it began in, all later ones can use its code.
            before = self.context
            self._run_stateful(linked, 1)
            rounds -= 1
            if self.context == before and not any(
                x.instruction.flow == "branch" for x in listing.nodes
            ):
                self._run_stateful(linked, rounds)
                return
            linked = listing.link(self.context, self.arithmetic, scalar)
        self.run(linked.executable, rounds)

    def _run_stateful(self, linked: LinkedSnippet, rounds: int) -> None:
        try:
            self.run(linked.executable, rounds)
        finally:
            last = self.last_node(linked.executable)
            self.configure(linked.snippet.walk.contexts[last.index], self.arithmetic)


@lru_cache(64)
def _texts_seen(context: DecodeContext, arithmetic: str) -> tuple[dict[str, _SeenText], ...]:
    """What `execute` has linked, for the SIMD path and the scalar one. Like waves share it."""
    return {}, {}
