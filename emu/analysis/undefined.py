"""A never-written register or byte whose value reaches a stored result, an address or a branch.

Shadow memory has a bit for each of every register, LDS byte and scratch byte.
"""

from collections.abc import Iterable, Sequence

from emu.analysis import undefined_products
from emu.analysis.all_defined import define_function, define_or_decline, is_lane_wise
from emu.analysis.check import Check
from emu.analysis.origins import ORIGIN_STEP, Origins
from emu.analysis.shadows import shadowing
from emu.jit.context import cpu
from emu.jit.flow import loop
from emu.jit.memory import Pointer
from emu.jit.vector import BOOL, U8, U32, U64, Vec, where
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.code import External
from emu.simt.instruction import Access
from emu.simt.matrix import MatrixCall
from emu.simt.memory.slots import Slot, follow_addresses
from emu.simt.numbers import element
from emu.simt.operands import BoundOperand, MachineOperand
from emu.simt.passes import ArenaLayout, Finding
from emu.simt.program import MachineProgram
from emu.simt.state import SINK, ZEROS
from emu.simt.steps import Frame, Handler, Specialisation, Step


class Undefined(Check):
    """A wave that runs ahead of a missing barrier finds LDS unwritten, so a race is reported first.

    Unless it `finds_unwritten` bits, it only follows those that another check has made undefined.
    """

    name, rules, yields = "undefined", ("undefined-value",), True

    def __init__(self, program: MachineProgram, layout: ArenaLayout, finds_unwritten: bool) -> None:
        define = External(define_function, (program.registers.rules,))
        self.origins = Origins(program.registers, layout, define)
        self._active = program.registers.active
        layout.shadowed, layout.unwritten = True, 255 if finds_unwritten else 0

    def before(self, node: Node) -> Iterable[Step]:
        instruction, explain = node.instruction, self._explain_control
        controls = instruction.controls
        if instruction.accesses:
            controls = [instruction.predicate] if instruction.predicate else []
        for x in controls:
            step = _require_decided(x, instruction.flow == "branch")
            yield self.reporting(step, explain, "decides where it goes", x)
        for x in instruction.returns:
            step = _require_decided(x, False)
            yield self.reporting(step, self.origins.explain, "is returned", [x])

    def replace_locating(self, node: Node, step: Step) -> Step:
        is_checked = node.instruction.reads_lds_late and not node.instruction.controls
        if step.code.handler is follow_addresses or is_checked:
            return step

        step = _locating.around(step, tuple(x for x in step.code.key if type(x) is Access))
        use = "is part of its address"
        return self.reporting(step, self.origins.explain, use, node.instruction.controls)

    def located(self, node: Node) -> Iterable[Step]:
        instruction = node.instruction
        for access in instruction.accesses:
            if access.kind != "read" and access.space != "lds":
                if data := instruction.data:
                    step = _require_stored(access, tuple(data))
                else:
                    step = _require_copied(*instruction.accesses)
                yield self.reporting(step, self.origins.explain, "is stored to global memory", data)

    def replace(self, node: Node, step: Step, call: MatrixCall | None) -> Sequence[Step]:
        if call:
            return undefined_products.shadow_step(call, ORIGIN_STEP), self.origins.step(node), step
        instruction, space, stores = node.instruction, "global", False
        if instruction.shadow:
            return step, *instruction.shadow, self.origins.step(node)
        if instruction.accesses:
            access, stores = instruction.accesses[0], not instruction.writes
            space = "generic" if instruction.is_copy or access.may_be_scratch else access.space
            if space == "global" and stores:
                return (step,)
        # More steps than two pass values through staging registers, which its operands do not show.
        is_plain = space == "global" and len(instruction.steps) <= 2
        return _following.around(step, space, stores, is_plain), self.origins.step(node)

    def after(self, node: Node) -> Iterable[Step]:
        instruction = node.instruction
        steps = [_define(tuple(instruction.writes))] if instruction.cancels else []
        for operand in instruction.writes:
            registers = operand.registers
            if operand.form.file == "scalar" and registers and registers.overlaps(self._active):
                mask = operand.having(element=element(f"u{32 * registers.length}"), length=1)
                use, step = "decides which lanes branch", _require_decided(mask, False)
                steps.append(self.reporting(step, self._explain_control, use, operand))
        return steps

    def _explain_control(self, use: str, operand: MachineOperand, wave: KernelWave) -> str:
        cause = self.origins.explain(use, [operand], wave)
        if not (isinstance(cause, Finding) and cause.postpone and operand.registers):
            return cause
        cause.postpone()
        offset = wave.header.shadow + wave.registers.offset(operand.registers)
        wave.bytes[offset:][: wave.registers.nbytes(operand.registers)] = 0
        return Finding()


