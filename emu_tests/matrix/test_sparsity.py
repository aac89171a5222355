import itertools

import ml_dtypes
import numpy as np
import pytest

import emu

PATTERNS = [mask for mask in itertools.product([0, 1], repeat=4) if sum(mask) <= 2]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, np.int64])
def test_expand_undoes_compress_for_every_pattern(dtype):
    full = (np.array(PATTERNS) * [3, -2, 7, -5]).astype(dtype).reshape(1, -1)
    stored, index = emu.compress(full)
    assert (stored.dtype, index.dtype, stored.shape) == (dtype, np.uint8, (1, 22))
    assert (index[:, ::2] < index[:, 1::2]).all()
    assert emu.expand(stored, index).tolist() == full.tolist()


def test_compress_keeps_nan_and_drops_negative_zero():
    stored, index = emu.compress([[-0.0, 4, 0, np.nan, 0, 0, -3, 0]])
    np.testing.assert_array_equal(stored, [[4, np.nan, 0, -3]])
    assert index.tolist() == [[1, 3, 0, 2]]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (
            lambda: emu.compress([[1, 0, 0, 2, 3, -4, 0, 5]]),
            r"from A\[0, 4\] on have too many",
        ),
        (lambda: emu.compress([[1, 0, 0]]), "multiple of 4"),
        (lambda: emu.expand([[1, -2]], [[2, 2]]), "Make them distinct"),
        (lambda: emu.expand([[1, -2]], [[0, 4]]), "from 0 to 3"),
        (lambda: emu.expand([[1, -2]], [0, 1]), "one shape"),
    ],
)
def test_errors(action, message):
    with pytest.raises(emu.EmuError, match=message):
        action()
