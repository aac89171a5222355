"""What special inputs cost beside ordinary ones, for each rule: `python -m benches.special_inputs`.

Arguments such as `gfx942` name targets, and then all of their float instructions are timed.
"""

import sys

import numpy as np

import emu
from emu.bench.instructions import BatchArm, WaveArm, random_batch
from emu.cli.output import print_table
from emu.isa.formats import codes_of, number_format
from emu.isa.targets import find_target

INSTRUCTIONS = [
    ("gfx1250", "v_wmma_f32_16x16x32_bf16"),
    ("gfx1100", "v_wmma_f32_16x16x16_bf16"),
    ("gfx1201", "v_wmma_f32_16x16x16_f16"),
    ("gfx1201", "v_wmma_f32_16x16x16_bf16"),
    ("gfx1201", "v_wmma_f32_16x16x16_fp8_fp8"),
    ("gfx908", "v_mfma_f32_16x16x8bf16"),
    ("gfx90a", "v_mfma_f32_16x16x16bf16_1k"),
    ("gfx942", "v_mfma_f32_16x16x16_f16"),
    ("gfx942", "v_mfma_f32_16x16x16_bf16"),
    ("sm_90", "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"),
]
ROUNDS = 30


def subnormals(values, format, rng):
    fractions = rng.integers(1, 1 << format.fraction_bits, values.shape, format.code_dtype)
    return ((codes_of(values) & format.sign_mask) | fractions).view(values.dtype)


def nans(values, format, rng):
    return values if format.special == "none" else np.full_like(values, np.nan)


def any_bits(values, format, rng):
    return rng.integers(1 << format.bits, size=values.shape, dtype=format.code_dtype).view(
        values.dtype
    )


# Each refills A, B and C.
KINDS = {
    "ordinary": lambda values, format, rng: values,
    "zeros": lambda values, format, rng: np.zeros_like(values),
    "subnormals": subnormals,
    "NaNs": nans,
    "any bits": any_bits,
}


def timer(op, refill):
    """A function that times the instruction once, as `emu bench` does, and gives nanoseconds."""
    rng = np.random.default_rng(0)
    [batch] = random_batch(op, rng)
    for role in "abc":
        batch[role] = refill(batch[role], number_format(getattr(op, role).format), rng)
    count = len(batch["a"])
    if find_target(op.target).is_nvidia:
        arm, arguments = BatchArm(op), (batch,)
    else:
        batch["d"] = batch["c"].astype(op.d.dtype)
        arm, arguments = WaveArm(op), [x.pack(batch[role][0]) for role, x in op.operands.items()]
    return lambda: arm.seconds([arguments], count) / count * 1e9


def main(targets):
    ops = [op for target in targets for op in emu.instructions(target) if op.d.format != "i32"]
    rows = []
    for op in ops or [emu.instruction(*names) for names in INSTRUCTIONS]:
        timers = [timer(op, refill) for refill in KINDS.values()]
        best = np.min([[time() for time in timers] for _ in range(ROUNDS)], axis=0)
        rows.append(
            [op.target, op.name, f"{best[0]:.0f}", *(f"{x / best[0]:.1f}" for x in best[1:])]
        )
    figures = ["ordinary ns", *list(KINDS)[1:]]
    print_table(["target", "instruction", *figures], rows, figures)


if __name__ == "__main__":
    main(sys.argv[1:])
