"""Memory in generated code: pointers, stack space, constant tables and variables; aligned arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from emu.jit.context import builder, call_intrinsic
from emu.jit.vector import BOOL, I32, I64, U8, Type, Vec

CACHE_LINE = 64
POINTER = ir.PointerType()


class Pointer:
    """An address. Adding to it counts bytes, and it need not be aligned."""

    def __init__(self, value: ir.Value) -> None:
        self.value = value

    @classmethod
    def from_address(cls, address: Vec) -> "Pointer":
        return cls(builder().inttoptr(address.value, POINTER))

    @property
    def address(self) -> Vec:
        return Vec(builder().ptrtoint(self.value, I64.llvm()), I64)

    def __add__(self, offset: Vec | int) -> "Pointer":
        if isinstance(offset, int) and offset == 0:
            return self
        count = offset.to(I64) if isinstance(offset, Vec) else I64(offset)
        return Pointer(builder().offset(self.value, count.value))

    def opaque(self) -> "Pointer":
        """The same address, though LLVM cannot tell, and so shares no work between the two."""
        signature = ir.FunctionType(POINTER, [POINTER])
        return Pointer(builder().asm(signature, "", "=r,0", [self.value], side_effect=True))

    def load(self, type: Type, lanes: int = 1) -> Vec:
        return Vec(builder().load_unaligned(self.value, type.llvm(lanes)), type, lanes)

    def store(self, vector: Vec) -> None:
        builder().store_unaligned(vector.value, self.value)

    def follow(self) -> "Pointer":
        """The pointer that is stored here."""
        return Pointer.from_address(self.load(I64))

    def word(self, index: Vec | int) -> Vec:
        """Element `index` of an array of int64."""
        return (self + index * 8).load(I64)

    def set_word(self, index: Vec | int, value: Vec | int) -> None:
        (self + index * 8).store(value.to(I64) if isinstance(value, Vec) else I64(value))

    def pointer(self, index: Vec | int) -> "Pointer":
        """Element `index` of an array of addresses."""
        return Pointer.from_address(self.word(index))

    def copy_from(self, source: "Pointer", size: Vec) -> None:
        operands = self.value, source.value, size.value, BOOL(False).value
        call_intrinsic("llvm.memcpy.p0.p0.i64", ir.VoidType(), *operands)

    def fill(self, byte: Vec, size: Vec) -> None:
        operands = self.value, byte.to(U8).value, size.value, BOOL(False).value
        call_intrinsic("llvm.memset.p0.i64", ir.VoidType(), *operands)

    def update_atomically(self, type: Type, change: Callable[[Vec], Vec]) -> Vec:
        """Replaces an aligned integer by `change` of it, and gives what it was."""
        seen = Variable(self.load(type))
        attempt, done = builder().append_basic_block(), builder().append_basic_block()
        builder().branch(attempt)
        builder().position_at_end(attempt)
        old = seen.value
        outcome = builder().cmpxchg(self.value, old.value, change(old).value, "seq_cst")
        seen.value = old.like(builder().extract_value(outcome, 0))
        builder().cbranch(builder().extract_value(outcome, 1), done, attempt)
        builder().position_at_end(done)
        return seen.value

    def load_acquire(self) -> Vec:
        """An aligned int64 that another thread writes with `store_release`."""
        return Vec(builder().load_atomic(self.value, "acquire", 8, typ=I64.llvm()), I64)

    def store_release(self, value: Vec) -> None:
        builder().atomic_rmw("xchg", self.value, value.value, "seq_cst")

    def prefetch(self) -> None:
        read, keep, data = I32(0).value, I32(3).value, I32(1).value
        call_intrinsic("llvm.prefetch.p0", ir.VoidType(), self.value, read, keep, data)

    def call(self, arguments: Sequence["Pointer | Vec"], tail: bool = False) -> Vec:
        """Calls the function at this address, and reads its result as an int64.

        A `tail` call is a jump. The caller must be of the same type, and return the result at once.
        """
        signature = ir.FunctionType(I64.llvm(), [argument.value.type for argument in arguments])
        function = builder().inttoptr(self.address.value, signature.as_pointer())
        values = [argument.value for argument in arguments]
        return Vec(builder().call(function, values, tail="musttail" if tail else False), I64)


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def aligned_bytes(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Zeros that start a cache line."""
    size = math.prod(shape)
    space = np.zeros(size + CACHE_LINE, np.uint8)
    start = -space.ctypes.data % CACHE_LINE
    return space[start : start + size].reshape(shape)


def stack(size: int) -> Pointer:
    """Scratch bytes that last as long as the call."""
    return _allocate(ir.ArrayType(U8.llvm(), size))


def constant_table(values: NDArray[Any]) -> Pointer:
    data, module = bytearray(values.tobytes()), builder().module
    type = ir.ArrayType(U8.llvm(), len(data))
    table = ir.GlobalVariable(module, type, module.get_unique_name("table"))
    table.initializer, table.global_constant = ir.Constant(type, data), True
    table.linkage, table.align, table.type = "private", CACHE_LINE, POINTER
    return Pointer(table)


def take(values: Vec, lanes: Vec) -> Vec:
    """`values[lanes]`, where each of `lanes` is known only when the code runs, and exists."""
    table = stack(values.lanes * values.type.size)
    table.store(values)
    return gather(table, values.type, lanes)


def gather(table: Pointer, type: Type, indices: Vec) -> Vec:
    result = ir.Constant(type.llvm(indices.lanes), None)
    for lane in range(indices.lanes):
        value = (table + indices[lane : lane + 1] * type.size).load(type)
        result = builder().insert_element(result, value.value, I32(lane).value)
    return Vec(result, type, indices.lanes)


class Variable:
    """A value that loops and branches can change. LLVM keeps it in registers."""

    def __init__(self, initial: Vec) -> None:
        self._type, self._lanes = initial.type, initial.lanes
        self._place = _allocate(initial.value.type)
        self.value = initial

    @property
    def value(self) -> Vec:
        return self._place.load(self._type, self._lanes)

    @value.setter
    def value(self, vector: Vec) -> None:
        self._place.store(vector)


def _allocate(type: ir.Type) -> Pointer:
    with builder().goto_entry_block():
        space = builder().alloca(type)
    space.align, space.type = CACHE_LINE, POINTER
    return Pointer(space)
