"""What a tile takes from an SM: registers and shared memory, and so how many blocks fit.

The estimates follow what Triton compiles. Like `model.py`, this runs both as it is and compiled.
"""

from math import sqrt

from emu.tiles.records import Limits, Machine, Resources, Tiling, Workload
from emu.tiles.rounding import ceil, floor

MOST_REGISTERS = 255
MOST_WARPS = 32
MOST_BLOCKS = 2**31 - 1
MOST_SPLITS = 65535
FULL_LOAD = 16

# What rules a tile out.
FITS, SHAPE, THREADS, GRID, SHARED_MEMORY, REGISTERS = range(6)

_PARTITIONS = 4  # Each has a quarter of the SM's registers, and a warp lives in one.
_PARTITION_REGISTERS = 16384
_LEAST_ASYNC_COPY = 4
_LOOP_REGISTERS = 22
_FULL_LOAD_REGISTERS = 2.75  # Addresses in global and shared memory.
_NARROW_LOAD_REGISTERS = 3
_PREFETCH_SHARE = 0.4  # Of the accumulator's registers; taken only if they are free.


def resident_blocks(
    limits: Limits, warps: float, registers: float, shared_bytes: float, barriers: float
) -> tuple[float, float, float, float, float]:
    """How many blocks an SM holds by each limit: blocks, warps, registers, shared memory, barriers."""
    warp_registers = 256 * ceil(max(registers, 1) / 8)
    block_bytes = limits.unit * ceil((shared_bytes + limits.reserved) / limits.unit)
    return (
        limits.blocks,
        floor(limits.warps / warps) if warps <= MOST_WARPS else 0.0,
        floor(_PARTITIONS * floor(_PARTITION_REGISTERS / warp_registers) / warps),
        floor(limits.shared / block_bytes) if block_bytes else limits.blocks,
        floor(limits.barriers / barriers) if limits.barriers and barriers else limits.blocks,
    )


def register_limit(warps: float) -> float:
    """The most that a thread can have, if its block is to launch."""
    return min(MOST_REGISTERS, 8 * floor(_PARTITION_REGISTERS / 256 / ceil(warps / _PARTITIONS)))


def least_depth(machine: Machine) -> float:
    return 32 if machine.element_bytes == 1 else 16


def uses_warpgroups(machine: Machine, tile: Tiling) -> bool:
    return machine.warpgroups > 0 and tile.m >= 64 and tile.warps >= 4


def warp_tile(m: float, n: float, warps: float, warpgroups: bool) -> tuple[float, float]:
    """Warpgroups stack their warps along m. Otherwise the longer side is halved, down to 16x8."""
    if warpgroups:
        rows = max(16, m / warps)
        return rows, max(8, m * n / warps / rows)
    while warps > 1:
        if m > n and m > 16:
            m /= 2
        else:
            n /= 2
        warps /= 2
    return max(m, 16), max(n, 8)


def estimate(machine: Machine, limits: Limits, problem: Workload, tile: Tiling) -> Resources:
    warpgroups, threads = uses_warpgroups(machine, tile), 32 * tile.warps
    warp_m, warp_n = warp_tile(tile.m, tile.n, tile.warps, warpgroups)
    a_bytes = tile.m * tile.k * machine.element_bytes
    b_bytes = tile.n * tile.k * machine.element_bytes

    accumulator = warp_m * warp_n * machine.accumulator_bytes / 128
    fragments = 0.0 if warpgroups else (warp_m + warp_n) / (4 if machine.tensor_cores else 2)
    if not machine.tensor_cores and machine.element_bytes < 4:  # A whole step is widened at once.
        fragments = 2 * sqrt(accumulator) * tile.k
    elif machine.element_bytes == 1 and not warpgroups:  # No instruction transposes bytes.
        transposed = warp_m * (1 - problem.a_along_k) + warp_n * (1 - problem.b_along_k)
        fragments += transposed * min(tile.k, 64) / 32
    a_narrow = a_bytes if problem.a_load < FULL_LOAD else 0.0
    b_narrow = b_bytes if problem.b_load < FULL_LOAD else 0.0
    narrow_loads = (a_narrow / problem.a_load + b_narrow / problem.b_load) / threads
    full_loads = (a_bytes - a_narrow + b_bytes - b_narrow) / FULL_LOAD / threads
    least = _LOOP_REGISTERS + accumulator + fragments + _FULL_LOAD_REGISTERS * full_loads
    needed = least + _NARROW_LOAD_REGISTERS * narrow_loads
    most = register_limit(tile.warps)
    prefetch = 0.0 if warpgroups else _PREFETCH_SHARE * accumulator
    registers = min(most, ceil(needed + prefetch))

    # mma.sync holds one stage in registers. What cannot be copied asynchronously has no stages.
    buffers = tile.stages if warpgroups else max(1, tile.stages - 1)
    pipeline = a_bytes * (buffers if copies_ahead(machine, problem.a_load) else 1)
    pipeline += b_bytes * (buffers if copies_ahead(machine, problem.b_load) else 1)
    if warpgroups and machine.sm >= 100:
        pipeline += 16  # tcgen05's barriers.
    # The same memory then rearranges C for its store.
    c_bytes = tile.m * tile.n * machine.output_bytes
    shared_bytes = max(pipeline, c_bytes if warpgroups else min(c_bytes, 256 * threads))

    ruled_out = FITS
    if not tile.powers_of_two or tile.k < least_depth(machine):
        ruled_out = SHAPE
    elif tile.warps > MOST_WARPS:
        ruled_out = THREADS
    elif problem.m * problem.n > MOST_BLOCKS * tile.m * tile.n or tile.split_k > MOST_SPLITS:
        ruled_out = GRID
    elif shared_bytes > limits.shared - limits.reserved:
        ruled_out = SHARED_MEMORY
    elif least > most:
        ruled_out = REGISTERS
    blocks = min(resident_blocks(limits, tile.warps, registers, shared_bytes, 1.0))
    return Resources(
        warp_m,
        warp_n,
        1.0 * warpgroups,
        narrow_loads,
        least,
        registers,
        max(0.0, needed - most),
        min(prefetch, max(0.0, needed + prefetch - most)),
        shared_bytes,
        blocks,
        1.0 * ruled_out,
    )


def worth_proposing(problem: Workload, tile: Tiling, use: Resources) -> bool:
    """Not if narrow loads may make it spill, or if a tile of half its size would cover the problem."""
    return (
        not use.spilt
        and tile.m <= max(16, 2 * problem.m - 1)
        and tile.n <= max(16, 2 * problem.n - 1)
    )


def copies_ahead(machine: Machine, load_bytes: float) -> bool:
    return machine.sm >= 80 and load_bytes >= _LEAST_ASYNC_COPY
