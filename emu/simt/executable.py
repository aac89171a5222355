"""A kernel's steps, with those of its watchers, for one arithmetic and one path."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from emu.amd.control import jump
from emu.amd.kernel import Program
from emu.amd.loader.walk import Line
from emu.amd.matrix import MatrixCall
from emu.errors import EmuError
from emu.simt.code import Code, Label
from emu.simt.instruction import END, HERE, JUMPS, TARGET
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.scheduler import SLICE, enter_block
from emu.simt.steps import Immediate, Step

_ACCESS_COST, _REPEATING_COST = 8, 2**14  # In plain instructions.
_OVER_BUDGET = (
    "The workgroup has used up its budget of instructions, so this is likely an endless loop, or "
    "a wait for a workgroup that has not started. If it is neither, pass a greater `budget`."
)


class Executable:
    def __init__(
        self,
        program: Program,
        layout: ArenaLayout,
        watchers: Sequence[AnalysisPass],
        arithmetic: str,
        scalar: bool,
    ) -> None:
        self.program, self.layout, self.watchers = program, layout, watchers
        self.blocks = list(program.reach.blocks())
        self._path = arithmetic, scalar
        self._products: dict[MatrixCall, tuple[Step, int]] = {}
        first, last = (self.blocks[end][0].source.address for end in (0, -1))
        self._jumps = np.zeros(2 + (last - first) // 4 + 1, np.int64)
        self._jumps[:2] = first, len(self._jumps) - 2
        self.code = Code(self._items(), program.target.lanes)
        for line, *_ in self.blocks:
            self._jumps[2 + (line.source.address - first) // 4] = self.code.address(
                Label(line.index)
            )
        self.entry = self.code.address(Label(program.entry))
        # For each line: its block, and its mnemonic's place among the distinct ones.
        places: dict[str, int] = {}
        self._block_of = np.repeat(range(len(self.blocks)), list(map(len, self.blocks)))
        self._mnemonic_of = np.array(
            [places.setdefault(x.mnemonic, len(places)) for block in self.blocks for x in block]
        )
        self._mnemonics = list(places)

    def mnemonic_counts(self, runs: Sequence[NDArray[np.int64]]) -> Counter[str]:
        """From how often each thread ran each block."""
        totals = np.zeros(len(self._mnemonics), np.int64)
        for counts in runs:
            np.add.at(totals, self._mnemonic_of, counts[self._block_of])
        return Counter({x: n for x, n in zip(self._mnemonics, totals.tolist(), strict=True) if n})

    def _items(self) -> Iterator[tuple[Step | Label, Line]]:
        for number, block in enumerate(self.blocks):
            first, cost = block[0], sum(map(self._cost, block))
            enter = enter_block(Immediate(number), Immediate(len(block)), Immediate(cost))
            yield Label(first.index), first
            yield enter.explained(_OVER_BUDGET), first
            for watcher in self.watchers:
                watcher.enter_block()
            for line in block:
                placed = line.decoded.unit == "control" or line.decoded.repeats
                for item in self._steps(line):
                    if placed and isinstance(item, Step):
                        item = self._placed(item, line)
                    yield item, line

    def _steps(self, line: Line) -> Iterator[Step | Label]:
        decoded, watchers = line.decoded, self.watchers
        for watcher in watchers:
            yield from watcher.before(line)
        yield from decoded.begin
        if decoded.repeats:
            yield Label((line.index, "again"))
        for step in decoded.locate:
            for watcher in watchers:
                step = watcher.replace_locating(line, step)
            yield step
        for watcher in watchers if decoded.accesses else ():
            yield from watcher.located(line)
        for effect in decoded.steps:
            product = effect if isinstance(effect, MatrixCall) else None
            steps = [self._products[effect][0] if isinstance(effect, MatrixCall) else effect]
            for watcher in watchers:
                steps = [new for step in steps for new in watcher.replace(line, step, product)]
            yield from steps
        for watcher in watchers if decoded.accesses else ():
            yield from watcher.moved(line)
        if decoded.repeats:
            yield from (jump(Immediate(Label((line.index, "again")))), Label((line.index, END)))
        for watcher in watchers:
            yield from watcher.after(line)

    def _placed(self, step: Step, line: Line) -> Step:
        meant = {TARGET: Label(line.target), END: Label((line.index, END)), JUMPS: self._jumps}
        meant[HERE] = line.source.end
        return step._replace(
            words=tuple(meant.get(x, x) if isinstance(x, Label) else x for x in step.words)
        )

    def _cost(self, line: Line) -> int:
        cost = (
            1 + _ACCESS_COST * len(line.decoded.accesses) + _REPEATING_COST * line.decoded.repeats
        )
        for product in line.decoded.steps:
            if isinstance(product, MatrixCall):
                if product not in self._products:
                    try:
                        self._products[product] = product.compile(*self._path)
                    except EmuError as error:
                        raise line.source.error(error) from None
                cost += SLICE // self._products[product][1]
        return cost
