"""An instruction's tags, and the registers that it uses in each way that a rule can name.

A set of registers is a number with a bit for each 16-bit half.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from emu.amd.instruction import AmdInstruction
from emu.amd.registers import EXEC, NAMED_REGISTERS, SCC
from emu.isa import specs
from emu.isa.decode import MatrixInstruction
from emu.isa.form import Form
from emu.isa.syntax import Registers
from emu.isa.targets import Target
from emu.simt.operands import MachineOperand

_FIRST = {"s": 0, "v": 256, "a": 1280}


@cache
def register_set(registers: Registers) -> int:
    return ((1 << (2 * registers.length)) - 1) << (2 * (_FIRST[registers.file] + registers.first))


def lowest_register(halves: int) -> Registers:
    number = ((halves & -halves).bit_length() - 1) // 2
    file = next(x for x in reversed(_FIRST) if _FIRST[x] <= number)
    return Registers(file, number - _FIRST[file], 1)


SCALARS, VECTORS = register_set(Registers("s", 0, SCC)), -1 << (2 * _FIRST["v"])
EXEC_SET, VCC_SET, M0_SET = (register_set(NAMED_REGISTERS[x]) for x in ("exec", "vcc", "m0"))
SGPRS = register_set(Registers("s", 0, EXEC)) & ~VCC_SET & ~M0_SET


def _set_of(operands: Iterable[MachineOperand], by_halves: bool = False) -> int:
    found = 0
    for operand in operands:
        if operand.registers:
            halves, form = register_set(operand.registers), operand.form
            if by_halves and form.file == "vector" and form.bits == 16:
                halves = (halves & -halves) << (form.shift // 16)
            found |= halves
    return found


def tags_and_uses(decoded: AmdInstruction, target: Target) -> tuple[set[str], dict[str, int]]:
    by_halves = target.machine.major > 9  # There each half is a register of its own.
    reads, writes = _set_of(decoded.reads, by_halves), _set_of(decoded.writes, by_halves)
    tags, uses = {decoded.unit, decoded.name, *decoded.traits}, defaultdict[str, int](int)
    uses["any"] = 1
    uses["exec"] = EXEC_SET if decoded.guard else 0
    uses["vector reads"] = uses["reads but c"] = uses["whole reads"] = reads & VECTORS
    uses["vector writes"], uses["vector uses"] = writes & VECTORS, (reads | writes) & VECTORS
    uses["scalar writes"], uses["watched sgprs"] = writes & SCALARS, writes & (SGPRS | VCC_SET)
    if scalars := reads & SCALARS:
        uses["scalar reads"], uses["sgpr reads"] = scalars, scalars & SGPRS
        uses["m0"], uses["vcc reads"] = scalars & M0_SET, scalars & VCC_SET
        uses["second source"] = _set_of(decoded.reads[1:2])
        for operand in decoded.reads:
            name = "masks" if operand.form.element.name == "mask" else "constants"
            uses[name] |= _set_of([operand]) & SCALARS
    if decoded.matrix:
        tags |= _add_matrix_uses(decoded.matrix, uses)
    elif decoded.unit == "valu":
        tags |= _add_valu_uses(decoded, uses)
    elif decoded.unit == "vmem":
        uses["wide data"] = _set_of(x for x in decoded.reads if x.form.bits > 64) & VECTORS
        if "buffer" in tags and sum(x.form.file == "scalar" for x in decoded.reads) > 1:
            tags.add("sgpr_offset")
    return tags, uses


def _add_valu_uses(decoded: AmdInstruction, uses: dict[str, int]) -> set[str]:
    """Gives its further tags. A packed instruction writes two halves, and so no partial result."""
    if "dot" in decoded.traits:
        uses["factors"] = _set_of(decoded.reads[:2])
    if "dpp" in decoded.traits:
        uses["moved source"] = _set_of([decoded.reads["moves_second" in decoded.traits]])
    if len(decoded.writes) == 1:
        form, result = decoded.writes[0].form, uses["vector writes"]
        if form.fill == "keep" and (form.width or form.bits) < 32:
            uses["whole reads"] |= result
        if form.shift and "high" not in decoded.traits:
            uses["shifted result"] = result
    is_double = any(x.form.element.name == "f64" for x in decoded.reads + decoded.writes)
    return {"f64"} if is_double else set()


def _add_matrix_uses(instruction: MatrixInstruction, uses: dict[str, int]) -> frozenset[str]:
    """Gives its further tags."""
    for role, registers in instruction.operands.items():
        if isinstance(registers, Registers):
            name = role if role in ("c", "d") else "scales" if "scale" in role else "factors"
            uses[name] |= register_set(registers) & VECTORS
    uses["reads but c"] = uses["factors"] | uses["scales"]
    uses["c but d"] = uses["c"] & ~uses["d"]
    return matrix_facts(instruction.form)[1]


@cache
def matrix_facts(form: Form) -> tuple[int, frozenset[str]]:
    """Its passes and its tags."""
    row = specs.read("hazards")["matrix"].get(form.target.family, {})
    names = {name: getattr(form, name) for name in ("m", "k", "blocks", "sparse")}
    names |= {role: form.operands[role].format for role in "ab"}
    tags = frozenset(x for x in ("xdl", "dgemm") if specs.evaluate(row.get(x, "False"), names))
    return specs.evaluate(row.get("passes", "0"), names), tags
