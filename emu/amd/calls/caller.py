"""The caller's side of a call: steps that pass values in and out, and the check of the convention."""

from collections.abc import Iterable, Iterator

from emu.amd.calls.convention import STACK_POINTER, AbiPlace, Placement
from emu.amd.instruction import AmdGraph
from emu.analysis.check import Check
from emu.isa.syntax import Registers
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer
from emu.jit.struct import Address, Integer, Struct
from emu.jit.vector import U8, U32, Vec, where
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.memory.regions import RegionRow
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.registers import RegisterFile
from emu.simt.state import WaveStatus
from emu.simt.steps import Frame, Handler, Immediate, Step

_MOST_QUOTED = 4


class CallRecord(Struct):
    """The launch's last region. Its tables have a column for each lane of each wave."""

    columns = Integer()
    inputs = Address()  # A row of words for each register that is passed,
    outputs = Address()  # and for each that is returned.
    returned = Address()  # A byte for each wave.
    stack_size = Integer()  # Each lane's scratch starts with so many bytes,
    stack_in = Address()
    stack_out = Address()
    stack_defined = Address()  # of which these bits mean something.
    lds_start = Integer()  # Where the arrays in LDS lie.
    lds_size = Integer()
    lds_in = Address()
    lds_out = Address()


class Caller(AnalysisPass):
    """`inputs` and `outputs` are in the order of the record's rows. EXEC comes first."""

    def __init__(
        self,
        graph: AmdGraph,
        file: RegisterFile,
        inputs: list[AbiPlace],
        outputs: list[AbiPlace],
        layout: ArenaLayout,
    ) -> None:
        self._graph, self._file, self._layout = graph, file, layout
        self._inputs, self._outputs = inputs, outputs

    def before(self, node: Node) -> Iterable[Step]:
        if node.index == self._graph.entry:
            for row, place in enumerate(self._inputs):
                bits = Immediate(2**place.bits - 1)
                yield _pass_register(self._layout.shadowed, bits, *self._where(row, place))
            yield _pass_memory(self._layout.shadowed)
        elif is_exit(self._graph, node):
            for row, place in enumerate(self._outputs):
                yield _take_register(*self._where(row, place))
            yield _take_memory()

    def _where(self, row: int, place: AbiPlace) -> tuple[bool, Immediate, Immediate]:
        return place.file == "s", Immediate(self._file.offset(place.register)), Immediate(row)


def is_exit(graph: AmdGraph, node: Node) -> bool:
    return node.index == graph.entry + 1


class Convention(Check):
    """Each register that the function can write is copied at the call, and compared at the return."""

    name = "convention"
    rules = (
        "callee-saved",
        "stack-pointer",
        "exec-at-return",
        "inactive-lanes",
        "result-extension",
    )

    def __init__(
        self, graph: AmdGraph, file: RegisterFile, placement: Placement, layout: ArenaLayout
    ) -> None:
        self._graph, self._file, self._placement = graph, file, placement
        self._writers = writers(graph, file)
        self._watched = [
            (register, rule, layout.in_each_wave(file.nbytes(register), cleared=False))
            for register in sorted(self._writers, key=lambda x: not x.overlaps(file.active))
            if not placement.is_shader and (rule := self._rule(register))
        ]

    def _rule(self, register: Registers) -> str:
        if register == STACK_POINTER:
            return "stack-pointer"
        if register.overlaps(self._file.active):
            return "exec-at-return"
        if self._placement.preserves(register):
            return "callee-saved"
        return "inactive-lanes" if register.file == "v" else ""

    def before(self, node: Node) -> Iterator[Step]:
        for register, rule, copy in self._watched:
            places = register.file == "s", Immediate(self._file.offset(register)), Immediate(copy)
            if node.index == self._graph.entry:
                yield _keep(*places)
            elif is_exit(self._graph, node):
                step = _require_kept(rule == "inactive-lanes", *places)
                yield self.reporting(step, self._explain, register, rule, rule=rule)
        extension = self._placement.signature.result.extension
        for place in self._placement.results if extension and is_exit(self._graph, node) else ():
            if place.bits < 32 and place.file == "v":
                offset, spare = self._file.offset(place.register), 32 - place.bits
                step = _require_extended(extension, Immediate(offset), Immediate(spare))
                rule = "result-extension"
                yield self.reporting(step, _explain_extension, place, extension, rule=rule)

    def _explain(self, register: Registers, rule: str, wave: KernelWave) -> str:
        (lane, old, new, _), name = wave.details, self._file.name(register)
        what = {
            "stack-pointer": f"the stack pointer {name}",
            "callee-saved": f"the callee-saved {name}",
            "inactive-lanes": f"{name}, whose inactive lanes belong to the caller,",
        }.get(rule, name)
        lines = [f"\n  {x.source}" for x in self._writers[register][-_MOST_QUOTED:]]
        return (
            f"The function returns with {what} changed from {old % 2**32:#x} to {new % 2**32:#x}"
            f"{'' if register.file == 's' else f' in lane {lane}'}. Restore it before the return. "
            f"It is written at:{''.join(lines)}"
        )


