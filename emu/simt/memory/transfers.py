"""Moves data through a slot's pointers, whatever memory they point into.

Each lane's bytes pass through a row on the stack, so that memory is read and written in wide pieces.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emu.isa import specs
from emu.jit.flow import branches, loop
from emu.jit.memory import Pointer, stack
from emu.jit.vector import U8, U16, U32, Type, Vec, concatenate, constants, interleave
from emu.simt.instruction import Access
from emu.simt.memory.slots import Slot, taking_part
from emu.simt.numbers import ElementType, decode
from emu.simt.operands import BoundOperand
from emu.simt.steps import Frame, Handler

_GROUP = 16  # Lanes that are turned at a time.
_UNROLLED = 4
_PARTIAL_EXEC = "A transposing load needs all lanes active on this target, but EXEC has only some."


class _Rows(NamedTuple):
    start: Pointer
    pitch: int


@Handler
def load(
    frame: Frame,
    access: Access,
    data: BoundOperand,
    narrow: ElementType | None,
    transpose: str | None,
) -> None:
    """`narrow` is what memory holds, if that is less than a word."""
    rows, active = _fetch(frame, access), None if access.scalar else taking_part(frame, access)
    if transpose:
        if not access.every_lane:
            frame.fail_if((frame.active_mask != 0) & (~frame.active_mask != 0), _PARTIAL_EXEC)
        _transpose(frame, rows, transpose)
    if access.scalar:
        words = [(rows.start + at).load(U32) for at in range(0, access.size, 4)]
    else:
        count = data.form.registers(frame.lanes) if transpose else -(-access.size // 4)
        words = _columns(frame, rows)[:count]
    if narrow:
        data.write(frame, decode(words[0], narrow), active)
    else:
        data.write_words(frame, words, active)


@Handler
def store(frame: Frame, access: Access, data: BoundOperand, transpose: str | None) -> None:
    rows, words = _new_rows(frame, access), data.read_words(frame)
    words = [word >> data.form.shift for word in words]
    words = (words * 4)[: rows.pitch // 4]
    for number, word in enumerate(words if access.scalar else ()):
        (rows.start + 4 * number).store(word)
    for first in range(0, 0 if access.scalar else frame.lanes, _GROUP):
        columns = [word[first : first + _GROUP] for word in words]
        if len(columns) == 4:
            columns = [interleave(columns[half::2]) for half in range(2)]
        (rows.start + first * rows.pitch).store(interleave(columns))
    if transpose:
        _transpose(frame, rows, transpose)
    _put(frame, access, rows)


@Handler
def copy(frame: Frame, source: Access, target: Access) -> None:
    """What the source lacks of the target's size is zero."""
    _put(frame, target, _fetch(frame, source))


def _new_rows(frame: Frame, access: Access) -> _Rows:
    pitch = max(4, 1 << (access.size - 1).bit_length())
    return _Rows(stack(pitch * (1 if access.scalar else frame.lanes)), pitch)


def _fetch(frame: Frame, access: Access) -> _Rows:
    slot, rows = Slot(frame, access), _new_rows(frame, access)
    for lane, whole in _each_lane(slot, access):
        row, source = rows.start + lane * rows.pitch, slot.pointers.pointer(lane)
        if whole:
            value = source.load(*_unit(access.size))
            row.store(value.to(U32))
        else:
            row.store(U8(0, rows.pitch))
            row.copy_from(source, slot.length(lane))
    return rows


def _put(frame: Frame, access: Access, rows: _Rows) -> None:
    slot = Slot(frame, access)
    for lane, whole in _each_lane(slot, access):
        row, target = rows.start + lane * rows.pitch, slot.pointers.pointer(lane)
        if whole:
            target.store(row.load(*_unit(access.size)))
        else:
            target.copy_from(row, slot.length(lane))


def _unit(size: int) -> tuple[Type, int]:
    return (Type("u", 8 * size), 1) if size < 4 else (U32, size // 4)


def _each_lane(slot: Slot, access: Access) -> Iterator[tuple[Vec, bool]]:
    """The lanes in order, and whether all have their whole size, or none of it."""
    lengths = slot.lengths
    uneven = ((lengths != 0) & (lengths != access.size)).any()
    for ragged in branches(uneven) if access.ragged else [False]:
        together = 1 if ragged or access.scalar else _UNROLLED
        for first in loop(slot.lanes, step=together):
            yield from ((first + lane, not ragged) for lane in range(together))


def _columns(frame: Frame, rows: _Rows) -> list[Vec]:
    """Each lane's first word, each lane's second, and so on."""
    groups = []
    for first in range(0, frame.lanes, _GROUP):
        parts = [(rows.start + first * rows.pitch).load(U32, _GROUP * rows.pitch // 4)]
        while parts[0].lanes > _GROUP:
            parts = [part[odd::2] for odd in range(2) for part in parts]
        groups.append(parts)
    return [concatenate(column) for column in zip(*groups, strict=True)]


def _transpose(frame: Frame, rows: _Rows, name: str) -> None:
    rule = specs.read("machines")["transposes"].get(name) or specs.read("ptx")["transposes"][name]
    if bits := rule.get("packed_bits"):
        byte, shift = np.divmod(np.arange(rows.pitch) * bits, 8)
        for lane in loop(frame.lanes):
            packed = (row := rows.start + lane * rows.pitch).load(U8, rows.pitch)
            pairs = interleave([packed.shuffle(byte), packed.shuffle(byte + 1)]).view(U16)
            row.store(((pairs >> constants(U16, shift)) & ((1 << bits) - 1)).to(U8))
    count = 8 * rows.pitch // rule["bits"]
    names = dict(zip("le", np.indices((frame.lanes, count)), strict=True))
    source, within = (specs.evaluate(rule[key], names) for key in ("lane", "element"))
    # Most stay within a group of lanes, and a short shuffle compiles to better code.
    lanes = _GROUP if (source // _GROUP == names["l"] // _GROUP).all() else frame.lanes
    order = (source * count + within)[:lanes].flat
    for first in loop(frame.lanes, step=lanes):
        group = rows.start + first * rows.pitch
        if rule["bits"] == 4:
            pairs = group.load(U8, lanes * rows.pitch)
            nibbles = interleave([pairs & 15, pairs >> 4]).shuffle(order)
            group.store(nibbles[::2] | (nibbles[1::2] << 4))
        else:
            group.store(group.load(Type("u", rule["bits"]), lanes * count).shuffle(order))
