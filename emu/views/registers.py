"""Registers as the numbers that they hold, by lane."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emu.arrays import AnyArray
from emu.isa.formats import Format
from emu.views.svg import as_svg
from emu.views.table import TableCell, TextTable, as_text


class RegisterValues:
    """It prints as a table, and a notebook shows it as a picture.

    `values` is [elements, lanes], from the lowest bits of the first register on.
    """

    def __init__(self, names: Sequence[str], words: NDArray[np.uint32], format: Format) -> None:
        self._names, self._format = names, format
        by_lane = np.ascontiguousarray(words.T).view(np.uint8)
        bits = np.unpackbits(by_lane, axis=1, bitorder="little")
        elements = bits.reshape(len(by_lane), -1, format.bits)
        codes = np.packbits(elements, axis=2, bitorder="little")
        self.values: AnyArray = codes.view(format.dtype)[..., 0].T

    def table(self) -> TextTable:
        """A row for each element of a lane, with the register and the bits that hold it."""
        rows, width = [], self._format.bits
        for number, values in enumerate(self.values.tolist()):
            register, bit = divmod(number * width, 32)
            label = self._names[register]
            if width != 32:
                label += f" {bit + width - 1}:{bit}"
            cells = (TableCell(_spell(x), register, repr(x)) for x in values)
            rows.append([TableCell(label, aligned=True), *cells])
        headers = ["register\\lane", *map(str, range(self.values.shape[1]))]
        return TextTable(f"Registers as {self._format.name}", headers, rows, grid=True)

    def svg(self) -> str:
        """The picture, with a colour for each register."""
        return as_svg([self.table()])

    _repr_svg_ = svg

    def __repr__(self) -> str:
        return as_text([self.table()], width=110)


def _spell(value: float) -> str:
    """Whole numbers of up to 32 bits are in full, and others have four digits."""
    return f"{value:.0f}" if value % 1 == 0 and abs(value) < 2**32 else f"{value:.4g}"
