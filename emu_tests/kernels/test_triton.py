"""Unchanged Triton functions, compiled for AMD targets and run with every check on."""

import pickle
import re

import numpy as np
import pytest

import emu
from emu.cuda.attention import _Attention
from emu.cuda.gemm import _SweptGemm
from emu.tiles import TileConfig

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402

from emu_tests.kernels.zoo import ZOO, _cast, _softmax, transposed_nibbles  # noqa: E402

TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"]


@triton.jit
def _put_back(x, step):
    tl.store(x, tl.load(x) + step)


def test_workgroups_may_put_back_the_value_that_they_read():
    run, x = emu.emulate(_put_back, "gfx942")[(3,)], np.array([-7], "i4")
    run(x, 0)
    assert x[0] == -7
    with pytest.raises(emu.EmuError, match="This is a race"):
        run(x, 256)


class Runner:
    def __init__(self, target, **options):
        self.target, self.options = target, options

    def __call__(self, function, grid, *arguments, reachable=(), **keywords):
        self.emulated = emu.emulate(function, self.target, reachable=reachable)
        return self.emulated[grid](*arguments, **keywords, **self.options)


@pytest.mark.parametrize(("number", "name"), list(enumerate(ZOO)))
def test_kernels_give_numpys_results(number, name):
    ZOO[name](Runner(TARGETS[(number + 2) % len(TARGETS)]), np.random.default_rng(number))


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_nibbles_are_transposed_as_triton_expects(target):
    run = Runner(target)
    transposed_nibbles(run, np.random.default_rng(0))
    assert re.search("tr_b4|tr4_b64", run.emulated.kernel.text)


def run_launches(target, launches):
    for launch in launches:
        emu.emulate(launch.kernel, target)[launch.grid](**launch.arguments, **launch.options)


@pytest.mark.parametrize(
    ("target", "split"), [("gfx1201", 1), ("gfx942", 1), ("gfx1100", 1), ("gfx1250", 2)]
)
def test_the_sweeps_gemm_gives_numpys_result_and_the_bits_of_like(target, split):
    product = _SweptGemm(70, 96, 160, "f16", "row", "col", split)
    product.c = np.empty(product.c.shape, np.float32)
    expected = product.prepare()
    run_launches(target, product.launches(TileConfig(32, 32, 32, 2, 4, split_k=split)))
    np.testing.assert_allclose(product.c, expected, atol=1e-3)
    if split == 1:
        assert np.array_equal(
            product.c, emu.matmul(product.a, product.b, like=target, k_order="triton")
        )


@pytest.mark.parametrize(("target", "q4", "splits"), [("gfx950", False, 1), ("gfx1201", True, 2)])
def test_the_sweeps_attention_gives_numpys_result(target, q4, splits):
    attention = _Attention(40, 4, 2, 64, 700, q4, splits)
    expected = attention.prepare()
    run_launches(target, attention.launches(32, splits, 32, 1))
    np.testing.assert_allclose(attention.out, expected, atol=5e-3)


def test_tensors_views_and_autotuned_functions_are_taken():
    torch = pytest.importorskip("torch")
    x = torch.randn(4, 256, generator=torch.Generator().manual_seed(0)).to(torch.bfloat16)
    y = np.zeros((256, 4), np.float32).T
    tuned = triton.autotune([triton.Config({"BLOCK": 512}, num_warps=2)], key=[])(_cast)
    emu.emulate(tuned, "rdna3")[lambda meta: (1024 // meta["BLOCK"],)](x, y)
    assert np.array_equal(y.T.ravel(), x.float().numpy().ravel())


def test_a_compiled_kernel_brings_its_lds_its_types_and_its_last_two_arguments():
    signature = {"x": "*fp32", "y": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(_softmax, signature, {"BLOCK": 1024})
    compiled = triton.compile(source, GPUTarget("hip", "gfx90a", 64), {"enable_fp_fusion": False})
    x, y = np.linspace(-3, 2, 1000, dtype="f4"), np.zeros(1000, "f4")
    kernel = pickle.loads(pickle.dumps(emu.load_kernel(compiled)))
    with pytest.raises(
        emu.EmuError, match=r"argument 1 \(y\) is declared \*fp32, .* holds float64"
    ):
        kernel.launch(1, 256, [x, np.zeros(1000), 1000])
    kernel.launch(1, 256, [x, y, 1000])
    assert compiled.metadata.shared
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(), 1e-5)


@triton.jit(debug=True)
def _bounded(x, limit):
    tl.device_assert(tl.load(x + tl.arange(0, 64)) < limit, "too large")


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_a_device_assertion_stops_the_launch_only_if_it_fails(target):
    x, emulated = np.arange(-32, 32, dtype="i4"), emu.emulate(_bounded, target)
    emulated[(1,)](x, 32)
    with pytest.raises(emu.EmuError, match=r"goes in emulate\(..., checks="):
        emulated[(1,)](x, 32, checks=False)
    with pytest.raises(emu.EmuError, match=r"assertion failed: .too large."):
        emulated[(1,)](x, 31)
