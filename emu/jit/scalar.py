"""Scalar code: numba turns Python into LLVM IR, which then joins the same engine and cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from emu.jit.cpu import Cpu
from emu.jit.engine import ENTRY, ModuleMaker

Values: TypeAlias = NDArray[np.float64]
F = TypeVar("F", bound=Callable[..., Any])

# Code that neither allocates nor raises needs nothing of numba's at run time.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
INNER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# Variables such as NUMBA_BOUNDSCHECK are meant for the user's own code, and override those options.
_SETTINGS = {"DISABLE_JIT": 0, "BOUNDSCHECK": None, "DEBUGINFO_DEFAULT": 0}


def compiled(function: F) -> F:
    """Makes a function callable from scalar code."""
    return cast(F, register_jitable(**INNER_OPTIONS)(function))


def scalar_function(body: Callable[..., int], arguments: Sequence[types.Type]) -> ModuleMaker:
    """A generator for `engine.native`, of a function that returns an int64."""

    def generate(cpu: Cpu) -> llvm.ModuleRef:
        with _default_settings():
            callback = numba.cfunc(types.int64(*arguments), **_OPTIONS)(body)
        module = llvm.parse_assembly(callback.inspect_llvm())
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name == callback.native_name:
                symbol.name = ENTRY
            elif not symbol.is_declaration:
                symbol.linkage = "internal"
        cpu.optimise(module)
        return module

    return generate


@contextmanager
def _default_settings() -> Iterator[None]:
    with global_compiler_lock:  # So that no other thread compiles with them.
        numba.config.reload_config()  # Or numba would read a changed environment in the midst.
        theirs = {name: getattr(numba.config, name) for name in _SETTINGS}
        vars(numba.config).update(_SETTINGS)
        try:
            yield
        finally:
            vars(numba.config).update(theirs)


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
