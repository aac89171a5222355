"""A cluster's barrier, and the stores and reductions that count on another block's mbarrier."""

from emu.ptx import bulk, mbarrier, memory
from emu.ptx.operands import Decoder
from emu.ptx.registers import LANES
from emu.simt.barriers import state_of
from emu.simt.operands import constant
from emu.simt.steps import Frame, Handler
from emu.simt.sync import CLUSTER, Arrive, Wait


def barrier(decoder: Decoder) -> None:
    q, decoded = decoder.qualifiers, decoder.decoded
    decoder.require_operands(0)
    decoder.membermask = constant(2**LANES - 1)
    q.take("aligned")
    if q.need("arrive wait") == "wait":
        q.take("acquire")
        decoded.effects = (Wait(CLUSTER),)
        return
    q.take("release relaxed")
    decoded.begin.append(_require_first_arrival())
    decoded.effects = (Arrive(CLUSTER),)


@Handler
def _require_first_arrival(frame: Frame) -> None:
    has_arrived = frame.header.arrived_at_cluster == state_of(frame, CLUSTER).phase + 1
    why = "The warp has already arrived in this phase. Put barrier.cluster.wait between the two."
    frame.fail_if(has_arrived, why)


def store_or_reduce(decoder: Decoder) -> None:
    """With .async, each lane's bytes then count on an mbarrier."""
    q, barrier = decoder.qualifiers, ""
    if q.take("async") and not q.take("mmio") and q.take(mbarrier.COMPLETES):
        decoder.require_operands(3)
        barrier, decoder.texts = decoder.texts[2], decoder.texts[:2]
        if q.name == "st":
            q.take("cluster")
    (memory.load_or_store if q.name == "st" else memory.atomic)(decoder)
    if barrier:
        decoder.decoded.effects = bulk.COUNTED
        size = constant(decoder.decoded.accesses[0].size)
        bulk.complete(decoder, bulk.signal(decoder, barrier, None), bulk.count_bytes(size, False))
