"""Cross-lane instructions and DPP, against a reference that asks each lane where it reads."""

from functools import cache
from itertools import product

import numpy as np
import pytest

import emu
from emu_tests.amd.batches import Case, State, check
from emu_tests.amd.mnemonics import untested
from emu_tests.kernels.snippets import launch

ZERO, OLD = "zero", "old"


def moved(state, line, source, inactive=None):
    """v8 gets v4 of lane `source(lane)`. `inactive` is what such a lane gives, if not its own."""
    case = Case(state, line)
    for lane in state.lanes:
        other = source(lane)
        if state.active[other] or inactive is None:
            case.after.v[8, lane] = state.v[4, other]
        elif inactive == ZERO:
            case.after.v[8, lane] = 0
    return case


def single_lanes(rng, target, lanes):
    for chosen in (0, lanes - 1, *rng.integers(0, 2**32, 3).tolist()):
        state = State(rng, lanes)
        state.s[9], state.active[chosen % lanes] = chosen, False
        yield (case := Case(state, "v_readlane_b32 s8, v4, s9"))
        case.after.s[8] = state.v[4, chosen % lanes]
        yield (case := Case(state, "v_writelane_b32 v4, s8, s9"))
        case.after.v[4, chosen % lanes] = state.s[8]
    for first in (0, 7, lanes - 1, lanes):
        state = State(rng, lanes)
        state.active[:first], state.active[first : first + 1] = False, True
        yield (case := Case(state, "v_readfirstlane_b32 s8, v4"))
        case.after.s[8] = state.v[4, first % lanes]
    for half, first in (("lo", 0), ("hi", 32)):
        state = State(rng, lanes)
        yield (case := Case(state, f"v_mbcnt_{half}_u32_b32 v8, v4, v5"))
        for lane in state.lanes:
            below = f"{state.v[4, lane]:032b}"[::-1][: max(lane - first, 0)]
            case.after.v[8, lane] = (below.count("1") + int(state.v[5, lane])) % 2**32


