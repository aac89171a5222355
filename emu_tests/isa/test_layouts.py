import numpy as np
import pytest
from hypothesis import given

import emu
from emu_tests.helpers import EVERY_INSTRUCTION, assert_same_bits, bits, name_of
from emu_tests.values import probing_inputs, seeds


@pytest.mark.parametrize("op", EVERY_INSTRUCTION, ids=name_of)
@given(seed=seeds)
def test_pack_and_unpack_are_inverse(op, seed):
    matrices = probing_inputs(op, "raw bits", seed)
    if op.d.dtype == op.c.dtype:
        matrices["d"] = matrices["c"]
    for role, matrix in matrices.items():
        operand = getattr(op, role)
        registers = operand.pack(matrix)
        assert (registers.shape, registers.dtype) == ((operand.registers, op.lanes), np.uint32)
        assert_same_bits(operand.unpack(registers), matrix)

        row, col = np.random.default_rng(seed).integers(operand.shape)
        code = int(bits(matrix)[row, col])
        for place in operand.locate(row, col):
            lane = int.from_bytes(registers[:, place.lane].tobytes(), "little")
            assert (lane >> 32 * place.register + place.bit) & (1 << code.bit_length()) - 1 == code


def deal(k, run, groups):
    """Runs of k go in turn to the groups of 16 lanes. Returns the group and the slot."""
    return k // run % groups, k // (run * groups) * run + k % run


def expected_factor(op, role, x, k):
    """The lanes and slot of a factor, from the vendor's tables of runs."""
    width, groups = {"f32": 32, "f16": 16, "bf16": 16}.get(op.a.format, 8), op.lanes // 16
    if op.target == "gfx1100":
        return [x + 16 * copy for copy in range(groups)], k
    halved = 2 if op.sparse and role != "b" else 1
    if op.target == "gfx1250":
        if role == "index":
            return [x + 16 * (k // (op.k // 4))], k % (op.k // 4)
        if "f4" in op.name:
            run = 16 if getattr(op, role).format in ("fp8", "bf8") else 32
        else:
            run = 256 // width if op.sparse else 2 if width == 32 else 8
        group, slot = deal(k, run // halved, 2)
        return [x % 16 + 16 * group], slot + 64 * (x // 16)
    if op.a.format == "iu4" and op.k // halved == 16:
        groups = 2
    group, slot = deal(k, op.k // halved // (4 if width == 16 else groups), groups)
    if role == "index":
        slot += op.options["index_key"] * (op.k // 2 // groups)
    return [x + 16 * ((0, 2, 1, 3)[group] if width == 8 and groups == 4 else group)], slot


def expected_accumulator(op, role, i, j):
    if op.target == "gfx1100":
        per_register, groups = 4 // op.d.dtype.itemsize, op.lanes // 16
        return [j + 16 * (i % groups)], i // groups * per_register + op.options.get("op_sel", 0)
    if op.lanes == 64:
        return [j + 16 * (i // 8) + 32 * (i // 4 % 2)], i % 4
    return [j + 16 * (i // 8 % 2)], i % 8 + 8 * (i // 16)


def expected_scale(op, role, x, block):
    return [x + 16 * op.options[f"{role}_row"]], block


@pytest.mark.parametrize("op", EVERY_INSTRUCTION, ids=name_of)
def test_every_element_lies_where_the_manuals_put_it(op):
    widths = {"index": 2, "fp4": 4, "iu4": 4, "fp6": 6, "bf6": 6}
    for role, operand in op.operands.items():
        width = widths.get(operand.format, 8 * operand.dtype.itemsize)
        rule = (
            expected_accumulator
            if role in "cd"
            else expected_scale
            if "scale" in role
            else expected_factor
        )
        for row, col in np.ndindex(operand.shape):
            lanes, slot = rule(op, role, *((col, row) if role in ("b", "scale_b") else (row, col)))
            register, bit = divmod(slot * width, 32)
            assert operand.locate(row, col) == [(register, lane, bit) for lane in lanes], (
                role,
                row,
                col,
            )


def test_a_six_bit_element_straddles_two_registers():
    op = emu.instruction("gfx1250", "v_wmma_f32_16x16x128_f8f6f4", a_format="fp6")
    codes = np.zeros(op.a.shape, np.uint8)
    codes[3, 5] = 0b101101
    registers = op.a.pack(codes.view(op.a.dtype))
    assert (registers[0, 3], registers[1, 3], np.count_nonzero(registers)) == (
        0b01 << 30,
        0b1011,
        2,
    )
