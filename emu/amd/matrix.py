"""Matrix instructions as steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from emu.amd.copies import Copies, another_product
from emu.amd.matrix_modes import ModeGuard, unmodelled_mode
from emu.isa.decode import Constant, MatrixInstruction
from emu.isa.form import ROLES, Form, Modifiers
from emu.isa.syntax import Registers
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, stack
from emu.jit.vector import U32, Vec, where
from emu.matrix.kernel import compile_tile
from emu.matrix.tile import DONE, STRIP, Storage, Tile
from emu.simt.operands import mode_bit
from emu.simt.state import SATURATES, byte_offset
from emu.simt.steps import Frame, Handler, Immediate, Step


@dataclass(frozen=True, eq=False)
class MatrixCall:
    """A call of a matrix kernel, which becomes a step once the arithmetic and the path are known.

    `tile` takes the arithmetic. Each role's place is an offset in the wave, or a constant.
    """

    tile: Callable[[str], Tile]
    places: Mapping[str, int | Constant]
    heeds_fp16_ovfl: bool = False
    guard: ModeGuard | None = None
    explain: Callable[..., str] | None = None

    def compile(self, arithmetic: str, scalar: bool) -> tuple[Step, int]:
        """Its step, and how many such steps make a slice of time."""
        tile = self.tile(arithmetic)
        tiles = [tile, replace(tile, clamp=True)] if self.heeds_fp16_ovfl else [tile]
        kernels = [compile_tile(x, scalar) for x in tiles]
        places = [self.places.get(role, 0) for role in ROLES]
        step = _call(
            tuple((Immediate(kernel.function), Immediate(kernel.plan)) for kernel in kernels),
            tuple(Immediate(x.code if isinstance(x, Constant) else x) for x in places),
            tuple(isinstance(place, Constant) for place in places),
            Copies.of(tile),
            self.guard,
        )
        return step._replace(explain=self.explain), kernels[0].calls_per_slice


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
            copy = operands[role] = Registers("t", free, source.length)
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
    tile = partial(_tile, form, instruction.modifiers, uniform)
    guard = ModeGuard.of(form, uniform) if modal else None
    explain = partial(unmodelled_mode, form) if guard else partial(another_product, instruction)
    return copies, MatrixCall(tile, places, modal and form.fp16_ovfl == "heeded", guard, explain)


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


@Handler
def _call(
    frame: Frame,
    kernels: tuple[tuple[Vec, Vec], ...],
    places: tuple[Vec, ...],
    inline: tuple[bool, ...],
    copies: Copies | None,
    guard: ModeGuard | None,
) -> None:
    """A second kernel is the one for FP16_OVFL."""
    at = {role: frame.wave + place for role, place in zip(ROLES, places, strict=True)}
    for role, place, is_inline in zip(ROLES, places, inline, strict=True):
        if is_inline:
            at[role] = stack(8)
            at[role].store(place)
    saturates, pairs = mode_bit(frame, SATURATES), zip(kernels[-1], kernels[0], strict=True)
    kernel, plan = (Pointer.from_address(where(saturates, *pair)) for pair in pairs)

    def call(operands: Mapping[str, Pointer]) -> Vec:
        return kernel.call([*(operands[role] for role in ROLES), plan])

    if guard:
        guard.check(frame, at, "abc")
    status = call(at)
    if copies:
        with when(status != DONE):
            copies.multiply(frame, at, call)
    if guard:
        guard.check(frame, at, "d")
