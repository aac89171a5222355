"""One matrix product, described so that either path can compute it.

A wave's registers and a row-major array are only two ways to place elements in memory, so the same
kernels serve both.
"""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from emu.isa.form import ROLES, SPARSITIES, Form, Model, Modifiers, OperandForm, Sparsity
from emu.isa.formats import Format, number_format

# What a kernel returns.
DONE = 0
COPIES_DIFFER = 1


# A kernel computes at most this many columns, and decodes at most this many elements of A.
STRIP = 16
MAX_FACTORS = 4096


@dataclass(frozen=True, eq=False)
class Storage:
    """An operand in memory. `offsets` [copies, rows, cols] counts bits from its address.

    A multi-block form has a block axis before the rows. An element that overruns its 32-bit word
    goes on in the word `spill` bytes further. In a batch, the next tile's operand probably lies
    `next_tile` bytes on. In one of NVIDIA's fragments, rows may lie in any pattern.
    """

    format: Format
    offsets: NDArray[np.int64]
    spill: int = 4
    next_tile: int = 0
    is_fragment: bool = False

    @classmethod
    def in_registers(cls, operand: OperandForm, is_fragment: bool = False) -> "Storage":
        layout = operand.layout
        return cls(operand.format, 32 * layout.word + layout.bit, 4 * layout.lanes, 0, is_fragment)

    @classmethod
    def in_array(cls, operand: OperandForm) -> "Storage":
        elements = np.arange(math.prod(operand.shape)).reshape(1, *operand.shape)
        size = operand.format.itemsize
        return cls(operand.format, elements * 8 * size, next_tile=elements.size * size)

    @classmethod
    def in_one_word(cls, operand: OperandForm) -> "Storage":
        """Every element is the low bits of the same word: a constant, or an SGPR."""
        return cls(operand.format, np.zeros((1, *operand.shape), np.int64))

    def without_ignored_bits(self) -> "Storage":
        offsets = self.offsets + self.format.ignored_bits
        return replace(self, format=self.format.without_ignored_bits(), offsets=offsets)


@dataclass(frozen=True, eq=False)
class Tile:
    """D = C + A @ B.

    Negating A's or B's even k is the same as negating the even products, and likewise the odd ones.
    `clamp` saturates after each step. For floats that is what MODE.FP16_OVFL does.
    """

    operands: Mapping[str, Storage]
    model: Model
    sparsity: Sparsity
    clamp: bool = False
    negate_products: tuple[bool, ...] = (False, False)
    absolute_c: bool = False
    negate_c: bool = False

    @classmethod
    def of(
        cls, form: Form, operands: Mapping[str, Storage], modifiers: Modifiers, arithmetic: str
    ) -> "Tile":
        model, sparsity = form.model(arithmetic), SPARSITIES[form.sparsity]
        a, b = (operands[role].without_ignored_bits() for role in "ab")
        if form.integer:
            a, b = _signed_as(a, "a" in modifiers.neg_lo), _signed_as(b, "b" in modifiers.neg_lo)
            return cls(
                {**operands, "a": a, "b": b}, model, sparsity, modifiers.clamp or model.clamp
            )
        if model.through_f16:  # The first step takes the even pairs of k, and the second the odd.
            order = np.argsort(np.arange(form.k) // 2 % 2, kind="stable")
            a = replace(a, offsets=a.offsets[:, :, order])
            b = replace(b, offsets=b.offsets[:, order])
        low, high = modifiers.neg_lo + modifiers.neg, modifiers.neg_hi + modifiers.neg
        return cls(
            {**operands, "a": a, "b": b},
            model,
            sparsity,
            negate_products=tuple(("a" in bits) != ("b" in bits) for bits in (low, high)),
            absolute_c="c" in modifiers.neg_hi,
            negate_c="c" in low,
        )

    @property
    def rows(self) -> int:
        return int(self.operands["d"].offsets.shape[-2])

    @property
    def columns(self) -> int:
        return int(self.operands["d"].offsets.shape[-1])

    @property
    def depth(self) -> int:
        """Products in each output: K, or K/2 if A is sparse."""
        return int(self.operands["a"].offsets.shape[-1])

    @property
    def step(self) -> int:
        """Products in each step."""
        if self.model.through_f16:
            return self.depth // 2
        return min(self.model.products or self.depth, self.depth)

    @property
    def sparse(self) -> bool:
        return "index" in self.operands

    @property
    def scale_blocks(self) -> int:
        return int(self.operands["scale_a"].offsets.shape[-1]) if "scale_a" in self.operands else 0

    @property
    def has_small_blocks(self) -> bool:
        """Whether the SIMD path takes its blocks together, where others are `split`."""
        d = self.operands["d"]
        return d.offsets.ndim > 3 and self.columns <= 8 and d.format.bits <= 32

    def least_exponent(self, role: str) -> int:
        """The exponent that a subnormal of A or B has when products are aligned."""
        format = number_format("f16") if self.model.through_f16 else self.operands[role].format
        return format.least_exponent

    def split(self) -> tuple["Tile", NDArray[np.int64]]:
        """Cuts the tile into equal parts that a kernel can take: blocks, and strips of each.

        Returns the first part, and for each part how many bytes on its operands lie, by `ROLES`.
        """
        height = min(self.rows, MAX_FACTORS // max(1 << (self.depth - 1).bit_length(), 64))
        width = math.gcd(self.columns, STRIP)
        if self.model.rule in ("fma", "integer") and self.depth <= STRIP:
            height = min(height, STRIP)  # Keeping all sums in registers beats decoding B only once.
        blocks = math.prod(self.operands["d"].offsets.shape[1:-2])
        moves = np.zeros((blocks, self.rows // height, self.columns // width, len(ROLES)), np.int64)
        operands = {}
        for role, storage in self.operands.items():
            copies, *_, rows, cols = storage.offsets.shape
            rows = rows if role in ("b", "scale_b") else height
            cols = width if role in ("b", "scale_b", "c", "d") else cols
            offsets = storage.offsets.reshape(copies, blocks, *storage.offsets.shape[-2:])
            moves[..., ROLES.index(role)] = (
                offsets[0, :, ::rows, ::cols] - offsets[0, 0, 0, 0]
            ) // 8
            operands[role] = replace(storage, offsets=offsets[:, 0, :rows, :cols])
        return replace(self, operands=operands), moves.reshape(-1, len(ROLES))

    @cached_property
    def key(self) -> str:
        """Equal for tiles that compute the same, such as those of sibling targets."""
        state = hashlib.sha256(repr(replace(self, operands={})).encode())
        for role, storage in sorted(self.operands.items()):
            facts = role, storage.offsets.shape, vars(storage) | {"offsets": None}
            state.update(repr(facts).encode() + storage.offsets.tobytes())
        return state.hexdigest()


def _signed_as(storage: Storage, signed: bool) -> Storage:
    """Only iu8 and iu4 leave their sign to a modifier."""
    if signed or not storage.format.unsigned_dtype:
        return storage
    return replace(storage, format=storage.format.as_unsigned())
