import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from emu.isa import specs
from emu.tiles import find_gpu, occupancy

ORACLE = """
#include <stdio.h>
#include "cuda_occupancy.h"
int main() {
    int sm, shared, reserved, most_warps, warps, registers, bytes, barriers;
    while (scanf("%d %d %d %d %d %d %d %d", &sm, &shared, &reserved, &most_warps,
                 &warps, &registers, &bytes, &barriers) == 8) {
        cudaOccDeviceProp device;
        device.computeMajor = sm / 10;
        device.computeMinor = sm % 10;
        device.maxThreadsPerBlock = 1024;
        device.maxThreadsPerMultiprocessor = 32 * most_warps;
        device.regsPerBlock = device.regsPerMultiprocessor = 65536;
        device.warpSize = 32;
        device.numSms = 1;
        device.sharedMemPerBlock = 48 * 1024;
        device.sharedMemPerMultiprocessor = shared;
        device.sharedMemPerBlockOptin = shared - reserved;
        device.reservedSharedMemPerBlock = reserved;
        cudaOccFuncAttributes kernel;
        kernel.maxThreadsPerBlock = 1024;
        kernel.numRegs = registers;
        kernel.numBlockBarriers = barriers;
        kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
        kernel.maxDynamicSharedSizeBytes = shared - reserved;
        cudaOccDeviceState state;
        cudaOccResult result;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, 32 * warps, bytes))
            return 1;
        printf("%d\\n", result.activeBlocksPerMultiprocessor);
    }
}
"""


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (("sm_86", 1, 16, 0), (16, "blocks")),
        (("sm_89", 10, 16, 0), (4, "warps")),
        (("sm_80", 3, 129, 0), (4, "registers")),  # Three warps to a partition.
        (("sm_80", 4, 32, 41_984), (3, "shared memory")),  # Four but for the reserved bytes.
        (("sm_120", 1, 16, 0, 5), (4, "barriers")),
        (("sm_90", 4, 32, 232_449), (0, "shared memory")),
        (("sm_90", 33, 16, 0), (0, "warps")),
    ],
)
def test_each_limit(block, expected):
    assert occupancy(*block) == expected


def test_it_equals_nvidias_header(tmp_path):
    triton = find_spec("triton")
    if not (triton and shutil.which("c++")):
        pytest.skip("this needs a C++ compiler, and the cuda_occupancy.h that Triton ships")
    include, program = Path(triton.origin).parent / "backends/nvidia/include", tmp_path / "oracle"
    subprocess.run(
        ["c++", "-xc++", "-", f"-I{include}", "-o", program], input=ORACLE, text=True, check=True
    )
    rng, lines, ours = np.random.default_rng(0), [], []
    for sm in specs.read("gpus")["limits"]:
        limits = find_gpu(f"sm_{sm}").limits
        for _ in range(1500):
            warps, registers = int(2 ** rng.uniform(0, 5.1)), rng.integers(256)
            # Around a size at which one block more would fit.
            size = limits.shared // rng.integers(1, 40) - limits.reserved + rng.integers(-256, 256)
            block = (warps, registers, size * (rng.random() < 0.7), rng.choice([0, 1, 1, 2, 5, 16]))
            lines.append(
                " ".join(map(str, (sm, limits.shared, limits.reserved, limits.warps, *block)))
            )
            ours.append(occupancy(f"sm_{sm}", *block).blocks_per_sm)
    theirs = subprocess.check_output([program], input="\n".join(lines), text=True).split()
    assert [line for line, x, y in zip(lines, ours, theirs, strict=True) if x != int(y)] == []
