"""The marker `emu_targets` and the option `--emu-scalar`.

pytest loads this in every project of an environment, so emu's modules are imported only on use.
"""

from contextlib import ExitStack

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("emu").addoption(
        "--emu-scalar", action="store_true", help="run matrix instructions on emu's scalar path"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "emu_targets(*names): run once for each GPU target, passed as `target`. "
        "Without names, one target of each family.",
    )
    if config.getoption("emu_scalar"):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        # The variable reaches child processes, and threads too if emu is not yet loaded.
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("EMU_FORCE_SCALAR", "1")
        from emu.matrix.path import force_scalar

        stack.enter_context(force_scalar())


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("emu_targets")
    if marker is None:
        return
    from emu.errors import EmuError
    from emu.isa.targets import families, find_target

    test = metafunc.definition.name
    if marker.kwargs:
        raise EmuError(f"emu_targets on {test} takes no keywords. List the targets' names.")
    if "target" not in metafunc.fixturenames:
        raise EmuError(f"{test} is marked emu_targets, but has no argument `target`. Add it.")
    metafunc.parametrize("target", [find_target(name).name for name in marker.args or families()])
