"""One output element, followed through the trace of the scalar definition."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from emu.arrays import AnyArray
from emu.isa.decode import label
from emu.isa.form import ROLES
from emu.isa.formats import number_format
from emu.matrix.batch import Batch
from emu.matrix.kernel import compile_traced
from emu.matrix.scalar import trace
from emu.matrix.scalar.plan import NO_GRID
from emu.matrix.tile import Tile
from emu.views.exact import Exact, exact_sum, exactly, last_place, ulps
from emu.views.places import Entry, Places, operand_slices

_TERMS = {
    trace.FACTOR_A: "A of p{k}",
    trace.FACTOR_B: "B of p{k}",
    trace.ACCUMULATOR: "acc",
    trace.PRODUCT: "p{k}",
    trace.PAIR: "pair {number}",
    trace.GROUP: "group {number}",
    trace.BLOCK: "acc + sum * scales",
    trace.SCALED: "groups * scales",
    trace.SCALED_GROUP: "group {number} * scales",
    trace.PRODUCTS: "products",
    trace.SUM: "sum",
}
_ACTIONS = {
    trace.EXACT: "exact",
    trace.CHOP: "cut towards 0",
    trace.DOWN: "rounded down",
    trace.NEAREST: "rounded to nearest",
    trace.FLUSH: "subnormal, flushed",
    trace.DROP: "too small, dropped",
    trace.COMPLEMENT: "one's complement",
    trace.CLAMP: "clamped",
    trace.WRAP: "wrapped to 32 bits",
    trace.NON_FINITE: "not finite",
}


class InputElement(NamedTuple):
    """An element that the instruction read.

    Attributes:
        name: Its operand, row and column.
        value: Its value, as given.
        places: Where it lies in registers. It is empty if the operand has no layout.
    """

    name: str
    value: float
    places: list[Entry]


class ProductTerm(NamedTuple):
    """One product of the sum.

    Attributes:
        sources: The elements "a" and "b", and "index" or the scales if the instruction has them.
        value: The exact product, before any scale.
    """

    sources: dict[str, InputElement]
    value: Exact


class TermRounding(NamedTuple):
    """What the arithmetic did to one term.

    Attributes:
        term: Its name, such as "acc" or "p3".
        action: What was done, such as "cut towards 0".
        exact: Its value before.
        kept: Its value after.
        grid: If it is not None, `kept` is a multiple of 2**grid.
    """

    term: str
    action: str
    exact: Exact
    kept: Exact
    grid: int | None = None

    @property
    def change(self) -> Exact:
        """What the action adds to the term."""
        return exact_sum([[self.kept], [-1, self.exact]])


class SummationStep(NamedTuple):
    """One step of the sum.

    Attributes:
        title: Its heading, as printed.
        operations: What it did to each term.
        products: The numbers of the products that it sums.
    """

    title: str
    operations: list[TermRounding]
    products: range = range(0)


class Derivation:
    """How one element of D came about.

    `value` and `bits` are the instruction's result, `exact` is the answer without any rounding, and
    `ulps` is their difference. `products` and `steps` show the work.
    """

    def __init__(
        self,
        places: Places,
        tile: Tile,
        arrays: Mapping[str, AnyArray],
        element: tuple[int, ...],
    ) -> None:
        self.places, self.model, self.element = places, tile.model, element
        self._arrays, self._tile = dict(arrays), _one_output(tile, element)
        output = places.form.operands["d"]
        self.format, self._arrays["d"] = output.format, np.zeros(output.shape, output.format.dtype)
        kernel, plan, _alive = compile_traced(self._tile)
        Batch(kernel, self._arrays, len(element)).run(tuple(map(self._arrays.get, ROLES)))
        events = plan.events()

        self.c, self.d = self._source("c", 0, 0), self._source("d", 0, 0)
        self.value = self.d.value
        self.bits = int(self._arrays["d"].view(self.format.code_dtype)[element])
        self.products = [self._product(event) for event in events[: tile.depth]]
        self.steps = self._ignored_bits(events[: tile.depth]) + self._steps(events[tile.depth :])
        addend = abs(self.c.value) if tile.absolute_c else self.c.value
        terms: list[list[Exact]] = [[-addend if tile.negate_c else addend]]
        for sources, value in self.products:
            terms.append([value, *(x.value for role, x in sources.items() if "scale" in role)])
        self.exact = exact_sum(terms)
        self.ulps = ulps(self.value, self.exact, self.format)

    def _source(self, role: str, row: int, col: int) -> InputElement:
        """By its place in the tile of one output, which may take k in another order."""
        array = self._arrays[role]
        position = self._tile.operands[role].offsets[0, row, col] // (8 * array.itemsize)
        *blocks, row, col = map(int, np.unravel_index(position, array.shape))
        block, value = sum(blocks), array.flat[position]
        entries = self.places.where(role, row, col, block) if self.places.has_layout(role) else []
        whole = self._tile.operands[role].format.is_integer
        name = self.places.name(label(role), block, row, col)
        return InputElement(name, int(value) if whole else float(value), entries)

    def _product(self, event: trace.TraceEvent) -> ProductTerm:
        k = int(event.term) - trace.FACTORS
        sources = {"a": self._source("a", 0, k), "b": self._source("b", int(event.z), 0)}
        if self._tile.sparse:
            sources["index"] = self._source("index", 0, k)
        if self._tile.scale_blocks:
            block = k * self._tile.scale_blocks // self._tile.depth
            sources["scale_a"] = self._source("scale_a", 0, block)
            sources["scale_b"] = self._source("scale_b", block, 0)
        if self.model.xor:
            return ProductTerm(sources, Fraction(int(event.x) ^ int(event.y)))
        # The event has the modifiers' sign, and the source has the bits that tf32 ignores.
        factors = math.copysign(sources["a"].value, event.x), sources["b"].value
        return ProductTerm(sources, exact_sum([factors]))

    def _steps(self, events: Sequence[trace.TraceEvent]) -> list[SummationStep]:
        stepped = any(event.term // trace.KIND * trace.KIND == trace.STEP for event in events)
        title = "Before the first step" if stepped else "One product at a time, from C"
        steps, first = [SummationStep(title, [])], 0
        for event in events:
            number = int(event.term) % trace.KIND
            if event.term - number == trace.STEP:
                first, blocks = number, self._tile.scale_blocks if self.model.rule == "fma" else 0
                summed = range(self._tile.depth)[first:][: self._tile.step // max(blocks, 1)]
                what = f"p{summed[0]} to p{summed[-1]}" if summed else "add C"
                steps.append(SummationStep(f"Step {len(steps)}: {what}", [], summed))
                continue
            operations = steps[-1].operations
            operation = self._operation(event, first, operations)
            if _is_informative(operation, event, operations):
                operations.append(operation)
        return [step for step in steps if step.operations]

    def _ignored_bits(self, factors: Sequence[trace.TraceEvent]) -> list[SummationStep]:
        """What tf32 and xf32 lose before anything is summed."""
        format = self.places.form.operands["a"].format
        changed = []
        for k, (event, product) in enumerate(zip(factors, self.products, strict=True)):
            kept = exact_sum([[event.x, event.y]])
            if format.ignored_bits and str(kept) != str(product.value):
                changed.append(TermRounding(f"p{k}", "of shortened factors", product.value, kept))
        title = f"{format.name} ignores the low {format.ignored_bits} bits of each factor"
        return [SummationStep(title, changed)] if changed else []

    def _operation(
        self, event: trace.TraceEvent, first: int, before: list[TermRounding]
    ) -> TermRounding:
        number, action = int(event.term) % trace.KIND, int(event.action)
        term = _TERMS[int(event.term) - number].format(number=number, k=first + number)
        exact = exact_sum([[event.x, event.y], [event.z]])
        if action == trace.NARROW_STEP:
            exact = exact_sum([operation.kept] for operation in before)
        if action in _ACTIONS:
            idle = action in (trace.CLAMP, trace.WRAP) and exact == event.kept
            words = "in range" if idle else _ACTIONS[action]
            grid = None if event.grid == NO_GRID or not exact else int(event.grid)
            return TermRounding(term, words, exact, exactly(event.kept), grid)
        is_running_sum = action in (trace.ROUND, trace.FUSE) and self.format.bits != 64
        format = number_format("f32") if is_running_sum else self.format
        towards = "" if self.model.rounding == "nearest" else f", {self.model.rounding}"
        return TermRounding(
            f"sum + {term}" if action == trace.FUSE else term,
            f"rounded to {format.name}{towards.replace('zero', 'towards 0')}",
            exact,
            exactly(event.kept),
            last_place(exact, format) if isinstance(exact, Fraction) and exact else None,
        )


def _is_informative(
    operation: TermRounding, event: trace.TraceEvent, before: list[TermRounding]
) -> bool:
    """A flush that finds no subnormal is not, nor is rounding what was just rounded."""
    if str(operation.exact) != str(operation.kept):
        return True
    if event.action == trace.NARROW and before and before[-1].action == operation.action:
        return False
    return event.action != trace.FLUSH and not (before and before[-1].term == operation.term)


def _one_output(tile: Tile, element: tuple[int, ...]) -> Tile:
    *block, row, col = element
    operands = {}
    for role, storage in tile.operands.items():
        index: Any = (slice(None), *block, *operand_slices(role, row, col))
        operands[role] = replace(storage, offsets=storage.offsets[index])
    return replace(tile, operands=operands)
