"""The catalogue, and calls of an instruction on matrices."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from numpy.typing import ArrayLike, NDArray

from emu.api.call import MatrixCall
from emu.api.operand import Operand
from emu.isa.catalogue import find_form, mnemonics
from emu.isa.decode import example, example_registers, modifier_names
from emu.isa.evidence import Evidence
from emu.isa.form import ROLES, Form, Option
from emu.isa.targets import find_target


def instructions(target: str, lanes: int | None = None) -> list["Instruction"]:
    """Every matrix instruction of a target, at its default wave size unless `lanes` says."""
    found = find_target(target, lanes)
    return [instruction_of(find_form(found, name)) for name in mnemonics(found)]


def instruction(
    target: str, name: str, lanes: int | None = None, **options: Option
) -> "Instruction":
    """One instruction. `options` are the modifiers that change an operand's type or place.

    They are `a_format`, `b_format`, `index_key`, `op_sel`, `scale_a_format`, `scale_b_format`,
    `scale_a_row` and `scale_b_row`. `op.option_choices` says which ones an instruction takes.
    """
    return instruction_of(find_form(find_target(target, lanes), name, options))


class Instruction:
    """A matrix instruction of one target and wave size: D = C + A @ B, of shape m x n x k."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._operands = {role: Operand(form, role) for role in form.operands}
        self._call = MatrixCall(form).run
        self.name, self.target, self.lanes = form.name, form.target.name, form.target.lanes
        self.m, self.n, self.k, self.blocks = form.m, form.n, form.k, form.blocks
        self.sparse, self.scaled = form.sparse, form.scaled
        self.evidence: Evidence = form.evidence
        self.a, self.b, self.c, self.d = (self._operands[role] for role in "abcd")
        self.index, self.scale_a, self.scale_b = (self._operands.get(role) for role in ROLES[4:])

    def __repr__(self) -> str:
        return f"<Instruction {self._form}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.target, self.name, self.lanes, self.options)

    @property
    def arithmetic(self) -> str:
        """What "auto" means here: "hardware" where the device's bits are known, or else "fma"."""
        return "hardware" if self._form.hardware else "fma"

    @property
    def multiply_adds(self) -> int:
        return self.blocks * self.m * self.n * self.a.shape[1]

    @property
    def operands(self) -> dict[str, Operand]:
        """The operands by attribute name, in the order of assembly."""
        return {role: self._operands[role] for role in self._form.assembly_roles}

    @property
    def options(self) -> dict[str, Option]:
        return dict(self._form.options)

    @property
    def option_choices(self) -> dict[str, list[Option]]:
        """The keywords that `emu.instruction` takes for it, each with its default value first."""
        return {keyword: list(values) for keyword, values in self._form.option_choices.items()}

    @property
    def modifiers(self) -> list[str]:
        """The modifiers that it takes in assembly."""
        return modifier_names(self._form)

    @property
    def example(self) -> str:
        """A legal line of assembly."""
        return example(self._form)

    @property
    def example_registers(self) -> dict[str, slice]:
        """The rows of `wave.v` that each operand has in `example`."""
        return {role: registers.rows for role, registers in example_registers(self._form).items()}

    def __call__(
        self,
        a: ArrayLike,
        b: ArrayLike,
        c: ArrayLike | None = None,
        *,
        index: ArrayLike | None = None,
        scale_a: ArrayLike | None = None,
        scale_b: ArrayLike | None = None,
        clamp: bool = False,
        neg_lo: Sequence[int] = (),
        neg_hi: Sequence[int] = (),
        arithmetic: str = "auto",
    ) -> NDArray[Any]:
        """D, with the bits that the instruction leaves in registers. Batch axes broadcast.

        `c` may be one number, and defaults to 0. A sparse form takes the stored A with its `index`,
        or a full 2:4 matrix alone. Integers are signed or unsigned as their dtypes are. On floats,
        `neg_lo` and `neg_hi` are as in assembly.
        """
        return self._call((a, b, c, index, scale_a, scale_b), (clamp, neg_lo, neg_hi, arithmetic))


@cache
def instruction_of(form: Form) -> Instruction:
    return Instruction(form)


def _restore(target: str, name: str, lanes: int, options: dict[str, Option]) -> Instruction:
    return instruction(target, name, lanes, **options)
