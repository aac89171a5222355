"""What the arithmetics that align their terms share: a loop over steps, in one of two passes.

Most tiles take the ordinary pass, which scales in f32. One with an extreme value takes the wide
pass: the same steps, scaled in f64. Both hold the accumulators as f32 between steps, and leave
infinities and NaNs to `SpecialValues`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from emu.isa.formats import Format
from emu.jit.flow import SoftwarePipeline, loop, when
from emu.jit.vector import F32, F64, I32, U32, Type, Vec, where
from emu.matrix.simd.fragments import finish
from emu.matrix.simd.in_place import before_and_after, can_be_in_place
from emu.matrix.simd.numbers import field_type, from_float, limited_to, saturated, to_float
from emu.matrix.simd.operands import (
    Addresses,
    FactorPair,
    FactorPanels,
    chunks_of,
    each_row,
    opaque,
    read_c,
    read_factor,
    rows_in_vector,
    write_d,
)
from emu.matrix.simd.panels import Chunk, Panel
from emu.matrix.simd.special import SpecialValues
from emu.matrix.tile import Tile


class StepLoop(ABC):
    """One pass. It decodes the operands when it is made, and `run` does the rest."""

    sums_all_rows_first = False  # Whether a step reads every accumulator before it replaces any.

    @classmethod
    def multiply(cls, tile: Tile, at: Addresses) -> None:
        special = SpecialValues(tile)
        ordinary = cls(tile, at, special, wide=False)
        with when(special.any_seen()):
            # LLVM would keep what the ordinary pass decoded, and slow that down to spare this.
            again = opaque(at)
            extreme = special.classify(again, ordinary.flushed)
            if not ordinary.half:  # Neither an f16 nor its factors can be extreme.
                with when(extreme):
                    ordinary.wide_pass(again).run()
                    finish()
        ordinary.run()

    def __init__(self, tile: Tile, at: Addresses, special: SpecialValues, wide: bool) -> None:
        self.tile, self.at, self.special, self.wide = tile, at, special, wide
        self.model, self.output = tile.model, tile.operands["d"].format
        self.half, self.real = self.output.name == "f16", F64 if wide else F32
        self.rows_at_once = min(tile.rows, rows_in_vector(tile) * self.vectors_at_once())
        self.factors = self.read_factors()
        reads_c_first = self.sums_all_rows_first or tile.depth > tile.step
        self._is_in_place = not wide and reads_c_first and can_be_in_place(tile)
        if self._is_in_place:
            for chunk in chunks_of(tile, at, "c").unrolled():
                special.observe("c", chunk.read(U32))
            chunks_of(tile, at, "d").prefetch()
        else:
            self.totals = read_c(tile, at, lambda x: to_float(self.observed("c", x), self.output))

    @abstractmethod
    def decode_factor(self, role: str, codes: Vec) -> Sequence[Vec]:
        """What `step` needs of A or B."""

    @abstractmethod
    def step(self, first: Vec) -> None:
        """Takes every row through the step that starts at product `first`, as if all were finite."""

    def narrowest_lane(self) -> Type:
        return I32

    def vectors_at_once(self) -> int:
        """How many vectors of sums each round of a loop takes."""
        return rows_in_vector(self.tile, self.narrowest_lane()) // rows_in_vector(self.tile)

    def flushed(self, codes: Vec, format: Format) -> Vec:
        return codes

    def wide_pass(self, at: Addresses) -> "StepLoop":
        return type(self)(self.tile, at, self.special, wide=True)

    def read_factors(self) -> FactorPanels:
        def decode(role: str, chunk: Chunk) -> Sequence[Vec]:
            codes = read_factor(self.tile, role, chunk, field_type(self.tile.operands[role].format))
            return self.decode_factor(role, self.observed(role, codes))

        return FactorPanels(self.tile, self.at, decode, narrowest=self.narrowest_lane())

    def observed(self, role: str, codes: Vec) -> Vec:
        """A subnormal that could be flushed is extreme, so only the wide pass meets one."""
        if self.wide:
            return self.flushed(codes, self.tile.operands[role].format)
        self.special.observe(role, codes)
        return codes

    def run(self) -> None:
        self.take_steps()
        if not self._is_in_place:
            write_d(self.tile, self.at, self.totals, self._encode)

    def take_steps(self) -> None:
        for first in loop(self.tile.depth, step=self.tile.step):
            if self._is_in_place:
                self._before, self.totals = before_and_after(self.tile, self.at, first)
            else:
                self._before = self.totals
            with self.special.overriding(first, self._before, self.totals):
                self.step(first)
                if self.tile.clamp and self.half:  # An infinite term is then laid over this.
                    self._change_totals(limited_to)
            if self.tile.clamp and not self.half:
                self._change_totals(saturated)

    def _change_totals(self, change: Callable[[Vec, Format], Vec]) -> None:
        for row in each_row(self.tile):
            totals = self.totals.load(row, rows_in_vector(self.tile))
            self.totals.store(row, change(totals, self.output))

    def pair(self, row: Vec, first: Vec, offset: int) -> FactorPair:
        return self.factors.pair(row, first, offset, self.rows_at_once)

    def c(self, row: Vec) -> Vec:
        return self._before.load(row, self.rows_at_once)

    def in_own_loop(
        self, compute: Callable[[Vec], Sequence[Vec]], rows: SoftwarePipeline | None = None
    ) -> Callable[[Vec], list[Vec]]:
        """Computes for every row now, and returns what recalls a row's results.

        A CPU overlaps one row with the next only if each is a short chain of operations.
        """
        panels: list[Panel] = []
        for row in rows or loop(self.tile.rows, step=self.rows_at_once):
            parts, shape = compute(row), (self.tile.rows, self.tile.columns)
            panels = panels or [Panel.empty(part.type, *shape) for part in parts]
            for panel, part in zip(panels, parts, strict=True):
                panel.store(row, part)
        return lambda row: [panel.load(row, self.rows_at_once) for panel in panels]

    def update(
        self,
        compute: Callable[[Vec], Vec],
        keep_infinite: bool,
        rows: SoftwarePipeline | None = None,
    ) -> None:
        """Replaces every row's accumulators, but for those that an earlier step overflowed."""
        for row in rows or loop(self.tile.rows, step=self.rows_at_once):
            c, result = self.c(row), compute(row)
            if keep_infinite and self.tile.depth > self.tile.step:
                result = where(abs(c) < math.inf, result, c)
            self.totals.store(row, result)

    def _encode(self, c: Vec) -> Vec:
        """Each is a value of the output format already, or a NaN whose payload must last."""
        return from_float(c, self.output) if self.half else c.view(U32) >> (32 - self.output.bits)
