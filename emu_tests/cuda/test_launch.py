"""Arguments reach a kernel as they would through Triton's own launcher."""

from typing import Any, NamedTuple

import numpy as np
import pytest

import emu
from emu.cuda import Launch
from emu.triton.compiler import _source

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.experimental import gluon  # noqa: E402
from triton.experimental.gluon import language as gl  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

X = np.arange(-100, 156, dtype=np.float32)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Strided(NamedTuple):
    data: Any
    step: int


@triton.jit(do_not_specialize=["loose", "count"], do_not_specialize_on_alignment=["odd"])
def _every_kind(
    x: tl.const, loose, odd, count, one, wide: tl.int64, huge, pair, num_stages: tl.constexpr
):
    pass


def test_it_is_specialised_as_tritons_launcher_does(torch):
    def arguments(x):
        return x, x, x, 32, 1, 1, 2**63, (1, Strided(x, 48), None, -0.5)

    kernel, backend = _every_kind, triton.compiler.make_backend(GPUTarget("cuda", 80, 32))
    keywords = {"num_stages": 5, "enable_fp_fusion": False}
    bind = triton.runtime.jit.create_function_from_signature(
        kernel.signature, kernel.params, backend
    )
    bound = bind(*arguments(torch.zeros(4)), **keywords)
    options, types, constants, attributes = kernel._pack_args(backend, keywords, *bound)
    launch = Launch(kernel, (1,), *arguments(X), **keywords)
    source = _source(launch)
    assert (source.signature, source.constants) == (types, constants)
    assert source.attrs == {path: x for path, x in attributes.items() if path not in constants}
    assert backend.parse_options(launch.options) == options
    passed = "float32 float32 float32 int32 int64 uint64 float32 int32 float32"
    assert [x.dtype.name for x in launch.parameters] == passed.split()


@triton.jit
def _gather(out, sources, factor: tl.bfloat16, count: tl.int16, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    first, second = sources
    total = tl.load(first.data + at * first.step) + factor * tl.load(second.data + at * second.step)
    tl.store(out + at, total, at < count)


def test_tuples_and_declared_scalars_are_passed(torch):
    out, gather = torch.zeros(64), emu.emulate(_gather, "gfx942")
    sources = Strided(X, 1), Strided(torch.from_numpy(X)[5::3], np.int64(3))
    gather[lambda meta: (meta["out"].numel() // 32,)](out, sources, -1.51, 60, BLOCK=32)
    assert out.tolist() == [*(X[:60] - 1.5078125 * X[5::3][:60]), 0, 0, 0, 0]
    assert not gather[(0,)](out, sources, 2.0, 64, BLOCK=32)


@triton.jit
def _distance(out, first, second, factor: tl.bfloat16):
    tl.store(out, (second.to(tl.int64) - first.to(tl.int64)) * factor.to(tl.float32))
    tl.store(out + 1, second.to(tl.int64) % 16)


def test_an_array_may_have_a_negative_stride():
    out, sources = np.zeros(32, "f4"), (Strided(X[200::-3], -3), Strided(X, 1))
    emu.emulate(_gather, "gfx942")[(1,)](out, sources, 2.0, 32, BLOCK=32)
    assert np.array_equal(out, X[200::-3][:32] + 2 * X[:32])


def test_views_keep_their_distance_and_a_bf16_scalar_its_value():
    out, x = np.zeros(2, np.float32), np.zeros(16, np.float32)
    emu.emulate(_distance, "gfx942")[(1,)](out, x[:2], x[5::2], -1.5)
    assert out.tolist() == [-30, 4]


@pytest.mark.parametrize(
    ("x", "count", "message"),
    [
        (X.astype(">f4"), 8, "sources is >f4. Pass an array of .* in the host's byte order"),
        (X, 2**15, "count is declared as i16, which cannot hold 32768"),
        (X, 0.5, "count is declared as i16"),
    ],
)
def test_what_cannot_be_passed_is_named(x, count, message):
    with pytest.raises(emu.EmuError, match=message):
        emu.emulate(_gather, "gfx942")[(1,)](X.copy(), (Strided(x, 1),) * 2, 1.0, count, BLOCK=32)


def _set_blocks(arguments):
    for name in ("source", "target"):
        arguments[name].block_shape = [arguments["SIDE"]] * 2


@triton.autotune([triton.Config({"SIDE": 8}, num_warps=1, pre_hook=_set_blocks)], key=[])
@triton.jit
def _transpose(source, target, SIDE: tl.constexpr):
    row, column = tl.program_id(0) * SIDE, tl.program_id(1) * SIDE
    target.store([column, row], source.load([row, column]).T)


@pytest.mark.parametrize("target", ["gfx1201", "gfx1250"])
def test_descriptors_are_passed(torch, target):
    x, y = torch.from_numpy(X).clone().view(16, 16)[:12, :14], torch.zeros(14, 12)
    descriptors = [TensorDescriptor.from_tensor(tensor, [1, 1]) for tensor in (x, y)]
    emu.emulate(_transpose, target)[(2, 2)](*descriptors)
    assert torch.equal(y, x.T)


@gluon.jit
def _negate(x):
    at = gl.arange(0, 256, gl.BlockedLayout([4], [64], [1], [0]))
    gl.store(x + at, -gl.load(x + at))


def test_a_gluon_kernel_is_compiled_as_one():
    x = X.copy()
    emu.emulate(_negate, "gfx942")[(1,)](x, num_warps=1)
    assert np.array_equal(x, -X)
