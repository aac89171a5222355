"""Counts, for each instruction: its lanes, its passes over LDS, its sectors and its matrix operations.

Most instructions repeat one pattern of addresses, moved along. So each keeps its last pattern, with what
that came to, and only a new one is counted lane by lane. `views/banks.py` draws the same rule.
"""

from collections.abc import Iterator

import numpy as np

from emu.isa.banks import ACCESS_KINDS, WORD, BankRule, bank_facts, bank_rule
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer, Variable, constant_table, stack
from emu.jit.struct import Array, Integer, Struct
from emu.jit.vector import (
    I64,
    U8,
    U32,
    U64,
    Vec,
    constants,
    intrinsic,
    maximum,
    minimum,
    trailing_zeros,
    where,
)
from emu.simt.cfg import Node
from emu.simt.instruction import ARRIVAL, Access
from emu.simt.matrix import MatrixCall
from emu.simt.memory.regions import holds_arguments
from emu.simt.memory.slots import Slot
from emu.simt.operands import BoundOperand
from emu.simt.passes import AnalysisPass, ArenaLayout
from emu.simt.program import KernelProgram
from emu.simt.steps import Frame, Handler, Immediate, Step

COUNTS = (
    "lanes",
    "lds_bytes",
    "lds_passes",
    "bank_conflicts",
    "global_bytes",
    "sectors",
    "matrix_operations",
)
WORST = "worst"  # The result that marks where each `WorstAccess` starts.
_MOST_LANES, _MOST_KEYS, _SEARCHED = 64, 256, 8


