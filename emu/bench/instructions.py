"""Times an instruction's two paths against each other."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.api.instruction import Instruction
from emu.api.wave import Wave, assemble
from emu.arrays import AnyArray
from emu.isa.formats import codes_of
from emu.isa.targets import find_target
from emu.matrix.path import force_scalar
from emu.measure import Arm, compare
from emu.measure.arms import ArmArguments

_BATCH_OUTPUTS = 2**17


@dataclass(frozen=True)
class PathTimes:
    """Median nanoseconds an instruction. The SIMD path is timed only if it agrees."""

    scalar_ns: float | None
    simd_ns: float | None
    speed_up: float | None
    agree: bool


class WaveArm(Arm):
    """`wave.run` of an instruction's example line. Its arguments are each operand's registers."""

    def __init__(self, op: Instruction, arithmetic: str = "auto", scalar: bool = False) -> None:
        self._wave, self._scalar = Wave(op.target, op.lanes, arithmetic), scalar
        self._places = [self._wave[registers] for registers in op.example_registers.values()]
        self.line = op.example
        if op.a.format.startswith("iu"):  # Calls on `op.a.dtype` are signed, so the line is too.
            self.line += " neg_lo:[1,1,0]"
        self._program = assemble(self.line, op.target, op.lanes)

    def __call__(self, *arguments: NDArray[np.uint32]) -> NDArray[np.uint32]:
        self.seconds([arguments], 1)
        return self._places[0]

    def seconds(self, inputs: Sequence[ArmArguments], passes: int) -> float:
        total = 0.0
        with force_scalar(self._scalar):
            for operands in inputs:
                for place, registers in zip(self._places, operands, strict=True):
                    place[...] = registers
                start = time.perf_counter()
                self._wave.run(self._program, passes)
                total += time.perf_counter() - start
        return total


class BatchArm(Arm):
    """`op(...)` on a batch and one thread, timed per tile. Its argument is the operands by name."""

    def __init__(self, op: Instruction, arithmetic: str = "auto", scalar: bool = False) -> None:
        self._op, self._arithmetic, self._scalar = op, arithmetic, scalar

    def __call__(self, *arguments: dict[str, Any]) -> AnyArray:
        with force_scalar(self._scalar):
            d = self._op(
                **{role: x[:1] for role, x in arguments[0].items()}, arithmetic=self._arithmetic
            )
        return codes_of(d)

    def seconds(self, inputs: Sequence[ArmArguments], passes: int) -> float:
        total = 0.0
        with force_scalar(self._scalar):
            for [operands] in inputs:
                size = len(operands["a"])
                for done in range(0, passes, size):
                    batch = {role: x[: passes - done] for role, x in operands.items()}
                    start = time.perf_counter()
                    self._op(**batch, arithmetic=self._arithmetic, threads=1)
                    total += time.perf_counter() - start
        return total


def random_registers(op: Instruction, rng: np.random.Generator) -> ArmArguments:
    return tuple(operand.pack(operand.random(rng)) for operand in op.operands.values())


def random_batch(op: Instruction, rng: np.random.Generator) -> ArmArguments:
    count = max(1, _BATCH_OUTPUTS // (op.blocks * op.m * op.n))
    operands = {"c": op.c, **op.operands}
    return ({role: x.random(rng, (count,)) for role, x in operands.items() if role != "d"},)


def time_paths(op: Instruction, arithmetic: str = "auto") -> PathTimes:
    """On a wave, or for NVIDIA, which has none, on batches of matrices."""
    on_wave = not find_target(op.target).is_nvidia
    arm, inputs = (WaveArm, random_registers) if on_wave else (BatchArm, random_batch)
    arms = {"scalar": arm(op, arithmetic, scalar=True), "simd": arm(op, arithmetic)}
    report = compare(arms, lambda rng: inputs(op, rng))
    simd = report["simd"]
    return PathTimes(report["scalar"].median, simd.median, simd.ratio, simd.mismatch is None)
