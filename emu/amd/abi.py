"""The sizes that a launch may have, and what a wave finds in its registers when it starts."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.amd.kernel import Program
from emu.amd.loader.metadata import MOST_WORK_ITEMS
from emu.errors import EmuError
from emu.simt.arguments import DISPATCH, KERNARG
from emu.simt.state import DISCARD, EXEC, MODE, TTMP, scalar_offset

_SCRATCH_DESCRIPTOR = 1 << 63 | 1 << 119  # Based at 0, and interleaved by lane.


class Start(NamedTuple):
    """`scalars` has a row for each wave, and `v0` too. Each axis's workgroup id is shifted and
    added to the register that `ids` gives. `given` are the scalar registers that mean something."""

    scalars: NDArray[np.uint32]
    v0: NDArray[np.uint32]
    ids: list[tuple[int, int]]
    given: list[int]


def require_legal_sizes(program: Program, grid: Sequence[int], block: Sequence[int]) -> None:
    facts, target = program.metadata, program.target
    most = min(facts.most_work_items, MOST_WORK_ITEMS)
    if facts.block not in (None, block) or math.prod(block) > most:
        wanted = f"a block of {facts.block}" if facts.block else f"at most {most} work-items"
        raise EmuError(f"The block is {block}, but {program.name} is compiled for {wanted}.")
    # From gfx12 on, y and z share a register.
    across = 2**16 - 1 if target.machine.major >= 12 else 2**32 - 1
    if grid[0] >= 2**32 or max(grid[1:]) > across or math.prod(grid) >= 2**62:
        raise EmuError(
            f"The grid {grid} is over {target.name}'s limit of {2**32 - 1, across, across}. "
            "It counts workgroups."
        )


def starting_state(program: Program, block: Sequence[int], preloaded: bytes) -> Start:
    lanes, items = program.target.lanes, math.prod(block)
    waves = -(-items // lanes)
    user = [*_user_words(program), *np.frombuffer(preloaded, "<u4")]
    count = first_system = program.setting("user_sgpr_count", 32) or len(user)
    if len(user) > count:
        raise EmuError(
            f"{program.name} asks for {len(user)} user SGPRs, but .amdhsa_user_sgpr_count is {count}."
        )
    scalars = np.zeros((waves, DISCARD), np.uint32)
    scalars[:, : len(user)], scalars[:, MODE] = user, program.mode
    given = [*range(len(user)), EXEC, EXEC + 1, MODE]
    enabled = [bool(program.setting(f"system_sgpr_workgroup_id_{axis}")) for axis in "xyz"]
    ids = [(DISCARD, 0)] * 3
    if program.target.machine.major >= 12:
        ids[:2] = (TTMP + 9, 0), (TTMP + 7, 0)
        if enabled[2]:  # Otherwise the kernel reads y without a mask.
            ids[2] = (TTMP + 7, 16)
        scalars[:, TTMP + 8] = np.arange(waves) << 25
        given += range(TTMP + 6, TTMP + 10)
    else:
        for axis in np.flatnonzero(enabled).tolist():
            ids[axis], count = (count, 0), count + 1
    if program.setting("system_sgpr_workgroup_info"):
        scalars[:, count], count = waves | np.arange(waves) << 20, count + 1
    count += program.setting("system_sgpr_private_segment_wavefront_offset")
    given += range(first_system, count)

    item = np.arange(waves * lanes).reshape(waves, lanes)
    live = np.packbits(item < items, axis=1, bitorder="little").view(np.uint32)
    scalars[:, EXEC : EXEC + lanes // 32] = live
    places = np.unravel_index(item % items, block, order="F")
    axes = program.setting("system_vgpr_workitem_id", 2) + 1
    v0 = np.zeros((waves, lanes), np.uint32)
    for axis, place in enumerate(places[:axes]):
        v0 |= place.astype(np.uint32) << 10 * axis
    return Start(scalars, v0, [(scalar_offset(number), shift) for number, shift in ids], given)


def _user_words(program: Program) -> Iterator[int]:
    for name, words, value in (
        ("private_segment_buffer", 4, _SCRATCH_DESCRIPTOR),
        ("dispatch_ptr", 2, DISPATCH),
        ("queue_ptr", 2, 0),
        ("kernarg_segment_ptr", 2, KERNARG),
        ("dispatch_id", 2, 0),
        ("flat_scratch_init", 2, 0),
        ("private_segment_size", 1, program.scratch),
    ):
        if program.setting(f"user_sgpr_{name}"):
            yield from (value >> 32 * word & 2**32 - 1 for word in range(words))
