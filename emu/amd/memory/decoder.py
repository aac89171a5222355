"""A memory instruction while it is decoded: its operands are taken, and its steps are added."""

from emu.amd import operands
from emu.amd.instruction import AmdInstruction
from emu.amd.memory import addresses, buffers
from emu.amd.memory.data import MemoryData
from emu.amd.memory.float_atomics import float_rules
from emu.amd.memory.rules import memory_rules
from emu.amd.operands import DecodeContext, operand_type
from emu.errors import EmuError
from emu.isa.syntax import Statement, integer, take_flag
from emu.simt.instruction import Access
from emu.simt.memory import atomics, transfers
from emu.simt.memory.slots import resolve
from emu.simt.numbers import element
from emu.simt.operands import MachineOperand, OperandType, constant
from emu.simt.steps import Immediate


class MemoryDecoder:
    """`written` has the modifiers that nothing has taken yet."""

    def __init__(self, context: DecodeContext, statement: Statement) -> None:
        self.context, self.statement = context, statement
        self.texts, self.written = statement.operands, dict(statement.modifiers)
        self.decoded = AmdInstruction(statement.mnemonic, unit="vmem")
        self.work = ""  # The kind of work that it leaves in flight.
        self.rules = memory_rules(context.target.family)

    # Operands and modifiers. A `position` is that in s_set_vgpr_msb's fields.

    def scalar_address(self, text: str, type: str) -> MachineOperand:
        return self._address(text, type, "scalar", None)

    def vector_address(self, text: str, type: str, position: int = 0) -> MachineOperand:
        return self._address(text, type, "vector", position)

    def _address(self, text: str, type: str, file: str, position: int | None) -> MachineOperand:
        form = operand_type(self.context.target, type)
        operand = operands.source(self.context, text, form, position)
        if operand.registers:
            self.decoded.add_control(_in_file(operand, file))
        return operand

    def data(self, text: str, form: OperandType, position: int | None) -> MachineOperand:
        file = "scalar" if self.work == "smem" else "vector"
        operand = _in_file(operands.source(self.context, text, form, position), file)
        self.decoded.reads.append(operand)
        return operand

    def target(self, data: MemoryData, text: str, file: str = "vector") -> MachineOperand:
        return _in_file(data.target(self.context, text), file)

    def offset(self, name: str = "offset", keep: bool = False) -> int:
        text = self.written.get(name, "0") if keep else self.written.pop(name, "0")
        return integer(name, text, -(2**23), 2**24 - 1)

    def _scale(self, access: Access, index: MachineOperand) -> int:
        return access.size if take_flag(self.written, "scale_offset") and index.registers else 1

    # Steps that fill an access's slot.

    def locate(
        self, family: str, access: Access, texts: list[str], partner: Access | None = None
    ) -> Access:
        """For the global, flat, scratch and buffer families. `texts` make the address."""
        rules = self.rules
        if len(texts) not in {"buffer": (3,), "flat": (1, 2)}.get(family, (2,)):
            raise EmuError(
                f"{self.statement.mnemonic} does not take {len(self.texts)} operands with these modifiers."
            )
        if family in ("flat", "scratch") or (family == "buffer" and rules.scratch_in_buffers):
            access = access._replace(space="generic" if family == "flat" else "private")
        own, shared = [*texts, "off"][:2]
        if family == "buffer":
            self.decoded.traits = frozenset(["buffer"])
            access = access._replace(ragged=access.size > 4 and access.kind != "atomic")
            record, within = self._record_and_offset(own)
            descriptor = self.scalar_address(shared, "u32x4")
            uniform, offset = self.scalar_address(texts[2], "u32"), Immediate(self.offset())
            place = rules.buffer, descriptor, within, offset
            self.decoded.locate += [
                buffers.in_buffer(access, *place, record, uniform),
                resolve(access),
            ]
            self.decoded.offset_check = None if record else buffers.require_masked(*place)
        elif family == "scratch":
            index, base = self.vector_address(own, "u32"), self.scalar_address(shared, "u32")
            scale, offset = self._scale(access, index), Immediate(self.offset())
            step = addresses.in_scratch(access, base, index, scale, offset)
            self.decoded.locate += [step, resolve(access)]
        elif shared == "off":
            self.from_base(access, self.vector_address(own, "u64"), constant(0), partner)
        else:
            base = self.scalar_address(shared, "u64")
            index = self.vector_address(own, "i32" if rules.wide_offsets else "u32")
            self.from_base(access, base, index, partner)
        return access

    def _record_and_offset(self, text: str) -> tuple[MachineOperand | None, MachineOperand]:
        indexed, moved = (take_flag(self.written, name) for name in ("idxen", "offen"))
        if (text == "off") == (indexed or moved):
            raise EmuError("A VGPR address goes with offen or idxen, and `off` with neither.")
        both = self.vector_address(text, f"u32x{max(indexed + moved, 1)}")
        record, within = (both.part(self.context.target, n) for n in (0, indexed and moved))
        return record if indexed else None, within if moved else constant(0)

    def from_base(
        self,
        access: Access,
        base: MachineOperand,
        index: MachineOperand,
        partner: Access | None = None,
    ) -> None:
        scale, offset = self._scale(access, index), Immediate(self.offset())
        step = addresses.from_base(access, base, index, scale, offset, partner)
        self.decoded.locate += [step, resolve(access)]

    def in_scalar_buffer(
        self, access: Access, descriptor: MachineOperand, within: MachineOperand
    ) -> None:
        offset = Immediate(self.offset())
        step = buffers.in_scalar_buffer(access, self.rules.buffer, descriptor, within, offset)
        self.decoded.locate += [step, resolve(access)]

    def in_lds(
        self, access: Access, base: MachineOperand, offset: int, pitch: int = 0, mask: int = -1
    ) -> None:
        self.decoded.locate.append(addresses.in_lds(access, base, Immediate(offset), pitch, mask))

    # Steps that move data through the slots.

    def load(self, access: Access, data: MemoryData, target: MachineOperand) -> None:
        self.decoded.accesses.append(access)
        self.decoded.writes.append(target)
        narrow = element(data.type) if data.size < 4 else None
        self.decoded.steps.append(transfers.load(_anywhere(access), target, narrow, data.transpose))

    def store(self, access: Access, data: MachineOperand) -> None:
        self.decoded.accesses.append(access)
        self.decoded.steps.append(transfers.store(_anywhere(access), data, None))

    def copy(self, vmem: Access, lds: Access) -> None:
        ends = (vmem, lds) if vmem.kind == "read" else (lds, vmem)
        self.decoded.accesses += ends
        self.decoded.steps.append(transfers.copy(*map(_anywhere, ends)))

    def update(
        self,
        access: Access,
        update: str,
        type: str,
        data: list[MachineOperand],
        result: str | MachineOperand | None,
    ) -> None:
        if isinstance(result, str):
            result = _in_file(operands.destination(self.context, result, data[0].form), "vector")
        self.decoded.accesses.append(access)
        self.decoded.writes += [result] if result else []
        self.decoded.is_compare_and_swap = update in ("cmpswap", "cmpst")
        floats = tuple(float_rules(self.context, update, type, access))
        step = atomics.update(_anywhere(access), update, type, floats, tuple(data), result)
        self.decoded.steps.append(step.explained(atomics.explain))


def _anywhere(access: Access) -> Access:
    """Data move through pointers alone, so one compiled handler serves every kind of memory."""
    return access._replace(space="global")


def _in_file(operand: MachineOperand, file: str) -> MachineOperand:
    if operand.form.file != file:
        raise EmuError(
            f"{operand.registers or 'A constant or null'} stands where {file} registers belong."
        )
    return operand
