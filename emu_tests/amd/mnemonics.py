"""The memory, cross-lane and control mnemonics that exist, by LLVM's disassembler."""

import re
import shutil
import subprocess
from functools import cache

import pytest

import emu
from emu.amd.opcodes import OPCODES
from emu_tests.kernels.snippets import source

CHIPS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
_KINDS = {
    "lanes": r"v_.*(lane|mbcnt)|ds_(.?permute|swizzle)",
    "control": r".*_(inv|wb|gl\d_inv|prefetch)|ds_nop|v_(nop|pipeflush|illegal)",
    "memory": r"(ds|flat|global|scratch|buffer|tensor|cluster|s_buffer|s_load|s_store|s_scratch)_",
}
_NOP = 0xBF800000


def _encodings(chip):
    """Every opcode of the formats that have such instructions, with operands that may suit it."""
    gfx9, gfx12 = chip.startswith("gfx9"), chip.startswith("gfx12")
    for op in range(256):
        yield [0xD8000000 | op << (17 if gfx9 else 18), 0]
        yield [0xBE800000 | op << 8]
        yield [0xBF000000 | op << 16]
        yield [0xB0000000 | (op & 31) << 23, _NOP]
        yield [(0xC0000000 if gfx9 else 0xF4000000) | op << (13 if gfx12 else 18), 0]
        if gfx12:
            for first in (0xEC00007C, 0xED00007C, 0xEE00007C, 0xC400007C):
                yield from (
                    [first | op << 14, 0x800000 * (first < 0xEC000000) | x, 0] for x in (0, 1 << 20)
                )
            yield [0xD0400001 | op << 14, 0x7C000000, 0x7C7C0000]
        else:
            for flags in range(8):
                segment = (flags & 3) << (14 if gfx9 else 16) | (flags >> 2) << (16 if gfx9 else 14)
                yield from ([0xDC000000 | (op & 127) << 18 | segment, x << 16] for x in (0, 0x7C))
                yield [0xE0000000 | op << 18 | (flags & 1) << 14, 0]
        yield [0x7E000100 | op << 9]
    for op in range(1024):
        yield from (
            [(0xD0000000 if gfx9 else 0xD4000000) | op << 16, x] for x in (0, 0x100, 0x20100)
        )


@cache
def _existing(chip):
    if not shutil.which("llvm-mc-22"):
        pytest.skip("llvm-mc-22 is not installed")
    words = (b"".join(x.to_bytes(4, "little") for x in words) for words in _encodings(chip))
    text = "\n".join(f"[{','.join(map(hex, x))}]" for x in dict.fromkeys(words))
    command = ["llvm-mc-22", "-triple=amdgcn", f"-mcpu={chip}", "--disassemble"]
    listing = subprocess.run(command, input=text, text=True, capture_output=True).stdout
    return set(re.findall(r"(?m)^\t(\w+?)(?:_e32|_e64)?\b", listing))


def _kind(name):
    """What is left of the scalar mnemonics, beside the ALU's, is control."""
    found = (kind for kind, pattern in _KINDS.items() if re.match(pattern, name))
    return next(found, "control" if name[0] == "s" and name not in OPCODES else "alu")


def _is_accepted(chip, name):
    try:
        emu.load_kernel(source(chip, f"{name} k"))
    except emu.EmuError as error:
        return not re.search("does not know the instruction|does not run this form", str(error))
    return True


def untested(kind, tested):
    """The mnemonics of that kind which emu accepts, and which are not among `tested`."""
    chips = {name: chip for chip in CHIPS for name in _existing(chip) if _kind(name) == kind}
    assert len(chips) > 15
    return sorted(name for name in chips.keys() - tested if _is_accepted(chips[name], name))
