"""Where each element of a matrix lies in a wave's registers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Place(NamedTuple):
    """Where an element starts: a register counted from the operand's first, a lane and a bit."""

    register: int
    lane: int
    bit: int


@dataclass(frozen=True, eq=False)
class Layout:
    """The lane and slot of every element, each as an array [copies, rows, cols].

    Within a lane an operand's registers form one little-endian string of bits, and slot s starts at
    bit s * bits of it. So a 6-bit element can straddle two registers.
    """

    lane: NDArray[np.int64]
    slot: NDArray[np.int64]
    bits: int
    lanes: int

    @classmethod
    def from_formulas(
        cls,
        formulas: Mapping[str, str],
        shape: tuple[int, int],
        k_axis: int,
        **parameters: int,
    ) -> "Layout":
        """Evaluates the `lane`, `slot` and `copies` formulas of a family file."""

        def evaluate(formula: str, names: Mapping[str, object]) -> NDArray[np.int64]:
            return np.asarray(eval(formula, {"__builtins__": {}}, names))  # The package's own data.

        copies = int(evaluate(formulas.get("copies", "1"), parameters))
        copy, i, j = np.indices((copies, *shape))
        x, k = (i, j) if k_axis == 1 else (j, i)
        names = {"copy": copy, "i": i, "j": j, "x": x, "k": k, "K": shape[k_axis], **parameters}
        lane, slot = evaluate(formulas["lane"], names), evaluate(formulas["slot"], names)
        return cls(lane, slot, parameters["bits"], parameters["lanes"])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lane.shape[1:]

    @cached_property
    def register(self) -> NDArray[np.int64]:
        return self.slot * self.bits // 32

    @cached_property
    def bit(self) -> NDArray[np.int64]:
        return self.slot * self.bits % 32

    @cached_property
    def registers(self) -> int:
        return -(-(int(self.slot.max()) + 1) * self.bits // 32)

    @cached_property
    def word(self) -> NDArray[np.int64]:
        """Each element's first word in a flattened array [registers, lanes]."""
        return self.register * self.lanes + self.lane

    def locate(self, row: int, col: int) -> list[Place]:
        columns = (table[:, row, col].tolist() for table in (self.register, self.lane, self.bit))
        return [Place(*place) for place in zip(*columns, strict=True)]

    def pack(self, codes: NDArray[np.unsignedinteger]) -> NDArray[np.uint32]:
        """Codes [..., rows, cols] to registers [..., registers, lanes], with 0 in unused bits."""
        batch = codes.shape[:-2]
        element, mask, left, right = self._fields_by_word
        flat = codes.reshape(*batch, self.lane[0].size)
        fields = (flat.take(element, axis=-1) & mask) << left >> right
        words: NDArray[np.uint32] = np.bitwise_or.reduce(fields, axis=-2)
        return words.reshape(*batch, self.registers, self.lanes)

    def unpack(self, registers: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Registers [..., registers, lanes] to codes [..., copies, rows, cols]."""
        words = registers.reshape(*registers.shape[:-2], self.registers * self.lanes)
        bit = self.bit.astype(np.uint32)
        codes = words.take(self.word, axis=-1) >> bit
        if 32 % self.bits:
            codes |= words.take(self.word + self.lanes, axis=-1, mode="clip") << (32 - bit)
        return codes & np.uint32((1 << self.bits) - 1)

    @cached_property
    def _fields_by_word(self) -> tuple[NDArray[np.uint32], ...]:
        """Tables [fields, words] of which element fills each field, its mask and its shifts."""
        per_word = -(-32 // self.bits)
        tables = np.zeros((4, per_word, self.registers * self.lanes), np.uint32)
        element = np.broadcast_to(np.arange(self.lane[0].size).reshape(self.shape), self.lane.shape)
        for spill in (0, 1):  # The element's first word, then the one that it may spill into.
            shift = self.bit - 32 * spill
            here = shift + self.bits > 0
            field, word = self.slot[here] % per_word, self.word[here] + spill * self.lanes
            mask = np.full(len(word), (1 << self.bits) - 1)
            left, right = np.maximum(shift[here], 0), np.maximum(-shift[here], 0)
            tables[:, field, word] = element[here], mask, left, right
        return tuple(tables)
