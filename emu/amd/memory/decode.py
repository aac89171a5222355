"""The kinds of memory instruction: how each is spelled, and which accesses it makes."""

import re
from typing import Literal

from emu.amd.memory import atomics, tensor
from emu.amd.memory.data import MemoryData, find_data
from emu.amd.memory.decoder import MemoryDecoder
from emu.amd.operands import DESTINATION, DecodeContext, kind
from emu.errors import EmuError
from emu.isa import specs
from emu.isa.syntax import Statement, take_flag
from emu.simt.instruction import END, Access, AmdInstruction, require_no_more, require_operands
from emu.simt.memory.slots import checked, resolve
from emu.simt.steps import Immediate

_SCALAR = re.compile(r"s_(buffer_)?load_(\w+)")
_LDS = re.compile(r"ds_(read|load|write|store)(2st64|_2addr_stride64|2|_2addr|_addtid)?_(\w+)")
_EXCHANGE = re.compile(r"ds_(?:wr|store)xchg(2st64|_2addr_stride64|2|_2addr)_rtn_b(32|64)")
_VECTOR = re.compile(
    r"(global|flat|scratch|buffer)_(load|store|atomic)_(lds_|async_to_lds_|async_from_lds_)?(\w+)"
)
_TENSOR = ("tensor_load_to_lds", "tensor_store_from_lds")


