"""A call of a matrix kernel, as a step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Protocol

from emu.isa.decode import Constant
from emu.isa.form import ROLES
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, stack
from emu.jit.vector import U32, Vec, where
from emu.matrix.kernel import calls_per_slice, compile_tile
from emu.matrix.tile import DONE, Tile
from emu.simt.code import External
from emu.simt.operands import mode_bit
from emu.simt.state import SATURATES
from emu.simt.steps import Frame, Handler, Immediate, Step

Pointers = Mapping[str, Pointer]


class OperandGuard(Protocol):
    def check(self, frame: Frame, at: Pointers, roles: str) -> None:
        """Stops the wave if the call must not be made, or its result must not be used."""


class Fallback(Protocol):
    def multiply(self, frame: Frame, at: Pointers, call: Callable[[Pointers], Vec]) -> None:
        """Deals with operands that the kernel has refused."""


@dataclass(frozen=True, eq=False)
class MatrixCall:
    """It becomes a step once the arithmetic and the path are known.

    `tile` takes the arithmetic. Each role's place is an offset in the wave, or a constant. If it
    `may_saturate`, the floating-point mode can ask for the tile's saturating form.
    """

    tile: Callable[[str], Tile]
    places: Mapping[str, int | Constant]
    may_saturate: bool = False
    guard: OperandGuard | None = None
    fallback: Callable[[Tile], Fallback | None] | None = None
    explain: Callable[..., str] | None = None
    is_dot: bool = False  # An ALU instruction, which keeps only the diagonal.
    _compiled: dict[tuple[str, bool], tuple[Step, int]] = field(default_factory=dict)

    def compile(self, arithmetic: str, scalar: bool) -> tuple[Step, int]:
        """Its step, and how many such steps make a slice of time."""
        if (arithmetic, scalar) not in self._compiled:
            tile, places = self.tile(arithmetic), [self.places.get(role, 0) for role in ROLES]
            tiles = [tile, _saturating(tile)] if self.may_saturate else [tile]
            step = _call(
                tuple(_addresses(x, scalar) for x in tiles),
                tuple(Immediate(x.code if isinstance(x, Constant) else x) for x in places),
                tuple(self._inline_words(tile, role) for role in ROLES),
                self.fallback(tile) if self.fallback else None,
                self.guard,
            )
            calls = calls_per_slice(tile, scalar)
            self._compiled[arithmetic, scalar] = step._replace(explain=self.explain), calls
        return self._compiled[arithmetic, scalar]

    def _inline_words(self, tile: Tile, role: str) -> int:
        if not isinstance(self.places.get(role), Constant):
            return 0
        return int(tile.operands[role].offsets.max()) // 32 + 1


@lru_cache(256)
def _saturating(tile: Tile) -> Tile:
    return replace(tile, clamp=True)


def _addresses(tile: Tile, scalar: bool) -> tuple[Immediate, ...]:
    return tuple(Immediate(External(_address, (tile, scalar, x))) for x in ("function", "plan"))


def _address(tile: Tile, scalar: bool, member: str, quick: bool) -> int:
    return int(getattr(compile_tile(tile, scalar, quick), member))


@Handler
def _call(
    frame: Frame,
    kernels: tuple[tuple[Vec, Vec], ...],
    places: tuple[Vec, ...],
    inline: tuple[int, ...],
    fallback: Fallback | None,
    guard: OperandGuard | None,
) -> None:
    """A second kernel is the one that saturates. `inline` has the words that each constant must fill."""
    at = {role: frame.wave + place for role, place in zip(ROLES, places, strict=True)}
    for role, place, words in zip(ROLES, places, inline, strict=True):
        if words == 1:
            at[role] = stack(8)
            at[role].store(place)
        elif words:
            at[role] = stack(4 * words)
            for first in loop(words, step=frame.lanes):
                (at[role] + first * 4).store(place.to(U32).broadcast(frame.lanes))
    saturates, pairs = mode_bit(frame, SATURATES), zip(kernels[-1], kernels[0], strict=True)
    kernel, plan = (Pointer.from_address(where(saturates, *pair)) for pair in pairs)

    def call(operands: Mapping[str, Pointer]) -> Vec:
        return kernel.call([*(operands[role] for role in ROLES), plan])

    if guard:
        guard.check(frame, at, "abc")
    status = call(at)
    if fallback:
        with when(status != DONE):
            fallback.multiply(frame, at, call)
    if guard:
        guard.check(frame, at, "d")
