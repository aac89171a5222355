"""Puts a tile's SIMD kernel together."""

from dataclasses import replace

from emu.isa.form import ROLES
from emu.jit.engine import ModuleMaker
from emu.jit.flow import function
from emu.jit.memory import Pointer
from emu.matrix.simd import chopped, fused, integer, rdna3, rdna4, whole_products
from emu.matrix.simd.blocks import JoinedBlocks
from emu.matrix.simd.fragments import RowMajorCopy
from emu.matrix.simd.operands import leave_if_copies_differ
from emu.matrix.tile import DONE, Tile

_RULES = {
    "fma": fused.multiply,
    "integer": integer.multiply,
    "rdna3": rdna3.Rdna3.multiply,
    "rdna4": rdna4.multiply,
    "cdna1": whole_products.multiply_cdna1,
    "cdna2": whole_products.multiply_cdna2,
    "cdna3": chopped.Cdna3.multiply,
    "nvidia": chopped.Nvidia.multiply,
}


def generator(tile: Tile) -> ModuleMaker:
    def body(*pointers: Pointer) -> int:
        at = dict(zip(ROLES, pointers, strict=False))
        leave_if_copies_differ(tile, at)
        copies = {
            role: RowMajorCopy(x, at[role]) for role, x in tile.operands.items() if x.is_fragment
        }
        for role in sorted(copies.keys() - {"d"}):
            copies[role].read()
        at |= {role: x.start for role, x in copies.items()}
        own = replace(
            tile, operands={**tile.operands, **{role: x.storage for role, x in copies.items()}}
        )
        _RULES[own.model.rule](JoinedBlocks.joining(own) if own.has_small_blocks else own, at)
        if "d" in copies:
            copies["d"].write()
        return DONE

    return function(body, len(ROLES) + 1)