def _explain_extension(place: AbiPlace, extension: str, wave: KernelWave) -> str:
    lane, value, *_ = wave.details
    return (
        f"The result is {extension} i{place.bits}, but lane {lane} of {place.register} holds "
        f"{value % 2**32:#x}. Extend it to 32 bits before the return."
    )


def writers(graph: AmdGraph, file: RegisterFile) -> dict[Registers, list[Node]]:
    """The instructions that can write each register."""
    found: dict[Registers, list[Node]] = {}
    for node in graph.nodes.values():
        for operand in node.instruction.writes:
            if (registers := operand.registers) and registers.file in "sva":
                bank = file.banks[registers.file]
                stop = bank.size if operand.form.indexed else registers.rows.stop
                for number in range(registers.first, stop):
                    found.setdefault(Registers(registers.file, number, 1), []).append(node)
    return found


def _record(frame: Frame) -> tuple[CallRecord, Vec]:
    """With the wave's number among all of the call."""
    header, workgroup = frame.header, frame.workgroup
    host = RegionRow.row(header.regions, header.region_count - 1).host
    number = workgroup.number * workgroup.wave_count + header.number
    return CallRecord(Pointer.from_address(host)), number


@Handler
def _pass_register(
    frame: Frame, shadowed: bool, bits: Vec, scalar: bool, offset: Vec, row: Vec
) -> None:
    """The other bits, and inactive lanes, stay as undefined as they were."""
    (record, wave), lanes = _record(frame), 1 if scalar else frame.lanes
    words = (record.inputs + 4 * (row * record.columns + wave * frame.lanes)).load(U32, lanes)
    passed = bits.to(U32) if scalar else where(frame.active, bits.to(U32), 0)
    register = frame.wave + offset
    register.store((register.load(U32, lanes) & ~passed) | (words & passed))
    if shadowed:
        shadow = register + frame.header.shadow
        shadow.store(shadow.load(U32, lanes) & ~passed)


@Handler
def _pass_memory(frame: Frame, shadowed: bool) -> None:
    (record, wave), header = _record(frame), frame.header
    with when(frame.active_mask == 0):
        frame.stop(WaveStatus.ENDED)
    with when(header.number == 0):  # It runs first.
        (header.lds + record.lds_start).copy_from(record.lds_in, record.lds_size)
        if shadowed:
            (header.lds + header.shadow + record.lds_start).fill(U8(0), record.lds_size)
    for stack, offset in _stacks(frame, record, wave):
        stack.copy_from(record.stack_in + offset, record.stack_size)
        for word in loop(record.stack_size >> 2) if shadowed else ():
            shadow = stack + header.shadow + 4 * word
            shadow.store(shadow.load(U32) & ~(record.stack_defined + 4 * word).load(U32))


def _stacks(frame: Frame, record: CallRecord, wave: Vec) -> Iterator[tuple[Pointer, Vec]]:
    """Each lane's scratch, and its offset in the record's tables of stacks."""
    with when(record.stack_size != 0):
        for lane in loop(frame.lanes):
            own = frame.header.scratch + lane * frame.header.scratch_size.view(lane.type)
            yield own, (wave * frame.lanes + lane) * record.stack_size


@Handler
def _take_register(frame: Frame, scalar: bool, offset: Vec, row: Vec) -> None:
    record, wave = _record(frame)
    words = (frame.wave + offset).load(U32, 1 if scalar else frame.lanes).broadcast(frame.lanes)
    (record.outputs + 4 * (row * record.columns + wave * frame.lanes)).store(words)


@Handler
def _take_memory(frame: Frame) -> None:
    record, wave = _record(frame)
    record.lds_out.copy_from(frame.header.lds + record.lds_start, record.lds_size)
    for stack, offset in _stacks(frame, record, wave):
        (record.stack_out + offset).copy_from(stack, record.stack_size)
    (record.returned + wave).store(U8(1))


@Handler
def _keep(frame: Frame, scalar: bool, offset: Vec, copy: Vec) -> None:
    (frame.wave + copy).store((frame.wave + offset).load(U32, 1 if scalar else frame.lanes))


@Handler
def _require_kept(frame: Frame, if_inactive: bool, scalar: bool, offset: Vec, copy: Vec) -> None:
    old, new = ((frame.wave + x).load(U32, 1 if scalar else frame.lanes) for x in (copy, offset))
    wrong = (old != new) & ~frame.active if if_inactive else old != new
    frame.report_first(wrong, old, new)


@Handler
def _require_extended(frame: Frame, extension: str, offset: Vec, spare: Vec) -> None:
    words, spare = (frame.wave + offset).load(U32, frame.lanes), spare.to(U32)
    sign = (U32(2**31) >> spare) if extension == "signext" else U32(0)
    extended = (((words << spare) >> spare) ^ sign) - sign
    frame.report_first((words != extended) & frame.active, words)
