"""Results do not depend on how a kernel's handlers were compiled, or on where they came from."""

import json

import numpy as np
import pytest

import emu
from emu_tests.helpers import python
from emu_tests.kernels.cases import Case
from emu_tests.kernels.conftest import CORPUS
from emu_tests.kernels.snippets import launch, source, with_pointer
from emu_tests.simt import handlers

# Each work-item passes its word through LDS, and stores it plus v7, which only the first 100 have.
EXCHANGE = """
    v_lshlrev_b32 v1, 2, v0
    v_xor_b32 v2, 4, v1
    global_load_dword v3, v1, s[2:3]
    s_waitcnt vmcnt(0)
    ds_write_b32 v1, v3
    ds_read_b32 v3, v2
    s_waitcnt lgkmcnt(0)
    v_cmp_gt_u32 vcc, 100, v0
    s_nop 1
    v_cndmask_b32 v7, v7, v0, vcc
    v_add_u32 v3, v3, v7
    global_store_dword v1, v3, s[2:3]
"""
IN_A_NEW_PROCESS = """
import json, sys, emu, numpy as np
kernel, data = emu.load_kernel(sys.argv[1]), np.arange(-50, 52, dtype="i4") * 1001
counts, errors = kernel.launch(1, 100, [data]), []
decoded = [x for x in ("emu.amd.decoder", "emu.amd.opcodes", "emu.simt.linker") if x in sys.modules]
for items, size in (102, 102), (100, 99):
    try:
        kernel.launch(1, items, [data[:size].copy()])
    except emu.EmuError as error:
        errors.append(str(error))
print(json.dumps({"data": data.tolist(), "counts": counts, "errors": errors, "decoded": decoded}))
"""


def test_a_kernel_from_the_cache_gives_the_same_results_and_errors_with_no_decoding(tmp_path):
    text = source("gfx942", with_pointer("gfx942", EXCHANGE))
    cold, warm = (
        json.loads(python("-c", IN_A_NEW_PROCESS, text, EMU_CACHE_DIR=str(tmp_path)).stdout)
        for _ in range(2)
    )
    assert (len(cold.pop("decoded")), warm.pop("decoded")) == (3, [])
    assert warm == cold
    assert warm["data"][:100] == [((n ^ 1) - 50) * 1001 + n for n in range(100)]
    assert warm["counts"]["s_waitcnt"] == 6
    undefined, outside = warm["errors"]
    assert all(x in undefined for x in ("line 14: global_store", "lane 36", "v7, which was never"))
    assert all(x in outside for x in ("line 5: global_load", "lane 35", "past the end"))


def test_quick_and_optimised_handlers_report_an_undefined_value_alike():
    texts = set()
    for kind in handlers.quick, handlers.optimised:
        with kind(), pytest.raises(emu.EmuError, match="v7, which was never written") as caught:
            launch("gfx942", EXCHANGE, np.arange(-64, 64, dtype="i4"), waves=2)
        texts.add(str(caught.value))
    assert len(texts) == 1


@pytest.mark.parametrize("checks", [False, True])
def test_a_long_first_launch_keeps_its_bits_when_its_hot_handlers_are_replaced(checks):
    rounds, factor = 2**19, 0x19660D
    body = f"""
        v_lshlrev_b32 v1, 2, v0
        global_load_dword v2, v1, s[2:3]
        s_mov_b32 s8, {rounds}
        s_mov_b32 s9, {factor}
        v_mov_b32 v4, 0
        s_waitcnt vmcnt(0)
    .Lagain:
        v_mul_lo_u32 v2, v2, s9
        v_cvt_f32_i32 v3, v2
        v_add_f32 v4, v4, v3
        s_sub_u32 s8, s8, 1
        s_cmp_lg_u32 s8, 0
        s_cbranch_scc1 .Lagain
        global_store_dword v1, v4, s[2:3]
    """
    seeds = np.random.default_rng(0).integers(-(2**31), 2**31, 256, "i4")
    with handlers.as_if_cold() as optimised:
        counts = launch("gfx942", body, data := seeds.copy(), waves=4, checks=checks)
    assert any("v_mul_lo_u32" in name for name in optimised)
    assert not any("v_lshlrev_b32" in name for name in optimised)
    assert counts["v_add_f32"] == 4 * rounds
    powers = np.cumprod(np.full(rounds, factor, "i4"), dtype="i4")
    sums = [np.cumsum((powers * seed).astype("f4"))[-1] for seed in seeds[::17]]
    assert data.view("f4")[::17].tolist() == sums


@pytest.mark.parametrize("checks", [False, True])
@pytest.mark.parametrize(
    "name", ["gfx942-clang-dequant4", "gfx1201-triton-gemm-f16-gelu-buffer", "gfx1250-clang-reduce"]
)
def test_compiled_kernels_have_the_same_bits_on_quick_and_optimised_handlers(name, checks):
    if not (CORPUS / name).exists():
        pytest.skip("EMU_KERNELS names no folder with this case")
    case, results = Case(CORPUS / name), []
    for kind in handlers.quick, handlers.optimised:
        with kind():
            case.assert_right(arrays := case.launch(checks=checks, threads=1))
        results.append(([array.tobytes() for array in arrays.values()], case.counts))
    assert results[0] == results[1]
