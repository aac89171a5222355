"""The kinds of memory instruction: how each is spelled, and which accesses it makes."""

import re
from typing import Any, Literal

from emu.amd import clusters
from emu.amd.alu.decode import staged
from emu.amd.instruction import AmdInstruction, require_no_more, require_operands
from emu.amd.memory import atomics, counters, lds_barriers, tensor
from emu.amd.memory.data import MemoryData, find_data
from emu.amd.memory.decoder import MemoryDecoder
from emu.amd.operands import DESTINATION, DecodeContext, operand_type
from emu.amd.waitcnt import flat_in_flight, in_flight
from emu.errors import EmuError
from emu.isa import specs
from emu.isa.syntax import Statement, take_flag
from emu.simt.instruction import ARRIVAL, END, Access
from emu.simt.memory.slots import resolve
from emu.simt.operands import MachineOperand
from emu.simt.steps import Immediate

_SCALAR = re.compile(r"s_(buffer_)?(load|store|atomic)_(\w+)")
_LDS = re.compile(r"ds_(read|load|write|store)(2st64|_2addr_stride64|2|_2addr|_addtid)?_(\w+)")
_EXCHANGE = re.compile(r"ds_(?:wr|store)xchg(2st64|_2addr_stride64|2|_2addr)_rtn_b(32|64)")
_VECTOR = re.compile(
    r"(global|flat|scratch|buffer)_(load|store|atomic)_(lds_|async_to_lds_|async_from_lds_)?(\w+)"
)
_MULTICAST = re.compile(r"cluster_load_(async_to_lds_)?(b(?:32|64|128|(?<=lds_b)8))")
_ARRIVALS = ("ds_atomic_barrier_arrive_rtn_b64", "ds_atomic_async_barrier_arrive_b64")
_COUNTERS = {"ds_append": 1, "ds_consume": -1}
_WIDE_SCOPES = (None, "scope_dev", "scope_sys")
_TENSOR = ("tensor_load_to_lds", "tensor_store_from_lds")


