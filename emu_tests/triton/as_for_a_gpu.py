"""A suite that knows nothing of emu. `test_suites.py` runs it with --emu-device."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
assert torch.cuda.is_available()
DEVICE = triton.runtime.driver.active.get_active_torch_device()


def values(*shape, dtype=torch.float32):
    generator = torch.Generator(device="cuda").manual_seed(sum(shape))
    return torch.randn(shape, device=DEVICE, generator=generator).to(dtype)


@triton.jit
def scale(x, out, factor, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, factor * tl.load(x + at, at < n), at < n)


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        assert x.is_cuda
        out = torch.empty(x.shape, device="cuda")
        with torch.cuda.device(x.device.index):
            scale[(triton.cdiv(x.numel(), 64),)](x.contiguous(), out, 3.0, x.numel(), BLOCK=64)
        return out

    backward = forward


def test_forward_and_backward():
    x, weights = values(100).requires_grad_(), values(101)[1:]
    y = Triple.apply(x)
    (y * weights).sum().backward()
    torch.cuda.synchronize()
    assert torch.equal(y, 3 * x) and torch.equal(x.grad, 3 * weights)
    assert x.grad.device == y.device == DEVICE


def test_a_view_keeps_its_alignment_and_its_storage():
    x, out = values(65), torch.zeros(64, device="cuda")
    aligned = scale[(1,)](x[:1], out, 2.0, 64, BLOCK=64)
    assert torch.equal(out, 2 * x[:64])
    assert scale[(1,)](x[1:], out, 2.0, 64, BLOCK=64) is not aligned
    assert torch.equal(out, 2 * x[1:])
    assert aligned.n_regs > 0 and aligned.asm["hsaco"].startswith(b"\x7fELF")


@triton.jit
def follow(table, pair, addresses):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    last, step = pair
    tl.store(last + tl.program_id(0) * step, tl.load(source + 1))
    tl.store(addresses, last.to(tl.int64))


def test_a_table_of_pointers_a_tuple_and_a_negative_stride():
    sources, out = [values(n) for n in (2, 3, 4)], torch.zeros(3, device="cuda")
    table = torch.tensor([x.data_ptr() for x in sources], device="cuda")
    address = table.new_zeros(1)
    with triton.knobs.amd.scope():
        triton.knobs.amd.use_buffer_ops = False
        follow[(3,)](table, (out[2:], -1), address)
    assert out.tolist() == [x[1].item() for x in sources[::-1]]
    assert address.item() == out.data_ptr() + 8


def test_a_tensor_is_reinterpreted():
    x = torch.tensor([-1, 2, -(2**31)], dtype=torch.int32).cuda()
    out = torch.zeros(3, device="cuda")
    scale[(1,)](triton.reinterpret(x, tl.uint32), out, 0.5, 3, BLOCK=64)
    assert out.tolist() == [2**31, 1, 2**30]


@triton.jit
def product(a, b, c):
    out = tl.make_tensor_descriptor(c, [30, 32], [32, 1], [32, 32])
    out.store([0, 0], tl.dot(a.load([0, 0]), b.load([0, 0])))


def test_descriptors_from_the_host_and_the_device():
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    a, b = values(30, 40, dtype=torch.half)[:, :24], values(24, 32, dtype=torch.half)
    c = torch.zeros(32, 32, device="cuda")
    product[(1,)](*(TensorDescriptor.from_tensor(x, [32, 32]) for x in (a, b)), c)
    torch.testing.assert_close(c[:30], a.float() @ b.float())
    assert not c[30:].any()


def test_copies_between_the_host_and_the_gpu_are_copies():
    host = torch.arange(-3.0, 5.0)
    for x in host.cuda(), host.to("cuda:0"), host.to(values(1)), torch.as_tensor(host, device=0):
        before = x.cpu()
        scale[(1,)](x.to(DEVICE), x.cuda(), 2.0, 8, BLOCK=64)
        assert x.tolist() == (2 * host).tolist() == (2 * before).tolist()
        assert x.is_cuda and x.to(int).is_cuda and not (host.is_cuda or before.is_cuda)


def test_a_kernel_reaches_the_hosts_memory_only_if_it_is_pinned():
    x = values(8)
    for host in x.cpu(), torch.zeros(16, device="cpu")[8:]:
        with pytest.raises(ValueError, match=r"^out is a tensor on the host|cannot be accessed"):
            scale[(1,)](x, host, 2.0, 8, BLOCK=64)
    for pinned in x.cpu().pin_memory(), torch.zeros(8, device="cpu", pin_memory=True):
        scale[(1,)](x, pinned, 2.0, 8, BLOCK=64)
        torch.cuda.synchronize()
        assert pinned.tolist() == (2 * x).tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_function_is_compiled_for_the_hosts_tensors():
    x = values(8).cpu()
    torch.testing.assert_close(torch.compile(lambda x: 2 * x - 1)(x), 2 * x - 1)


def test_a_product_of_halves_is_summed_in_f32_and_has_gradients():
    a = torch.tensor([[2048, 1, 1, -6]], dtype=torch.half, device="cuda", requires_grad=True)
    b = torch.tensor([[1], [1], [3], [-1]], dtype=torch.half, device="cuda")
    out = a @ b
    out.backward()
    assert (out.item(), out.dtype, out.is_cuda) == (2058, torch.half, True)
    assert torch.equal(a.grad, b.T)


def test_a_model_is_trained():
    with torch.device("cuda"):
        model = torch.nn.Sequential(
            torch.nn.Linear(4, 4), torch.nn.Linear(4, 1, device="cpu").cuda()
        )
    optimiser, before = torch.optim.SGD(model.parameters(), 0.1), model[1].bias.item()
    with torch.autocast("cuda"):
        out = model(values(1, 4))
    out.backward()
    optimiser.step()
    assert out.dtype == torch.half and all(x.is_cuda for x in model.parameters())
    assert model[1].bias.item() == pytest.approx(before - 0.1)


@pytest.mark.parametrize("cast", [None, torch.float32])
def test_a_custom_function_follows_autocast(cast):
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=cast)
        def forward(context, x):
            seen.append((x.dtype, torch.is_autocast_enabled("cuda"), (x @ x).dtype))
            return x @ x

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(context, gradient):
            seen.append(torch.is_autocast_enabled("cuda"))
            return gradient

    with torch.autocast("cuda", torch.bfloat16):
        assert torch.get_autocast_dtype("cuda") == torch.bfloat16
        out = Square.apply(values(4, 4).half().requires_grad_())
    assert not torch.is_autocast_enabled("cuda")
    out.sum().backward()
    if cast:
        assert seen == [(cast, False, cast), False]
    else:
        assert seen == [(torch.half, True, torch.bfloat16), True]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_autocast_runs_reductions_in_f32_and_products_in_16_bits():
    def function(x):
        with torch.autocast("cuda", torch.bfloat16):
            y = x @ x
            return y, y.softmax(-1), torch.nn.functional.layer_norm(y, [4]), y**2, y.sum(), y.relu()

    for run in function, torch.compile(function, backend="aot_eager"):
        results = run(values(4, 4))
        assert [x.dtype for x in results] == [torch.bfloat16, *[torch.float] * 4, torch.bfloat16]
        torch.testing.assert_close(results[3], results[0].float() ** 2, rtol=0.01, atol=0)


def test_a_product_may_have_a_wider_type_than_its_factors():
    a, total = values(4, 4).bfloat16(), values(4, 4)
    exact = total.double() + a.double() @ a.double()
    with torch.autocast("cuda"):
        torch.addmm(total, a, a, out_dtype=torch.float32, out=total)
    torch.testing.assert_close(total, exact.float())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_function():
    def function(x):
        return (x + torch.arange(64, device="cuda")).cos().sum(-1)

    x, launched = values(8, 64), []
    hooks = triton.knobs.runtime.launch_enter_hook
    hooks.add(launched.append)
    out = torch.compile(function)(x)
    hooks.remove(launched.append)
    torch.testing.assert_close(out, function(x))
    assert out.is_cuda and len(launched) == 1
