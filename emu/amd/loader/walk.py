"""Decodes the lines that a kernel can reach, and no others."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from emu.amd.alu.decode import plain_name
from emu.amd.decoder import decode
from emu.amd.loader.assembly import Assembly, SourceLine
from emu.amd.loader.symbols import NAME
from emu.amd.operands import DecodeContext
from emu.errors import EmuError, shorten
from emu.simt.instruction import AmdInstruction
from emu.simt.steps import fail

_LONGEST_BLOCK = 256
_RELOCATION = re.compile(
    rf"(?<=[ ,(])({NAME})@(gotpcrel|rel|abs)(32|64)?(?:@(lo|hi))?(?: ?([-+] ?\d{{1,18}}))?", re.I
)
_WORD = re.compile(r"(?<![\w.$])[A-Za-z_.$][\w.$]*")


class Line(NamedTuple):
    """`index` counts all the file's instructions, and `target` is that of the line's label."""

    index: int  # type: ignore[assignment]
    source: SourceLine
    decoded: AmdInstruction
    target: int | None

    @property
    def mnemonic(self) -> str:
        """As the text spells it, but for a suffix that names an encoding."""
        return plain_name(self.source.text.partition(" ")[0].lower())

    @property
    def successors(self) -> list[int]:
        """Those that are known before it runs."""
        onwards = self.decoded.flow in ("next", "branch", "call")
        return [self.index + 1] * onwards + ([] if self.target is None else [self.target])


class Reach:
    """`lines` are in the file's order. A line in `leaders` starts a block, which runs as a whole."""

    def __init__(self, assembly: Assembly, entry: int, context: DecodeContext) -> None:
        self._assembly, self._starting_context = assembly, context
        self._found: dict[int, tuple[Line, DecodeContext]] = {}
        self._decoded: dict[tuple[str, DecodeContext], AmdInstruction] = {}
        self._named: list[int] = [entry]  # Functions whose address some line takes.
        while self._named:
            self._walk(self._named.pop(), certain=True)
        self.leaders = {entry}
        if any(line.decoded.flow in ("call", "return") for line, _ in self._found.values()):
            self.leaders |= set(assembly.code_labels.values())
            for index in sorted(self.leaders):
                self._walk(index, certain=False)
        self.lines = {index: self._found[index][0] for index in sorted(self._found)}
        for index, line in self.lines.items():
            if line.decoded.flow != "next" or index % _LONGEST_BLOCK == 0:
                self.leaders.update([index + 1, *line.successors])

    def blocks(self) -> Iterator[list[Line]]:
        block: list[Line] = []
        for index, line in self.lines.items():
            if block and index in self.leaders:
                yield block
                block = []
            block.append(line)
        yield block

    def _walk(self, first: int, certain: bool) -> None:
        """Where it is not `certain` that a line is reached, its error waits until it is."""
        waiting = [(first, self._starting_context)]
        while waiting:
            index, context = waiting.pop()
            if index in self._found:
                line, earlier = self._found[index]
                if (
                    certain
                    and earlier != context
                    and line.decoded.unit not in ("control", "salu", "smem")
                ):
                    raise line.source.error(
                        "It is reached with two settings of the registers' indexing."
                    )
                continue
            try:
                line = self._line(index, context)
            except EmuError as error:
                if certain:
                    raise self._source(index).error(error) from None
                line = self._failing(index, str(error))
            self._found[index] = line, context
            after = context._replace(**line.decoded.changes) if line.decoded.changes else context  # type: ignore[arg-type]
            waiting += [(successor, after) for successor in line.successors]

    def _source(self, index: int) -> SourceLine:
        code = self._assembly.code
        return code[index] if index < len(code) else code[-1]._replace(address=code[-1].end)

    def _failing(self, index: int, reason: str) -> Line:
        decoded = AmdInstruction("", "control", [fail().explained(reason)], flow="end")
        return Line(index, self._source(index), decoded, None)

    def _line(self, index: int, context: DecodeContext) -> Line:
        source = self._source(index)
        if index >= len(self._assembly.code) or source.text.lower().startswith(
            (".fill", "s_code_end")
        ):
            return self._failing(
                index, "The wave has run off the end of the code. End it with s_endpgm."
            )
        text, target = source.text, None
        if text[:9].lower().startswith(("s_branch", "s_cbranch", "s_call")):
            rest, label = _last_operand(text)
            text, label = f"{rest}label", label.strip(' "')
            if (target := self._assembly.code_labels.get(label)) is None:
                raise EmuError(f"The label {shorten(label)!r} is not defined in the code.")
        elif "@" in text:
            text = _RELOCATION.sub(lambda match: self._relocated(source, match), text)
        elif "(.L" in text or " .L" in text:  # The distance of a long branch.
            rest, expression = _last_operand(text)
            text = f"{rest}{self._assembly.symbols.evaluate(expression)}"
            self._note(*_WORD.findall(expression))
        if (text, context) not in self._decoded:
            self._decoded[text, context] = decode(context, _WORD.sub(self._constant, text))
        return Line(index, source, self._decoded[text, context], target)

    def _constant(self, word: re.Match[str]) -> str:
        symbols = self._assembly.symbols
        return str(symbols.evaluate(word[0])) if word[0] in symbols.equations else word[0]

    def _relocated(self, source: SourceLine, match: re.Match[str]) -> str:
        """A relative one counts from its own bytes, which follow the instruction's first four."""
        symbol, kind, _, half, addend = match.groups("")
        kind, half = kind.lower(), half.lower()
        value = (
            self._assembly.table_entry if kind == "gotpcrel" else self._assembly.symbols.evaluate
        )(symbol)
        value += int(addend.replace(" ", "") or 0) - (source.address + 4) * (kind != "abs")
        self._note(symbol)
        return str(value >> 32 * (half == "hi") & 2**32 - 1 if half else value)

    def _note(self, *symbols: str) -> None:
        labels = self._assembly.code_labels
        self._named += [labels[x] for symbol in symbols if (x := symbol.strip('"')) in labels]


def _last_operand(text: str) -> tuple[str, str]:
    """All that comes before it, and itself."""
    start = max(text.rfind(","), text.find(" ")) + 1
    return text[:start], text[start:]
