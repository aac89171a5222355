"""Compiles a routine whose arguments are a named tuple of pointers and int64."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, get_type_hints

from llvmlite import ir

from emu.jit import context
from emu.jit.cpu import chosen_cpu
from emu.jit.engine import Generator, native
from emu.jit.flow import function
from emu.jit.memory import Pointer
from emu.jit.vector import Vec

Body = Callable[..., Vec | int]


def generator(body: Body, *settings: Hashable) -> Generator:
    """For `body(*settings, call)`, where the annotation of `call` gives the native arguments."""
    record: Any = get_type_hints(body)["call"]
    kinds = get_type_hints(record).values()

    def typed(*pointers: Pointer) -> Vec | int:
        pairs = zip(pointers, kinds, strict=True)
        return body(*settings, record(*(x if kind is Pointer else x.address for x, kind in pairs)))

    return function(typed, len(kinds))


@cache
def routine(body: Body, *settings: Hashable) -> int:
    """The address of compiled code. Each setting's `repr` must say all that the code depends on."""
    key = f"{body.__module__}.{body.__name__} {settings}"
    return native(key, lambda cpu: generator(body, *settings)(cpu))


@contextmanager
def on_host() -> Iterator[None]:
    """Lets Python ask `emu.jit.host` about the CPU while no code is being generated."""
    token = context.current.set(context.Context(ir.IRBuilder(), chosen_cpu()))
    try:
        yield
    finally:
        context.current.reset(token)
