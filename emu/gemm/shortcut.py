"""Repeats a short product with no Python in between.

Even calling a Python function takes longer than a small product. So `matmul` and `syrk` are
built-in functions, generated like the rest. They run the plan of a call that they know, and leave
any other call to the Python function that they wrap.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, ParamSpec

import numpy as np
from numpy.lib.array_utils import byte_bounds

from emu.arrays import AnyArray
from emu.gemm.driver import DriverCall, drive
from emu.gemm.packed import Packed, unwrap
from emu.gemm.plan import GemmPlan
from emu.gemm.reading import DONE
from emu.jit.flow import branches, leave, loop, when
from emu.jit.memory import Pointer, Variable, aligned_bytes, stack
from emu.jit.objects import array_constructor, data_of, item_of, slot_of, type_of
from emu.jit.repeats import CallKey, FastCall, KnownCalls, call_python, has_gil, table_of, value_of
from emu.jit.routines import routine
from emu.jit.struct import Address, Array, Integer, Struct
from emu.jit.vector import I32, I64, Vec
from emu.matrix.path import scalar_forced

Parameters = ParamSpec("Parameters")

_SCRATCH_BYTES = 1 << 20
_KEEP_GIL_NANOSECONDS = 5000


class GemmOutcome(NamedTuple):
    """A result, the arrays that were used by name, and if it may be repeated, its plan and workers."""

    result: Any
    arrays: Mapping[str, AnyArray]
    run_by: tuple[GemmPlan, int] | None


class _Environment(Struct):
    """The scratch space is `busy` while a call that has let go of the GIL uses it."""

    busy = Integer()
    scratch = Address()
    new_array = Address()
    fallback = Address()  # From here on they are Python objects.
    scalar_forced = Address()
    ndarray = Address()
    packed = Integer()
    ellipsis = Address()


class _KnownProduct(Struct):
    driver = Address()
    job = Address()
    bounds = Address()
    is_long = Integer()
    positions = Array(4)  # Of a, b, out and c among the arguments, or -1.
    extents = Array(6)  # The offsets between which each of a, b and out lies.
    type_number = Integer()  # From here on they describe the result.
    ndim = Integer()
    shape = Array()


def with_shortcut(function: Callable[Parameters, GemmOutcome]) -> Callable[Parameters, Any]:
    """The function's arrays are called a and out, and b and c if it has them."""
    signature = inspect.signature(function)

    def fallback(*arguments: Any, **keywords: Any) -> Any:
        outcome = function(*arguments, **keywords)
        names = [*list(signature.parameters)[: len(arguments)], *keywords]
        given = dict(zip(names, (*arguments, *keywords.values()), strict=True))
        if value := _known_product(outcome, given):
            held = [*names, *(part for x in given.values() for part in unwrap(x))]
            known.remember(key_of(*arguments, **keywords), value, held)
        return outcome.result

    scratch = aligned_bytes((_SCRATCH_BYTES,))
    environment = _Environment.pack(
        scratch=scratch.ctypes.data,
        new_array=array_constructor(),
        fallback=id(fallback),
        scalar_forced=id(scalar_forced),
        ndarray=id(np.ndarray),
        packed=id(Packed),
        ellipsis=id(Ellipsis),
    )
    known = KnownCalls(function.__module__, environment, held=(scratch, fallback))
    key_of = known.built_in(_key_of)
    bare = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
    doc = f"{function.__name__}{inspect.Signature(bare)}\n--\n\n{inspect.getdoc(function)}"
    return known.built_in(_repeat, function.__name__, doc)


def _known_product(outcome: GemmOutcome, given: dict[str, Any]) -> tuple[Any, ...] | None:
    """A `_KnownProduct` and what it points to, if the call was one short task on the arrays given."""
    if not outcome.run_by or not has_gil():
        return None
    (plan, workers), names, result = outcome.run_by, list(given), outcome.result
    tasks, b = plan.tasks(workers), "b" if "b" in given else "a"
    arrays = {"a": given["a"], "b": unwrap(given[b])[0], "out": result, "c": given.get("c")}
    pairs = ((arrays[name], used) for name, used in outcome.arrays.items())
    is_short = len(tasks) == 1 and not plan.is_sliced(workers)
    is_direct = all(type(x) is np.ndarray and np.may_share_memory(x, used) for x, used in pairs)
    if not (is_short and is_direct) or plan.scratch_bytes > _SCRATCH_BYTES:
        return None
    matrices = arrays["a"], arrays["b"], result
    words = _KnownProduct.pack(
        driver=routine(drive),
        job=plan.job.ctypes.data,
        bounds=tasks.ctypes.data,
        is_long=plan.nanoseconds > _KEEP_GIL_NANOSECONDS,
        positions=[-1 if given.get(x) is None else names.index(x) for x in ("a", b, "out", "c")],
        extents=[end - x.ctypes.data for x in matrices for end in byte_bounds(x)],
        type_number=result.dtype.num,
        ndim=result.ndim,
        shape=result.shape,
    )
    return np.array(words, np.int64), plan, tasks


