"""emu beside MMA-Sim, the exact peer: `pip install mmasim`, then `python -m benches.peers`."""

from functools import partial

import torch
from mmasim.amd import MFMA
from mmasim.nv_ptx import MMA

import emu
from emu.cli.output import print_table
from emu.measure import compare

MMA_SYNC = "mma.sync.aligned.m16n8k16.row.col"
CASES = [
    ("gfx908", "v_mfma_f32_16x16x16f16", MFMA("CDNA1", "f32_16x16x16f16")),
    ("gfx90a", "v_mfma_f32_16x16x16f16", MFMA("CDNA2", "f32_16x16x16f16")),
    ("gfx942", "v_mfma_f32_16x16x16_f16", MFMA("CDNA3", "f32_16x16x16_f16")),
    ("gfx942", "v_mfma_f32_16x16x32_fp8_fp8", MFMA("CDNA3", "f32_16x16x32_fp8_fp8")),
    ("sm_80", f"{MMA_SYNC}.f32.bf16.bf16.f32", MMA("Ampere", "m16n8k16.f32.bf16.bf16.f32")),
    ("sm_90", f"{MMA_SYNC}.f32.f16.f16.f32", MMA("Hopper", "m16n8k16.f32.f16.f16.f32")),
]
BATCH = 256


def tensor(array):
    """The same memory, as torch types it."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def nanoseconds(op, peer, count):
    """For one tile, by emu and by MMA-Sim. Their results must be equal."""

    def by_peer(a, b, c):
        if not count:
            return peer(*map(tensor, (a, b, c))).numpy()
        # Its batched form takes dot products, which it also makes of a single tile this way.
        rows = tensor(a)[:, :, None].expand(-1, -1, op.n, -1)
        columns = tensor(b).mT[:, None].expand(-1, op.m, -1, -1)
        return peer.dpa(rows, columns, tensor(c)).numpy()

    batch = (count,) if count else ()
    inputs = [tuple(x.random(seed, batch) for seed, x in enumerate((op.a, op.b, op.c)))]
    report = compare(
        {"emu": partial(op, threads=1), "MMA-Sim": by_peer}, inputs, tolerance=0, rounds=3
    )
    assert not report["MMA-Sim"].mismatch, report
    ours, theirs = (arm.median / (count or 1) for arm in report.arms.values())
    return f"{ours:,.0f}", f"{theirs:,.0f}", f"{theirs / ours:,.0f}"


def main():
    torch.set_num_threads(1)
    rows = []
    for target, name, peer in CASES:
        op = emu.instruction(target, name)
        rows.append([target, name, *nanoseconds(op, peer, 0), *nanoseconds(op, peer, BATCH)])
    figures = [f"{name}, {n}" for n in ("one", BATCH) for name in ("emu ns", "MMA-Sim ns", "ratio")]
    print_table(["target", "instruction", *figures], rows, figures)


if __name__ == "__main__":
    main()
