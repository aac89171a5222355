"""One opcode on its operands, and the handler that runs it."""

from collections.abc import Sequence
from functools import cache, partial
from inspect import signature as signature_of
from typing import Any, NamedTuple

from emu.jit.vector import BOOL, Vec, constants, where
from emu.simt.float_mode import FloatMode, OutputRules
from emu.simt.operands import BoundOperand, MachineOperand
from emu.simt.steps import Frame, Handler, Step


class Opcode(NamedTuple):
    """A signature such as "u32 mask = u32 u32" gives the types of the results and then of the sources, in
    the order of assembly. A type is an element (`emu.simt.numbers`), or "f16x2" for a list of two.
    After it, `@name` names a register that assembly leaves out, and `@0` the first result's register.
    `?` marks a mask that assembly may leave out: a source is then the condition code, and a result is
    dropped. `!` marks the scalar operand of a vector opcode.

    `semantics` takes the sources and gives the results. Its keywords are the modifiers that it heeds,
    and `mode` if it needs a `FloatMode`. The engine heeds these traits, and a front end may add its own:

    every_lane      it writes inactive lanes too
    nearest, unknown_rounding         it ignores MODE's rounding, or refuses a direction
    flushes         its subnormal results are zeros in any MODE
    reads_subnormals, writes_subnormals     MODE does not flush its sources, or its result
    selects, quiets it treats signalling NaNs as MODE's IEEE bit says
    lane            it reads across lanes
    """

    name: str
    signature: str
    semantics: Any
    traits: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return self.name


class LaneShuffle(NamedTuple):
    """Each lane reads one source from another. `sources` has -1 for a lane with none, which reads 0 if
    `zero`, or else is not written."""

    sources: tuple[int, ...]
    written: tuple[bool, ...]
    zero: bool
    reads_inactive: bool
    operand: int  # The position of the source that moves.

    def move(self, words: Sequence[Vec], active: Vec) -> tuple[list[Vec], Vec]:
        """The moved words, and the lanes that are written."""
        lanes = [max(lane, 0) for lane in self.sources]
        valid = constants(BOOL, (lane >= 0 for lane in self.sources))
        if not self.reads_inactive:
            valid &= active.shuffle(lanes)
        moved = [where(valid, word.broadcast(active.lanes).shuffle(lanes), 0) for word in words]
        written = active & constants(BOOL, self.written)
        return moved, written if self.zero else written & valid


class SignaturePart(NamedTuple):
    """One word of a signature."""

    type: str
    implied: str
    optional: bool
    scalar: bool


class AluModifiers(NamedTuple):
    """The modifiers that belong to no operand. `keywords` go to the semantics."""

    keywords: tuple[tuple[str, int], ...] = ()
    output: OutputRules = OutputRules()
    shuffle: LaneShuffle | None = None


class Operation(NamedTuple):
    opcode: Opcode
    results: tuple[MachineOperand, ...]
    sources: tuple[MachineOperand, ...]
    alu_modifiers: AluModifiers = AluModifiers()

    def step(self) -> Step:
        return compute(self.opcode, self.results, self.sources, self.alu_modifiers)


@cache
def parameters(signature: str) -> tuple[list[SignaturePart], list[SignaturePart]]:
    def parameter(word: str) -> SignaturePart:
        type, _, implied = word.rstrip("?!").partition("@")
        return SignaturePart(type, implied, word[-1] == "?", word[-1] == "!")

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
    alu_modifiers: AluModifiers,
) -> None:
    by_lane = any(x.form.file == "vector" or x.form.element.name == "mask" for x in results)
    active = frame.active if by_lane and "every_lane" not in opcode.traits else None
    values: list[Vec | list[Vec]] = []
    codes: list[Vec] = []
    for source, parameter in zip(sources, parameters(opcode.signature)[1], strict=True):
        words = source.read_words(frame)
        if alu_modifiers.shuffle and alu_modifiers.shuffle.operand == len(values):
            words, active = alu_modifiers.shuffle.move(words, frame.active)
        if "selects" in opcode.traits and alu_modifiers.output.has_ieee_mode:
            codes += source.codes_in(words)
        each = source.read_each(frame, words)
        if (by_lane or "lane" in opcode.traits) and not parameter.scalar:
            each = [value.broadcast(frame.lanes) for value in each]
        values.append(each if "x" in parameter.type else each[0])
    mode = FloatMode(frame, results[0].form, opcode.traits, alu_modifiers.output, codes)
    keywords: dict[str, Any] = dict(alu_modifiers.keywords)
    if "mode" in signature_of(opcode.semantics).parameters:
        keywords["mode"] = mode
    outcome = opcode.semantics(*values, **keywords)
    for result, value in zip(results, outcome if len(results) > 1 else [outcome], strict=True):
        if result.form.element.format:
            each = value if isinstance(value, list) else [value]
            result.write_codes(frame, [mode.result_codes(x) for x in each], active)
        else:
            result.write(frame, value, active)
