"""Scalar code: numba turns Python into LLVM IR, which then joins the same engine and cache."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from emu.jit.cpu import Cpu
from emu.jit.engine import ENTRY, Generator

Values: TypeAlias = NDArray[np.float64]
Function = TypeVar("Function", bound=Callable[..., Any])

# Code that neither allocates nor raises needs nothing of numba's at run time.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def compiled(function: Function) -> Function:
    """Makes a function callable from scalar code."""
    return cast(Function, register_jitable(no_cpython_wrapper=True, **_OPTIONS)(function))


def scalar_function(body: Callable[..., int], arguments: Sequence[types.Type]) -> Generator:
    """A generator for `engine.native`, of a function that returns an int64."""

    def generate(cpu: Cpu) -> llvm.ModuleRef:
        # NUMBA_DISABLE_JIT is meant for the user's own code. Ours cannot run uncompiled.
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            callback = numba.cfunc(types.int64(*arguments), **_OPTIONS)(body)
        finally:
            numba.config.DISABLE_JIT = disabled
        module = llvm.parse_assembly(callback.inspect_llvm())
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name == callback.native_name:
                symbol.name = ENTRY
            elif not symbol.is_declaration:
                symbol.linkage = "internal"
        cpu.optimise(module)
        return module

    return generate


@intrinsic
def array_at(typing: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """The C-ordered array at an address. `numba.carray` would need numba's run time."""
    array_type = types.Array(dtype.instance_type, len(shape), "C")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        array = context.make_array(array_type)(context, builder)
        lengths = cgutils.unpack_tuple(builder, arguments[1])
        strides = [ir.Constant(ir.IntType(64), array_type.dtype.bitwidth // 8)]
        for length in reversed(lengths[1:]):
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return array_type(types.int64, types.UniTuple(types.int64, len(shape)), dtype), emit


@intrinsic(prefer_literal=True)
def stack(typing: Any, words: Any) -> Any:
    """The address of a constant number of 64-bit words, which last until the caller returns."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        space = cgutils.alloca_once(builder, ir.IntType(64), size=words.literal_value)
        return builder.ptrtoint(space, ir.IntType(64))

    return types.int64(words), emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c in the type of c, rounded once."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.fma(*arguments)

    return c(c, c, c), emit
