"""Times an instruction's two paths against each other, on a wave's registers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emu.api.instruction import Instruction
from emu.api.wave import Wave, assemble
from emu.matrix.path import force_scalar
from emu.measure import Arm, compare
from emu.measure.arms import Arguments


@dataclass(frozen=True)
class PathTimes:
    """Median nanoseconds an instruction. The SIMD path is timed only if it agrees."""

    scalar_ns: float | None
    simd_ns: float | None
    speed_up: float | None
    agree: bool


class WaveArm(Arm):
    """`wave.run` of an instruction's example line. Its one argument is the VGPRs to start from."""

    def __init__(self, op: Instruction, arithmetic: str = "auto", scalar: bool = False) -> None:
        self._wave, self._scalar = Wave(op.target, op.lanes, arithmetic), scalar
        # Calls on matrices of `op.a.dtype` are signed, so the line is too.
        signed = " neg_lo:[1,1,0]" if op.d.format == "i32" else ""
        self.line = op.example + signed
        self._program = assemble(self.line, op.target, op.lanes)

    def __call__(self, *arguments: NDArray[np.uint32]) -> NDArray[np.uint32]:
        self.seconds([arguments], 1)
        return self._wave.v

    def seconds(self, inputs: Sequence[Arguments], passes: int) -> float:
        total = 0.0
        with force_scalar(self._scalar):
            for [registers] in inputs:
                self._wave.v[: len(registers)] = registers
                start = time.perf_counter()
                self._wave.run(self._program, passes)
                total += time.perf_counter() - start
        return total


def random_registers(op: Instruction, rng: np.random.Generator) -> NDArray[np.uint32]:
    """VGPRs that hold random operands where `op.example` reads them."""
    places = op.example_registers
    registers = np.zeros((max(place.stop for place in places.values()), op.lanes), np.uint32)
    for role, operand in op.operands.items():
        registers[places[role]] = operand.pack(operand.random(rng))
    return registers


def time_paths(op: Instruction, arithmetic: str = "auto") -> PathTimes:
    arms = {"scalar": WaveArm(op, arithmetic, scalar=True), "simd": WaveArm(op, arithmetic)}
    report = compare(arms, lambda rng: random_registers(op, rng))
    simd = report["simd"]
    return PathTimes(report["scalar"].median, simd.median, simd.ratio, simd.mismatch is None)
