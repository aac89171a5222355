"""Decodes a kernel's statements in order, with each function that it calls copied in."""

import re
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from emu.errors import EmuError, shorten
from emu.ptx import (
    alu,
    divergence,
    expansions,
    tcgen05,
)
from emu.ptx.calls import ALLOCA_BYTES, DEEPEST_CALL, STACK_INSTRUCTIONS, CallGraph, PtxCall
from emu.ptx.decoders import DECODERS
from emu.ptx.listing import EXIT, PtxListing
from emu.ptx.opcodes.table import ACROSS_LANES
from emu.ptx.operands import Decoder
from emu.ptx.registers import WarpRegisters
from emu.ptx.symbols import PtxSymbols
from emu.ptx.syntax import PtxFunction, PtxStatement, PtxVariable, members
from emu.ptx.system import SYSTEM_CALLS
from emu.ptx.targets import require_target
from emu.simt.cfg import SourceLine
from emu.simt.control import fail, stop
from emu.simt.instruction import NEXT, MachineInstruction
from emu.simt.operands import MachineOperand, constant
from emu.simt.state import WaveStatus
from emu.simt.steps import Immediate

_POLLING = re.compile(r"atom|mbarrier|ld.*\.(volatile|relaxed|acquire)")
_OVERFLOW = f"The stack overflows. emu gives each thread {ALLOCA_BYTES:,} bytes for alloca."
_NOT_SAVED = "Its operand is no stack pointer that stacksave gave in this function."


@dataclass(eq=False)
class _FunctionCopy:
    """For one call. A label in it is this and a statement's number.

    `failure` is what a trap means in an expansion.
    """

    function: PtxFunction
    aliases: Mapping[PtxVariable, PtxVariable] = field(default_factory=dict)
    depth: int = 0
    failure: str = ""


