"""Where a launch's arrays lie on the device."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from emu.arrays import AnyArray, is_tensor
from emu.jit.memory import round_up
from emu.simt.memory.regions import Region

# Buffers lie far apart, so that no overrun of one can land in another.
_FIRST_BUFFER, _SPACING = 1 << 44, 1 << 37


@dataclass(frozen=True, eq=False)
class ArrayPointer:
    """An argument that points `offset` bytes into `memory`, all of which the kernel may touch.

    With `at_host_address` the device sees that memory where the host does.
    """

    memory: AnyArray
    offset: int = 0
    at_host_address: bool = False


class BareAddress(int):
    """An argument that is a pointer to memory which some other argument, or `reachable`, brings."""


def host_regions(arrays: Mapping[str, AnyArray]) -> list[Region]:
    """For arrays that the device sees where the host does."""
    hosts = {name: array.ctypes.data for name, array in arrays.items()}
    return _regions(arrays, hosts, {host: host for host in hosts.values()})


def place_arrays(arrays: Mapping[str, AnyArray]) -> tuple[dict[int, int], list[Region]]:
    """Each array's address on the device by its `id`, and the regions that hold them.

    A lone pointer into a buffer is aligned. Several lie as they do in the buffer, which is aligned.
    """
    owners = {id(x): x for x in (y if y.base is None else y.base for y in arrays.values())}
    # This is most launches, and the general way would add a fifth to a small one's time.
    if len(owners) == len(arrays) and all(map(_owns_its_bytes, owners.values())):
        starts = enumerate(arrays.items(), _FIRST_BUFFER // _SPACING)
        regions = [Region(name, n * _SPACING, array) for n, (name, array) in starts]
        return {id(x.array): x.start for x in regions}, regions
    hosts = {name: array.ctypes.data for name, array in arrays.items()}
    spans = [(*_buffer_bounds(arrays[name], host), host) for name, host in hosts.items()]
    buffers = {span[2]: group for group in _overlapping(spans) for span in group}
    addresses, free = dict[int, int](), _FIRST_BUFFER
    for host in hosts.values():
        if host not in addresses:
            views = {span[2] for span in buffers[host]}
            origin = buffers[host][0][0] if len(views) > 1 else host
            addresses |= {view: free + view - origin for view in views}
            free = round_up(free + max(span[1] for span in buffers[host]) - origin + 1, _SPACING)
    by_id = {id(array): addresses[hosts[name]] for name, array in arrays.items()}
    return by_id, _regions(arrays, hosts, addresses)


def _owns_its_bytes(owner: object) -> bool:
    return isinstance(owner, np.ndarray) and owner.flags.owndata and owner.nbytes < _SPACING


def _regions(
    arrays: Mapping[str, AnyArray], hosts: Mapping[str, int], addresses: Mapping[int, int]
) -> list[Region]:
    """Views that overlap become one region. Writable ones come first, since the first match counts."""
    regions = []
    for writable in (True, False):
        spans = [
            (hosts[name], hosts[name] + array.nbytes, name)
            for name, array in arrays.items()
            if array.flags.writeable == writable
        ]
        for group in _overlapping(spans):
            (start, _, name), stop = group[0], max(span[1] for span in group)
            array = arrays[name]
            if array.nbytes < stop - start:
                name = " and ".join(span[2] for span in group)
                array = as_strided(array.reshape(-1).view(np.uint8), (stop - start,), (1,))
            regions.append(Region(name, addresses[start], array))
    return regions


def _overlapping(spans: list[tuple[int, int, Any]]) -> Iterator[list[tuple[int, int, Any]]]:
    """Groups of (start, stop, label) that share bytes or a start, each with its lowest first."""
    group, reach = list[tuple[int, int, Any]](), 0
    for span in sorted(spans, key=lambda span: (span[0], -span[1])):
        if group and span[0] >= reach:
            yield group
            group = []
        group.append(span)
        reach = max(reach, span[1], span[0] + 1)
    if group:
        yield group


def _buffer_bounds(array: AnyArray, start: int) -> tuple[int, int]:
    """Of the whole allocation that it is a view of."""
    bounds = [start, start + array.nbytes]
    owner: Any = array.base
    while owner is not None:
        if isinstance(owner, np.ndarray):
            bounds += byte_bounds(owner)
        elif is_tensor(owner):
            storage = owner.untyped_storage()
            bounds += storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        else:
            with suppress(TypeError, ValueError, BufferError):  # Not every owner shows its bytes.
                bounds += byte_bounds(np.frombuffer(owner, np.uint8))
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return (min(bounds), max(bounds)) if array.size else (start, start)
