"""Sorts a file of assembly into code, data, symbols and kernel descriptors."""

import re

from emu.amd.loader import metadata
from emu.amd.loader.symbols import NAME, Symbols
from emu.errors import EmuError, shorten
from emu.isa.syntax import numbered_lines, plain_text
from emu.simt.cfg import SourceLine
from emu.simt.memory.regions import IMAGE

MAX_DATA = 2**28

_LABEL = re.compile(rf"({NAME}) ?:\s*")
_EQUATION = re.compile(rf"({NAME}) ?= ?(.+)")
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_WIDTHS = {
    ".byte": 1,
    ".short": 2,
    ".hword": 2,
    ".2byte": 2,
    ".long": 4,
    ".int": 4,
    ".4byte": 4,
    ".quad": 8,
    ".8byte": 8,
}
_STRINGS = (".ascii", ".asciz", ".string")
_FILLS = (".zero", ".space", ".skip", ".fill", *_STRINGS)
_ALIGNMENTS = (".p2align", ".p2alignl", ".p2alignw", ".balign", ".align")
_IGNORED = re.compile(
    r"\.(globl|global|local|weak|hidden|protected|internal|type|size|ident|addrsig\w*|cfi_\w+|cv_\w+"
    r"|amdhsa_code_object_version|amdgpu_\w+|end_amdgpu_\w+|prefalign|loc_label|reloc|end)"
)


