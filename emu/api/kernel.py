"""Whole compiled kernels."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu import checks as plain
from emu.analysis.checks import (
    PROFILE,
    allowed_rules,
    checked_executable,
    chosen_checks,
    run_checked,
)
from emu.errors import EmuError, shorten
from emu.isa.form import check_arithmetic
from emu.jit.mode import in_default_mode
from emu.loading.kernel import load
from emu.loading.sources import assembly_of, folder_of
from emu.matrix.path import scalar_forced
from emu.simt.arena import KernelWave, arenas_for
from emu.simt.arguments import Arguments, LaunchMemory
from emu.simt.executable import Executable
from emu.simt.launch import LaunchOptions
from emu.simt.parameters import TritonFacts
from emu.simt.passes import RUNS, LaunchResults, LaunchShape
from emu.simt.program import KernelProgram
from emu.simt.workgroup import BUDGET
from emu.threads import cores

if TYPE_CHECKING:
    from emu.analysis.trace import Tracer
    from emu.api.profile import Profile
    from emu.api.wave import Wave
    from emu.simt.cfg import Node

Size = int | Sequence[int]


def load_kernel(path: Any, name: str | None = None, target: str | None = None) -> "Kernel":
    """Loads a kernel from PTX, LLVM IR, a compiled Triton kernel, or AMD's assembly or code object.

    Args:
        path: A file, the text or bytes themselves, or a kernel that Triton has compiled.
        name: Which kernel to load, if the input has several.
        target: The GPU to run it as, such as "gfx942" or "sm_90". It is needed only if the input
            names none.

    Raises:
        EmuError: The input cannot be read or compiled, the name or the target does not fit it, or
            the kernel has an instruction that emu does not model.
    """
    name, target = plain.optional_text("The name", name), plain.optional_text("The target", target)
    text, triton = assembly_of(path, target)
    return Kernel(text, name, target, triton, folder_of(path))


class Visit(NamedTuple):
    """An AMD wave's registers, just before it ran a line.

    Attributes:
        line: The line's number in `kernel.text`.
        text: The line itself.
        wave: A copy of the registers.
        vcc: The vector condition code.
        scc: The scalar condition code.
        m0: The register M0.
    """

    line: int
    text: str
    wave: "Wave"
    vcc: int
    scc: int
    m0: int


class WarpVisit(NamedTuple):
    """An NVIDIA warp's registers, just before it ran a line.

    Attributes:
        line: The line's number in `kernel.text`.
        text: The line itself.
        registers: Each register's value in every lane, by its name in PTX.
        active: Which lanes were active.
    """

    line: int
    text: str
    registers: dict[str, NDArray[Any]]
    active: NDArray[np.bool_]


class Kernel:
    """A loaded kernel. Get one from `emu.load_kernel`.

    Attributes:
        name: The kernel's name.
        target: The GPU that it runs as, such as "gfx942".
        lanes: The wave size.
        block: The workgroup's size if the kernel fixes one, and otherwise None.
        text: The assembly or PTX that runs. Line numbers in errors refer to this text.
    """

    @in_default_mode
    def __init__(
        self,
        text: str,
        name: str | None = None,
        target: str | None = None,
        _triton: TritonFacts | None = None,
        _includes: str = "",
    ) -> None:
        self._includes = _includes
        self._adopt(load(text, name, target, _triton, _includes))

    def _adopt(self, program: KernelProgram) -> None:
        self._program, self.text, self.name = program, program.text, program.name
        self.target, self.lanes = program.target.name, program.target.lanes
        self.block = program.block
        self._executables: dict[tuple[Any, ...], Executable] = {}

    def __repr__(self) -> str:
        return f"<Kernel {self.name} for {self._program.target}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.text, self.name, self.target, self._program.triton, self._includes)

    @in_default_mode
    def launch(
        self,
        grid: Size,
        block: Size,
        args: Sequence[Any],
        lds: int = 0,
        threads: int | None = None,
        arithmetic: str = "auto",
        checks: bool | Collection[str] = True,
        *,
        budget: int = BUDGET,
        reachable: Sequence[Any] = (),
        cluster: Size | None = None,
        allow: Collection[str] = (),
        keep_going: bool = False,
        _trace: "Tracer[Any] | None" = None,
        _profiled: list[LaunchResults] | None = None,
    ) -> Counter[str]:
        """Runs the kernel, and returns how often each mnemonic ran.

        Args:
            grid: The number of workgroups (blocks), as one to three sizes.
            block: The number of work-items (threads) in each, as one to three sizes.
            args: The kernel's arguments: numpy arrays or CPU tensors, which are written in place;
                numbers; None for a null pointer; and tuples for structs.
            lds: The bytes of dynamic LDS (shared memory).
            threads: The most CPU threads to use, by default one for each core.
            arithmetic: "auto", "hardware" or "fma", for matrix instructions.
            checks: True for all checks, False for none, or some of the names in `emu.CHECKS`.
            budget: The most instructions that one workgroup may run, which stops endless loops.
            reachable: Further arrays, which the kernel finds through tables of their addresses.
            cluster: The size of a cluster in workgroups, by default the one that the kernel
                declares.
            allow: The names of rules whose findings are not errors.
            keep_going: Whether to run on after a finding, so that the error lists them all.

        Raises:
            EmuError: The sizes or arguments do not fit the kernel, a check finds a fault, or the
                kernel goes out of bounds, traps, deadlocks or exceeds the budget.
        """
        grid, block = sides("grid", grid, 0), sides("block", block, 1)
        cluster = self._cluster(cluster)
        self._program.require_legal_sizes(grid, block, cluster)
        check_arithmetic(arithmetic)
        threads = cores() if threads is None else plain.whole_number("threads", threads, 1, 1024)
        lds = plain.whole_number("lds", lds, 0)
        budget = plain.whole_number("budget", budget, 1, 2**62)
        args, reachable = plain.sequence("args", args), plain.sequence("reachable", reachable)
        arguments = self._memory(grid, block, args, lds, reachable)
        allowed = allowed_rules(self._program, allow)
        keep_going = plain.flag("keep_going", keep_going)
        names = chosen_checks(checks)
        if _profiled is not None:
            names |= {PROFILE}
        shape = LaunchShape(-(-math.prod(block) // self.lanes), cluster)
        if shape.workgroup_waves * math.prod(grid) <= 1:
            names -= {"races"}
        key = names, arithmetic, scalar_forced.get(), shape
        if _trace:
            executable = checked_executable(self._program, *key, _trace)
        elif key in self._executables:
            executable = self._executables[key]
            executable.optimise()
        else:
            executable = self._executables[key] = checked_executable(self._program, *key)
        pool = arenas_for(executable, block, arguments.lds, arguments.preloaded)
        options = LaunchOptions(threads, budget, allowed, keep_going)
        results = run_checked(pool, arguments.regions, grid, options, names, _trace)
        if _profiled is not None:
            _profiled.append(results)
        return results.by_mnemonic(RUNS)

    def profile(
        self, grid: Size, block: Size, args: Sequence[Any], lds: int = 0, **options: Any
    ) -> "Profile":
        """Launches the kernel, and counts active lanes, memory traffic and products for each line.

        Args:
            grid: As for `launch`.
            block: As for `launch`.
            args: As for `launch`.
            lds: As for `launch`.
            **options: Other keywords of `launch`. The checks are off unless you pass `checks`.

        Raises:
            EmuError: As for `launch`.
        """
        from emu.api.profile import Profile

        results: list[LaunchResults] = []
        self.launch(grid, block, args, lds, **{"checks": False, **options}, _profiled=results)
        return Profile(self._program, *results)

    def trace(
        self,
        grid: Size,
        block: Size,
        args: Sequence[Any],
        at: int | str | Iterable[int | str],
        workgroup: Size = 0,
        wave: int = 0,
        most: int = 100,
        **options: Any,
    ) -> list[Any]:
        """Launches the kernel, and records one wave's registers each time it reaches certain lines.

        Args:
            grid: As for `launch`.
            block: As for `launch`.
            args: As for `launch`.
            at: One or more line numbers, or pieces of text that the lines contain.
            workgroup: The position in the grid of the workgroup to watch.
            wave: Which of its waves to watch.
            most: The most visits to record.
            **options: Other keywords of `launch`.

        Returns:
            A `Visit` for each time, or on NVIDIA a `WarpVisit`.

        Raises:
            EmuError: No line matches, the wave does not exist, or the launch fails. In the last
                case, the error's `visits` has the visits so far.
        """
        from emu.analysis.trace import Tracer, find_lines

        sizes, place = sides("grid", grid, 0), sides("workgroup", workgroup, 0, padding=0)
        if any(index >= size for index, size in zip(place, sizes, strict=True)):
            raise EmuError(f"Workgroup {place} is outside the grid {sizes}.")
        waves = -(-math.prod(sides("block", block, 1)) // self.lanes)
        wave = plain.whole_number("wave", wave, 0, waves - 1)
        most = plain.whole_number("most", most, 1)
        cluster = self._cluster(options.get("cluster"))
        outer, inner = np.divmod(place, cluster)
        number = int(np.ravel_multi_index(outer, -(-np.array(sizes) // cluster), order="F"))
        wave += waves * int(np.ravel_multi_index(inner, cluster, order="F"))
        tracer = Tracer(find_lines(self._program, at), number, wave, most, _visit)
        try:
            self.launch(grid, block, args, **options, _trace=tracer)
        except EmuError as error:
            error.visits = tracer.visits  # type: ignore[attr-defined]
            raise
        return tracer.visits

    def _memory(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        args: Sequence[Any],
        lds: int,
        reachable: Sequence[Any],
    ) -> LaunchMemory:
        arguments = Arguments(self._program, grid, block, args, lds, reachable)
        return LaunchMemory(arguments.regions, arguments.lds, arguments.preloaded)

    def _cluster(self, given: Size | None) -> tuple[int, ...]:
        return sides("cluster", (self._program.cluster or 1) if given is None else given, 1)


def sides(name: str, given: Any, least: int, padding: int = 1) -> tuple[int, ...]:
    numbers = list(given) if np.iterable(given) else [given]
    if not 1 <= len(numbers) <= 3:
        raise EmuError(
            f"The {name} is {shorten(repr(given))}. Pass 1 to 3 numbers, for x, y and z."
        )
    return tuple(
        plain.whole_number(f"A side of the {name}", side, least)
        for side in [*numbers, padding, padding][:3]
    )


def _visit(state: KernelWave, node: "Node") -> Visit | WarpVisit:
    from emu.api.wave import Wave
    from emu.ptx.registers import WarpRegisters, lanes_of

    if isinstance(file := state.registers, WarpRegisters):
        active = lanes_of(state[file.active])
        return WarpVisit(node.source.number, node.source.text, file.values(state), active)
    wave = Wave(state.target.name, state.target.lanes)
    wave.__setstate__((state.bytes[: state.registers.state_size], None))
    return Visit(node.source.number, node.source.text, wave, wave.vcc, wave.scc, wave.m0)
