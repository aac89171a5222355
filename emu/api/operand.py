"""An operand of an instruction: its type, and its place in registers."""

import math
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emu import checks
from emu.api.casts import as_array, as_matrices
from emu.errors import EmuError
from emu.isa.decode import label
from emu.isa.form import Form
from emu.isa.layout import Place


class Operand:
    """One of `op.a`, `op.b`, `op.c`, `op.d`, `op.index`, `op.scale_a` and `op.scale_b`."""

    def __init__(self, form: Form, role: str) -> None:
        self.name = label(role)
        self._form, self._role = form, role
        self._format, self._layout = form.operands[role].format, form.operands[role].layout

    def __repr__(self) -> str:
        rows, cols = self.shape
        return f"<{self.name} of {self._form}: {rows}x{cols} {self.format}, {self.registers} registers>"

    @property
    def format(self) -> str:
        """The element type as assembly names it, such as "bf8"."""
        return self._format.name

    @property
    def dtype(self) -> np.dtype[Any]:
        """The numpy or ml_dtypes type. For iu8 and iu4 it is the signed one."""
        return self._format.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows and columns. A sparse A and its index have K/2 columns."""
        return self._layout.shape

    @property
    def registers(self) -> int:
        """How many 32-bit registers it takes in each lane."""
        return self._layout.registers

    def locate(self, row: int, col: int, block: int = 0) -> list[Place]:
        """Where an element lies: one place for each copy of it."""
        checks.whole_number(f"The block of {self.name}", block, 0, self._form.blocks - 1)
        return self._layout.locate(
            checks.whole_number(f"The row of {self.name}", row, 0, self.shape[0] - 1),
            checks.whole_number(f"The column of {self.name}", col, 0, self.shape[1] - 1),
        )

    def pack(self, matrix: ArrayLike) -> NDArray[np.uint32]:
        """A matrix, or a batch of them, as uint32 [..., registers, lanes]. Unused bits are 0."""
        return self._layout.pack(
            as_matrices(self._form, self._role, matrix).view(self._format.code_dtype)
        )

    def unpack(self, registers: ArrayLike, signed: bool = True) -> NDArray[Any]:
        """The matrix in uint32 [..., registers, lanes]. `signed=False` is for iu8 and iu4."""
        words = as_array(self.name, registers)
        expected = (self.registers, self._layout.lanes)
        if words.shape[-2:] != expected:
            raise EmuError(
                f"{self.name} of {self._form} lies in [registers, lanes] = {expected}, but the array "
                f"has shape {words.shape}. Pass wave.v[first : first + {self.registers}]."
            )
        if (
            words.dtype.kind not in "iu"
            or words.itemsize < 4
            or (words.itemsize > 4 and (words >> 32).any())
        ):
            raise EmuError(
                f"Registers are 32-bit words, but these are {words.dtype}. Use .view(np.uint32)."
            )
        if not signed and not self._format.unsigned_dtype:
            raise EmuError(
                f"{self.name} is {self.format}, which has no unsigned form. Drop `signed`."
            )
        copies = self._layout.unpack(words.astype(np.uint32, copy=False))
        self._check_copies(copies)
        format = self._format if signed else self._format.as_unsigned()
        return copies[..., 0, :, :].astype(format.code_dtype).view(format.dtype)

    def random(
        self, seed: "int | np.random.Generator | None" = None, batch: tuple[int, ...] = ()
    ) -> NDArray[Any]:
        """Ordinary values: normal floats, scales near 1, integers of any size and rising indices."""
        rng, format, shape = np.random.default_rng(seed), self._format, (*batch, *self.shape)
        values: NDArray[Any]
        if self._role == "index":
            pairs = np.array(list(combinations(range(4), 2)))
            values = pairs[rng.integers(len(pairs), size=math.prod(shape) // 2)].reshape(shape)
        elif self._role.startswith("scale"):
            values = 2.0 ** rng.uniform(-2, 2, shape)
        elif format.is_integer:
            values = rng.integers(-format.sign_mask, format.sign_mask, shape)
        else:
            values = rng.standard_normal(shape, np.float32)
        return values.astype(format.dtype)

    def _check_copies(self, copies: NDArray[np.uint32]) -> None:
        if copies.shape[-3] == 1:
            return
        for *_, copy, row, col in np.argwhere(copies != copies[..., :1, :, :])[:1]:
            places = self.locate(row, col)
            raise EmuError(
                f"The copies of {self.name}[{row}, {col}] differ, in lanes {places[0].lane} and "
                f"{places[copy].lane} of register {places[0].register}. {self._form.target.name} "
                "needs lanes 0 to 15 repeated in the others."
            )
