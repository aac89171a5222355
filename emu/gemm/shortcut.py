"""Repeats a short product with no Python in between.

Checking arguments takes a hundred times as long as a small product, and even calling a Python
function takes longer. So `matmul` and `syrk` are built-in functions, generated like the rest. They
know a call by its arrays' types, shapes and strides and by the identity of its other arguments, and
leave any other call to the Python function that they wrap.
"""

import ctypes
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, ParamSpec

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from emu.gemm.driver import drive
from emu.gemm.packed import Packed, unwrap
from emu.gemm.plan import Plan
from emu.gemm.repeat import Entry, State, key_bytes, repeat
from emu.jit.memory import aligned_bytes
from emu.jit.routines import Body, routine
from emu.matrix.path import scalar_forced

Parameters = ParamSpec("Parameters")

_PYARRAY_NEW = 93  # Its place in numpy's table of C functions.
_FASTCALL_WITH_KEYWORDS = 0x82

_MOST_KNOWN = 512
_SCRATCH_BYTES = 1 << 20
_KEEP_GIL_NANOSECONDS = 5000


class Outcome(NamedTuple):
    """A result, the arrays that were used by name, and if it may be repeated, its plan and workers."""

    result: Any
    arrays: Mapping[str, NDArray[Any]]
    run_by: tuple[Plan, int] | None


class _Owner(ModuleType):
    """A built-in function's `__self__`. With a module there, it prints and pickles as usual."""

    __slots__ = ("state",)
    state: tuple[Any, ...]


def with_shortcut(function: Callable[Parameters, Outcome]) -> Callable[Parameters, Any]:
    """The function's arrays are called a and out, and b and c if it has them."""
    signature, known = inspect.signature(function), dict[bytes, tuple[Any, ...]]()

    def fallback(*arguments: Any, **keywords: Any) -> Any:
        outcome = function(*arguments, **keywords)
        names = [*list(signature.parameters)[: len(arguments)], *keywords]
        given = dict(zip(names, (*arguments, *keywords.values()), strict=True))
        if _can_repeat(outcome, given):
            if len(known) >= _MOST_KNOWN:
                known.clear()
            key = key_of(*arguments, **keywords)
            known[key] = _entry(key, outcome, given)
        return outcome.result

    bare = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
    doc = f"{function.__name__}{inspect.Signature(bare)}\n--\n\n{inspect.getdoc(function)}"
    texts = [ctypes.create_string_buffer(text.encode()) for text in (function.__name__, doc)]
    owner, scratch = _Owner(function.__module__), aligned_bytes((_SCRATCH_BYTES,))
    objects = known, fallback, scalar_forced, np.ndarray, Packed, Ellipsis
    words = np.array([0, 0, *map(id, objects), scratch.ctypes.data, *_c_functions()], np.int64)
    owner.state = words, objects, scratch, texts
    key_of = _built_in(key_bytes, owner, texts)
    return _built_in(repeat, owner, texts)


def _can_repeat(outcome: Outcome, given: dict[str, Any]) -> bool:
    """Only one short task, on the very arrays that were given."""
    if not outcome.run_by or not getattr(sys, "_is_gil_enabled", lambda: True)():
        return False
    plan, workers = outcome.run_by
    arrays = _given_arrays(outcome, given)
    pairs = ((arrays[name], used) for name, used in outcome.arrays.items())
    return (
        len(plan.tasks(workers)) == 1
        and not plan.is_sliced(workers)
        and plan.scratch_bytes <= _SCRATCH_BYTES
        and all(type(x) is np.ndarray and np.may_share_memory(x, used) for x, used in pairs)
    )


def _given_arrays(outcome: Outcome, given: dict[str, Any]) -> dict[str, Any]:
    b = unwrap(given.get("b", given["a"]))[0]
    return {"a": given["a"], "b": b, "out": outcome.result, "c": given.get("c")}


def _entry(key: bytes, outcome: Outcome, given: dict[str, Any]) -> tuple[Any, ...]:
    assert outcome.run_by
    (plan, workers), names, result = outcome.run_by, list(given), outcome.result
    tasks, arrays = plan.tasks(workers), _given_arrays(outcome, given)
    a, b = arrays["a"], arrays["b"]
    entry = Entry(
        len(key),
        routine(drive),
        plan.job.ctypes.data,
        tasks.ctypes.data,
        plan.nanoseconds > _KEEP_GIL_NANOSECONDS,
        result.dtype.num,
        result.ndim,
        names.index("a"),
        names.index("b" if "b" in given else "a"),
        *(-1 if given.get(name) is None else names.index(name) for name in ("out", "c")),
        *(end - x.ctypes.data for x in (a, b, result) for end in byte_bounds(x)),
    )
    words = np.array([*entry, *np.frombuffer(key, np.int64), *result.shape], np.int64)
    # Holding the objects whose addresses are in the key keeps others from taking their place.
    settings = [value for name, value in given.items() if name not in arrays]
    held = names, settings, [arrays[x].dtype for x in outcome.arrays], unwrap(given.get("b"))[1]
    return words, plan, tasks, held


def _built_in(body: Body, owner: _Owner, texts: Sequence[Any]) -> Callable[..., Any]:
    name, doc = map(ctypes.addressof, texts)
    code = routine(body, ModuleType.__basicsize__)
    definition = np.array([name, code, _FASTCALL_WITH_KEYWORDS, doc], np.int64)
    owner.state += (definition,)
    make = _python_api(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2
    )
    function: Callable[..., Any] = make(definition.ctypes.data, owner, owner.__name__)
    return function


def _c_functions() -> list[int | None]:
    words = ctypes.POINTER(ctypes.c_int64)
    open_capsule = _python_api("PyCapsule_GetPointer", words, ctypes.py_object, ctypes.c_char_p)
    table = open_capsule(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    pythons = (getattr(ctypes.pythonapi, name) for name in State._fields if name.startswith("Py"))
    return [table[_PYARRAY_NEW], *(ctypes.cast(x, ctypes.c_void_p).value for x in pythons)]


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))
