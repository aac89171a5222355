"""How a case of `batches.py` points each family of instructions into its window."""

import numpy as np

from emu_tests.amd.batches import PRIVATE, WINDOW

RAW = {"gfx9": 0x27000, "rdna": 0x31027000}  # The last word of a plain buffer's descriptor.


def descriptor(target, count, stride, word, skip=0):
    """Lines that put one in s[24:27], `skip` bytes into the window."""
    high, third = stride << 16, count
    if target == "gfx1250":
        high, third, word = (count % 128) << 25, count // 128, word | (stride << 12)
    return [
        f"s_add_u32 s24, s4, {skip}",
        f"s_or_b32 s25, s5, {high}",
        f"s_mov_b32 s26, {third}",
        f"s_mov_b32 s27, {word}",
    ]


def addressed(rng, target, family, state, places, offset=None):
    """Splits each lane's place between v4 and offsets.

    Gives the lines that come first, the address's operands and then its modifiers, the lanes'
    places, and the name of the memory. In scratch a lane keeps to its own share.
    """
    offset = int(rng.integers(1, 200)) if offset is None else offset
    if family == "scratch":
        state.v[4] = places % PRIVATE - offset - 8
        places = places % PRIVATE + PRIVATE * np.arange(len(places))
        return ["s_mov_b32 s28, 8"], ["v4", "s28", f"offset:{offset}"], places, "memory"
    places = rng.permutation(places)
    state.v[4] = places - offset
    if family == "ds":
        return [], ["v4", f"offset:{offset}"], places, "lds"
    if family == "buffer":
        word = 0 if target == "gfx1250" else RAW["gfx9" if target.startswith("gfx9") else "rdna"]
        operands = ["v4", "s[24:27]", "0", f"offen offset:{offset}"]
        return descriptor(target, WINDOW, 0, word), operands, places, "memory"
    # The base comes a little early, so that no lane's own offset is negative.
    state.v[4] += 256
    setup = ["s_sub_u32 s28, s4, 256\ns_subb_u32 s29, s5, 0"]
    if family == "global":
        return setup, ["v4", "s[28:29]", f"offset:{offset}"], places, "memory"
    setup += ["v_add_co_u32 v16, vcc, s28, v4\nv_mov_b32 v17, s29"]
    setup += ["v_addc_co_u32 v17, vcc, 0, v17, vcc"]
    return setup, ["v[16:17]", f"offset:{offset}"], places, "memory"
