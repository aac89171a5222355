"""Loads, stores, atomics and asynchronous copies."""

from collections.abc import Sequence
from typing import NamedTuple

from emu.errors import EmuError, shorten
from emu.jit.flow import when
from emu.jit.vector import U32, U64, Vec, where
from emu.ptx.opcodes.convert import APERTURES, SPACES, space_of
from emu.ptx.opcodes.floats import FloatRules, float_extreme
from emu.ptx.opcodes.table import BITS, HALVES, INTEGERS, engine_type
from emu.ptx.operands import Decoder, form_of
from emu.simt.instruction import Access, MachineInstruction
from emu.simt.memory import atomics, transfers
from emu.simt.memory.slots import point_at, resolve
from emu.simt.numbers import decode, element
from emu.simt.operands import BoundOperand, MachineOperand, constant
from emu.simt.steps import Frame, Handler, Immediate, Step, first_lane
from emu.simt.sync import Commit, Fence, Issue, ProxyFence, Queue, Wait

# An ordinary access is done as soon as it is issued.
ORDINARY, COPIES = Queue(0, True, 0, ""), Queue(1, True, 2**20, "cp.async.wait_group {}")
_SPACES = {"shared": "lds", "local": "private", "": "generic"}
_SCOPES = "cta cluster gpu sys"
_PRIORITIES = ["evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate"]
_HINTS = (
    "nc",
    "ca cg cs lu cv wb wt",
    "L2::64B L2::128B L2::256B",
    *(" ".join(f"L{level}::{x}" for x in _PRIORITIES) for level in (1, 2)),
)
# Each one's operands, and the qualifiers of which it may and must have one.
_ADVICE = {
    "prefetch": (1, "global local const param", "tensormap L1 L2 L2::evict_last L2::evict_normal"),
    "prefetchu": (1, "", "L1"),
    "applypriority": (2, "global", "L2::evict_normal"),
    "discard": (2, "global", "L2"),
    "griddepcontrol": (0, "", "wait launch_dependents"),
    "pmevent": (1, "mask", ""),
}
_ATOMIC_TYPES = {
    **dict.fromkeys(["and", "or", "xor"], "b32 b64"),
    "exch": "b32 b64 b128",
    "cas": "b16 b32 b64 b128",
    **dict.fromkeys(["min", "max"], "s32 u32 s64 u64"),
    **dict.fromkeys(["inc", "dec"], "u32"),
    "add": f"s32 u32 s64 u64 f32 f64 {HALVES}",
}


class PtxFloatAtomic(NamedTuple):
    name: str
    rules: FloatRules

    def changed(self, frame: Frame, old: Vec, given: Sequence[Vec]) -> Vec:
        type, wide = element(self.rules.type), U64 if self.rules.type == "f64" else U32
        a, b = (self.rules.source(decode(x.to(wide), type)) for x in (old, *given))
        result = a + b if self.name == "add" else float_extreme(self.name, False)(a, b)
        return self.rules.codes(result).to(old.type)


@Handler
def _locate(
    frame: Frame,
    access: Access,
    base: BoundOperand,
    offset: Vec,
    lanes: int,
    length: BoundOperand | None,
) -> None:
    """Only the first `lanes` give an address. `length` is each lane's bytes, or whether it has any."""
    addresses = (base.read(frame).to(U64) + offset.view(U64)).broadcast(frame.lanes)
    taking_part = (frame.active_mask & (2**lanes - 1)).view(frame.active.type)
    lengths = U32(access.size)
    if length:
        given = length.read(frame)
        lengths = where(given, lengths, 0) if length.form.bits == 1 else given
        too_long = taking_part & (lengths > access.size)
        frame.fail_if(too_long.any(), f"It reads more than the {access.size} bytes that it copies.")
    lengths = where(taking_part, lengths, 0)
    misaligned = (lengths != 0) & ((addresses & (access.size - 1)) != 0)
    with when(misaligned.any()):
        message = "In lane {} its address, {:#x}, is no multiple of its size, {}."
        frame.fail_with(message, *first_lane(misaligned, addresses), access.size)
    point_at(frame, access, addresses, lengths)


def address_of(decoder: Decoder, text: str, space: str) -> tuple[str, MachineOperand, int]:
    """Its space, which a variable decides, its base and its offset."""
    if text[0] + text[-1] != "[]":
        raise EmuError(f"{shorten(text)} stands where an address in brackets belongs.")
    name, offset = decoder.split(text[1:-1])
    if variable := decoder.variable(name):
        space, base = decoder.symbols.space(variable), decoder.source(text[1:-1], "u64")
        offset = 0
    else:
        base = decoder.source(name, "u32" if decoder.bits_of(name, 64) == 32 else "u64")
    return space, base, offset


