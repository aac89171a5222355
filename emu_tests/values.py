"""Operands that probe an instruction, from a seed."""

import ml_dtypes
import numpy as np
from hypothesis import strategies

from emu_tests.helpers import random_inputs

seeds = strategies.integers(0, 2**32 - 1)


def _cast(values, dtype):
    with np.errstate(all="ignore"):
        return values.astype(dtype)


def _width(dtype):
    return (ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits


def raw_bits(operand, rng, _scale=0):
    width = 1 if operand.format == "b1" else _width(operand.dtype)
    codes = rng.integers(2**width, size=operand.shape, dtype=np.uint64)
    return codes.astype(f"u{operand.dtype.itemsize}").view(operand.dtype)


def finite(operand, rng, scale):
    """Both signs, within a few or many binades of 2**scale, with zeros among them."""
    if "int" in operand.dtype.name:
        return raw_bits(operand, rng)
    info, spread = ml_dtypes.finfo(operand.dtype), rng.choice([1, 4, 16])
    exponents = np.clip(
        scale + rng.integers(-spread, spread + 1, operand.shape),
        info.minexp - info.nmant,
        info.maxexp - 1,
    )
    # Short significands make ties and exact cancellation common.
    steps = 2 ** rng.choice([1, 3, 52])
    values = (1 + rng.integers(steps, size=operand.shape) / steps) * 2.0**exponents
    if not operand.name.startswith("scale"):
        values *= rng.choice([-1, 1], operand.shape) * (
            rng.random(operand.shape) < rng.choice([0.2, 0.9, 1])
        )
    return _cast(np.clip(values, -float(info.max), float(info.max)), operand.dtype)


def directed(operand, rng, scale):
    """Finite values, some of them replaced by a format's edges."""
    if operand.format == "b1":
        return raw_bits(operand, rng)
    if "int" in operand.dtype.name:
        info = ml_dtypes.iinfo(operand.dtype)
        inwards = rng.integers(2 ** rng.integers(1, min(info.bits, 18) - 1), size=operand.shape)
        return np.where(
            rng.random(operand.shape) < 0.5, info.min + inwards, info.max - inwards
        ).astype(operand.dtype)
    info = ml_dtypes.finfo(operand.dtype)
    tiny, normal = float(info.smallest_subnormal), float(info.smallest_normal)
    edges = [0, tiny, normal - tiny, normal, 1, float(info.max), np.inf, np.nan]
    edges = edges[: len(edges) - rng.integers(3)]
    chosen = _cast(
        rng.choice(edges, operand.shape) * rng.choice([-1, 1], operand.shape), operand.dtype
    )
    matrix, replaced = (
        finite(operand, rng, scale),
        rng.random(operand.shape) < rng.choice([0.02, 0.2, 1]),
    )
    matrix[replaced] = chosen[replaced]
    return matrix


def last_step(operand, rng, scale):
    """Only the last few products, and a C that is zero or tiny, so that no later step hides a bit."""
    matrix = finite(operand, rng, scale)
    if operand.name == "A":
        matrix[..., : -rng.choice([2, 4])] = 0
    if operand.name == "C":
        tiny = float(ml_dtypes.finfo(operand.dtype).smallest_subnormal)
        matrix = _cast(rng.integers(-2, 3, operand.shape) * tiny, operand.dtype)
    return matrix


KINDS = {"finite": finite, "raw bits": raw_bits, "directed": directed, "last step": last_step}


def probing_inputs(op, kind, seed):
    """C lies near the products, and they anywhere from underflow to overflow."""
    rng, matrices = np.random.default_rng(seed), random_inputs(op, seed)
    reach = 0 if op.d.format == "i32" else ml_dtypes.finfo(op.a.dtype).maxexp
    scale = int(
        rng.choice([0, -0.52, -0.51, 0.35, 0.47, rng.uniform(-0.7, 0.5), rng.uniform(-0.2, 0.2)])
        * reach
    )
    scales = {"a": scale, "b": scale, "c": 2 * scale + rng.choice([0, 0, -25, 12])}
    for role in matrices:
        if role == "index" and op.target.startswith("sm_"):
            continue
        if role == "index":  # Equal and falling pairs too.
            matrices[role] = rng.integers(4, size=op.index.shape, dtype=np.uint8)
        else:
            matrices[role] = KINDS[kind](getattr(op, role), rng, scales.get(role, 0))
    return matrices
