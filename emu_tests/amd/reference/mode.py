"""MODE, and how it and the output modifiers turn an exact float into a result's bits."""

from math import isinf
from typing import NamedTuple

from emu_tests.amd.reference.floats import ldexp


class Setting(NamedTuple):
    """A target, a wave size, and MODE's fields under the names of their `.amdhsa_` directives."""

    target: str
    lanes: int
    float_round_mode_32: int = 0
    float_round_mode_16_64: int = 0
    float_denorm_mode_32: int = 3
    float_denorm_mode_16_64: int = 3
    dx10_clamp: int = 1
    ieee_mode: int = 1
    fp16_overflow: int = 0

    @property
    def is_gfx9(self):
        return self.target.startswith("gfx9")

    @property
    def is_gfx12(self):
        return self.target.startswith("gfx12")

    def rounding(self, number_format):
        if number_format.name == "f32":
            return self.float_round_mode_32
        return self.float_round_mode_16_64 if number_format.name in ("f16", "f64") else 0

    def encode(self, number_format, value):
        saturates = self.fp16_overflow and number_format.bits <= 16
        is_infinite = isinstance(value, float) and isinf(value)
        if saturates and is_infinite and number_format.bits == 8 and self.target != "gfx1201":
            value = 1e9 if value > 0 else -1e9
        return number_format.encode(value, self.rounding(number_format), saturates)

    def is_tiny(self, number_format, value):
        """Whether it is below the normal numbers when rounded as if exponents had no limit."""
        doubled = self.encode(number_format, ldexp(value, 1))
        return (doubled & ~number_format.sign) < 2 * number_format.min_normal

    def denormals(self, number_format):
        """Bit 0 keeps subnormal sources, and bit 1 subnormal results."""
        if number_format.name == "f32":
            return self.float_denorm_mode_32
        return self.float_denorm_mode_16_64 if number_format.name in ("f16", "f64") else 3


def output_modified(code, number_format, setting, omod):
    """As measured on gfx1100 and gfx1201, omod scales the rounded result and leaves no subnormals."""
    magnitude = code & ~number_format.sign
    if magnitude < number_format.min_normal:
        return 0
    if omod < 0 and magnitude < 2 * number_format.min_normal:
        return code & number_format.sign
    return setting.encode(number_format, ldexp(number_format.decode([code])[0], omod))


def clamped(code, number_format, setting):
    if number_format.is_nan(code):
        return 0 if setting.is_gfx12 or setting.dx10_clamp else code
    return 0 if code & number_format.sign else min(code, number_format.encode(1))
