"""A tile as a numpy record, so that one compiled function serves every tile of its rule."""

from typing import Any, TypeAlias

import numpy as np

from emu.isa.form import ROLES
from emu.matrix.tile import Tile

Record: TypeAlias = Any  # numba reads a record's fields as attributes.

# What the compiled function has room for on its stack.
MOST_FACTORS, MOST_OUTPUTS, MOST_PRODUCTS, MOST_SCALES = 4096, 1024, 128, 256


def _record(names: str, **nested: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype([*((name, np.int64) for name in names.split()), *nested.items()])


FORMAT = _record(
    "bits is_integer fraction_bits bias subnormals least_exponent sign_mask magnitude_mask "
    "largest_finite infinity quiet_bit"
)
OPERAND = _record("offsets copies rows cols spill", format=FORMAT)
PLAN = _record(
    "step group product_bits accumulator_bits nan_factor nan_invalid "
    "clamp negate_even negate_odd absolute_c negate_c",
    **dict.fromkeys(ROLES, OPERAND),
)


class Plan:
    """Owns the record and the tables that it points to. An absent operand has no rows."""

    def __init__(self, tile: Tile) -> None:
        longest = max(tile.rows, tile.columns)
        assert tile.depth <= MOST_PRODUCTS and tile.rows * tile.columns <= MOST_OUTPUTS
        assert all(tile.operands[role].offsets[0].size <= MOST_FACTORS for role in "ab")
        assert longest * tile.scale_blocks <= MOST_SCALES
        self._record = np.zeros((), PLAN)
        self._tables = {}
        for role, storage in tile.operands.items():
            table = self._tables[role] = np.ascontiguousarray(storage.offsets, np.int64)
            format = tuple(getattr(storage.format, name) for name in FORMAT.names or ())
            self._record[role] = (table.ctypes.data, *table.shape, storage.spill, format)
        model, output = tile.model, tile.operands["d"].format.name
        fields = {
            "step": tile.step,
            "group": model.group,
            "product_bits": model.product_bits,
            "accumulator_bits": model.accumulator_bits,
            "nan_factor": model.nan_factor.get(output, 0),
            "nan_invalid": model.nan_invalid.get(output, 0),
            "clamp": tile.clamp,
            "negate_even": tile.negate_products[0],
            "negate_odd": tile.negate_products[1],
            "absolute_c": tile.absolute_c,
            "negate_c": tile.negate_c,
        }
        for name, value in fields.items():
            self._record[name] = value
        self.address: int = self._record.ctypes.data
