"""Shared bytes that wgmma, tcgen05 or TMA reads, with no proxy fence since an ordinary write to them.

A fence covers the writes that its warp knows to be done, and the clocks pass that on to the reader. Each
16 bytes have a shadow of their last ordinary write: its group, and its place among a clock's `fenced`.
"""

from collections.abc import Iterable

from emu.analysis.check import Check
from emu.analysis.lds_log import LogEntry, lds_accesses
from emu.analysis.ordering import note_own_progress, own_clock
from emu.analysis.scoreboard import GROUP, QueueState, Scoreboard, issues, queue_of, source_of
from emu.jit.flow import loop, when
from emu.jit.memory import Variable
from emu.jit.vector import I64, U8, Vec, maximum, where
from emu.ptx.bulk import STORES
from emu.ptx.mbarrier import LOADS
from emu.ptx.tensor_memory import PIPELINE
from emu.ptx.wgmma import PRODUCTS
from emu.simt.arena import KernelWave
from emu.simt.cfg import Node
from emu.simt.instruction import Access
from emu.simt.passes import ArenaLayout
from emu.simt.steps import Frame, Handler, Step, lane_numbers
from emu.simt.sync import QUEUES, ProxyFence

_GRANULE = 16


def _uses_async_proxy(node: Node) -> bool:
    if any(x.queue == LOADS for x in issues(node)):  # st.async does not.
        return node.instruction.is_copy
    return any(x.queue in (PRODUCTS, PIPELINE, STORES) for x in issues(node))


class ProxyFences(Check):
    name, rules, yields = "waits", ("missing-proxy-fence",), True

    def __init__(self, layout: ArenaLayout, scoreboard: Scoreboard) -> None:
        self._shadow, self._scoreboard = layout.lds_shadow(), scoreboard

    def located(self, node: Node) -> Iterable[Step]:
        for access in () if node.instruction.arrives_in_lds else lds_accesses(node):
            if access.kind != "read":
                tag = None if _uses_async_proxy(node) else self._scoreboard.tag(node)
                yield _note_write(
                    self._scoreboard.state, access._replace(size=0), self._shadow, tag
                )
            elif _uses_async_proxy(node):
                yield self.reporting(_require_fenced(access, self._shadow), _explain)

    def after(self, node: Node) -> Iterable[Step]:
        return [_fence(self._scoreboard.state)] if ProxyFence() in node.instruction.effects else ()


def _explain(wave: KernelWave) -> str:
    byte, sequence, writer, _ = wave.details
    return (
        f"It reads {wave.name_of_lds(byte)} through the async proxy, but no proxy fence lies between it "
        f"and this write by {wave.name_of_wave(wave.run.waves(wave.arena)[writer])}:\n"
        f"  {source_of(sequence, wave)}\n  Put fence.proxy.async after the write and its wait, in the "
        "writer before their barrier or in the reader after it."
    )


@Handler
def _note_write(
    frame: Frame, queues: QueueState, access: Access, shadow: int, tag: Vec | None
) -> None:
    """With no tag the write needs no fence. The shadow's second word is its sequence number."""
    entry, words = LogEntry.of(frame, access), I64(0, 2)
    if tag is not None:
        sequence = queues.sequence_number(frame.wave, tag)
        place = frame.header.number * QUEUES + queue_of(sequence)
        words = where(lane_numbers(2) == 0, (sequence & -GROUP) + place, sequence)
    for lane, offset in entry.each_offset(frame):
        is_live = (entry.lengths + lane).load(U8) != 0
        (frame.header.window + shadow + (offset & -_GRANULE)).store(where(is_live, words, 0))


@Handler
def _require_fenced(frame: Frame, access: Access, shadow: int) -> None:
    entry, first = LogEntry.of(frame, access), frame.header.window + shadow
    fenced, least = own_clock(frame).fenced(frame.workgroup), Variable(I64(0))

    def lead(offset: Vec) -> Vec:
        last_write = (first + (offset & -_GRANULE)).word(0)
        return fenced.word(last_write & (GROUP - 1)) - last_write

    for _, offset in entry.each_offset(frame):
        least.value |= lead(offset)
    with when(least.value < 0):
        for _, offset in entry.each_offset(frame, unrolled=1):
            with when(lead(offset) < 0):
                sequence, last_write = ((first + (offset & -_GRANULE)).word(n) for n in (1, 0))
                frame.report(offset, sequence, (last_write & (GROUP - 1)) // QUEUES)


@Handler
def _fence(frame: Frame, queues: QueueState) -> None:
    clock, workgroup = note_own_progress(frame, queues), frame.workgroup
    for wave in loop(workgroup.wave_count):
        fenced = clock.fenced(workgroup) + wave * (8 * QUEUES)
        done = clock.of(wave).done.load(I64, QUEUES) + (GROUP - 1)
        fenced.store(maximum(fenced.load(I64, QUEUES), done))
