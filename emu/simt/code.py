"""Lays steps out in memory, with the addresses of their handlers and labels."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from emu.simt.steps import Step, compile_handler

Owner = TypeVar("Owner")


class Label(NamedTuple):
    """Among steps it marks a place, and as a word it stands for that place's address."""

    name: Hashable


class Code(Generic[Owner]):
    """Each step comes with an owner, such as its line. A word may be an array, for its address."""

    def __init__(self, items: Iterable[tuple[Step | Label, Owner]], lanes: int) -> None:
        self._steps: list[tuple[Step, Owner]] = []
        self._starts: list[int] = []
        self._labels: dict[Label, int] = {}
        words: list[object] = []
        for item, owner in items:
            if isinstance(item, Label):
                self._labels[item] = len(words)
                continue
            self._steps.append((item, owner))
            self._starts.append(len(words))
            words.append(compile_handler(item.handler, item.shape, len(item.words), lanes))
            words.extend(item.words)
        self._words = np.empty(len(words), np.uint64)
        self.start: int = self._words.ctypes.data
        self._words[:] = [
            word % 2**64 if isinstance(word, int) else self.address(word) for word in words
        ]

    def address(self, place: object) -> int:
        if isinstance(place, Label):
            return self.start + 8 * self._labels[place]
        assert isinstance(place, np.ndarray)
        return int(place.ctypes.data)

    def step_at(self, address: int) -> tuple[Step, Owner]:
        return self._steps[bisect_right(self._starts, (address - self.start) // 8) - 1]
