"""What a line of a kernel does: its steps, and the facts about it that others may watch."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from emu.amd.matrix import MatrixCall
from emu.amd.operands import MachineOperand
from emu.errors import EmuError, shorten
from emu.isa.decode import MatrixInstruction
from emu.isa.syntax import Statement
from emu.simt.code import Label
from emu.simt.steps import Step

# Words that depend on where a line stands: the step that its label marks, the step after its own, the
# address of the next instruction, and the table for jumps to an address.
TARGET, END, HERE, JUMPS = map(Label, ("target", "end", "here", "jumps"))


class Access(NamedTuple):
    """Each lane's part of a memory access, which the wave holds in one of its two slots.

    If it is `ragged`, some lanes may have fewer than `size` bytes. A `scalar` one has one lane.
    One for `every_lane` runs in them all, unless EXEC is 0.
    """

    space: Literal["global", "lds", "flat"]
    kind: Literal["read", "write", "atomic"]
    size: int
    slot: int = 0
    ragged: bool = False
    scalar: bool = False
    every_lane: bool = False


@dataclass
class MachineInstruction:
    """The steps of `locate` fill the slots of `accesses`, and then `steps` have the effect.

    `controls` are the operands that decide an address or a branch. They are among `reads`.
    `event` is the kind of work that the line leaves in flight. If it `repeats`, `locate` is reached
    again, though not `begin`, until it jumps to `END`. `changes` are to the context of later lines.
    """

    name: str
    unit: Literal["salu", "valu", "matrix", "smem", "vmem", "lds", "control"]
    steps: list[Step | MatrixCall] = field(default_factory=list)
    reads: list[MachineOperand] = field(default_factory=list)
    writes: list[MachineOperand] = field(default_factory=list)
    controls: list[MachineOperand] = field(default_factory=list)
    begin: list[Step] = field(default_factory=list)
    locate: list[Step] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    repeats: bool = False
    event: str | None = None
    waits: dict[str, int] = field(default_factory=dict)
    changes: dict[str, int] = field(default_factory=dict)
    traits: frozenset[str] = frozenset()
    modal: int = 0  # The bits of MODE that it may leave other than usual.
    wait_states: int = 1
    matrix: MatrixInstruction | None = None
    flow: Literal["next", "branch", "jump", "call", "return", "end"] = "next"

    @property
    def is_copy(self) -> bool:
        """Whether it moves data between memory and LDS, without passing through registers."""
        return len({access.space for access in self.accesses}) > 1

    def add_control(self, operand: MachineOperand) -> None:
        self.reads.append(operand)
        self.controls.append(operand)

    @property
    def data(self) -> list[MachineOperand]:
        """What it reads, other than to steer. An operand may be read for both."""
        data = list(self.reads)
        for operand in self.controls:
            data.remove(operand)
        return data


def require_operands(statement: Statement, *counts: int) -> None:
    if len(statement.operands) not in counts:
        raise EmuError(
            f"{statement.mnemonic} takes {counts[0]} operands, not {len(statement.operands)}."
        )


def require_no_more(name: str, modifiers: dict[str, str | None]) -> None:
    """For what is left when a decoder has taken the modifiers that it knows."""
    for modifier in modifiers:
        raise EmuError(f"emu knows no modifier {shorten(modifier)!r} for {name}.")