def locate(
    decoder: Decoder,
    text: str,
    space: str,
    access: Access,
    lanes: int = 32,
    length: MachineOperand | None = None,
) -> Access:
    """Adds the access at an address such as [%rd1+8], in PTX's `space`. Gives it as data moves see it."""
    if "shared::cluster" in decoder.statement.mnemonic:
        access = access._replace(remote=True)
    return add_access(decoder.decoded, *address_of(decoder, text, space), access, lanes, length)


def add_access(
    instruction: MachineInstruction,
    space: str,
    base: MachineOperand,
    offset: int,
    access: Access,
    lanes: int = 32,
    length: MachineOperand | None = None,
) -> Access:
    instruction.add_control(base)
    if length:
        instruction.add_control(length)
    access = access._replace(space=_SPACES.get(space, "global"))  # type: ignore[arg-type]
    offset += APERTURES["local"] if space == "local" else 0
    add_located(instruction, access, _locate(access, base, Immediate(offset), lanes, length))
    return access._replace(space="global", remote=False)


def add_located(instruction: MachineInstruction, access: Access, step: Step) -> None:
    """An ordinary access, whose addresses the step finds."""
    instruction.locate += [step] if access.space == "lds" else [step, resolve(access)]
    instruction.accesses.append(access)
    instruction.effects = Issue(ORDINARY), Commit(ORDINARY)


def _take_hints(decoder: Decoder) -> int:
    """They matter only to caches. Gives how many operands they add."""
    for hints in _HINTS:
        decoder.qualifiers.take(hints)
    return bool(decoder.qualifiers.take("L2::cache_hint"))


def _order(decoder: Decoder, choices: str, default: str) -> None:
    """After the access is located. A release is a fence before it, and an acquire one after it."""
    order, decoded = decoder.qualifiers.take(choices) or default, decoder.decoded
    if order == "weak":
        return
    decoded.coherence = "local" if decoder.qualifiers.take(_SCOPES) == "cta" else "coherent"
    if decoded.coherence == "coherent" and order in ("release", "acq_rel"):
        decoder.before.append(MachineInstruction("", effects=(Fence("writeback"),)))
    if decoded.coherence == "coherent" and order in ("acquire", "acq_rel"):
        decoded.effects += (Fence("invalidate"),)


