"""What `emu.device` does that a GPU does not."""

import math
from unittest import mock

import numpy as np
import pytest

import emu
from emu.analysis.global_shadows import GlobalShadows
from emu.simt.launch import GridRun

triton = pytest.importorskip("triton")
torch = pytest.importorskip("torch")

import triton.language as tl  # noqa: E402
from triton.backends.amd.compiler import HIPBackend  # noqa: E402
from triton.compiler import CompiledKernel  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


@triton.jit
def _increment(x, BLOCK: tl.constexpr, STEP: tl.constexpr = 1):
    at = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(at, tl.load(at) + STEP)


def numbers():
    return torch.arange(-60.0, 68.0, device="cuda")


def test_each_target_gets_its_own_kernels_and_facts():
    def arch():
        return _increment[(2,)](numbers(), 64).metadata.arch

    with emu.device("mi300x") as outer:
        assert arch() == "gfx942"
        with emu.device("gfx1201"):
            properties = torch.cuda.get_device_properties("cuda")
            assert (arch(), properties.warp_size, properties.major) == ("gfx1201", 32, 12)
        assert (arch(), torch.cuda.get_device_capability()) == ("gfx942", (9, 4))
        assert torch.version.hip and torch.cuda.current_device() == 0
    assert outer.launches == {"gfx942": 2, "gfx1201": 1}


def test_an_overridden_arch_is_compiled_for_but_not_run(monkeypatch):
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "gfx950")
    with emu.device("gfx942"):
        assert triton.runtime.driver.active.get_current_target().arch == "gfx950"
        with pytest.raises(emu.EmuError, match="compiled for gfx950, not for gfx942"):
            triton.jit(_increment.fn)[(2,)](numbers(), 64)


def test_nothing_is_left_behind():
    owners = [torch.cuda, torch.autograd, torch.autocast, triton.testing, triton.runtime.driver]
    owners += HIPBackend, CompiledKernel, triton.JITFunction, triton.runtime.Autotuner

    def state():
        own = torch.Generator, torch.compile, torch.version.hip, [*triton.backends.backends]
        return own, [(type(x), dict(vars(x))) for x in owners]

    with emu.device("gfx942"):  # Triton notes some things of its own at its first launch.
        _increment[(1,)](numbers(), 64)
    before, tuned = state(), triton.autotune(_configs(64, 128), [])(_increment)
    with pytest.raises(KeyError), emu.device("gfx942"):
        with mock.patch("torch.cuda.device_count", return_value=8):
            assert torch.cuda.device_count() == 8
        assert torch.cuda.device_count() == 1
        compiled = tuned[(1,)](x := numbers())
        raise KeyError
    assert state() == before
    assert not (x.is_cuda or tuned.cache or compiled.module or 0 in _increment.device_caches)


def test_a_real_gpu_never_finds_a_kernel_without_its_binary():
    with emu.device("gfx942"):
        launched = _increment[(1,)](numbers(), 64)
    facts = launched.metadata
    options = {"enable_fp_fusion": facts.enable_fp_fusion, "debug": facts.debug}
    whole = triton.compile(launched.src, facts.target, options)
    # Their debug sections differ if Triton's cache has one from another folder.
    expected, actual = (emu.load_kernel(x).text for x in (whole.kernel, launched.asm["hsaco"]))
    assert not launched.kernel and actual == expected


def test_tritons_fingerprint_is_remembered_until_a_file_changes(tmp_path, monkeypatch):
    from emu.triton import shortcuts

    fingerprint, file = shortcuts._fingerprint.__wrapped__, tmp_path / "compiler.py"
    assert fingerprint() == triton.runtime.cache.triton_key()
    monkeypatch.setattr(triton, "__path__", [str(tmp_path)])
    monkeypatch.setattr(shortcuts, "_triton_key", iter("abc").__next__)
    file.write_text("1")
    assert (fingerprint(), fingerprint()) == ("a", "a")
    file.write_text("22")
    assert fingerprint() == "b"


def test_an_overrun_of_the_storage_is_an_error():
    with emu.device("gfx942"), pytest.raises(emu.EmuError, match=r"past the end of .* \(x\)"):
        _increment[(3,)](numbers(), 64)


def test_keywords_are_the_launchs():
    with emu.device("gfx942", budget=3), pytest.raises(emu.EmuError, match="budget"):
        _increment[(1,)](numbers(), 64)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("gfx908", {}, "Whole kernels run for .* not for gfx908"),
        ("gfx942", {"num_warps": 2}, "not num_warps"),
        ("gfx942", {"autotune": True}, "Pass 'first' or 'all'"),
    ],
)
def test_what_it_cannot_be_is_refused(target, options, message):
    with pytest.raises(emu.EmuError, match=message), emu.device(target, **options):
        pass


def test_what_it_cannot_fake_is_refused():
    with emu.device("gfx942"):
        for call in lambda: torch.ones(1, device="cuda:1"), lambda: torch.ones(1).cuda(1):
            with pytest.raises(emu.EmuError, match="no cuda:1"):
                call()
        with pytest.raises(emu.EmuError, match="CUDA graph"):
            torch.cuda.CUDAGraph()


def test_no_timer_gives_a_time():
    imported, calls = triton.testing.do_bench, []
    with emu.device("gfx942"):
        with pytest.warns(emu.EmuWarning, match="cannot time"):
            times = triton.testing.do_bench(lambda: calls.append(1), quantiles=[0.5, 0.2])
            times.append(triton.testing.do_bench_cudagraph(lambda: calls.append(2), rep=5))
            times.append(torch.cuda.Event(enable_timing=True).elapsed_time(torch.cuda.Event()))
        with pytest.raises(emu.EmuError, match="how long"):
            imported(lambda: None)
    assert calls == [1, 2] and [*map(math.isnan, times)] == [True] * 4


