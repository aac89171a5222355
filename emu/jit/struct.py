"""Records that Python and generated code share, declared once.

    class Region(Struct):
        start = Integer(U64)
        host = Address()

In generated code, `Region(pointer).start` is a load and an assignment to it is a store. In Python,
`Region.at(address)` has the same members as ints, and `Region.array(rows)` makes a table of them.
"""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from emu.jit.memory import Pointer
from emu.jit.vector import I64, Type, Vec


class Member:
    words, offset = 1, 0


class Integer(Member):
    def __init__(self, type: Type = I64) -> None:
        self._type = type

    def __get__(self, record: "Struct", owner: object) -> Vec:
        return (record.pointer + self.offset).load(self._type)

    def __set__(self, record: "Struct", value: Vec | int) -> None:
        (record.pointer + self.offset).set_word(0, value)


class Address(Member):
    def __get__(self, record: "Struct", owner: object) -> Pointer:
        return (record.pointer + self.offset).follow()

    def __set__(self, record: "Struct", value: Pointer) -> None:
        (record.pointer + self.offset).store(value.address)


class Array(Member):
    """Words inside the record, to which generated code gets a pointer. Of 0 words, it is what follows."""

    def __init__(self, words: int = 0) -> None:
        self.words = words

    def __get__(self, record: "Struct", owner: object) -> Pointer:
        return record.pointer + self.offset


class Struct:
    """Members are made of 64-bit words, and lie in the order of their declaration."""

    __slots__ = ("pointer",)
    nbytes: ClassVar[int]
    offsets: ClassVar[dict[str, int]]
    _ctype: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        members = {name: x for name, x in vars(cls).items() if isinstance(x, Member)}
        cls.nbytes, cls.offsets, fields = 0, {}, []
        for name, member in members.items():
            member.offset = cls.offsets[name] = cls.nbytes
            cls.nbytes += 8 * member.words
            is_array = isinstance(member, Array)
            fields.append((name, ctypes.c_int64 * member.words if is_array else ctypes.c_int64))
        cls._ctype = type(cls.__name__, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})

    def __init__(self, pointer: Pointer) -> None:
        self.pointer = pointer

    @classmethod
    def row(cls, table: Pointer, index: Vec | int) -> Self:
        return cls(table + index * cls.nbytes)

    @classmethod
    def at(cls, address: int) -> Any:
        """For Python. It does not keep the memory alive."""
        return cls._ctype.from_address(address)

    @classmethod
    def pack(cls, **members: int | Sequence[int]) -> list[int]:
        """One record's words, with 0 for members that are not named."""
        words = [0] * (cls.nbytes // 8)
        for name, value in members.items():
            first = cls.offsets[name] // 8
            values = value if isinstance(value, Sequence) else [value]
            words[first : first + len(values)] = values
        return words

    @classmethod
    def array(cls, rows: Iterable[Sequence[int]]) -> NDArray[np.int64]:
        """A table, from each record's words."""
        return np.array(list(rows), np.int64).reshape(-1, cls.nbytes // 8)
