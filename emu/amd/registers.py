"""The registers of an AMD wave."""

from functools import cache

from emu.isa.syntax import Registers
from emu.isa.targets import Target
from emu.simt.registers import Bank, RegisterFile

# Scalar registers that assembly calls by name. Up to EXEC, their numbers are the hardware's.
# DISCARD takes what is written to `null`.
VCC, TTMP, M0, EXEC, SCC, MODE, DISCARD = 106, 108, 125, 126, 128, 129, 130
TTMP_COUNT = 16

_PAIRS = {"vcc": VCC, "exec": EXEC, "flat_scratch": 102, "xnack_mask": 104}
NAMED_REGISTERS = {
    **{name: Registers("s", number, 2) for name, number in _PAIRS.items()},
    **{f"{name}_lo": Registers("s", number, 1) for name, number in _PAIRS.items()},
    **{f"{name}_hi": Registers("s", number + 1, 1) for name, number in _PAIRS.items()},
    "m0": Registers("s", M0, 1),
    "scc": Registers("s", SCC, 1),
    "src_scc": Registers("s", SCC, 1),
    "mode": Registers("s", MODE, 1),
    **{f"ttmp{n}": Registers("s", TTMP + n, 1) for n in range(TTMP_COUNT)},
}


@cache
def register_file(target: Target) -> RegisterFile:
    rules = target.registers
    banks = {"s": Bank(DISCARD + 2, scalar=True), "v": Bank(rules.v), "a": Bank(rules.a)}
    names = {name: x for name, x in NAMED_REGISTERS.items() if x.first >= rules.s}
    active = Registers("s", EXEC, target.lanes // 32)
    return RegisterFile(target, banks, names, active, names["mode"], names["m0"], clears_masks=True)


def byte_offset(target: Target, registers: Registers) -> int:
    return register_file(target).offset(registers)


def lane_mask(target: Target, name: str) -> Registers:
    """As much of VCC or EXEC as the wave's size uses."""
    return NAMED_REGISTERS[name]._replace(length=target.lanes // 32)
