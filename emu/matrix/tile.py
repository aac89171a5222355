"""One matrix product, described so that either path can compute it.

A wave's registers and a row-major array are only two ways to place elements in memory, so the same
kernels serve both.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from emu.isa.form import Form, Model, Modifiers, OperandForm
from emu.isa.formats import Format

# What a kernel returns.
DONE = 0
COPIES_DIFFER = 1


@dataclass(frozen=True, eq=False)
class Storage:
    """An operand in memory. `offsets` [copies, rows, cols] counts bits from its address.

    An element that overruns its 32-bit word goes on in the word `spill` bytes further. If it is
    `batched`, the next tile's operand probably follows it in memory.
    """

    format: Format
    offsets: NDArray[np.int64]
    spill: int = 4
    batched: bool = False

    @classmethod
    def in_registers(cls, operand: OperandForm) -> "Storage":
        layout = operand.layout
        return cls(operand.format, 32 * layout.word + layout.bit, spill=4 * layout.lanes)

    @classmethod
    def in_array(cls, operand: OperandForm) -> "Storage":
        rows, cols = operand.layout.shape
        elements = np.arange(rows * cols).reshape(1, rows, cols)
        return cls(operand.format, elements * 8 * operand.format.itemsize, batched=True)

    @classmethod
    def in_one_word(cls, operand: OperandForm) -> "Storage":
        """Every element is the low bits of the same word: a constant, or an SGPR."""
        return cls(operand.format, np.zeros((1, *operand.layout.shape), np.int64))


@dataclass(frozen=True, eq=False)
class Tile:
    """D = C + A @ B.

    Negating A's or B's even k is the same as negating the even products, and likewise the odd ones.
    """

    operands: Mapping[str, Storage]
    model: Model
    clamp: bool = False
    negate_products: tuple[bool, ...] = (False, False)
    absolute_c: bool = False
    negate_c: bool = False

    @classmethod
    def of(
        cls, form: Form, operands: Mapping[str, Storage], modifiers: Modifiers, arithmetic: str
    ) -> "Tile":
        model, low, high = form.model(arithmetic), modifiers.neg_lo, modifiers.neg_hi
        if form.integer:
            unsigned = {
                role: replace(operands[role], format=operands[role].format.as_unsigned())
                for role in "ab"
                if role not in low
            }
            return cls({**operands, **unsigned}, model, clamp=modifiers.clamp)
        negate = tuple(("a" in bits) != ("b" in bits) for bits in (low, high))
        return cls(operands, model, False, negate, absolute_c="c" in high, negate_c="c" in low)

    @property
    def rows(self) -> int:
        return int(self.operands["d"].offsets.shape[1])

    @property
    def columns(self) -> int:
        return int(self.operands["d"].offsets.shape[2])

    @property
    def depth(self) -> int:
        """Products in each output: K, or K/2 if A is sparse."""
        return int(self.operands["a"].offsets.shape[2])

    @property
    def step(self) -> int:
        """Products in each step."""
        return min(self.model.products or self.depth, self.depth)

    @property
    def sparse(self) -> bool:
        return "index" in self.operands

    @property
    def scale_blocks(self) -> int:
        return int(self.operands["scale_a"].offsets.shape[2]) if "scale_a" in self.operands else 0

    @cached_property
    def key(self) -> str:
        """Equal for tiles that compute the same, such as those of sibling targets."""
        state = hashlib.sha256(repr(replace(self, operands={})).encode())
        for role, storage in sorted(self.operands.items()):
            state.update(
                f"{role} {storage.format} {storage.offsets.shape} {storage.spill} {storage.batched}".encode()
            )
            state.update(storage.offsets.tobytes())
        return state.hexdigest()