def rows(rng, target, lanes):
    for crosses, by_lane, (fi, bound) in product((0, 1), (0, 1), ((0, 0), (0, 1), (1, 0))):
        state = State(rng, lanes)
        nibbles = f"{state.s[9]:08x}{state.s[8]:08x}"[::-1]
        picks = state.v[5] % 16 if by_lane else [int(x, 16) for x in nibbles] * (lanes // 16)
        name = f"v_permlane{'x' if crosses else ''}16{'_var' if by_lane else ''}_b32"
        line = f"{name} v8, v4, {'v5' if by_lane else 's8, s9'} op_sel:[{fi},{bound}]"
        sources = [16 * ((lane // 16) ^ crosses) + pick for lane, pick in enumerate(picks)]
        yield moved(state, line, sources.__getitem__, None if fi else ZERO if bound else OLD)
    state, line = State(rng, lanes), "v_permlane64_b32 v8, v4"
    yield moved(state, line, lambda lane: (lane + 32) % 64) if lanes == 64 else Case(state, line)


def swaps(rng, target, lanes):
    for size in (16, 32) if lanes == 64 else (16,):
        state = State(rng, lanes, full=True)
        yield (case := Case(state, f"v_permlane{size}_swap_b32 v4, v5"))
        before, after = (x.v.reshape(16, -1, 2, size) for x in (state, case.after))
        after[4, :, 1], after[5, :, 0] = before[5, :, 0], before[4, :, 1]


def groups(rng, target, lanes):
    """As HIP's shuffles. A width that is no power of two up to the wave's means the wave's."""
    for kind, given, n in product(
        ("bcast", "up", "down", "xor"), (2, 8, 32, 0, 12, 64), (0, 1, 3, 9, 21)
    ):
        state, width = State(rng, lanes), given if given in (2, 8) else 32
        state.s[8:10] = n, given

        def source(lane, kind=kind, width=width, n=n):
            start = lane // width * width
            other = {"bcast": start + n % width, "up": lane - n, "down": lane + n, "xor": lane ^ n}[
                kind
            ]
            return other if (0 if kind == "xor" else start) <= other < start + width else lane

        yield moved(state, f"v_permlane_{kind}_b32 v8, v4, s8, s9", source)


def permutes(rng, target, lanes):
    group = 32 if target == "gfx1100" else lanes
    for offset in (0, 0xFFF6):
        state = State(rng, lanes)
        named = [
            x // group * group + (int(at) + offset) // 4 % group for x, at in enumerate(state.v[5])
        ]
        yield moved(state, f"ds_bpermute_b32 v8, v5, v4 offset:{offset}", named.__getitem__, ZERO)
        if target == "gfx1201":
            yield moved(state, f"ds_bpermute_fi_b32 v8, v5, v4 offset:{offset}", named.__getitem__)
        yield (case := Case(state, f"ds_permute_b32 v8, v5, v4 offset:{offset}"))
        received = {named[lane]: state.v[4, lane] for lane in state.lanes}  # The last sender wins.
        for lane in state.lanes:
            case.after.v[8, lane] = received.get(lane, 0)


def _mirrored(lane):
    return sum(16 >> bit for bit in range(5) if lane & (1 << bit))


# Where each of 32 lanes reads.
SWIZZLES = {
    "swizzle(QUAD_PERM,2,0,3,1)": lambda x: x // 4 * 4 + (2, 0, 3, 1)[x % 4],
    'swizzle(BITMASK_PERM,"i1p0p")': lambda x: (~x & 16) | 8 | (x & 5),
    "swizzle(SWAP,4)": lambda x: x + 4 if x % 8 < 4 else x - 4,
    "swizzle(REVERSE,8)": lambda x: x // 8 * 8 + 7 - x % 8,
    "swizzle(BROADCAST,16,5)": lambda x: x // 16 * 16 + 5,
    "swizzle(ROTATE,0,3)": lambda x: (x + 3) % 32,
    "swizzle(ROTATE,1,7)": lambda x: (x - 7) % 32,
    "0xc058": lambda x: x // 8 * 8 + (x + 2) % 8,
    "swizzle(FFT,0)": _mirrored,
    "swizzle(FFT,24)": lambda x: x // 8 * 8 + _mirrored(x) // 4,
}


def swizzles(rng, target, lanes):
    for offset, source in SWIZZLES.items():
        sources = [lane // 32 * 32 + source(lane % 32) for lane in range(lanes)]
        line = f"ds_swizzle_b32 v8, v4 offset:{offset}"
        yield moved(State(rng, lanes), line, sources.__getitem__, ZERO)


def _in_row(place):
    """A control that keeps to a row of 16."""
    return lambda x: x // 16 * 16 + place(x % 16) if 0 <= place(x % 16) < 16 else None


# Where a lane reads, or None if that is out of bounds.
DPP = {
    "quad_perm:[3,0,0,2]": lambda x: x // 4 * 4 + (3, 0, 0, 2)[x % 4],
    "row_shl:5": _in_row(lambda x: x + 5),
    "row_shr:15": _in_row(lambda x: x - 15),
    "row_ror:3": _in_row(lambda x: (x + 13) % 16),
    "row_mirror": _in_row(lambda x: 15 - x),
    "row_half_mirror": _in_row(lambda x: 7 - x if x < 8 else 23 - x),
}
DPP_OF = {
    "gfx942": {
        "row_newbcast:11": _in_row(lambda x: 11),
        "row_bcast:15": lambda x: x // 16 * 16 - 1 if x >= 16 else x,
        "row_bcast:31": lambda x: min(x, 31),
        "wave_shl:1": lambda x: x + 1 if x < 63 else None,
        "wave_shr:1": lambda x: x - 1 if x else None,
        "wave_rol:1": lambda x: (x + 1) % 64,
        "wave_ror:1": lambda x: (x + 63) % 64,
    },
    "gfx1201": {
        "row_share:6": _in_row(lambda x: 6),
        "row_xmask:9": _in_row(lambda x: x ^ 9),
        "dpp8:[5,5,0,7,1,2,6,3]": lambda x: x // 8 * 8 + (5, 5, 0, 7, 1, 2, 6, 3)[x % 8],
    },
}


def under_dpp(state, line, source, result, row_mask=15, bank_mask=15, bound=False, fi=False):
    """`result` gets the moved v4 and the lane's own v5."""
    flags = f"row_mask:{row_mask} bank_mask:{bank_mask}{' bound_ctrl:1' if bound else ''}"
    case = Case(state, f"{line} {'' if 'dpp8' in line else flags} {'fi:1' if fi else ''}")
    for lane in state.lanes:
        other = source(lane)
        valid = other is not None and (fi or state.active[other])
        if (valid or bound) and row_mask & 2 ** (lane // 16) and bank_mask & 2 ** (lane % 16 // 4):
            value = int(state.v[4, other]) if valid else 0
            case.after.v[8, lane] = result(value, int(state.v[5, lane])) % 2**32
    return case


def dpp_controls(rng, target, lanes):
    for control, source in (DPP_OF[target] | (DPP if target == "gfx942" else {})).items():
        choices = [{"bound": True}, {"row_mask": 0xD, "bank_mask": 0xB}]
        if target == "gfx1201":
            choices = [{"bound": "dpp8" in control, "fi": fi} for fi in (False, True)]
        for options in choices:
            line = f"v_sub_u32_dpp v8, v4, v5 {control}"
            yield under_dpp(State(rng, lanes), line, source, lambda a, b: a - b, **options)


def dpp_on_reversed_opcodes(rng, target, lanes):
    """v4 is the source that moves, whichever place it has."""
    lines = {
        "v_subrev_u32_dpp v8, v5, v4": lambda a, b: a - b,
        "v_subrev_u16_dpp v8, v5, v4": lambda a, b: (a - b) % 2**16,
        "v_subrev_co_u32_dpp v8, vcc, v5, v4": lambda a, b: a - b,
        "v_lshlrev_b32_dpp v8, v5, v4": lambda a, b: a << (b % 32),
        "v_lshrrev_b16_dpp v8, v5, v4": lambda a, b: (a % 2**16) >> (b % 16),
        "v_ashrrev_i32_dpp v8, v5, v4": lambda a, b: (a - 2 * (a & 2**31)) >> (b % 32),
    }
    if target != "gfx942":
        lines = {
            "v_subrev_nc_u32_dpp v8, v5, v4": lambda a, b: a - b,
            "v_subrev_co_ci_u32_e64_dpp v8, vcc_lo, v5, v4, exec_lo": lambda a, b: a - b - 1,
            "v_lshlrev_b32_dpp v8, v4, v5": lambda a, b: b << (a % 32),
        }
    for line, result in lines.items():
        yield under_dpp(State(rng, lanes), f"{line} row_shl:5", DPP["row_shl:5"], result)
    state = State(rng, lanes)
    state.v[4:6] = rng.integers(-99, 99, (2, lanes)).astype("f4").view("u4")

    def difference(*codes):
        a, b = np.array(codes, "u4").view("f4")
        return int((b - a).view("u4"))

    yield under_dpp(state, "v_subrev_f32_dpp v8, v4, v5 row_shl:5", DPP["row_shl:5"], difference)


def dpp_on_other_results(rng, target, lanes):
    state = State(rng, lanes)
    yield (case := Case(state, "v_cmp_lt_u32_e64_dpp s8, v4, v5 row_shl:5 bank_mask:0xe"))
    written = [x for x in state.lanes if 4 <= x % 16 < 11 and state.active[x + 5]]
    case.after.s[8] = sum(2**x for x in written if state.v[4, x + 5] < state.v[5, x])
    state = State(rng, lanes, full=True)
    yield (case := Case(state, "v_mov_b64_dpp v[8:9], v[4:5] row_share:3"))
    case.after.v[8:10] = state.v[4:6, 3::16].repeat(16, 1)


EACH = [
    (single_lanes, "gfx942", 64),
    (single_lanes, "gfx1201", 32),
    (rows, "gfx1201", 32),
    (rows, "gfx1201", 64),
    (swaps, "gfx950", 64),
    (swaps, "gfx1250", 32),
    (groups, "gfx1250", 32),
    (permutes, "gfx942", 64),
    (permutes, "gfx1100", 32),
    (permutes, "gfx1100", 64),
    (permutes, "gfx1201", 64),
    (swizzles, "gfx942", 64),
    (dpp_controls, "gfx942", 64),
    (dpp_controls, "gfx1201", 32),
    (dpp_on_reversed_opcodes, "gfx942", 64),
    (dpp_on_reversed_opcodes, "gfx1100", 32),
    (dpp_on_reversed_opcodes, "gfx1250", 32),
    (dpp_on_other_results, "gfx1250", 32),
]


@cache
def cases_of(suite, target, lanes):
    return list(suite(np.random.default_rng(0), target, lanes))


@pytest.mark.parametrize(
    ("suite", "target", "lanes"), EACH, ids=lambda x: getattr(x, "__name__", x)
)
def test_lanes_read_where_the_reference_does(suite, target, lanes):
    check(target, cases_of(suite, target, lanes))


def test_every_cross_lane_instruction_has_a_case():
    assert untested("lanes", {case.name for each in EACH for case in cases_of(*each)}) == []


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("v_mov_b32_dpp v1, v0", "needs a control"),
        ("v_mov_b32_dpp v1, v0 row_bcast:16", "takes 15 or 31, not 16"),
        ("v_mov_b32_dpp v1, v0 row_shl:0", "row_shl"),
        ("v_mov_b32_dpp v1, v0 row_shl:16", "row_shl"),
        ("v_mov_b32_dpp v1, v0 quad_perm:[0,1,2,4]", "quad_perm"),
        ("v_mov_b32_dpp v1, v0 quad_perm:[0,1,2]", "quad_perm"),
        ("v_mov_b32_dpp v1, v0 row_mirror bank_mask:16", "bank_mask"),
        ("ds_swizzle_b32 v1, v0 offset:swizzle(BROADCAST,4,4)", "does not know swizzle"),
        ("v_readlane_b32 s8, v0, v1", "where a scalar belongs"),
    ],
)
def test_a_control_that_does_not_exist_is_refused(line, complaint):
    with pytest.raises(emu.EmuError, match=complaint):
        launch("gfx942", line)
