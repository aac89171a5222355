"""A kernel fresh from IREE."""

import numpy as np

import emu
from emu_tests.helpers import ROOT
from emu_tests.kernels.tools import tool


def test_a_matmul_has_the_bits_of_like_in_irees_order_of_k(tmp_path):
    """On RDNA4 that order is not the ascending one."""
    flags = "--iree-hal-target-device=hip", "--iree-rocm-target=gfx1201"
    outputs = f"--iree-hal-dump-executable-files-to={tmp_path}", "-o", tmp_path / "matmul.vmfb"
    tool("iree-compile", ROOT / "docs/examples/matmul.mlir", *flags, *outputs)
    kernel, rng = emu.load_kernel(*tmp_path.glob("*.rocmasm")), np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype(np.float16) for shape in ((64, 128), (128, 64)))
    c = np.zeros((64, 64), np.float32)
    kernel.launch(1, kernel.block, [a, b, c])
    assert np.array_equal(c, emu.matmul(a, b, like="gfx1201", k_order="iree"))
    assert not np.array_equal(c, emu.matmul(a, b, like="gfx1201"))
