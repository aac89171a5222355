"""What must come before a use: wgmma.fence before a wgmma, and a barrier after mbarrier.init."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from emu.analysis.check import Check
from emu.analysis.lds_barriers import each_barrier
from emu.analysis.ordering import BARRIER_PLACES, own_clock
from emu.analysis.scoreboard import QueueState, Scoreboard, is_after, source_of
from emu.jit.flow import when
from emu.jit.struct import Integer, Struct
from emu.jit.vector import U8, U64, Vec
from emu.simt.arena import KernelWave
from emu.simt.cfg import Graph, Node
from emu.simt.liveness import each_register
from emu.simt.passes import ArenaLayout
from emu.simt.steps import Frame, Handler, Immediate, Step


class WgmmaFences(Check):
    """A warp has a word that its first fence sets. Then comes one for each product's registers, with one more
    than the index of a write to it since the last fence. ptxas removes moves, so they do not count."""

    name, rules = "waits", ("missing-wgmma-fence",)

    def __init__(self, graph: Graph, layout: ArenaLayout) -> None:
        products = [x.instruction for x in graph.nodes.values() if x.instruction.accumulates]
        self._words: dict[tuple[str, int], set[int]] = defaultdict(set)
        groups = dict.fromkeys(frozenset(each_register(x.writes + x.holds)) for x in products)
        self._numbers = {group: number for number, group in enumerate(groups, 1)}
        for group, number in self._numbers.items():
            for register in group:
                self._words[register].add(number)
        self._first, self._noted = layout.in_each_wave(8 * (1 + len(groups))), set[int]()

    def enter_block(self) -> None:
        self._noted = set()

    def after(self, node: Node) -> Iterator[Step]:
        instruction, first = node.instruction, Immediate(self._first)
        registers = each_register(instruction.writes)
        if instruction.prepares == "wgmma":
            self._noted = set()
            yield _fence(first, Immediate(8 * len(self._numbers)))
        elif instruction.accumulates:
            number = self._numbers[frozenset(registers | each_register(instruction.holds))]
            yield self.reporting(_require_fenced(first, Immediate(number)), _explain_product)
        elif not instruction.renames:
            words = {word for register in registers for word in self._words.get(register, ())}
            for word in sorted(words - self._noted):
                if not instruction.predicate:
                    self._noted.add(word)
                yield _note_write(first, Immediate(word), Immediate(node.index + 1))


def _explain_product(wave: KernelWave) -> str:
    if not (write := wave.details[0]):
        return "The warp has run no wgmma.fence yet. Put one before its first wgmma."
    return (
        f"No wgmma.fence has followed this write to its registers:\n  {wave.nodes[write - 1].source}\n"
        "  Put one between the two."
    )


@Handler
def _fence(frame: Frame, first: Vec, size: Vec) -> None:
    (frame.wave + first).set_word(0, 1)
    (frame.wave + first + 8).fill(U8(0), size)


@Handler
def _note_write(frame: Frame, first: Vec, number: Vec, index: Vec) -> None:
    (frame.wave + first).set_word(number, index)


@Handler
def _require_fenced(frame: Frame, first: Vec, number: Vec) -> None:
    words = frame.wave + first
    with when((words.word(0) == 0) | (words.word(number) != 0)):
        frame.report(words.word(number) * words.word(0))


class _Setup(Struct):
    """The last mbarrier.init among the barriers that share a place."""

    barrier = Integer()
    wave = Integer()
    sequence = Integer()


class BarrierSetups(Check):
    name, rules = "races", ("mbarrier-init-race",)

    def __init__(self, layout: ArenaLayout, scoreboard: Scoreboard) -> None:
        size = _Setup.nbytes * BARRIER_PLACES * layout.shape.workgroups
        self._table, self._scoreboard = Immediate(layout.in_workgroup(size)), scoreboard

    def located(self, node: Node) -> Iterable[Step]:
        if node.instruction.prepares == "mbarrier":
            return [_note_setup(self._scoreboard.state, self._table, self._scoreboard.tag(node))]
        if node.instruction.arrives_in_lds or node.instruction.awaits_in_lds:
            return [self.reporting(_require_set_up(self._table), _explain_setup)]
        return ()


def _explain_setup(wave: KernelWave) -> str:
    byte, sequence, number, _ = wave.details
    return (
        f"It uses the mbarrier at {wave.name_of_lds(byte)}, which "
        f"{wave.name_of_wave(wave.run.waves(wave.arena)[number])} initialises here:\n"
        f"  {source_of(sequence, wave)}\n  This is a race: no barrier lies between the two. Put one there."
    )


def _setups(frame: Frame, table: Vec) -> Iterator[tuple[Vec, _Setup]]:
    for pointer, place in each_barrier(frame, U64(-1)):
        yield pointer, _Setup.row(frame.workgroup.shared + table, place)


@Handler
def _note_setup(frame: Frame, queues: QueueState, table: Vec, tag: Vec) -> None:
    for pointer, setup in _setups(frame, table):
        setup.barrier, setup.wave = pointer, frame.header.number
        setup.sequence = queues.sequence_number(frame.wave, tag)


@Handler
def _require_set_up(frame: Frame, table: Vec) -> None:
    for pointer, setup in _setups(frame, table):
        is_others = (setup.barrier == pointer) & (setup.wave != frame.header.number)
        with when(is_others & is_after(setup.sequence, own_clock(frame).of(setup.wave).done)):
            frame.report(pointer - frame.header.window.address, setup.sequence, setup.wave)