def _configs(*blocks):
    return [triton.Config({"BLOCK": block}) for block in blocks]


def _grid(meta):
    return (128 // meta["BLOCK"],)


@pytest.mark.parametrize("autotune", ["first", "all"])
def test_an_autotuner_takes_the_first_that_fits_and_its_launch_counts_once(autotune):
    too_wide = triton.Config({"BLOCK": 128}, num_warps=32)
    tuned = triton.autotune([too_wide, *_configs(64, 128)], [])(_increment)
    with emu.device("gfx942", autotune=autotune) as gpu:
        tuned[_grid](x := numbers())
        assert torch.equal(x, numbers() + 1) and tuned.best_config is tuned.configs[1]
    assert gpu.launches.total() == {"first": 1, "all": 3}[autotune]
    array = np.zeros(128, "f4")
    emu.emulate(tuned, "gfx942", autotune=autotune)[_grid](array)
    assert array.tolist() == [1] * 128


def test_configurations_that_disagree_or_fail_are_named():
    steps = [(64, 20), (64, 1), (128, 1), (256, 1)]
    configs = [triton.Config({"BLOCK": block, "STEP": step}) for block, step in steps]
    tuned = triton.autotune(configs, [])(_increment)
    message = (
        r"(?s)disagree with the 2 like BLOCK: 64, STEP: 1,.*\n- BLOCK: 64, STEP: 20,.*128 of the 128 "
        r"elements of x: element 0 is -40.0, not -59.0.\n- BLOCK: 256.*fails: .*past the end"
    )
    with emu.device("gfx942", autotune="all"):
        for _ in range(2):
            with pytest.raises(emu.EmuError, match=message):
                tuned[lambda meta: (triton.cdiv(128, meta["BLOCK"]),)](numbers())


def test_keywords_of_emulate_override_a_configuration():
    tuned, x = triton.autotune(_configs(128, 256), [])(_increment), np.zeros(128, "f4")
    emu.emulate(tuned, "gfx942")[(1,)](x, BLOCK=64, num_warps=4, maxnreg=32)
    assert x.tolist() == [1] * 64 + [0] * 64


@triton.jit
def _broken(x):
    tl.static_assert(False, "never")


def test_a_compilers_error_is_shown_whole():
    with pytest.raises(emu.EmuError, match=r"(?s)tl.static_assert.*\^\s+never"):
        emu.emulate(_broken, "gfx942")[(1,)](torch.zeros(1))
    with emu.device("gfx942"), pytest.raises(triton.CompilationError):
        _broken[(1,)](numbers())


@triton.jit
def _copy_block(source, target, offsets):
    target.store(offsets, source.load(offsets))


@pytest.mark.parametrize("rank", [1, 3, 5])
def test_gfx1250_takes_descriptors_of_every_rank(rank):
    shape, block = (3, 5, 2, 7, 24)[-rank:], [2, 4, 2, 4, 16][-rank:]
    offsets = (2, 1, 0, 4, 16)[-rank:]
    with emu.device("gfx1250"):
        x = torch.arange(math.prod(shape), device="cuda").float().view(shape) - 9
        y, expected = torch.zeros_like(x), torch.zeros_like(x)
        _copy_block[(1,)](*(TensorDescriptor.from_tensor(t, block) for t in (x, y)), offsets)
    window = tuple(slice(first, first + side) for first, side in zip(offsets, block, strict=True))
    expected[window] = x[window]
    assert torch.equal(y, expected)


@triton.jit
def _meet(arrivals, slots, out):
    me, programs = tl.program_id(0), tl.num_programs(0)
    tl.store(slots + me, 10 - 7 * me)
    tl.debug_barrier()
    tl.atomic_add(arrivals, 1)
    while tl.atomic_add(arrivals, 0) < programs:
        pass
    tl.debug_barrier()
    tl.store(out + me, tl.load(slots + (me + 1) % programs))


def test_the_workgroups_of_a_cooperative_launch_wait_for_each_other():
    with emu.device("gfx942", threads=1):
        arrivals, slots, out = (torch.zeros(n, dtype=torch.int32, device="cuda") for n in (1, 4, 4))
        _meet[(4,)](arrivals, slots, out, launch_cooperative_grid=True)
    assert out.tolist() == [3, -4, -11, 10]


def test_a_program_may_be_a_cluster_of_workgroups():
    with emu.device("gfx1250"):
        _increment[(2,)](x := numbers().repeat(16), 1024, num_ctas=2)
        assert torch.equal(x, numbers().repeat(16) + 1)


def test_a_run_that_one_thread_abandons_stays_so_while_another_is_served(monkeypatch):
    runs, run, serve = [], GridRun.run, GlobalShadows.serve

    def serve_as_another_abandons(shadows, wave):
        goes_on = serve(shadows, wave)
        if len(runs) == 1:
            runs[0].abandoned = True
        return goes_on or len(runs) == 1

    monkeypatch.setattr(GridRun, "run", lambda self: (runs.append(self), run(self)))
    monkeypatch.setattr(GlobalShadows, "serve", serve_as_another_abandons)
    with emu.device("gfx942", threads=1):
        _increment[(2,)](x := numbers().repeat(4), 256, STEP=3)
        assert runs[0].abandoned and torch.equal(x, numbers().repeat(4) + 3)
