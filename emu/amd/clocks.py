"""Clocks, and the ids that say where on the chip a wave runs. Neither depends on the host's timing."""

from collections.abc import Callable

from emu.amd.instruction import AmdInstruction
from emu.amd.operands import DecodeContext, scalar
from emu.amd.waitcnt import in_flight
from emu.errors import EmuError, shorten
from emu.isa import specs
from emu.jit.vector import U64, maximum
from emu.simt.control import read_clock
from emu.simt.operands import BoundOperand
from emu.simt.steps import Frame, Handler

_SIMDS = 4
# By generation: each register's number, and the first bit and width of its part of the clock.
_CYCLES = {
    11: {"shader_cycles": (29, 0, 20)},
    12: {"shader_cycles_lo": (29, 0, 32), "shader_cycles_hi": (30, 32, 32)},
}
_REALTIME = ("sendmsg(msg_rtn_get_realtime)", "131", "0x83")
_SE_AID_ID = ("sendmsg(msg_rtn_get_se_aid_id)", "135", "0x87")


@Handler
def _place(frame: Frame, result: BoundOperand, family: str, register: str, bits: range) -> None:
    """Workgroups go round the chip's units, and their waves round a unit's SIMDs."""
    table = specs.read("machines")["hardware_ids"][family]
    workgroup = frame.workgroup
    waves = maximum(workgroup.workgroup_waves, 1)  # A lone wave has no workgroup.
    place = workgroup.number * workgroup.wave_count + frame.header.number
    wave, number = (place % waves).view(U64), (place // waves).view(U64)
    values, word = {"simd": wave % _SIMDS, "wave": wave // _SIMDS}, U64(0)
    for name, count in table["units"].items():
        values[name], number = number % count, number // count
    for name, first in table["registers"][register].items():
        if name != "number":
            word |= values[name] << first
    value = (word >> bits.start) & ((1 << len(bits)) - 1)
    result.write(frame, value.to(result.form.element.type), None)


def _registers(context: DecodeContext) -> dict[str, dict[str, int]]:
    table = specs.read("machines")["hardware_ids"].get(context.target.family, {})
    return dict(table.get("registers", {}))


def get_register(
    context: DecodeContext, decoded: AmdInstruction, text: str, name: str, first: int, width: int
) -> bool:
    """For s_getreg_b32. Whether the register, by its name or number, is a clock or an id."""
    result, family = scalar(context, text, "u32", written=True), context.target.family
    for own, (number, start, bits) in _CYCLES.get(context.target.machine.major, {}).items():
        if name in (own, str(number)):
            if family == "gfx1250":
                raise EmuError(
                    "gfx1250 has no clock in this register. Use s_get_shader_cycles_u64."
                )
            decoded.steps = [read_clock(result, start + first, max(min(width, bits - first), 0))]
    for own, fields in _registers(context).items():
        if "number" in fields and name in (own, str(fields["number"])):
            decoded.steps = [_place(result, family, own, range(first, first + width))]
    if decoded.steps:
        decoded.unit, decoded.writes = "salu", [result]
    return bool(decoded.steps)


def _read_clock(context: DecodeContext, decoded: AmdInstruction, text: str) -> None:
    result = scalar(context, text, "u64", written=True)
    decoded.unit = "salu" if decoded.name == "s_get_shader_cycles_u64" else "smem"
    decoded.steps, decoded.writes = [read_clock(result, 0, 64)], [result]
    # Triton follows s_memrealtime with a wait for the wrong counter, so its result is there at once.
    if decoded.name == "s_memtime":
        decoded.effects = in_flight(context.target, decoded.name, "smem")


def _ask(context: DecodeContext, decoded: AmdInstruction, text: str, message: str) -> None:
    bits = int(decoded.name[-2:])
    result = scalar(context, text, f"u{bits}", written=True)
    if message in _REALTIME:
        decoded.steps = [read_clock(result, 0, bits)]
    elif message in _SE_AID_ID and "se_aid_id" in _registers(context):
        decoded.steps = [_place(result, context.target.family, "se_aid_id", range(bits))]
    else:
        raise EmuError(f"emu does not model the answer to {shorten(message)} on this target.")
    decoded.writes, decoded.effects = [result], in_flight(context.target, decoded.name, "smem")


# By their names: how many operands they take, and what decodes them.
DECODERS: dict[str, tuple[tuple[int, ...], Callable[..., None]]] = {
    "s_memtime s_memrealtime s_get_shader_cycles_u64": ((1,), _read_clock),
    "s_sendmsg_rtn_b32 s_sendmsg_rtn_b64": ((2,), _ask),
}
