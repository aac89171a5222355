"""How checks and traces watch a kernel run: by adding steps of their own around each line's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.amd.abi import Start
from emu.amd.kernel import Program
from emu.amd.loader.walk import Line
from emu.amd.matrix import MatrixCall
from emu.jit.memory import CACHE_LINE, round_up
from emu.simt.state import state_size
from emu.simt.steps import Step

MARGIN = 2 * CACHE_LINE  # After LDS, and after each plane.


class Reset(NamedTuple):
    """Bytes of the arena that each workgroup starts with afresh: one byte's value, or an array's."""

    offset: int
    size: int
    source: int | NDArray[np.generic] = 0

    @property
    def row(self) -> tuple[int, int, int]:
        """As the scheduler reads it."""
        source = -self.source if isinstance(self.source, int) else self.source.ctypes.data
        return self.offset, self.size, source


class Finding(str):
    """A check's report. One that `yields` is made only if the other waves show no fault that `explains`."""

    yields = explains = False


class ArenaLayout:
    """The room that a kernel's watchers need: bytes in each wave, and planes that parallel LDS."""

    def __init__(self, program: Program) -> None:
        # Planes share no cache sets.
        self.plane_pitch = program.target.machine.lds + MARGIN + 5 * CACHE_LINE
        self.wave_size, self.planes, self.mirrored = state_size(program.target), 1, False
        self.cleared: list[tuple[int, int]] = []

    def in_each_wave(self, size: int, cleared: bool = True) -> int:
        """The offset of new bytes in the wave."""
        offset = self.wave_size
        self.wave_size += round_up(size, CACHE_LINE)
        self.cleared += [(offset, size)] * cleared
        return offset

    def plane(self) -> int:
        """The offset from LDS of a new byte for each of its own, which starts at 0."""
        self.planes += 1
        return (self.planes - 1) * self.plane_pitch


class AnalysisPass:
    """Lines are shown to it in the order of the file. No method needs to be overridden."""

    def enter_block(self) -> None:
        pass

    def before(self, line: Line) -> Iterable[Step]:
        return ()

    def replace_locating(self, line: Line, step: Step) -> Step:
        """For each step that fills a slot."""
        return step

    def located(self, line: Line) -> Iterable[Step]:
        """Once the slots of its accesses are filled."""
        return ()

    def replace(self, line: Line, step: Step, product: MatrixCall | None) -> Sequence[Step]:
        """For each step that has an effect. `product` is what a matrix kernel's step came from."""
        return [step]

    def moved(self, line: Line) -> Iterable[Step]:
        """Once the data have moved through the slots."""
        return ()

    def after(self, line: Line) -> Iterable[Step]:
        return ()

    def mirror_resets(
        self, resets: Sequence[Reset], start: Start, waves: Sequence[int]
    ) -> Iterator[Reset]:
        """What the arena's twin starts with, given the registers and memory that the arena resets."""
        yield from ()
