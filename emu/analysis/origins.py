"""Where the undefined bits of each register came from, so that a report can say."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from emu.isa.syntax import Registers
from emu.jit.flow import branches, loop, when
from emu.jit.memory import Pointer, Variable
from emu.jit.struct import Address, Array, Integer, Struct
from emu.jit.vector import U32, Vec, where
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.code import External, Table
from emu.simt.operands import MachineOperand
from emu.simt.passes import ArenaLayout
from emu.simt.registers import RegisterFile
from emu.simt.steps import Frame, Handler, Immediate, Step

# An origin is an instruction's index plus one, times this, plus the place of the register that it read.
# A register's place is its ordinal plus one. Place 0 stands for LDS and scratch, or for no register.
_INSTRUCTION = 2**24
ORIGIN_STEP = 16  # Bytes in the step that notes origins.


class OperandPlan(Struct):
    """The registers that an instruction reads and writes."""

    define = Address()  # See `all_defined.py`.
    own = Integer()  # The instruction's origin, with place 0.
    loads = Integer()
    origins = Integer()  # The offset in the wave of each place's origin.
    sources = Integer()  # How many of `registers` it reads,
    count = Integer()  # and how many there are with those that it writes.
    registers = Array()


class PlannedRegister(Struct):
    place = Integer()
    offset = Integer()  # Negated for a scalar register.
    bits = Integer()  # Those that it reads or writes.


class Origins:
    def __init__(self, registers: RegisterFile, layout: ArenaLayout, define: External) -> None:
        self._file = registers
        self._origins = layout.in_each_wave(8 * (1 + registers.count), cleared=False)
        layout.cleared.append((self._origins, 8))
        layout.by_register.append(self._origins + 8)
        self._define, self._rows_of = define, dict[tuple[Any, ...], list[int]]()
        # Another check may make a load's results undefined, and then explains their use.
        self.explain_load: Callable[[str, Node, KernelWave], str | None] = lambda *_: None

    def step(self, node: Node) -> Step:
        """For just after the instruction has moved undefined bits."""
        instruction, width = node.instruction, PlannedRegister.nbytes // 8
        # A source that it overwrites shows the result's undefined bits by then, so is blamed last.
        results = [x.registers for x in instruction.writes if x.registers]
        data = sorted(
            instruction.data,
            key=lambda x: x.registers is not None and any(map(x.registers.overlaps, results)),
        )
        sources = self._rows(data, written=False)
        rows = sources + (self._rows(instruction.writes, written=True) or [0] * width)
        own = (node.index + 1) * _INSTRUCTION
        loads = bool(instruction.accesses) and instruction.accesses[0].kind != "write"
        loads |= bool(instruction.shadow and instruction.writes)
        plan = self._define, own, loads, self._origins, len(sources) // width, len(rows) // width
        return _note_origins(Immediate(Table((*plan, *rows))))

    def taint_facts(self, node: Node) -> dict[str, int]:
        """For making a load's results undefined: the members of a `TaintPlan` that say where they are."""
        if not (rows := self._rows(node.instruction.writes, written=True)):
            return {}
        place, offset, bits = rows[:3]
        origin, origins = (node.index + 1) * _INSTRUCTION, self._origins + 8 * place
        results = {"offset": abs(offset), "count": len(rows) // 3, "bits": bits}
        return results | {"origins": origins, "origin": origin}

    def _rows(self, operands: Iterable[MachineOperand], written: bool) -> list[int]:
        """The words of a `PlannedRegister` for each of their registers."""
        words, file = [], self._file
        for operand in operands:
            form = operand.form
            if (rows := self._rows_of.get((operand.registers, form, written))) is None:
                width, is_whole = form.width or form.bits, written and form.fill != "keep"
                is_whole |= width >= 32 or form.element.name == "mask"
                bits = -1 if is_whole else ((1 << width) - 1) << form.shift
                sign = 1 if form.file == "vector" else -1
                rows = self._rows_of[operand.registers, form, written] = [
                    word
                    for x in _each_register([operand])
                    for word in (file.ordinal(x) + 1, sign * file.offset(x), bits)
                ]
            words += rows
        return words

    def explain(self, use: str, operands: Sequence[MachineOperand], wave: KernelWave) -> str:
        lane, file = wave.details[0], self._file
        for register in _each_register(operands):
            in_lane = not file.banks[register.file].scalar
            offset = wave.header.shadow + file.offset(register) + (4 * lane if in_lane else 0)
            if wave.array(offset, "u4", 1)[0]:
                the, an = (f"In lane {lane}, {x}" if in_lane else x.title() for x in ("the", "an"))
                value = f"value in {file.name(register)} {use}"
                raced = self._raced(f"{the} {value}", wave, file.ordinal(register) + 1)
                return raced or f"{an} undefined {value}. {self._history(wave, register)}"
        history = f"It comes from LDS that was never written.{self._stores(wave)}"
        return self._raced(f"A value {use}", wave, 0) or f"An undefined value {use}. {history}"

    def _raced(self, use: str, wave: KernelWave, place: int) -> str | None:
        """The value may have passed through LDS, from any wave."""
        node, name = self._origin(wave, place)
        if place and (name or not node):
            return None
        origins = [(node, name), *(self._origin(other, 0) for other in wave.siblings)]
        found = (self.explain_load(use, load, wave) for load, read in origins if load and not read)
        return next(filter(None, found), None)

    def _origin(self, wave: KernelWave, place: int) -> tuple[Node | None, str | None]:
        index, read = divmod(int(wave.array(self._origins + 8 * place, "i8", 1)[0]), _INSTRUCTION)
        name = self._file.name(self._file.at(read - 1)) if read else None
        return wave.nodes[index - 1] if index else None, name

    def _history(self, wave: KernelWave, register: Registers) -> str:
        node, name = self._origin(wave, self._file.ordinal(register) + 1)
        if not node:
            return f"{self._file.name(register)} was never written there."
        if name:
            return (
                f"It comes from {name}, which was never written before this read:\n  {node.source}"
            )
        in_lds = all(access.space == "lds" for access in node.instruction.accesses)
        memory, load = "LDS" if in_lds else "scratch or LDS", f"{node.source}{self._stores(wave)}"
        memory = "tensor memory" if node.instruction.shadow else memory
        return f"It comes from {memory} bytes that were never written before this load:\n  {load}"

    def _stores(self, wave: KernelWave) -> str:
        for other in wave.siblings:
            node, name = self._origin(other, 0)
            if node and name:
                return (
                    f"\n  Or they were given a value from {name}, which wave {other.number} had "
                    f"never written before this read:\n  {node.source}"
                )
        return ""


def _each_register(operands: Iterable[MachineOperand]) -> list[Registers]:
    ranges = [x.registers for x in operands if x.registers]
    return [Registers(x.file, x.first + number, 1) for x in ranges for number in range(x.length)]


@Handler
def _note_origins(frame: Frame, address: Vec) -> None:
    """The results take the origin of the first source that has undefined bits."""
    plan, shadow = OperandPlan(Pointer.from_address(address)), frame.shadow().wave
    origins, origin = frame.wave + plan.origins, Variable(plan.own * plan.loads)
    for number in loop(plan.sources, unless=lambda: origin.value != 0):
        source = PlannedRegister.row(plan.registers, number)
        for scalar in branches(source.offset < 0):
            if scalar:
                bits = (shadow + -source.offset).load(U32)
            else:
                bits = where(frame.active, (shadow + source.offset).load(U32, frame.lanes), 0)
            with when(bits.any()):
                known = origins.word(source.place)
                origin.value = where(known != 0, known, plan.own + source.place)
    for number in loop(plan.sources, unless=lambda: origin.value != 0):
        # No source is undefined now, so it was a carry that the instruction has overwritten.
        source = PlannedRegister.row(plan.registers, number)
        for written in loop(plan.count, plan.sources):
            result = PlannedRegister.row(plan.registers, written)
            with when((source.offset < 0) & (source.place == result.place)):
                origin.value = origins.word(source.place)
    with when(origin.value != 0):
        for number in loop(plan.count, plan.sources):
            origins.set_word(PlannedRegister.row(plan.registers, number).place, origin.value)
