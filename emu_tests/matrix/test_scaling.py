import ml_dtypes
import numpy as np
import pytest

import emu


def test_microscaling_of_two_blocks_and_one_of_zeros():
    elements, scales = emu.quantize(
        [28, -5, 1, 3.1, 0.5, -0.26, 0.1, 0, 0, 0, 0, 0], "fp4", block=4
    )
    assert (elements.dtype, scales.dtype) == (ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu)
    assert scales.tolist() == [4, 0.125, 2.0**-127]
    assert elements.tolist() == [6, -1, 0, 1, 4, -2, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elements_round_once_and_ties_to_even(dtype):
    ties = np.array([-1.25, 1.75, 0.25], dtype)
    values = np.concatenate(
        [np.nextafter(ties, -9), ties, np.nextafter(ties, 9), np.array([4], dtype)]
    )
    assert emu.quantize(values, "fp4", 10)[0].tolist() == [-1.5, 1.5, 0, -1, 2, 0, -1, 2, 0.5, 4]


@pytest.mark.parametrize(
    ("format", "scale_format", "block", "error"),
    [
        ("fp8", "e8m0", 32, 0.04),
        ("bf8", "e8m0", 32, 0.07),
        ("fp6", "e8m0", 16, 0.04),
        ("bf6", "e8m0", 32, 0.07),
        ("fp4", "e4m3", 16, 0.11),
        ("fp4", "e5m3", 32, 0.11),
    ],
)
def test_quantised_matrices_feed_the_scaled_instruction(format, scale_format, block, error):
    rng = np.random.default_rng(0)
    sizes = 2.0 ** rng.integers(-3, 4, 4).repeat(32)
    x, y = rng.standard_normal((16, 128)) * sizes, rng.standard_normal((128, 16))
    a, scale_a = emu.quantize(x, format, block, scale_format)
    b, scale_b = emu.quantize(y, "fp8", block, axis=-2)
    near_x, near_y = emu.dequantize(a, scale_a), emu.dequantize(b, scale_b, axis=-2)
    assert np.linalg.norm(near_x - x) < error * np.linalg.norm(x)

    name = f"v_wmma_scale{('16' if block == 16 else '')}_f32_16x16x128_f8f6f4"
    op = emu.instruction("gfx1250", name, a_format=format, scale_a_format=scale_format)
    np.testing.assert_allclose(
        op(a, b, scale_a=scale_a, scale_b=scale_b), near_x @ near_y, atol=1e-4
    )


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: emu.quantize([1, np.inf], "fp4", 2), r"matrix\[1\] is not finite"),
        (lambda: emu.quantize([1, -2, 3], "fp4", 2), "no multiple of the block size"),
        (lambda: emu.quantize([1, -2], "f16", 2), "Use fp8, bf8"),
        (lambda: emu.quantize([1, -2], "fp4", 2, axis=1), "axis is 1"),
        (lambda: emu.dequantize([1, -2, 3], [1, 2]), "do not cut"),
    ],
)
def test_errors(action, message):
    with pytest.raises(emu.EmuError, match=message):
        action()


@pytest.mark.parametrize(
    ("peak", "scale_format"), [(-1e4, "e4m3"), (1e-4, "e4m3"), (1e7, "e5m3"), (1e50, "e8m0")]
)
def test_a_block_that_no_scale_reaches_is_rejected(peak, scale_format):
    with pytest.raises(emu.EmuError, match=rf"matrix\[3\] is .* outside {scale_format}'s range"):
        emu.quantize([1, -2, peak / 2, peak], "fp4", 2, scale_format)


def test_elements_may_make_up_for_a_scale_at_its_limit():
    values = [2.0**-10, -(2.0**-10), 2688, -448]
    assert emu.dequantize(*emu.quantize(values, "fp4", 2, "e4m3")).tolist() == values
