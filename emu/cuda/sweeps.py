"""A sweep: compile and check every arm, and on a GPU time it against a control."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from emu import checks
from emu.arrays import AnyArray, as_ndarray, as_numpy
from emu.cuda.arms import place
from emu.cuda.driver import Device, why_no_gpu
from emu.cuda.emulation import SmallProblem, UncheckedError
from emu.cuda.local import describe
from emu.cuda.results import Sweep
from emu.cuda.runner import Runner, SweepCase
from emu.cuda.temperature import TemperatureGate
from emu.errors import EmuError, nearest, shorten
from emu.measure.method import check_tolerance
from emu.tiles import Gpu, find_gpu
from emu.triton.launch import Launch

DEFAULT_GPU = "h100"
_MOST_EMULATED_BYTES = 2**24

Arms = Mapping[str, Launch | Sequence[Launch]]
Expected = AnyArray | Callable[[], AnyArray]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of every sweep. docs/sweeps.md explains them."""

    gpu: str | Gpu | None = None
    device: int = 0
    dial: str | bool = False
    rounds: int = 11
    l2: str = "cold"
    emulate: bool = True
    temperature: int | None = None
    wait: float = 30.0
    save: str | Path | None = None
    progress: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        checks.whole_number("device", self.device, 0)
        checks.whole_number("rounds", self.rounds, 3)
        checks.choice("l2", self.l2, ("cold", "warm"))
        checks.flag("emulate", self.emulate)
        if self.temperature is not None:
            checks.whole_number("temperature", self.temperature, 1, 150)
        checks.amount("wait", self.wait, "seconds, or 0 for no gate")
        if self.save is not None and (
            not isinstance(self.save, str | PathLike)
            or Path(self.save).is_dir()
            or not Path(self.save).parent.is_dir()
        ):
            raise EmuError(f"Cannot save to {self.save}. Name a file in a folder that exists.")


def sweep(
    arms: Arms,
    output: AnyArray,
    expected: Expected,
    *,
    tolerance: float | None = None,
    small: tuple[Arms, AnyArray, Expected] | None = None,
    **options: Any,
) -> Sweep:
    """Compiles and checks variants of a Triton kernel, and times them if there is a GPU.

    Your arrays are never written.

    Args:
        arms: Maps each variant's name to a `Launch`, or to several that run in turn. The first is
            the control.
        output: The array, among the arms' arguments, that holds the result.
        expected: The right result, or a function that gives it, which is called only if an arm is
            checked.
        tolerance: As for `emu.measure.compare`.
        small: `(arms, output, expected)` of a smaller problem, for emu to check if there is no GPU.
        **options: `gpu`, `device`, `dial`, `rounds`, `l2`, `emulate`, `temperature`, `wait`, `save`
            and `progress`, as docs/sweeps.md explains.

    Raises:
        EmuError: An argument is invalid, or the extra `cuda` is missing. An arm that fails is
            reported in the result instead.
    """
    check_tolerance(tolerance)
    listed, output, reference = _problem(arms, output, expected)
    if small is not None and not (isinstance(small, tuple) and len(small) == 3):
        raise EmuError("small must be the tuple (arms, output, expected) of a smaller problem.")
    small_arms, small_output, prepare = _problem(*small) if small else (listed, output, reference)
    for name, arm in listed.items():
        ours, theirs = ([(x.kernel, x.options) for x in y] for y in (arm, small_arms.get(name, ())))
        if ours != theirs:
            raise EmuError(f"small needs an arm {name!r} too, with the same kernels and options.")
    prepare = cache(prepare)

    def for_emu(name: str) -> SmallProblem:
        size = sum(size for _, size in {place(x) for y in small_arms[name] for x in y.arrays})
        if small is None and size > _MOST_EMULATED_BYTES:
            raise UncheckedError(
                f"Its arrays have over {_MOST_EMULATED_BYTES >> 20} MiB. Pass a problem for emu as `small`."
            )
        return SmallProblem(small_arms[name], small_output, prepare)

    return run(lambda gpu: [SweepCase("", listed, output, reference, for_emu, tolerance)], options)


