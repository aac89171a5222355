"""Functions, loops and branches in generated code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import llvmlite.binding as llvm
from llvmlite import ir

from emu.jit.builder import Builder
from emu.jit.context import builder, generating
from emu.jit.cpu import Cpu
from emu.jit.engine import ModuleMaker, symbol
from emu.jit.memory import POINTER, Pointer, Variable
from emu.jit.vector import I64, Vec, trailing_zeros, unify

FunctionBody = Callable[..., Vec | int | None]


def function(body: FunctionBody, arguments: int) -> ModuleMaker:
    """A generator for `engine.native`, of a function that takes pointers and returns an int64.

    `body` runs once, at compile time: its Python loops unroll, and its Python branches vanish. It
    gives the result, or None if it has called `leave` on every path.
    """
    return functions([body], arguments)


def functions(bodies: Sequence[FunctionBody], arguments: int) -> ModuleMaker:
    """The same for several in one module, which spares each the fixed costs of LLVM's pipeline."""

    def generate(cpu: Cpu) -> llvm.ModuleRef:
        source, signature = ir.Module(), ir.FunctionType(I64.llvm(), [POINTER] * arguments)
        for number, body in enumerate(bodies):
            entry = ir.Function(source, signature, symbol(number))
            entry.attributes.add("nounwind")
            if cpu.is_wasm:  # llvmlite's own `add` knows no attributes with values.
                set.add(entry.attributes, f'"wasm-export-name"="{entry.name}"')
            emitter = Builder()
            emitter.position_at_end(entry.append_basic_block("allocations"))
            start = entry.append_basic_block()
            emitter.branch(start)
            emitter.position_at_end(start)
            with generating(emitter, cpu):
                if (result := body(*map(Pointer, entry.args))) is not None:
                    leave(result)
        module = llvm.parse_assembly(str(source))
        for block in (x for function in source.functions for x in function.blocks):
            block.instructions.clear()  # Their cycles would keep the garbage collector busy.
        module.verify()
        cpu.optimise(module)
        return module

    return generate


def leave(result: Vec | int) -> None:
    """Returns from the generated function."""
    builder().ret((result if isinstance(result, Vec) else I64(result)).value)


@contextmanager
def when(condition: Vec) -> Iterator[None]:
    with builder().if_then(condition.value):
        yield


def loop(
    stop: Vec | int,
    start: Vec | int = 0,
    step: Vec | int = 1,
    unless: Callable[[], Vec] | None = None,
) -> Iterator[Vec]:
    """`for i in loop(n)` emits its body once, inside a native loop.

    `break` cannot end it early. `unless`, which is tested before each round, can.
    """
    first, last, *_ = unify(start, stop, step, I64(0))
    counter = Variable(first)
    test, body, done = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    index = counter.value
    more = (index < last) & ~unless() if unless else index < last
    builder().cbranch(more.value, body, done)
    builder().position_at_end(body)
    yield index
    counter.value = index + step
    builder().branch(test)
    builder().position_at_end(done)


def until(done: Callable[[], Vec]) -> Iterator[Vec]:
    """`for _ in until(done)` is a native `while not done()`."""
    return loop(2**63 - 1, unless=done)


def each_set_bit(bits: Variable) -> Iterator[Vec]:
    """A loop that takes the lowest bit out of `bits`, and gives its number, until none is left."""
    for _ in until(lambda: bits.value == 0):
        number = trailing_zeros(bits.value).to(I64)
        bits.value &= bits.value - 1
        yield number


def branches(condition: Vec) -> Iterator[bool]:
    """`for holds in branches(x)` emits its body twice, once for each outcome."""
    with builder().if_else(condition.value) as (then, otherwise):
        with then:
            yield True
        with otherwise:
            yield False


def chunks(total: Vec, size: int) -> Iterator[tuple[Vec, Vec | None]]:
    """The start of each chunk, with None in a loop over whole ones, and then a last one's length."""
    for start in loop(total - (size - 1), step=size):
        yield start, None
    rest = total % size
    with when(rest > 0):
        yield total - rest, rest


class SoftwarePipeline:
    """A `loop` whose body finds in `ready` what `prepare` gave for its index.

    If `ahead`, that is worked out a round early. A CPU then has two short chains of operations to
    overlap, where one long chain would fill its queues. The body is emitted twice.
    """

    def __init__(
        self, stop: int, step: int, prepare: Callable[[Vec], Sequence[Vec]], ahead: bool
    ) -> None:
        self._stop, self._step, self._prepare, self._ahead = stop, step, prepare, ahead
        self.ready: Sequence[Vec] = ()

    def __iter__(self) -> Iterator[Vec]:
        if not self._ahead:
            for index in loop(self._stop, step=self._step):
                self.ready = self._prepare(index)
                yield index
            return
        last, early = self._stop - self._step, [Variable(x) for x in self._prepare(I64(0))]
        for index in loop(last, step=self._step):
            self.ready = [x.value for x in early]
            for variable, value in zip(early, self._prepare(index + self._step), strict=True):
                variable.value = value
            yield index
        self.ready = [x.value for x in early]
        yield I64(last)
