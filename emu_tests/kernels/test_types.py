"""Arguments against the types that a kernel declares."""

import re
import struct
from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest

import emu
from emu.amd.kernel import KERNARG
from emu.simt.arguments import Arguments
from emu_tests.kernels.snippets import source
from emu_tests.kernels.tools import hip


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


def passed(kernel, arguments):
    """The first bytes of the arguments, which the kernel's first line loads."""
    (visit,) = kernel.trace(1, 64, arguments, "s_endpgm", checks=False)
    return visit.wave.s[4:8].tobytes()


def by_value(type_name, size):
    return declared(type_name, "s_load_dwordx4 s[4:7], s[0:1], 0", "by_value", size)


@pytest.mark.parametrize(
    ("type_name", "value", "expected"),
    [
        ("double", np.array(-2.5), np.float64(-2.5)),
        ("", np.array(-2.5, ">f8"), np.float64(-2.5)),
        ("long", np.array(-7, "i2"), np.int64(-7)),
        ("float", np.True_, np.float32(1)),
        ("float", True, np.float32(1)),
        ("float", 0.1, np.float32(0.1)),
        ("half", ml_dtypes.bfloat16(-1.5), np.float16(-1.5)),
        ("ushort", ml_dtypes.bfloat16(-1.5), np.uint16(0xBFC0)),
        ("uint", 2**32 - 1, np.uint32(2**32 - 1)),
        ("int", -(2**31), np.int32(-(2**31))),
        ("float2", (1, -2), np.float32([1, -2])),
        ("short3", np.array([1, -2, 3]), np.int16([1, -2, 3, 0])),
    ],
)
def test_a_value_arrives_unchanged(type_name, value, expected):
    assert passed(by_value(type_name, expected.nbytes), [value]).startswith(expected.tobytes())


@pytest.mark.parametrize(
    ("type_name", "size", "value", "message"),
    [
        ("int", 4, 2**31, "cannot hold 2147483648"),
        ("uint", 4, -1, "cannot hold -1"),
        ("char", 1, np.uint8(200), "cannot hold 200"),
        ("i1", 1, 2, "cannot hold 2"),
        ("int", 4, np.array(2.0), "is a float"),
        ("float", 4, 2**24 + 1, "would become 16777216"),
        ("float", 4, 10**400, "would become inf"),
        ("bf16", 2, 1e39, "would become inf"),
        ("half", 2, 1e-9, "would become 0"),
        ("", 4, 1e-60, "would become 0"),
        ("double", 8, None, "no real number"),
        ("double", 8, np.complex64(1), "no real number"),
        ("double", 8, np.ma.masked, "masked"),
        ("long", 8, np.arange(2), "an array of shape"),
        ("", 8, np.ones(1), "array of one element"),
        ("", 8, (np.array(1.0),), "a number or a pointer"),
        ("int2", 8, (1, 2.5), "member 1 .* is a float"),
        ("float2", 8, 1.0, "a tuple of 2"),
    ],
)
def test_a_value_that_would_change_is_refused(type_name, size, value, message):
    with pytest.raises(emu.EmuError, match=message):
        passed(by_value(type_name, size), [value])


@pytest.mark.parametrize(
    ("symbol", "checked"),
    [("_ZN12_GLOBAL__N_11kEPf.intern.3f", True), ("_Z1kPfi", False), ("_Z9k", False)],
)
def test_a_mangled_name_counts_only_if_it_describes_the_parameters(symbol, checked):
    kernel = emu.load_kernel(re.sub(r"\bk\b", symbol, source("gfx942", "")))
    with pytest.raises(emu.EmuError, match=r"declared float\*") if checked else nullcontext():
        assert kernel.launch(1, 64, [np.zeros(4)])["s_endpgm"] == 1


@pytest.fixture(scope="module")
def cpp():
    return hip("parameters.hip", "gfx942", "-O1", "-std=c++20")


@pytest.mark.parametrize(
    ("name", "dtypes"),
    [
        ("pointers", "float32 uint32 float16 bfloat16 int64 bool"),
        ("classes", "float16 bfloat16 float8_e4m3fnuz int32 float32"),
        ("indirect", "float64 float32 float32"),
        ("opaque", "any any any any any any float32"),
        ("constrained", "float32"),
        ("generic", "float16 any any int32 float32"),
    ],
)
def test_cpp_pointers_are_checked_by_the_mangled_name(cpp, name, dtypes):
    kernel, dtypes = emu.load_kernel(cpp, name), dtypes.split()
    arrays = [np.zeros(4, x.replace("any", "float64")) for x in dtypes]
    kernel.launch(1, 1, arrays, checks=False)
    for n, dtype in enumerate(dtypes):
        if dtype != "any":
            wrong = np.zeros(4, "float32" if dtype == "float64" else "float64")
            with pytest.raises(emu.EmuError, match=rf"argument {n} .*astype\(\w+\.{dtype}\)"):
                kernel.launch(1, 1, [*arrays[:n], wrong, *arrays[n + 1 :]], checks=False)


@pytest.mark.parametrize(
    ("name", "values", "layout", "expected"),
    [
        (
            "numbers",
            [2, -3, 4, -3, -3, 1.5, True, -5, 6],
            "<fiIeHH?b4xd",
            (2, -3, 4, -3, 0xC040, 0x3FC0, True, -5, 6),
        ),
        (
            "vectors",
            [(1, 2, 3, -4), (5, -6, 7), (8, 9, -1)],
            "<4f3h2x3f",
            (1, 2, 3, -4, 5, -6, 7, 8, 9, -1),
        ),
        ("empty", [b"\0", 7, None], "<4xiQ", (7, 0)),
    ],
)
def test_cpp_numbers_take_their_declared_types(cpp, name, values, layout, expected):
    program = emu.load_kernel(cpp, name)._program
    regions = Arguments(program, (1, 1, 1), (1, 1, 1), values, 0, ()).regions
    (kernarg,) = (x.array for x in regions if x.start == KERNARG)
    assert struct.unpack_from(layout, kernarg) == expected
