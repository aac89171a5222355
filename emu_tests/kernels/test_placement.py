"""Where arrays lie on the device."""

import numpy as np
import pytest

import emu
from emu_tests.kernels.snippets import source


def kernel(body=""):
    """Its argument is a struct of two pointers, which it loads into s[4:7]."""
    text = source("gfx942", f"s_load_dwordx4 s[4:7], s[0:1], 0\ns_waitcnt lgkmcnt(0)\n{body}")
    return emu.load_kernel(
        text.replace("8, .value_kind: global_buffer", "16, .value_kind: by_value")
    )


def pointers(*arrays):
    (visit,) = kernel().trace(1, 1, [arrays], "s_endpgm", checks=False)
    return visit.wave.s[4:8].view(np.int64).tolist()


def test_views_of_one_buffer_keep_their_distance():
    x, raw = np.zeros(100, "f4"), bytearray(64)
    for first, second, distance in [
        (x, x[:], 0),
        (x, x[3:], 12),
        (x[90:], x[1:5], -356),
        (x[:50], x.view("u1")[200:], 200),
        (np.frombuffer(raw, "u1", 4, 8), np.frombuffer(memoryview(raw)[40:], "u2"), 32),
    ]:
        one, other = pointers(first, second)
        assert other - one == distance
    assert [address % 256 for address in pointers(x[1:2], x[4:])] == [4, 16]


def test_separate_buffers_are_aligned_and_far_apart():
    one, other = pointers(np.zeros(8, "f4")[1:], np.zeros(8, "u1")[3:])
    assert (one % 256, other % 256) == (0, 0)
    assert other - one > 2**32


def test_tensors_of_one_storage_keep_their_distance():
    torch = pytest.importorskip("torch")
    t = torch.zeros(100, dtype=torch.bfloat16)
    for first, second, distance in [
        (t, t, 0),
        (t[:5], t[70:], 140),
        (t.view(torch.int16).numpy(), t[1:], 2),
    ]:
        one, other = pointers(first, second)
        assert other - one == distance


COPY = """v_mov_b32 v0, 0
global_load_dwordx4 v[4:7], v0, s[4:5]
s_waitcnt vmcnt(0)
global_store_dwordx4 v0, v[4:7], s[6:7]"""


def test_an_access_may_span_views_that_overlap_but_not_the_gap_between_others():
    x = np.arange(12, dtype="i4") - 5
    kernel(COPY).launch(1, 1, [(x[:3], x[2:6])])
    assert x[:7].tolist() == [-5, -4, -5, -4, -3, -2, 1]
    with pytest.raises(emu.EmuError, match="4 bytes past the end of member 0"):
        kernel(COPY).launch(1, 1, [(x[:3], x[8:])])


def test_a_read_only_view_does_not_hide_a_writable_one():
    x = np.arange(8, dtype="i4") - 5
    frozen = x[:]
    frozen.flags.writeable = False
    kernel(COPY).launch(1, 1, [(frozen, x[4:])])
    assert x.tolist() == [-5, -4, -3, -2] * 2
    with pytest.raises(emu.EmuError, match="read-only"):
        kernel(COPY).launch(1, 1, [(x[4:], frozen)])
