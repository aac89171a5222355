"""The function being generated, which vector operations append to."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from llvmlite import ir

from emu.jit.builder import Builder
from emu.jit.cpu import Cpu, chosen_cpu


class _Generation(NamedTuple):
    builder: Builder
    cpu: Cpu


_current: ContextVar[_Generation] = ContextVar("generating")


@contextmanager
def generating(emitter: Builder, target: Cpu) -> Iterator[None]:
    token = _current.set(_Generation(emitter, target))
    try:
        yield
    finally:
        _current.reset(token)


def on_host() -> AbstractContextManager[None]:
    """Lets Python ask `emu.jit.host` about the CPU while no code is being generated."""
    return generating(Builder(), chosen_cpu())


def builder() -> Builder:
    return _current.get().builder


def cpu() -> Cpu:
    return _current.get().cpu


def call_intrinsic(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return builder().call(function, arguments)
