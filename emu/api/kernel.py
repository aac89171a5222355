"""Whole compiled kernels."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from emu import checks as plain
from emu.amd.abi import require_legal_sizes
from emu.amd.kernel import Program
from emu.amd.loader import triton
from emu.amd.loader.sources import assembly_of
from emu.amd.loader.walk import Line
from emu.analysis import chosen_checks, watchers_for
from emu.analysis.trace import Trace, find_lines
from emu.api.wave import Wave
from emu.errors import EmuError, shorten
from emu.isa.form import check_arithmetic
from emu.jit.mode import in_default_mode
from emu.matrix.path import scalar_forced
from emu.simt.arena import KernelWave
from emu.simt.arguments import Arguments
from emu.simt.executable import Linked
from emu.simt.launch import Launch
from emu.simt.passes import Layout
from emu.simt.state import M0, SCC, VCC
from emu.threads import cores

Size = int | Sequence[int]

BUDGET = 200_000_000


def load_kernel(path: Any, name: str | None = None, target: str | None = None) -> "Kernel":
    """Loads an AMD kernel from assembly, LLVM IR, a code object or a compiled Triton kernel.

    `path` may also be the text or the bytes themselves. `name` picks one of several kernels, and
    `target` is needed only where the input names none.
    """
    name, target = (
        x if x is None else plain.text(role, x)
        for role, x in (("The name", name), ("The target", target))
    )
    if triton.is_compiled(path):
        text, facts = triton.unpack(path)
        return Kernel(text, name, target, facts)
    return Kernel(assembly_of(path, target), name, target)


class Visit(NamedTuple):
    """A wave's registers, just before it ran a line."""

    line: int
    text: str
    wave: Wave
    vcc: int
    scc: int
    m0: int


class Kernel:
    """What `load_kernel` gives. `text` is the assembly that runs, whose lines errors count.

    `block` is the workgroup's size if the kernel fixes one, and otherwise None.
    """

    @in_default_mode
    def __init__(
        self,
        text: str,
        name: str | None = None,
        target: str | None = None,
        _triton: triton.TritonFacts | None = None,
    ) -> None:
        self._program = Program(text, name, target, _triton)
        self.text, self.name = text, self._program.name
        self.target, self.lanes = self._program.target.name, self._program.target.lanes
        self.block = self._program.metadata.block
        self._linked: dict[tuple[Any, ...], Linked] = {}

    def __repr__(self) -> str:
        return f"<Kernel {self.name} for {self._program.target}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.text, self.name, self.target, self._program.triton)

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
        _trace: Trace | None = None,
    ) -> Counter[str]:
        """Runs `grid` workgroups of `block` work-items, and counts how often each mnemonic ran.

        `args` holds numpy arrays or CPU tensors, which are written in place, numbers, None, and tuples
        for structs. `lds` is the dynamic LDS in bytes. `checks` is True, False or a set of names.
        `budget` is the most instructions that one workgroup may run. `reachable` holds further
        arrays, which the kernel finds through tables of their addresses.
        """
        grid, block = _sizes("grid", grid, 0), _sizes("block", block, 1)
        require_legal_sizes(self._program, grid, block)
        check_arithmetic(arithmetic)
        threads = cores() if threads is None else plain.whole_number("threads", threads, 1, 1024)
        lds = plain.whole_number("lds", lds, 0)
        budget = plain.whole_number("budget", budget, 1, 2**62)
        for role, values in (("args", args), ("reachable", reachable)):
            if not isinstance(values, list | tuple):
                raise EmuError(f"{role} must be a list or a tuple, not {type(values).__name__}.")
        arguments = Arguments(self._program, grid, block, args, lds, reachable)
        linked = self._link(
            _trace, arithmetic, chosen_checks(checks), math.prod(block) > self.lanes
        )
        return Launch(linked, arguments, grid, block, budget, _trace).run(threads)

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
    ) -> list[Visit]:
        """Launches as `launch` does with `options`, and gives one wave's first `most` visits to lines.

        `at` holds line numbers, or text that the lines contain. If the launch fails, the error has
        the visits so far as its `visits`.
        """
        sizes, place = _sizes("grid", grid, 0), _sizes("workgroup", workgroup, 0, padding=0)
        if any(index >= size for index, size in zip(place, sizes, strict=True)):
            raise EmuError(f"Workgroup {place} is outside the grid {sizes}.")
        last_wave = (math.prod(_sizes("block", block, 1)) - 1) // self.lanes
        number = place[0] + sizes[0] * (place[1] + sizes[1] * place[2])
        wave = plain.whole_number("wave", wave, 0, last_wave)
        most, visits = plain.whole_number("most", most, 1), list[Visit]()

        def observe(state: KernelWave, line: Line) -> None:
            if len(visits) < most:
                visits.append(_visit(state, line))

        trace = Trace(find_lines(self._program, at), number, wave, observe)
        try:
            self.launch(grid, block, args, **options, _trace=trace)
        except EmuError as error:
            error.visits = visits  # type: ignore[attr-defined]
            raise
        return visits

    def _link(
        self, trace: Trace | None, arithmetic: str, checks: frozenset[str], several_waves: bool
    ) -> Linked:
        key = arithmetic, scalar_forced.get(), checks, several_waves
        if not trace and key in self._linked:
            return self._linked[key]
        layout = Layout(self._program)
        watchers = watchers_for(checks, self._program, layout, several_waves)
        linked = Linked(self._program, layout, [trace, *watchers] if trace else watchers, *key[:2])
        return linked if trace else self._linked.setdefault(key, linked)


def _sizes(name: str, given: Any, least: int, padding: int = 1) -> tuple[int, ...]:
    sides = list(given) if np.iterable(given) else [given]
    if not 1 <= len(sides) <= 3:
        raise EmuError(
            f"The {name} is {shorten(repr(given))}. Pass 1 to 3 numbers, for x, y and z."
        )
    return tuple(
        plain.whole_number(f"A side of the {name}", side, least)
        for side in [*sides, padding, padding][:3]
    )


def _visit(state: KernelWave, line: Line) -> Visit:
    wave = Wave(state.target.name, state.target.lanes)
    wave.v[:], wave.a[:], wave.s[:] = state.v, state.a, state.s
    mask = (1 << wave.lanes) - 1
    wave.exec = int(state.exec[0]) & mask
    vcc, scc, m0 = state.scalars[VCC : VCC + 2].view("u8")[0], state.scalars[SCC], state.scalars[M0]
    return Visit(line.source.number, line.source.text, wave, int(vcc) & mask, int(scc), int(m0))
