"""Answers about a layout: where an element is, what a register holds, and what makes an output."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu import checks
from emu.arrays import AnyArray
from emu.errors import EmuError, one_of, shorten
from emu.isa.decode import label
from emu.isa.form import INPUTS, ROLES, SPARSITIES, Form, Modifiers
from emu.isa.layout import Layout

UNMODIFIED = Modifiers()


class Entry(NamedTuple):
    """One copy of an element, where the instruction reads or writes it.

    Attributes:
        operand: The operand that it belongs to.
        block: Its block, in a multi-block instruction.
        row: Its row.
        col: Its column.
        register: Counted from the operand's first register.
        lane: The lane.
        bit: Its lowest bit.
        bits: Its width. Bits past 31 lie in the next register.
        sign: What the modifiers do to its value: "", "neg", "abs" or "neg abs".
    """

    operand: str
    block: int
    row: int
    col: int
    register: int
    lane: int
    bit: int
    bits: int
    sign: str = ""


class Places:
    """The layouts of a form, as its modifiers leave them."""

    def __init__(self, form: Form, modifiers: Modifiers = UNMODIFIED) -> None:
        self.form, self.modifiers = form, modifiers
        self._sources = form.lane_sources(modifiers)

    @property
    def roles(self) -> list[str]:
        """A sparse form of AMD's accumulates in D's registers, so it has no C of its own."""
        in_place = self.form.sparse and not self.form.target.is_nvidia
        return [x for x in ROLES if x in self.form.operands and not (x == "c" and in_place)]

    @property
    def word(self) -> str:
        """What each 32 bits of a lane are called."""
        return "column" if self.form.in_tensor_memory else "register"

    @property
    def remarks(self) -> list[str]:
        if not self.form.in_tensor_memory:
            return []
        pair = " The pair's second CTA has lanes 128 to 255." if self.form.lanes > 128 else ""
        return [
            f"Columns (c) are those of tensor memory, from each operand's address.{pair}",
            "A may lie in shared memory instead.",
        ]

    @property
    def register_file(self) -> str:
        if self.form.in_tensor_memory:
            return "c"
        return "r" if self.form.target.is_nvidia else "v"

    @property
    def why_no_layout(self) -> str:
        if self.has_layout("d"):
            return "It is read from shared memory, so it has no register layout."
        return "PTX gives wmma no register layout. mma.sync has one."

    def role(self, name: str) -> str:
        """The role of an operand's name, in any letter case."""
        if (role := name.lower().replace("-", "_")) not in self.form.operands:
            choices = one_of(map(label, self.roles))
            raise EmuError(f"{self.form} has no operand {shorten(name)!r}. Use {choices}.")
        return role

    def has_layout(self, role: str) -> bool:
        return self.form.operands[role].make_layout is not None

    def layout(self, role: str) -> Layout:
        if not self.has_layout(role):
            raise EmuError(
                f"PTX gives {label(role)} of {self.form.name} no register layout. Call the "
                "instruction on whole matrices."
            )
        return self.form.operands[role].layout

    def element(self, role: str, row: int, col: int, block: int = 0) -> tuple[int, ...]:
        """Checked coordinates, with the block first if there are several."""
        name, (rows, cols) = label(role), self.form.operands[role].shape[-2:]
        block = checks.whole_number(f"The block of {name}", block, 0, self.form.blocks - 1)
        row = checks.whole_number(f"The row of {name}", row, 0, rows - 1)
        col = checks.whole_number(f"The column of {name}", col, 0, cols - 1)
        return (block, row, col) if self.form.blocks > 1 else (row, col)

    def whole(self, role: str, corner: int | None = None) -> list[Entry]:
        """Every entry, or those of the first `corner` rows and columns."""
        return self._part(role, ..., slice(corner), slice(corner))

    def where(self, role: str, row: int, col: int, block: int = 0) -> list[Entry]:
        return self._part(role, *self.element(role, row, col, block))

    def held(self, role: str, register: int | None, lane: int | None) -> list[Entry]:
        """What lies in a register and a lane, even in part. None stands for all of them."""
        layout, name = self.layout(role), label(role)
        chosen = np.ones(layout.lane.shape, bool)
        if register is not None:
            register = checks.whole_number(
                f"The {self.word} of {name}", register, 0, layout.registers - 1
            )
            last = layout.register + (layout.bit + layout.bits - 1) // 32
            chosen &= (layout.register <= register) & (register <= last)
        if lane is not None:
            lane = checks.whole_number("The lane", lane, 0, layout.lanes - 1)
            chosen &= self._lanes(role) == lane
        return sorted(self._entries(role, chosen), key=lambda x: (x.lane, x.register, x.bit))

    def inputs(self, row: int, col: int, block: int = 0) -> list[Entry]:
        """All that D[row, col] can depend on, of the operands that have a layout."""
        self.layout("d")
        *blocks, row, col = self.element("d", row, col, block)
        roles = [x for x in INPUTS if x in self.form.operands and self.has_layout(x)]
        parts = (self._part(x, *blocks, *operand_slices(x, row, col)) for x in roles)
        return [entry for part in parts for entry in part]

    def span(self, role: str, position: int) -> range | None:
        """The k that a position along k stands for, in a sparse A, its index or a scale."""
        form = self.form
        if role.startswith("scale"):
            size = form.k // form.operands["scale_a"].shape[-1]
            return range(position * size, (position + 1) * size)
        if form.sparse and role in ("a", "index"):
            chunk, kept, _ = SPARSITIES[form.sparsity]
            return range(position // kept * chunk, (position // kept + 1) * chunk)
        return None

    def purpose(self, role: str, position: int) -> str:
        """The `span` of a position in words, or "" if it has none."""
        verbs = {"a": "meets one row of B from", "index": "picks a row of B from"}
        span = self.span(role, position)
        return f"{verbs.get(role, 'scales k')} {span[0]} to {span[-1]}" if span else ""

    def name(self, operand: str, block: int, row: int, col: int) -> str:
        return operand + (f"[{block},{row},{col}]" if self.form.blocks > 1 else f"[{row},{col}]")

    def register_name(self, register: int, end: int = 32) -> str:
        """`end` is the bit after an element's last."""
        file = self.register_file
        return f"{file}{register}" if end <= 32 else f"{file}[{register}:{register + 1}]"

    def spell(self, copies: Sequence[Entry]) -> str:
        """An element's place, such as "v2 L3,19 31:16". Copies differ only in their lanes."""
        first, lanes = copies[0], ",".join(str(copy.lane) for copy in copies)
        register = self.register_name(first.register, first.bit + first.bits)
        return f"{register} L{lanes}" + (f" {bit_range(first)}" if first.bits < 32 else "")

    def _lanes(self, role: str) -> AnyArray:
        lanes = self.layout(role).lane
        return np.array(self._sources[role])[lanes] if role in self._sources else lanes

    def _part(self, role: str, *index: Any) -> list[Entry]:
        chosen = np.zeros(self.layout(role).lane.shape, bool)
        chosen[np.s_[:,] + index] = True
        return self._entries(role, chosen)

    def _entries(self, role: str, chosen: NDArray[np.bool_]) -> list[Entry]:
        layout, name = self.layout(role), label(role)
        _, *blocks, rows, cols = chosen.nonzero()
        coordinates = (blocks[0] if blocks else 0 * rows, rows, cols)
        places = (layout.register[chosen], self._lanes(role)[chosen], layout.bit[chosen])
        signs = [self._sign(role, k) for k in (0, 1)]
        odd = ((cols if role == "a" else rows) % 2).tolist()
        records = zip(*(x.tolist() for x in coordinates + places), odd, strict=True)
        return [Entry._make((name, *x, layout.bits, signs[parity])) for *x, parity in records]

    def _sign(self, role: str, k: int) -> str:
        low, high, whole = self.modifiers.neg_lo, self.modifiers.neg_hi, self.modifiers.neg
        if self.form.integer or role not in ("a", "b", "c"):
            return ""
        if role == "c":
            words = {"neg": low + whole, "abs": high}
            return " ".join(word for word, bits in words.items() if "c" in bits)
        if role == "b" and self.form.sparse and ("b" in low) != ("b" in high):
            return "neg if picked " + ("first" if "b" in low else "second")
        return "neg" if role in (high if k % 2 else low) + whole else ""


def operand_slices(role: str, row: int, col: int) -> tuple[slice, slice]:
    """The rows and columns of an operand that belong to D[row, col]."""
    rows = slice(None) if role in ("b", "scale_b") else slice(row, row + 1)
    return rows, slice(None) if role in ("a", "index", "scale_a") else slice(col, col + 1)


def bit_range(entry: Entry) -> str:
    return f"{entry.bit + entry.bits - 1}:{entry.bit}"