class WorstAccess(Struct):
    """An instruction's first access with the most conflicts, among the counters of one arena."""

    worst = Integer()  # One more than its conflicts.
    workgroup = Integer()
    kind = Integer()
    size = Integer()
    addresses = Array(_MOST_LANES // 2)  # 32 bits for each lane, all set if it takes no part.


class _LdsCounts(Struct):
    lds_bytes = Integer()
    lds_passes = Integer()
    bank_conflicts = Integer()
    last = Array(3)  # What `pattern` adds to those.
    pattern = Array(_MOST_LANES)


class _GlobalCounts(Struct):
    global_bytes = Integer()
    sectors = Integer()
    last = Array(2)
    pattern = Array(_MOST_LANES)


class Profiler(AnalysisPass):
    def __init__(self, program: KernelProgram, layout: ArenaLayout) -> None:
        self._file, self._layout = program.registers, layout
        self._lanes: int | None = None  # The counter that holds while no lane joins or leaves.

    def enter_block(self) -> None:
        self._lanes = None

    def before(self, node: Node) -> Iterator[Step]:
        instruction, layout = node.instruction, self._layout
        if instruction.name and instruction.predicate:
            yield _count_lanes(Immediate(layout.counter("lanes", [node])), instruction.predicate)
        elif instruction.name and self._lanes is None:
            self._lanes = layout.counter("lanes", [node])
            yield _count_lanes(Immediate(self._lanes), None)
        elif instruction.name and self._lanes is not None:
            layout.results["lanes"].append((node.index, self._lanes))
        written = (x.registers for x in instruction.writes if x.registers)
        if (instruction.control and not instruction.predicate) or any(
            x.overlaps(self._file.active) for x in written
        ):
            self._lanes = None

    def located(self, node: Node) -> Iterator[Step]:
        instruction, target = node.instruction, self._file.target
        # A matrix unit fetches its own operands, and how often a barrier is polled is emu's choice.
        if not instruction.name or instruction.reads_lds_late or instruction.awaits_in_lds:
            return
        for access in instruction.accesses:
            slot = Access("global", "read", 0, access.slot, scalar=access.scalar)
            if access.space != "lds":
                counts = self._reserve(node, _GlobalCounts)
                yield _count_sectors(slot, bank_facts(target)["sector"], counts)
            if access.may_be_lds and not (instruction.arrives_in_lds and access == ARRIVAL):
                kind: str = access.kind
                if access.matrix_rows:
                    kind = "ldmatrix" if kind == "read" else "stmatrix"
                # A bulk copy has no lanes: those in its slot are only emu's pieces of it.
                rule = None if instruction.repeats else bank_rule(target, kind, access.size)
                records = (self._reserve(node, x) for x in (_LdsCounts, WorstAccess))
                facts = Immediate(ACCESS_KINDS.index(kind)), Immediate(access.size)
                yield _count_passes(slot, rule, *records, *facts)

    def after(self, node: Node) -> Iterator[Step]:
        if count := node.instruction.count_operations:
            yield count(Immediate(self._layout.counter("matrix_operations", [node])))
        for call in node.instruction.steps:
            if isinstance(call, MatrixCall) and not call.is_dot:
                b, d = (call.tile("auto").operands[role].offsets for role in "bd")
                counter = self._layout.counter("matrix_operations", [node])
                yield _add(Immediate(counter), Immediate(2 * d[0].size * b.shape[-2]))

    def _reserve(self, node: Node, record: type[Struct]) -> Immediate:
        """The offset of a new record among the counters. Its members that have a result's name are those."""
        first = self._layout.counters
        self._layout.counters += record.nbytes // 8
        for name in record.offsets.keys() & {*COUNTS, WORST}:
            self._layout.results[name].append((node.index, first + record.offsets[name] // 8))
        return Immediate(8 * first)


@Handler
def _add(frame: Frame, counter: Vec, amount: Vec) -> None:
    frame.workgroup.count(counter, amount)


@Handler
def _count_lanes(frame: Frame, counter: Vec, predicate: BoundOperand | None) -> None:
    mask = frame.active_mask & predicate.read(frame).packed if predicate else frame.active_mask
    frame.workgroup.count(counter, intrinsic("ctpop", mask).to(I64))


@Handler
def _count_passes(
    frame: Frame,
    access: Access,
    rule: BankRule | None,
    counts_at: Vec,
    worst_at: Vec,
    kind: Vec,
    size: Vec,
) -> None:
    workgroup, slot = frame.workgroup, Slot(frame, access)
    counts = _LdsCounts(workgroup.counters + counts_at)
    pointers = slot.pointers.load(U64, slot.lanes)
    # The LDS of a cluster's workgroups lies before their waves.
    in_lds = pointers - workgroup.pointer.address.view(U64) < workgroup.first_wave.view(U64)
    offsets = (pointers - frame.header.lds.address.view(U64)) & (2**24 - 1)
    pieces = _Pieces(offsets, where(in_lds, slot.lengths, 0))
    for _ in pieces.if_new(counts.pattern, WORD):
        passes, conflicts = _passes(pieces, rule) if rule else (I64(0), I64(0))
        for number, count in enumerate(results := [pieces.total_length(), passes, conflicts]):
            counts.last.set_word(number, count)
        worst = WorstAccess(workgroup.counters + worst_at)
        with when((passes > 0) & (conflicts >= worst.worst)):
            worst.worst, worst.workgroup = conflicts + 1, workgroup.number
            worst.kind, worst.size = kind, size
            worst.addresses.store(where(pieces.live, offsets.to(U32), 2**32 - 1))
    for number in range(len(results)):
        counts.pointer.set_word(number, counts.pointer.word(number) + counts.last.word(number))


def _passes(pieces: "_Pieces", rule: BankRule) -> tuple[Vec, Vec]:
    """All of them, and those beyond one for each phase."""
    order, together = constant_table(np.array(rule.phases, np.int64)), I64(len(rule.phases[0]))
    if rule.pairs:
        together = where(pieces.are_paired(1) | pieces.are_paired(2), 2 * together, together)
    passes, conflicts, heights = Variable(I64(0)), Variable(I64(0)), stack(rule.banks)
    for first in loop(pieces.lanes, step=together):
        words, tallest = _KeySet(), Variable(I64(0))
        heights.store(U8(0, rule.banks))
        for position in loop(first + together, first):
            for word, _ in pieces.units(order.word(position), WORD):
                _, is_new = words.add(word)
                height = heights + word % rule.banks
                height.store(height.load(U8) + (is_new.to(U8) if rule.broadcasts else 1))
                tallest.value = maximum(tallest.value, height.load(U8).to(I64))
        passes.value += tallest.value
        conflicts.value += maximum(tallest.value - 1, 0)
    return passes.value, conflicts.value


@Handler
def _count_sectors(frame: Frame, access: Access, sector: int, counts_at: Vec) -> None:
    workgroup, slot = frame.workgroup, Slot(frame, access)
    counts = _GlobalCounts(workgroup.counters + counts_at)
    addresses, pointers = (x.load(U64, slot.lanes) for x in (slot.addresses, slot.pointers))
    arena = workgroup.wave(workgroup.wave_count).pointer.address - workgroup.pointer.address
    on_chip = pointers - workgroup.pointer.address.view(U64) < arena.view(U64)
    pieces = _Pieces(addresses, where(on_chip | holds_arguments(addresses), 0, slot.lengths))
    for _ in pieces.if_new(counts.pattern, sector):
        sectors, masks, used = _KeySet(), stack(8 * _MOST_KEYS), Variable(I64(0))
        for lane in loop(pieces.lanes):
            for touched, mask in pieces.units(lane, sector):
                place, is_new = sectors.add(touched)
                before = where(is_new, I64(0), masks.word(place))
                masks.set_word(place, before | mask)
                used.value += intrinsic("ctpop", mask & ~before)
        counts.last.set_word(0, used.value)
        counts.last.set_word(1, sectors.count.value)
    for number in range(2):
        counts.pointer.set_word(number, counts.pointer.word(number) + counts.last.word(number))


class _Pieces:
    """Each lane's bytes. A lane of length 0 takes no part."""

    def __init__(self, addresses: Vec, lengths: Vec) -> None:
        self._addresses, self._lengths = addresses, lengths.to(U64)
        self.lanes, self.live = addresses.lanes, lengths != 0

    def if_new(self, last: Pointer, unit: int) -> Iterator[None]:
        """Emits the loop's body for when these are not the `last` ones, moved by whole units."""
        first = self._addresses
        if self.lanes > 1:
            first = first.at(trailing_zeros(self.live.packed) & (self.lanes - 1))
        distances = self._addresses - (first & -unit)
        pattern = where(self.live, (distances << 8) | self._lengths, 0)
        with when((pattern != last.load(U64, self.lanes)).any()):
            last.store(pattern)
            self._table = stack(16 * self.lanes)
            self._table.store(self._addresses)
            (self._table + 8 * self.lanes).store(self._lengths)
            yield

    def total_length(self) -> Vec:
        total = Variable(I64(0))
        for lane in loop(self.lanes):
            total.value += self._table.word(self.lanes + lane)
        return total.value

    def are_paired(self, distance: int) -> Vec:
        others = [lane ^ distance for lane in range(self.lanes)]
        differ = self._addresses != self._addresses.shuffle(others)
        return ~(self.live & self.live.shuffle(others) & differ).any()

    def units(self, lane: Vec, unit: int) -> Iterator[tuple[Vec, Vec]]:
        """The number of each word or sector that the lane touches, with a bit for each of its bytes."""
        start, length = self._table.word(lane), self._table.word(self.lanes + lane)
        for first in loop(where(length == 0, I64(0), start + length), start & -unit, unit):
            low, high = maximum(start - first, 0), minimum(start + length - first, unit)
            ones = U64(2**64 - 1) >> (64 - (high - low)).view(U64)
            yield first // unit, ones.view(I64) << low


class _KeySet:
    def __init__(self) -> None:
        self._keys, self.count = stack(8 * (_MOST_KEYS + _SEARCHED)), Variable(I64(0))

    def add(self, key: Vec) -> tuple[Vec, Vec]:
        """Its place, and whether it is new."""
        count = self.count.value
        place = Variable(count)
        for first in loop(count, step=_SEARCHED, unless=lambda: place.value < count):
            keys = (self._keys + first * 8).load(I64, _SEARCHED)
            places = first + constants(I64, range(_SEARCHED))
            found = (keys == key) & (places < count)
            place.value = where(found.any(), first + trailing_zeros(found.packed).to(I64), count)
        self._keys.set_word(place.value, key)
        self.count.value = maximum(count, place.value + 1)
        return place.value, place.value == count
