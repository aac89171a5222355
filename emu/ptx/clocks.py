"""Special registers that are found when they are read. None depends on the host's timing."""

from collections.abc import Callable

from emu.isa import specs
from emu.jit.vector import U32, Vec
from emu.ptx.registers import LANES
from emu.ptx.symbols import FIRST_SHARED
from emu.simt.control import read_clock
from emu.simt.operands import BoundOperand, MachineOperand
from emu.simt.steps import Frame, Handler, Immediate, Step

# The first bit and the width of each one's part of the clock.
_CLOCKS = {
    **dict.fromkeys(["%clock", "%globaltimer_lo"], (0, 32)),
    **dict.fromkeys(["%clock_hi", "%globaltimer_hi"], (32, 32)),
    **dict.fromkeys(["%clock64", "%globaltimer"], (0, 64)),
}
_RESERVED = {"begin": 0, "0": 0, "1": 64, "end": FIRST_SHARED, "cap": FIRST_SHARED}


@Handler
def _multiprocessor(frame: Frame, result: BoundOperand, count: Vec) -> None:
    """Blocks go round the chip's multiprocessors."""
    workgroup = frame.workgroup
    first = workgroup.number * (workgroup.wave_count // workgroup.workgroup_waves)
    result.write(frame, ((first + frame.header.rank) % count).to(U32), None)


def sampler(name: str, family: str) -> tuple[str, Callable[[MachineOperand], Step]] | None:
    """Its type, and what makes the step that writes it, if it is one of these."""
    if name in _CLOCKS:
        return f"u{_CLOCKS[name][1]}", lambda result: read_clock(result, *_CLOCKS[name])
    if name == "%smid":
        return "u32", lambda result: _multiprocessor(result, Immediate(sizes(family)["%nsmid"]))
    return None


def sizes(family: str) -> dict[str, int]:
    """The special registers that are constants."""
    device = specs.read("devices")["families"][family]
    return {
        **{f"%envreg{number}": 0 for number in range(32)},
        **{f"%reserved_smem_offset_{name}": x for name, x in _RESERVED.items()},
        "%gridid": 1,
        "%nsmid": device["multiprocessors"],
        "%nwarpid": device["threads"] // LANES,
    }
