"""Reads PTX text as a module: its functions, their nested scopes, and its variables."""

import math
import re
from collections.abc import Iterator

from emu.errors import EmuError, shorten
from emu.ptx.declarations import declare
from emu.ptx.syntax import NAME, PtxFunction, PtxVariable, Scope, parse_statement
from emu.simt.cfg import SourceLine

_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"?|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)')
_INLINE_ASM = re.compile(r"// begin inline asm.*?(?:// end inline asm|\Z)", re.S)
_LOC_LINE = re.compile(r"^[ \t]*\.loc[ \t\d]+(?:, function_name .*|//.*)?$", re.M)
_PIECE = re.compile(
    rf"""\s*+(?:
      (?P<brace>[{{}}])
    | (?P<directive>\.(?:version|address_size)\s+[\d.]+ | \.target\s+\w+(?:\s*,\s*\w+)*
        | \.file\s+\d+(?:\s*"(?:[^"\\\n]|\\.)*")+(?:\s*,\s*\d+)*
        | \.loc(?:\s+\d+)+(?:\s*,\s*(?:function_name\s+[\w$.]+(?:\s*\+\s*\d+)?|inlined_at(?:\s+\d+)+))*)
    | (?P<ignored>\.section\b[^{{]*\{{[^}}]*\}}|\.pragma\b[^;]*;|;)
    | (?P<label>{NAME})\s*:(?!:)
    | (?P<header>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b(?:\.pragma\s*"[^"]*"\s*;|[^{{;])*+[{{;])
    | (?P<statement>[^;]*);
    | (?P<unfinished>(?s:.{{1,200}}))
    )""",
    re.X,
)
_HEADER = re.compile(
    r"(?:\.(?:visible|extern|weak) )*\.(entry|func)\s*(?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?"
    rf"(?:\(([^()]*)\))?\s*({NAME})\s*(?:\(([^()]*)\))?(.*)[{{;]",
    re.S,
)
_DEEPEST_SCOPE = 100
# For `expansions.py`, and the memory through which a cooperative launch's blocks synchronise.
_BUILT_IN = (
    ".reg .b32 %$stack, %$call; .reg .b64 %$value, %$address, %$top, %$base; .reg .pred %$test; "
    ".global .b64 %$grid[32]"  # The first variable after it is aligned as on a device.
)


