"""Loads and stores of a vector's first lanes, which touch no page beyond them.

A `count` of None means every lane, and a `stride` of None that the lanes are adjacent.
"""

import numpy as np
from llvmlite import ir

from emu.jit.context import call_intrinsic, cpu
from emu.jit.flow import branches, loop
from emu.jit.memory import Pointer, Variable, constant_table, stack
from emu.jit.vector import I8, I64, Type, Vec, constants, where

_PAGE = 4096  # The smallest of any CPU.


def load_first(
    source: Pointer, type: Type, lanes: int, count: Vec | None, stride: Vec | None = None
) -> Vec:
    """The other lanes are zero."""
    if stride is not None:
        return _gather(source, type, lanes, I64(lanes) if count is None else count, stride)
    if count is None:
        return source.load(type, lanes)
    zero = type(0, lanes)
    if _has_masks(zero):
        operands = source.value, _mask(count, zero), zero.value
        return zero.like(call_intrinsic(_masked("load", zero), zero.value.type, *operands))
    result, index = Variable(zero), Type("i", type.bits)
    within_page = (count > 0) & ((source.address & (_PAGE - 1)) <= _PAGE - lanes * type.size)
    for reads_on in branches(within_page):
        if reads_on:
            wanted = constants(index, range(lanes)) < count.to(index)
            result.value = where(wanted, source.load(type, lanes), 0)
        else:
            result.value = _gather(source, type, lanes, count, I64(type.size))
    return result.value


def store_first(target: Pointer, vector: Vec, count: Vec | None, stride: Vec | None = None) -> None:
    if stride is not None:
        _scatter(target, vector, I64(vector.lanes) if count is None else count, stride)
    elif count is None:
        target.store(vector)
    elif _has_masks(vector):
        operands = vector.value, target.value, _mask(count, vector)
        call_intrinsic(_masked("store", vector), ir.VoidType(), *operands)
    else:
        for whole in branches(count == vector.lanes):
            gap = None if whole else I64(vector.type.size)
            store_first(target, vector, None if whole else count, gap)


def _has_masks(vector: Vec) -> bool:
    """Elsewhere LLVM would emit a branch for each lane. AVX2's masks are slow to store with."""
    return cpu().vector_bits == 512 and vector.lanes > 1


def _mask(count: Vec, vector: Vec) -> ir.Value:
    numbers = constant_table(np.arange(vector.lanes, dtype=np.int8)).load(I8, vector.lanes)
    return (numbers < count.to(I8)).value


def _masked(operation: str, vector: Vec) -> str:
    kind = "f" if vector.type.kind == "f" else "i"
    return f"llvm.masked.{operation}.v{vector.lanes}{kind}{vector.type.bits}.p0"


def _gather(source: Pointer, type: Type, lanes: int, count: Vec, stride: Vec) -> Vec:
    space = stack(lanes * type.size)
    space.store(type(0, lanes))
    for lane in loop(count):
        (space + lane * type.size).store((source + lane * stride).load(type))
    return space.load(type, lanes)


def _scatter(target: Pointer, vector: Vec, count: Vec, stride: Vec) -> None:
    type, space = vector.type, stack(vector.lanes * vector.type.size)
    space.store(vector)
    for lane in loop(count):
        (target + lane * stride).store((space + lane * type.size).load(type))
