import numpy as np
import pytest

import emu

MEMORY = np.arange(1024, dtype=np.uint16)
ADDRESSES = 16 * np.random.default_rng(0).permutation(128)[:32]


@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_each_lane_gets_its_two_elements_and_a_store_puts_them_back(count, trans):
    registers = emu.ldmatrix(MEMORY.tobytes(), ADDRESSES, count, trans)
    assert registers.shape == (count, 32)
    for q, lane, half in np.ndindex(count, 32, 2):
        row, col = (lane // 4, 2 * (lane % 4) + half)[:: -1 if trans else 1]
        assert registers[q, lane] >> 16 * half & 0xFFFF == ADDRESSES[8 * q + row] // 2 + col

    memory = np.full(1024, 0xFFFF, np.uint16)
    emu.stmatrix(memory, ADDRESSES, registers, trans)
    written = np.isin(MEMORY // 8 * 16, ADDRESSES[: 8 * count])
    np.testing.assert_array_equal(memory, np.where(written, MEMORY, 0xFFFF))


def test_the_usual_loads_give_the_fragments_of_mma():
    op, lane = (
        emu.instruction("sm_80", "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"),
        np.arange(32),
    )
    a, b = op.a.random(0), op.b.random(1)
    np.testing.assert_array_equal(
        emu.ldmatrix(a, 32 * (lane % 16) + 16 * (lane // 16)), op.a.pack(a)
    )
    np.testing.assert_array_equal(emu.ldmatrix(b, 16 * lane, 2, trans=True), op.b.pack(b))


WORDS = np.zeros((4, 32), np.uint32)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: emu.ldmatrix(MEMORY, ADDRESSES + 2), "Lane 0 has address .* aligned to 16"),
        (lambda: emu.ldmatrix(MEMORY[:8], 16 * np.arange(32)), "Lane 1 has address 16"),
        (lambda: emu.ldmatrix(MEMORY, -ADDRESSES), "has address -"),
        (lambda: emu.ldmatrix(MEMORY, ADDRESSES, 3), "1, 2 or 4"),
        (lambda: emu.ldmatrix(MEMORY, ADDRESSES[:5]), "one for each of 32 lanes"),
        (lambda: emu.ldmatrix(MEMORY[::2], ADDRESSES), "C-contiguous"),
        (lambda: emu.stmatrix(bytes(2048), ADDRESSES, WORDS), "read-only"),
        (lambda: emu.stmatrix(bytearray(2048), ADDRESSES * 0, WORDS), "Lanes 0 and 1 both store"),
        (lambda: emu.stmatrix(bytearray(2048), ADDRESSES, WORDS.T), r"shape \(count, 32\)"),
    ],
)
def test_errors(action, message):
    with pytest.raises(emu.EmuError, match=message):
        action()
