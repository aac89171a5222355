"""Steps laid out as words. They hold no address yet, so a later process can use them again."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.simt.passes import ArenaLayout, ResultTable


class Label(NamedTuple):
    """As an immediate, the address of the block that starts at this index, or a placeholder."""

    name: Hashable


class Table(list[Any]):
    """As an immediate, the address of these further immediates."""


class External(NamedTuple):
    """As an immediate, an address that `function(*arguments, quick)` gives, and keeps valid.

    It must pickle. If `quick`, it may be that of code which was compiled quickly.
    """

    function: Callable[..., int]
    arguments: tuple[Any, ...]


class LinkedCode(NamedTuple):
    """Step n starts at word `starts[n]`, runs the handler `handlers[kinds[n]]`, and belongs to the
    instruction with index `owners[n]`. The words at `relative` count bytes from the first word.
    """

    words: NDArray[np.uint64]
    entry: int
    starts: NDArray[np.int32]
    kinds: NDArray[np.int32]
    owners: NDArray[np.int32]
    handlers: list[str]
    relative: NDArray[np.int32]
    externals: dict[External, list[int]]
    layout: ArenaLayout
    results: dict[str, ResultTable]
    registers_used: dict[str, int]
    is_ordered: bool  # Whether workgroups may wait for earlier ones, to keep atomics in order.
