"""The layouts of Python's and numpy's objects, and calls recognised by them."""

import numpy as np
import pytest

import emu
from emu.jit import objects, repeats


@pytest.mark.parametrize(
    ("name", "shift", "what"),
    [
        ("_TYPE", -8, "Python's tuples"),
        ("_HEADER", 8, "Python's tuples"),
        *((name, 8, "numpy's arrays") for name in ("_DATA", "_NDIM", "_SHAPE", "_DTYPE")),
        ("_FLAGS", 8, "numpy's arrays"),
        ("_FLAGS", 4096, "numpy's arrays"),
        ("_WRITEABLE", -0x300, "numpy's arrays"),
    ],
)
def test_a_field_that_has_moved_is_an_error(monkeypatch, name, shift, what):
    monkeypatch.setattr(objects, name, getattr(objects, name) + shift)
    with pytest.raises(emu.EmuError, match=f"reads {what}, .* Update emu"):
        objects.check_layouts()


def test_another_abi_of_numpy_is_an_error(monkeypatch):
    monkeypatch.setattr(objects, "_NUMPY_ABI", 0x3000000)
    with pytest.raises(emu.EmuError, match="numpy's C functions"):
        objects.array_constructor()


@pytest.mark.parametrize("has_gil", [True, False])
def test_a_call_is_known_by_its_arrays_layouts_and_its_other_objects(monkeypatch, has_gil):
    monkeypatch.setattr(repeats, "has_gil", lambda: has_gil)
    known, array, setting = repeats.KnownCalls("test"), np.zeros((3, 3), "f4"), object()
    key_of, find = known.finder()
    known.remember(key_of(array, None, x=setting), "found", [array, "x", setting])
    for other in array.T, array[:2], array.view("i4"), array[None], array.tolist(), None:
        assert find(np.ones_like(array), None, x=setting) == "found"
        assert find(other, None, x=setting) is None
    assert find(array, None, setting) is None
    assert find(array, None, y=setting) is None
    assert find(array, None, x=object()) is None
    assert find(*[array] * 999, **{f"x{n}": array for n in range(999)}) is None
