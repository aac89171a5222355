"""Arguments against the types that a kernel declares."""

import ml_dtypes  # noqa: F401  It gives numpy the narrow types' names.
import numpy as np
import pytest

import emu
from emu_tests.kernels.snippets import source


def declared(type_name, body="", kind="global_buffer", size=8):
    facts = f".size: {size}, .type_name: '{type_name}', .value_kind: {kind}"
    text = source("gfx942", body).replace(".size: 8, .value_kind: global_buffer", facts)
    return emu.load_kernel(text)


@pytest.mark.parametrize(
    ("type_name", "taken", "refused"),
    [
        (
            "float*",
            "float32 uint32 uint8 int8 complex64 f4,i2",
            "float64 float16 int32 uint16 bool",
        ),
        ("half4*", "float16 uint16", "bfloat16 float32 int16"),
        ("int*", "int32 uint32 float8_e5m2 int4", "int64 int16 float32"),
        ("short8*", "int16 bfloat16", "float16 int32"),
        ("uint4*", "int32 float32 float16", "int64 float64"),
        ("*fp8e4b8", "float8_e4m3fnuz uint8", "float8_e4m3fn float16"),
        ("*kbf16", "bfloat16 uint16", "float16"),
        ("*i1", "bool uint8", "int64"),
        ("*i8", "int8 bool float8_e4m3fn", "int64 float32"),
        *((x, "float64 int16", "") for x in ("void*", "char*", "uchar4*", "struct pair*", "real*")),
    ],
)
def test_an_array_is_refused_only_if_it_plainly_holds_another_type(type_name, taken, refused):
    kernel = declared(type_name)
    for dtype in taken.split():
        assert kernel.launch(1, 64, [np.zeros(4, dtype)], checks=False)["s_endpgm"] == 1
    for dtype in refused.split():
        with pytest.raises(
            emu.EmuError, match=rf"argument 0 \(data\) is declared .* holds {dtype}\."
        ):
            kernel.launch(1, 64, [np.zeros(4, dtype)], checks=False)


@pytest.mark.parametrize(
    ("type_name", "size", "bits"),
    [("float", 4, 0xC0400000), ("half", 2, 0xC200), ("bf16", 2, 0xC040), ("short", 2, 0xFFFD)],
)
def test_a_number_takes_its_declared_type(type_name, size, bits):
    kernel = declared(type_name, "s_load_dword s2, s[0:1], 0", "by_value", size)
    (visit,) = kernel.trace(1, 64, [-3], "s_endpgm", checks=False)
    assert visit.wave.s[2] == bits
