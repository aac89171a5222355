"""A target's register file: where each register lies in a wave's state, and what it is called."""

from collections.abc import Mapping
from typing import NamedTuple

from emu.isa.syntax import Registers
from emu.isa.targets import Target
from emu.jit.memory import CACHE_LINE, round_up

FIRST_REGISTER = 4096  # The offset in a wave's state. The engine's own data come before it.
STAGING, STAGING_REGISTERS = "t", 64  # The engine's own bank, for copies of operands.


class Bank(NamedTuple):
    """32-bit registers of one name, such as v0 to v255. A scalar one has a value for the whole wave."""

    size: int
    scalar: bool = False


class LaneRules(NamedTuple):
    """All that a handler is compiled to know about the register file.

    `active`, `mode` and `indexer` are the offsets of the mask of active lanes, of the floating-point
    mode, and of the register that indexes others. Inactive lanes keep their vector registers. In a mask
    they get 0 if the target `clears_masks`, and otherwise keep their bit.
    """

    lanes: int
    active: int
    mode: int
    indexer: int
    clears_masks: bool


class RegisterFile:
    """`names` has the registers that assembly does not call by their bank and number."""

    def __init__(
        self,
        target: Target,
        banks: Mapping[str, Bank],
        names: Mapping[str, Registers],
        active: Registers,
        mode: Registers,
        index: Registers,
        clears_masks: bool,
    ) -> None:
        self.target, self.lanes = target, target.lanes
        self.banks, self.names = {**banks, STAGING: Bank(STAGING_REGISTERS)}, names
        self.active, self.mode, self.index = active, mode, index
        self._starts: dict[str, tuple[int, int, int]] = {}  # Each bank's offset, pitch and ordinal.
        self.state_size, self.count = FIRST_REGISTER, 0
        for name, bank in self.banks.items():
            pitch = 4 if bank.scalar else 4 * self.lanes
            self._starts[name] = self.state_size, pitch, self.count
            self.state_size += round_up(bank.size * pitch, 4 * CACHE_LINE)
            self.count += bank.size
        offsets = self.offset(active), self.offset(mode), self.offset(index)
        self.rules = LaneRules(self.lanes, *offsets, clears_masks)

    def offset(self, registers: Registers) -> int:
        start, pitch, _ = self._starts[registers.file]
        return start + pitch * registers.first

    def nbytes(self, registers: Registers) -> int:
        return self._starts[registers.file][1] * registers.length

    def ordinal(self, registers: Registers) -> int:
        """The first one's place among the registers of all banks."""
        return self._starts[registers.file][2] + registers.first

    def at(self, ordinal: int) -> Registers:
        file = [name for name, (*_, first) in self._starts.items() if first <= ordinal][-1]
        return Registers(file, ordinal - self._starts[file][2], 1)

    def name(self, registers: Registers) -> str:
        return next((name for name, x in self.names.items() if x == registers), str(registers))
