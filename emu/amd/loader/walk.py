"""Decodes the instructions that a program can reach, and no others."""

import re
from functools import partial, reduce
from operator import or_

from emu.amd.decoder import decode
from emu.amd.instruction import AmdInstruction, AmdNode
from emu.amd.loader.assembly import BRANCHES, USES_PC, Assembly
from emu.amd.loader.symbols import NAME, NeedsAssemblerError
from emu.amd.operands import DecodeContext
from emu.errors import EmuError, shorten
from emu.simt.cfg import CfgNode, ControlFlowGraph, SourceLine
from emu.simt.control import fail
from emu.simt.state import FLOAT_MODES

_RELOCATION = re.compile(
    rf"(?<=[ ,(])({NAME})@(gotpcrel|rel|abs)(32|64)?(?:@(lo|hi))?(?: ?([-+] ?\d{{1,18}}))?", re.I
)
_WORD = re.compile(r"(?<![\w.$])[A-Za-z_.$][\w.$]*")
RETURNS = re.compile(r"s_set_?pc_[bi]64 s\[30:31\]", re.I)  # To a function's caller.
_LONG_BRANCH = re.compile(r"- ?(\.L[\w.$]+)")


def walk(
    assembly: Assembly,
    entry: int,
    context: DecodeContext,
    after_last: AmdInstruction,
    is_function: bool = False,
) -> "Walk":
    """`after_last` stands where the code ends. Bits of MODE that any instruction changes count in all."""
    walk_in = partial(Walk, assembly, entry, after_last, is_function)
    found = walk_in(context)
    changed = reduce(or_, [x.instruction.modal for x in found.graph.nodes.values()]) & FLOAT_MODES
    if changed & ~context.modal:
        return walk_in(context._replace(modal=context.modal | changed))
    return found


def failing(reason: str) -> AmdInstruction:
    return AmdInstruction("", flow="end", control=[fail().explained(reason)])


class Walk:
    """`contexts` has the one that each node of `graph` is decoded in."""

    def __init__(
        self,
        assembly: Assembly,
        entry: int,
        after_last: AmdInstruction,
        is_function: bool,
        context: DecodeContext,
    ) -> None:
        self._assembly, self._starting_context, self._after_last = assembly, context, after_last
        self._nodes: dict[int, AmdNode] = {}
        self.contexts: dict[int, DecodeContext] = {}
        self._named: list[int] = [entry]  # Functions whose address some instruction takes.
        while self._named:
            self._walk(self._named.pop(), certain=True)
        indirect = any(
            x.instruction.flow in ("call", "return")
            and not (is_function and RETURNS.fullmatch(x.source.text))
            for x in self._nodes.values()
        )
        addressed = sorted(assembly.code_labels.values()) if indirect else []
        for index in addressed:
            self._walk(index, certain=False)
        self.graph = ControlFlowGraph(self._nodes, entry, addressed)

    def _walk(self, first: int, certain: bool) -> None:
        """Where it is not `certain` that an instruction is reached, its error waits until it is."""
        waiting = [(first, self._starting_context)]
        while waiting:
            index, context = waiting.pop()
            if node := self._nodes.get(index):
                in_lanes = node.instruction.guard is not None
                if certain and in_lanes and self.contexts[index] != context:
                    raise node.source.error(
                        "It is reached with two settings of the registers' indexing."
                    )
                continue
            try:
                node = self._node(index, context)
            except EmuError as error:
                if certain:
                    raise type(error)(self._source(index).error(error)) from None
                node = CfgNode(index, self._source(index), failing(str(error)))
            self._nodes[index], self.contexts[index] = node, context
            if node.instruction.changes:
                context = context._replace(**node.instruction.changes)  # type: ignore[arg-type]
            for successor in node.successors:
                waiting.append((successor, context))

    def _source(self, index: int) -> SourceLine:
        code = self._assembly.code
        if index < len(code):
            return code[index]
        return code[-1]._replace(address=code[-1].end) if code else SourceLine(1, "")

    def _node(self, index: int, context: DecodeContext) -> AmdNode:
        source = self._source(index)
        start, last = source.text[:10].lower(), len(self._assembly.code) - 1
        if index > last or start == "s_code_end" or (index == last and start.startswith(".fill")):
            return CfgNode(index, source, self._after_last)
        if start[0] == "." and self._assembly.is_listing:
            raise EmuError(
                "The installed LLVM cannot disassemble this word. If it is an instruction, install "
                "a later LLVM."
            )
        if start[0] == ".":
            raise NeedsAssemblerError("This is data among the instructions.")
        text, target = source.text, None
        if start.startswith(BRANCHES):
            rest, label = _last_operand(text)
            text, label = f"{rest}label", label.strip(' "')
            if (target := self._assembly.code_labels.get(label)) is None:
                if self._assembly.is_listing:
                    raise EmuError("It branches to where no instruction starts.")
                raise EmuError(f"The label {shorten(label)!r} is not defined in the code.")
        elif "@" in text:
            text = _RELOCATION.sub(lambda match: self._relocated(source, match), text)
        elif (origin := _LONG_BRANCH.search(text)) and self._follows_pc(origin[1]):
            rest, expression = _last_operand(text)
            text = f"{rest}{self._assembly.symbols.evaluate(expression, is_jump=True)}"
            self._note(*_WORD.findall(expression))
        equations = self._assembly.symbols.equations
        if equations and not equations.keys().isdisjoint(_WORD.findall(text)):
            text = _WORD.sub(self._constant, text)
        return CfgNode(index, source, decode(context, text), target)

    def _follows_pc(self, label: str) -> bool:
        """Whether it marks the address that a jump counts from."""
        index = self._assembly.code_labels.get(label, 0)
        return index > 0 and self._source(index - 1).text.lower().startswith(USES_PC)

    def _constant(self, word: re.Match[str]) -> str:
        symbols = self._assembly.symbols
        return str(symbols.evaluate(word[0])) if word[0] in symbols.equations else word[0]

    def _relocated(self, source: SourceLine, match: re.Match[str]) -> str:
        """A relative one counts from its own bytes, which follow the instruction's first four."""
        symbol, kind, _, half, addend = match.groups("")
        kind, half = kind.lower(), half.lower()
        find = self._assembly.table_entry if kind == "gotpcrel" else self._assembly.symbols.evaluate
        value = find(symbol)
        value += int(addend.replace(" ", "") or 0) - (0 if kind == "abs" else source.address + 4)
        self._note(symbol)
        return str((value >> 32 if half == "hi" else value) % 2**32 if half else value)

    def _note(self, *symbols: str) -> None:
        labels = self._assembly.code_labels
        self._named += [labels[x] for symbol in symbols if (x := symbol.strip('"')) in labels]


def _last_operand(text: str) -> tuple[str, str]:
    """All that comes before it, and itself."""
    start = max(text.rfind(","), text.find(" ")) + 1
    return text[:start], text[start:]
