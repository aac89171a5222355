"""A mistake that a lowering may have made, and the means to build one."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from emu.arrays import AnyArray
from emu.isa.decode import label
from emu.testing.bounds import Expectation
from emu.testing.case import Case

Change = Callable[[Case, str], AnyArray]


class Mistake(NamedTuple):
    """`predict` says what a case would give under this mistake, or None if it changes nothing.

    Where no bound on the elements can say that, `fits` judges a result, wherever that is known.
    A mistake in the inputs also gives the `changed` case, of which one element is cheap to try.
    """

    kind: str
    text: str | Callable[[], str]
    predict: Callable[[Case], Expectation | None]
    fits: Callable[[Case, AnyArray, AnyArray | bool], bool] | None = None
    changed: Callable[[Case], Case | None] | None = None

    @property
    def description(self) -> str:
        return self.text if isinstance(self.text, str) else self.text()


Mistakes = Iterator[Mistake]


def changing(kind: str, text: str, roles: Sequence[str], change: Change) -> Mistake:
    """The instruction saw `change(case, role)` for these operands. They fill the braces of `text`."""

    def changed(case: Case) -> Case | None:
        arrays = {role: change(case, role) for role in roles}
        for role, array in arrays.items():
            before = case.arrays[role]
            if array.dtype == before.dtype and array.tobytes() == before.tobytes():
                return None
            if array.dtype != before.dtype and (array.astype(float) == before.astype(float)).all():
                return None
        return case.having(**arrays)

    def predict(case: Case) -> Expectation | None:
        other = changed(case)
        return other.expectation if other else None

    return Mistake(kind, text.format(" and ".join(map(label, roles))), predict, changed=changed)


def either_or_both(kind: str, text: str, roles: Sequence[str], change: Change) -> Mistakes:
    for count in range(len(roles)):
        for chosen in combinations(roles, count + 1):
            yield changing(kind, text, chosen, change)


def gather(array: AnyArray, sources: AnyArray) -> AnyArray:
    """Each place takes the element of its tile with that flat index, or 0 for an index of -1."""
    flat = array.reshape(*array.shape[: -sources.ndim], -1)
    moved = flat.take(sources, axis=-1)
    if sources.min() < 0:
        moved[..., sources < 0] = 0
    return moved


def moving(sources: AnyArray) -> Change:
    return lambda case, role: gather(case.arrays[role], sources)


def flat_indices(shape: tuple[int, ...]) -> AnyArray:
    return np.arange(np.prod(shape)).reshape(shape)


@cache
def reorderings(size: int) -> list[AnyArray]:
    """What errors in index arithmetic do to 0..size-1: bits rotated, exchanged or inverted."""
    if size <= 4:  # Few enough to try every order.
        return list(np.array(list(permutations(range(size))))[1:])
    index, bits = np.arange(size), (size & -size).bit_length() - 1
    found = [index ^ (1 << bit) for bit in range(bits)]
    for low, high in combinations(range(bits), 2):
        found.append(
            index ^ ((((index >> low) ^ (index >> high)) & 1) * ((1 << low) | (1 << high)))
        )
        width = high + 1 - low
        field = (index >> low) & ((1 << width) - 1)
        for by in {1, width - 1}:
            turned = ((field << by) | (field >> (width - by))) & ((1 << width) - 1)
            found.append(index ^ ((field ^ turned) << low))
        found.append(index ^ (((1 << width) - 1) << low))
    return list({order.tobytes(): order for order in found}.values())


def repetitions(size: int) -> list[AnyArray]:
    """A run of the index's bits is stuck, so some elements are read twice and others never."""
    index, bits = np.arange(size), (size & -size).bit_length() - 1
    masks = [(1 << high) - (1 << low) for low, high in combinations(range(bits + 1), 2)]
    return [index & ~mask for mask in masks] + [index | mask for mask in masks]
