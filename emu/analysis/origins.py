"""Where the undefined bits of each register came from, so that a report can say."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from emu.amd.loader.walk import Line
from emu.amd.operands import MachineOperand, name_of
from emu.analysis.shadows import shadow_of
from emu.isa.syntax import Registers
from emu.isa.targets import Target
from emu.jit.flow import branches, loop, when
from emu.jit.memory import Pointer, Variable
from emu.jit.vector import U32, Vec, where
from emu.simt.arena import KernelWave
from emu.simt.passes import ArenaLayout
from emu.simt.state import SCALARS, VECTORS, ZEROS, Header, state_size
from emu.simt.steps import Frame, Handler, Immediate, Step

# An origin is a line's index plus one, times this, plus the offset of the register that it read, if any.
_LINE = 2**24
ORIGIN_STEP = 16  # Bytes in the step that notes origins.


class Origins:
    def __init__(self, target: Target, layout: ArenaLayout) -> None:
        self._target = target
        self._scalar_origins = layout.in_each_wave(2 * ZEROS)
        self._vector_origins = layout.in_each_wave(
            8 * (state_size(self._target) - VECTORS) // (4 * self._target.lanes)
        )

    def step(self, line: Line) -> Step:
        """For just after the line has moved undefined bits."""
        return _note_origins(Immediate(self._origin_table(line)))

    def _origin_place(self, offset: int) -> int:
        if offset < VECTORS:
            return self._scalar_origins + 2 * offset
        return self._vector_origins + 8 * ((offset - VECTORS) // (4 * self._target.lanes))

    def _offsets(self, operands: Iterable[MachineOperand]) -> list[int]:
        pitch = {"scalar": 4, "vector": 4 * self._target.lanes}
        return [
            x.value + pitch[x.form.file] * n
            for x in operands
            if x.registers
            for n in range(x.registers.length)
        ]

    def _origin_table(self, line: Line) -> NDArray[np.int64]:
        """The line's own origin, whether it loads, how many sources it has and how many with its
        results, whether it overwrites its last source, and for each of those its offset and its origin's.

        The place of offset 0 stands for LDS and scratch.
        """
        decoded = line.decoded
        sources, results = self._offsets(decoded.data), self._offsets(decoded.writes) or [0]
        carries = [x for x in sources if x in results and x < VECTORS][:1]
        sources = [x for x in sources if x not in carries] + carries
        places = [
            place for offset in sources + results for place in (offset, self._origin_place(offset))
        ]
        loads = any(access.kind != "write" for access in decoded.accesses)
        counts = len(sources), len(sources + results), len(carries)
        return np.array([(line.index + 1) * _LINE, loads, *counts, *places], np.int64)

    def _register_at(self, offset: int) -> str:
        if offset < VECTORS:
            return name_of(Registers("s", (offset - SCALARS) // 4, 1))
        row, vgprs = (offset - VECTORS) // (4 * self._target.lanes), self._target.registers.v
        return f"v{row}" if row < vgprs else f"a{row - vgprs}"

    def explain(self, use: str, operands: Sequence[MachineOperand], wave: KernelWave) -> str:
        lane, twin = wave.details[0], int(wave.header[Header.MIRROR])
        for offset in self._offsets(operands):
            in_lane = offset >= VECTORS
            if wave.array(twin + offset + 4 * lane * in_lane, "u4", 1)[0]:
                where = f"In lane {lane}, an" if in_lane else "An"
                register, history = self._register_at(offset), self._history(wave, offset)
                return f"{where} undefined value in {register} {use}. {history}"
        return f"An undefined value {use}. It comes from LDS that was never written.{self._stores(wave)}"

    def _history(self, wave: KernelWave, offset: int) -> str:
        line, register = divmod(int(wave.array(self._origin_place(offset), "i8", 1)[0]), _LINE)
        if not line:
            return f"{self._register_at(offset)} was never written there."
        source = wave.lines[line - 1].source
        if register:
            name = self._register_at(register)
            return f"It comes from {name}, which was never written before this read:\n  {source}"
        memory = "LDS" if wave.lines[line - 1].decoded.unit == "lds" else "scratch or LDS"
        load = f"{source}{self._stores(wave)}"
        return f"It comes from {memory} bytes that were never written before this load:\n  {load}"

    def _stores(self, wave: KernelWave) -> str:
        for other in wave.siblings:
            line, register = divmod(int(other.array(self._origin_place(0), "i8", 1)[0]), _LINE)
            if line and register:
                return (
                    f"\n  Or they were given a value from {self._register_at(register)}, which wave "
                    f"{other.number} had never written before this read:\n  {wave.lines[line - 1].source}"
                )
        return ""


@Handler
def _note_origins(frame: Frame, address: Vec) -> None:
    """The results take the origin of the first source that has undefined bits.

    If none has, it was a carry that the line has since overwritten.
    """
    table, twin = Pointer.from_address(address), shadow_of(frame).wave
    line, loads, sources, count, carries = (table.word(number) for number in range(5))
    origin = Variable(line * loads)
    for number in loop(sources, unless=lambda: origin.value != 0):
        offset, place = table.word(number * 2 + 5), table.word(number * 2 + 6)
        for by_lane in branches(offset >= VECTORS):
            shadow = (
                where(frame.active, (twin + offset).load(U32, frame.lanes), 0)
                if by_lane
                else (twin + offset).load(U32)
            )
            with when(shadow.any()):
                known = (frame.wave + place).word(0)
                origin.value = where(known != 0, known, line + offset)
    with when((origin.value == 0) & (carries != 0)):
        origin.value = (frame.wave + table.word(sources * 2 + 4)).word(0)
    with when(origin.value != 0):
        for number in loop(count, sources):
            (frame.wave + table.word(number * 2 + 6)).store(origin.value)
