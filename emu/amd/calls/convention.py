"""Where a calling convention puts each word of the arguments and the result, and what it preserves."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from emu.amd.calls.signature import PRIVATE, Field, Formal, Signature, fields
from emu.errors import EmuError, one_of
from emu.isa import specs
from emu.isa.syntax import Registers
from emu.jit.memory import round_up

RETURN_ADDRESS, STACK_POINTER = Registers("s", 30, 2), Registers("s", 32, 1)
SCRATCH_DESCRIPTOR, WORK_ITEM_IDS = Registers("s", 0, 4), Registers("v", 31, 1)

_PIXEL_INPUTS, _INTERPOLANTS = 16, 0x7F


class AbiPlace(NamedTuple):
    """A register, or with the file "stack" a byte offset from the stack pointer.

    The value fills its low `bits`. An argument that the function does not get has no file.
    """

    file: str
    number: int
    bits: int = 32

    @property
    def register(self) -> Registers:
        return Registers(self.file, self.number, 1)


def rules_of(convention: str) -> dict[str, Any]:
    rows = specs.read("amd_calls")["conventions"]
    known = {name: row for row in rows for name in row["names"]}
    if convention not in known:
        raise EmuError(f"emu calls functions by {one_of(known)}, but not by {convention}.")
    return dict(known[convention])


def is_shader(convention: str) -> bool:
    return "callee_saved" not in rules_of(convention)


class Placement:
    """`arguments` has the places of each parameter's words. `results` is empty if the result is
    returned in memory, and then `result_pointer` is where the function gets its address.
    """

    def __init__(self, signature: Signature, has_scratch_descriptor: bool) -> None:
        self.signature, self._rules = signature, rules_of(signature.convention)
        self.is_shader = is_shader(signature.convention)
        self.attributes = dict(signature.attributes)
        self.implicit, self.stack_size = list(self._implicit(has_scratch_descriptor)), 0
        taken = {(x.file, number) for x in self.implicit for number in range(x.first, x.rows.stop)}
        self._free = {
            file: [x for x in range(*span) if (file, x) not in taken]
            for file, span in self._rules["arguments"].items()
        }
        self.results, self.result_pointer = self._results(), None
        if not self.results and any(fields(signature.result.type)):
            self.result_pointer = self._next(Formal(()), Field("pointer", 32, space=PRIVATE), 32)
        skipped = self._skipped_pixel_inputs() if signature.convention == "amdgpu_ps" else ()
        self.arguments = [
            [AbiPlace("", 0) for field in fields(x.type) for _ in field.word_bits]
            if number in skipped
            else self._argument(x)
            for number, x in enumerate(signature.parameters)
        ]

    def preserves(self, register: Registers) -> bool:
        if any(register == x.register for x in self.results):
            return False
        spans = self._rules["callee_saved"].get(register.file, ())
        if SCRATCH_DESCRIPTOR in self.implicit and register.overlaps(SCRATCH_DESCRIPTOR):
            return True
        return any(register.first in range(*span) for span in spans)

    def _implicit(self, has_scratch_descriptor: bool) -> Iterator[Registers]:
        if has_scratch_descriptor and not self.is_shader:
            yield SCRATCH_DESCRIPTOR
        if self._rules.get("implicit"):
            yield WORK_ITEM_IDS
            for row in specs.read("amd_calls")["implicit"]:
                if not all(f"amdgpu-no-{x}" in self.attributes for x in row["names"]):
                    yield Registers("s", row["first"], row["length"])

    def _argument(self, formal: Formal) -> list[AbiPlace]:
        if "byval" in formal.attributes:
            start = round_up(self.stack_size, max(formal.alignment, 4))
            self.stack_size = start + round_up(max(formal.size, 4), 4)
            return [AbiPlace("stack", start)]
        return [
            self._next(formal, field, 32 if formal.extension else bits)
            for field in fields(formal.type)
            for bits in field.word_bits
        ]

    def _next(self, formal: Formal, field: Field, bits: int) -> AbiPlace:
        files = self._rules["inreg"] if "inreg" in formal.attributes else ["v"]
        if field.bits == 1 and not field.length and self._rules.get("i1_on_stack"):
            files = []
        for file in files:
            if self._free[file]:
                return AbiPlace(file, self._free[file].pop(0), bits)
        if self.is_shader:
            raise EmuError("The shader has more arguments than its convention has registers.")
        self.stack_size += 4
        return AbiPlace("stack", self.stack_size - 4, round_up(bits, 8))

    def _results(self) -> list[AbiPlace]:
        numbers, places = {"s": count(), "v": count()}, []
        for field in fields(self.signature.result.type):
            # LLVM holds doubles and pairs of bfloats as integers, which a shader returns in SGPRs.
            is_float = field.is_float and field.bits < 64
            is_float &= not (field.kind == "bfloat16" and field.length)
            file = "s" if self.is_shader and not is_float else "v"
            places += [AbiPlace(file, next(numbers[file]), bits) for bits in field.word_bits]
        if all(x.number < self._rules["results"][x.file] for x in places):
            return places
        if self.is_shader:
            raise EmuError("The shader has more results than its convention has registers.")
        return []

    def _skipped_pixel_inputs(self) -> Sequence[int]:
        """An unused one gets no register, unless the function asks for it."""
        wanted = int(self.attributes.get("InitialPSInputAddr", "0"), 0)
        skipped, inputs = [], count()
        for number, formal in enumerate(self.signature.parameters):
            for _ in () if "inreg" in formal.attributes else fields(formal.type):
                if (bit := next(inputs)) < _PIXEL_INPUTS:
                    wanted |= formal.is_used << bit
                    if not (wanted >> bit) & 1:
                        skipped.append(number)
        # The hardware needs one pair of interpolation weights, so LLVM makes way for it.
        if not wanted & _INTERPOLANTS or (not wanted & 15 and (wanted >> 11) & 1):
            del self._free["v"][:2]
        return skipped