class Module:
    """`variables` are those of all scopes, in the text's order. `functions` are those that have a body.

    `headers` has the name of each that is declared, and the name of its body, which an alias changes.
    """

    def __init__(self, text: str) -> None:
        self.functions, self.variables = dict[str, PtxFunction](), list[PtxVariable]()
        self.scope = self._scope = Scope()
        self._function: PtxFunction | None = None
        self.target = self._label = self._origin = ""
        self.headers, self.version = dict[str, str](), math.inf
        for declaration in _BUILT_IN.split("; "):
            self._declare(declaration)
        text = _without_comments(text)
        self._files = dict(re.findall(r'\.file\s+(\d+)\s+"(?:[^"\n]*/)?([^"/\n]*)"', text))
        readers = {
            "brace": self._read_brace,
            "directive": self._read_directive,
            "label": self._read_label,
            "header": self._read_header,
            "statement": self._read_statement,
        }
        for kind, line, written in _pieces(text):
            source = SourceLine(line, written, self._origin)
            try:
                if kind == "unfinished":
                    raise EmuError("This statement does not end. Put a semicolon after it.")
                if kind != "ignored":  # Debug sections and pragmas change no value.
                    readers[kind](source)
            except EmuError as error:
                raise source.error(error) from None
        if self._function:
            raise EmuError(
                f"The text ends inside {shorten(self._function.name)}. Close it with }}."
            )

    def body(self, name: str) -> PtxFunction | None:
        """Of a function that may be called."""
        function = self.functions.get(self.headers.get(name, ""))
        return function if function and not function.is_entry else None

    def _read_brace(self, source: SourceLine) -> None:
        if not self._function or not self._scope.outer:
            raise EmuError("This brace is outside any function.")
        self._scope = Scope(self._scope) if source.text == "{" else self._scope.outer
        if len(list(self._scope.chain())) > _DEEPEST_SCOPE:
            raise EmuError(f"Braces nest over {_DEEPEST_SCOPE} deep here. Close some with }}.")
        if self._scope is self.scope:
            self._function, self._origin = None, ""

    def _read_directive(self, source: SourceLine) -> None:
        directive, *words = source.text.replace(",", " ").split()
        if directive == ".loc" and len(words) > 1 and words[0] in self._files:
            self._origin = f"{self._files[words[0]]}:{words[1]}"
        elif version := re.match(r"\.version ([0-9]+\.[0-9])", source.text):
            self.version = float(version[1])
        elif directive == ".target":
            self.target = next((x for x in words if x.startswith("sm_")), "")
        elif directive == ".address_size" and words != ["64"]:
            raise EmuError("emu runs only 64-bit addresses. Compile with -m64.")

    def _read_label(self, source: SourceLine) -> None:
        if not self._function or source.text in self._scope.labels:
            raise EmuError("This label is outside any function, or its scope already has it.")
        self._scope.labels[source.text], self._label = len(self._function.statements), source.text

    def _read_header(self, source: SourceLine) -> None:
        if self._function or not (header := _HEADER.match(source.text)):
            raise EmuError(
                "A function's header belongs outside others, as `.entry name(parameters)`."
            )
        kind, returned, name, taken, rest = header.groups("")
        self.headers.setdefault(name, name)
        if source.text.endswith(";"):
            return
        self._scope = Scope(self.scope)
        results, parameters = self._declare_list(returned), self._declare_list(taken)
        is_entry = kind == "entry"
        if is_entry and any(x.space != "param" for x in results + parameters):
            raise EmuError("A kernel's parameters must each be a .param.")
        directives = {
            directive: tuple(map(int, re.findall(r"\d{1,9}", numbers)))
            for directive, numbers in re.findall(r"\.(\w+)([\d, ]*)", rest)
        }
        self._function = PtxFunction(name, is_entry, results, parameters, directives, self._scope)
        self.functions[name] = self._function

    def _read_statement(self, source: SourceLine) -> None:
        text = source.text
        if text.startswith(".branchtargets"):
            self._scope.tables[self._label] = (
                text.removeprefix(".branchtargets").replace(",", " ").split()
            )
        elif text.startswith((".callprototype", ".calltargets")):
            pass  # A call's own operands say which functions fit.
        elif alias := re.fullmatch(rf"\.alias ({NAME}) ?, ?({NAME})", text):
            self.headers[alias[1]] = alias[2]
        elif text.startswith("."):
            declared = self._declare(text)
            if self._function:
                self._function.variables += declared
        elif self._function:
            self._function.statements.append(parse_statement(text, self._scope, source))
        else:
            raise EmuError("This is no declaration, and an instruction belongs inside a function.")

    def _declare(self, text: str) -> list[PtxVariable]:
        variables = declare(text, self._scope)
        self.variables += variables
        return variables

    def _declare_list(self, text: str) -> list[PtxVariable]:
        """A function's results or its parameters."""
        declarations = filter(None, map(str.strip, text.split(",")))
        return [variable for x in declarations for variable in self._declare(x)]


def _without_comments(text: str) -> str:
    """Each line keeps its number."""

    def blanked(match: re.Match[str]) -> str:
        is_string = match[0].startswith('"')
        return match[0] if is_string else "\n" * match[0].count("\n") or " "

    # LLVM numbers the lines of one inline asm as if they were consecutive lines of the source.
    text = _INLINE_ASM.sub(lambda x: _LOC_LINE.sub("", x[0]), text)
    return _COMMENT.sub(blanked, text).rstrip()


def _pieces(text: str) -> Iterator[tuple[str, int, str]]:
    """Each one's group in `_PIECE`, its line, and its text with single spaces."""
    position, line, counted = 0, 1, 0
    while position < len(text):
        piece = _PIECE.match(text, position)
        assert piece and piece.lastgroup
        kind, position = piece.lastgroup, piece.end()
        line += text.count("\n", counted, piece.start(kind))
        counted = piece.start(kind)
        yield kind, line, " ".join(piece[kind].split())
