"""Lays a launch's arguments out as the kernel expects them, and gives each array an address."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from emu import checks
from emu.arrays import AnyArray, as_numpy, is_tensor
from emu.errors import EmuError, shorten
from emu.jit.memory import round_up
from emu.simt import types
from emu.simt.memory.regions import Region
from emu.simt.parameters import SCRATCH_POINTERS, Parameter
from emu.simt.placement import ArrayPointer, BareAddress, host_regions, place_arrays
from emu.simt.program import KernelProgram

_FLOATS = {2: "float16", 4: "float32", 8: "float64"}


class LaunchMemory(NamedTuple):
    """As `Arguments` has them."""

    regions: list[Region]
    lds: int
    preloaded: bytes


class Arguments:
    """`lds` is the workgroup's bytes in all. `regions` are all that the kernel may touch.

    `preloaded` is the part of the arguments that waves start with in registers.
    """

    def __init__(
        self,
        program: KernelProgram,
        grid: Sequence[int],
        block: Sequence[int],
        values: Sequence[Any],
        lds: int,
        reachable: Sequence[Any],
    ) -> None:
        self._arrays: dict[str, AnyArray] = {}
        self._at_host: dict[str, AnyArray] = {}
        self.lds = program.lds + max(lds, program.triton.lds if program.triton else 0)
        parameters = program.parameters
        given = zip(parameters, _complete(program, values), strict=True)
        taken = []
        for number, (parameter, value) in enumerate(given):
            name = f"argument {number}" + (
                f" ({shorten(parameter.name)})" if parameter.name else ""
            )
            taken.append((name, parameter, self._take(name, parameter, value)))
        for number, value in enumerate(reachable):
            add = self._add_pointer if isinstance(value, ArrayPointer) else self._add_array
            if not isinstance(value, Region):  # That has its address already.
                add(f"reachable array {number}", value)
        self._addresses, self.regions = place_arrays(self._arrays)
        encoded = [self._encode(*argument) for argument in taken]
        require_lds(program, self.lds)
        own, self.preloaded = program.dispatch(grid, block, encoded, self.lds)
        # A table of pointers holds the host's addresses, so each array is found at those too.
        self.regions += [Region(x.name, x.array.ctypes.data, x.array) for x in self.regions]
        if self._at_host:  # These are whole buffers, of which the others may be parts.
            self.regions = host_regions(self._at_host) + self.regions
        self.regions = [x for x in reachable if isinstance(x, Region)] + self.regions + own

    def _take(self, name: str, parameter: Parameter, value: Any) -> Any:
        """The value, checked against its parameter and with its arrays noted."""
        if parameter.kind == "dynamic_shared_pointer":  # OpenCL's __local: the value is its size.
            start = round_up(self.lds, parameter.alignment)
            self.lds = start + checks.whole_number(f"{name}, a size in LDS,", value, 0)
            return start
        is_number = isinstance(value, int | float | np.generic | bytes | tuple)
        if parameter.kind == "by_value" or (parameter.kind == "pointer_or_value" and is_number):
            value = as_numpy(name, value, in_place=True)
            if isinstance(value, np.ndarray) and not value.ndim:
                value = value.astype(value.dtype.newbyteorder("="))[()]
            value = types.as_declared(name, parameter.type_name, parameter.size, value)
            _require_kind_in_use(name, parameter, value)
            if isinstance(value, np.ndarray) and value.size == 1:
                raise EmuError(
                    f"{name} is passed by value, but it is an array of one element. Pass array.item(), "
                    "or the tuple (array,) if its address is meant."
                )
            return self._take_members(name, value)
        if value is None or isinstance(value, BareAddress):
            return value
        if isinstance(value, ArrayPointer):
            return self._add_pointer(name, value)
        if not (isinstance(value, np.ndarray) or is_tensor(value)):
            raise EmuError(
                f"{name} is a pointer, but {shorten(repr(value))} was passed. Pass a numpy array or None."
            )
        array = self._add_array(name, value)
        types.require_elements(name, parameter.type_name, array.dtype)
        return array

    def _take_members(self, name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(
                self._take_members(f"member {n} of {name}", x) for n, x in enumerate(value)
            )
        if isinstance(value, ArrayPointer):
            return self._add_pointer(name, value)
        if not (isinstance(value, np.ndarray) or is_tensor(value)):
            return value
        if not value.ndim:
            raise EmuError(
                f"{name} is a 0-d array, which in a struct could be a number or a pointer. Pass a "
                "numpy scalar, or array.reshape(1)."
            )
        return self._add_array(name, value)

    def _encode(self, name: str, parameter: Parameter, value: Any) -> bytes:
        size = parameter.size
        if isinstance(value, int | float | np.integer | np.bool_) or (
            isinstance(value, np.floating) and value.itemsize != size
        ):
            return _number(name, value, size)
        content, _ = self._member(name, value)
        if len(content) != size:
            hint = (
                " In a tuple, Python's numbers have 4 bytes: use numpy's for other sizes. A "
                "3-vector has 4 members."
                if isinstance(value, tuple)
                else ""
            )
            raise EmuError(
                f"{name} is {_describe(parameter)}, but what was passed has {len(content)} bytes.{hint}"
            )
        return content

    def _member(self, name: str, value: Any) -> tuple[bytes, int]:
        """Its bytes and its alignment, as C would have them."""
        if value is None or isinstance(value, np.ndarray):
            return struct.pack("<Q", 0 if value is None else self._addresses[id(value)]), 8
        if isinstance(value, ArrayPointer):
            memory = value.memory
            start = memory.ctypes.data if value.at_host_address else self._addresses[id(memory)]
            return struct.pack("<Q", (start + value.offset) % 2**64), 8
        if isinstance(value, np.generic | bytes) and not isinstance(value, str):
            content = value if isinstance(value, bytes) else value.tobytes()
            return content, max(min(len(content) & -len(content), 8), 1)
        if isinstance(value, int | float):
            size = 1 if isinstance(value, bool) else 4
            return _number(name, value, size), size
        if not isinstance(value, tuple):
            raise EmuError(
                f"{name} is {type(value).__name__}. Pass a numpy array, a number, None or a tuple of those."
            )
        content, widest = b"", 1
        for number, member in enumerate(value):
            part, alignment = self._member(f"member {number} of {name}", member)
            content += bytes(-len(content) % alignment) + part
            widest = max(widest, alignment)
        return content + bytes(-len(content) % widest), widest

    def _add_pointer(self, name: str, pointer: ArrayPointer) -> ArrayPointer:
        (self._at_host if pointer.at_host_address else self._arrays)[name] = pointer.memory
        return pointer

    def _add_array(self, name: str, value: Any) -> AnyArray:
        array = pointed_array(name, value)
        self._arrays[name] = array
        return array


def _require_kind_in_use(name: str, parameter: Parameter, value: Any) -> None:
    """A Python number does not show whether its bits are meant, as a numpy scalar does."""
    if parameter.used_as == "float" and type(value) is int and value:
        fix = f"{value}.0, or np.int{8 * parameter.size}({value})"
    elif parameter.used_as == "integer" and type(value) is float and value:
        fix = f"an int, or np.float{8 * parameter.size}({value})"
    else:
        return
    raise EmuError(
        f"{name} is {value}, but the kernel uses it in {parameter.used_as} arithmetic. Pass {fix} if "
        "its bits are meant."
    )


def pointed_array(name: str, value: Any) -> AnyArray:
    """The memory of an array or a tensor, for a kernel to reach through a pointer."""
    array = as_numpy(name, value, in_place=True)
    if not isinstance(array, np.ndarray) or array.dtype.hasobject or not array.dtype.isnative:
        raise EmuError(f"{name} must be a numpy array of numbers, in the host's byte order.")
    if not array.flags.c_contiguous:
        fix = (
            "its .T, which is the same memory,"
            if array.flags.f_contiguous
            else "the array that it is a view of,"
        )
        raise EmuError(
            f"{name} is not C-contiguous, but a kernel sees only a pointer. Pass {fix} or "
            f"{'tensor.contiguous()' if is_tensor(value) else 'np.ascontiguousarray of it'}."
        )
    return array


def require_lds(program: KernelProgram, size: int) -> None:
    if size > program.most_lds:
        raise EmuError(
            f"The workgroup needs {size:,} bytes of LDS, but {program.registers.target.name} "
            f"has {program.most_lds:,}. Use smaller tiles, or fewer stages."
        )


def _complete(program: KernelProgram, values: Sequence[Any]) -> Sequence[Any]:
    """A value for each parameter."""
    parameters = program.parameters
    if program.triton and len(values) == len(parameters) - SCRATCH_POINTERS:
        return [*values, *[None] * SCRATCH_POINTERS]
    own = [x for x in parameters if not x.is_padding]
    if len(values) == len(own):
        given = iter(values)
        return [bytes(x.size) if x.is_padding else next(given) for x in parameters]
    if len(values) != len(parameters):
        last = [x.kind for x in parameters[-SCRATCH_POINTERS:]]
        like_triton = last == ["global_buffer"] * SCRATCH_POINTERS
        hint = " Triton adds two pointers, which may be None, and drops its constants."
        raise EmuError(
            f"{program.name} takes {len(own)} arguments, not {len(values)}: "
            f"{shorten(', '.join(map(_describe, own)), 1000)}.{hint if like_triton else ''}"
        )
    return values


def _describe(parameter: Parameter) -> str:
    what = f"{parameter.size} bytes" if parameter.kind.endswith("value") else "a pointer"
    return f"{parameter.name} ({what})" if parameter.name else what


def _number(name: str, value: Any, size: int) -> bytes:
    try:
        if isinstance(value, float | np.floating):
            return bytes(types.as_float(name, _FLOATS[size], float(value)).tobytes())
        return int(value).to_bytes(size, "little", signed=bool(value < 0))
    except (KeyError, OverflowError):
        raise EmuError(f"{name} has {size} bytes, which cannot hold {shorten(value)}.") from None
