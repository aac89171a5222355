"""Matrix instructions as steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple

from emu.isa.decode import Constant, MatrixInstruction
from emu.isa.form import ROLES, Form, ModeRule, Modifiers
from emu.isa.formats import Format
from emu.isa.syntax import Registers
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, stack
from emu.jit.vector import U32, Type, Vec, where
from emu.machine.copies import Copies, another_product
from emu.machine.fields import mode_bit
from emu.machine.state import SATURATES, WaveState, byte_offset
from emu.machine.steps import Frame, Handler, Step, Word
from emu.matrix.kernel import compile_tile
from emu.matrix.tile import DONE, STRIP, Storage, Tile


@dataclass(frozen=True, eq=False)
class Product:
    """A call of a matrix kernel, which becomes a step once the arithmetic and the path are known.

    `tile` takes the arithmetic. Each role's place is an offset in the wave, or a constant.
    """

    tile: Callable[[str], Tile]
    places: Mapping[str, int | Constant]
    fp16_ovfl: ModeRule = "ignored"
    explain: Callable[..., str] | None = None

    def compile(self, arithmetic: str, scalar: bool) -> tuple[Step, int]:
        """Its step, and how many such steps make a slice of time."""
        tile = self.tile(arithmetic)
        tiles = [tile, replace(tile, clamp=True)] if self.fp16_ovfl == "heeded" else [tile]
        kernels = [compile_tile(x, scalar) for x in tiles]
        places = [self.places.get(role, 0) for role in ROLES]
        step = _call(
            tuple((Word(kernel.function), Word(kernel.plan)) for kernel in kernels),
            tuple(Word(x.code if isinstance(x, Constant) else x) for x in places),
            tuple(isinstance(place, Constant) for place in places),
            Copies.of(tile),
            _Elements.of(tile.operands["d"]) if self.fp16_ovfl == "unknown" else None,
        )
        return step._replace(explain=self.explain), kernels[0].calls_per_slice


class _Elements(NamedTuple):
    """An operand that fills its registers."""

    format: Format
    size: int

    @classmethod
    def of(cls, storage: Storage) -> "_Elements":
        return cls(storage.format, storage.offsets.size * storage.format.itemsize)

    def fail_unless_finite(self, frame: Frame, start: Pointer) -> None:
        code, infinity = Type("u", self.format.bits), self.format.infinity
        for offset in loop(self.size, step=STRIP * code.size):
            with when((((start + offset).load(code, STRIP) & infinity) == infinity).any()):
                frame.fail()


def encode(instruction: MatrixInstruction, modal: bool = False) -> tuple[list[Step], Product]:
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
            words = (Word(byte_offset(form.target, x)) for x in (source, copy))
            copies.append(_copy(*words, Word(copy.length), moved.get(role)))
    places = {
        role: x if isinstance(x, Constant) else byte_offset(form.target, x)
        for role, x in operands.items()
    }
    uniform = {role for role, x in operands.items() if isinstance(x, Constant) or x.file == "s"}
    tile = partial(_tile, form, instruction.modifiers, frozenset(uniform))
    fp16_ovfl = form.fp16_ovfl if modal else "ignored"
    return copies, Product(tile, places, fp16_ovfl, partial(_failure, instruction))


@lru_cache(1024)
def _tile(form: Form, modifiers: Modifiers, uniform: frozenset[str], arithmetic: str) -> Tile:
    storage = {
        role: (Storage.in_one_word if role in uniform else Storage.in_registers)(operand)
        for role, operand in form.operands.items()
    }
    return Tile.of(form, storage, modifiers, arithmetic)


def _failure(instruction: MatrixInstruction, state: WaveState) -> str:
    if instruction.form.fp16_ovfl != "unknown":
        return another_product(instruction, state)
    return (
        "D has an infinity or a NaN while MODE.FP16_OVFL is set, and nobody is known to have "
        f"measured whether {instruction.form} then saturates. Clear the bit, or keep the sums finite."
    )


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
    finite_d: _Elements | None,
) -> None:
    """A second kernel is for FP16_OVFL. Where that bit's effect is unknown, D must be finite."""
    at = {role: frame.wave + place for role, place in zip(ROLES, places, strict=True)}
    for role, place, is_inline in zip(ROLES, places, inline, strict=True):
        if is_inline:
            at[role] = stack(8)
            at[role].store(place)
    saturates, pairs = mode_bit(frame, SATURATES), zip(kernels[-1], kernels[0], strict=True)
    kernel, plan = (Pointer.from_address(where(saturates, *pair)) for pair in pairs)

    def call(operands: Mapping[str, Pointer]) -> Vec:
        return kernel.call([*(operands[role] for role in ROLES), plan])

    status = call(at)
    if copies:
        with when(status != DONE):
            copies.multiply(frame, at, call)
    if finite_d:
        with when(saturates):
            finite_d.fail_unless_finite(frame, at["d"])
