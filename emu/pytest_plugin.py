"""The marker `emu_targets` and the options `--emu-device` and `--emu-scalar`.

pytest loads this in every project of an environment, so emu's modules are imported only on use.
"""

from collections import Counter
from contextlib import ExitStack
from typing import Any

import pytest

_LAUNCHES = pytest.StashKey[Counter[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("emu")
    group.addoption(
        "--emu-device", metavar="TARGET", help="let Triton and torch find this GPU, such as gfx942"
    )
    group.addoption(
        "--emu-autotune",
        choices=("first", "all"),
        help="with --emu-device: run an autotuner's first configuration that fits, or compare all",
    )
    group.addoption(
        "--emu-no-check",
        action="append",
        default=[],
        metavar="NAME",
        help="with --emu-device: turn a check off, or all",
    )
    group.addoption(
        "--emu-allow",
        action="append",
        default=[],
        metavar="RULE",
        help="with --emu-device: let a rule's findings pass",
    )
    group.addoption(
        "--emu-scalar", action="store_true", help="run matrix instructions on emu's scalar path"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may look for the GPU as it is imported."""
    _enter_device(early_config, early_config.known_args_namespace)


def _enter_device(config: pytest.Config, options: Any) -> None:
    if options.emu_device is None and (
        options.emu_autotune or options.emu_no_check or options.emu_allow
    ):
        raise pytest.UsageError(
            "--emu-autotune, --emu-no-check and --emu-allow need --emu-device. Add that."
        )
    if options.emu_device is None or _LAUNCHES in config.stash:
        return
    from emu.analysis.checks import checks_without
    from emu.errors import EmuError
    from emu.triton.context import device

    stack = ExitStack()
    config.add_cleanup(stack.close)
    try:
        autotune, checks = options.emu_autotune or "first", checks_without(options.emu_no_check)
        gpu = stack.enter_context(
            device(options.emu_device, autotune=autotune, checks=checks, allow=options.emu_allow)
        )
    except EmuError as error:
        raise pytest.UsageError(f"--emu-device: {error}") from None
    config.stash[_LAUNCHES] = gpu.launches


def pytest_sessionfinish(session: pytest.Session) -> None:
    if _LAUNCHES in session.config.stash and hasattr(session.config, "workeroutput"):
        session.config.workeroutput["emu_launches"] = dict(session.config.stash[_LAUNCHES])


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """pytest-xdist calls this as each of its workers ends."""
    if launches := getattr(node, "workeroutput", {}).get("emu_launches"):
        node.config.stash[_LAUNCHES].update(launches)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    for target, count in config.stash.get(_LAUNCHES, Counter[str]()).items():
        terminalreporter.write_line(f"emu: {count} launch{'' if count == 1 else 'es'} on {target}")


def pytest_configure(config: pytest.Config) -> None:
    _enter_device(config, config.option)  # In case a conftest.py has loaded this plugin.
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