class Assembly:
    def __init__(self, text: str) -> None:
        self.target: str | None = None
        self.triple = ""
        self.code: list[SourceLine] = []
        self.symbols, self.data = Symbols(), bytearray()
        self.code_labels: dict[str, int] = {}  # The index in `code` that each marks.
        self.descriptors: dict[str, dict[str, str]] = {}
        self._section, self._address, self._origin = "code", IMAGE, ""
        self._descriptor: dict[str, str] | None = None
        self._files: dict[str, str] = {}
        self._pointers: list[tuple[int, int, str]] = []
        self._table: dict[str, int] = {}
        text, self.kernels = metadata.take(plain_text(text))
        for number, line in numbered_lines(text):
            try:
                self._read(number, line)
            except EmuError as error:
                raise SourceLine(number, line).error(error) from None
        for offset, size, expression in self._pointers:
            self._store(offset, size, self.symbols.evaluate(expression))

    def table_entry(self, symbol: str) -> int:
        """Where the symbol's address is kept, as in a global offset table."""
        if symbol not in self._table:
            self._grow(-len(self.data) % 8)
            self._table[symbol] = IMAGE + len(self.data)
            self._grow(8)
            self._store(len(self.data) - 8, 8, self.symbols.evaluate(symbol))
        return self._table[symbol]

    def _read(self, number: int, line: str) -> None:
        start = 0
        while (
            ":" in line
            and (label := _LABEL.match(line, start))
            and not line.startswith(":", label.end())
        ):
            self._label(label[1].strip('"'))
            start = label.end()
        if not (line := line[start:]):
            return
        name, *rest = line.split(None, 1)
        if "=" in line and (equation := _EQUATION.fullmatch(line)):
            self.symbols.define(equation[1], equation[2])
        elif name[0] == "." and self._directive(name.lower(), "".join(rest)):
            return
        elif self._section == "code":  # Bytes among the code fail like any unknown instruction.
            # Nothing is encoded, so only a relocation's literal has to take up addresses.
            _, relocated, kind = line.partition("@")
            end = self._address + 4 + (0 if not relocated else 8 if "64" in kind[:12] else 4)
            text = " ".join(line.split())
            self.code.append(SourceLine(number, text, self._origin, self._address, end))
            self._address = end
        elif self._section == "data":
            raise EmuError("An instruction stands outside the code. Put .text before it.")

    def _label(self, name: str) -> None:
        if self._section == "code":
            self.code_labels[name] = len(self.code)
        if self._section != "other":
            self.symbols.define(
                name, self._address if self._section == "code" else IMAGE + len(self.data)
            )

    def _directive(self, name: str, rest: str) -> bool:
        """Whether it has been dealt with."""
        if name in (".text", ".data", ".bss", ".rodata", ".section"):
            section = rest.strip('"') if name == ".section" else name
            is_data = section.startswith((".rodata", ".data", ".bss"))
            self._section = (
                "code" if section.startswith(".text") else "data" if is_data else "other"
            )
        elif name == ".amdhsa_kernel":
            self._descriptor = self.descriptors[rest.strip('"')] = {}
        elif name == ".end_amdhsa_kernel":
            self._descriptor = None
        elif self._descriptor is not None and name.startswith(".amdhsa_"):
            self._descriptor[name.removeprefix(".amdhsa_")] = rest
        elif name == ".amdgcn_target":
            self.target, self.triple = metadata.chip_in(rest), rest.strip('"')
        elif name in (".set", ".equ"):
            symbol, _, expression = rest.partition(",")
            self.symbols.define(symbol.strip(), expression.strip())
        elif name == ".file":
            path = _STRING.findall(rest.partition(" md5 ")[0].partition(" source ")[0])
            self._files[rest.partition('"')[0].strip()] = path[-1] if path else ""
        elif name == ".loc":
            file, line, *_ = [*rest.split(), "0", "0"]
            self._origin = (
                "" if line == "0" else f"{shorten(self._files.get(file, 'source'))}:{shorten(line)}"
            )
        elif name in (".comm", ".lcomm"):
            symbol, size, *_ = [*rest.split(","), ""]
            self._grow(-len(self.data) % 256)
            self.symbols.define(symbol.strip(), IMAGE + len(self.data))
            self._grow(self.symbols.evaluate(size))
        elif name == ".org":
            self._move_to(self.symbols.evaluate(rest))
        elif name in _WIDTHS or name in _FILLS or name in _ALIGNMENTS:
            if self._section == "data":
                self._lay_data(name, rest)
            return self._section != "code" or name in _ALIGNMENTS
        elif self._section != "other" and not _IGNORED.fullmatch(name):
            raise EmuError(
                f"emu does not know the directive {shorten(name)}. To expand macros, pass the text "
                "through llvm-mc first."
            )
        return True

    def _move_to(self, offset: int) -> None:
        if self._section == "data":
            self._grow(offset - len(self.data))
        elif self._address - IMAGE <= offset <= MAX_DATA and offset % 4 == 0:
            self._address = IMAGE + offset
        else:
            raise EmuError(f"Code cannot go on at {offset:#x}.")

    def _lay_data(self, name: str, rest: str) -> None:
        if name in _STRINGS:
            for string in _STRING.findall(rest):
                self.data += _unescaped(string) + (b"" if name == ".ascii" else b"\0")
        elif name in _WIDTHS:
            for expression in rest.split(","):  # A symbol may be defined later.
                self._pointers.append((len(self.data), _WIDTHS[name], expression))
                self._grow(_WIDTHS[name])
        else:
            count, *others = (self.symbols.evaluate(x or "0") for x in rest.split(","))
            if name != ".fill":  # The others have no size, and fill with bytes.
                others.insert(0, 1)
            size, value, *_ = [*others, 0] if others else (1, 0)
            if name in _ALIGNMENTS:
                alignment = 1 << min(max(count, 0), 16) if "p2" in name else max(count, 1)
                count = -len(self.data) % alignment
            size = min(max(size, 0), 8)
            self._grow(count * size, (value % 256**size).to_bytes(size, "little") or b"\0")

    def _grow(self, size: int, pattern: bytes = b"\0") -> None:
        if not 0 <= size <= MAX_DATA - len(self.data):
            raise EmuError(
                f"The data would grow by {size:,} bytes, and it may have {MAX_DATA:,} in all."
            )
        self.data += pattern * (size // len(pattern))

    def _store(self, offset: int, size: int, value: int) -> None:
        self.data[offset : offset + size] = (value % 256**size).to_bytes(size, "little")


def _unescaped(string: str) -> bytes:
    def byte(escape: re.Match[bytes]) -> bytes:
        if escape[1] or escape[2]:
            return bytes([int(escape[1] or escape[2], 8 if escape[1] else 16) % 256])
        return escape[3].translate(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"))

    return re.sub(
        rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.))", byte, string.encode(errors="replace")
    )
