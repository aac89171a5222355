from typing import NamedTuple

import numpy as np
import pytest

import emu
from emu.isa import specs
from emu.isa.formats import codes_of, number_format
from emu.jit.flow import loop
from emu.jit.routines import Data, python_routine
from emu.jit.vector import F32, Vec
from emu.matrix.casts import convert
from emu.matrix.narrowing import narrowed_exactly
from emu.matrix.simd.numbers import from_float
from emu_tests.helpers import assert_same_bits

FORMATS = [name for name in specs.read("formats") if name != "f64" and "index" not in name]


def finite_values(format):
    """Every one, or for 32 bits a sample, in an array whose length fills no whole vector."""
    rng = np.random.default_rng(0)
    codes = rng.permutation(2**format.bits) if format.bits <= 16 else rng.integers(2**32, size=999)
    values = codes.astype(format.code_dtype).view(format.dtype)
    with np.errstate(invalid="ignore"):
        values = values[np.isfinite(values.astype(np.float64))]
    return np.resize(values, max(len(values), 4099))


@pytest.mark.parametrize("name", FORMATS)
def test_every_value_keeps_its_code_and_its_neighbours_are_noticed(name):
    format = number_format(name)
    values = finite_values(format)
    wide = values.astype(np.float64)
    assert_same_bits(narrowed_exactly(wide, format), values)
    for at in (0, 77, len(wide) - 1):
        for wrong in (np.nextafter(wide[at], np.inf), 1e300, -1e300, np.nan):
            changed = wide.copy()
            changed[at] = wrong
            assert narrowed_exactly(changed, format) is None


@pytest.mark.parametrize("name", ["f16", "fp8_fnuz", "iu4"])
@pytest.mark.parametrize("source", [np.float32, np.int32, np.int64])
def test_the_other_wide_types_in_any_memory_order(name, source):
    format, values = number_format(name), np.random.default_rng(1).integers(-8, 8, (70, 141))
    given = values.astype(source).T[::-2]
    assert_same_bits(narrowed_exactly(given, format), given.astype(format.dtype))
    given[-1, 5] = 2**30 if source != np.int64 else 2**32 + 3
    with pytest.raises(emu.EmuError, match=r"A\[70, 5\] is"):
        convert("A", given, format)


def test_a_large_array_may_hold_nans():
    values = np.arange(-3000.0, 3000.0) / 4 // 1
    values[[5, 5000]] = np.nan, -np.inf
    assert_same_bits(convert("A", values, number_format("f16")), values.astype(np.float16))


def test_one_number_as_c_keeps_the_sign_of_zero():
    op = emu.instruction("gfx1250", "v_wmma_f32_16x16x32_f16")
    a, b = np.full(op.a.shape, -0.0), np.abs(op.b.random(0))
    for c in (0.0, -0.0, 0, -0.0, -2.5):
        assert (codes_of(op(a, b, c)) == codes_of(np.array(c, np.float32))).all()


class _Buffers(NamedTuple):
    values: Data
    codes: Data
    size: Vec


def _encode(format, call: _Buffers):
    for at in loop(4 * call.size, step=64):
        (call.codes + at).store(from_float((call.values + at).load(F32, 16), format))
    return 0


@pytest.mark.parametrize(
    "name", ["f16", "bf16", "fp8", "bf8", "fp8_fnuz", "bf8_fnuz", "fp6", "fp4"]
)
def test_the_vector_encoder_rounds_as_ml_dtypes_does(name):
    format, tops = number_format(name), np.arange(1 << 16, dtype=np.uint32) << 16
    values = np.concatenate([tops, tops + 1, tops + 0x8000, tops - 1]).view(np.float32)
    values[np.isnan(values)] = 0
    codes = np.zeros(values.size, np.uint32)
    python_routine(_encode, format)(values, codes, values.size)
    with np.errstate(over="ignore"):
        expected = values.astype(format.dtype).view(format.code_dtype)
    np.testing.assert_array_equal(codes, expected)