def decode(context: DecodeContext, statement: Statement) -> AmdInstruction | None:
    """None if it is no memory instruction that emu knows."""
    if not context.target.machine.kernels:
        return None
    name, lanes = statement.mnemonic, context.target.lanes
    decoder = MemoryDecoder(context, statement)
    if "tfe" in decoder.written:  # Its extra register would seem to be the fault.
        require_no_more(name, ["tfe"])
    if match := _SCALAR.fullmatch(name):
        if not _scalar(decoder, bool(match[1]), match[2], match[3]):
            return None
    elif (match := _LDS.fullmatch(name)) and (data := find_data(name, match[3], lanes)):
        _lds(decoder, match[1] in ("read", "load"), match[2] or "", data)
    elif match := _EXCHANGE.fullmatch(name):
        _exchange_pair(decoder, match[1], int(match[2]) // 8)
    elif name.startswith("ds_") and (atomic := atomics.find_atomic(name[3:])):
        _lds_atomic(decoder, *atomic)
    elif name in _COUNTERS:
        _count_lanes(decoder, _COUNTERS[name])
    elif name in _ARRIVALS:
        _arrive(decoder, returns=name == _ARRIVALS[0])
    elif (match := _MULTICAST.fullmatch(name)) and (data := find_data(name, match[2], lanes)):
        _multicast(decoder, bool(match[1]), data)
    elif name in _TENSOR:
        _tensor_copy(decoder, loads=name == _TENSOR[0])
    elif not (match := _VECTOR.fullmatch(name)):
        return None
    elif match[2] == "atomic" and (atomic := atomics.find_atomic(match[4])):
        _atomic(decoder, match[1], *atomic)
    elif match[2] == "atomic" or not (data := find_data(name, match[4], lanes)):
        return None
    elif take_flag(decoder.written, "lds") or match[3]:
        _copy(decoder, match[1], match[2] == "load", "async" in name, data)
    else:
        (_load if match[2] == "load" else _store)(decoder, match[1], data)
    decoder.decoded.coherence = _coherence(decoder)
    effects = flat_in_flight if decoder.decoded.accesses[0].space == "generic" else in_flight
    decoder.decoded.effects = effects(context.target, name, decoder.work)
    hints = specs.read("machines")["cache_hints"]
    require_no_more(name, [key for key in decoder.written if key not in hints])
    return decoder.decoded


def _coherence(decoder: MemoryDecoder) -> Literal["cached", "coherent", "local", "unmarked"]:
    written, access = decoder.written, decoder.decoded.accesses[0]
    if access.scalar and "glc" in written:
        return "coherent"
    if decoder.rules.coherent in written and written[decoder.rules.coherent] in _WIDE_SCOPES:
        return "coherent"
    if written.get("scope") == "scope_se" or ("sc0" in written and "nt" not in written):
        return "local"
    is_store = access.kind == "write" and access.space in ("global", "generic")
    return "unmarked" if is_store and decoder.rules.unmarked_stores else "cached"


def _scalar(decoder: MemoryDecoder, in_buffer: bool, verb: str, ending: str) -> bool:
    """Whether emu knows it. Only gfx9 has stores and atomics, which return in their data's registers."""
    target, name = decoder.context.target, decoder.statement.mnemonic
    atomic = atomics.find_atomic(ending) if verb == "atomic" else None
    data = MemoryData(f"b{atomic[1][-2:]}") if atomic else find_data(name, ending, 1, 64)
    if not data or (verb != "load" and (target.machine.major > 9 or data.size not in (4, 8, 16))):
        return False
    if verb == "atomic" and not (atomic and atomic[1][0] in "iu"):
        return False
    decoder.decoded.unit = decoder.work = "smem"
    require_operands(decoder.statement, 3, 2)
    text, base, index = [*decoder.texts, "0"][:3]
    use: Any = {"load": "read", "store": "write"}.get(verb, verb)
    access = Access("global", use, data.size, ragged=not atomic, scalar=True)
    within = decoder.scalar_address(index, "i32" if index[:1] in "-0123456789" else "u32")
    if in_buffer:
        decoder.in_scalar_buffer(access, decoder.scalar_address(base, "u32x4"), within)
    else:
        decoder.from_base(access, decoder.scalar_address(base, "u64"), within)
    if atomic:
        values = _atomic_data(decoder, text, access, atomic[2], None)
        decoder.update(access, *atomic[:2], values, values[0] if "glc" in decoder.written else None)
    elif verb == "store":
        decoder.store(access, decoder.data(text, data.words, None))
    else:
        decoder.load(access, data, decoder.target(data, text, "scalar"))
    return True


def _lds(decoder: MemoryDecoder, loads: bool, variant: str, data: MemoryData) -> None:
    decoder.decoded.unit = decoder.work = "lds"
    count, by_lane = 2 if "2" in variant else 1, variant == "_addtid"
    require_operands(decoder.statement, (2 if loads else 1 + count) - by_lane)
    at = "m0" if by_lane else decoder.texts[loads]
    base = (decoder.scalar_address if by_lane else decoder.vector_address)(at, "u32")
    may_be_equal = loads or len(set(decoder.texts[-count:])) == 1
    for slot, offset in enumerate(_offsets(decoder, variant, data.size, may_be_equal)):
        access = _access(decoder, "lds", loads, data)._replace(slot=slot)
        if by_lane:
            decoder.in_lds(access, base, offset, data.size, decoder.rules.addtid_m0)
        else:
            decoder.in_lds(access, base, offset)
        if not loads:
            decoder.store(access, decoder.data(decoder.texts[slot - count], data.part, 1 + slot))
        elif count == 1:
            decoder.load(access, data, decoder.target(data, decoder.texts[0]))
        else:
            both = decoder.target(MemoryData(f"b{16 * data.size}"), decoder.texts[0])
            words = data.words.length
            decoder.load(access, data, both.part(decoder.context.target, slot * words, words))


def _offsets(decoder: MemoryDecoder, variant: str, size: int, may_be_equal: bool) -> list[int]:
    if "2" not in variant:
        return [decoder.offset()]
    if size not in (4, 8):
        raise EmuError("Only 32-bit and 64-bit accesses have two addresses.")
    unit = size * (64 if variant.endswith("64") else 1)
    offsets = [unit * decoder.offset(f"offset{slot}") for slot in range(2)]
    if offsets[0] == offsets[1] and not may_be_equal:
        raise EmuError(
            "It stores two values at one address, and AMD's manuals disagree on which stays. "
            "Give it two different offsets."
        )
    return offsets


def _exchange_pair(decoder: MemoryDecoder, variant: str, size: int) -> None:
    decoder.decoded.unit = decoder.work = "lds"
    require_operands(decoder.statement, 4)
    target, words, type = decoder.context.target, size // 4, f"u{8 * size}"
    raw = operand_type(target, type)
    both = decoder.target(MemoryData(f"b{16 * size}"), decoder.texts[0])
    base = decoder.vector_address(decoder.texts[1], "u32")
    data = [decoder.data(text, raw, 1 + slot) for slot, text in enumerate(decoder.texts[2:])]
    data[1], moves = staged(target, data[1])  # The first result may overwrite it.
    decoder.decoded.steps += [x.step() for x in moves]
    for slot, offset in enumerate(_offsets(decoder, variant, size, may_be_equal=False)):
        access = Access("lds", "atomic", size, slot)
        result = both.part(target, slot * words, words).having(element=raw.element, length=1)
        decoder.in_lds(access, base, offset)
        decoder.update(access, "swap", type, [data[slot]], result)


def _lds_atomic(decoder: MemoryDecoder, update: str, type: str, count: int) -> None:
    decoder.decoded.unit = decoder.work = "lds"
    returns, access = "_rtn" in decoder.statement.mnemonic, _atomic_access("lds", type)
    require_operands(decoder.statement, returns + 1 + count)
    raw = operand_type(decoder.context.target, f"u{8 * access.size}")
    decoder.in_lds(access, decoder.vector_address(decoder.texts[returns], "u32"), decoder.offset())
    data = [decoder.data(text, raw, 1 + n) for n, text in enumerate(decoder.texts[-count:])]
    decoder.update(access, update, type, data, decoder.texts[0] if returns else None)


def _count_lanes(decoder: MemoryDecoder, sign: int) -> None:
    decoded, m0 = decoder.decoded, decoder.scalar_address("m0", "u32")
    require_operands(decoder.statement, 1)
    decoded.unit = decoder.work = "lds"
    decoder.in_lds(counters.COUNTER, m0, decoder.offset(), mask=0)
    decoded.accesses.append(counters.COUNTER)
    decoded.writes.append(result := decoder.target(MemoryData("b32"), decoder.texts[0]))
    decoded.steps.append(counters.count_lanes(sign, m0, result))


def _arrive(decoder: MemoryDecoder, returns: bool) -> None:
    """The one that returns nothing counts 1 for each lane, after the wave's earlier copies."""
    decoded, amount, result = decoder.decoded, None, None
    require_operands(decoder.statement, 3 if returns else 1)
    decoded.unit, decoder.work, decoded.arrives_in_lds = "lds", "lds" if returns else "async", True
    decoder.in_lds(ARRIVAL, decoder.vector_address(decoder.texts[returns], "u32"), decoder.offset())
    if returns:
        raw = operand_type(decoder.context.target, "u64")
        amount = decoder.data(decoder.texts[2], raw, 1)
        result = decoder.target(MemoryData("b64"), decoder.texts[0])
        decoded.writes.append(result := result.having(element=raw.element, length=1))
    decoded.accesses.append(ARRIVAL)
    decoded.steps.append(lds_barriers.arrive(amount, result))


def _multicast(decoder: MemoryDecoder, to_lds: bool, data: MemoryData) -> None:
    if to_lds:
        _copy(decoder, "global", loads=True, is_async=True, data=data)
    else:
        _load(decoder, "global", data)
    decoder.decoded.begin.append(clusters.require_receiver(decoder.scalar_address("m0", "u32")))


def _load(decoder: MemoryDecoder, family: str, data: MemoryData) -> None:
    decoder.work = "load"
    access = decoder.locate(family, _access(decoder, "global", True, data), decoder.texts[1:])
    decoder.load(access, data, decoder.target(data, decoder.texts[0]))


def _store(decoder: MemoryDecoder, family: str, data: MemoryData) -> None:
    decoder.work = "store"
    text, rest, position = _data_and_address(decoder, family, decoder.texts)
    access = decoder.locate(family, _access(decoder, "global", False, data), rest)
    decoder.store(access, decoder.data(text, data.part, position))


def _atomic(decoder: MemoryDecoder, family: str, update: str, type: str, count: int) -> None:
    """A buffer's returns in its own data's registers, and the others in a first operand."""
    flags, in_place = decoder.written, family == "buffer"
    returns = "glc" in flags or "sc0" in flags or "return" in (flags.get("th") or "")
    decoder.work = "load" if returns else "store"
    texts = decoder.texts[1:] if returns and not in_place else decoder.texts
    text, rest, position = _data_and_address(decoder, family, texts)
    access = decoder.locate(family, _atomic_access("global", type), rest)
    data = _atomic_data(decoder, text, access, count, position)
    result = data[0] if in_place else decoder.texts[0]
    decoder.update(access, update, type, data, result if returns else None)


def _atomic_data(
    decoder: MemoryDecoder, text: str, access: Access, count: int, position: int | None
) -> list[MachineOperand]:
    """So many values, which lie in one range of registers."""
    target = decoder.context.target
    words, raw = access.size // 4, operand_type(target, f"u{8 * access.size}").element
    whole = decoder.data(text, operand_type(target, f"u32x{words * count}"), position)
    return [
        whole.part(target, n * words, words).having(element=raw, length=1) for n in range(count)
    ]


def _copy(
    decoder: MemoryDecoder, family: str, loads: bool, is_async: bool, data: MemoryData
) -> None:
    """Between global memory and LDS, without passing through registers."""
    if data.type[0] == "i" or data.half is not None or not (loads or is_async):
        raise EmuError("emu does not run this form between memory and LDS.")
    decoder.work, texts = "async" if is_async else "load", list(decoder.texts)
    size, offset = data.size if is_async else max(data.size, 4), decoder.offset(keep=True)
    lds = Access("lds", "write" if loads else "read", size, slot=1)
    if is_async:
        require_operands(decoder.statement, 3)
        text, position = (texts.pop(0), DESTINATION) if loads else (texts.pop(1), 1)
        decoder.in_lds(lds, decoder.vector_address(text, "u32", position), offset)
    else:
        m0, pitch = decoder.scalar_address("m0", "u32"), 16 if size > 4 else 4
        decoder.in_lds(lds, m0, offset, pitch, decoder.rules.copy_m0)
    vmem = _access(decoder, "global", loads, data)
    decoder.copy(decoder.locate(family, vmem, texts, lds if is_async else None), lds)


def _tensor_copy(decoder: MemoryDecoder, loads: bool) -> None:
    require_operands(decoder.statement, 2, 4)
    decoder.work, decoder.decoded.repeats = "tensor", True
    sizes = zip(decoder.texts, (4, 8, 4, 4), strict=False)
    groups = tuple(decoder.scalar_address(text, f"u32x{size}") for text, size in sizes)
    vmem = Access("global", "read" if loads else "write", tensor.PIECE, ragged=True)
    lds = Access("lds", "write" if loads else "read", tensor.PIECE, slot=1, ragged=True)
    decoder.decoded.begin.append(tensor.begin(groups, loads))
    decoder.decoded.locate += [tensor.next_pieces(vmem, lds, groups, Immediate(END)), resolve(vmem)]
    decoder.copy(vmem, lds)
    decoder.decoded.control.append(tensor.arrive(groups))
    decoder.decoded.arrives_in_lds = decoder.decoded.follows_copies = True


def _data_and_address(
    decoder: MemoryDecoder, family: str, texts: list[str]
) -> tuple[str, list[str], int]:
    """The data, the operands of the address, and the data's position for s_set_vgpr_msb."""
    if len(texts) < 2:
        raise EmuError(f"{decoder.statement.mnemonic} takes an address and data.")
    if family == "buffer":
        return texts[0], texts[1:], DESTINATION
    return texts[1], [texts[0], *texts[2:]], 1


def _access(
    decoder: MemoryDecoder, space: Literal["global", "lds"], loads: bool, data: MemoryData
) -> Access:
    every_lane = bool(data.transpose) and decoder.rules.transposes_fill
    return Access(space, "read" if loads else "write", data.size, every_lane=every_lane)


def _atomic_access(space: Literal["global", "lds"], type: str) -> Access:
    size = 8 if type.endswith("64") else 4
    return Access(space, "atomic", size, widened=size == 4 and space == "global")
