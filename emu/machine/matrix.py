"""Matrix instructions as steps of the run loop."""

from ctypes import c_int64
from functools import cache

import numpy as np

from emu.isa.decode import Constant, MatrixInstruction, label
from emu.isa.form import ROLES
from emu.isa.syntax import Registers
from emu.jit.engine import native
from emu.jit.flow import function
from emu.jit.memory import Pointer
from emu.jit.vector import Vec, where
from emu.machine.loop import STEP_WORDS
from emu.machine.staging import stage
from emu.machine.state import WaveState, byte_offset
from emu.matrix.kernel import compile_tile
from emu.matrix.tile import Storage, Tile

# After the handler come the kernel, its plan, a place for each role, and the inline constants.
# A place is an offset in the wave or, if it is negative, minus an offset in the step.
_FUNCTION, _PLAN, _PLACES = 1, 2, 3
_CONSTANTS = _PLACES + len(ROLES)


def encode(
    instruction: MatrixInstruction, arithmetic: str, scalar: bool
) -> tuple[list[list[int]], int]:
    """The words of its steps, and how many such instructions make a slice of time."""
    form, words = instruction.form, [0] * STEP_WORDS
    copies, operands = stage(instruction)
    storage, constants = {}, iter(range(_CONSTANTS, STEP_WORDS))
    for role, operand in operands.items():
        if isinstance(operand, Constant):
            word = next(constants)
            words[word], place = c_int64(operand.code).value, -8 * word
        else:
            place = byte_offset(form.target, operand)
        words[_PLACES + ROLES.index(role)] = place
        per_lane = isinstance(operand, Registers) and operand.file != "s"
        storage[role] = (Storage.in_registers if per_lane else Storage.in_one_word)(
            form.operands[role]
        )
    kernel = compile_tile(Tile.of(form, storage, instruction.modifiers, arithmetic), scalar)
    words[:_PLACES] = _handler(), kernel.function, kernel.plan
    return [*copies, words], kernel.calls_per_slice


def explain_failure(instruction: MatrixInstruction, state: WaveState) -> str:
    """A kernel fails only when the copies of A or B differ."""
    for role in "ab":
        registers, layout = instruction.operands[role], instruction.form.operands[role].layout
        assert isinstance(registers, Registers)
        held = state.v[registers.rows]
        codes = layout.unpack(held)
        for copy, row, col in np.argwhere(codes != codes[0])[:1]:
            places = layout.locate(row, col)
            register, lane, other = places[0].register, places[0].lane, places[copy].lane
            return (
                f"{state.target.name} needs equal copies of {label(role)} in every group of 16 "
                f"lanes, but v{registers.first + register} is {held[register, lane]:#010x} in lane "
                f"{lane} and {held[register, other]:#010x} in lane {other}. Repeat lanes 0 to 15 "
                f"in the others, as op.{role}.pack does."
            )
    return "The registers changed while it ran. Give each thread a wave of its own."


@cache
def _handler() -> int:
    return native("matrix handler", function(_call_kernel, 2))


def _call_kernel(wave: Pointer, step: Pointer) -> Vec:
    places = [step.word(_PLACES + number) for number in range(len(ROLES))]
    addresses = [where(place < 0, step.address - place, wave.address + place) for place in places]
    kernel = Pointer.from_address(step.word(_FUNCTION))
    return kernel.call([*map(Pointer.from_address, [*addresses, step.word(_PLAN)])])
