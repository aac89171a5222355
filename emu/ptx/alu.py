"""Decodes the instructions of `opcodes/`, and moves that pack or unpack a vector."""

import re

from emu.errors import EmuError
from emu.ptx.opcodes import find_opcode
from emu.ptx.opcodes.table import BITS, INTEGERS, engine_type
from emu.ptx.operands import Decoder, form_of
from emu.ptx.registers import OFFERED
from emu.ptx.syntax import NAME, members
from emu.simt.operands import MachineOperand
from emu.simt.operation import SignaturePart, parameters

_SELECTED = re.compile(rf"(-?)({NAME})(\.[bh]\d{{1,4}})?")


def decode(decoder: Decoder) -> bool:
    """Whether it is an instruction of this kind."""
    name, texts = decoder.qualifiers.name, decoder.texts
    decoder.decoded.renames = name == "mov"
    if name == "mov" and any(x.startswith("{") for x in texts):
        _repack(decoder)
        return True
    selectors = ("",) * len(texts)
    if name == "cvt":
        decoder.texts = texts = tuple(x for text in texts for x in members(text))
    elif name[0] == "v" and name != "vote":
        parts = [_SELECTED.fullmatch(x) for x in texts]
        selectors = tuple(x[1] + (x[3] or "") if x else "" for x in parts)
        texts = tuple(x[2] if x else text for x, text in zip(parts, texts, strict=True))
    if not (opcode := find_opcode(decoder.statement.mnemonic, selectors)):
        return False
    results, sources = parameters(opcode.signature)
    decoder.require_operands(1 + sum(not x.implied for x in sources))
    if len(written := texts[0].split("|")) > 1 + sum(x.optional for x in results):
        raise EmuError(f"{name} has no further result after a bar.")
    targets, given, wider = iter([*written, "_"]), iter(texts[1:]), name == "cvt"

    def operand(part: SignaturePart, is_result: bool) -> MachineOperand:
        if part.implied:
            return decoder.fixed(part.implied, part.type)
        read = decoder.result if is_result else decoder.source
        return read(next(targets if is_result else given), part.type, wider)

    writes, reads = [operand(x, True) for x in results], [operand(x, False) for x in sources]
    if ".sync" in opcode.name:
        _offer_first_source(decoder, reads)
    decoder.operation(decoder.decoded, opcode, writes, reads)
    decoder.decoded.cancels = (
        name in ("xor", "sub") and texts[1] == texts[2] and "f" not in opcode.signature
    )
    return True


def _offer_first_source(decoder: Decoder, reads: list[MachineOperand]) -> None:
    """Lanes may meet from different lines, so each leaves its first source where the others find it."""
    decoder.membermask = decoder.source(decoder.texts[-1], "u32")
    if decoder.qualifiers.name != "elect":
        type = reads[0].form.element.name
        own = decoder.fixed("offered_vote", type) if type == "mask" else decoder.at(OFFERED, type)
        decoder.copy(decoder.offer, [own], reads[:1])
        reads[0] = own


def _repack(decoder: Decoder) -> None:
    decoder.require_operands(2)
    if vector := decoder.qualifiers.take("v2 v4 v8"):
        type = engine_type(decoder.qualifiers.need(f"{BITS} {INTEGERS} f32 f64"))
        decoder.qualifiers.finish()
        results, sources = (decoder.vector(x, int(vector[1])) for x in decoder.texts)
        writes = [decoder.result(x, type) for x in results]
        decoder.copy(decoder.decoded, writes, [decoder.source(x, type) for x in sources])
        return
    bits = int(decoder.qualifiers.need("b16 b32 b64 b128")[1:])
    decoder.qualifiers.finish()
    results, sources = map(members, decoder.texts)
    length = len(results) * len(sources)
    one_side_is_whole = 1 in (len(results), len(sources))
    if not (one_side_is_whole and length in (1, 2, 4) and 8 * length <= bits <= 64 * length):
        raise EmuError("mov packs two or four elements into one register, or unpacks them.")
    part = f"b{bits // length}"
    wider, whole = form_of(part).bits == 8, f"{part}x{length}"
    if len(results) == 1:
        writes = [decoder.result(results[0], whole)]
        reads = [decoder.source(x, part, wider) for x in sources]
    else:
        writes = [decoder.result(x, part, wider) for x in results]
        reads = [decoder.source(sources[0], whole)]
    decoder.copy(decoder.decoded, writes, reads)
