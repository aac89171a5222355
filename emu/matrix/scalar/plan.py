"""A tile as a numpy record, so that one compiled function serves every tile of its rule."""

from ctypes import c_int64
from typing import Any, TypeAlias

import numpy as np

from emu.isa.form import ROLES
from emu.matrix.scalar.trace import MAX_EVENTS, TraceEvent
from emu.matrix.tile import MAX_FACTORS, Tile

Record: TypeAlias = Any  # numba reads a record's fields as attributes.

# The sizes of the compiled function's stack arrays, beside MAX_FACTORS.
MAX_OUTPUTS, MAX_PRODUCTS, MAX_SCALES = 1024, 256, 256
NO_GRID = -500  # Finer than any grid: that of terms which are all zero.


def _record(names: str, **nested: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype([*((name, np.int64) for name in names.split()), *nested.items()])


FORMAT = _record(
    "bits is_integer fraction_bits bias subnormals least_exponent sign_mask magnitude_mask "
    "largest_finite infinity quiet_bit has_negative_zero"
)
OPERAND = _record("offsets copies rows cols spill least_exponent", format=FORMAT)
_FROM_MODEL = (
    "interleaved product_bits group_bits accumulator_bits sum_bits result_bits reach keeps_nan "
    "products_overflow through_f16 xor"
)
PLAN = _record(
    f"{_FROM_MODEL} step group least_exponent nan nan_invalid chunk kept unit "
    "clamp negate_even negate_odd absolute_c negate_c",
    **dict.fromkeys(ROLES, OPERAND),
)
TRACED_PLAN = np.dtype(
    [
        *PLAN.descr,
        ("event_count", np.int64),
        ("trace", np.float64, (MAX_EVENTS, len(TraceEvent._fields))),
    ]
)


class ScalarPlan:
    """Owns the record and the tables that it points to. An absent operand has no rows."""

    def __init__(self, tile: Tile, traced: bool = False) -> None:
        longest = max(tile.rows, tile.columns)
        assert tile.depth <= MAX_PRODUCTS and tile.rows * tile.columns <= MAX_OUTPUTS
        assert all(tile.operands[role].offsets[0].size <= MAX_FACTORS for role in "ab")
        assert longest * tile.scale_blocks <= MAX_SCALES
        assert not traced or tile.rows * tile.columns == 1, "A trace holds one output."
        self._record = np.zeros((), TRACED_PLAN if traced else PLAN)
        self._tables = {}
        for role, storage in tile.operands.items():
            table = self._tables[role] = np.ascontiguousarray(storage.offsets, np.int64)
            format = tuple(
                c_int64(getattr(storage.format, name)).value for name in FORMAT.names or ()
            )
            least = tile.least_exponent(role)
            self._record[role] = (table.ctypes.data, *table.shape, storage.spill, least, format)
        model, output = tile.model, tile.operands["d"].format.name
        fields = {
            **{name: getattr(model, name) for name in _FROM_MODEL.split()},
            **tile.sparsity._asdict(),
            "step": tile.step,
            "group": min(model.group, tile.step),
            "least_exponent": model.least_exponent.get(output, NO_GRID),
            "nan": model.nan.get(output, 0),
            "nan_invalid": (model.nan_invalid or model.nan).get(output, 0),
            "clamp": tile.clamp,
            "negate_even": tile.negate_products[0],
            "negate_odd": tile.negate_products[1],
            "absolute_c": tile.absolute_c,
            "negate_c": tile.negate_c,
        }
        for name, value in fields.items():
            self._record[name] = value
        self.address: int = self._record.ctypes.data

    def events(self) -> list[TraceEvent]:
        return [
            TraceEvent(*row)
            for row in self._record["trace"][: self._record["event_count"]].tolist()
        ]
