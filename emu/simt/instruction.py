"""A decoded instruction: its steps, and the facts about it that analyses read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from emu.isa.syntax import Registers
from emu.simt.code import Label
from emu.simt.matrix import MatrixCall
from emu.simt.operands import MachineOperand
from emu.simt.steps import Immediate, Step
from emu.simt.sync import Effect

# Immediates that depend on where an instruction stands: the step that its label marks, the step after
# its own, the next instruction's first step and its address, and the table for jumps to an address.
TARGET, END, NEXT, HERE, JUMPS = map(Label, ("target", "end", "next", "here", "jumps"))


class Access(NamedTuple):
    """Each lane's part of a memory access, which the wave holds in one of its two slots.

    A "private" address lies in scratch or in global memory, and a "generic" one may lie in LDS too.
    If it is `ragged`, some lanes may have fewer than `size` bytes. A `scalar` one has one lane.
    One for `every_lane` runs in them all, unless no lane is active. A `widened` one is an aligned word
    that may pass an array's end, where it finds zeros and must change nothing. A `remote` one may
    lie in the LDS of another workgroup of the cluster, as a generic one may.
    """

    space: Literal["global", "lds", "private", "generic"]
    kind: Literal["read", "write", "atomic"]
    size: int
    slot: int = 0
    ragged: bool = False
    scalar: bool = False
    every_lane: bool = False
    widened: bool = False
    remote: bool = False
    matrix_rows: bool = False  # Each lane names a row, as in ldmatrix.

    @property
    def may_be_lds(self) -> bool:
        return self.space in ("lds", "generic")

    @property
    def may_be_scratch(self) -> bool:
        return self.space in ("private", "generic")


ARRIVAL = Access("lds", "atomic", 8)  # At a barrier in LDS.


@dataclass(slots=True, eq=False)
class MachineInstruction:
    """It does not know where it stands, so equal lines share one. `name` is only for people to read.

    The steps of `locate` fill the slots of `accesses`, `steps` compute and move values, and `control`
    steps decide where the wave goes on. If it `repeats`, `locate` is reached again, though not `begin`,
    until it jumps to `END`. A step of `begin` may pass over the instruction, by a jump to `NEXT`.
    One that `arrives_in_lds` does so after its queue's earlier work, and leaves an `ARRIVAL` in the slot.

    If it has `shadow` steps, they follow its one step, and move undefined bits as that moves values.

    `controls` are those of its `reads` that decide an address or a branch. `guard` is the mask of lanes
    that it depends on, if any. It `cancels` if its result is 0 whatever its sources hold, as x ^ x is.
    A "coherent" access passes by the caches that workgroups do not share, and a "local" one is marked
    as atomic within its workgroup. An "unmarked" store is on a target where atomic stores look like
    any other.
    """

    name: str
    reads: list[MachineOperand] = field(default_factory=list)
    writes: list[MachineOperand] = field(default_factory=list)
    controls: list[MachineOperand] = field(default_factory=list)
    returns: list[MachineOperand] = field(default_factory=list)  # A function's results.
    guard: MachineOperand | None = None
    # Its first step masks the other lanes off, until its last.
    predicate: MachineOperand | None = None
    accesses: list[Access] = field(default_factory=list)
    effects: tuple[Effect, ...] = ()
    flow: Literal["next", "branch", "jump", "call", "return", "end"] = "next"
    cancels: bool = False
    writes_in_order: bool = False  # So it may overwrite the target of an earlier load in its queue.
    accumulates: bool = False  # It reads its `writes` in that order too.
    renames: bool = False  # A move that the assembler removes, so it needs no wait.
    holds: list[MachineOperand] = field(default_factory=list)  # Sources that it needs until a wait.
    reads_lds_late: bool = False  # Its bytes stay in use until a wait. It writes only staging.
    follows_copies: bool = False  # It moves no data until its queue's earlier copies are done.
    is_compare_and_swap: bool = False
    arrives_in_lds: bool = False
    # Only the barrier at the header's `completes_at` shows that it is done.
    is_counted: bool = False
    # It tests such a barrier, and notes the lanes that pass as `completing`. This words its 64 bits.
    awaits_in_lds: Callable[[int], str] | None = None
    coherence: Literal["cached", "coherent", "local", "unmarked"] = "cached"
    begin: list[Step] = field(default_factory=list)
    locate: list[Step] = field(default_factory=list)
    steps: list[Step | MatrixCall] = field(default_factory=list)
    shadow: list[Step] = field(default_factory=list)
    control: list[Step] = field(default_factory=list)
    repeats: bool = False
    prepares: Literal["", "wgmma", "mbarrier"] = ""  # It is the fence or the init that those need.
    # For a product whose size is a run-time value: the step that adds its operations to a counter.
    count_operations: Callable[[Immediate], Step] | None = None

    @property
    def is_copy(self) -> bool:
        """Whether it moves data to or from LDS, without passing through registers."""
        return len(self.accesses) > 1 and self.accesses[0][:2] != self.accesses[1][:2]

    @property
    def registers(self) -> list[Registers]:
        """All that it reads or writes."""
        return [x.registers for x in self.reads + self.writes if x.registers]

    def add_read(self, operand: MachineOperand) -> MachineOperand:
        """Gives the operand back. A constant is not noted."""
        if operand.registers:
            self.reads.append(operand)
        return operand

    def add_control(self, operand: MachineOperand) -> MachineOperand:
        if operand.registers:
            self.controls.append(operand)
        return self.add_read(operand)

    @property
    def data(self) -> list[MachineOperand]:
        """What it reads, other than as a control. An operand may be read as both."""
        data = list(self.reads)
        for operand in self.controls:
            data.remove(operand)
        return data