def _problem(
    arms: Arms, output: AnyArray, expected: Expected
) -> tuple[dict[str, list[Launch]], AnyArray, Callable[[], AnyArray]]:
    if not isinstance(arms, Mapping) or not arms:
        raise EmuError(
            "`arms` must map names to launches, the control first: {'old': Launch(...)}."
        )
    output = as_numpy("output", output, in_place=True)
    if not callable(expected):
        expected = as_ndarray("expected", expected)
    listed = {str(name): _as_launches(name, arm, output) for name, arm in arms.items()}
    spans = sorted({place(x) for arm in listed.values() for launch in arm for x in launch.arrays})
    if any(start + size > later for (start, size), (later, _) in pairwise(spans)):
        raise EmuError("Two of the arrays overlap in part. Pass the whole array, or a copy.")
    if not callable(expected) and np.shape(expected) != output.shape:
        raise EmuError(f"expected has shape {np.shape(expected)}, but output has {output.shape}.")
    return listed, output, expected if callable(expected) else lambda: expected


def run(build: Callable[[Gpu], list[SweepCase]], keywords: Mapping[str, Any]) -> Sweep:
    """Sweeps the cases that `build` makes for the GPU."""
    for name in keywords.keys() - (known := Options.__annotations__.keys()):
        raise EmuError(f"A sweep has no option {shorten(name)!r}.{nearest(name, known)}")
    options = Options(**keywords)
    with ExitStack() as stack:
        device, gpu, absence = _choose_device(options, stack)
        try:
            cases = build(gpu)
        except MemoryError as error:
            raise EmuError(
                f"The arrays do not fit in memory ({error}). Use smaller sizes."
            ) from None
        names = [name for case in cases for name in case.arms]
        if isinstance(options.dial, str) and options.dial not in names:
            hint = nearest(options.dial, names)
            raise EmuError(f"No arm is named {shorten(options.dial)!r}.{hint} Dial one of {names}.")
        result = Sweep(gpu.name, device.sm if device else gpu.sm, device.name if device else None)
        gate = None
        if device:
            result.l2 = options.l2.lower()
            gate = TemperatureGate(device.bus_id, options.temperature, options.wait)
            stack.enter_context(closing(gate))
        else:
            result.notes.append(
                f"Nothing was timed{'' if options.emulate else ' or checked'}. {absence}"
            )

        checkpoint = _checkpoint(options.save)

        def report(step: str) -> None:
            if checkpoint:
                replace(result, stopped=f"It had reached: {step}.").save(checkpoint)
            if options.progress:
                options.progress(step)

        settings = options.dial, options.rounds, options.emulate
        Runner(result, gpu, device, gate, *settings, report).run(cases)
        if options.save and checkpoint:
            _save(result, Path(options.save), checkpoint)
        return result


def _checkpoint(save: str | Path | None) -> Path | None:
    """Where unfinished results go, which must not replace those of an earlier sweep."""
    if save is None:
        return None
    return Path(f"{save}.partial" if Path(save).is_file() else save)


def _save(result: Sweep, path: Path, checkpoint: Path) -> None:
    if checkpoint == path:
        result.save(path)
    elif result.is_complete:
        result.save(path)
        checkpoint.unlink(missing_ok=True)
    else:
        result.notes.append(f"{path} is left as it was. These results are in {checkpoint}.")
        result.save(checkpoint)


def _choose_device(options: Options, stack: ExitStack) -> tuple[Device | None, Gpu, str]:
    """The device if it is to be used, the GPU to compile for, and otherwise why not."""
    named = None if options.gpu is None else find_gpu(options.gpu)
    if absence := why_no_gpu():
        return None, named or find_gpu(DEFAULT_GPU), absence
    device = stack.enter_context(Device(options.device))
    if named and named.sm != device.sm:
        return None, named, f"This computer's {device.name} is not sm_{named.sm}."
    return device, describe(device), ""


def _as_launches(name: object, arm: object, output: object) -> list[Launch]:
    launches: list[Any] = list(arm) if isinstance(arm, list | tuple) else [arm]
    if not launches or not all(isinstance(launch, Launch) for launch in launches):
        raise EmuError(f"The arm {name!r} must be a Launch, or a list of them.")
    places = [place(array) for launch in launches for array in launch.arrays]
    if not (isinstance(output, np.ndarray) and output.flags.forc and place(output) in places):
        raise EmuError(f"output is not an argument of the arm {name!r}. Pass the array it writes.")
    return launches