def load_or_store(decoder: Decoder) -> None:
    q, stores = decoder.qualifiers, decoder.qualifiers.name == "st"
    decoder.require_operands(2 + _take_hints(decoder))
    spelt = engine_type(q.need(f"b8 s8 u8 {BITS} b128 {INTEGERS} f32 f64"))
    length, bits = int((q.take("v2 v4 v8") or "v1")[1]), form_of(spelt).bits
    if bits * length > (256 if bits in (32, 64) else 128):
        raise EmuError("A lane moves at most 128 bits, or 256 in elements of 32 or 64.")
    q.take("mmio")
    address, data = decoder.texts[:2] if stores else decoder.texts[1::-1]
    wanted = Access("global", "write" if stores else "read", bits * length // 8)
    access = locate(decoder, address, space_of(q.take(SPACES)), wanted)
    _order(decoder, f"weak volatile relaxed {'release' if stores else 'acquire'}", "weak")
    type = spelt if spelt[0] == "i" else f"b{bits}"
    if stores:
        step = transfers.store(access, decoder.gathered(data, type, length, spelt), None)
    else:
        step = transfers.load(access, decoder.scattered(data, type, length), None, None)
    decoder.decoded.steps.append(step)


def atomic(decoder: Decoder) -> None:
    q, returns = decoder.qualifiers, decoder.qualifiers.name == "atom"
    name = q.need(" ".join(_ATOMIC_TYPES))
    decoder.require_operands(2 + returns + (name == "cas") + _take_hints(decoder))
    length, types = int((q.take("v2 v4 v8") or "v1")[1]), _ATOMIC_TYPES[name]
    if length > 1:
        types = f"{HALVES} f32" if name == "add" else HALVES if name in ("min", "max") else ""
    spelt = engine_type(q.need(types)) if types else "b128"
    spaces = "global" if length > 1 else "global shared shared::cta shared::cluster"
    space = space_of(q.take(spaces))
    form, floats = form_of(spelt), list[PtxFloatAtomic]()
    if (bits := form.bits * length) > 128:
        raise EmuError("A vector atomic is an add, a min or a max of at most 128 bits.")
    if form.element.is_float:
        if form.element.bits == 16:
            q.need("noftz")
        # Only f32 in global memory flushes subnormals.
        memories = [space] if space else ["global", "shared"]
        for flushes in dict.fromkeys(spelt == "f32" and x == "global" for x in memories):
            floats.append(PtxFloatAtomic(name, FloatRules(form.element.name, flushes=flushes)))
    address, *texts = decoder.texts[returns : returns + 2 + (name == "cas")]
    widened = form.bits == 32 and not floats and space != "shared"
    access = locate(decoder, address, space, Access("global", "atomic", bits // 8, widened=widened))
    _order(decoder, "relaxed acquire release acq_rel", "relaxed")
    part, raw = f"u{form.bits}", element(f"u{bits}")
    of_constants = spelt if form.length == 1 else part
    vectors = (decoder.gathered(x, part, length, of_constants) for x in texts)
    data = [x.having(element=raw, length=1) for x in vectors]
    result = None
    if returns and decoder.texts[0] != "_" and length > 1:
        result = decoder.scattered(decoder.texts[0], part, length).having(element=raw, length=1)
    elif returns and decoder.texts[0] != "_":
        decoder.decoded.writes.append(result := decoder.result(decoder.texts[0], part))
    decoder.decoded.is_compare_and_swap = name == "cas"
    update = {"exch": "swap", "cas": "cmpst"}.get(name, name)
    step = atomics.update(access, update, form.element.name, tuple(floats), tuple(data), result)
    decoder.decoded.steps.append(step.explained(atomics.explain))


def copy(decoder: Decoder) -> None:
    q, texts, decoded = decoder.qualifiers, decoder.texts, decoder.decoded
    q.need("async")
    action = q.need("commit_group wait_group wait_all ca cg")
    if action not in ("ca", "cg"):
        decoder.require_operands(int(action == "wait_group"))
        if action == "wait_all":
            decoder.before.append(MachineInstruction("", effects=(Commit(COPIES),)))
        pending = decoder.number(texts[0]) if texts else 0
        decoded.effects = (Commit(COPIES) if action == "commit_group" else Wait(COPIES, pending),)
        return
    q.need_each("shared shared::cta", "global")
    hints = _take_hints(decoder)
    decoder.require_operands(3 + hints, 4 + hints)
    if (size := decoder.number(texts[2])) not in ((4, 8, 16) if action == "ca" else (16,)):
        raise EmuError("cp.async.ca copies 4, 8 or 16 bytes, and cp.async.cg 16.")
    length = None
    if len(texts) - hints == 4:
        ignores = decoder.bits_of(texts[3], 32) == 1
        length = decoder.source(*(f"!{texts[3]}", "mask") if ignores else (texts[3], "u32"))
    read = Access("global", "read", size, 1, ragged=True)
    source = locate(decoder, texts[1], "global", read, length=length)
    target = locate(decoder, texts[0], "shared", Access("lds", "write", size))
    decoded.steps.append(transfers.copy(source, target))
    decoded.effects = (Issue(COPIES),)


def fence(decoder: Decoder) -> None:
    q = decoder.qualifiers
    if q.name == "fence" and q.take("tensormap::generic"):  # emu reads a map anew for each copy.
        q.need_each("proxy", _SCOPES)
        decoder.require_operands(2 if q.need("acquire release") == "acquire" else 0)
        return
    decoder.require_operands(0)
    if q.name == "fence" and q.take("mbarrier_init"):  # It matters only to other blocks.
        q.need_each("release", "cluster")
        return
    if q.name == "fence" and q.take("sync_restrict::shared::cta sync_restrict::shared::cluster"):
        # Of shared memory alone, where an mbarrier orders all accesses here.
        q.need_each("acquire release", "cluster")
        if q.take("proxy") and q.need("async::generic"):
            decoder.decoded.effects = (ProxyFence(),)
        return
    if q.take("proxy"):
        if q.need("alias async") == "alias":  # No byte has two addresses here.
            return
        if q.take("global shared::cta shared::cluster") != "global":
            decoder.decoded.effects = (ProxyFence(),)
        return
    order = q.take("sc acq_rel acquire release") if q.name == "fence" else ""
    if q.need(_SCOPES if q.name == "fence" else "cta gl sys") != "cta":
        effects = {"release": [Fence("writeback")], "acquire": [Fence("invalidate")]}
        decoder.decoded.effects = tuple(effects.get(order, effects["release"] + effects["acquire"]))


def hint(decoder: Decoder) -> None:
    """It changes no value, and does not fault. A kernel starts only when earlier ones have ended."""
    operands, optional, needed = _ADVICE[decoder.qualifiers.name]
    decoder.require_operands(operands)
    decoder.qualifiers.take(optional)
    if needed:
        decoder.qualifiers.need(needed)


def create_policy(decoder: Decoder) -> None:
    """A policy is opaque, and matters only to caches."""
    is_range = decoder.qualifiers.need("fractional range") == "range"
    decoder.require_operands(*([4] if is_range else [1, 2]))
    decoder.qualifiers.take("global" if is_range else "")
    decoder.qualifiers.need_each("b64", _HINTS[-1])
    decoder.qualifiers.take(_HINTS[-1])
    decoder.copy(decoder.decoded, [decoder.result(decoder.texts[0], "b64")], [constant(0, "b64")])
