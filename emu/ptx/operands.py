"""A statement while it is decoded: its operands are taken, and its instructions are added."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise

from emu.errors import EmuError, one_of, shorten
from emu.isa.syntax import Registers
from emu.jit.vector import Vec
from emu.ptx import clocks
from emu.ptx.registers import FIXED, LANES, WarpRegisters
from emu.ptx.symbols import PtxSymbols
from emu.ptx.syntax import NAME, PtxStatement, PtxVariable, Qualifiers, literal, members
from emu.simt.instruction import MachineInstruction
from emu.simt.numbers import element
from emu.simt.operands import MachineOperand, OperandType, constant
from emu.simt.operation import Opcode, Operation, parameters
from emu.simt.registers import STAGING, STAGING_REGISTERS
from emu.simt.steps import Frame, Handler, Step

_SUM = re.compile(rf"({NAME}(?:\.[xyzw])?)(?:([-+].+)|\[(.+)\])?")
_GRID_HALVES = {"%envreg1": 32, "%envreg2": 0}  # Cooperative groups find the grid's barrier there.


@cache
def form_of(type: str, file: str = "vector") -> OperandType:
    """For a type of the engine's, such as "u32", "f16x2" or "mask"."""
    name, _, length = type.partition("x")
    return OperandType(file, element(name), int(length or 1))  # type: ignore[arg-type]


def _copied(results: int, *values: Vec | list[Vec]) -> object:
    each = [x for value in values for x in (value if isinstance(value, list) else [value])]
    return each if results > 1 or len(each) > 1 else each[0]


@cache
def _copy(signature: str) -> Opcode:
    """Moves elements, between operands that each have one or all of them."""
    results, _ = parameters(signature)
    return Opcode(f"copy {signature}", signature, partial(_copied, len(results)))


@cache
def _sum(type: str, of: str) -> Opcode:
    wide = element(type).type
    return Opcode(f"sum {type} {of}", f"{type} = {of} {of}", lambda a, b: (a + b).to(wide))


@Handler
def _require_whole_warp(frame: Frame) -> None:
    why = "All 32 lanes of the warp must run this together, but some are masked off or have exited."
    frame.fail_if(~frame.active_mask != 0, why)


