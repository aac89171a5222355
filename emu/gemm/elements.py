"""The types that a product takes, and which of them go together."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from emu.errors import EmuError, one_of, shorten
from emu.isa.formats import number_format
from emu.jit.vector import F32, F64, I8, I16, I32, U8, U16, Type


@dataclass(frozen=True)
class FactorType:
    """The type of A's or B's elements. Those of one `family` can be multiplied together.

    A narrow float is loaded as its code, and `format` names it in `isa_specs/formats.toml`.
    """

    name: str
    family: str
    code: Type
    total: Type
    format: str = ""

    @property
    def dtype_name(self) -> str:
        return number_format(self.format).dtype_name if self.format else dtype_of(self.code).name

    @property
    def dtype(self) -> np.dtype[Any]:
        return number_format(self.format).dtype if self.format else dtype_of(self.code)

    @property
    def is_fp8(self) -> bool:
        return self.family in ("fp8", "fnuz")

    @property
    def total_dtype(self) -> np.dtype[Any]:
        return dtype_of(self.total)


ELEMENTS = {
    element.name: element
    for element in (
        FactorType("f64", "f64", F64, F64),
        FactorType("f32", "f32", F32, F32),
        FactorType("f16", "f16", U16, F32, "f16"),
        FactorType("bf16", "bf16", U16, F32, "bf16"),
        FactorType("e4m3", "fp8", U8, F32, "fp8"),
        FactorType("e5m2", "fp8", U8, F32, "bf8"),
        FactorType("e4m3fnuz", "fnuz", U8, F32, "fp8_fnuz"),
        FactorType("e5m2fnuz", "fnuz", U8, F32, "bf8_fnuz"),
        FactorType("int8", "int8", I8, I32),
        FactorType("uint8", "int8", U8, I32),
        FactorType("int16", "int16", I16, I32),
    )
}


def dtype_of(type: Type) -> np.dtype[Any]:
    return np.dtype(f"{type.kind}{type.size}")


def find_element(name: str, type: DTypeLike) -> FactorType:
    """`type` is a dtype, or a short name such as "bf16"."""
    if isinstance(type, str) and type in ELEMENTS:
        return ELEMENTS[type]
    try:
        dtype = np.dtype(type)
    except (TypeError, ValueError):
        raise EmuError(f"Unknown type {shorten(repr(type))}. Use {one_of(ELEMENTS)}.") from None
    if element := _element_of(dtype):
        return element
    supported = one_of(element.dtype_name for element in ELEMENTS.values())
    raise EmuError(f"{name} is {dtype.name}. Use .astype to make it {supported}.")


@cache
def _element_of(dtype: np.dtype[Any]) -> FactorType | None:
    return next((x for x in ELEMENTS.values() if x.dtype_name == dtype.name), None)


def check_pair(a: FactorType, b: FactorType) -> None:
    if a.family != b.family:
        partners = one_of(x.dtype_name for x in ELEMENTS.values() if x.family == a.family)
        raise EmuError(
            f"A is {a.dtype_name} and B is {b.dtype_name}, but {a.dtype_name} is multiplied only "
            f"by {partners}. Convert one of them with .astype."
        )
