"""Stochastic rounding: a random fraction of an ulp is added to the magnitude, which is then cut off.

Which bits of the seed count is not in the manuals. This follows the rocjitsu project's models.
"""

import math

from emu_tests.amd.reference.bits import next_random
from emu_tests.amd.reference.convert import BYTES, PART, SIXES, WIDE, narrow
from emu_tests.amd.reference.formats import ones
from emu_tests.amd.reference.table import family

define = family("stochastic")


def rounded(a, seed, line):
    """The seed's top bits count, as many as a normal f32 loses."""
    if not a or not math.isfinite(a):
        return a
    mantissa, min_exponent = line.result_format.mantissa, line.result_format.min_exponent
    ulp = 2.0 ** (max(math.frexp(a)[1] - 1, min_exponent) - mantissa)
    fraction = (seed & ~ones(9 + mantissa)) / 2**32
    return math.copysign(math.floor(abs(a) / ulp + fraction) * ulp, a)


def scaled(values, seed, scale, line):
    """Each element takes the next number of the sequence that the seed starts."""
    results = []
    for value in narrow(values, scale):
        results.append(rounded(value, seed, line))
        seed = next_random(seed)
    return results


def scaled_one(a, seed, scale, line):
    return scaled([a], seed, scale, line)[0]


def pair(a, b, seeds, line):
    return [rounded(x, seed << 16, line) for x, seed in zip((a, b), seeds, strict=True)]


define("v_cvt_sr_{d}_{s}", "{d} = {s} seed", rounded, f"{PART} e5m3", d=BYTES, s="f16 f32")
define("v_cvt_sr_{d}_f32", "{d} = f32 seed", rounded, PART, d="f16 bf16")
define("v_cvt_sr_pk_bf16_f32", "bf16x2 = f32 f32 u16x2", pair)
define("v_cvt_scalef32_sr_{d}_{s}", "{d} = {s} seed scale", scaled_one, PART, d=BYTES, s=WIDE)
define("v_cvt_scalef32_sr_pk_fp4_{s}", "fp4x2 = {s}x2 seed scale", scaled, PART, s=WIDE)
for n, narrows in {"8": f"{BYTES} fp4", "16 32": SIXES}.items():
    signature = "{d}x{n} = {s}x{n} seed scale"
    define("v_cvt_scalef32_sr_pk{n}_{d}_{s}", signature, scaled, n=n, d=narrows, s=WIDE)
