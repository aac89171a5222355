"""Finds a plain function in AMD's assembly."""

import re
from functools import partial
from typing import NamedTuple

from emu.amd.calls.program import AmdFunction, read_function
from emu.amd.calls.signature import Signature
from emu.amd.loader.assembly import Assembly
from emu.amd.loader.descriptor import read_or_assemble, settle_target
from emu.errors import EmuError
from emu.isa.targets import Target
from emu.loading.kernel import cached_program
from emu.simt.names import choose_name


class FunctionSource(NamedTuple):
    """The arguments of `emu.load_function`. `listing` is `text` with the files that it includes."""

    text: str
    listing: str
    name: str | None
    target: str | None
    lanes: int | None
    stack: int

    def load(self, signature: Signature, frame: int) -> AmdFunction:
        def read(assembly: Assembly) -> AmdFunction:
            name = choose_name(self._names(assembly), self.name, "function")
            target = _target(assembly, self.target, self.lanes)
            return read_function(assembly, name, target, signature, frame, self.stack)

        decode = partial(read_or_assemble, self.text, self.target, read, self.listing)
        request = signature, frame, self.name, self.target, self.lanes, self.stack
        return cached_program(self.text, f"{request} {self.listing}", decode)

    def _names(self, assembly: Assembly) -> list[str]:
        """Any label may be named. Otherwise those that are declared functions count, or the first."""
        labels = [x for x in assembly.code_labels if x not in assembly.descriptors]
        if self.name in labels:
            return [str(self.name)]
        declared = set(re.findall(r'\.type\s+"?([^\s",]+)"?\s*,\s*[@%]function', self.text))
        labels = [x for x in labels if not x.startswith(".L")]
        if not labels or self.name in assembly.descriptors:
            raise EmuError(
                "This holds no such function. One starts at a label, and a kernel is loaded with "
                "emu.load_kernel."
            )
        if assembly.is_listing or self.name:
            return [x for x in labels if x in declared] or labels
        return [x for x in labels if x in declared] or labels[:1]


def _target(assembly: Assembly, asked: str | None, lanes: int | None) -> Target:
    """Only a kernel states its wave size. Otherwise the width of the code's lane masks shows it."""
    if lanes is None:
        code = "\n".join(x.text.lower() for x in assembly.code)
        is_wide = re.search(r"\b(?:vcc|exec)\b|exec_b64", code) and not re.search(
            "(vcc|exec)_lo", code
        )
        lanes = next((x.lanes for x in assembly.kernels.values()), 64 if is_wide else None)
    target = settle_target(assembly.target, asked, lanes)
    if assembly.is_listing and not assembly.kernels and target != settle_target(target.name, None):
        raise EmuError(
            "An object without a kernel is disassembled for wave32, but this is wave64. Pass its "
            "assembly, as a compiler writes it."
        )
    return target
