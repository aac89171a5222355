"""From a statement to operations: one, or two for a packed opcode or a VOPD pair."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from emu.errors import EmuError
from emu.isa.syntax import Statement, take_flag
from emu.isa.targets import Target
from emu.machine import operands
from emu.machine.alu import modifiers, products
from emu.machine.alu.dpp import take_dpp
from emu.machine.alu.modifiers import Written
from emu.machine.alu.operation import (
    Controls,
    Operation,
    Parameter,
    keywords_of,
    limit_index,
    parameters,
)
from emu.machine.decoded import Decoded, require_no_more, require_operands
from emu.machine.fields import Field
from emu.machine.numbers import element
from emu.machine.opcodes import OPCODES, Opcode
from emu.machine.opcodes.lanes import permuting_on
from emu.machine.operands import NAMED_REGISTERS, Context, Operand, kind

_ENCODING = re.compile(r"(_e32|_e64)?(_dpp|_sdwa)?$")
_FACTORS = {("mul", "1"): 1, ("mul", "2"): 2, ("mul", "4"): 4, ("div", "1"): 1, ("div", "2"): 0.5}


@lru_cache(4096)
def plain_name(mnemonic: str) -> str:
    """Without the suffix that names an encoding."""
    return _ENCODING.sub("", mnemonic, count=1)


def find_opcode(mnemonic: str) -> Opcode | None:
    return OPCODES.get(plain_name(mnemonic).replace("v_dual_", "v_"))


def decode(context: Context, statements: Sequence[Statement]) -> Decoded:
    """Two statements are a VOPD pair."""
    operations = [x for statement in statements for x in _operations(context, statement)]
    if len(operations) > 2:
        raise EmuError("A packed instruction cannot be half of a pair.")
    name, opcode = plain_name(statements[0].mnemonic), operations[0].opcode
    decoded = Decoded(name, "salu" if name[0] == "s" else "lds" if name[0] == "d" else "valu")
    decoded.reads = [x for operation in operations for x in operation.sources]
    decoded.writes = [x for operation in operations for x in operation.results]
    decoded.traits = opcode.traits | ({"dpp"} if operations[0].controls.dpp else set())
    decoded.event = "lds" if decoded.unit == "lds" else None
    for operand in decoded.reads + decoded.writes:
        if operand.form.indexed and (registers := operand.registers):
            beyond = getattr(context.target.registers, registers.file) - registers.rows.stop
            decoded.steps.append(limit_index(min(beyond, 255), 255 if context.indexed else -1))
            decoded.steering = [operands.source(context, "m0", kind(context.target, "u8"))]
    decoded.reads += decoded.steering
    for operation in _as_if_at_once(context, operations):
        is_product = "product" in operation.opcode.traits
        decoded.steps += (
            products.steps(context.target, operation) if is_product else [operation.step()]
        )
    return decoded


def _operations(context: Context, statement: Statement) -> list[Operation]:
    opcode, written = find_opcode(statement.mnemonic), dict(statement.modifiers)
    assert opcode
    if "packed" in opcode.traits:
        found = _halves(context, OPCODES[opcode.meaning], statement, written)
    else:
        found = [_operation(context, permuting_on(context.target, opcode), statement, written)]
    require_no_more(statement.mnemonic, written)
    return found


def _operation(
    context: Context, opcode: Opcode, statement: Statement, written: Written
) -> Operation:
    target, traits = context.target, opcode.traits
    _, inputs = parameters(opcode.signature)
    forms = list(_forms(target, opcode.signature, context.modal))
    if "mixed" in traits:
        for number, narrow in enumerate(modifiers.take_bits(written, "op_sel_hi")[:3], start=1):
            if not narrow:
                forms[number] = forms[number]._replace(element=element("f32"))
    (result, *others), sources = _bind(context, opcode, statement, forms)
    named = sum(not x.implied for x in inputs)
    if result.form.file == "vector":  # gfx9's older opcodes clear the rest of the register.
        keeps = target.machine.major > 9 or len(inputs) > 2 or "keeps" in traits
        result = result.having(fill="keep" if keeps and "clears" not in traits else "zero")
        others = [x.having(fill="keep") if x.form.file == "vector" else x for x in others]
    if statement.mnemonic.endswith("_sdwa") or any(
        name.endswith("_sel") and name[:3] in ("src", "dst") for name in written
    ):
        result, sources = modifiers.take_sdwa(written, result, sources)
    elif "op_sel" not in keywords_of(opcode) and written:
        result, sources = modifiers.take_selections(written, result, sources, named)
    if "dot" in traits:
        sources = modifiers.take_negations(written, sources, "signs" in traits)
    if "high" in traits:
        result = result.having(shift=16)
    if "indexes_result" in traits:
        result = result.having(indexed=True)
    if "indexes_source" in traits:
        sources[0] = sources[0].having(indexed=sources[0].registers is not None)
    controls = _controls(context, opcode, result.form, written)
    if statement.mnemonic.endswith("_dpp") and not controls.dpp:
        raise EmuError(f"{statement.mnemonic} needs a control, such as row_shr:1.")
    return Operation(opcode, (result, *others), tuple(sources), controls)


@cache
def _forms(target: Target, signature: str, modal: bool) -> tuple[Field, ...]:
    outputs, inputs = parameters(signature)
    return tuple(kind(target, x.type)._replace(modal=modal) for x in (*outputs, *inputs))


def _bind(
    context: Context, opcode: Opcode, statement: Statement, forms: Sequence[Field]
) -> tuple[list[Operand], list[Operand]]:
    """The results and the sources, each read as its form says."""
    outputs, inputs = parameters(opcode.signature)
    named = [x for x in (*outputs, *inputs) if not x.implied]
    require_operands(statement, len(named), len(named) - sum(x.optional for x in named))
    texts, complete = iter(statement.operands), len(statement.operands) == len(named)
    bound: list[Operand] = []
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
        if (
            position < 0
            and of_lanes
            and not (in_lanes or parameter.scalar or parameter.type == "mask")
        ):
            raise EmuError(f"The result of {statement.mnemonic} goes to a VGPR.")
    return bound[: len(outputs)], bound[len(outputs) :]


def _implied(
    context: Context, parameter: Parameter, form: Field, bound: Sequence[Operand], is_result: bool
) -> Operand:
    if parameter.implied.isdigit():
        result = bound[int(parameter.implied)]
        return Operand(result.value, result.form._replace(element=form.element), result.registers)
    if is_result and parameter.optional:
        return operands.destination(context, "null", form)
    registers = NAMED_REGISTERS[parameter.implied or "vcc"]
    length = form.registers(context.target.lanes)
    return operands.in_registers(context.target, registers._replace(length=length), form)


def _controls(context: Context, opcode: Opcode, result: Field, written: Written) -> Controls:
    if not written:
        return Controls()
    heeded = sorted(keywords_of(opcode).keys() & written.keys())
    keywords = tuple((name, modifiers.take_keyword(written, name)) for name in heeded)
    factor, clamp = 1.0, False
    if result.element.format:
        clamp = take_flag(written, "clamp")
        for name, text in _FACTORS.keys() & written.items():
            factor *= _FACTORS[name, text]
            del written[name]
    if "swap" in opcode.traits:  # They only say what inactive lanes give, and all give their own.
        written.pop("fi", None), written.pop("bound_ctrl", None)
    by_lane = result.file == "vector" or result.element.name == "mask"
    dpp = take_dpp(written, context.target, opcode.name) if by_lane else None
    return Controls(keywords, factor, clamp, dpp)


def _halves(
    context: Context, opcode: Opcode, statement: Statement, written: Written
) -> list[Operation]:
    """A packed instruction, as `opcode` on the low halves and on the high ones."""
    target, single = context.target, kind(context.target, parameters(opcode.signature)[0][0].type)
    is_move = opcode.meaning is OPCODES["v_mov_b32"].meaning  # Each half has a source of its own.
    outline = OPCODES["v_and_b32"] if is_move else opcode
    whole = single._replace(length=2, modal=context.modal)
    forms = [whole] * sum(map(len, parameters(outline.signature)))
    (result,), sources = _bind(context, outline, statement, forms)
    picks = modifiers.take_bits(written, "op_sel"), modifiers.take_bits(written, "op_sel_hi", 1)
    signs = modifiers.take_bits(written, "neg_lo"), modifiers.take_bits(written, "neg_hi")
    controls = _controls(context, opcode, result.form, written)

    def half(operand: Operand, upper: int, type: str, negated: int = 0) -> Operand:
        if single.bits == 32:
            operand = operand.part(target, upper)
        form = kind(target, type)
        shift = 16 * upper * (single.bits == 16)
        return operand.having(
            element=form.element, length=1, shift=shift, negated=negated, fill="keep"
        )

    (output,), inputs = parameters(outline.signature)
    operations = []
    for upper in range(2):
        chosen = zip(sources, picks[0 if is_move else upper], inputs, signs[upper], strict=False)
        halves = tuple(half(x, pick, given.type, sign) for x, pick, given, sign in chosen)
        own = halves[upper : upper + 1] if is_move else halves
        operations.append(Operation(opcode, (half(result, upper, output.type),), own, controls))
    return operations


def _as_if_at_once(context: Context, operations: list[Operation]) -> list[Operation]:
    """Orders two operations so that neither reads what the other wrote, with copies if need be."""
    if len(operations) == 1:
        return operations
    for first, second in (operations, operations[::-1]):
        if not any(_overwrites(first.results[0], source) for source in second.sources):
            return [first, second]
    copies, sources = [], list(second.sources)
    for number, source in enumerate(sources):
        if _overwrites(first.results[0], source):
            sources[number] = operands.staging(
                context.target, products.FREE + 2 * number, source.form
            )
            for word in range(source.form.registers(context.target.lanes)):
                copy, original = (x.part(context.target, word) for x in (sources[number], source))
                copies.append(Operation(OPCODES["v_mov_b32"], (copy,), (original,)))
    return [*copies, first, second._replace(sources=tuple(sources))]


def _overwrites(result: Operand, source: Operand) -> bool:
    if not (result.registers and source.registers and result.registers.overlaps(source.registers)):
        return False
    return max(result.form.bits, source.form.bits) > 16 or result.form.shift == source.form.shift


def add_operation(decoded: Decoded, name: str, result: Operand, *sources: Operand) -> None:
    """For an instruction that is no opcode, but does the work of one."""
    decoded.steps.append(Operation(OPCODES[name], (result,), sources).step())
    decoded.reads += sources
    decoded.writes.append(result)