class Decoder:
    """`decoded` is the statement's own instruction. Those `before` and `after` it have no name.

    `aliases` has, for each parameter of a function, the variable that its caller passes.
    """

    def __init__(
        self,
        file: WarpRegisters,
        symbols: PtxSymbols,
        aliases: Mapping[PtxVariable, PtxVariable],
        statement: PtxStatement,
    ) -> None:
        self.file, self.symbols, self._aliases, self.statement = file, symbols, aliases, statement
        self.texts, self.qualifiers = statement.operands, Qualifiers(statement.mnemonic)
        self.decoded = MachineInstruction(statement.mnemonic)
        self.before: list[MachineInstruction] = []
        self.after: list[MachineInstruction] = []
        self.membermask: MachineOperand | None = None  # The lanes that must all arrive first.
        self.offer = MachineInstruction("")  # It runs as each of those arrives.
        self.needs_whole_warp, self._staged = False, 0

    def require_operands(self, *counts: int) -> None:
        if len(self.texts) not in counts:
            wanted = one_of(dict.fromkeys(counts))
            raise EmuError(f"It takes {wanted} operands, not {len(self.texts)}.")

    def sync_aligned(self) -> None:
        self.qualifiers.need_each("sync", "aligned")
        self.require_whole_warp()

    def require_whole_warp(self) -> None:
        self.needs_whole_warp = True
        self.decoded.begin.append(_require_whole_warp())

    def number(self, text: str) -> int:
        if (value := literal(text, "u32", 32)) is None or value >= 2**16:
            raise EmuError(f"{shorten(text)} stands where a small whole number belongs.")
        return value

    def at(self, registers: Registers, type: str) -> MachineOperand:
        form = form_of(type, "scalar" if self.file.banks[registers.file].scalar else "vector")
        registers = registers._replace(length=form.registers(LANES))
        return MachineOperand(self.file.offset(registers), form, registers)

    def fixed(self, name: str, type: str = "u32") -> MachineOperand:
        return self.at(FIXED[name], type)

    def variable(self, text: str) -> PtxVariable | None:
        """One in memory, that the text names with or without an offset."""
        parts = _SUM.fullmatch(text)
        found = self.statement.scope.find(parts[1]) if parts else None
        return self._aliases.get(found[0], found[0]) if found and found[0].space != "reg" else None

    def register(self, text: str) -> tuple[PtxVariable, int] | None:
        found = self.statement.scope.find(text)
        return found if found and found[0].space == "reg" else None

    def bits_of(self, text: str, default: int) -> int:
        return found[0].bits if (found := self.register(text)) else default

    def source(self, text: str, type: str, wider: bool = False) -> MachineOperand:
        """If `wider`, its register may have more bits than the type."""
        form = form_of(type, "constant")
        if type == "mask" and text.startswith("!") and not text.startswith("!!"):
            return self.source(text[1:], type).having(negated=1)
        if self.register(text):
            return self._in_register(text, type, wider)
        if text in FIXED and text[0] == "%" and (form.bits in (16, 32) or "%is_" in text):
            return self.fixed(text, type)
        if text.startswith("%") and (sampler := clocks.sampler(text, self.file.target.family)):
            return self._sampled(*sampler, type)
        if (value := literal(text, type, max(form.bits, 16))) is None:
            return self._named(text, type)
        return MachineOperand(-bool(value) if type == "mask" else value, form)

    def control(self, text: str, type: str) -> MachineOperand:
        """A source that decides an address or a branch."""
        return self.decoded.add_control(self.source(text, type))

    def _named(self, text: str, type: str) -> MachineOperand:
        """An address, a special register that is a constant, or a register with a number added."""
        form, symbols, variable = form_of(type, "constant"), self.symbols, self.variable(text)
        (name, offset), raw = self.split(text, variable), f"u{min(max(form.bits, 16), 64)}"
        if self.register(name) and not form.element.is_float:
            return self._sum(self._in_register(name, raw, False), offset, type)
        if variable:
            value = symbols.address(variable) + offset
            if variable in symbols.on_stack:
                return self._sum(self.source("%$stack", "u32"), value, type)
            if variable.space == "shared" and symbols.has_ranks and form.bits >= 32:
                return self._sum(self.fixed("own_shared"), value, type)
        elif text in _GRID_HALVES:
            value = self.source("%$grid", "u64").value >> _GRID_HALVES[text]
        elif text in (known := clocks.sizes(self.file.target.family) | symbols.image.functions):
            value = known[text]
        else:
            raise EmuError(f"{shorten(text)} is not declared, nor a special register that emu has.")
        return MachineOperand(value, form)

    def _sum(self, base: MachineOperand, offset: int, type: str) -> MachineOperand:
        total, of = self.staging(f"u{min(max(form_of(type).bits, 16), 64)}"), base.form.element.name
        opcode, sources = _sum(total.form.element.name, of), (base, constant(offset, of))
        self.before.append(self.operation(MachineInstruction(""), opcode, [total], sources))
        return MachineOperand(total.value, form_of(type), total.registers)

    def _sampled(
        self, own: str, read: Callable[[MachineOperand], Step], type: str
    ) -> MachineOperand:
        if form_of(own).bits != form_of(type).bits:
            raise EmuError(f"This special register is a .{own}. Read it with mov.{own}.")
        result = self.fixed("sample", own)
        self.before.append(MachineInstruction("", writes=[result], steps=[read(result)]))
        return self.fixed("sample", type)

    def result(self, text: str, type: str, wider: bool = False) -> MachineOperand:
        """If `wider`, an integer is extended to fill its register."""
        if text == "_":
            return self.fixed("discard" if type == "mask" else "sink", type)
        if not self.register(text):
            raise EmuError(f"It writes {shorten(text)}, which is not a declared register.")
        bits = self.bits_of(text, 0)
        if wider and "x" not in type and 64 >= bits > form_of(type).bits:
            type = f"u{bits}"
        return self._in_register(text, type, False)

    def _in_register(self, text: str, type: str, wider: bool) -> MachineOperand:
        found, bits = self.register(text), form_of(type).bits
        assert found
        if found[0].bits != bits and not (wider and found[0].bits > bits > 1):
            needed = "a predicate" if bits == 1 else f"one of {bits} bits"
            raise EmuError(f"{text} is a .{found[0].type} register, where {needed} belongs.")
        return self.at(self.file.place(*found), type)

    def split(self, text: str, variable: PtxVariable | None = None) -> tuple[str, int]:
        """A name, and the bytes that are added to it."""
        if not (parts := _SUM.fullmatch(text)):
            return text, 0
        name, added, index = parts.groups()
        offset = literal(added or index or "0", "i64", 64)
        if offset is None or (index and not variable):
            raise EmuError(f"The offset in {shorten(text)} is no number.")
        if index and variable:
            offset *= variable.bits * variable.length // 8
        return name, offset

    def operation(
        self,
        instruction: MachineInstruction,
        opcode: Opcode,
        results: Sequence[MachineOperand],
        sources: Sequence[MachineOperand],
    ) -> MachineInstruction:
        instruction.reads += [x for x in sources if x.registers]
        instruction.writes += results
        instruction.steps.append(Operation(opcode, tuple(results), tuple(sources)).step())
        return instruction

    def copy(
        self,
        instruction: MachineInstruction,
        results: Sequence[MachineOperand],
        sources: Sequence[MachineOperand],
    ) -> MachineInstruction:
        def type_of(x: MachineOperand) -> str:
            return f"{x.form.element}{f'x{x.form.length}' if x.form.length > 1 else ''}"

        signature = " ".join([*map(type_of, results), "=", *map(type_of, sources)])
        return self.operation(instruction, _copy(signature), results, sources)

    def staging(self, type: str) -> MachineOperand:
        operand = self.at(Registers(STAGING, self._staged, 1), type)
        self._staged += operand.form.registers(LANES)
        if self._staged > STAGING_REGISTERS:
            raise EmuError(
                "Its vectors are too long for emu to gather. Give each registers of its own."
            )
        return operand

    def vector(self, text: str, length: int) -> list[str]:
        if len(texts := members(text)) != length:
            raise EmuError(f"{shorten(text)} has {len(texts)} elements, where {length} belong.")
        return texts

    def whole(self, parts: Sequence[MachineOperand], type: str) -> MachineOperand | None:
        """The same as one operand, if they lie end to end."""
        places = [x.registers for x in parts if x.registers and x.registers.file == "r"]
        is_packed = len(parts) == 1 or parts[0].form.bits >= 32
        fills_it = form_of(type).bits == sum(x.form.bits for x in parts)
        if len(places) < len(parts) or not (is_packed and fills_it):
            return None
        in_a_row = all(a.rows.stop == b.first for a, b in pairwise(places))
        return self.at(places[0], type) if in_a_row else None

    def gathered(self, text: str, type: str, length: int, spelt: str = "") -> MachineOperand:
        """A vector's elements end to end, in registers. Its constants are those of the type as `spelt`."""
        texts, whole = self.vector(text, length), f"{type}x{length}"
        parts = [
            self.source(x, spelt or type, wider=True).having(element=element(type)) for x in texts
        ]
        if not (operand := self.whole(parts, whole)):
            operand = self.staging(whole)
            self.before.append(self.copy(MachineInstruction(""), [operand], parts))
        self.decoded.reads.append(operand)
        return operand

    def scattered(self, text: str, type: str, length: int) -> MachineOperand:
        """Where an instruction writes a vector's elements end to end."""
        parts = [self.result(x, type, wider=True) for x in self.vector(text, length)]
        whole = f"{type}x{length}"
        if form_of(type).bits < 32 or not (operand := self.whole(parts, whole)):
            operand = self.staging(whole)
            self.after.append(self.copy(MachineInstruction(""), parts, [operand]))
        self.decoded.writes.append(operand)
        return operand
