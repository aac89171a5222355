"""One opcode on its operands, and the handler that runs it."""

from collections.abc import Sequence
from functools import cache, partial
from inspect import signature as signature_of
from typing import Any, NamedTuple

from emu.amd.alu.dpp import Dpp
from emu.amd.opcodes import Opcode
from emu.amd.operands import MachineOperand
from emu.jit.flow import when
from emu.jit.vector import U32, Vec
from emu.simt.float_mode import FloatMode, OutputRules
from emu.simt.operands import BoundOperand
from emu.simt.state import M0, MODE, ROUNDING, WaveState
from emu.simt.steps import Frame, Handler, Immediate, Step


class Parameter(NamedTuple):
    """One word of a signature."""

    type: str
    implied: str
    optional: bool
    scalar: bool


class Controls(NamedTuple):
    """The modifiers that belong to no operand. `keywords` go to the semantics."""

    keywords: tuple[tuple[str, int], ...] = ()
    output: OutputRules = OutputRules()
    dpp: Dpp | None = None


class Operation(NamedTuple):
    opcode: Opcode
    results: tuple[MachineOperand, ...]
    sources: tuple[MachineOperand, ...]
    controls: Controls = Controls()

    def step(self) -> Step:
        return compute(self.opcode, self.results, self.sources, self.controls)


@cache
def parameters(signature: str) -> tuple[list[Parameter], list[Parameter]]:
    def parameter(word: str) -> Parameter:
        type, _, implied = word.rstrip("?!").partition("@")
        return Parameter(type, implied, word[-1] == "?", word[-1] == "!")

    results, sources = ([*map(parameter, side.split())] for side in signature.split("="))
    return results, sources


def keywords_of(opcode: Opcode) -> dict[str, Any]:
    semantics = opcode.semantics.func if isinstance(opcode.semantics, partial) else opcode.semantics
    return getattr(semantics, "__kwdefaults__", None) or {}


@Handler
def compute(
    frame: Frame,
    opcode: Opcode,
    results: Sequence[BoundOperand],
    sources: Sequence[BoundOperand],
    controls: Controls,
) -> None:
    by_lane = any(x.field.file == "vector" or x.field.element.name == "mask" for x in results)
    active = frame.active if by_lane and "every_lane" not in opcode.traits else None
    values: list[Vec | list[Vec]] = []
    codes: list[Vec] = []
    for source, parameter in zip(sources, parameters(opcode.signature)[1], strict=True):
        words = source.read_words(frame)
        if controls.dpp and controls.dpp.operand == len(values):
            words, active = controls.dpp.move(words, frame.active)
        if "selects" in opcode.traits and controls.output.has_ieee_mode:
            codes += source.codes_in(words)
        each = source.read_each(frame, words)
        if (by_lane or "lane" in opcode.traits) and not parameter.scalar:
            each = [value.broadcast(frame.lanes) for value in each]
        values.append(each if "x" in parameter.type else each[0])
    mode = FloatMode(frame, results[0].field, opcode.traits, controls.output, codes)
    keywords: dict[str, Any] = dict(controls.keywords)
    if "mode" in signature_of(opcode.semantics).parameters:
        keywords["mode"] = mode
    outcome = opcode.semantics(*values, **keywords)
    for result, value in zip(results, outcome if len(results) > 1 else [outcome], strict=True):
        if result.field.element.format:
            each = value if isinstance(value, list) else [value]
            result.write_codes(frame, [mode.result_codes(x) for x in each], active)
        else:
            result.write(frame, value, active)


@Handler
def require_nearest(frame: Frame) -> None:
    with when((frame.scalar(MODE).load(U32) >> ROUNDING) & 15 != 0):
        frame.fail()


@Handler
def _limit_index(frame: Frame, mask: Vec, most: Vec) -> None:
    index = frame.scalar(M0).load(U32).to(mask.type) & mask
    with when(index > most):
        frame.fail(index)


def limit_index(most: int, mask: int) -> Step:
    """Stops the wave if M0, less what `mask` clears, would index past the registers."""

    def explain(state: WaveState) -> str:
        return (
            f"M0 adds {state.details[0]} to the register's number, but only {most} lie beyond it."
        )

    return _limit_index(Immediate(mask), Immediate(most)).explained(explain)
