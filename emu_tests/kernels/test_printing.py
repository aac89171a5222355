"""printf and assertions, as ROCm's device library makes them. Triton's wheel has a copy of that."""

import ctypes
import math
import struct
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import emu
from emu.simt.printf import formatted
from emu_tests.kernels.tools import SOURCES, tool

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

X = np.random.default_rng(0).integers(-999, 999, 70, "i4")
TEXT = "a string that is longer than one payload, with an é, " * 2 + "\n"
BYTES = np.frombuffer(TEXT.encode() + b"\0", "u1")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    controls = tmp_path_factory.mktemp("ockl") / "controls.bc"
    library = Path(triton.__file__).parent / "backends/amd/lib/ockl.bc"

    @cache
    def build(name, target, *flags):
        constants = {"ABI_version": "i32 600", "ISA_version": "i32 9402"}
        constants["wavefrontsize64"] = f"i8 {int(target.startswith('gfx9'))}"
        lines = [f"@__oclc_{x} = addrspace(4) constant {y}\n" for x, y in constants.items()]
        controls.with_suffix(".ll").write_text("".join(lines))
        tool("llvm-as-22", controls.with_suffix(".ll"))
        language = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={target}"]
        if name.endswith(".hip"):
            language = ["--cuda-device-only", "-nogpuinc", f"--offload-arch={target}"]
        for path in library, controls:
            language += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", path]
        options = ["-nogpulib", "-w", "-O2", "-S", "-o", "-", *flags]
        return emu.load_kernel(tool("clang-22", *language, *options, SOURCES / name))

    return build


def said(x, groups):
    for group in range(groups):
        yield f'group {group}: "{TEXT}"; &c // it\'s\t{x[group]:4}%\n'
        for item in 0, 33, 66:
            n, letter = int(x[item]), "abcdefg"[group]
            yield f"{item} {n / 8:.2f} {n << 33} {letter} {n % 2**32:x} {n % 2**32} and {-item}\n"
        yield TEXT


@pytest.mark.parametrize(("target", "kind"), [("gfx942", "hostcall"), ("gfx1201", "buffered")])
def test_hip_prints_by_workgroup_and_then_in_order(compiled, capsys, target, kind):
    kernel, runs = compiled("printing.hip", target, f"-mprintf-kind={kind}"), []
    for threads in 1, 3:
        runs.append(kernel.launch(7, 70, [X, BYTES], threads=threads))
        assert capsys.readouterr() == ("".join(said(X, 7)), "")
    assert runs[0] == runs[1]
    x = X.copy()
    x[[2, 4]] = 1000
    with pytest.raises(emu.EmuError, match=r"Workgroup \(2, 0, 0\).*stops itself"):
        kernel.launch(7, 70, [x, BYTES], threads=3)
    assert capsys.readouterr().out == "".join(said(x, 3))


def test_other_services_of_the_host_are_refused(compiled):
    kernel = compiled("printing.hip", "gfx942", "-mprintf-kind=hostcall")
    with pytest.raises(emu.EmuError, match=r"s_sendmsg.*\n.*service 3.*no malloc"):
        kernel.launch(1, 1, [np.full(1, 2000, "i4"), BYTES])


def test_opencl_prints_vectors_and_narrow_types(compiled, capsys):
    compiled("printing.cl", "gfx942").launch(2, 1, [np.array([-7, 10], "i4")])
    assert capsys.readouterr().out.splitlines() == [
        "a:-7 b:c|| -1.75 -2.333333 1.0,-2.0,3.0,-7.0\tB -7 -60129542144 1,-2,-7 0x1,0xfff9",
        "plain",
        "a:10 b:c||  2.50 3.333333 1.0,-2.0,3.0,10.0\tB 10 85899345920 1,-2,10 0x1,0xa",
        "plain",
    ]


@triton.jit
def _talk(x):
    values = tl.load(x + 64 * tl.program_id(0) + tl.arange(0, 64))
    tl.device_print("x", values)
    tl.device_assert(values < 100, "x is too large")
    tl.store(x + 64 * tl.program_id(0) + tl.arange(0, 64), -values)


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_triton_prints_and_asserts(capsys, target):
    talk, x = emu.emulate(_talk, target), np.arange(-40, 88, dtype="i4")
    options = {"debug": True, "sanitize_overflow": False, "num_warps": 1 + (target == "gfx1250")}
    talk[(2,)](x, **options)
    lines = [f"pid ({n // 64}, 0, 0) idx ({n % 64:2}) x: {n - 40}" for n in range(128)]
    assert capsys.readouterr().out.splitlines() == lines
    assert np.array_equal(x, -np.arange(-40, 88))
    x[[70, 71, 120]] = 100
    place = rf"test_printing.py:{_talk.fn.__code__.co_firstlineno + 4}"
    with pytest.raises(
        emu.EmuError, match=rf"(?s)\(1, 0, 0\).*'x is too large'.*{place}$"
    ) as error:
        talk[(2,)](x, **options)
    assert str(error.value).count("too large") == 1


def test_formats_are_the_c_librarys():
    snprintf, text = ctypes.CDLL(None).snprintf, ctypes.create_string_buffer(400)
    floats = [0.0, -0.0, 1.5, -0.1, 1.96875, 2.5e-7, 123456789.0, 5e-324, math.inf, -math.inf]
    values = {"d i u o x X hhd hu lld lx": [0, 7, -300, 2**40 + 200], "f F e E g G a A": floats}
    for kinds, numbers in values.items():
        shapes = ["", "-", "+0", " #", "#0"], ["", "14"], ["", ".", ".1", ".15"], kinds.split()
        for number, *parts in product(numbers, *shapes):
            template, is_float = f"<%{''.join(parts)}>".encode(), isinstance(number, float)
            snprintf(text, 400, template, (ctypes.c_double if is_float else ctypes.c_int64)(number))
            data = struct.pack("<d" if is_float else "<q", number)
            assert formatted(template, lambda _, data=data: data) == text.value, (template, number)
    arguments = iter([struct.pack("<i", -5), struct.pack("<i", 2), b"abc\0", bytes(8), b""])
    assert formatted(b"%*.*s|%p %y %d", lambda _: next(arguments)) == b"ab   |(nil) %y %d"