class KernelDecoder:
    """Making one decodes the kernel into its `graph`."""

    def __init__(self, calls: CallGraph, file: WarpRegisters, symbols: PtxSymbols) -> None:
        module, entry = calls.module, calls.entry
        self._module, self._calls, self._file, self._symbols = module, calls, file, symbols
        self._returns: dict[PtxFunction, list[Hashable]] = {x: [] for x in calls.frames}
        self._placed: set[PtxFunction] = set()
        self._listing = PtxListing(SourceLine(1, f".entry {entry.name}"))
        blank = PtxStatement(self._listing.source, module.scope, "", "", ())
        decoder = Decoder(file, symbols, {}, blank)
        self._expand(_FunctionCopy(entry), expansions.start_stacks(calls))
        self._add_function(_FunctionCopy(entry))
        self._listing.jump("", [EXIT])
        self._listing.label(EXIT)
        has_tensor_memory = any(x.instruction.shadow for x in self._listing.entries)
        last = [tcgen05.require_freed()] if has_tensor_memory else []
        self._listing.add(
            MachineInstruction("", flow="end", control=[*last, stop(WaveStatus.ENDED)])
        )
        for function, frame in calls.frames.items():
            self._listing.label(function)
            if function.statements:
                self._listing.source = function.statements[0].source
            copy = _FunctionCopy(function, depth=1)
            self._expand(copy, expansions.prologue(function, frame))
            self._add_function(copy)
            self._expand(copy, expansions.epilogue(function, frame))
            back = self._listing.jump("", self._returns[function])
            back.index, back.is_return = decoder.source("%$call", "u32"), True
        self.graph = self._listing.graph(decoder, calls.frames)

    def _add_function(self, copy: _FunctionCopy) -> None:
        statements = copy.function.statements
        if copy.function not in self._placed:
            self._placed.add(copy.function)
            self._place_vectors(copy.function)
        frees = copy.depth and copy.function in self._calls.allocating
        if frees:
            self._expand(copy, expansions.keep_allocas(self._calls), _OVERFLOW)
        used = {self._target(x, name) for x in statements for name in self._labels_of(x)}
        for number, statement in enumerate(statements):
            if number in used:
                self._listing.label((copy, number))
            self._listing.source = statement.source
            try:
                self._add_statement(copy, statement)
            except EmuError as error:
                if str(error).startswith("line "):  # It comes from a function that is copied in.
                    raise
                raise statement.source.error(error) from None
        self._listing.label((copy, len(statements)))
        if frees:
            self._expand(copy, expansions.free_allocas(self._calls))

    def _expand(self, copy: _FunctionCopy, lines: expansions.Lines, failure: str = "") -> None:
        if (fragment := expansions.fragment(lines, self._listing.source)).statements:
            self._add_function(_FunctionCopy(fragment, copy.aliases, copy.depth, failure))

    def _place_vectors(self, function: PtxFunction) -> None:
        """A vector whose registers lie end to end needs no copy. The longest choose first."""
        vectors = [
            (x.scope, members(text))
            for x in function.statements
            for text in x.operands
            if text[0] == "{"
        ]
        for scope, names in sorted(vectors, key=lambda vector: -len(vector[1])):
            found = [x for x in map(scope.find, names) if x and x[0].space == "reg"]
            if not any(self._file.is_placed(*x) for x in found):
                for register in found:
                    self._file.place(*register)

    def _labels_of(self, statement: PtxStatement) -> list[str]:
        name, operands = statement.mnemonic.partition(".")[0], statement.operands
        if name == "brx" and operands:
            for scope in statement.scope.chain():
                if operands[-1] in scope.tables:
                    return scope.tables[operands[-1]]
        return list(operands[:1]) if name == "bra" else []

    def _target(self, statement: PtxStatement, label: str) -> int:
        for scope in statement.scope.chain():
            if label in scope.labels:
                return scope.labels[label]
        raise statement.source.error(f"The label {shorten(label)} is not defined.")

    def _add_statement(self, copy: _FunctionCopy, statement: PtxStatement) -> None:
        decoder = Decoder(self._file, self._symbols, copy.aliases, statement)
        decoder.decoded.name = statement.mnemonic if copy.function.name else ""
        name, guard = decoder.qualifiers.name, statement.guard
        predicate = decoder.source(guard, "mask") if guard else None
        module = self._module
        require_target(statement.mnemonic, len(statement.operands), module.target, module.version)
        if name in ("bra", "brx", "ret", "exit", "call"):
            decoder.qualifiers.take("uni")
            self._add_control(copy, decoder, predicate)
        elif name == "trap" and copy.failure:
            decoder.decoded.control.append(fail().explained(copy.failure))
            self._add_decoded(decoder, predicate)
        elif expansion := self._expansion(decoder):
            beyond = self._listing.skip_unless(predicate)
            self._listing.add(decoder.decoded)
            self._expand(copy, *expansion)
            self._listing.label(beyond)
        elif name in DECODERS:
            DECODERS[name](decoder)
            self._add_decoded(decoder, predicate)
        elif alu.decode(decoder):
            decoder.qualifiers.take_all()
            self._add_decoded(decoder, predicate)
        else:
            raise EmuError(f"emu does not know the instruction {shorten(name)}.")
        decoder.qualifiers.finish()

    def _expansion(self, decoder: Decoder) -> tuple[expansions.Lines, str] | None:
        """The simpler statements that it stands for, if any, and what a trap among them means."""
        name = decoder.qualifiers.name
        if name == "st" and decoder.qualifiers.take("bulk"):
            return expansions.bulk_store(decoder), "Its size is no multiple of 8."
        if name == "st" and expansions.has_sinks(decoder):
            return expansions.masked_store(decoder), ""
        if name in STACK_INSTRUCTIONS:
            failure = _OVERFLOW if name == "alloca" else _NOT_SAVED
            return expansions.stack_instruction(decoder, self._calls), failure
        return None

    def _add_decoded(self, decoder: Decoder, predicate: MachineOperand | None) -> None:
        parts = [*decoder.before, decoder.decoded, *decoder.after]
        # A wait takes effect before its own steps, and a barrier lets other lanes run.
        only_synchronises = decoder.decoded.effects and not decoder.decoded.accesses
        branches = predicate and (decoder.membermask or only_synchronises)
        beyond = self._listing.skip_unless(predicate) if branches else None
        if decoder.needs_whole_warp and self._polls:
            self._add_meeting(decoder, constant(2**32 - 1))
        elif decoder.membermask:
            self._add_meeting(decoder, decoder.membermask)
        for instruction in parts:
            if predicate and not branches:
                saved = decoder.fixed("index")
                instruction.begin.insert(0, divergence.mask_off(predicate, saved, Immediate(NEXT)))
                instruction.control.append(divergence.unmask(saved))
                instruction.predicate = predicate
                instruction.add_control(predicate)
            self._listing.add(instruction)
        if beyond:
            self._listing.label(beyond)

    def _add_meeting(self, decoder: Decoder, membermask: MachineOperand) -> None:
        """The lanes of a warp-level instruction may come from any line with the same qualifiers."""
        if decoder.offer.steps and decoder.before:
            raise EmuError("Its operands must be registers or numbers.")
        entry = self._listing.add(decoder.offer)
        words = sorted(decoder.statement.mnemonic.split("."))
        entry.membermask, entry.meeting = membermask, len(self._listing.entries)
        if decoder.qualifiers.name in ACROSS_LANES or "warp" in words:
            entry.meeting = zlib.crc32(" ".join(words).encode()) | 2**31

    @cached_property
    def _polls(self) -> bool:
        """Whether some loop may wait for memory to change, so that lanes can run ahead of their join."""
        functions = self._module.functions.values()
        return any(_POLLING.match(x.mnemonic) for f in functions for x in f.statements)

    def _add_control(
        self, copy: _FunctionCopy, decoder: Decoder, predicate: MachineOperand | None
    ) -> None:
        statement, name = decoder.statement, decoder.qualifiers.name
        targets: list[Hashable] = [
            (copy, self._target(statement, x)) for x in self._labels_of(statement)
        ]
        if name in ("bra", "ret", "exit"):
            decoder.require_operands(int(name == "bra"))
            end = (copy, len(copy.function.statements)) if name == "ret" and copy.depth else EXIT
            self._listing.jump(decoder.decoded.name, targets or [end], predicate)
            return
        beyond = self._listing.skip_unless(predicate)
        if name == "call":
            self._add_call(copy, decoder)
        else:
            decoder.qualifiers.need("idx")
            decoder.require_operands(2)
            if not targets:
                raise EmuError("Its second operand must be the label of a .branchtargets.")
            index = decoder.source(statement.operands[0], "u32")
            self._listing.jump(statement.mnemonic, targets).index = index
        if predicate:
            self._listing.label(beyond)

    def _add_call(self, caller: _FunctionCopy, decoder: Decoder) -> None:
        call, scope = PtxCall.of(decoder.statement), decoder.statement.scope
        callees, name = self._calls.callees(decoder.statement), call.callee
        if name in SYSTEM_CALLS and not callees:
            actual = [decoder.variable(x) for x in call.results + call.arguments]
            self._add_system_call(caller, decoder, name, actual)
            return
        self._listing.add(decoder.decoded)
        if scope.find(name):
            failure = f"{name} is the address of no function with such parameters in this module."
            self._expand(caller, expansions.indirect_call(decoder, callees), failure)
        elif callees:
            self._enter(caller, decoder, call, callees[name])
        else:  # Libraries have such calls on paths that a kernel never takes.
            failure = (
                f"emu calls only functions that the module defines, and {shorten(name)} is none."
            )
            if name not in self._module.headers:
                raise EmuError(failure)
            decoder.decoded.control.append(fail().explained(failure))

    def _enter(
        self, caller: _FunctionCopy, decoder: Decoder, call: PtxCall, function: PtxFunction
    ) -> None:
        """A function that is copied in shares the caller's .param variables."""
        frame, source = self._calls.frames.get(function), self._listing.source
        actual = dict(zip(function.formals, call.results + call.arguments, strict=True))
        aliases = {
            formal: variable
            for formal, text in actual.items()
            if not frame and formal.space == "param" and (variable := decoder.variable(text))
        }
        inputs = [(x, actual[x]) for x in function.parameters if x not in aliases]
        outputs = [(x, actual[x]) for x in function.results if x not in aliases]
        inward = expansions.passed(decoder, inputs, frame, inward=True)
        too_deep = f"Calls nest too deeply here. emu has stack for {DEEPEST_CALL} levels."
        if caller.depth > DEEPEST_CALL:
            raise EmuError(too_deep)
        if frame:
            returns = self._returns[function]
            start = expansions.start_call(decoder.statement.scope, frame, len(returns))
            self._expand(caller, start, too_deep)
            self._expand(caller, inward)
            returns.append(label := object())
            self._listing.jump("", [function]).return_label = label
            self._listing.label(label)
        else:
            self._expand(caller, inward)
            self._add_function(_FunctionCopy(function, aliases, caller.depth + 1))
        self._listing.source = source
        self._expand(caller, expansions.passed(decoder, outputs, frame, inward=False))

    def _add_system_call(
        self, caller: _FunctionCopy, decoder: Decoder, name: str, actual: list[PtxVariable | None]
    ) -> None:
        sizes, make_step = SYSTEM_CALLS[name]
        passed = [x for x in actual if x and self._symbols.space(x) == "local"]
        passed = [x for x in passed if x not in self._symbols.on_stack]
        if [x.size for x in passed] != sizes or len(passed) != len(actual):
            raise EmuError(f"The results and parameters of {name} are .params of {sizes} bytes.")
        if name == "vprintf":  # The host writes its result, which the checks would not see.
            store = f"st.param.b32 [{passed[0].name}], 0"
            self._expand(caller, iter([(decoder.statement.scope, store)]))
        decoder.decoded.control.append(make_step([*map(self._symbols.address, passed)]))
        self._listing.add(decoder.decoded)
