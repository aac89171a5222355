"""From a statement to operations: one, or two for a packed opcode or a VOPD pair."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from operator import or_

from emu.amd import operands
from emu.amd.alu import modifiers, products
from emu.amd.alu.dpp import take_dpp
from emu.amd.alu.modifiers import Written
from emu.amd.constants import has_alu_feature
from emu.amd.instruction import AmdInstruction, require_no_more, require_operands
from emu.amd.opcodes import OPCODES
from emu.amd.opcodes.lanes import permuting_on
from emu.amd.operands import DecodeContext, operand_type
from emu.amd.registers import NAMED_REGISTERS
from emu.amd.waitcnt import in_flight
from emu.errors import EmuError
from emu.isa.syntax import Statement, take_flag
from emu.isa.targets import Target
from emu.jit.vector import Vec
from emu.simt.float_mode import OutputRules
from emu.simt.numbers import element
from emu.simt.operands import MachineOperand, OperandType
from emu.simt.operation import (
    AluModifiers,
    Opcode,
    Operation,
    SignaturePart,
    keywords_of,
    parameters,
)
from emu.simt.state import KEEPS_F16_AND_F64, KEEPS_F32, ROUNDING, SATURATES
from emu.simt.steps import Frame, Handler, Immediate

_ENCODING = re.compile(r"(_e32|_e64)?(_dpp|_sdwa)?$")
_CANCELLING = ("xor_b", "sub_u", "sub_nc_u", "sub_i", "sub_co_i")  # With equal sources they give 0.
_MIXED_SIGNS = {"v_dot4_i32_i8": "v_dot4_i32_iu8", "v_dot8_i32_i4": "v_dot8_i32_iu4"}

# The bits of MODE that matter to an opcode with such an operand.
_OF_F64 = (3 << (ROUNDING + 2)) | (3 << KEEPS_F16_AND_F64)
_MODES = {
    "f32": (3 << ROUNDING) | (3 << KEEPS_F32),
    "f64": _OF_F64,
    **dict.fromkeys(["f16", "h16"], _OF_F64 | (1 << SATURATES)),
    **dict.fromkeys(["bf16", "fp8", "bf8"], 1 << SATURATES),
}


@lru_cache(4096)
def plain_name(mnemonic: str) -> str:
    """Without the suffix that names an encoding."""
    return _ENCODING.sub("", mnemonic, count=1)


def find_opcode(mnemonic: str) -> Opcode | None:
    return OPCODES.get(plain_name(mnemonic).replace("v_dual_", "v_"))


def decode(context: DecodeContext, statements: Sequence[Statement]) -> AmdInstruction:
    """Two statements are a VOPD pair."""
    operations = [x for statement in statements for x in _operations(context, statement)]
    if len(operations) > 2:
        raise EmuError("A packed instruction cannot be half of a pair.")
    if len(statements) > 1 and any(x.form.absolute for each in operations for x in each.sources):
        raise EmuError("A pair cannot encode abs, and LLVM's assembler drops it.")
    name, opcode = plain_name(statements[0].mnemonic), operations[0].opcode
    decoded = AmdInstruction(name)
    decoded.unit = "salu" if name[0] == "s" else "lds" if name[0] == "d" else "valu"
    decoded.reads = [x for operation in operations for x in operation.sources]
    decoded.writes = [x for operation in operations for x in operation.results]
    decoded.traits = opcode.traits
    if shuffle := operations[0].alu_modifiers.shuffle:
        decoded.traits |= {"dpp", "moves_second"} if shuffle.operand else {"dpp"}
        if not all(shuffle.written) or (-1 in shuffle.sources and not shuffle.zero):
            decoded.traits |= {"keeps_lanes"}
    elif len(statements) > 1:
        decoded.traits |= {"dual"}
    elif len(operations) == 1 and opcode.name[2:].startswith(_CANCELLING):
        decoded.cancels = decoded.reads[0] == decoded.reads[1]
    if name.startswith("v_permlane"):
        decoded.traits |= {"permutes"}
    if decoded.unit == "lds":
        decoded.effects = in_flight(context.target, name, "lds")
    for operand in decoded.reads + decoded.writes:
        if operand.form.indexed and (registers := operand.registers):
            beyond = getattr(context.target.registers, registers.file) - registers.rows.stop
            mask = Immediate(255 if context.indexed else -1)
            decoded.steps.append(_limit_index(mask, Immediate(min(beyond, 255))))
            decoded.controls = [operands.source(context, "m0", operand_type(context.target, "u8"))]
    decoded.reads += decoded.controls
    if "unknown_rounding" in opcode.traits and (context.modal >> ROUNDING) & 15:
        decoded.steps.append(_require_nearest())
    for operation in _as_if_at_once(context, operations):
        if "product" in operation.opcode.traits:
            decoded.steps += products.steps(context.target, operation)
        else:
            decoded.steps.append(operation.step())
    return decoded


@Handler
def _limit_index(frame: Frame, mask: Vec, most: Vec) -> None:
    index = frame.index.to(mask.type) & mask
    message = "M0 adds {} to the register's number, but only {} lie beyond it."
    frame.fail_if(index > most, message, index, most)


@Handler
def _require_nearest(frame: Frame) -> None:
    reason = "MODE rounds in a direction, and it is not known whether this instruction follows."
    frame.fail_if(((frame.mode >> ROUNDING) & 15) != 0, f"{reason} Round to nearest here.")


def _operations(context: DecodeContext, statement: Statement) -> list[Operation]:
    opcode, written = find_opcode(statement.mnemonic), dict(statement.modifiers)
    assert opcode
    if opcode.name in _MIXED_SIGNS and has_alu_feature(context.target, "dot_signs_in_neg_lo"):
        opcode = OPCODES[_MIXED_SIGNS[opcode.name]]
    if "packed" in opcode.traits:
        found = _halves(context, OPCODES[opcode.semantics], statement, written)
    else:
        found = [_operation(context, permuting_on(context.target, opcode), statement, written)]
    require_no_more(statement.mnemonic, written)
    return found


def _operation(
    context: DecodeContext, opcode: Opcode, statement: Statement, written: Written
) -> Operation:
    target, traits = context.target, opcode.traits
    _, inputs = parameters(opcode.signature)
    forms = list(_forms(target, opcode.signature, traits, context.modal))
    if "mixed" in traits:
        for number, narrow in enumerate(modifiers.take_bits(written, "op_sel_hi")[:3], start=1):
            if not narrow:
                forms[number] = forms[number]._replace(element=element("f32"))
    has_e5m3 = "e5m3" in traits and has_alu_feature(target, "clamp_selects_e5m3")
    if has_e5m3 and take_flag(written, "clamp"):
        e5m3 = element("e5m3")
        forms = [x._replace(element=e5m3) if x.element.name == "fp8" else x for x in forms]
    (result, *others), sources = _bind(context, opcode, statement, forms)
    named = sum(not x.implied for x in inputs)
    if result.form.file == "vector":  # gfx9's older opcodes clear the rest of the register.
        keeps = target.machine.major > 9 or len(inputs) > 2 or "keeps" in traits
        result = result.having(fill="keep" if keeps and "clears" not in traits else "zero")
        others = [x.having(fill="keep") if x.form.file == "vector" else x for x in others]
    selects = any(name.endswith("_sel") and name[:3] in ("src", "dst") for name in written)
    if selects or statement.mnemonic.endswith("_sdwa"):
        result, sources = modifiers.take_sdwa(written, result, sources)
    elif "halves" in traits:
        sources = modifiers.take_halves(written, sources)
    elif "op_sel" not in keywords_of(opcode) and written:
        result, sources = modifiers.take_selections(written, result, sources, named)
    if "dot" in traits:
        sources = modifiers.take_negations(written, sources, "signs" in traits)
    if "splats" in traits and has_alu_feature(target, "splats_inline"):
        for number, text in enumerate(statement.operands[1:3]):
            if operands.is_inline(text, sources[number].form):
                sources[number] = _splat(sources[number])
    if "high" in traits:
        result = result.having(shift=16)
    if "indexes_result" in traits:
        result = result.having(indexed=True)
    if "indexes_source" in traits:
        sources[0] = sources[0].having(indexed=sources[0].registers is not None)
    alu_modifiers = _alu_modifiers(context, opcode, result.form, written)
    if statement.mnemonic.endswith("_dpp") and not alu_modifiers.shuffle:
        raise EmuError(f"{statement.mnemonic} needs a control, such as row_shr:1.")
    return Operation(opcode, (result, *others), tuple(sources), alu_modifiers)


def _splat(constant: MachineOperand) -> MachineOperand:
    """With its 16-bit value in both halves."""
    return MachineOperand((constant.value % 2**16) * 0x10001, constant.form)


@cache
def _forms(
    target: Target, signature: str, traits: frozenset[str], modal: int
) -> tuple[OperandType, ...]:
    """Of the results and then the sources. Each notes the bits of MODE that matter."""
    outputs, inputs = parameters(signature)
    types = {x.type.partition("x")[0] for x in (*outputs, *inputs)}
    if "mixed" in traits:
        types.add("f32")
    modal &= reduce(or_, (_MODES.get(type, 0) for type in types))
    if outputs[0].type == "bf16" and "nearest" not in traits:  # Only conversions saturate.
        modal &= ~(1 << SATURATES)
    of_sources = 0 if "reads_subnormals" in traits else modal
    return (
        *(operand_type(target, x.type)._replace(modal=modal) for x in outputs),
        *(operand_type(target, x.type)._replace(modal=of_sources) for x in inputs),
    )


def _bind(
    context: DecodeContext, opcode: Opcode, statement: Statement, forms: Sequence[OperandType]
) -> tuple[list[MachineOperand], list[MachineOperand]]:
    """The results and the sources, each read as its form says."""
    outputs, inputs = parameters(opcode.signature)
    named = [x for x in (*outputs, *inputs) if not x.implied]
    require_operands(statement, len(named), len(named) - sum(x.optional for x in named))
    texts, complete = iter(statement.operands), len(statement.operands) == len(named)
    bound: list[MachineOperand] = []
    for number, (parameter, form) in enumerate(zip((*outputs, *inputs), forms, strict=True)):
        position = number - len(outputs)
        if parameter.implied or (parameter.optional and not complete):
            operand = _implied(context, parameter, form, bound, is_result=position < 0)
        elif position < 0:
            # Only gfx1250's swaps have a second VGPR result, which takes the first source's bits.
            place = 0 if number and form.element.name != "mask" else operands.DESTINATION
            operand = operands.destination(context, next(texts), form, place)
        else:
            operand = operands.source(context, next(texts), form, position)
        bound.append(operand)
        in_lanes, of_lanes = operand.form.file == "vector", statement.mnemonic[0] != "s"
        if in_lanes and (parameter.scalar or not of_lanes):
            raise EmuError(f"{operand.registers} stands where a scalar belongs.")
        may_be_scalar = not of_lanes or parameter.scalar or parameter.type == "mask"
        if position < 0 and not (in_lanes or may_be_scalar):
            raise EmuError(f"The result of {statement.mnemonic} goes to a VGPR.")
    return bound[: len(outputs)], bound[len(outputs) :]


def _implied(
    context: DecodeContext,
    parameter: SignaturePart,
    form: OperandType,
    bound: Sequence[MachineOperand],
    is_result: bool,
) -> MachineOperand:
    if parameter.implied.isdigit():
        result = bound[int(parameter.implied)]
        return result.having(element=form.element)
    if is_result and parameter.optional and context.target.machine.major > 9:  # v_cmpx
        return operands.destination(context, "null", form)
    registers = NAMED_REGISTERS[parameter.implied or "vcc"]
    length = form.registers(context.target.lanes)
    return operands.in_registers(context.target, registers._replace(length=length), form)


def _alu_modifiers(
    context: DecodeContext, opcode: Opcode, result: OperandType, written: Written
) -> AluModifiers:
    output = _output_rules(context.target, opcode, result, written)
    if not written:
        return AluModifiers(output=output)
    heeded = sorted(keywords_of(opcode).keys() & written.keys())
    keywords = tuple((name, modifiers.take_keyword(written, name)) for name in heeded)
    if "swap" in opcode.traits:  # They only say what inactive lanes give, and all give their own.
        written.pop("fi", None), written.pop("bound_ctrl", None)
    by_lane = result.file == "vector" or result.element.name == "mask"
    dpp = take_dpp(written, context.target, opcode.name) if by_lane else None
    return AluModifiers(keywords, output, dpp)


def _output_rules(
    target: Target, opcode: Opcode, result: OperandType, written: Written
) -> OutputRules:
    """A fact of the target is noted only where it matters, so that targets share handlers."""
    factor, clamp, format = 1.0, False, result.element.format
    if written and format and format.bits >= 16 and "no_output_modifiers" not in opcode.traits:
        clamp = take_flag(written, "clamp")
        factor = modifiers.take_factor(written) if result.length == 1 else factor
    heeds_ieee = clamp or factor != 1 or "selects" in opcode.traits or "quiets" in opcode.traits
    may_saturate = bool(result.modal and format and format.bits == 8)
    return OutputRules(
        factor,
        clamp,
        heeds_ieee and has_alu_feature(target, "ieee_mode"),
        may_saturate and has_alu_feature(target, "fp8_saturates_infinity"),
    )


def _halves(
    context: DecodeContext, opcode: Opcode, statement: Statement, written: Written
) -> list[Operation]:
    """A packed instruction, as `opcode` on the low halves and on the high ones."""
    target = context.target
    single = operand_type(target, parameters(opcode.signature)[0][0].type)
    is_move = opcode is OPCODES["v_mov_b32"]  # Each half has a source of its own.
    outline = OPCODES["v_and_b32"] if is_move else opcode
    modal = _forms(target, opcode.signature, opcode.traits, context.modal)[0].modal
    whole = single._replace(length=2, modal=modal)
    forms = [whole] * sum(map(len, parameters(outline.signature)))
    (result,), sources = _bind(context, outline, statement, forms)
    picks = modifiers.take_bits(written, "op_sel"), modifiers.take_bits(written, "op_sel_hi", 1)
    splats = opcode.name == "v_fmac_f16" and has_alu_feature(target, "splats_inline")
    if splats and operands.is_inline(statement.operands[1]):
        sources[0] = _splat(sources[0])
    reads_one = single.bits == 32 and has_alu_feature(target, "packed_f32_reads_one_sgpr")
    signs = modifiers.take_bits(written, "neg_lo"), modifiers.take_bits(written, "neg_hi")
    alu_modifiers = _alu_modifiers(context, opcode, result.form, written)

    def half(operand: MachineOperand, upper: int, type: str, negated: int = 0) -> MachineOperand:
        if single.bits == 32:
            is_one_sgpr = reads_one and operand.form.file != "vector"
            operand = operand.part(target, upper and not is_one_sgpr)
        kind, shift = operand_type(target, type).element, 16 * upper if single.bits == 16 else 0
        return operand.having(element=kind, length=1, shift=shift, negated=negated, fill="keep")

    (output,), inputs = parameters(outline.signature)
    operations = []
    for upper in range(2):
        chosen = zip(sources, picks[0 if is_move else upper], inputs, signs[upper], strict=False)
        halves = tuple(half(x, pick, given.type, sign) for x, pick, given, sign in chosen)
        own = halves[upper : upper + 1] if is_move else halves
        results = (half(result, upper, output.type),)
        operations.append(Operation(opcode, results, own, alu_modifiers))
    return operations


def _as_if_at_once(context: DecodeContext, operations: list[Operation]) -> list[Operation]:
    """Orders two operations so that neither reads what the other wrote, with copies if need be."""
    if len(operations) == 1:
        return operations
    for first, second in (operations, operations[::-1]):
        if not any(_overwrites(first.results[0], source) for source in second.sources):
            return [first, second]
    copies, sources = [], list(second.sources)
    for number, source in enumerate(sources):
        if _overwrites(first.results[0], source):
            sources[number], moves = staged(context.target, source, products.FREE + 2 * number)
            copies += moves
    return [*copies, first, second._replace(sources=tuple(sources))]


def staged(
    target: Target, source: MachineOperand, first: int = 0
) -> tuple[MachineOperand, list[Operation]]:
    """A copy in the staging registers from `first` on, and the moves that make it."""
    copy, move = operands.staging(target, first, source.form), OPCODES["v_mov_b32"]
    words = range(source.form.registers(target.lanes))
    return copy, [
        Operation(move, (copy.part(target, n),), (source.part(target, n),)) for n in words
    ]


def _overwrites(result: MachineOperand, source: MachineOperand) -> bool:
    if not (result.registers and source.registers and result.registers.overlaps(source.registers)):
        return False
    return max(result.form.bits, source.form.bits) > 16 or result.form.shift == source.form.shift


def add_operation(
    decoded: AmdInstruction, name: str, result: MachineOperand, *sources: MachineOperand
) -> None:
    """For an instruction that is no opcode, but does the work of one."""
    decoded.steps.append(Operation(OPCODES[name], (result,), sources).step())
    decoded.reads += sources
    decoded.writes.append(result)
