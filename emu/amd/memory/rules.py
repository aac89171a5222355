"""How a family's memory instructions differ from the others'."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from emu.isa import specs


@dataclass(frozen=True)
class MemoryRules:
    """A row of `memory` in `isa_specs/machines.toml`."""

    buffer: str
    scratch_in_buffers: bool = False
    wide_offsets: bool = False
    sram_ecc: bool = False
    addtid_m0: int = 0xFFFF
    copy_m0: int = 0xFFFF
    transposes_fill: bool = False
    coherent: str = ""
    unmarked_stores: bool = False
    split_by: str = ""
    needs_writeback: bool = False
    global_subnormals: Mapping[str, str] = field(default_factory=dict)
    selects_unflushed: Sequence[str] = ()


@cache
def memory_rules(family: str) -> MemoryRules:
    return MemoryRules(**specs.read("machines")["memory"][family])
