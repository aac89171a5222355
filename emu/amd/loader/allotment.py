"""How many registers a kernel's descriptor gives each wave."""

from contextlib import suppress

from emu.amd.loader.assembly import Assembly
from emu.errors import EmuError
from emu.isa.targets import Target
from emu.jit.memory import round_up

_SPECIAL_SGPRS = 6  # VCC, FLAT_SCRATCH and XNACK_MASK, which gfx9 allots after a kernel's own.


def lacking_registers(assembly: Assembly, kernel: str, target: Target) -> dict[str, range]:
    """By bank, the numbers beyond the allotment, which is rounded up as the descriptor encodes it."""
    counts = {}
    for name in ("next_free_vgpr", "next_free_sgpr", "accum_offset"):
        # A count that is missing, or that the assembler works out from the code, sets no limit.
        with suppress(KeyError, EmuError):
            counts[name] = max(assembly.symbols.evaluate(assembly.descriptors[kernel][name]), 1)
    banks, given, is_cdna = target.registers, {}, target.machine.major == 9
    if vectors := counts.get("next_free_vgpr"):
        granule = 8 if is_cdna else 16 if banks.v > 256 else 256 // target.lanes
        given["v"] = round_up(vectors, granule)
    if first_agpr := counts.get("accum_offset"):
        total = given.get("v", first_agpr + banks.a)
        given |= {"v": min(total, first_agpr), "a": max(total - first_agpr, 0)}
    if is_cdna and (scalars := counts.get("next_free_sgpr")):
        given["s"] = round_up(scalars + _SPECIAL_SGPRS, 8)
    return {file: range(count, getattr(banks, file)) for file, count in given.items()}
