"""Opcodes against an answer that shares nothing with them: the same IR, compiled for the host."""

import ctypes
import os
from functools import cache

import llvmlite.binding as llvm
import numpy as np
import pytest

import emu
from emu_tests.amd.functions import Function, caller

FUNCTIONS, ROWS = 40, 192
SEEDS = range(int(os.environ.get("EMU_TEST_SEEDS", 1)))
TARGETS = {
    "gfx90a": "", "gfx942": "", "gfx950": "", "gfx1100": "+real-true16", "gfx1151": "+wavefrontsize64",
    "gfx1201": "", "gfx1200": "+real-true16", "gfx1250": "",
}  # fmt: skip


def inputs(seed):
    """Words that are ordinary numbers, edge cases and random bits in each of the types."""
    rng, parts = np.random.default_rng(list(seed)), []
    for dtype in map(np.dtype, ("i2", "i4", "i8", "f2", "f4", "f8")):
        if dtype.kind == "f":
            facts = np.finfo(dtype)
            edges = [
                0,
                np.inf,
                np.nan,
                1,
                0.5,
                2.5,
                facts.max,
                facts.tiny,
                facts.smallest_subnormal,
                facts.tiny / 3,
            ]
            pool = np.array([*edges, *rng.normal(0, 50, 12)], dtype)
        else:
            pool = np.array(
                [0, 1, np.iinfo(dtype).max, np.iinfo(dtype).min, *rng.integers(2, 300, 6)], dtype
            )
        parts.append(rng.choice([*pool, *-pool], 3 * ROWS // 8 * 8 // dtype.itemsize).view("u8"))
    parts.append(rng.integers(0, 2**64, 3 * ROWS // 4, "u8"))
    return np.concatenate(parts).reshape(ROWS, 3)


@cache
def program(seed):
    functions = {f"f{n}": Function(f"f{n}", f"{seed} {n}").text for n in range(FUNCTIONS)}
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=0, jit=True
    )
    module = llvm.parse_assembly("".join(functions.values()) + caller("row", functions, "", ""))
    library = (
        llvm.JITLibraryBuilder().add_object_img(host.emit_object(module)).add_current_process()
    )
    linker = llvm.create_lljit_compiler()
    linked = library.export_symbol("row").link(linker, "host")
    row = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)(linked["row"])
    words, expected = inputs(seed), np.zeros((ROWS, FUNCTIONS), "u8")
    for number in range(ROWS):
        row(words.ctypes.data, expected.ctypes.data, number)
    return functions, words, expected


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", TARGETS)
def test_random_functions_give_the_hosts_results(target, seed):
    """Each runs with its arguments in VGPRs, and again with them in SGPRs."""
    functions, words, expected = program(f"{target} {seed}".encode())
    attributes = f'"target-features"="{TARGETS[target]}"' if TARGETS[target] else ""
    text = "".join(x.replace("define", "define internal") for x in functions.values())
    for name in ("workitem", "workgroup"):
        text += caller(
            name,
            functions,
            f"%index = call i32 @llvm.amdgcn.{name}.id.x()",
            attributes,
            "addrspace(1)",
        )
    by_lane = emu.load_kernel(text, "workitem", target)
    for kernel, sizes in (
        (by_lane, (1, ROWS)),
        (emu.load_kernel(by_lane.text, "workgroup"), (ROWS, 1)),
    ):
        results = np.zeros_like(expected)
        kernel.launch(*sizes, [words, results])
        for row, number in np.argwhere(results != expected)[:1]:
            given = " ".join(f"{x:#x}" for x in words[row])
            pytest.fail(
                f"{kernel.name}: {given} gives {results[row, number]:#x}, not "
                f"{expected[row, number]:#x}\n{functions[f'f{number}']}"
            )


@pytest.mark.parametrize(("type", "dtype"), [("half", "f2"), ("float", "f4"), ("double", "f8")])
def test_division_rounds_once_over_the_whole_range(type, dtype):
    """Short mantissas make ties, and a divisor of all ones is the hardest for the iteration."""
    kernel = emu.load_kernel(
        f"""define amdgpu_kernel void @divide(ptr addrspace(1) %pairs) {{
          %item = call i32 @llvm.amdgcn.workitem.id.x()
          %group = call i32 @llvm.amdgcn.workgroup.id.x()
          %first = shl i32 %group, 8
          %row = or i32 %first, %item
          %at = getelementptr <2 x {type}>, ptr addrspace(1) %pairs, i32 %row
          %pair = load <2 x {type}>, ptr addrspace(1) %at
          %a = extractelement <2 x {type}> %pair, i32 0
          %b = extractelement <2 x {type}> %pair, i32 1
          %quotient = fdiv {type} %a, %b
          store {type} %quotient, ptr addrspace(1) %at
          ret void
        }}""",
        target="gfx942",
    )
    rng, raw, shape = np.random.default_rng(0), np.dtype(f"u{dtype[1]}"), (2**20, 2)
    bits = rng.integers(0, np.iinfo(raw).max, shape, raw)
    low = ((1 << rng.integers(0, np.finfo(dtype).nmant + 1, shape)) - 1).astype(raw)
    pairs = np.where(rng.random(shape) < 0.5, bits | low, bits & ~low).view(dtype)
    with np.errstate(all="ignore"):
        expected = pairs[:, 0] / pairs[:, 1]
    kernel.launch(len(pairs) // 256, 256, [pairs])
    np.testing.assert_array_equal(pairs[:, 0], expected)
