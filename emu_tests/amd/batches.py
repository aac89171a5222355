"""Runs many cases in one kernel, each on registers and memory of its own.

A case finds its inputs in v4 to v15 and s8 to s23, and all of those are compared afterwards. Its
window of memory is at s[4:5], or at the start of LDS, or cut into the lanes' scratch. It may use the
registers beyond.
"""

from copy import deepcopy

import numpy as np

import emu
from emu_tests.kernels.snippets import source, with_pointer

WINDOW, PRIVATE = 2048, 32  # Bytes of memory in all, and in a lane's scratch.
_RECORD = np.dtype(
    [("memory", "u1", WINDOW), ("lds", "u1", WINDOW), ("v", "u4", (64, 12)), ("s", "u4", 16)]
)


class State:
    """Random registers and memory, of which `memory` is global, or else scratch."""

    def __init__(self, rng, lanes, full=False):
        self.v = rng.integers(0, 2**32, (16, lanes), "u4")
        self.s = rng.integers(0, 2**32, 24, "u4")
        self.memory, self.lds = rng.integers(0, 256, (2, WINDOW), "u1")
        self.active = (rng.random(lanes) < 0.8) | full

    @property
    def lanes(self):
        """The active ones."""
        return np.flatnonzero(self.active).tolist()


class Case:
    """`after` starts as a copy of `before`, for a reference to change. The last line is under test."""

    def __init__(self, before, *lines):
        self.before, self.after, self.lines = before, deepcopy(before), lines
        self.name = lines[-1].split()[0]


def _copy(name, lanes, way):
    """Between the record and LDS or scratch."""
    lines = []
    for part in range(2 if name == "scratch" else WINDOW // 16 // lanes):
        if name == "scratch":
            far, near = f"s[4:5] offset:{16 * part}", f"off offset:{16 * part}"
            load = (
                f"global_load_b128 v[20:23], v3, {far}",
                f"scratch_store_b128 off, v[20:23], {near}",
            )
            store = (
                f"scratch_load_b128 v[20:23], off, {near}",
                f"global_store_b128 v3, v[20:23], {far}",
            )
        else:
            far, near = (f"offset:{16 * lanes * part + at}" for at in (WINDOW, 0))
            load = (
                f"global_load_b128 v[20:23], v2, s[4:5] {far}",
                f"ds_store_b128 v2, v[20:23] {near}",
            )
            store = (
                f"ds_load_b128 v[20:23], v2 {near}",
                f"global_store_b128 v2, v[20:23], s[4:5] {far}",
            )
        lines += load if way == "in" else store
    return lines


def _set_exec(active):
    words = np.packbits(active, bitorder="little").view("u4")
    return [
        f"s_mov_b32 exec_{half}, {word}" for half, word in zip(("lo", "hi"), words, strict=False)
    ]


def check(target, cases, edit=str):
    lanes, records = len(cases[0].before.active), np.zeros(len(cases), _RECORD)
    lines = [f"v_mul_u32_u24 v{n}, {size}, v0" for n, size in ((1, 48), (2, 16), (3, PRIVATE))]
    lines.append("s_mov_b64 s[4:5], s[2:3]")
    for case, record in zip(cases, records, strict=True):
        state, spaces = case.before, ["lds"] + ["scratch"] * case.name.startswith("scratch")
        record["memory"], record["lds"] = state.memory, state.lds
        record["v"][:lanes], record["s"] = state.v[4:].T, state.s[8:]
        lines += [
            f"global_load_b128 v[{n}:{n + 3}], v1, s[4:5] offset:{2 * WINDOW + 4 * n - 16}"
            for n in (4, 8, 12)
        ]
        lines.append(f"s_load_b512 s[8:23], s[4:5], {_RECORD.fields['s'][1]}")
        lines += [line for space in spaces for line in _copy(space, lanes, "in")]
        lines += [*_set_exec(state.active), *case.lines, *_set_exec(np.ones(lanes, bool))]
        lines += [line for space in spaces for line in _copy(space, lanes, "out")]
        lines.append(f"s_addk_i32 s4, {_RECORD.itemsize}")
    text = source(target, with_pointer(target, "\n".join(lines)), lanes)
    visits = emu.load_kernel(edit(text)).trace(
        1, lanes, [records], "s_addk_i32 s4,", most=len(cases), checks=False
    )
    for case, record, visit in zip(cases, records, visits, strict=True):
        for part, got, expected in (
            ("v4 on", visit.wave.v[4:16], case.after.v[4:]),
            ("s8 on", visit.wave.s[8:24], case.after.s[8:]),
            ("memory", record["memory"], case.after.memory),
            ("LDS", record["lds"], case.after.lds),
        ):
            if not np.array_equal(got, expected):
                at = tuple(np.argwhere(got != expected)[0].tolist())
                raise AssertionError(
                    f"{'; '.join(case.lines)}: {part} has {got[at]:#x} at {at}, not {expected[at]:#x}"
                )
