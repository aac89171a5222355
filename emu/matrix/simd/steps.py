"""What the devices' arithmetics share: a loop over steps, and two passes where that is faster.

Most tiles take an ordinary pass, which scales in f32. A tile with a non-finite or extreme value
takes the general one: the same steps scaled in f64, with the rules for special values laid over.

A grid of 2^g is kept as g + 127, so that it compares with an f32's exponent field, and a shift
makes it the f32 that is one unit.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from emu.isa.formats import Format
from emu.jit.flow import leave, loop, when
from emu.jit.memory import Variable
from emu.jit.vector import BOOL, F32, F64, I32, I64, U32, Type, Vec, where
from emu.matrix.simd.lines import Chunk, Panel
from emu.matrix.simd.numbers import from_float, is_finite, to_float
from emu.matrix.simd.operands import Addresses, Factors, read_c, rows_in_vector, write_d
from emu.matrix.tile import DONE, Tile

Pairs = Sequence[tuple[Sequence[Vec], Sequence[Vec]]]

# The exponent of a zero factor. Any product with one is as far out of range.
ZERO = -1000

# Within these exponents no step leaves the normal range of f32.
ORDINARY_FACTORS = -35, 50
ORDINARY_ACCUMULATORS = -94, 120


class Steps(ABC):
    """One pass. It decodes the operands when it is made, and `run` does the rest."""

    has_ordinary_pass = True
    # Where a whole step is too long a chain for the CPU to overlap one row with the next.
    in_two_loops = True

    @classmethod
    def multiply(cls, tile: Tile, at: Addresses) -> None:
        if cls.has_ordinary_pass:
            ordinary = cls(tile, at, general=False)
            with when(~ordinary.unusual.value):
                ordinary.run()
                leave(DONE)
        cls(tile, at, general=True).run()

    def __init__(self, tile: Tile, at: Addresses, general: bool) -> None:
        self.tile, self.at, self.general = tile, at, general
        self.model, self.output = tile.model, tile.operands["d"].format
        self.half = self.output.name == "f16"
        self.unusual = Variable(BOOL(0))
        self.factors = Factors(tile, at, self.decode_factor)
        self.totals = read_c(tile, at, self.decode_c)

    @abstractmethod
    def decode_factor(self, role: str, chunk: Chunk) -> Sequence[Vec]:
        """What `sum` needs of each element of A or B."""

    @abstractmethod
    def sum(self, pairs: Pairs, c: Vec) -> Sequence[Vec]:
        """The first half of a step."""

    @abstractmethod
    def round(self, parts: Sequence[Vec], c: Vec) -> Vec:
        """The second half: the next accumulator, from what `sum` gave."""

    def decode_c(self, codes: Vec) -> Vec:
        self.note_unusual(codes, self.output, ORDINARY_ACCUMULATORS)
        return to_float(codes, self.output)

    def encode(self, values: Vec) -> Vec:
        codes = from_float(values, self.output)
        return where(values != values, self.model.nan[self.output.name], codes)

    def finish(self) -> None:  # noqa: B027
        """Whatever follows the last step."""

    def run(self) -> None:
        for first in loop(self.tile.depth, step=self.tile.step):
            self.step_every_row(first)
        self.finish()
        write_d(self.tile, self.at, self.totals, self.encode)

    def step_every_row(self, first: Vec) -> None:
        """Rows are independent and steps are not, so rows go innermost to keep the CPU busy."""
        tile, totals, count = self.tile, self.totals, rows_in_vector(self.tile)
        for row in loop(tile.rows, step=count):
            c = totals.load(row, count)
            parts = self.sum([self.factors.pair(row, first, k) for k in range(tile.step)], c)
            if not self.in_two_loops:
                totals.store(row, self.round(parts, c))
                continue
            panels = [Panel.empty(part.type, tile.rows, tile.columns) for part in parts]
            for panel, part in zip(panels, parts, strict=True):
                panel.store(row, part)
        for row in loop(tile.rows, step=count) if self.in_two_loops else ():
            parts = [panel.load(row, count) for panel in panels]
            totals.store(row, self.round(parts, totals.load(row, count)))

    def note_unusual(self, codes: Vec, format: Format, exponents: tuple[int, int]) -> None:
        low, high = (max(e + format.bias, 0) << format.fraction_bits for e in exponents)
        magnitude = codes & format.magnitude_mask
        unusual = magnitude > high if high < format.largest_finite else ~is_finite(codes, format)
        if low:
            unusual |= magnitude - 1 < low - 1  # Zero wraps round, and passes.
        self.unusual.value |= unusual.any()


def exponent_field(values: Vec) -> Vec:
    return (abs(values).view(U32) >> 23).view(I32)


def unit_of(grid: Vec, real: Type) -> Vec:
    if real == F32:
        return (grid << 23).view(F32)
    return ((grid + (1023 - 127)).to(I64) << 52).view(F64)
