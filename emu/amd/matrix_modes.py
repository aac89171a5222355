"""Stops a matrix instruction whose result would depend on a field of MODE that emu cannot apply."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from emu.isa.form import Form
from emu.isa.formats import Format
from emu.jit.flow import loop, when
from emu.jit.memory import Pointer
from emu.jit.vector import Type, Vec
from emu.simt.operands import mode_bit
from emu.simt.state import KEEPS_F32, SATURATES
from emu.simt.steps import Frame

_OVERFLOW = (
    "D has an infinity or a NaN while MODE.FP16_OVFL is set, and nobody is known to have measured "
    "whether this instruction then saturates. Clear the bit, or keep the sums finite."
)
_SUBNORMAL = (
    "An operand or the result is subnormal while MODE flushes f32 subnormals, and emu does not model "
    "how this instruction flushes. Compile with subnormals kept, or use inputs without them."
)
_CHUNK = 16


class ModeGuard(NamedTuple):
    """`sizes` has the bytes of each operand in registers. Those that it reads have D's format."""

    format: Format
    sizes: tuple[tuple[str, int], ...]
    overflow: bool
    subnormals: bool

    @classmethod
    def of(cls, form: Form, uniform: frozenset[str]) -> "ModeGuard | None":
        overflow = form.fp16_ovfl == "unknown"
        if not (overflow or form.follows_denorm_mode):
            return None
        roles = (role for role in "abcd" if role not in uniform)
        sizes = tuple((role, 4 * form.lanes * form.operands[role].registers) for role in roles)
        return cls(form.operands["d"].format, sizes, overflow, form.follows_denorm_mode)

    def check(self, frame: Frame, at: Mapping[str, Pointer], roles: str) -> None:
        infinity, magnitude = self.format.infinity, self.format.magnitude_mask

        def fail_if_any(holds: Callable[[Vec], Vec], reason: str) -> None:
            code = Type("u", self.format.bits)
            for role, size in self.sizes:
                for offset in loop(size, step=_CHUNK * code.size) if role in roles else ():
                    frame.fail_if(holds((at[role] + offset).load(code, _CHUNK)).any(), reason)

        if self.overflow and "d" in roles:
            with when(mode_bit(frame, SATURATES)):
                fail_if_any(lambda x: (x & infinity) == infinity, _OVERFLOW)
        if self.subnormals:
            with when(~(mode_bit(frame, KEEPS_F32) & mode_bit(frame, KEEPS_F32 + 1))):
                fail_if_any(lambda x: ((x & infinity) == 0) & ((x & magnitude) != 0), _SUBNORMAL)
