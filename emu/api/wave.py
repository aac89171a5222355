"""Waves, and the programs that run on them."""

import warnings
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emu import checks
from emu.errors import EmuError, EmuWarning, shorten
from emu.isa.form import check_arithmetic
from emu.isa.listing import read_listing
from emu.isa.syntax import parse_registers
from emu.isa.targets import find_target
from emu.jit.mode import in_default_mode
from emu.matrix.casts import as_registers
from emu.matrix.path import scalar_forced
from emu.simt.single_wave import Executable
from emu.simt.state import WaveState

_MOST_LINES_SEEN = 4096


def assemble(text: str, target: str, lanes: int | None = None) -> "Program":
    """Checks and decodes matrix instructions, one to a line, as LLVM prints them."""
    return Program(text, target, lanes)


class Program:
    """Assembled instructions, for any wave of the same target and size."""

    @in_default_mode
    def __init__(self, text: str, target: str, lanes: int | None = None) -> None:
        self._target = find_target(target, lanes)
        self._lines = read_listing(checks.text("The assembly", text), self._target)
        self.text, self.target, self.lanes = text, self._target.name, self._target.lanes
        self._executables: dict[tuple[str, bool], Executable] = {}

    def __len__(self) -> int:
        return len(self._lines)

    def __repr__(self) -> str:
        return f"<Program of {len(self)} instructions for {self._target}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.text, self.target, self.lanes)

    def _executable(self, arithmetic: str, scalar: bool) -> Executable:
        if (arithmetic, scalar) not in self._executables:
            self._executables[arithmetic, scalar] = Executable(self._lines, arithmetic, scalar)
        return self._executables[arithmetic, scalar]


class Wave:
    """The registers of one wave. They start at zero, and EXEC at all ones."""

    __slots__ = ("_arithmetic", "_partial_exec", "_seen", "_state")

    def __init__(self, target: str, lanes: int | None = None, arithmetic: str = "auto") -> None:
        self._state = WaveState(find_target(target, lanes))
        self._partial_exec = False
        self.arithmetic = arithmetic

    def __repr__(self) -> str:
        return f"<Wave of {self._state.target}, {self.arithmetic} arithmetic>"

    def _repr_svg_(self) -> str:
        from emu.views.layouts import wave_picture

        return wave_picture(f"A wave of {self._state.target}", {"v": self.v, "a": self.a}, self.s)

    def __reduce__(self) -> tuple[Any, ...]:
        return Wave, (self.target, self.lanes, self.arithmetic), self._state.words.copy()

    def __setstate__(self, words: NDArray[np.uint32]) -> None:
        self._state.words[:] = words
        self.exec = self.exec

    def __getitem__(self, registers: str) -> NDArray[np.uint32]:
        """The writable registers that assembly would name so, such as "a[0:3]"."""
        found = parse_registers(
            "".join(shorten(checks.text("A wave's index", registers)).lower().split())
        )
        if found is None or found.rows.stop > len(getattr(self._state, found.file)):
            raise EmuError(
                f"{self.target} has no registers {shorten(registers)!r}. Write them as in 'v[4:7]'."
            )
        rows: NDArray[np.uint32] = getattr(self._state, found.file)[found.rows]
        return rows

    def __setitem__(self, registers: str, words: ArrayLike) -> None:
        rows, given = self[registers], as_registers(registers, words)
        if given.shape not in (rows.shape, rows.shape[1:], ()):
            raise EmuError(
                f"{registers} has shape {rows.shape}, but the array has shape {given.shape}. Name as "
                "many registers as the operand takes, on a wave of its size."
            )
        rows[...] = given

    @property
    def target(self) -> str:
        return self._state.target.name

    @property
    def lanes(self) -> int:
        return self._state.target.lanes

    @property
    def v(self) -> NDArray[np.uint32]:
        """The VGPRs, as a writable array [registers, lanes]."""
        return self._state.v[:]

    @property
    def a(self) -> NDArray[np.uint32]:
        """The AGPRs likewise. WMMA targets have none."""
        return self._state.a[:]

    @property
    def s(self) -> NDArray[np.uint32]:
        """The SGPRs, as a writable array."""
        return self._state.s[:]

    @property
    def exec(self) -> int:
        """The mask of active lanes. Matrix instructions use all lanes, and WMMA warns if it is partial."""
        return int(self._state.exec[0])

    @exec.setter
    def exec(self, mask: int) -> None:
        full = (1 << self.lanes) - 1
        self._state.exec[0] = checks.whole_number("EXEC", mask, 0, full)
        self._partial_exec = mask != full and self._state.target.registers.full_exec

    @property
    def arithmetic(self) -> str:
        """One of "auto", "hardware" and "fma"."""
        return self._arithmetic

    @arithmetic.setter
    def arithmetic(self, arithmetic: str) -> None:
        check_arithmetic(arithmetic)
        self._arithmetic = arithmetic
        self._seen = _lines_seen(self.target, self.lanes, arithmetic)

    def execute(self, text: str) -> None:
        """Assembles and runs a line, or several. Text seen before is not assembled again."""
        scalar = scalar_forced.get()
        seen = self._seen[scalar]
        executable = seen.get(text) if type(text) is str else None
        if executable is None:
            executable = Program(text, self.target, self.lanes)._executable(
                self._arithmetic, scalar
            )
            if len(seen) >= _MOST_LINES_SEEN:
                seen.clear()
            seen[text] = executable
        if self._partial_exec:
            self._warn_of_exec()
        executable.run_once(self._state)

    def run(self, program: Program, repeat: int = 1) -> None:
        """Runs a program `repeat` times, in a native loop.

        If an instruction fails it changes nothing, and those before it stand.
        """
        if not isinstance(program, Program):
            raise EmuError(
                f"run takes a Program, not {type(program).__name__}. Make one with emu.assemble, or "
                "pass text to execute."
            )
        own, other = self._state.target, program._target
        if own.family != other.family or own.lanes != other.lanes:
            raise EmuError(
                f"The program is for {other}, but the wave is {own}. Assemble it with "
                f"emu.assemble(text, {own.name!r}, lanes={own.lanes})."
            )
        repeat = checks.whole_number("repeat", repeat, 0)
        executable = program._executable(self._arithmetic, scalar_forced.get())
        if self._partial_exec:
            self._warn_of_exec()
        executable.run(self._state, repeat)

    def _warn_of_exec(self) -> None:
        warnings.warn(
            f"EXEC is {self.exec:#x}, but matrix instructions read and write all {self.lanes} lanes. "
            "Move them out of the divergent branch.",
            EmuWarning,
            stacklevel=3,
        )


@cache
def _lines_seen(target: str, lanes: int, arithmetic: str) -> tuple[dict[str, Executable], ...]:
    """What `execute` has linked, for the SIMD path and the scalar one. Like waves share it."""
    return {}, {}
