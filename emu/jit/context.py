"""The function being generated, which vector operations append to."""

from contextvars import ContextVar
from typing import NamedTuple

from llvmlite import ir

from emu.jit.cpu import Cpu


class Context(NamedTuple):
    builder: ir.IRBuilder
    cpu: Cpu


current: ContextVar[Context] = ContextVar("generating")


def builder() -> ir.IRBuilder:
    return current.get().builder


def cpu() -> Cpu:
    return current.get().cpu


def call_intrinsic(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return builder().call(function, arguments)
