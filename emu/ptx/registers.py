"""The registers of a warp. A predicate is one word, with a bit for each lane."""

import numpy as np
from numpy.typing import NDArray

from emu.arrays import AnyArray
from emu.errors import EmuError
from emu.isa.syntax import Registers
from emu.isa.targets import Target
from emu.ptx.parser import Module
from emu.ptx.syntax import PtxVariable
from emu.simt.registers import Bank, RegisterFile
from emu.simt.state import WaveState

LANES = 32
BULK_STORES = 4  # The number of their queue.
_MOST_REGISTERS = 2**18
_AXES = "xyz"

# Words that a warp has once.
_UNIFORM = [
    "active",
    "mode",
    "index",  # PTX indexes no registers, so this keeps the active lanes while a guard holds.
    "parked",  # The lanes that wait for their turn, as `divergence.py` says.
    "released",
    "met",
    "offered_vote",
    "carry",
    "discard",  # It takes a predicate that is written to `_`.
    "tally",  # The result of bar.red.
    "wgmma_groups",  # How many it has committed.
    "sample",  # A special register that is found when it is read.
    "sample_high",
    *(f"%{name}.{axis}" for name in ("ctaid", "ntid", "nctaid") for axis in _AXES),
    *(f"%{name}.{axis}" for name in ("clusterid", "nclusterid") for axis in _AXES),
    *(f"%cluster_{name}.{axis}" for name in ("ctaid", "nctaid") for axis in _AXES),
    *("%cluster_ctarank", "%cluster_nctarank", "%is_explicit_cluster", "own_shared", "all_ranks"),
    *("%warpid", "%dynamic_smem_size"),
]
_BY_LANE = [
    *("places", "awaited", "kinds", "sink", "sink_high", "%laneid"),
    *(f"%tid.{axis}" for axis in _AXES),
    *(f"%lanemask_{x}" for x in ("eq", "lt", "le", "gt", "ge")),
    "absent_lane",  # The last, which alone starts undefined.
]
FIXED = {
    name: Registers(file, number, 1)
    for file, names in (("s", _UNIFORM), ("u", _BY_LANE))
    for number, name in enumerate(names)
}
FIXED_BANKS = {"s": Bank(len(_UNIFORM), scalar=True), "u": Bank(len(_BY_LANE))}


def lanes_of(mask: NDArray[np.uint32]) -> NDArray[np.bool_]:
    return np.unpackbits(mask.view(np.uint8), bitorder="little").view(np.bool_)


# Where wgmma keeps its operands, when the kernel's own registers do not have them end to end.
WGMMA_A, WGMMA_B, WGMMA_D = Registers("w", 0, 4), Registers("w", 4, 128), Registers("w", 132, 128)
OFFERED = Registers("w", WGMMA_D.rows.stop, 2)  # What each lane gives to a shuffle or the like.


def words_of(variable: PtxVariable) -> int:
    return -(-variable.bits // 32)


def bank_sizes(module: Module) -> tuple[int, int]:
    """For predicates and for the rest. Sizes are few, so that kernels share the checks' handlers."""
    registers = [x for x in module.variables if x.space == "reg"]
    words = {x: words_of(x) * max(x.count, 1) * x.length for x in registers}
    predicates = sum(count for x, count in words.items() if x.type == "pred")
    others = sum(words.values()) - predicates
    if max(predicates, others) > _MOST_REGISTERS:
        raise EmuError(f"The module declares over {_MOST_REGISTERS:,} registers. Split it.")
    return max(1 << predicates.bit_length(), 1024), max(1 << others.bit_length(), 4096)


class WarpRegisters(RegisterFile):
    """A register gets its place when it is first used."""

    def __init__(self, target: Target, predicates: int, others: int) -> None:
        banks = {**FIXED_BANKS, "p": Bank(predicates, scalar=True), "r": Bank(others)}
        banks["w"] = Bank(OFFERED.rows.stop)
        active, mode, index = (FIXED[x] for x in ("active", "mode", "index"))
        super().__init__(target, banks, FIXED, active, mode, index, clears_masks=False)
        self._places: dict[tuple[PtxVariable, int], Registers] = {}
        self._names: dict[str, list[str]] = {"p": [], "r": []}

    def is_placed(self, variable: PtxVariable, number: int) -> bool:
        return (variable, number) in self._places

    def place(self, variable: PtxVariable, number: int) -> Registers:
        if (variable, number) not in self._places:
            file, length = "p" if variable.type == "pred" else "r", words_of(variable)
            self._places[variable, number] = Registers(file, len(self._names[file]), length)
            which, element = divmod(number, variable.length)
            name = f"{variable.name}{which if variable.count else ''}"
            if variable.length > 1:
                name += f".{'xyzw'[element]}"
            self._names[file] += [name] * length
        return self._places[variable, number]

    def values(self, state: WaveState) -> dict[str, AnyArray]:
        """Each lane's value of each register, as unsigned integers. The last of one name counts."""
        found: dict[str, AnyArray] = {}
        for (variable, _), registers in self._places.items():
            words = state[registers]
            if variable.type == "pred":
                found[self.name(registers)] = lanes_of(words)
            else:
                whole = words.T.copy().view(f"u{min(max(variable.bits // 8, 2), 8)}")
                found[self.name(registers)] = whole if variable.bits > 64 else whole[:, 0]
        return found

    def name(self, registers: Registers) -> str:
        if registers.file in self._names:
            return self._names[registers.file][registers.first]
        return super().name(registers) if registers.file in FIXED_BANKS else "its operand"
