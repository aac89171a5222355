"""gfx11's WMMA when its copies of A and B differ. Each group of 16 lanes computes from its own.

A matrix kernel refuses such operands, so it runs once for each copy, spread over all the lanes.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from emu.isa.decode import MatrixInstruction, label
from emu.isa.formats import Format
from emu.isa.syntax import Registers
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, Variable, stack
from emu.jit.vector import F64, I32, I64, U32, Vec, fma, where
from emu.matrix.simd.numbers import to_float
from emu.matrix.simd.panels import Panel
from emu.matrix.tile import Tile
from emu.simt.state import WaveState
from emu.simt.steps import Frame

_SIDE = 16  # M, N and K, and the lanes of a copy.
_ROUNDING = 2.0**-48  # Of the terms' size: the most by which two orders of a sum differ in f64.


class Copies(NamedTuple):
    """What a handler is specialised to."""

    a: Format
    b: Format
    negate_products: tuple[bool, ...]

    @classmethod
    def of(cls, tile: Tile) -> "Copies | None":
        a, b = (tile.operands[role] for role in "ab")
        return cls(a.format, b.format, tile.negate_products) if len(a.offsets) > 1 else None

    def multiply(
        self, frame: Frame, at: Mapping[str, Pointer], call: Callable[[Mapping[str, Pointer]], Vec]
    ) -> None:
        """Fails, with the copy's number and D as it was, unless all copies give one product."""
        count, pitch = frame.lanes // _SIDE, 4 * frame.lanes
        self._require_one_product(frame, at)
        registers = {"a": _SIDE * self.a.bits // 32, "b": _SIDE * self.b.bits // 32}
        outputs = _SIDE // count
        own = {role: stack(_SIDE * pitch) for role in "abd"}
        merged = stack(outputs * pitch)
        for copy in loop(count):
            lanes = copy * (4 * _SIDE)
            for role in "ab":
                for row in loop(registers[role] * pitch, step=pitch):
                    words = (at[role] + row + lanes).load(U32, _SIDE)
                    (own[role] + row).store(words.shuffle([*range(_SIDE)] * count))
            own["d"].copy_from(at["d"], I64(outputs * pitch))  # A 16-bit D keeps the other halves.
            call({**at, **own})
            for row in loop(outputs * pitch, step=pitch):
                (merged + row + lanes).store((own["d"] + row + lanes).load(U32, _SIDE))
        at["d"].copy_from(merged, I64(outputs * pitch))

    def _require_one_product(self, frame: Frame, at: Mapping[str, Pointer]) -> None:
        first = Panel.empty(F64, _SIDE, _SIDE)
        for copy in loop(frame.lanes // _SIDE):
            a, b = (self._values(frame, role, at[role] + copy * (4 * _SIDE)) for role in "ab")
            for row in loop(_SIDE):
                total, size = Variable(F64(0, _SIDE)), Variable(F64(0, _SIDE))
                for k in loop(_SIDE):
                    x, y = a.at(row, k), b.load(k)
                    total.value = fma(x, y, total.value)
                    size.value = fma(abs(x), abs(y), size.value)
                with when(copy == 0):
                    first.store(row, total.value)
                got, wanted = total.value, first.load(row)
                alike = (got == wanted) | ((got != got) & (wanted != wanted))
                with when((~(alike | (abs(got - wanted) < size.value * _ROUNDING))).any()):
                    frame.fail(copy)

    def _values(self, frame: Frame, role: str, start: Pointer) -> Panel:
        """One copy of A or B, with a line for each k."""
        format = self.a if role == "a" else self.b
        panel, spare = Panel.empty(F64, _SIDE, _SIDE, transposed=role == "a"), 32 - format.bits
        for k in loop(_SIDE):
            bit = k * format.bits
            words = (start + (bit >> 5) * (4 * frame.lanes)).load(U32, _SIDE)
            top = words << (spare - (bit & 31)).to(U32)
            codes = (top.view(I32) if format.is_integer and format.signed else top) >> spare
            values = (codes if format.is_integer else to_float(codes, format)).to(F64)
            if role == "a":
                even, odd = (-1.0 if negated else 1.0 for negated in self.negate_products)
                values *= where((k & 1) == 0, F64(even), odd)
            panel.store(k, values)
        return panel


def another_product(instruction: MatrixInstruction, state: WaveState) -> str:
    """Words the failure of `Copies.multiply`."""
    copy = state.details[0]
    for role in "ab":
        registers, layout = instruction.operands[role], instruction.form.operands[role].layout
        assert isinstance(registers, Registers)
        held = state[registers]
        codes = layout.unpack(held)
        for row, col in np.argwhere(codes[copy] != codes[0])[:1]:
            places = layout.locate(row, col)
            register, lane, other = places[0].register, places[0].lane, places[copy].lane
            return (
                f"Lanes {copy * _SIDE} to {(copy + 1) * _SIDE - 1} would give another product than "
                f"lanes 0 to 15. {state.target.name} needs equal copies of {label(role)} in every "
                f"group of 16 lanes, but v{registers.first + register} is "
                f"{held[register, lane]:#010x} in lane {lane} and {held[register, other]:#010x} in "
                f"lane {other}. Repeat lanes 0 to 15 in the others, as op.{role}.pack does, or "
                "reorder k alike in A and B."
            )
    return "The registers changed while it ran. Give each thread a wave of its own."
