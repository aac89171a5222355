"""One call: its arguments as the tables that `caller.py` reads, and then its results."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu import checks
from emu.amd.calls import values
from emu.amd.calls.caller import CallRecord
from emu.amd.calls.convention import WORK_ITEM_IDS, AbiPlace
from emu.amd.calls.program import AmdFunction
from emu.amd.calls.signature import LDS, PRIVATE, Field, Formal, Signature, ValueType, fields
from emu.arrays import AnyArray, as_numpy, is_tensor
from emu.errors import EmuError, shorten
from emu.jit.memory import round_up
from emu.simt.arguments import pointed_array
from emu.simt.memory.regions import Region
from emu.simt.placement import place_arrays

_ALIGNMENT, _MOST_LANES = 64, 2**26
_RECORD = 2**62  # The address of the call's record, which is there for the caller's steps alone.


@dataclass(frozen=True, eq=False)
class Addresses:
    """What `emu.address_of` gives: pointers to these byte offsets in an array."""

    array: AnyArray
    offsets: NDArray[np.int64]


class _Leaf(NamedTuple):
    name: str
    formal: Formal
    field: Field
    value: Any


class Call:
    """`frame` is the size of the caller's data in each lane's scratch. `lds` is what the workgroup
    needs, with the arrays in LDS after the `lds` bytes that are given.
    """

    def __init__(self, signature: Signature, given: Sequence[Any], lds: int) -> None:
        self.lds = self._lds_start = round_up(lds, _ALIGNMENT)
        self._signature, self.frame = signature, self.result_frame(signature)
        self._in_lds: dict[int, tuple[int, AnyArray]] = {}  # By each array's id.
        self._in_scratch: dict[int, tuple[int, AnyArray]] = {}
        self._lengths: dict[int, str] = {}  # An argument with each number of lanes.
        leaves = [
            _pointing(leaf)
            for number, (formal, value) in enumerate(zip(signature.parameters, given, strict=True))
            for leaf in _leaves(f"argument {number}", formal, formal.type, value)
        ]
        pointers = [x for x in leaves if isinstance(x.value, Addresses) and x.field.bits == 64]
        self._addresses, self.regions = place_arrays({x.name: x.value.array for x in pointers})
        self._rows = [(leaf.name, row) for leaf in leaves for row in self._encoded(leaf)]
        if not self._in_lds:
            self.lds = self._lds_start = lds

    @staticmethod
    def result_frame(signature: Signature) -> int:
        """Scratch starts with space for a result that is returned in memory."""
        return round_up(signature.result.size, _ALIGNMENT)

    def lanes(self, count: int | None, wave_size: int) -> int:
        """How many the call has: one wave's, unless the arguments or `count` say."""
        lengths = dict(self._lengths)
        if count is not None:
            lengths[checks.whole_number("count", count, 0, _MOST_LANES)] = "count"
        if len(lengths) > 1:
            found = " and ".join(f"{name} is for {n:,}" for n, name in lengths.items())
            raise EmuError(f"The numbers of lanes differ: {found}.")
        return next(iter(lengths), wave_size)

    def _encoded(self, leaf: _Leaf) -> Sequence[AnyArray]:
        """A row of words for each register, or the bytes of a `byval` copy."""
        name, formal, field, value = leaf
        if isinstance(value, Addresses):
            if field.space == PRIVATE:
                self._lengths[len(value.array)] = name
            if "byval" in formal.attributes:
                if (rows := _lane_bytes(value.array)).shape[1] != formal.size:
                    raise EmuError(
                        f"{name} is a byval copy of {formal.size} bytes, but each lane's row has "
                        f"{rows.shape[1]}."
                    )
                return [rows]
            value = value.offsets + self._address(name, field, value.array)
        elif "byval" in formal.attributes:
            raise EmuError(f"{name} is a byval copy. Pass an array with a row for each lane.")
        words = values.encode(name, field, value, formal.extension)
        if np.ndim(value) > bool(field.length):
            self._lengths[words.shape[1]] = name
        return list(words)

    def _address(self, name: str, field: Field, array: AnyArray) -> int:
        if field.bits == 64:
            return self._addresses[id(array)]
        if field.space == LDS and id(array) not in self._in_lds:
            self._in_lds[id(array)] = round_up(self.lds, _ALIGNMENT), array
            self.lds = round_up(self.lds, _ALIGNMENT) + array.nbytes
        elif field.space == PRIVATE and id(array) not in self._in_scratch:
            self._in_scratch[id(array)] = self.frame, array
            self.frame += round_up(_lane_bytes(array).shape[1], _ALIGNMENT)
        elif field.space not in (LDS, PRIVATE):
            raise EmuError(f"{name} is {field}, and emu puts no array in that address space.")
        return (self._in_lds if field.space == LDS else self._in_scratch)[id(array)][0]

    def prepare(self, function: AmdFunction, count: int, block: Sequence[int]) -> int:
        """Fills the tables, and gives the number of workgroups."""
        lanes, items, placement = function.target.lanes, math.prod(block), function.placement
        workgroups, pitch = -(-count // items), round_up(items, lanes)
        if self._in_lds and workgroups > 1:
            raise EmuError(
                f"An array in LDS belongs to one workgroup, of {items:,} lanes here, but the call "
                f"has {count:,}. Pass fewer."
            )
        self._function, columns = function, workgroups * pitch
        workgroup, item = np.divmod(np.arange(count), items)
        self._columns = slice(count) if items == pitch else workgroup * pitch + item
        self._active = np.zeros(columns, bool)
        self._active[self._columns] = True
        masks = np.packbits(self._active, bitorder="little").view(np.uint32)
        self._inputs = np.zeros((len(function.inputs), columns), np.uint32)
        self._inputs[: lanes // 32, ::lanes] = masks.reshape(-1, lanes // 32).T
        needs_stack = placement.stack_size or placement.result_pointer or self._in_scratch
        size = function.stack_pointer + placement.stack_size if needs_stack else 0
        self._stack = np.zeros((2, columns, size), np.uint8)  # Before the call, and after it.
        self._defined = np.zeros(size, np.uint8)
        if WORK_ITEM_IDS in placement.implicit:
            x, y, z = np.unravel_index(item, block, "F")
            self._inputs[lanes // 32, self._columns] = x | (y << 10) | (z << 20)
        places = [x for words in placement.arguments for x in words]
        for place, (name, row) in zip(places, self._rows, strict=True):
            self._pass(name, place, row)
        for start, array in self._in_scratch.values():
            self._put_in_scratch(start, _lane_bytes(array))
        self._lds = np.zeros((2, self.lds - self._lds_start), np.uint8)
        for start, array in self._in_lds.values():
            self._lds[0, start - self._lds_start :][: array.nbytes] = _bytes(array)
        self._outputs = np.zeros((len(placement.results), columns), np.uint32)
        self._returned = np.zeros(columns // lanes, bool)
        return workgroups

    def _pass(self, name: str, place: AbiPlace, row: AnyArray) -> None:
        function = self._function
        if place.file == "stack":
            content = row if row.ndim == 2 else _lane_bytes(row)[:, : place.bits // 8]
            self._put_in_scratch(function.stack_pointer + place.number, content)
        elif place.file:
            words = self._inputs[function.inputs.index(place)]
            words[self._columns] = row
            waves = words.reshape(-1, function.target.lanes)
            if place.file == "s" and ((waves != waves[:, :1]).ravel() & self._active).any():
                raise EmuError(
                    f"{name} is inreg, so the {function.target.lanes} lanes of a wave share it, but "
                    "their values differ."
                )

    def _put_in_scratch(self, start: int, rows: NDArray[np.uint8]) -> None:
        span = slice(start, start + rows.shape[1])
        self._stack[0][self._columns, span], self._defined[span] = rows, 255

    def record(self) -> Region:
        tables = {
            "inputs": self._inputs,
            "outputs": self._outputs,
            "returned": self._returned,
            "stack_in": self._stack[0],
            "stack_out": self._stack[1],
            "stack_defined": self._defined,
            "lds_in": self._lds[0],
            "lds_out": self._lds[1],
        }
        words = CallRecord.pack(
            columns=len(self._active),
            stack_size=len(self._defined),
            lds_start=self._lds_start,
            lds_size=self._lds.shape[1],
            **{name: table.ctypes.data for name, table in tables.items()},
        )
        content = CallRecord.array([words]).tobytes()
        return Region("the call's record", _RECORD, np.frombuffer(content, np.uint8))

    def finish(self) -> Any:
        """Copies the arrays in LDS and in scratch back, and gives the result."""
        function = self._function
        missing = self._active[:: function.target.lanes] & ~self._returned
        if missing.any():
            raise EmuError(
                f"Wave {missing.argmax()} of the call ended inside {function.name}, and never returned."
            )
        stack = self._stack[1][self._columns]
        for start, array in self._in_scratch.values():
            _copy_back(array, stack[:, start:][:, : _lane_bytes(array).shape[1]].ravel())
        for start, array in self._in_lds.values():
            _copy_back(array, self._lds[1, start - self._lds_start :][: array.nbytes])
        result, rows, found = self._signature.result, self._outputs[:, self._columns], []
        for field in fields(result.type):
            if result.extension == "zeroext":
                field = replace(field, kind="uint")
            if function.placement.result_pointer:
                found.append(values.decode_memory(field, stack))
            else:
                own, rows = np.split(rows, [len(field.word_bits)])
                found.append(values.decode(field, own))
        return _nested(result.type, iter(found)) if found else None


def _leaves(name: str, formal: Formal, type: ValueType, value: Any) -> Iterator[_Leaf]:
    if isinstance(type, Field):
        yield _Leaf(name, formal, type, value)
        return
    if not isinstance(value, tuple) or len(value) != len(type):
        raise EmuError(f"{name} has {len(type)} members. Pass a tuple with the values of each.")
    for number, (member, part) in enumerate(zip(type, value, strict=True)):
        yield from _leaves(f"member {number} of {name}", formal, member, part)


def _nested(type: ValueType, found: Iterator[AnyArray]) -> Any:
    return next(found) if isinstance(type, Field) else tuple(_nested(x, found) for x in type)


def _pointing(leaf: _Leaf) -> _Leaf:
    """A pointer's value becomes `Addresses`, or a number."""
    name, _, field, value = leaf
    if field.kind != "pointer":
        if isinstance(value, Addresses):
            raise EmuError(f"{name} is {field}, but a pointer was passed.")
        return leaf
    shape = (field.length,) if field.length else ()
    if value is None:
        return leaf._replace(value=np.full(shape, -1 if field.space in (LDS, PRIVATE) else 0))
    if isinstance(value, np.ndarray) or is_tensor(value):
        value = Addresses(pointed_array(name, value), np.zeros(shape, np.int64))
    if isinstance(value, Addresses) and field.space == PRIVATE:
        if not value.array.ndim or value.offsets.any():
            raise EmuError(
                f"{name} points to each lane's own scratch. Pass an array with a row for each lane."
            )
    elif not isinstance(value, Addresses | int | list):
        raise EmuError(
            f"{name} is a pointer, but {shorten(repr(value))} was passed. Pass a numpy array, "
            "emu.address_of(array, index) or None."
        )
    return leaf._replace(value=value)


def addresses_in(array: Any, index: Any) -> Addresses:
    array, index = pointed_array("The array", array), np.asarray(as_numpy("The index", index))
    if index.dtype.kind not in "iu":
        raise EmuError(f"The index holds {index.dtype.name}. Pass integers.")
    return Addresses(array, index.astype(np.int64) * array.itemsize * math.prod(array.shape[1:]))


def _bytes(array: AnyArray) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _lane_bytes(array: AnyArray) -> NDArray[np.uint8]:
    return _bytes(array).reshape(len(array), array.itemsize * math.prod(array.shape[1:]))


def _copy_back(array: AnyArray, content: NDArray[np.uint8]) -> None:
    if array.flags.writeable:
        _bytes(array)[:] = content
    elif not np.array_equal(_bytes(array), content):
        raise EmuError("The function has written to a read-only array. Pass a copy.")
