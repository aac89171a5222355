"""Float dot products, as the diagonal of a matrix product, so that a device's step stands once."""

from functools import cache, partial

import numpy as np

from emu.amd.constants import has_alu_feature
from emu.amd.opcodes.table import same
from emu.amd.operands import operand_type, staging
from emu.errors import EmuError
from emu.isa.form import SPARSITIES, arithmetic_model
from emu.isa.formats import Format
from emu.isa.targets import Target
from emu.jit.vector import Vec, where
from emu.matrix.tile import STRIP, Storage, Tile
from emu.simt.matrix import MatrixCall
from emu.simt.numbers import element
from emu.simt.operation import AluModifiers, Opcode, Operation
from emu.simt.steps import Step, lane_numbers

# The staging registers hold A, B and C, and then each row of D. From `FREE` on they are unused.
_D, FREE = 3, 3 + STRIP


def steps(target: Target, operation: Operation) -> list[Step | MatrixCall]:
    """Copies apply the sources' modifiers, and the last step applies EXEC and the result's."""
    (result,), shuffle = operation.results, operation.alu_modifiers.shuffle
    output = operation.alu_modifiers.output
    found: list[Step | MatrixCall] = []
    places = {}
    for number, (role, source) in enumerate(zip("abc", operation.sources, strict=True)):
        raw = element(f"b{source.form.element.bits}")
        copy = staging(target, number, operand_type(target, f"{raw.name}x{source.form.length}"))
        moving = AluModifiers(shuffle=shuffle if role == "a" else None)
        found.append(Operation(_COPY, (copy,), (source.having(element=raw),), moving).step())
        places[role] = copy.value
    rows = staging(target, _D, operand_type(target, f"b32x{STRIP}"))
    formats = tuple(source.form.element.format for source in operation.sources)
    tile = partial(_tile, target, operation.opcode.name, formats)
    heeds = bool(result.form.modal) and result.form.element.name == "f16"
    found.append(MatrixCall(tile, {**places, "d": rows.value}, may_saturate=heeds, is_dot=True))
    if shuffle and not (shuffle.zero and all(shuffle.written)):
        raise EmuError("With DPP, a float dot product runs only with bound_ctrl:1 and full masks.")
    raw_result = result.having(element=element(f"b{result.form.bits}"))
    found.append(Operation(_DIAGONAL, (raw_result,), (rows,)).step())
    if output.clamp and not has_alu_feature(target, "dot_ignores_clamp"):
        found.append(Operation(_COPY, (result,), (result,), AluModifiers(output=output)).step())
    return found


def _diagonal(rows: list[Vec]) -> Vec:
    result = rows[0]
    for number, row in enumerate(rows):
        result = where(lane_numbers(row.lanes) % STRIP == number, row, result)
    return result


_COPY = Opcode("copy", "anyx = anyx", same)
_DIAGONAL = Opcode("diagonal", f"b32 = b32x{STRIP}", _diagonal)


@cache
def _tile(target: Target, name: str, formats: tuple[Format, ...], arithmetic: str) -> Tile:
    """A block for each 16 lanes. Row i of A and column j of B and of C are those lanes' own."""
    a, b, c = formats
    known = target.machine.dot.get(a.name, "fma")
    if known == "fma" and arithmetic == "hardware":
        raise EmuError(
            f"{name} on {target.name} has no hardware arithmetic, because no measurement of its "
            "rounding is public. Use arithmetic='fma' or 'auto'."
        )
    model = arithmetic_model("fma" if arithmetic == "fma" else known)
    lane = 32 * np.arange(target.lanes).reshape(1, -1, 1, STRIP)
    k, row = a.bits * np.arange(32 // a.bits), np.arange(STRIP)[:, None]
    operands = {
        "a": Storage(a, lane.swapaxes(2, 3) + k),
        "b": Storage(b, lane + k[:, None]),
        "c": Storage(c, lane + 0 * row),
        "d": Storage(c, lane + 32 * target.lanes * row),
    }
    return Tile(operands, model, SPARSITIES["2:4"])
