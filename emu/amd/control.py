"""Branches, calls and messages."""

from collections.abc import Callable

from emu.amd import barriers, clocks, modes
from emu.amd.alu.decode import add_operation
from emu.amd.instruction import AmdInstruction, require_no_more, require_operands
from emu.amd.operands import DecodeContext, destination, scalar
from emu.isa.syntax import Statement
from emu.simt.control import branch, fail, jump, jump_to_register, stop
from emu.simt.instruction import HERE, JUMPS, TARGET
from emu.simt.operands import constant
from emu.simt.state import WaveStatus
from emu.simt.steps import Immediate

# The register that each branch tests, and whether it is taken when that is other than 0.
_CONDITIONS = {
    f"s_cbranch_{register}{ending}": (register, taken)
    for register, endings in {"scc": "0 1", "vcc": "z nz", "exec": "z nz"}.items()
    for ending, taken in zip(endings.split(), (False, True), strict=True)
}


def decode(context: DecodeContext, statement: Statement) -> AmdInstruction | None:
    """None if it is no instruction of this kind."""
    if statement.mnemonic not in _DECODERS:
        return None
    count, build = _DECODERS[statement.mnemonic]
    require_operands(statement, *count)
    require_no_more(statement.mnemonic, statement.modifiers)
    decoded = AmdInstruction(statement.mnemonic)
    build(context, decoded, *statement.operands)
    return decoded


def _branch(context: DecodeContext, decoded: AmdInstruction, label: str) -> None:
    if decoded.name == "s_branch":
        decoded.flow, decoded.control = "jump", [jump(Immediate(TARGET))]
        return
    register, taken = _CONDITIONS[decoded.name]
    if register == "scc":
        condition = scalar(context, register, "u32")
    elif context.target.lanes == 64:
        condition = scalar(context, register, "u64")
    else:
        condition = scalar(context, f"{register}_lo", "u32")
    decoded.flow, decoded.control = "branch", [branch(condition, taken, Immediate(TARGET))]
    decoded.add_control(condition)


def _get_pc(context: DecodeContext, decoded: AmdInstruction, result: str) -> None:
    add_operation(
        decoded, "s_mov_b64", scalar(context, result, "b64", written=True), constant(HERE, "b64")
    )


def _set_pc(context: DecodeContext, decoded: AmdInstruction, *texts: str) -> None:
    """With two operands it is a call, whose result may be the same registers as its target."""
    address = scalar(context, texts[-1], "u64")
    decoded.flow = "call" if len(texts) == 2 else "return"
    decoded.controls = [address] if address.registers else []
    kept = destination(context, "null", address.form)
    add_operation(decoded, "s_mov_b64", kept, address)
    if len(texts) == 2:
        _get_pc(context, decoded, texts[0])
    relative = Immediate(HERE if decoded.name == "s_add_pc_i64" else 0)
    decoded.control.append(jump_to_register(kept, relative, Immediate(JUMPS)))


def _call(context: DecodeContext, decoded: AmdInstruction, result: str, label: str) -> None:
    _get_pc(context, decoded, result)
    decoded.flow = "branch"  # It goes to its label, and later comes back.
    decoded.control.append(jump(Immediate(TARGET)))


def _end(context: DecodeContext, decoded: AmdInstruction, *code: str) -> None:
    decoded.flow, decoded.control = "end", [stop(WaveStatus.ENDED)]


def _trap(context: DecodeContext, decoded: AmdInstruction, *code: str) -> None:
    reason = "The kernel stops itself here, as after a failed assertion or an abort."
    decoded.flow, decoded.control = "end", [fail().explained(reason)]


def _send(context: DecodeContext, decoded: AmdInstruction, message: str) -> None:
    if message == "sendmsg(msg_interrupt)":
        decoded.control = [stop(WaveStatus.CALLING)]
    elif message != "sendmsg(msg_dealloc_vgprs)":
        reason = "emu knows only the messages MSG_INTERRUPT and MSG_DEALLOC_VGPRS."
        decoded.flow, decoded.control = "end", [fail().explained(reason)]


_Build = Callable[..., None]
_BY_NAMES: dict[str, tuple[tuple[int, ...], _Build]] = {
    " ".join(["s_branch", *_CONDITIONS]): ((1,), _branch),
    "s_getpc_b64 s_get_pc_i64": ((1,), _get_pc),
    "s_setpc_b64 s_set_pc_i64 s_add_pc_i64": ((1,), _set_pc),
    "s_swappc_b64 s_swap_pc_i64": ((2,), _set_pc),
    "s_call_b64 s_call_i64": ((2,), _call),
    "s_endpgm": ((0, 1), _end),
    "s_trap s_sethalt s_code_end v_illegal": ((1, 0), _trap),
    "s_sendmsg": ((1,), _send),
    **barriers.DECODERS,
    **modes.DECODERS,
    **clocks.DECODERS,
}
_DECODERS = {name: row for names, row in _BY_NAMES.items() for name in names.split()}
