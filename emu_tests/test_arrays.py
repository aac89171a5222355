"""Every public function takes what stands for an array, and never changes a value."""

import ml_dtypes
import numpy as np
import pytest

import emu

OP = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_bf16")
FP8 = emu.instruction("gfx1201", "v_wmma_f32_16x16x16_fp8_bf8")
A, B, C = OP.a.random(0), OP.b.random(1), OP.c.random(2)
SPARSE = A * np.array([1, 0, 0, 1] * 4, A.dtype)
ROWS = np.arange(32) * 16


def in_wave(words):
    wave = emu.Wave("gfx1201")
    wave["v[0:3]"] = words
    return wave.v[:4]


CALLS = {
    "call": (OP, A, B, C),
    "fp8": (FP8, FP8.a.random(0), FP8.b.random(1)),
    "explain": (lambda *x: str(OP.explain(*x)), A, B, C),
    "pack": (OP.a.pack, A),
    "unpack": (OP.d.unpack, OP.d.pack(C)),
    "wave": (in_wave, OP.a.pack(A)),
    "matmul": (lambda a, b, c: emu.matmul(a, b, c=c), A, B, C),
    "like": (lambda a, b, k: emu.matmul(a, b, like=OP, k_order=k), A, B, np.arange(16)[::-1]),
    "packed": (lambda a, b: emu.matmul(a, emu.pack(b)), A, B),
    "syrk": (emu.syrk, C),
    "quantize": (lambda x: emu.quantize(x, "fp8", 16)[0], A),
    "dequantize": (emu.dequantize, *emu.quantize(C, "fp8", 16)),
    "compress": (lambda x: emu.compress(x)[0], SPARSE),
    "expand": (emu.expand, *emu.compress(SPARSE)),
    "ldmatrix": (emu.ldmatrix, A, ROWS),
}


def tensor(array):
    torch = pytest.importorskip("torch")
    raw = torch.from_numpy(array.copy().view(f"i{array.itemsize}"))
    return raw.view(getattr(torch, array.dtype.name))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("disguise", [tensor, np.ma.array])
def test_the_same_values_give_the_same_result(name, disguise):
    function, *arrays = CALLS[name]
    expected, got = np.asarray(function(*arrays)), np.asarray(function(*map(disguise, arrays)))
    assert (got.dtype, got.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize("name", CALLS)
def test_a_masked_element_is_refused_even_after_a_plain_call(name):
    function, *arrays = CALLS[name]
    for n, array in enumerate(arrays):
        function(*arrays)
        masked = np.ma.array(array, mask=np.arange(array.size).reshape(array.shape) == 1)
        with pytest.raises(emu.EmuError, match="masked"):
            function(*arrays[:n], masked, *arrays[n + 1 :])


def test_the_other_byte_order_keeps_its_values():
    assert np.array_equal(OP(A, B, C.astype(">f4")), OP(A, B, C))
    assert np.array_equal(OP.d.unpack(OP.d.pack(C).astype(">u4")), C)
    assert np.array_equal(
        emu.compress(SPARSE.astype(">f2"))[0], emu.compress(SPARSE.astype("f2"))[0]
    )
    with pytest.raises(emu.EmuError, match="byte order"):
        emu.ldmatrix(A.astype(">f2"), ROWS)


def test_lists_of_tensors_and_lazy_views_are_read_by_value():
    assert np.array_equal(OP(list(tensor(A)), tensor(B.T).T.requires_grad_()), OP(A, B))
    assert np.array_equal(OP(A, B, (1j * tensor(C)).conj().imag), OP(A, B, -C))


def test_tensors_are_written_in_place():
    out, memory = tensor(C), tensor(np.zeros_like(A))
    assert emu.matmul(A, B, out, c=out) is out
    assert np.array_equal(out, emu.matmul(A, B, c=C))
    assert emu.syrk(C, out) is out
    assert np.array_equal(out, emu.syrk(C))
    emu.stmatrix(memory, ROWS, emu.ldmatrix(A, ROWS))
    assert memory.tolist() == A.tolist()


def test_a_tensor_with_no_plain_memory_is_refused():
    t = tensor(C)
    for wrong, message in [(t.to_sparse(), "sparse"), (t.to("meta"), "on meta")]:
        with pytest.raises(emu.EmuError, match=message):
            emu.matmul(wrong, C)
    with pytest.raises(emu.EmuError, match="negative view"):
        emu.matmul(C, C, out=(1j * t).conj().imag)
    with pytest.raises(emu.EmuError, match="factor of two"):
        FP8(tensor(A.astype(ml_dtypes.float8_e4m3fnuz)), FP8.b.random(1))


@pytest.mark.parametrize(
    "action",
    [
        lambda x: OP(x[:, None], x),
        lambda x: OP.a.pack(np.broadcast_to(x, (10**5, *x.shape))),
        lambda x: OP.a.random(0, (10**7, 10**6)),
        lambda x: emu.quantize(np.broadcast_to(x, (10**5, *x.shape)), "fp8", 16),
    ],
)
def test_a_result_too_large_for_memory_is_an_emu_error(action):
    with pytest.raises(emu.EmuError, match="fit in memory"):
        action(np.broadcast_to(A, (10**8, 16, 16)))


def test_random_takes_one_batch_length():
    assert np.array_equal(OP.c.random(0, 3), OP.c.random(0, (3,)))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: OP.c.random(-1), "seed is -1"),
        (lambda: emu.ldmatrix(A, ROWS, trans="no"), "trans must be True or False"),
        (lambda: OP.explain(arithmetic=["fma"]), "arithmetic"),
        (lambda: emu.expand([1, 2], [0, np.nan]), r"index\[1\] is nan"),
        (lambda: emu.compare(targets=942), "target"),
    ],
)
def test_other_bad_arguments_are_named(action, message):
    with pytest.raises(emu.EmuError, match=message):
        action()
