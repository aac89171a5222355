"""A never-written register or byte whose value reaches a stored result, an address or a branch.

The workgroup's twin holds a shadow of every register, LDS byte and scratch byte.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from emu.amd.abi import Start
from emu.amd.kernel import Program
from emu.amd.loader.walk import Line
from emu.amd.matrix import MatrixCall
from emu.amd.operands import NAMED_REGISTERS
from emu.analysis import undefined_products
from emu.analysis.check import Check
from emu.analysis.origins import ORIGIN_STEP, Origins
from emu.analysis.shadows import shadow_of, shadowing
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer
from emu.jit.vector import U8, U32, U64, Vec, trailing_zeros, where
from emu.simt.instruction import Access, MachineInstruction
from emu.simt.memory.slots import Slot, follow_addresses
from emu.simt.numbers import element
from emu.simt.operands import BoundOperand
from emu.simt.operation import compute
from emu.simt.passes import ArenaLayout, Reset
from emu.simt.state import SCALARS, SINK, VECTORS, ZEROS, Header
from emu.simt.steps import Frame, Handler, Inner, Step

_CANCELLING = ("xor_b", "sub_u", "sub_nc_u", "sub_i", "sub_co_i")  # With equal sources they give 0.


class Undefined(Check):
    """A wave that runs ahead of a missing barrier finds LDS unwritten, so a race speaks first."""

    name, yields = "undefined", True

    def __init__(self, program: Program, layout: ArenaLayout) -> None:
        self._origins = Origins(program.target, layout)
        self._kept: list[object] = []  # What steps point to.
        layout.mirrored = True

    def mirror_resets(
        self, resets: Sequence[Reset], start: Start, waves: Sequence[int]
    ) -> Iterator[Reset]:
        yield from (reset._replace(source=255) for reset in resets)
        scalars = np.full(start.scalars.shape[1], 2**32 - 1, np.uint32)
        scalars[start.given] = 0
        for wave in waves:
            yield from (
                Reset(wave + SCALARS, scalars.nbytes, scalars),
                Reset(wave + VECTORS, start.v0[0].nbytes),
            )

    def before(self, line: Line) -> Iterable[Step]:
        decoded = line.decoded
        for operand in decoded.controls if not decoded.accesses else ():
            step = _require_decided(operand, decoded.flow == "branch")
            yield self.reporting(
                step, partial(self._origins.explain, "decides where it goes", [operand])
            )

    def replace_locating(self, line: Line, step: Step) -> Step:
        if step.handler is follow_addresses:
            return step
        accesses = tuple(x for x in step.shape if isinstance(x, Access))
        own = partial(self._origins.explain, "is part of its address", line.decoded.controls)
        return _locating.around(step, accesses).explained(
            lambda wave: (
                self.report(own(wave))
                if wave.details[3] == -1 or not step.explain
                else step.explain(wave)
            )
        )

    def located(self, line: Line) -> Iterable[Step]:
        decoded = line.decoded
        for access in decoded.accesses:
            if access.kind != "read" and access.space != "lds":
                data = decoded.data
                step = (
                    _require_stored(access, tuple(data))
                    if data
                    else _require_copied(*decoded.accesses)
                )
                yield self.reporting(
                    step, partial(self._origins.explain, "is stored to global memory", data)
                )

    def replace(self, line: Line, step: Step, product: MatrixCall | None) -> Sequence[Step]:
        decoded = line.decoded
        if decoded.unit == "control" and step.handler is not compute:
            return [step]
        origins = self._origins.step(line)
        if product:
            return [
                undefined_products.shadow_step(product, ORIGIN_STEP, self._kept),
                origins,
                step,
            ]
        space = "flat" if decoded.is_copy else next((x.space for x in decoded.accesses), "global")
        stores = bool(decoded.accesses) and not decoded.writes
        if space == "global" and stores:
            return [step]
        return [_following.around(step, space, stores), origins]

    def after(self, line: Line) -> Iterable[Step]:
        decoded, exec = line.decoded, NAMED_REGISTERS["exec"]
        if _cancels(decoded):
            yield _define(tuple(decoded.writes))
        for operand in decoded.writes:
            if operand.registers and operand.registers.overlaps(exec):
                bits = element(f"u{32 * operand.registers.length}")
                yield self.reporting(
                    _require_decided(operand.having(element=bits, length=1), False),
                    partial(self._origins.explain, "decides which lanes branch", [operand]),
                )


def _cancels(decoded: MachineInstruction) -> bool:
    if (
        not decoded.name[2:].startswith(_CANCELLING)
        or len(decoded.steps) > 1
        or "dpp" in decoded.traits
    ):
        return False
    return decoded.reads[0] == decoded.reads[1]


def _is_in_arena(frame: Frame, addresses: Vec) -> Vec:
    start, size = (frame.wave.word(at).view(U64) for at in (Header.GROUP, Header.MIRROR))
    return addresses.view(U64) - start < size


def _fail_in_first(frame: Frame, wrong: Vec) -> None:
    with when(wrong.any()):
        frame.fail(trailing_zeros(wrong.packed), 0, 0, -1)


@Handler
def _following(frame: Frame, inner: Inner, space: str, stores: bool) -> None:
    """Runs a step with its shadow. Unless it has met undefined bits, it skips the step after it."""
    twin, mirror = shadow_of(frame).wave, frame.wave.word(Header.MIRROR)

    def outside(pointer: Pointer, storing: bool) -> Pointer | None:
        if space != "flat":
            return pointer + mirror if space == "lds" else None
        spare = (twin + (SINK if storing else ZEROS)).address
        return Pointer.from_address(
            where(_is_in_arena(frame, pointer.address), pointer.address + mirror, spare)
        )

    with shadowing(frame.wave, twin, outside, of_loads=stores) as tainted:
        inner.emit(frame)
    with when(~tainted.value):
        frame.jump(frame.next + ORIGIN_STEP)


@Handler
def _locating(frame: Frame, inner: Inner, accesses: Sequence[Access]) -> None:
    twin = shadow_of(frame)
    frame.wave.set_word(Header.DETAILS + 3, 0)
    with shadowing(frame.wave, twin.wave, lambda pointer, storing: None):
        inner.emit(frame)
    for access in accesses:
        slot, shadow = Slot(frame, access), Slot(twin, access)
        places = (shadow.pointers if access.space == "lds" else shadow.addresses).load(
            U64, slot.lanes
        )
        _fail_in_first(frame, (shadow.lengths != 0) | (slot.lengths != 0) & (places != 0))


@Handler
def _require_decided(frame: Frame, operand: BoundOperand, by_any_bit: bool) -> None:
    """A test against zero is decided `by_any_bit` that is defined and set."""
    value, shadow = (operand.read(x).packed for x in (frame, shadow_of(frame)))
    _fail_in_first(frame, (shadow != 0) & (value & ~shadow == 0) if by_any_bit else shadow != 0)


@Handler
def _require_stored(frame: Frame, access: Access, data: Sequence[BoundOperand]) -> None:
    slot, wrong = Slot(frame, access), U32(0, frame.lanes)
    for operand in data:
        for number, shadow in enumerate(operand.read_words(shadow_of(frame))):
            bits = (1 << min(8 * access.size, 32)) - 1 << operand.field.shift
            wrong |= where(slot.lengths > 4 * number, shadow & bits, 0)
    _fail_in_first(frame, (wrong != 0) & ~_is_in_arena(frame, slot.pointers.load(U64, frame.lanes)))


@Handler
def _require_copied(frame: Frame, source: Access, target: Access) -> None:
    for lane in loop(frame.lanes):
        shadows = Slot(frame, source).pointers.pointer(lane) + frame.wave.word(Header.MIRROR)
        for byte in loop(Slot(frame, target).length(lane)):
            with when((shadows + byte).load(U8) != 0):
                frame.fail(lane)


@Handler
def _define(frame: Frame, results: Sequence[BoundOperand]) -> None:
    for result in results:
        result.write(shadow_of(frame), result.field.element.type(0), frame.active)
