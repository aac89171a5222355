"""What only AMD's front end knows about a decoded instruction, and checks of its syntax."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from emu.errors import EmuError, shorten
from emu.isa.decode import MatrixInstruction
from emu.isa.syntax import Statement
from emu.simt.cfg import CfgNode, ControlFlowGraph
from emu.simt.instruction import MachineInstruction
from emu.simt.steps import Step


@dataclass(slots=True, eq=False)
class AmdInstruction(MachineInstruction):
    """`changes` are to the decoding context of later instructions, and `modal` has the bits of MODE that
    it may leave other than usual. Hazards go by the other fields."""

    unit: Literal["salu", "valu", "matrix", "smem", "vmem", "lds", "control"] = "control"
    traits: frozenset[str] = frozenset()
    wait_states: int = 1
    alu_waits: dict[str, int] | None = None  # What it lets stay in flight, by s_wait_alu's fields.
    matrix: MatrixInstruction | None = None
    offset_check: Step | None = None  # For a buffer's lanes that are dropped, but not masked.
    modal: int = 0
    changes: dict[str, int] = field(default_factory=dict)


AmdNode = CfgNode[AmdInstruction]
AmdGraph = ControlFlowGraph[AmdInstruction]


def require_operands(statement: Statement, *counts: int) -> None:
    if len(statement.operands) not in counts:
        raise EmuError(
            f"{statement.mnemonic} takes {counts[0]} operands, not {len(statement.operands)}."
        )


def require_no_more(name: str, modifiers: Iterable[str]) -> None:
    """For what is left when a decoder has taken the modifiers that it knows."""
    for modifier in modifiers:
        raise EmuError(f"emu knows no modifier {shorten(modifier)!r} for {name}.")
