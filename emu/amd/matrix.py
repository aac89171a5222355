"""Matrix instructions as steps."""

from functools import lru_cache, partial

from emu.amd.copies import Copies, another_product
from emu.amd.matrix_modes import ModeGuard
from emu.amd.registers import byte_offset
from emu.isa.decode import Constant, MatrixInstruction
from emu.isa.form import Form, Modifiers
from emu.isa.syntax import Registers
from emu.jit.flow import loop
from emu.jit.vector import U32, Vec
from emu.matrix.tile import STRIP, Storage, Tile
from emu.simt.matrix import MatrixCall
from emu.simt.registers import STAGING
from emu.simt.steps import Frame, Handler, Immediate, Step


def encode(instruction: MatrixInstruction, modal: bool = False) -> tuple[list[Step], MatrixCall]:
    """The steps that copy inputs, and then the product. If `modal`, MODE may be unusual.

    A copy moves lanes as `cbsz`, `abid` and `blgp` say. It also keeps an input whole when D overlaps
    it and is written part by part.
    """
    form, operands, d = instruction.form, dict(instruction.operands), instruction.operands["d"]
    assert isinstance(d, Registers)
    moved, in_parts = form.lane_sources(instruction.modifiers), form.blocks > 1 or form.n > STRIP
    copies, free = [], 0
    for role, source in instruction.operands.items():
        if not isinstance(source, Registers) or (role in ("c", "d") and source == d):
            continue
        if role in moved or (in_parts and source.overlaps(d)):
            copy = operands[role] = Registers(STAGING, free, source.length)
            free += copy.length
            words = (Immediate(byte_offset(form.target, x)) for x in (source, copy))
            copies.append(_copy(*words, Immediate(copy.length), moved.get(role)))
    places = {
        role: x if isinstance(x, Constant) else byte_offset(form.target, x)
        for role, x in operands.items()
    }
    uniform = frozenset(
        role for role, x in operands.items() if isinstance(x, Constant) or x.file == "s"
    )
    if isinstance(operands["c"], Constant) and form.operands["c"].format.bits == 32:
        uniform -= {"c"}  # A chain's first instruction then needs no matrix kernel of its own.
    tile = partial(_tile, form, instruction.modifiers, uniform)
    guard = ModeGuard.of(form, uniform) if modal else None
    explain = partial(another_product, instruction)
    may_saturate = modal and form.fp16_ovfl == "heeded"
    return copies, MatrixCall(tile, places, may_saturate, guard, Copies.of, explain)


@lru_cache(1024)
def _tile(form: Form, modifiers: Modifiers, uniform: frozenset[str], arithmetic: str) -> Tile:
    storage = {
        role: (Storage.in_one_word if role in uniform else Storage.in_registers)(operand)
        for role, operand in form.operands.items()
    }
    return Tile.of(form, storage, modifiers, arithmetic)


@Handler
def _copy(frame: Frame, source: Vec, copy: Vec, count: Vec, lanes: tuple[int, ...] | None) -> None:
    for register in loop(count):
        row = frame.wave + register * (4 * frame.lanes)
        values = (row + source).load(U32, frame.lanes)
        (row + copy).store(values.shuffle(lanes) if lanes else values)
