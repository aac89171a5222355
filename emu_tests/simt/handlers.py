"""Chooses how code is compiled. A launch would take optimised code that an earlier test has left."""

from contextlib import contextmanager
from unittest.mock import patch

from emu.jit import engine
from emu.matrix.kernel import compile_tile
from emu.simt import matrix
from emu.simt.executable import Executable


@contextmanager
def as_if_cold():
    """Handlers start quick. Gives a list of the optimised ones that are asked for."""
    find, optimised = engine.find, []

    def last_choice(*keys):
        if len(keys) == 1 and "emu." in keys[0]:
            optimised.append(keys[0])
        return find(keys[-1])

    with patch.object(engine, "find", last_choice):
        yield optimised


@contextmanager
def quick():
    with as_if_cold(), patch.object(Executable, "optimise"):
        yield


@contextmanager
def optimised():
    load = Executable.__init__
    with patch.object(Executable, "__init__", lambda *x, **y: load(*x, **y | {"quick": False})):
        yield


def quick_matrix_kernels():
    """For a `Wave` too. They come from the same IR, and take half the time to compile."""
    return patch.object(
        matrix, "compile_tile", lambda tile, scalar, _: compile_tile(tile, scalar, True)
    )