def _key_of(call: FastCall) -> Vec:
    return _key(_Environment(table_of(call).own), call).as_bytes()


def _repeat(call: FastCall) -> Vec:
    """It returns 0 only where Python has set an exception."""
    environment = _Environment(table_of(call).own)

    def fall_back_if(condition: Vec) -> None:
        with when(condition):
            leave(call_python("PyObject_Vectorcall", environment.fallback, *call[1:]))

    fall_back_if(environment.busy != 0)
    entry = _key(environment, call).find()
    fall_back_if(entry.address == 0)
    known = _KnownProduct(data_of(item_of(value_of(entry), 0)))
    a_at, b_at, out_at, c_at = map(known.positions.word, range(4))
    a, b = (data_of(_unwrap(environment, call, at)[0]) for at in (a_at, b_at))

    result = Variable(I64(0))
    for allocates in branches(out_at < 0):
        if allocates:
            array = environment.ndarray, known.ndim, known.shape, known.type_number
            result.value = environment.new_array.call([*array, *[I64(0)] * 5])
            with when(result.value == 0):
                leave(0)
        else:
            result.value = call.arguments.word(out_at)
            a_low, a_high, b_low, b_high, out_low, out_high = map(known.extents.word, range(6))
            for factor, low, high in (a, a_low, a_high), (b, b_low, b_high):
                distance = factor.address - data_of(Pointer.from_address(result.value)).address
                fall_back_if((distance + low < out_high) & (out_low < distance + high))
            call_python("Py_IncRef", result.value)

    d, status = data_of(Pointer.from_address(result.value)), Variable(I64(DONE))
    arguments = DriverCall(known.job, known.bounds, a, b, d, environment.scratch)
    for releases_gil in branches((known.is_long != 0) | (c_at >= 0)):
        if not releases_gil:
            status.value = known.driver.call(arguments)
            continue
        environment.busy = 1
        call_python("Py_IncRef", entry)
        with when(c_at >= 0):  # numpy may let go of the GIL as it copies.
            assignment = result.value, environment.ellipsis, call.arguments.word(c_at)
            status.value = call_python("PyObject_SetItem", *assignment).to(I32).to(I64)
        with when(status.value == DONE):
            thread = call_python("PyEval_SaveThread")
            status.value = known.driver.call(arguments)
            call_python("PyEval_RestoreThread", thread)
        environment.busy = 0
        call_python("Py_DecRef", entry)
    with when(status.value != DONE):
        call_python("Py_DecRef", result.value)
    with when(status.value < 0):
        leave(0)
    fall_back_if(status.value != DONE)
    return result.value


def _key(environment: _Environment, call: FastCall) -> CallKey:
    key, scalar = CallKey(call), stack(8)
    call_python("PyContextVar_Get", environment.scalar_forced, I64(0), scalar)
    key.add(scalar.word(0))
    call_python("Py_DecRef", scalar.word(0))
    for position in loop(key.count):
        argument, panels = _unwrap(environment, call, position)
        key.add(panels)
        key.add_argument(argument)
    return key


def _unwrap(environment: _Environment, call: FastCall, position: Vec) -> tuple[Pointer, Vec]:
    """An argument and 0, or a packed matrix's array and the address of its layout."""
    argument = call.arguments.pointer(position)
    array, panels = Variable(argument.address), Variable(I64(0))
    with when(type_of(argument) == environment.packed):
        parts = slot_of(argument, object)
        with when(parts.address != 0):
            array.value, panels.value = (item_of(parts, index).address for index in range(2))
    return Pointer.from_address(array.value), panels.value
