"""Lays out a program's steps, with those of its analysis passes, for one arithmetic and one path."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from emu.errors import EmuError
from emu.simt import barriers
from emu.simt.cfg import Node
from emu.simt.code import External, Label, LinkedCode, Table
from emu.simt.control import enter_block, jump
from emu.simt.instruction import END, HERE, JUMPS, NEXT, TARGET
from emu.simt.matrix import MatrixCall
from emu.simt.passes import RUNS, AnalysisPass, ArenaLayout, ResultTable
from emu.simt.polling import PollState, await_earlier_workgroups, give_way
from emu.simt.program import KernelProgram, MachineProgram
from emu.simt.steps import Immediate, Specialisation, Step
from emu.simt.sync import Arrive, Barrier, Wait
from emu.simt.workgroup import SLICE

_ACCESS_COST, _REPEATING_COST = 8, 2**14  # In plain instructions.
_AGAIN = Label("again")
_HOOKS = [name for name in vars(AnalysisPass) if not name.startswith("_")]
_KERNEL_OVER_BUDGET = (
    "The workgroup has used up its budget of instructions, so this is likely an endless loop. "
    "If it is not, pass a greater `budget`."
)
_WAVE_OVER_BUDGET = (
    "The wave has used up its budget of instructions, so this is likely an endless loop."
)


class Linker:
    """`steps` are in the order of memory, and `nodes` has the instruction that each belongs to."""

    def __init__(
        self,
        program: MachineProgram,
        layout: ArenaLayout,
        passes: Sequence[AnalysisPass],
        arithmetic: str,
        scalar: bool,
    ) -> None:
        self._program, self._graph, self._layout = program, program.graph, layout
        self._path, self._roles = (arithmetic, scalar), program.roles
        self._hooks: dict[str, list[Any]] = {name: [] for name in _HOOKS}
        for own, name in product(passes, _HOOKS):
            if getattr(type(own), name) is not getattr(AnalysisPass, name):
                self._hooks[name].append(getattr(own, name))
        self.steps: list[Step] = []
        self.nodes: list[Node] = []
        self._labels: dict[Hashable, int] = {}  # The number of the step that each marks.
        for block in self._graph.blocks:
            self._add_block(block)

    @cached_property
    def handlers(self) -> list[Specialisation]:
        return list(dict.fromkeys(step.code for step in self.steps))

    def _add_block(self, block: Sequence[Node]) -> None:
        is_kernel, steps = isinstance(self._program, KernelProgram), self.steps
        counter = Immediate(self._layout.counter(RUNS, block)) if is_kernel else None
        enter = enter_block(counter, Immediate(len(block)), Immediate(sum(map(self._cost, block))))
        self._labels[block[0].index] = len(steps)
        steps.append(enter.explained(_KERNEL_OVER_BUDGET if is_kernel else _WAVE_OVER_BUDGET))
        for hook in self._hooks["enter_block"]:
            hook()
        for node in block:
            self._add_instruction(node)
            if node.instruction.begin:
                self._labels[node.index, NEXT] = len(steps)
            self.nodes += [node] * (len(steps) - len(self.nodes))

    def _add_instruction(self, node: Node) -> None:
        instruction, hooks, steps = node.instruction, self._hooks, self.steps
        for hook in hooks["before"]:
            steps += hook(node)
        if node.index in self._roles.in_global:
            steps.append(await_earlier_workgroups())
        steps += instruction.begin
        if instruction.accesses:
            self._labels[node.index, _AGAIN] = len(steps)
            for step in instruction.locate:
                for hook in hooks["replace_locating"]:
                    step = hook(node, step)
                steps.append(step)
            for hook in hooks["located"]:
                steps += hook(node)
        for work in instruction.steps:
            call = work if isinstance(work, MatrixCall) else None
            own = [work.compile(*self._path)[0] if isinstance(work, MatrixCall) else work]
            for hook in hooks["replace"]:
                own = [new for step in own for new in hook(node, step, call)]
            steps += own
        for hook in hooks["moved"] if instruction.accesses else ():
            steps += hook(node)
        if instruction.repeats:
            steps.append(jump(Immediate(_AGAIN)))
            self._labels[node.index, END] = len(steps)
        for effect in instruction.effects:
            if type(effect) is Arrive:
                for hook in hooks["arriving"]:
                    steps += hook(node, effect.barrier)
                steps.append(barriers.arrive(effect.barrier))
            elif type(effect) is Wait and isinstance(effect.on, Barrier):
                steps.append(barriers.wait(effect.on))
        steps += instruction.control
        for hook in hooks["after"]:
            steps += hook(node)
        if instruction.accesses and self._roles.acquires(node.index):
            offset = Immediate(self._layout.in_each_wave(PollState.nbytes))
            access, tests_phase = instruction.accesses[0], bool(instruction.awaits_in_lds)
            steps.append(give_way(access, tuple(instruction.writes), offset, tests_phase))

    def _cost(self, node: Node) -> int:
        instruction = node.instruction
        cost = 1 + _ACCESS_COST * len(instruction.accesses) + _REPEATING_COST * instruction.repeats
        for call in instruction.steps:
            if isinstance(call, MatrixCall):
                try:
                    cost += SLICE // call.compile(*self._path)[1]
                except EmuError as error:
                    raise node.source.error(error) from None
        return cost

    def link(self) -> LinkedCode:
        words: list[Any] = []
        starts, relative = [], []
        externals: dict[External, list[int]] = defaultdict(list)
        tables: dict[int, int] = {}
        for step in self.steps:
            starts.append(len(words))
            words.append(0)
            words += step.immediates
        for position, word in enumerate(words):  # Tables join the end as they are met.
            if type(word) is Label:
                word = self._resolved(word, self.nodes[bisect_right(starts, position) - 1])
            if isinstance(word, int):
                words[position] = word % 2**64
            elif isinstance(word, External):
                words[position] = 0
                externals[word].append(position)
            else:
                if (is_table := isinstance(word, Table)) and id(word) not in tables:
                    tables[id(word)] = len(words)
                    words += word
                at = tables[id(word)] if is_table else starts[self._labels[word.name]]
                words[position] = 8 * at
                relative.append(position)
        kinds = {handler: number for number, handler in enumerate(self.handlers)}
        results = self._layout.results
        return LinkedCode(
            np.array(words, np.uint64),
            8 * starts[self._labels[self._graph.entry]],
            np.array(starts, np.int32),
            np.array([kinds[step.code] for step in self.steps], np.int32),
            np.array([node.index for node in self.nodes], np.int32),
            [f"{self._program.registers.rules} {handler}" for handler in kinds],
            np.array(relative, np.int32),
            dict(externals),
            self._layout,
            {name: self._result_table(results.pop(name)) for name in list(results)},
            self._registers_used(),
            bool(self._roles.in_global),
        )

    def _resolved(self, label: Label, node: Node) -> Label | Table | int:
        if label == HERE:
            return node.source.end
        if label == JUMPS:
            return self._jumps
        if label in (END, NEXT, _AGAIN):
            return Label((node.index, label))
        return Label(node.target) if label == TARGET else label

    @cached_property
    def _jumps(self) -> Table:
        """As `jump_to_register` reads it."""
        leaders = {block[0].source.address: block[0].index for block in self._graph.blocks}
        addresses = range(min(leaders), max(leaders) + 4, 4)
        steps = (Label(leaders[x]) if x in leaders else 0 for x in addresses)
        return Table([addresses[0], len(addresses), *steps])

    def _result_table(self, counters: Sequence[tuple[int, int]]) -> ResultTable:
        places: dict[str, int] = {}
        rows = []
        for index, counter in counters:
            node = self._graph.nodes[index]
            place = places.setdefault(node.instruction.name, len(places))
            rows.append((index, node.source.number, place, counter))
        return ResultTable(np.array(rows, np.int64).reshape(-1, 4).T.copy(), list(places))

    def _registers_used(self) -> dict[str, int]:
        """How many of each bank's registers it can touch."""
        banks = self._program.registers.banks
        used = dict.fromkeys(banks, 0)
        for node in self._graph.nodes.values():
            for operand in node.instruction.reads + node.instruction.writes:
                if registers := operand.registers:
                    file, first, length = registers
                    stop = banks[file].size if operand.form.indexed else first + length
                    used[file] = max(used[file], stop)
        return used
