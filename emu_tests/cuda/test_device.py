"""What only a GPU can show."""

import numpy as np
import pytest

from emu.cuda import Status, local_gpu, sweep_attention, sweep_gemm
from emu.cuda.driver import Device
from emu.tiles import occupancy

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("real_gpu")]

STORE = """
.version 7.0
.target sm_70
.address_size 64
.visible .entry store(.param .u64 place, .param .s32 value) {
    .reg .u64 address;
    .reg .s32 number;
    ld.param.u64 address, [place];
    ld.param.s32 number, [value];
    st.s32 [address], number;
    ret;
}
"""


def test_ptx_runs():
    result = np.zeros(1, np.int32)
    with Device() as device:
        address = device.allocate(4)
        device.launch(device.load(STORE, "store"), (1,), 1, [np.uint64(address), np.int32(-7)])
        device.download(address, result)
    assert result[0] == -7


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_the_shortlist_is_right_and_the_driver_agrees_on_occupancy(dtype):
    result, gpu = sweep_gemm(1024, 768, 2048, dtype, top=3, wait=1), local_gpu()
    assert 0 < result.first_choice_efficiency <= 1
    for arm in result.arms:
        assert arm.status == Status.TIMED
        warps, found = int(arm.name.partition("w")[2][0]), arm.footprint
        assert occupancy(gpu, warps, found.registers, found.shared_bytes)[0] == found.blocks_per_sm


@pytest.mark.parametrize("kv", ["f16", "q4"])
def test_attention_is_right_at_its_default_size(kv):
    result = sweep_attention(kv=kv, query_tiles=[16, 32], splits=[1, 8], wait=0)
    assert {arm.status for arm in result.arms} == {Status.TIMED}
