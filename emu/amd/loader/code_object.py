"""Turns a code object back into assembly, with LLVM's installed tools."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from emu.amd.loader.metadata import chip_in
from emu.errors import EmuError, shorten
from emu.isa.targets import find_target
from emu.simt.memory.regions import IMAGE

_AMDGPU, _SECONDS = 224, 120
_DATA = (".rodata", ".data", ".data.rel.ro", ".got")
_VERSIONS = [*(f"-{version}" for version in range(40, 17, -1)), ""]


def disassemble(content: bytes) -> str:
    if int.from_bytes(content[18:20], "little") != _AMDGPU:
        raise EmuError(
            "This ELF file is no AMD code object, and whole kernels run for AMD targets only."
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.hsaco")
        path.write_bytes(content)
        notes = _run("llvm-readelf", "--notes", "--relocations", path)
        pointers = _pointers(notes)
        metadata = re.search(r"^amdhsa\..*?^\.\.\.$", notes, re.M | re.S)
        triple = re.search(r"^amdhsa.target: +'?([\w.:+-]+)", notes, re.M)
        chip = chip_in(triple[1]) if triple else None
        if not (metadata and triple and chip):
            raise EmuError(
                "The code object has no metadata that names its target. Pass its assembly."
            )
        # Without real-true16, the upper half of v0 would print as v128.
        halves = ["--mattr=+real-true16"] * (find_target(chip).machine.major >= 11)
        code = _run(
            "llvm-objdump", "-d", "--symbolize-operands", "--no-show-raw-insn", *halves, path
        )
        descriptors = _run("llvm-objdump", "-d", "-j", ".rodata", path)
        data = _run("llvm-objdump", "-s", *(f"--section={name}" for name in _DATA), path)
        sections = _run("llvm-objdump", "-h", path)
    lines = [f'.amdgcn_target "{triple[1]}"', ".text", *_code(code), ".rodata"]
    image = _image(data)
    lines += [*_descriptors(descriptors, image), *_data(image, pointers, sections)]
    return "\n".join([*lines, ".amdgpu_metadata", metadata[0], ".end_amdgpu_metadata", ""])


def _run(tool: str, *arguments: str | Path) -> str:
    program = next(filter(None, (shutil.which(tool + version) for version in _VERSIONS)), None)
    if not program:
        raise EmuError(
            f"A code object is read with {tool}, which is not on PATH. Install LLVM, or pass assembly."
        )
    try:
        done = subprocess.run(
            [program, *arguments],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise EmuError(f"{tool} did not read the code object in {_SECONDS} s.") from None
    if done.returncode:
        raise EmuError(
            f"{program} cannot read the code object, and may be too old for it: "
            f"{shorten(done.stderr.strip(), 400)}\nPass its assembly instead."
        )
    return done.stdout


def _code(listing: str) -> Iterator[str]:
    """Each function, and each line that reads the program counter, is put at its true address."""
    for line in listing.splitlines():
        if label := re.fullmatch(r"([0-9a-f]+) <(.+)>:", line):
            yield from [f".org 0x{label[1]}"] * (not re.fullmatch(r"L\d+", label[2]))
            yield f'"{label[2]}":'
        elif instruction := re.match(r"\t(.*?)// ([0-9A-F]+):", line):
            yield from [f".org 0x{instruction[2]}"] * instruction[1].startswith(
                ("s_getpc", "s_get_pc")
            )
            yield f"\t{instruction[1].rstrip()}"


def _image(dump: str) -> dict[int, bytes]:
    """Rows of up to 16 bytes, by address."""
    rows = re.findall(r"^ ([0-9a-f]+) ([0-9a-f ]{35})", dump, re.M)
    return {int(address, 16): bytes.fromhex(digits) for address, digits in rows}


def _descriptors(listing: str, image: dict[int, bytes]) -> Iterator[str]:
    """llvm-objdump leaves out the count of user SGPRs, which is in byte 52."""
    for address, block in re.findall(
        r"^([0-9a-f]+) <.*>:\n(\.amdhsa_kernel .*\n(?:[\t ].*\n)*)", listing, re.M
    ):
        row = image.get(int(address, 16) + 48, b"").ljust(16, b"\0")
        yield f"{block}\t.amdhsa_user_sgpr_count {row[4] >> 1 & 31}\n.end_amdhsa_kernel"


def _pointers(relocations: str) -> dict[int, int]:
    """The addresses that a loader would store in the data, by their places."""
    pointers = {}
    for place, kind, rest in re.findall(r"^(\w+) +\w+ +R_AMDGPU_(\w+) +(.*)", relocations, re.M):
        *symbol, addend = rest.split()
        if kind not in ("RELATIVE64", "ABS64") or (symbol and not int(symbol[0], 16)):
            raise EmuError(
                f"The code object still needs linking, for the symbol {shorten(''.join(symbol[1:2]))}. "
                "Link it, with what defines that, or pass its assembly."
            )
        pointers[int(place, 16)] = IMAGE + sum(int(x, 16) for x in (addend, *symbol[:1]))
    return pointers


def _data(image: dict[int, bytes], pointers: dict[int, int], sections: str) -> Iterator[str]:
    filled = {
        at + n: x for at, to in pointers.items() for n, x in enumerate(to.to_bytes(8, "little"))
    }
    for address, row in sorted(image.items()):
        values = (filled.get(address + number, byte) for number, byte in enumerate(row))
        yield f".org {address}\n.byte {','.join(map(str, values))}"
    for size, address in re.findall(r" \.bss +([0-9a-f]+) ([0-9a-f]+)", sections):
        yield f".org {int(address, 16) + int(size, 16)}"
