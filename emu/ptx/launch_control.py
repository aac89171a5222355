"""Cluster launch control. A response has the x, y and z of a cluster's first block, and then 1 or 0."""

from collections.abc import Sequence
from functools import cache

from emu.jit.vector import I64, U32, Vec, where
from emu.ptx import bulk, mbarrier
from emu.ptx.operands import Decoder
from emu.simt.instruction import Access, MachineInstruction
from emu.simt.memory import transfers
from emu.simt.operands import BoundOperand, constant
from emu.simt.operation import Opcode
from emu.simt.steps import Frame, Handler
from emu.simt.workgroup import GridState

BATCH = 3  # Clusters that start together, of which the first may cancel the others.
_RESPONSE = Access("lds", "write", 16)


def decode(decoder: Decoder) -> None:
    q = decoder.qualifiers
    q.need("b128")
    decoder.require_operands(2)
    (_try_cancel if q.need("try_cancel query_cancel") == "try_cancel" else _query)(decoder)


def _try_cancel(decoder: Decoder) -> None:
    q, decoded = decoder.qualifiers, decoder.decoded
    q.need_each("async", mbarrier.COMPLETES)
    q.take("shared::cta")
    mask = decoder.fixed("all_ranks") if q.take("multicast::cluster::all") else None
    response = decoder.staging("u32x4")
    step = _cancel(response, tuple(decoder.fixed(f"%cluster_nctaid.{x}") for x in "xyz"))
    decoder.before.append(MachineInstruction("", writes=[response], steps=[step]))
    target, barrier = (bulk.signal(decoder, text, mask) for text in decoder.texts)
    decoded.reads.append(response)
    decoded.accesses, decoded.effects = [_RESPONSE], bulk.COUNTED
    decoded.locate.append(bulk.locate_in_receivers(_RESPONSE, target))
    decoded.steps.append(transfers.store(_RESPONSE, response, None))
    bulk.complete(decoder, barrier, bulk.count_bytes(constant(_RESPONSE.size), True))


@Handler
def _cancel(frame: Frame, response: BoundOperand, sides: Sequence[BoundOperand]) -> None:
    bulk.require_one_lane(frame)
    workgroup, ids = frame.workgroup, list[Vec]()
    number = workgroup.following
    exists = number < workgroup.batch_end
    workgroup.following = number + exists.to(I64)
    for axis, side in enumerate(sides):
        size = GridState(workgroup.grid).sizes.word(axis)
        ids.append(where(exists, (number % size).to(U32) * side.read(frame), 0))
        number //= size
    response.write(frame, [*ids, exists.to(U32)], None)


def _query(decoder: Decoder) -> None:
    q, (result, response) = decoder.qualifiers, decoder.texts
    what = q.need("is_canceled get_first_ctaid " + " ".join(f"get_first_ctaid::{x}" for x in "xyz"))
    q.need("pred" if what == "is_canceled" else "b32")
    source = decoder.source(response, "u32x4")
    if what == "get_first_ctaid":
        q.need("v4")
        results = [decoder.result(x, "u32") for x in decoder.vector(result, 4)]
        decoder.copy(decoder.decoded, results, [source])
    else:
        type = "mask" if what == "is_canceled" else "u32"
        opcode = _word("xyzd".index(what[-1]), type)
        decoder.operation(decoder.decoded, opcode, [decoder.result(result, type)], [source])


@cache
def _word(number: int, type: str) -> Opcode:
    def semantics(words: list[Vec]) -> Vec:
        return words[number] != 0 if type == "mask" else words[number]

    return Opcode(f"query_cancel {number}", f"{type} = u32x4", semantics)