def _is_in_arena(frame: Frame, addresses: Vec) -> Vec:
    start, size = frame.header.workgroup.address, frame.header.shadow
    return addresses.view(U64) - start.view(U64) < size.view(U64)


@Handler
def _following(
    frame: Frame, inner: Specialisation, space: str, stores: bool, is_plain: bool
) -> None:
    """Runs a step with its shadow. Unless it has met undefined bits, it skips the step after it."""
    if cpu().quick and is_plain and is_lane_wise(inner):
        define_or_decline(frame)
        inner.emit(frame)
        frame.jump(frame.next + ORIGIN_STEP)
        return
    shadow, distance = frame.shadow().wave, frame.header.shadow

    def outside(pointer: Pointer, storing: bool) -> Pointer | None:
        if space != "generic":
            return pointer + distance if space == "lds" else None
        spare = (shadow + (SINK if storing else ZEROS)).address
        has_shadow = _is_in_arena(frame, pointer.address)
        return Pointer.from_address(where(has_shadow, pointer.address + distance, spare))

    with shadowing(frame.wave, shadow, outside, of_loads=stores) as tainted:
        inner.emit(frame)
    frame.jump_if(~tainted.value, frame.next + ORIGIN_STEP)


@Handler
def _locating(frame: Frame, inner: Specialisation, accesses: Sequence[Access]) -> None:
    in_shadow = frame.shadow()
    with shadowing(frame.wave, in_shadow.wave, lambda pointer, storing: None):
        inner.emit(frame)
    for access in accesses:
        slot, shadow = Slot(frame, access), Slot(in_shadow, access)
        table = shadow.pointers if access.space == "lds" else shadow.addresses
        places = table.load(U64, slot.lanes)
        frame.report_first((shadow.lengths != 0) | ((slot.lengths != 0) & (places != 0)))


@Handler
def _require_decided(frame: Frame, operand: BoundOperand, by_any_bit: bool) -> None:
    """A test against zero is decided `by_any_bit` that is defined and set."""
    if operand.form.element.name == "mask" and not frame.rules.clears_masks:
        by_lane = operand.read_words(frame.shadow())[0] & frame.active_mask
        frame.report_first(by_lane.view(BOOL))  # Each lane has its own.
        return
    if operand.form.file == "vector":
        frame.report_first((operand.read(frame.shadow()) != 0) & frame.active)
        return
    value, shadow = (operand.read(x).packed for x in (frame, frame.shadow()))
    frame.report_first((shadow != 0) & ((value & ~shadow) == 0) if by_any_bit else shadow != 0)


@Handler
def _require_stored(frame: Frame, access: Access, data: Sequence[BoundOperand]) -> None:
    slot, wrong = Slot(frame, access), U32(0, frame.lanes)
    for operand in data:
        for number, shadow in enumerate(operand.read_words(frame.shadow())):
            bits = ((1 << min(8 * access.size, 32)) - 1) << operand.form.shift
            wrong |= where(slot.lengths > 4 * number, shadow & bits, 0)
    frame.report_first((wrong != 0) & ~_is_in_arena(frame, slot.pointers.load(U64, frame.lanes)))


@Handler
def _require_copied(frame: Frame, source: Access, target: Access) -> None:
    for lane in loop(frame.lanes):
        shadows = Slot(frame, source).pointers.pointer(lane) + frame.header.shadow
        for byte in loop(Slot(frame, target).length(lane)):
            frame.report_if((shadows + byte).load(U8) != 0, lane)


@Handler
def _define(frame: Frame, results: Sequence[BoundOperand]) -> None:
    for result in results:
        result.write(frame.shadow(), result.form.element.type(0), frame.active)
