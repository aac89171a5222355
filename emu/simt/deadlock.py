"""Tells whether waves only repeat themselves, and says what each of them waits for."""

import zlib
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from emu.errors import EmuError
from emu.isa.syntax import Registers
from emu.simt.arena import Arena, ArenaPool, KernelWave
from emu.simt.liveness import live_in_loop
from emu.simt.memory.slots import last_pointer
from emu.simt.state import WaveStatus
from emu.simt.workgroup import BarrierState

if TYPE_CHECKING:
    from emu.simt.launch import GridRun

_MOST_STATES, _MOST_SHOWN = 4096, 4


def is_repeating(waves: Sequence[KernelWave], states: set[tuple[int, ...]]) -> bool:
    """Whether each wave has been where it is before, with the same live registers and memory of its own."""
    if len(states) > _MOST_STATES:
        states.clear()
    known, pool = len(states), waves[0].pool
    lds = zlib.crc32(
        np.concatenate([waves[0].arena.bytes[x:][: pool.lds_size] for x in pool.lds]).data
    )
    for wave in (x for x in waves if x.header.status != WaveStatus.ENDED):
        scratch = wave.bytes[pool.layout.wave_size :][: pool.scratch * wave.registers.lanes]
        digest = zlib.crc32(scratch.data, lds)
        for registers in wave.run.live_registers(wave.header.resume):
            digest = zlib.crc32(wave[registers].data, digest)
        states.add((wave.arena.workgroup.number, wave.number, wave.header.resume, digest))
    return len(states) == known


def live_registers(pool: ArenaPool, resume: int) -> list[Registers]:
    """Those that decide what a wave does for as long as it stays in its loop."""
    program, (_, node) = pool.program, pool.executable.step_at(resume)
    if (live := live_in_loop(program.graph, program.registers, node.index)) is None:
        return [
            Registers(name, 0, count) for name, count in pool.executable.code.registers_used.items()
        ]
    return [Registers(name, number, 1) for name, number in sorted(live)]


def deadlock(run: "GridRun", arenas: Sequence[Arena], unstarted: int = 0) -> EmuError:
    lines, polls = [], False
    for arena in arenas[:_MOST_SHOWN]:
        waves = [x for x in run.waves(arena) if x.header.status != WaveStatus.ENDED]
        polls |= any(x.header.status != WaveStatus.AT_BARRIER for x in waves)
        for (_, cause), alike in groupby(waves, lambda x: (x.header.rank, _cause(x))):
            first, *others = alike
            also = "".join(f", {x.number % run.pool.shape.workgroup_waves}" for x in others)
            lines.append(f"  {run.name_of(arena.workgroup.number, first.number)}{also}: {cause}")
    if len(arenas) > _MOST_SHOWN:
        lines.append(f"  {len(arenas) - _MOST_SHOWN:,} more workgroups wait too.")
    if unstarted:
        fix = (
            f"The device holds {len(arenas):,} of these workgroups at once, so the other {unstarted:,} "
            "cannot start. Launch no more than that."
        )
    elif polls:
        fix = "Nothing is left that could end this endless loop, whatever the budget. Look at its condition."
    else:
        fix = "Such a barrier can never complete. Let every wave that it expects signal it, and then wait."
    return EmuError("\n".join(["This is a deadlock: every wave waits.", *lines, fix]))


def _cause(wave: KernelWave) -> str:
    header, executable = wave.header, wave.pool.executable
    _, node = executable.step_at(header.resume - 8)
    if header.status == WaveStatus.AT_BARRIER:
        barrier = BarrierState.at(header.barrier)
        which = "a" if barrier.number else "the cluster's"
        cause = f"at {which} barrier, where {barrier.arrived} of {barrier.expected} have arrived"
    elif node.instruction.accesses:
        cause = f"polling {name_of_byte(wave, pointer := last_pointer(wave))}"
        if describe := node.instruction.awaits_in_lds:
            state = wave.arena.bytes[pointer - wave.arena.address :][:8]
            cause += f", {describe(int(state.view(np.uint64)[0]))}"
    else:
        cause = "in a loop"
    return f"{cause}:\n    {node.source}"


def name_of_byte(wave: KernelWave, pointer: int) -> str:
    """By its address on the host."""
    for region in wave.regions:
        if 0 <= (offset := pointer - region.array.ctypes.data) < region.array.nbytes:
            return f"byte {offset:,} of {region.name}"
    return wave.name_of_lds(pointer - wave.header.window)