def decode(context: DecodeContext, statement: Statement) -> AmdInstruction | None:
    """None if it is no memory instruction that emu knows."""
    name, line, lanes = statement.mnemonic, MemoryDecoder(context, statement), context.target.lanes
    if (match := _SCALAR.fullmatch(name)) and (data := find_data(name, match[2], lanes, 64)):
        _scalar_load(line, data, in_buffer=bool(match[1]))
    elif (match := _LDS.fullmatch(name)) and (data := find_data(name, match[3], lanes)):
        _lds(line, match[1] in ("read", "load"), match[2] or "", data)
    elif match := _EXCHANGE.fullmatch(name):
        _exchange_pair(line, match[1], int(match[2]) // 8)
    elif name.startswith("ds_") and (atomic := atomics.find_atomic(name[3:])):
        _lds_atomic(line, *atomic)
    elif name in _TENSOR:
        _tensor_copy(line, loads=name == _TENSOR[0])
    elif not (match := _VECTOR.fullmatch(name)):
        return None
    elif match[2] == "atomic" and (atomic := atomics.find_atomic(match[4])):
        _atomic(line, match[1], *atomic)
    elif match[2] == "atomic" or not (data := find_data(name, match[4], lanes)):
        return None
    elif take_flag(line.written, "lds") or match[3]:
        _copy(line, match[1], match[2] == "load", "async" in name, data)
    else:
        (_load if match[2] == "load" else _store)(line, match[1], data)
    if line.decoded.event not in specs.read("waits")[context.target.machine.counters]["queues"]:
        raise EmuError(f"{context.target.name} has no {name}, nor a counter to wait for it with.")
    hints = specs.read("machines")["cache_hints"]
    require_no_more(name, {key: value for key, value in line.written.items() if key not in hints})
    return line.decoded


def _scalar_load(line: MemoryDecoder, data: MemoryData, in_buffer: bool) -> None:
    line.decoded.unit = line.decoded.event = "smem"
    require_operands(line.statement, 3, 2)
    target, base, index = [*line.texts, "0"][:3]
    access = Access("global", "read", data.size, ragged=True, scalar=True)
    within = line.scalar_address(index, "i32" if index[:1] in "-0123456789" else "u32")
    if in_buffer:
        line.in_scalar_buffer(access, line.scalar_address(base, "u32x4"), within)
    else:
        line.from_base(access, line.scalar_address(base, "u64"), within)
    line.load(access, data, line.target(data, target, "scalar"))


def _lds(line: MemoryDecoder, loads: bool, variant: str, data: MemoryData) -> None:
    line.decoded.unit = line.decoded.event = "lds"
    count, by_lane = 2 if "2" in variant else 1, variant == "_addtid"
    require_operands(line.statement, (2 if loads else 1 + count) - by_lane)
    at = "m0" if by_lane else line.texts[loads]
    base = (line.scalar_address if by_lane else line.vector_address)(at, "u32")
    may_be_equal = loads or len(set(line.texts[-count:])) == 1
    offsets = (
        _two_offsets(line, variant, data.size, may_be_equal) if count == 2 else [line.offset()]
    )
    for slot, offset in enumerate(offsets):
        access = _access(line, "lds", loads, data)._replace(slot=slot)
        if by_lane:
            line.in_lds(access, base, offset, data.size, line.rules.addtid_m0)
        else:
            line.in_lds(access, base, offset)
        if not loads:
            line.store(access, line.data(line.texts[slot - count], data.field, 1 + slot))
        elif count == 1:
            line.load(access, data, line.target(data, line.texts[0]))
        else:
            both, words = (
                line.target(MemoryData(f"b{16 * data.size}"), line.texts[0]),
                data.words.length,
            )
            line.load(access, data, both.part(line.context.target, slot * words, words))


def _two_offsets(line: MemoryDecoder, variant: str, size: int, may_be_equal: bool) -> list[int]:
    if size not in (4, 8):
        raise EmuError("Only 32-bit and 64-bit accesses have two addresses.")
    unit = size * (64 if variant.endswith("64") else 1)
    offsets = [unit * line.offset(f"offset{slot}") for slot in range(2)]
    if offsets[0] == offsets[1] and not may_be_equal:
        raise EmuError(
            "It stores two values at one address, and AMD's manuals disagree on which stays. "
            "Give it two different offsets."
        )
    return offsets


def _exchange_pair(line: MemoryDecoder, variant: str, size: int) -> None:
    line.decoded.unit = line.decoded.event = "lds"
    require_operands(line.statement, 4)
    target, words, type = line.context.target, size // 4, f"u{8 * size}"
    raw, both = kind(target, type), line.target(MemoryData(f"b{16 * size}"), line.texts[0])
    base = line.vector_address(line.texts[1], "u32")
    data = [line.data(text, raw, 1 + slot) for slot, text in enumerate(line.texts[2:])]
    data[1] = line.staged(data[1])  # The first result may overwrite it.
    for slot, offset in enumerate(_two_offsets(line, variant, size, may_be_equal=False)):
        access = Access("lds", "atomic", size, slot)
        result = both.part(target, slot * words, words).having(element=raw.element, length=1)
        line.in_lds(access, base, offset)
        line.update(access, "swap", type, [data[slot]], result)


def _lds_atomic(line: MemoryDecoder, update: str, type: str, count: int) -> None:
    line.decoded.unit = line.decoded.event = "lds"
    returns, access = "_rtn" in line.statement.mnemonic, _atomic_access("lds", type)
    require_operands(line.statement, returns + 1 + count)
    raw = kind(line.context.target, f"u{8 * access.size}")
    line.in_lds(access, line.vector_address(line.texts[returns], "u32"), line.offset())
    data = [line.data(text, raw, 1 + n) for n, text in enumerate(line.texts[-count:])]
    line.update(access, update, type, data, line.texts[0] if returns else None)


def _load(line: MemoryDecoder, family: str, data: MemoryData) -> None:
    line.decoded.event = "load"
    access = line.locate(family, _access(line, "global", True, data), line.texts[1:])
    line.load(access, data, line.target(data, line.texts[0]))


def _store(line: MemoryDecoder, family: str, data: MemoryData) -> None:
    line.decoded.event = "store"
    text, rest, position = _data_and_address(line, family, line.texts)
    access = line.locate(family, _access(line, "global", False, data), rest)
    line.store(access, line.data(text, data.field, position))


def _atomic(line: MemoryDecoder, family: str, update: str, type: str, count: int) -> None:
    """A buffer's returns in its own data's registers, and the others in a first operand."""
    flags, target, in_place = line.written, line.context.target, family == "buffer"
    returns = "glc" in flags or "sc0" in flags or "return" in (flags.get("th") or "")
    line.decoded.event = "load" if returns else "store"
    text, rest, position = _data_and_address(line, family, line.texts[returns and not in_place :])
    access = line.locate(family, _atomic_access("global", type), rest)
    words, raw = access.size // 4, kind(target, f"u{8 * access.size}").element
    whole = line.data(text, kind(target, f"u32x{words * count}"), position)
    data = [
        whole.part(target, n * words, words).having(element=raw, length=1) for n in range(count)
    ]
    result = data[0] if in_place else line.texts[0]
    line.update(access, update, type, data, result if returns else None)


def _copy(line: MemoryDecoder, family: str, loads: bool, is_async: bool, data: MemoryData) -> None:
    """Between global memory and LDS, without passing through registers."""
    if data.type[0] == "i" or data.half is not None or not (loads or is_async):
        raise EmuError("emu does not run this form between memory and LDS.")
    line.decoded.event, texts = "async" if is_async else "load", list(line.texts)
    size, offset = data.size if is_async else max(data.size, 4), line.offset(keep=True)
    near = Access("lds", "write" if loads else "read", size, slot=1)
    if is_async:
        require_operands(line.statement, 3)
        base = line.vector_address(texts.pop(0 if loads else 1), "u32", DESTINATION if loads else 1)
        line.in_lds(near, base, offset)
    else:
        pitch = 16 if size > 4 else 4
        line.in_lds(near, line.scalar_address("m0", "u32"), offset, pitch, line.rules.copy_m0)
    far = _access(line, "global", loads, data)
    line.copy(line.locate(family, far, texts, near if is_async else None), near)


def _tensor_copy(line: MemoryDecoder, loads: bool) -> None:
    require_operands(line.statement, 2, 4)
    line.decoded.event, line.decoded.repeats = "tensor", True
    sizes = zip(line.texts, (4, 8, 4, 4), strict=False)
    groups = tuple(line.scalar_address(text, f"u32x{size}") for text, size in sizes)
    far = Access("global", "read" if loads else "write", tensor.PIECE, ragged=True)
    near = Access("lds", "write" if loads else "read", tensor.PIECE, slot=1, ragged=True)
    line.decoded.begin.append(tensor.begin(groups).explained(tensor.unsupported))
    pieces = tensor.next_pieces(far, near, groups, Immediate(END))
    line.decoded.locate += [checked(pieces, near), resolve(far)]
    line.copy(far, near)


def _data_and_address(
    line: MemoryDecoder, family: str, texts: list[str]
) -> tuple[str, list[str], int]:
    """The data, the operands of the address, and the data's position for s_set_vgpr_msb."""
    if len(texts) < 2:
        raise EmuError(f"{line.statement.mnemonic} takes an address and data.")
    if family == "buffer":
        return texts[0], texts[1:], DESTINATION
    return texts[1], [texts[0], *texts[2:]], 1


def _access(
    line: MemoryDecoder, space: Literal["global", "lds"], loads: bool, data: MemoryData
) -> Access:
    every_lane = bool(data.transpose) and line.rules.transposes_fill
    return Access(space, "read" if loads else "write", data.size, every_lane=every_lane)


def _atomic_access(space: Literal["global", "lds"], type: str) -> Access:
    return Access(space, "atomic", 8 if type.endswith("64") else 4)
